"""The terminal's summary, the files of a report, and the advice."""

import csv
import itertools
import json
import math
import re
import warnings
from collections import defaultdict

import numpy as np
import pandas
import pytest
from onnx.helper import make_node
from rich.cells import cell_len

import dspsim
from dspsim.report import plan
from dspsim.report.binning import integrate_intervals, select_peak_steps
from dspsim.report.charts.marks import build_log_axis
from dspsim.report.files import write_arrays, write_csv
from dspsim.report.formatting import format_settings
from dspsim.report.names import shorten_names
from tests.support.onnx_models import assert_close, run_onnxruntime, save_model

NAMES = ("=1+1", "$\\frac{a}$ 卷积 [red]<b>\x1b[2J" + "/long" * 20)
RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.standard_normal((1, 4, 16, 16), np.float32)}
WEIGHTS = {
    "w": RNG.standard_normal((8, 4, 3, 3), np.float32),
    "v": RNG.standard_normal((8, 8, 1, 1), np.float32),
}
NODES = [
    make_node("Conv", ["x", "w"], ["/mid"], NAMES[0], pads=[1] * 4),
    make_node("Conv", ["/mid", "v"], ["file"], NAMES[1]),
]
CONSTRAINTS = {
    "platform.cores": 2,
    "mapping.layers": {
        NAMES[0]: {
            "split": {"rows": 2},
            "tile": {"rows": 4, "columns": 16, "channels": 8, "inputs": 4},
            "buffers": 2,
            "weights": "staged",
        }
    },
    "compare": {"one core": {"platform.cores": 1, "mapping.layers": {}}},
    "baseline": "one core",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    return save_model(path, NODES, INPUTS, WEIGHTS, ["file"])


@pytest.fixture(scope="module")
def result(model):
    return dspsim.run(model, CONSTRAINTS, INPUTS, golden=True, advise=True)


@pytest.fixture(scope="module")
def report_directory(result, tmp_path_factory):
    report_directory = tmp_path_factory.mktemp("report")
    with warnings.catch_warnings(action="error", category=UserWarning):
        result.save(report_directory, trace=True)
    return report_directory


def read_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_the_summary_is_plain_text_of_80_columns(result):
    text = str(result)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text
    for phrase in ("frames/s", "lower bound", "agree with onnxruntime", "Estimates", NAMES[0]):
        assert phrase in text
    assert f"{result.baseline.seconds / result.runs[0].seconds:.2f}x" in text


def test_long_networks_show_their_slowest_layers():
    layers = [{"op": "conv", "channels": 64 if n == 17 else 2, "kernel": 1} for n in range(30)]
    network = {"input": [1, 2, 32, 32], "layers": layers}
    text = str(dspsim.run("any", {"network": network}, timing_only=True))
    rows = text.split("the 10 heaviest of 30\n")[1].splitlines()[1:]
    assert len(rows) == 10
    assert {row.split()[0] for row in rows[:2]} == {"conv18", "conv19"}


def test_the_summary_reports_unprofitable_compression(model):
    overrides = {"compression": {"sparsity": 0.05, "execute": "expand"}}
    overrides["compare"] = {"dense": {"compression": None}}
    overrides["mapping.fusion"] = "none"
    text = " ".join(str(dspsim.run(model, overrides)).split())
    for phrase in ("compression LOSES", "loses size in =1+1", "loses time in =1+1", "From dense"):
        assert phrase in text


def test_the_summary_reports_idle_cores():
    network = {"input": [1, 64], "layers": [{"op": "dense", "channels": 2}]}
    overrides = {
        "network": network,
        "platform": "ideal",
        "platform.cores": 8,
        "mapping.partition": "channel",
    }
    text = " ".join(str(dspsim.run("any", overrides, timing_only=True)).split())
    assert "layers use 2 of 8 cores" in text


def test_a_failed_check_is_shown(model):
    failed = dspsim.run(model, inputs={"x": INPUTS["x"] * np.nan})
    assert "DISAGREE" in str(failed)
    assert "disagree" in repr(failed)


def test_equal_input_gives_an_equal_result(model, report_directory):
    repeated = dspsim.run(model, CONSTRAINTS, INPUTS, advise=True)
    assert read_json(report_directory / "result.json") == repeated.to_dict()


def test_outputs_and_golden_data_match_onnxruntime(model, report_directory, tmp_path):
    assert_close(dict(np.load(report_directory / "outputs.npz")), run_onnxruntime(model, INPUTS))
    extended_model = save_model(
        tmp_path / "extended_model.onnx", NODES, INPUTS, WEIGHTS, ["/mid", "file"]
    )
    assert_close(
        dict(np.load(report_directory / "golden.npz")),
        run_onnxruntime(extended_model, INPUTS) | INPUTS,
    )
    assert read_json(report_directory / "golden.json")["tensors"]["/mid"]["layer"] == NAMES[0]


def test_integer_golden_data_includes_its_scales(model, tmp_path):
    dspsim.run(model, {"dtype": "int8"}, INPUTS, golden=True).save(tmp_path)
    stored, metadata = np.load(tmp_path / "golden.npz")["file"], read_json(tmp_path / "golden.json")
    scale, zero_point = (metadata["tensors"]["file"][key] for key in ("scale", "zero_point"))
    assert stored.dtype == np.int8
    expected = run_onnxruntime(model, INPUTS)["file"]
    np.testing.assert_allclose(
        (stored.astype(float) - zero_point) * scale, expected, atol=5 * scale
    )


def test_arrays_keep_any_name(tmp_path):
    names = ("file", "allow_pickle", "/a/b:0", "../up", "输出")
    write_arrays(tmp_path / "a.npz", {name: np.array(n) for n, name in enumerate(names)})
    assert dict(np.load(tmp_path / "a.npz")) == {name: n for n, name in enumerate(names)}


def test_no_cell_becomes_a_formula(tmp_path):
    texts = ["=A1", " +1", "\t@x", "-x", "a;=A1", 'a,"b"\n', "卷积", -1]
    write_csv(tmp_path / "a.csv", [{"=name": text} for text in texts])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=name", "'=A1", "' +1", "'\t@x", "'-x", "a;'=A1", 'a,"b"\n', "卷积", "-1"]


def test_layers_load_into_a_data_frame(result, report_directory):
    frame = pandas.DataFrame(result.layers)
    assert list(frame["name"]) == list(NAMES)
    assert list(frame["macs"]) == [16 * 16 * 8 * 4 * 9, 16 * 16 * 8 * 8]
    np.testing.assert_allclose(frame.filter(like="_cycles").sum(axis=1), frame["cycles"])
    assert list(pandas.read_csv(report_directory / "layers.csv")["cycles"]) == list(frame["cycles"])


def test_a_notebook_shows_names_as_text(result):
    assert "[red]&lt;b&gt;" in result._repr_html_()
    assert len(repr(result)) < 80


def test_the_plan_contains_the_constrained_schedule(report_directory):
    actual = read_json(report_directory / "plan.json")
    layer = actual["layers"][0]
    assert actual["complete"]
    assert [region["box"][2] for region in layer["regions"]] == [[0, 8], [8, 16]]
    # Two padded 6x18x4 inputs, one 8x4x3x3 kernel, and two 4x16x8 outputs.
    buffers = [(each["role"], each["addresses"], each["size_bytes"]) for each in layer["buffers"]]
    assert buffers == [
        ("input", [0, 1728], 1728),
        ("weights", [3456], 1152),
        ("output", [4608, 6656], 2048),
    ]
    assert [stage["size_bytes"] for stage in layer["weight_stages"]] == [1152]
    transferred_bytes = defaultdict(int)
    for row in layer["transfers"]:
        transfer = dict(zip(actual["transfer_columns"], row))
        transferred_bytes[transfer["buffer"], transfer["source"]] += transfer["size_bytes"]
    # The four tiles read 5, 6, 6 and 5 rows.
    inputs = {(0, "ddr"): 22 * 16 * 4 * 4}
    assert transferred_bytes == inputs | {(1, "ddr"): 1152, (1, "shared"): 2304, (2, "local"): 8192}


def test_a_long_plan_reports_omitted_transfers(result, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "MAX_LISTED", 10)
    for list_all_transfers in (False, True):
        plan.write_plan(tmp_path / "plan.json", result.runs[0], list_all_transfers)
        actual = read_json(tmp_path / "plan.json")
        assert actual["complete"] == list_all_transfers == bool(actual["layers"][0]["transfers"])
        assert actual["layers"][0]["transfer_count"] == 4 + 1 + 2 + 4


@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
def test_the_plan_lists_every_weight_stage(platform, tmp_path):
    network = {"input": [1, 512], "layers": [{"op": "dense", "channels": 512, "bias": False}]}
    overrides = {"platform": platform, "platform.shared.size": "64 KiB", "dtype": "int8"}
    overrides |= {"network": network, "mapping.weights": "staged"}
    run = dspsim.run("any", overrides, timing_only=True).runs[0]
    plan.write_plan(tmp_path / "plan.json", run)
    sizes = [
        each["size_bytes"]
        for each in read_json(tmp_path / "plan.json")["layers"][0]["weight_stages"]
    ]
    assert len(sizes) == run.layers[0].weight_stages >= 4
    assert max(sizes) <= 65536
    assert sum(sizes) >= 512 * 512


def test_weights_that_fit_are_one_stage_wherever_the_ring_starts(tmp_path):
    layers = [{"op": "conv", "channels": 32, "kernel": 3, "pad": 1}] * 6
    overrides = {"network": {"input": [1, 32, 8, 8], "layers": layers}, "mapping.weights": "staged"}
    overrides |= {"platform.shared.size": "128 KiB", "mapping.partition": "channel"}
    plan.write_plan(tmp_path / "p", dspsim.run("any", overrides, timing_only=True).runs[0])
    for layer in read_json(tmp_path / "p")["layers"]:
        assert [stage["size_bytes"] for stage in layer["weight_stages"]] == [(32 * 9 + 1) * 32 * 4]


def test_the_trace_has_a_track_for_each_core_and_engine(result, report_directory):
    events = read_json(report_directory / "trace.json")["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)
    assert {"layers", "core 0", "core 1", "DMA 0", "DMA 1", "staging 0"} <= tracks.keys()
    for track in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in itertools.pairwise(track))
    for name in ("layers", "core 0", "core 1"):
        total = sum(event["dur"] for event in tracks[name])
        assert total == pytest.approx(result.runs[0].seconds * 1e6, abs=2e-3)
    assert {e["name"] for e in events if e["ph"] == "C"} == {"local memory", "shared memory"}


def test_the_main_plots_are_written(report_directory):
    plots = {"runs", "layers", "timeline", "memory", "ddr", "roofline", "regions"}
    assert {path.stem for path in report_directory.glob("*.png")} == plots


@pytest.mark.parametrize(
    "overrides",
    [
        {"platform": "ideal"},
        {"platform.shared.mode": "cache", "platform.launch": "opencl", "network.layers": ["relu"]},
        {"platform": "ideal", "network.layers": ["flatten"], "network.input": [1, 4, 1, 1]},
    ],
)
def test_unusual_runs_are_reported(overrides, tmp_path):
    network = {"input": [1, 4, 4, 4], "layers": [{"op": "conv", "channels": 2, "kernel": 3}]}
    actual = dspsim.run("any", {"network": network, **overrides}, timing_only=True, advise=True)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        actual.save(tmp_path, trace=True)
    assert read_json(tmp_path / "result.json")["runs"][0]["cycles"] == actual.runs[0].cycles
    assert f"({actual.runs[0].cycles:,} cycles)" in str(actual)


@pytest.mark.parametrize(
    ("axes", "plots"),
    [
        ({"platform.cores": [2]}, {"pareto", "pareto_power"}),
        (
            {"platform.local.size": ["16 B", "4 KiB", "8 KiB"]},
            {"heatmap", "times", "pareto", "pareto_power"},
        ),
        (
            {"compression.sparsity": [0.2, 0.8], "mapping.buffers": [1, "auto"]},
            {"heatmap", "times", "error", "pareto_power"},
        ),
    ],
)
def test_sweep_plots_depend_on_the_axes(model, axes, plots, tmp_path):
    actual = dspsim.sweep(model, {"sweep": axes}, timing_only="error" not in plots, jobs=1)
    actual.save(tmp_path)
    assert {path.stem for path in tmp_path.glob("*.png")} == plots
    assert len(pandas.read_csv(tmp_path / "sweep.csv")) == math.prod(map(len, axes.values()))


def test_rates_are_integrated_by_group_and_bin():
    start, end, rate = np.array([[0, 1, 3.25, 0.5], [4, 2, 3.75, 2.25], [2, 5, 14, 4]])
    totals = integrate_intervals(start, end, rate, np.array([0, 0, 0, 1]), (2, 4))
    np.testing.assert_allclose(totals, [[2, 7, 2, 9], [2, 4, 1, 0]], atol=1e-12)


def test_decimation_keeps_each_bins_extremes_and_last_value():
    values = np.array([4, 9, 5, 1, 6, 7, 2, 7, 8, 3])
    assert select_peak_steps(np.arange(11.0), values, 2).tolist() == [0, 1, 3, 4, 6, 8, 9]


@pytest.mark.parametrize("width", [10, 16, 20])
def test_shortened_names_are_distinct(width):
    names = [
        f"/model.22/cv{a}.{b}/cv{a}.{b}.{c}/conv/Conv" for a in "23" for b in "012" for c in "01"
    ]
    names += ["/model.0/conv/Conv", "launch", *("x" * 30 + c + "x" * 30 for c in "ab"), "卷" * 30]
    shortened = shorten_names(names, width)
    assert len(set(shortened)) == len(names)
    assert max(map(cell_len, shortened)) <= width
    assert shortened[13] == "launch"
    assert width < 20 or shortened[1] == "..22/cv2.0/cv2.0.1.."


def test_the_summary_follows_the_terminals_size(result, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = str(result)
    assert 120 < max(map(cell_len, text.splitlines())) <= 200
    assert "platform.cores=1" in text


def test_differences_give_each_runs_value():
    compare = {
        "native": {"mapping": {"conv3d": "native"}},
        "small": {"platform": "gap9", "dtype": "int8"},
        "pruned": {"compression.sparsity": 0.5, "seed": 0},
    }
    network = {"input": [1, 4], "layers": [{"op": "dense", "channels": 2}]}
    scenario = {"name": "first", "network": network, "mapping.conv3d": "splice", "compare": compare}
    differences = dspsim.run(scenario, timing_only=True).to_dict()["differences"]
    assert list(differences["first"]) == [
        "mapping.conv3d",
        "platform",
        "dtype",
        "compression.sparsity",
    ]
    assert [run["mapping.conv3d"] for run in differences.values()][:2] == ["splice", "native"]
    assert [run["platform"] for run in differences.values()] == ["c6678", "c6678", "gap9", "c6678"]
    assert [run["compression.sparsity"] for run in differences.values()][2:] == ["none", "0.5"]


def test_long_tables_are_truncated_to_the_screen():
    overrides = {"compression.sparsity": 0.9, "compare": {"dense": {"compression": None}}}
    lines = str(dspsim.run("squeezenet", overrides, timing_only=True)).splitlines()
    assert len(lines) <= 38
    assert any("heaviest of" in line for line in lines)


@pytest.mark.parametrize("platform", ["c6678", "gap9", "tda4vm"])
def test_a_bottleneck_is_the_largest_cause(platform):
    (run,) = dspsim.run("ds_cnn", {"platform": platform, "dtype": "int8"}, timing_only=True).runs
    for record in (run.to_dict(), *run.to_dict()["layers"]):
        largest = max(record["causes"], key=record["causes"].get)
        is_transfer = largest in ("weights", "inputs", "write_back")
        assert record["bottleneck"] in (largest, *["ddr"] * is_transfer)


def test_the_summary_explains_compute_and_shows_the_geometry():
    layers = [{"op": "conv", "name": "stem", "channels": 1, "kernel": 3, "stride": 2, "pad": 1}]
    scenario = {"network": {"input": [1, 1, 8, 6], "layers": layers}, "platform.cores": 1}
    result = dspsim.run(scenario, timing_only=True)
    text, (layer,) = str(result), result.runs[0].layers
    assert (layer.output_shape, layer.kernel, layer.stride) == ([1, 1, 4, 3], [3, 3], [2, 2])
    assert " stem 1x4x3 3x3 2 " in " ".join(text.split()).replace("Conv ", "")
    overhead = layer.compute_breakdown["call_overhead"] / layer.cycles
    assert f"call overhead {overhead:.1%}" in " ".join(text.split())
    assert "other cores" not in text


def test_the_summary_reports_fusion_savings():
    layers = [{"op": "conv", "name": name, "channels": 16, "kernel": 1} for name in "ab"]
    network = {"input": [1, 16, 64, 64], "layers": layers}
    overrides = {"mapping.fusion": [["a", "b"]], "mapping.keep_maps": False}
    text = " ".join(str(dspsim.run({"network": network}, overrides, timing_only=True)).split())
    # The feature map between the layers is 256 KiB, and would be written and read once.
    assert "2 layers in 1 group: 512 KiB less DDR, 0.0% of MACs recomputed" in text


def test_each_field_of_a_run_is_an_attribute(result):
    for run, record in zip(result.runs, result.to_dict()["runs"]):
        for name in record.keys() - {"check", "layers", "notes"}:
            assert getattr(run, name) == record[name]
    with pytest.raises(AttributeError, match="no_such_field"):
        result.runs[0].no_such_field  # noqa: B018


@pytest.mark.parametrize("schedule", ["latency", "pipeline"])
def test_a_stream_is_summarized_and_planned_once(schedule, tmp_path):
    network = {"input": [1, 8, 16, 16], "layers": [{"op": "conv", "channels": 8, "kernel": 1}] * 2}
    scenario = {"network": network, "platform.cores": 2, "stream.schedule": schedule}
    scenario |= {"compare": {"late": {"stream.deadline": "1 us"}}, "baseline": "late"}
    result = dspsim.run(scenario, timing_only=True, advise=True)
    assert f"{schedule} schedule on 2 cores" in " ".join(str(result).split())
    assert "batch schedule" in [advice.change for advice in result.advice]
    result.save(tmp_path)
    assert "MISS the deadline of 1 us" in (tmp_path / "report.html").read_text("utf-8")
    assert len(read_json(tmp_path / "plan.json")["layers"]) == 2


def test_the_summary_gives_the_deadlines_verdict():
    network = {"input": [1, 1000], "layers": [{"op": "dense", "channels": 8, "bias": False}]}
    scenario = {"network": network, "platform": "ideal"}
    seconds = dspsim.run(scenario, timing_only=True).runs[0].seconds
    for factor, expected in (
        (2, "is met; the run takes 50.0%"),
        (0.5, "is MISSED; the run takes 200.0%"),
    ):
        result = dspsim.run(scenario, {"goal.deadline": factor * seconds}, timing_only=True)
        assert expected in str(result)


def test_barrier_cycles_of_one_core_are_named_layer_setup(tmp_path):
    network = {"input": [1, 8], "layers": [{"op": "dense", "channels": 8}] * 2}
    result = dspsim.run({"network": network, "platform": "am62a"}, timing_only=True)
    result.save(tmp_path, trace=True)
    assert result.runs[0].bottleneck == "other_cores"
    for text in (str(result), *((tmp_path / n).read_text() for n in ("report.html", "trace.json"))):
        assert "layer set-up" in text
        assert "sync/idle" not in text and "synchronization or idle" not in text


def test_each_task_has_its_own_summary_and_layer_band(tmp_path):
    tasks = {
        name: {"network": {"input": [1, 8, size, size], "layers": ["relu"]}, "rate": "100 fps"}
        for name, size in (("small", 8), ("large", 64))
    }
    result = dspsim.run({"tasks": tasks, "platform.cores": 2}, timing_only=True)
    result.save(tmp_path)
    page, cycles = (tmp_path / "report.html").read_text(), result.runs[0].tasks["small"]["cycles"]
    assert f"({cycles:,} cycles) for the first frame of small<" in page
    assert "for the first frame of large, the slowest task" in page
    assert re.search(r'"small"\],\[[^]]*"layer"\],\[[^]]*"large"\],\[[^]]*"layer"\]', page)


def test_only_groups_of_several_layers_have_numbers():
    layers = ["softmax", *[{"op": "conv", "channels": 8, "kernel": 1}] * 2]
    scenario = {"network": {"input": [1, 8, 32, 32], "layers": layers}}
    result = dspsim.run(scenario, {"mapping.fusion": [["conv1", "conv2"]]}, timing_only=True)
    assert [layer["fusion_group"] for layer in result.layers] == [None, 1, 1]


@pytest.mark.parametrize("span", [(4.2, 5.5), (12.5, 17.3), (1010, 1190), (0.011, 0.9)])
def test_a_logarithmic_axis_has_three_distinct_ticks(span):
    ticks = build_log_axis("", *span).ticks
    assert len(set(ticks.values())) == len(ticks) >= 3
    assert span[0] <= min(ticks) * (1 + 1e-9) and max(ticks) <= span[1] * (1 + 1e-9)


def test_compression_is_compared_only_with_a_dense_run_of_the_same_chip():
    network = {"input": [1, 64], "layers": [{"op": "dense", "channels": 64}]}
    compare = {"slow": {"compression": None, "platform.ddr.bandwidth": "10 MB/s"}}
    scenario = {"network": network, "compression.sparsity": 0.9, "compare": compare}
    assert "Speed-up over" not in " ".join(str(dspsim.run(scenario, timing_only=True)).split())
    compare["single buffer"] = {"compression": None, "mapping.buffers": 1}
    compare["dense"] = {"compression": None}
    assert "Speed-up over 'dense'" in " ".join(str(dspsim.run(scenario, timing_only=True)).split())


def test_settings_do_not_repeat_the_keys_of_a_listed_section():
    settings = {"stream.rate": "30", "stream": "{rate: 30}", "platform": "a", "platform.cores": "2"}
    assert format_settings(settings) == "stream={rate: 30}, platform=a, platform.cores=2"
