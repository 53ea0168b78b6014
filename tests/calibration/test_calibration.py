"""`dspsim calibrate` recovers known costs, and keeps the user's files."""

import json
import math
from pathlib import Path

import pytest

import dspsim
from dspsim.calibration.fit import Objective, Parameter, cross_validate, fit_parameters
from dspsim.config.loading import load_platform
from dspsim.driver import CompilationCache
from tests.calibration.test_validation import invoke_cli, read_rows

KERNEL = "arithmetic.float32.kernels.pointwise"
START = """base: ideal
arithmetic.float32.kernels.default: {efficiency: 0.9, output_cycles: 10}
launches: {blas: 10 us}
"""
SHAPES = [(8, 8, 8), (16, 16, 4), (32, 32, 4), (32, 32, 32), (16, 16, 128), (64, 32, 64)]


def format_closed_form_rows(shapes=SHAPES):
    """Nanoseconds of a core at half its peak, with 25 cycles an output and a launch of 20 us."""
    rows = [
        f"blas,gemm,m={m};n={n};k={k},{20_000 + m * n * (2 * k + 25)},ns\n" for m, n, k in shapes
    ]
    return "launch,op,shape,measured_value,unit\n" + "".join(rows)


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("start.yaml").write_text(START)
    Path("rows.csv").write_text(format_closed_form_rows())


def invoke_calibrate(*arguments):
    return invoke_cli("calibrate", "rows.csv", "--platform", "start.yaml", *arguments)


def test_closed_form_costs_are_recovered():
    outcome = invoke_calibrate("--out", "boards/mine.yaml")
    assert outcome.exit_code == 0
    assert max(map(len, outcome.stdout.splitlines())) <= 80
    board = load_platform("boards/mine.yaml", {"launch": "blas"})
    kernels = board.arithmetic["float32"].kernels
    actual = (kernels["pointwise"].efficiency, kernels["pointwise"].output_cycles)
    assert (*actual, board.launch_cycles) == pytest.approx((0.5, 25, 20_000), rel=0.03)
    assert kernels["conv"] == kernels["pointwise"]
    assert kernels["pool"].efficiency == 0.9
    Path("unseen.csv").write_text(format_closed_form_rows([(48, 24, 10)]))
    assert dspsim.validate("unseen.csv", "boards/mine.yaml").to_dict()["max_error"] < 0.01


def test_a_changed_preset_is_recovered():
    lines = ["clock_mhz,op,shape,measured_value,unit"]
    for size in (512, 1024):
        network = {"input": [1, size], "layers": [{"op": "dense", "channels": size}]}
        keys = {"network": network, "platform.ddr.efficiency": 0.3, "platform.clock": "1.25 GHz"}
        cycles = dspsim.run("fc", keys, timing_only=True).runs[0].cycles
        lines.append(f"1250,fc,in={size};out={size},{cycles},cycles")
    Path("rows.csv").write_text("\n".join(lines))
    outcome = invoke_cli("calibrate", "rows.csv", "--platform", "c6678", "--json")
    record = json.loads(outcome.stdout)
    assert record["after"]["max_error"] < 0.02 < 0.4 < record["before"]["median_error"]
    board = load_platform("board.yaml")
    assert (board.preset, board.clock_hz) == ("c6678", 1.25e9)
    assert board.ddr.efficiency == pytest.approx(0.3, rel=0.05)


def test_only_the_named_costs_are_fitted():
    assert invoke_calibrate("--fit", "platform.launches.blas").exit_code == 0
    before, after = (set(load_platform(name).changed) for name in ("start.yaml", "board.yaml"))
    assert before == after
    assert Path("board.yaml").read_text().count("# fitted") == 1


@pytest.mark.parametrize(
    ("key", "cause"),
    [("ddr.eficiency", "did you mean 'ddr.efficiency'"), ("barrier_cycles", "is 0 on start.yaml")],
)
def test_a_cost_that_cannot_be_fitted_is_rejected(key, cause):
    outcome = invoke_calibrate("--fit", key)
    assert (outcome.exit_code, Path("board.yaml").exists()) == (2, False)
    assert cause in outcome.stderr


@pytest.mark.parametrize(
    "arguments", [["--out", "rows.csv", "--force"], ["--out", "start.yaml", "--force"], []]
)
def test_the_users_files_are_kept(arguments):
    Path("board.yaml").write_text("# mine")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert invoke_calibrate(*arguments).exit_code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


def test_force_replaces_an_earlier_fit():
    Path("board.yaml").write_text("# mine")
    assert invoke_calibrate("--force").exit_code == 0
    assert "# fitted" in Path("board.yaml").read_text()


def test_timings_beyond_the_peak_are_reported_as_a_poor_fit():
    Path("rows.csv").write_text("op,shape,measured_value,unit\ngemm,m=32;n=32;k=32,20,GFLOPS")
    result = dspsim.calibrate("rows.csv", "start.yaml")
    assert any("poor" in note for note in result.notes)
    Path("board.yaml").write_text(result.to_yaml())
    assert load_platform("board.yaml").arithmetic["float32"].kernels["pointwise"].efficiency <= 1


def test_a_left_out_row_does_not_affect_its_prediction():
    # 1,000 MACs at 50% of peak, and 2,000 at 25%.
    rows = "gemm,m=10;n=10;k=10,2,us\ngemm,m=20;n=10;k=10,8,us\n"
    Path("rows.csv").write_text("op,shape,measured_value,unit\n" + rows)
    parameter = Parameter((f"{KERNEL}.efficiency",), ("ideal",), 0.9)
    objective = Objective(read_rows(Path("rows.csv"), "ideal"), [parameter], CompilationCache())
    predictions = cross_validate(fit_parameters(objective, [0], objective.starts))
    assert [prediction.seconds for prediction in predictions] == pytest.approx(
        [4e-6, 4e-6], rel=0.02
    )


def test_the_uncertainty_is_the_rows_scatter_over_the_root_of_their_count():
    rows = [
        f"gemm,m={m};n=10;k=10,{200 * m * 1.1**sign},ns\n"
        for m, sign in zip((10, 20, 30, 40), (1, -1, 1, -1))
    ]
    Path("rows.csv").write_text("op,shape,measured_value,unit\n" + "".join(rows))
    result = dspsim.calibrate("rows.csv", "ideal", [f"{KERNEL}.efficiency"])
    (parameter,) = result.to_dict()["parameters"]
    assert parameter["after"] == pytest.approx(0.5, rel=0.01)
    assert parameter["uncertainty"] == pytest.approx(math.log(1.1) / math.sqrt(3), rel=0.02)
    assert "Left out" in str(result)


def test_compute_bound_rows_do_not_change_ddr_parameters():
    shapes = [(16, 14, 32, 0.4), (32, 28, 32, 1.2), (64, 14, 64, 2.4), (128, 7, 128, 1.5)]
    rows = [
        f"conv2d,cin={inputs};h={size};w={size};cout={outputs};kh=3;kw=3;pad=same,{time},ms\n"
        for inputs, size, outputs, time in shapes
    ]
    Path("rows.csv").write_text("op,shape,measured_value,unit\n" + "".join(rows))
    record = dspsim.calibrate("rows.csv", "c6678").to_dict()
    assert "ddr.efficiency" not in [each["key"] for each in record["parameters"]]
    assert record["after"]["median_error"] < record["before"]["median_error"] / 2


def test_a_named_efficiency_stops_at_its_physical_bound():
    Path("rows.csv").write_text("op,shape,measured_value,unit\nfc,in=256;out=256,10,ms")
    result = dspsim.calibrate("rows.csv", "c6678", ["ddr.efficiency"])
    assert result.to_dict()["parameters"][0]["after"] == 0.25
    assert any("physical bound" in note for note in result.notes)


def test_a_calibrated_platform_keeps_its_name_and_cites_its_rows():
    Path("start.yaml").write_text(START + "name: my chip\nlocal.size: 64 KiB")
    assert invoke_calibrate().exit_code == 0

    def get_run(overrides):
        keys = {"platform": "board.yaml", **overrides}
        return dspsim.run("autoencoder", keys, timing_only=True).to_dict()["runs"][0]

    run = get_run({})
    assert run["platform"] == "my chip"
    assert run["validation"].startswith("my chip is fitted to 6 timings in rows.csv; expect")
    assert "outside" not in run["validation"]
    assert get_run({"platform.local.size": "32 KiB"})["validation"].endswith(": local.size.")


def test_a_per_layer_profile_is_fitted():
    # Half of peak and 25 cycles an output. The profile times one Relu on its own.
    Path("profile.csv").write_text(
        "Layer,Time (ns)\n"
        f"fc1,{128 * (2 * 640 + 25)}\n"
        f"fc2,{128 * (2 * 128 + 25) - 1000}\nfc2.relu,1000\n"
        f"fc6,{128 * (2 * 8 + 25)}\n"
        f"fc10,{640 * (2 * 128 + 25)}\nflatten,0\nTotal,1e6\n"
    )
    result = dspsim.calibrate("profile.csv", "start.yaml", network="autoencoder")
    record = result.to_dict()
    assert [row["id"] for row in record["rows"]] == ["fc1", "fc2", "fc6", "fc10"]
    assert record["rows"][1]["measured_seconds"] == pytest.approx(128 * 281e-9)
    values = {each["key"].rpartition(".")[2]: each["after"] for each in record["parameters"]}
    assert values == pytest.approx({"efficiency": 0.5, "output_cycles": 25}, rel=0.06)


def test_uncertain_costs_are_kept_if_the_rows_need_them():
    # A profile of the reference kernels on a loaded host: scattered, and far slower than c6678.
    kilocycles = {"conv1": 566, "avgpool": 107, "fc": 51}
    kilocycles |= {"block1.conv1": 5345, "block1.conv2": 1183}
    kilocycles |= {"block2.conv1": 3199, "block2.conv2": 3614, "block2.downsample": 4174}
    kilocycles |= {"block3.conv1": 568, "block3.conv2": 1917, "block3.downsample": 4257}
    rows = [f"{layer},{count * 1000},1\n" for layer, count in kilocycles.items()]
    Path("profile.csv").write_text("layer,cycles,cores\n" + "".join(rows))
    record = dspsim.calibrate("profile.csv", "c6678", network="resnet8").to_dict()
    assert record["after"]["median_error"] < record["before"]["median_error"] / 2
