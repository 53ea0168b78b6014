"""Random streams and tasks on random chips: ordered commands, right values, bounded rates."""

import numpy as np
import pytest

import dspsim
from dspsim.codegen.verify import verify_program
from dspsim.interpreter.execute import execute_program
from dspsim.ir.program import format_port_name
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.programs import (
    find_races,
    make_random_chain,
    make_random_network,
    make_random_picker,
    make_random_platform,
)

KINDS = ("latency", "batch", "pipeline", "tasks")


def run_random_case(kind, seed, directory):
    """Return the run, and each task's model file and an input of its shape."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    names = ("a", "b", "c")[: 2 + seed % 2] if kind == "tasks" else ("",)
    make_network = make_random_chain if seed % 2 else make_random_network
    models = {name: make_network(rng, directory / f"model{name}.onnx") for name in names}
    scenario = make_random_platform(rng)
    scenario["platform.local.size"] = str(rng.choice(["24 KiB", "128 KiB"]))
    scenario["platform.shared.size"] = str(rng.choice(["96 KiB", "1 MiB"]))
    scenario["platform.launch"] = str(rng.choice(["none", "none", "opencl"]))
    if kind in ("batch", "pipeline"):
        scenario |= {"platform.local.pooled": False, "platform.cores": int(rng.choice([2, 4, 6]))}
    for name, (path, _) in models.items():
        rate = (None, 300, 20_000)[rng.integers(3)]
        if name:
            schedule = str(rng.choice(["latency", "batch", "pipeline"]))
            scenario[f"tasks.{name}"] = {"network": str(path), "rate": rate, "schedule": schedule}
        else:
            scenario |= {"network": str(path), "stream": {"schedule": kind, "rate": rate}}
    return dspsim.run(scenario, timing_only=True).runs[0], models


@pytest.fixture(scope="module", params=[(k, s) for k in KINDS for s in range(3)], ids=str)
def case(request, tmp_path_factory):
    return run_random_case(*request.param, tmp_path_factory.mktemp("models"))


def test_each_frame_has_its_own_outputs_in_any_legal_order(case):
    (run, models), rng = case, np.random.default_rng(0)
    verify_program(run.program)
    inputs, expected = {}, {}
    for frame in run.mapping.frames:
        path, example = models[frame.task]
        for number in range(frame.number * frame.batch_size, (frame.number + 1) * frame.batch_size):
            x = rng.standard_normal(example["x"].shape).astype(np.float32)
            inputs[format_port_name(frame.task, number, "x")] = x
            if number < 8:
                for name, array in run_onnxruntime(path, {"x": x}).items():
                    expected[format_port_name(frame.task, number, name)] = array
    outputs = execute_program(
        run.program, inputs, poison=0xFF, select_next=make_random_picker(1)
    ).outputs
    assert_close({name: outputs[name] for name in expected}, expected)


def test_conflicting_commands_are_ordered(case):
    if case[0].trace.commands.command_count > 2500:
        pytest.skip("the byte-level check is too slow for this many commands")
    assert find_races(case[0].program) == []


def test_rates_stay_within_the_peak_and_the_bandwidth(case):
    run = case[0]
    platform, bytes_per_second = run.settings.platform, 0
    for task in (run.task_runs or {"": run}).values():
        stream, peak = task.stream, platform.arithmetic["float32"].macs_per_cycle
        macs_per_second = task.compute_totals()["executed_macs"] * stream["max_frames_per_second"]
        assert macs_per_second <= stream["cores"] * peak * platform.clock_hz
        bytes_per_second += stream["ddr_bytes_per_frame"] * stream["frames_per_second"]
        assert sum(layer.cycles for layer in task.layers) == task.cycles
    assert bytes_per_second <= platform.ddr.bytes_per_cycle * platform.clock_hz * 1.001
    assert run.to_dict()["peak_bytes"]["shared"] <= platform.shared.usable_bytes
