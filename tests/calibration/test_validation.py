"""Measurement files, `dspsim validate`, and what a run says about its validation."""

import collections
import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import dspsim
from dspsim.calibration.measurements import read_measurements
from dspsim.calibration.predict import build_settings, predict_rows
from dspsim.cli.app import app
from dspsim.config import bundled

HEADER = "id,preset,launch,cores,op,shape,dtype,measured_value,unit\n"
# 8,000 MACs, which take 8 us on the ideal core.
ROW = "small,ideal,none,1,gemm,m=20;n=20;k=20,fp32,10,us\n"
SMALL = {"input": [1, 8, 8, 8], "layers": [{"op": "conv", "channels": 8, "kernel": 3}]}


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read_rows(*arguments):
    return read_measurements(*arguments).rows


def write_rows(directory, text):
    (directory / "rows.csv").write_text(text, "utf-8")
    return directory / "rows.csv"


@pytest.fixture(scope="module")
def published():
    return dspsim.validate()


def test_the_presets_agree_with_the_published_rows(published):
    record = published.to_dict()
    assert len(record["rows"]) == len(read_rows())
    assert all(row["fitted"] for row in record["rows"])
    assert record["median_error"] <= 0.05
    assert record["p90_error"] <= 0.15
    assert record["p90_error"] < record["roofline"]["p90_error"]
    assert max(map(len, str(published).splitlines())) <= 80


def test_the_manual_states_the_current_errors(published):
    manual = (Path(__file__).parents[2] / "docs" / "validation.md").read_text()
    errors = dict(re.findall(r"^\| `([\w.-]+)` \|[^|]+\| ([-+][\d.]+)% \|", manual, re.M))
    for row in published.rows:
        assert float(errors[row["id"]]) == pytest.approx(100 * row["error"], abs=0.2), row["id"]


def test_the_readme_and_the_presets_cite_the_manuals_left_out_errors():
    root = Path(__file__).parents[2]
    pattern = r"^\| `([\w-]+)` \| \d+ \| \d+ \| ([\d.]+)% \| ([\d.]+)% \|"
    rows = re.findall(pattern, (root / "docs" / "validation.md").read_text(), re.M)
    errors = {
        name: (float(median), float(p90)) for name, median, p90 in rows if "energy" not in name
    }
    headline = "Median {:.0f}%, 90th percentile {:.0f}%"
    assert headline.format(*errors.pop("all")) in (root / "README.md").read_text()
    records = (build_settings(row, row.workload.network).platform.validation for row in read_rows())
    cited = {
        (round(100 * record.median_error, 1), round(100 * record.p90_error, 1))
        for record in records
    }
    assert cited == set(errors.values())


def test_the_source_table_equals_the_bundled_rows():
    path = Path(__file__).parents[3] / "shared" / "silicon" / "measured.csv"
    if not path.exists():
        pytest.skip("../shared/silicon is absent")
    for source_row, bundled_row in zip(read_rows(path), read_rows()[:17], strict=True):
        assert (source_row.name, source_row.value, source_row.unit) == (
            bundled_row.name,
            bundled_row.value,
            bundled_row.unit,
        )
        assert (source_row.workload, source_row.overrides) == (
            bundled_row.workload,
            bundled_row.overrides,
        )


@pytest.mark.parametrize(
    "measured",
    [
        "1e-5,s",
        "0.01,ms",
        "10,µs",
        "1e4,cycles",
        '"10,000.0",cycles',
        "1e5,fps",
        "1.6,GFLOPS",
        "0.8,MAC/cycle",
    ],
)
def test_each_unit_converts_to_seconds(tmp_path, measured):
    (row,) = dspsim.validate(write_rows(tmp_path, HEADER + ROW.replace("10,us", measured))).rows
    assert (row["measured_seconds"], row["error"]) == pytest.approx((1e-5, -0.2))
    assert not row["fitted"]


def test_the_median_and_percentile_are_of_magnitudes(tmp_path):
    rows = [ROW.replace("10,us", f"{time},us") for time in (10, 8, 5)]
    record = dspsim.validate(write_rows(tmp_path, HEADER + "".join(rows))).to_dict()
    figures = [record[f"{name}_error"] for name in ("median", "p90", "max")]
    assert figures == pytest.approx([0.2, 0.52, 0.6])


def test_the_roofline_includes_the_launch_and_fits_the_efficiency(tmp_path):
    (tmp_path / "chip.yaml").write_text("base: ideal\nlaunches: {blas: 1 ms}")
    rows = [
        f"{n},chip.yaml,blas,1,gemm,m={n};n={n};k={n},fp32,{1e6 + 2 * n**3},ns\n" for n in (20, 200)
    ]
    for row in dspsim.validate(write_rows(tmp_path, HEADER + "".join(rows))).rows:
        assert abs(row["roofline_error"]) < 0.01


def test_a_whole_run_includes_the_launch_and_a_layer_does_not(tmp_path):
    rows = [
        f"x,c6678,{launch},8,network,net=alexnet{part},fp32,1,ms\n"
        for part in ("", ";layer=conv1")
        for launch in ("none", "opencl")
    ]
    times = [
        each.seconds
        for each in predict_rows(read_rows(write_rows(tmp_path, HEADER + "".join(rows))))
    ]
    assert times[1] - times[0] == pytest.approx(120e-6, abs=1e-8)
    assert times[3] == pytest.approx(times[2], abs=1e-8)


def test_other_rows_of_the_same_sources_simulate(tmp_path):
    rows = """a,66ak2h,blas,8,gemm,m=1000;n=1000;k=1000,fp32,100,GFLOPS
dory-mbv1-128-pool,gap8-dory,none,8,avgpool,c=1024;h=4;w=4;kh=4;kw=4;sh=4;sw=4,int8,1,ms
dory-mbv1-128-pw8,gap8-dory,none,8,conv2d,cin=512;h=8;w=8;cout=512;kh=1;kw=1,int8,1,mac/cycle
b,gap8-autotiler,none,8,network,net=MobileNetV2;alpha=0.35;input=3x96x96,int8,1,fps"""
    result = dspsim.validate(write_rows(tmp_path, HEADER + rows))
    assert result.rows[2]["measured_seconds"] == pytest.approx(512 * 512 * 64 / 100e6)
    assert all(row["predicted_seconds"] > 0 for row in result.rows)


def test_the_command_writes_a_report_unless_asked_for_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_rows(tmp_path, HEADER + ROW.replace("small", "=1+1<b>"))
    assert (
        json.loads(invoke_cli("validate", path, "--json").stdout) == dspsim.validate(path).to_dict()
    )
    assert not Path("reports").exists()
    assert "-20.0%" in invoke_cli("validate", path).stdout
    directory = Path("reports/validate")
    assert (directory / "validation.png").read_bytes().startswith(b"\x89PNG")
    assert "=1+1<b>" not in (directory / "report.html").read_text("utf-8")
    (row,) = csv.DictReader((directory / "validation.csv").read_text().splitlines())
    assert (row["id"], float(row["predicted_seconds"])) == ("'=1+1<b>", 8e-6)


def test_a_platform_takes_the_rows_of_its_own_chip(tmp_path):
    (tmp_path / "slow.yaml").write_text("base: c6678\nlaunches.blas: 1 s")
    result = dspsim.validate(platform=tmp_path / "slow.yaml")
    assert [round(row["predicted_seconds"], 1) for row in result.rows] == [1.0, 1.2]
    assert (
        f"left out: {len(read_rows()) + len(read_measurements().energy_rows) - 2}"
        in result.notes[0]
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",us", ",furlongs", "line 2: unknown unit 'furlongs'"),
        (",10,", ",0,", "line 2: measured_value is 0"),
        (",10,", ",fast,", "line 2: measured_value: 'fast' is not a number"),
        (",10,", ",1,000,", "line 2: has more cells"),
        ("ideal", "c6687", "line 2: platform: 'c6687' .* did you mean 'c6678'"),
        ("none", "blas", "line 2: .*no host call 'blas'"),
        (",1,gemm", ",0,gemm", "line 2: .*cores"),
        ("gemm", "fft", "line 2: unknown op 'fft'"),
        (";k=20", ";k=0", "line 2: shape: 'k' must be a whole number above 0"),
        (";k=20", "", "line 2: shape needs 'k'"),
        (";k=20", ";k=20;k=30", "line 2: shape: 'k' is given twice"),
        ("fp32", "fp64", "line 2: .*dtype"),
        (",10,us", ",26.500,cycles", "line 2: measured_value: '26.500' may mean 26500 or 26.5"),
        (",10,us", ',"26,500",us', "line 2: measured_value: '26,500' may mean 26500 or 26.5"),
        ("launch", "batch size", "line 1: the column 'batch_size' may change what was measured"),
        ("launch", "num_cores", "line 1: two columns give 'cores'"),
        ("unit", "units", "line 1: needs one column named 'unit'"),
    ],
)
def test_an_invalid_row_is_rejected_with_its_line(tmp_path, old, new, cause):
    outcome = invoke_cli(
        "validate", write_rows(tmp_path, (HEADER + ROW).replace(old, new)), "--json"
    )
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert re.search(f"rows.csv, {cause}", outcome.stderr), outcome.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("efficiency: 0.85", "efficiency: 1.5", r"line \d+: .*ddr.efficiency"),
        ("part: DDR3-1333", "part: DDR3-1334", "did you mean 'DDR3-1333'"),
    ],
)
def test_an_invalid_preset_is_rejected_with_its_line(tmp_path, old, new, cause):
    (tmp_path / "mine.yaml").write_text(invoke_cli("show", "c6678").stdout.replace(old, new))
    with pytest.raises(dspsim.InputError, match=f"mine.yaml.*{cause}"):
        dspsim.validate(platform=tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("column", "cell", "expected_seconds"),
    [
        ("clock", "500 MHz", 16e-6),
        ("Clock (MHz)", "250", 32e-6),
        ("num_cores", "4", 2e-6),
        ("precision", "int8", 1e-6),
        ("platform.arithmetic.float32", "2", 4e-6),
        ("note_batch", "7", 8e-6),
    ],
)
def test_a_column_that_changes_the_time_is_honoured(tmp_path, column, cell, expected_seconds):
    (tmp_path / "chip.yaml").write_text("base: ideal\narithmetic.int8: 8")
    text = f"op,shape,measured_value,unit,{column}\ngemm,m=20;n=20;k=20,10,us,{cell}"
    result = dspsim.validate(write_rows(tmp_path, text), tmp_path / "chip.yaml")
    assert (result.rows[0]["predicted_seconds"], result.notes) == (
        pytest.approx(expected_seconds, rel=0.06),
        (),
    )


def test_an_unknown_column_is_named_and_a_decimal_comma_is_read(tmp_path):
    text = 'op;shape;measured_value;unit;date\nfc;"in=8;out=8";1,5;us;May'
    result = dspsim.validate(write_rows(tmp_path, text), "ideal")
    assert result.rows[0]["measured_seconds"] == 1.5e-6
    assert result.notes == ("these columns are ignored: date",)


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_a_spreadsheets_file_reads_like_a_plain_one(tmp_path, delimiter):
    rows = [["My board"], [], *csv.reader([HEADER.title(), ROW])]
    with (tmp_path / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    baseline = dspsim.validate(write_rows(tmp_path, HEADER + ROW))
    assert dspsim.validate(tmp_path / "sheet.csv").rows == baseline.rows


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    at=st.integers(0, len(HEADER + ROW)),
    dropped=st.integers(0, 6),
    added=st.text(',;="\n\0 .-0e²٣x', max_size=3),
)
def test_a_corrupt_file_is_read_or_rejected(tmp_path_factory, at, dropped, added):
    text = HEADER + ROW
    path = write_rows(tmp_path_factory.getbasetemp(), text[:at] + added + text[at + dropped :])
    try:
        outcome = [each.measured_seconds > 0 for each in predict_rows(read_rows(path))]
    except dspsim.InputError as error:
        outcome = [str(error).startswith(str(path))]
    assert all(outcome)


def test_each_validation_record_describes_its_published_rows():
    groups = collections.defaultdict(list)
    for row in read_rows():
        platform = build_settings(row, row.workload.network).platform
        record = platform.validation
        assert platform.preset in record.presets
        assert platform.cores in record.cores
        assert row.overrides["dtype"] in record.precisions
        groups[platform.library, record.source].append(row)
    assert [int(source.split()[0]) for _, source in groups] == list(map(len, groups.values()))


@pytest.mark.parametrize(
    "path", bundled.list_presets(parts=True).values(), ids=lambda path: path.stem
)
def test_each_preset_value_cites_its_source(path):
    text = path.read_text()
    section = ""
    for line in text.splitlines() if "Every number is assumed" not in text else ():
        section = section if line.startswith(" ") else line
        if re.search(r": \[?\d", line.partition("#")[0]) and not line.startswith(("name", "orig")):
            assert re.search(r"#.*(data sheet|measured|fitted|assumed)", line + section), line


@pytest.mark.parametrize(
    ("preset", "min_watts", "max_watts"), [("c6678", 7, 15), ("gap8-dory", 0.02, 0.1)]
)
def test_mean_power_is_within_the_expected_range(preset, min_watts, max_watts):
    (run,) = dspsim.run("mobilenet_v1", {"platform": preset}, timing_only=True).runs
    assert min_watts < run.compute_totals()["energy_joules"] / run.seconds < max_watts


def get_validation_text(overrides):
    result = dspsim.run("small", {"network": SMALL, **overrides}, timing_only=True)
    return result.to_dict()["runs"][0]["validation"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"dtype": "int8"}, "kernels, int8"),
        ({"platform.shared.mode": "cache"}, "cache mode"),
        ({"compression.sparsity": 0.9}, "sparse"),
        ({"platform": "66ak2h"}, "8 cores"),
        ({"platform": "gap8-dory"}, "networks other than"),
        ({"platform": "am68a"}, "this chip"),
        ({"platform": "am572x", "dtype": "int8"}, "Library tidl"),
        ({"platform": "ideal"}, "none: "),
        ({"platform.local.size": "64 KiB"}, "validated configuration: local.size."),
        ({"mapping.buffers": 1}, "validated configuration: mapping.buffers."),
    ],
)
def test_a_run_reports_unvalidated_parameters(overrides, expected):
    assert expected in get_validation_text(overrides)
    assert expected not in get_validation_text({})


def test_a_copy_or_a_launch_is_within_the_validated_configuration(tmp_path):
    (tmp_path / "copy.yaml").write_text(invoke_cli("show", "gap8-autotiler").stdout)
    assert get_validation_text({"platform": tmp_path / "copy.yaml"}) == get_validation_text(
        {"platform": "gap8-autotiler"}
    )
    assert get_validation_text(
        {"platform.launch": "blas", "platform.static_power": "1 W"}
    ) == get_validation_text({})
