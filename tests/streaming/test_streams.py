"""Streams against closed forms. A core of the ideal chip does 1 MAC in each nanosecond."""

import json
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from typer.testing import CliRunner

import dspsim
from dspsim.analysis.launches import measure_launches
from dspsim.cli.app import app
from dspsim.errors import InputError
from dspsim.mapper.streams import pipeline
from dspsim.streaming import steady_state, values

POSITIONS = 16 * 16
SMALL_MOBILENET = {"network": {"name": "mobilenet_v2", "resolution": 32, "width": 0.25}}


def make_chain(*channels):
    """1x1 convolutions on 16x16, from ``channels[0]`` through each of the others."""
    layers = [
        {"type": "conv", "channels": count, "kernel": 1, "bias": False} for count in channels[1:]
    ]
    return {"network": {"layers": layers, "input": [1, channels[0], 16, 16]}}


def simulate_chain(channels, stream, timing_only=True, **platform):
    scenario = make_chain(*channels) | {"platform": {"base": "ideal", **platform}, "stream": stream}
    return dspsim.run(scenario, timing_only=timing_only).runs[0]


def test_a_single_inference_has_no_stream():
    record = simulate_chain((8, 8), None).to_dict()
    assert record["stream"] is record["tasks"] is record["meets_deadline"] is None


@pytest.mark.parametrize(("schedule", "latency_factor"), [("latency", 1), ("batch", 4)])
def test_four_cores_run_at_their_peak(schedule, latency_factor):
    run = simulate_chain((8, 8, 8), {"schedule": schedule}, cores=4)
    macs = 2 * 64 * POSITIONS
    assert run.stream["frames_per_second"] == pytest.approx(4e9 / macs)
    assert run.stream["latency_seconds"] == pytest.approx(latency_factor * macs / 4e9)
    assert run.cycles == latency_factor * macs // 4
    assert run.compute_totals()["macs"] == run.compute_totals()["executed_macs"] == macs


def test_a_pipeline_has_the_period_of_its_slowest_stage():
    stream = simulate_chain((8, 8, 24), {"schedule": "pipeline"}, cores=2).stream
    assert stream["stage_seconds"] == pytest.approx([64e-9 * POSITIONS, 192e-9 * POSITIONS])
    assert stream["frames_per_second"] == pytest.approx(1e9 / (192 * POSITIONS))


def test_a_stage_that_starts_with_an_early_input_does_not_count_its_wait():
    overrides = {"platform": "am69a", "dtype": "int8", "stream.schedule": "pipeline"}
    run = dspsim.run("resnet8", overrides, timing_only=True).runs[0]
    *_, previous, last = measure_launches(run.mapping, run.trace)
    assert run.stream["frames_per_second"] == pytest.approx(1e9 / (last.end - previous.end))


def test_a_pipeline_that_ddr_limits_has_the_rate_of_ddr():
    layers = [{"type": "dense", "channels": count, "bias": False} for count in (512, 768, 256, 512)]
    platform = {"base": "ideal", "cores": 4, "shared.size": "64 KiB", "ddr.bandwidth": "100 MB/s"}
    scenario = {"network": {"layers": layers, "input": [1, 256]}, "platform": platform}
    stream = dspsim.run(scenario, {"stream.schedule": "pipeline"}, None, True).runs[0].stream
    assert len(stream["stage_cores"]) > 1
    expected_rate = 100e6 / stream["ddr_bytes_per_frame"]
    assert stream["frames_per_second"] == pytest.approx(expected_rate, rel=0.01)


def test_stages_are_balanced():
    assert simulate_chain((8, 8, 24), {"schedule": "pipeline"}, cores=4).stream["stage_cores"] == [
        1,
        3,
    ]
    stream = simulate_chain((8, 8, 8, 8, 24), {"schedule": "pipeline"}, cores=2).stream
    assert stream["stage_seconds"] == pytest.approx([192e-9 * POSITIONS] * 2)


def test_a_pipeline_has_a_stage_for_each_layer_that_cannot_be_split():
    layers = [{"type": "dense", "channels": 1, "bias": False}] * 8
    scenario = {"network": {"layers": layers, "input": [1, 1]}, "stream.schedule": "pipeline"}
    stream = (
        dspsim.run(scenario, {"platform": "ideal", "platform.cores": 8}, None, True).runs[0].stream
    )
    assert stream["stage_cores"] == [1] * 8
    assert stream["frames_per_second"] == pytest.approx(1e9)


def test_an_overloaded_batch_takes_the_highest_rate():
    stream = simulate_chain((1, 1), {"schedule": "batch", "rate": 1e9}, cores=6).stream
    assert stream["frames_per_second"] == pytest.approx(6e9 / POSITIONS)


def test_a_paced_pipeline_has_the_latency_of_its_stages():
    stream = simulate_chain((8, 8, 24), {"schedule": "pipeline", "rate": 100}, cores=2).stream
    assert stream["frames_per_second"] == 100
    assert stream["latency_seconds"] == pytest.approx(256e-9 * POSITIONS)


def test_a_batch_shrinks_to_one_frame_that_cannot_wait():
    stream = simulate_chain((8, 8), {"schedule": "batch", "rate": 1000}, cores=4).stream
    assert (stream["batch_size"], stream["missed_deadline_count"]) == (1, 0)


def test_a_frame_waits_for_its_batch():
    stream = simulate_chain(
        (8, 8), {"schedule": "batch", "rate": 1000, "deadline": 1}, cores=4
    ).stream
    assert stream["latency_seconds"] == pytest.approx(3e-3 + 64e-9 * POSITIONS)


@pytest.mark.parametrize(("deadline", "missed_count"), [(None, 0), ("17 us", 0), ("16 us", 100)])
def test_a_stream_that_sustains_its_rate(deadline, missed_count):
    stream = simulate_chain((8, 8), {"rate": "30 fps", "deadline": deadline}).stream
    assert (stream["frames_per_second"], stream["is_overloaded"]) == (30, False)
    assert stream["latency_seconds"] == pytest.approx(16384e-9)
    assert stream["missed_deadline_count"] == missed_count


def test_frames_queue_when_overloaded():
    stream = simulate_chain((8, 8), {"rate": 100_000, "deadline": "100 us"}).stream
    assert stream["is_overloaded"]
    assert stream["frames_per_second"] == pytest.approx(1e9 / 16384)
    # Frame n ends 16.384 + 6.384 n us after it arrives, so frames 0 to 13 are in time.
    assert stream["latency_seconds"] == pytest.approx((16384 + 99 * 6384) * 1e-9)
    assert (stream["missed_deadline_count"], stream["meets_deadline"]) == (86, False)


def test_each_launch_is_charged():
    stream = simulate_chain((8, 8), {}, launches={"call": "10 us"}, launch="call").stream
    assert stream["frames_per_second"] == pytest.approx(1e9 / 26384)


@pytest.mark.parametrize("schedule", ["latency", "batch", "pipeline"])
def test_resident_weights_are_read_once(schedule):
    run = simulate_chain((4, 64, 64, 4), {"schedule": schedule}, cores=2)
    assert run.stream["ddr_bytes_per_frame"] == 2 * 4 * POSITIONS * 4
    assert run.stream["resident_weight_bytes"] == 4 * (256 + 4096 + 256)
    assert run.compute_totals()["ddr_read_bytes"] > 4 * POSITIONS * 4


def test_a_batch_shares_the_transfers_of_its_weights():
    network = {"layers": [{"type": "dense", "channels": 1024, "bias": False}], "input": [1, 1024]}
    platform = {"base": "ideal", "cores": 4, "shared.size": "1 MiB"}
    scenario = {"network": network, "platform": platform, "stream.schedule": "batch"}
    stream = dspsim.run(scenario, timing_only=True).runs[0].stream
    assert stream["ddr_bytes_per_frame"] == 4 * 2**20 // 4 + 2 * 4096


def test_background_traffic_takes_its_bandwidth():
    platform = {"ddr.bandwidth": "4 MB/s"}
    stream = simulate_chain((8, 8), {"background_ddr": "3 MB/s"}, **platform).stream
    assert stream["frames_per_second"] == pytest.approx(1e6 / (2 * 8 * POSITIONS * 4), rel=0.01)
    with pytest.raises(InputError, match=r"stream\.background_ddr: 4 MB/s is not below"):
        simulate_chain((8, 8), {"background_ddr": "4 MB/s"}, **platform)


@pytest.mark.parametrize("schedule", ["auto", "batch", "pipeline"])
def test_a_chip_without_ddr(schedule):
    run = simulate_chain((8, 16, 8), {"schedule": schedule}, False, cores=2, **{"ddr.size": 0})
    assert run.check.ok
    assert run.stream["ddr_bytes_per_frame"] == run.compute_totals()["ddr_read_bytes"] == 0
    with pytest.raises(InputError, match=r"platform\.shared\.size"):
        simulate_chain(
            (8, 16, 8), {"schedule": schedule}, **{"ddr.size": 0, "shared.size": "16 KiB"}
        )


@pytest.mark.parametrize("schedule", ["auto", "batch"])
@pytest.mark.parametrize("size", ["1100 KiB", "1500 KiB"])
def test_a_chip_without_ddr_fuses_layers_and_shrinks_the_batch_to_fit(schedule, size):
    """The weights take 0.76 MB, and the largest feature maps of a frame 0.38 MB without fusion."""
    network = {"name": "mobilenet_v2", "resolution": 160, "width": 0.35, "classes": 100}
    platform = {"ddr.size": 0, "shared.size": size}
    scenario = {"network": network, "dtype": "int8", "platform": platform}
    run = dspsim.run(scenario, {"stream.schedule": schedule}, timing_only=True).runs[0]
    assert run.stream["ddr_bytes_per_frame"] == 0


def test_a_chip_without_ddr_has_no_ddr_cost():
    platform = {"base": "c6678", "ddr.size": 0}
    record = simulate_chain((8, 8), {}, **platform).to_dict()
    assert record["area"]["ddr_interface"] == record["power"]["dram_watts"] == 0
    with pytest.raises(InputError, match="no DDR to share"):
        simulate_chain((8, 8), {"background_ddr": "1 MB/s"}, **platform)


def test_power_is_the_mean_of_the_steady_state():
    scenario = make_chain(8, 8) | {"platform": "ideal", "platform.static_power": "1 mW"}
    scenario |= {"platform.arithmetic.float32.mac_energy": "1 nJ"}
    slow, fast = (
        dspsim.run(scenario, {"stream.rate": rate}, timing_only=True).runs[0].compute_totals()
        for rate in (100, 200)
    )
    assert fast["power_watts"] - slow["power_watts"] >= 100 * 16384e-9 * 0.999
    assert 2 * slow["power_watts"] - fast["power_watts"] == pytest.approx(1e-3)


@pytest.mark.parametrize("deadline", [None, "0.2 ms"])
def test_auto_takes_the_highest_rate_that_meets_the_deadline(deadline):
    streams = {
        schedule: dspsim.run(
            SMALL_MOBILENET
            | {"dtype": "int8", "stream": {"schedule": schedule, "deadline": deadline}},
            timing_only=True,
        )
        .runs[0]
        .stream
        for schedule in ("auto", "latency", "batch", "pipeline")
    }
    rates = [
        stream["frames_per_second"]
        for stream in streams.values()
        if not stream["missed_deadline_count"]
    ]
    assert streams["auto"]["missed_deadline_count"] == 0
    assert streams["auto"]["frames_per_second"] >= 0.98 * max(rates)


def test_auto_does_not_simulate_a_plan_that_cannot_win(monkeypatch):
    simulate_program = Mock(wraps=steady_state.simulate_program)
    monkeypatch.setattr(steady_state, "simulate_program", simulate_program)
    dspsim.run("mobilenet_v1", {"platform": "am69a", "dtype": "int8", "stream": {}}, None, True)
    assert simulate_program.call_count == 1


@pytest.mark.parametrize(
    ("core_count", "size", "schedule"),
    [(8, "8 MiB", "auto"), (8, "4 MiB", "latency"), (32, "8 MiB", "batch")],
)
def test_resident_weights_leave_only_the_ports_in_ddr(core_count, size, schedule):
    overrides = {"dtype": "int8", "platform.cores": core_count, "platform.shared.size": size}
    overrides["stream.schedule"] = schedule
    stream = dspsim.run("mobilenet_v2", overrides, timing_only=True).runs[0].stream
    assert stream["ddr_bytes_per_frame"] <= 1.5 * (3 * 224 * 224 + 1000)


@pytest.mark.parametrize("schedule", ["latency", "pipeline"])
def test_an_input_that_all_cores_read_comes_from_ddr_once(schedule):
    layers = [{"type": "dense", "channels": count} for count in (512, 512, 8)]
    scenario = {"network": {"layers": layers, "input": [1, 1024]}, "stream.schedule": schedule}
    result = dspsim.run(scenario | {"platform.shared.size": "8 MiB"})
    assert result.ok
    assert result.runs[0].stream["ddr_bytes_per_frame"] == 4 * (1024 + 8)
    assert len(result.runs[0].layers) == 3


def save_branches(path):
    """Layers ``a`` and ``b`` form one branch. The three layers of another lie between them."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], "a"),
        helper.make_node("Relu", ["a"], ["a_relu"], "a_relu"),
        helper.make_node("Conv", ["x", "w"], ["c"], "c"),
        helper.make_node("Conv", ["c", "w"], ["d"], "d"),
        helper.make_node("Conv", ["d", "w"], ["e"], "e"),
        helper.make_node("Conv", ["a_relu", "w"], ["b"], "b"),
        helper.make_node("Relu", ["b"], ["b_relu"], "b_relu"),
    ]
    x, *outputs = (
        helper.make_tensor_value_info(n, 1, [1, 8, 16, 16]) for n in ("x", "e", "b_relu")
    )
    weights = numpy_helper.from_array(np.full((8, 8, 1, 1), 0.1, np.float32), "w")
    graph = helper.make_graph(nodes, "branches", [x], outputs, [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@pytest.mark.parametrize("group", [["a", "b"], ["a_relu", "b_relu"]])
def test_a_pipeline_keeps_a_pinned_group_in_one_stage(tmp_path, group):
    save_branches(tmp_path / "m.onnx")
    overrides = {"platform": "ideal", "platform.cores": 5, "mapping.fusion": [group]}
    run = dspsim.run(tmp_path / "m.onnx", overrides | {"stream.schedule": "pipeline"}).runs[0]
    assert run.check.ok and len(run.stream["stage_cores"]) > 1
    assert [layer.name for layer in run.layers if layer.fusion_group] == ["a", "b"]


def test_a_network_of_views_has_no_stream():
    network = {"layers": [{"type": "flatten"}], "input": [1, 3, 4, 4]}
    with pytest.raises(InputError, match="stream: no layer runs on the chip"):
        dspsim.run({"network": network, "stream": {}})


def test_a_batch_scales_to_32_cores():
    one, many = (
        dspsim.run(
            "mobilenet_v2", {"dtype": "int8", "platform.cores": count, "stream": {}}, None, True
        )
        .runs[0]
        .stream["frames_per_second"]
        for count in (1, 32)
    )
    assert many >= 0.85 * 32 * one


def test_a_fifo_that_is_too_shallow_fails_the_check(monkeypatch):
    arguments = ((8, 8, 8), {"schedule": "pipeline"}, False)
    assert simulate_chain(*arguments, cores=2).check.ok
    find_depths = pipeline._find_fifo_depths
    monkeypatch.setattr(pipeline, "_find_fifo_depths", lambda *a: dict.fromkeys(find_depths(*a), 1))
    assert simulate_chain(*arguments, cores=2).check.problem.startswith("frame 1: output")


def test_consecutive_clips_form_the_stream(tmp_path, monkeypatch):
    for index in range(6):
        Image.new("RGB", (8, 8), (10 * index,) * 3).save(tmp_path / f"{index}.png")
    ports, execute_program = {}, values.execute_program

    def record_inputs(program, inputs, *arguments, **options):
        ports.update(inputs)
        return execute_program(program, inputs, *arguments, **options)

    monkeypatch.setattr(values, "execute_program", record_inputs)
    network = {"layers": [{"type": "conv", "channels": 4, "kernel": 1}], "input": [1, 3, 2, 8, 8]}
    assert dspsim.run({"network": network, "stream.schedule": "latency"}, inputs=tmp_path).ok
    shades = [np.rint(clip[0, 0, :, 0, 0] * 255).tolist() for clip in ports.values()]
    assert shades[:3] == [[0, 10], [20, 30], [40, 50]]


@pytest.mark.parametrize(
    ("stream", "deadline", "expected"),
    [
        (None, "30fps", True),
        (None, "16us", False),
        ({"deadline": "1 us"}, "17us", True),
        ({"rate": 30}, "16us", False),
        ({}, "61000fps", True),
        ({}, "62000fps", False),
    ],
)
def test_run_takes_a_deadline(tmp_path, stream, deadline, expected):
    path = tmp_path / "chain.yaml"
    path.write_text(json.dumps(make_chain(8, 8) | {"platform": "ideal", "stream": stream}))
    arguments = ["run", str(path), "--timing-only", "--json", "--deadline", deadline]
    (run,) = json.loads(CliRunner().invoke(app, arguments).stdout)["runs"]
    assert run["meets_deadline"] is expected


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ({"rate": 0}, r"stream\.rate: 0 is not from"),
        ({"rate": "30 ms"}, r"stream\.rate: '30 ms' is not a frame rate"),
        ({"schedule": "fast"}, r"stream\.schedule: should be"),
        ({"cores": 2}, r"stream\.cores: unknown key"),
    ],
)
def test_invalid_keys_are_named(stream, message):
    with pytest.raises(InputError, match=message):
        simulate_chain((8, 8), stream)
