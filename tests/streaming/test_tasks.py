"""Several networks on the ideal chip, against closed forms."""

import json

import pytest

import dspsim
from dspsim.config.loading import load_scenario
from dspsim.errors import InputError
from dspsim.streaming import timetables

LAYER_SECONDS = 16384e-9


def make_task(layer_count=1, **keys):
    """Each layer takes ``LAYER_SECONDS`` on one core."""
    layers = [{"type": "conv", "channels": 8, "kernel": 1, "bias": False}] * layer_count
    return {"network": {"layers": layers, "input": [1, 8, 16, 16]}, **keys}


def simulate_tasks(tasks, timing_only=True, **platform):
    scenario = {"platform": {"base": "ideal", **platform}, "tasks": tasks, "mapping.fusion": "none"}
    return dspsim.run(scenario, timing_only=timing_only).runs[0]


def test_two_tasks_that_ddr_limits_halve_each_other():
    platform = {"cores": 2, "ddr.bandwidth": "1 MB/s"}
    (isolated,) = simulate_tasks({"a": make_task(cores=1)}, **platform).tasks.values()
    assert isolated["frames_per_second"] == pytest.approx(1e6 / 16384, rel=0.01)
    for task in simulate_tasks({"a": make_task(), "b": make_task()}, **platform).tasks.values():
        assert task["frames_per_second"] == pytest.approx(0.5e6 / 16384, rel=0.01)


@pytest.mark.parametrize("rate", [3, 7, 11])
def test_a_task_that_saturates_ddr_does_not_overload_a_light_one(rate):
    tasks = {"light": make_task(rate=rate), "heavy": make_task()}
    light, heavy = simulate_tasks(tasks, cores=2, **{"ddr.bandwidth": "1 MB/s"}).tasks.values()
    assert (light["frames_per_second"], light["is_overloaded"]) == (rate, False)
    assert heavy["frames_per_second"] == pytest.approx(1e6 / 16384 - rate, rel=0.03)


def test_cores_are_divided_by_load():
    tasks = {"a": make_task(3, rate=1000), "b": make_task(1, rate=1000), "c": make_task(cores=2)}
    run = simulate_tasks(tasks, cores=6)
    assert [(t["first_core"], t["cores"]) for t in run.tasks.values()] == [(0, 3), (3, 1), (4, 2)]
    assert run.tasks["c"]["frames_per_second"] == pytest.approx(2 / LAYER_SECONDS)
    assert run.cycles == max(task["cycles"] for task in run.tasks.values())
    assert run.stream is None


def test_the_earliest_deadline_preempts_between_groups():
    tasks = {"long": make_task(20, rate=1000), "urgent": make_task(rate=10_000, deadline="40 us")}
    long_task, short_deadline_task = simulate_tasks(tasks).tasks.values()
    # It waits for at most one layer of the other task, which yields to it four times.
    assert LAYER_SECONDS < short_deadline_task["latency_seconds"] <= 2 * LAYER_SECONDS
    assert long_task["latency_seconds"] == pytest.approx(24 * LAYER_SECONDS)
    assert long_task["missed_deadline_count"] == short_deadline_task["missed_deadline_count"] == 0


def test_a_task_preempts_beyond_its_simulated_frames(monkeypatch):
    monkeypatch.setattr(timetables, "_MAX_GROUP_COUNT", 40)
    tasks = {"long": make_task(40, rate=500), "urgent": make_task(rate=0.5 / LAYER_SECONDS)}
    latency = simulate_tasks(tasks).tasks["long"]["latency_seconds"]
    assert latency == pytest.approx(80 * LAYER_SECONDS, rel=0.02)


def test_tasks_without_a_rate_take_the_cores_with_the_most_time():
    tasks = {"a": make_task(rate=0.3 / LAYER_SECONDS), "b": make_task(), "c": make_task()}
    rates = [task["frames_per_second"] for task in simulate_tasks(tasks, cores=2).tasks.values()]
    assert rates == pytest.approx([share / LAYER_SECONDS for share in (0.3, 1, 0.7)])


def test_overload_stretches_every_period_on_a_shared_core():
    tasks = simulate_tasks({"a": make_task(rate=40_000), "b": make_task(2, rate=20_000)}).tasks
    for task, rate in zip(tasks.values(), (40_000, 20_000)):
        assert task["is_overloaded"]
        assert task["frames_per_second"] == pytest.approx(rate / (80_000 * LAYER_SECONDS))


def test_a_task_without_a_rate_gets_the_rest_of_a_shared_core():
    tasks = simulate_tasks({"a": make_task(rate=20_000), "b": make_task(2)}).tasks
    assert tasks["a"]["frames_per_second"] == 20_000
    assert tasks["b"]["frames_per_second"] == pytest.approx((1 / LAYER_SECONDS - 20_000) / 2)


def test_more_tasks_than_cores():
    tasks = {
        "a": make_task(4, rate=10_000),
        "b": make_task(rate=20_000),
        "c": make_task(rate=20_000),
    }
    results = simulate_tasks(tasks, cores=2).tasks.values()
    assert [task["first_core"] for task in results] == [0, 1, 1]
    assert not any(task["missed_deadline_count"] for task in results)


def test_without_ddr_a_fast_task_has_only_the_frames_whose_ports_fit():
    tasks = {"slow": make_task(20, rate=10), "fast": make_task(rate=30_000)}
    run = simulate_tasks(tasks, cores=2, **{"ddr.size": 0, "shared.size": "256 KiB"})
    assert [task["frames_per_second"] for task in run.tasks.values()] == [10, 30_000]


def test_extreme_rates_terminate():
    run = simulate_tasks({"a": make_task(rate=0.001), "b": make_task(rate=1e9)}, cores=2)
    assert [task["is_overloaded"] for task in run.tasks.values()] == [False, True]
    assert len(run.mapping.groups) < 1000


def test_each_task_has_its_values(tmp_path):
    tasks = {"a": make_task(2), "b": make_task(dtype="int8", seed=1)}
    result = dspsim.run({"platform": "ideal", "tasks": tasks}, golden=True)
    assert [task["check"]["ok"] for task in result.runs[0].tasks.values()] == [True, True]
    assert [name.partition(".")[0] for name in result.outputs] == ["a", "b"]
    result.save(tmp_path / "report", trace=True)
    trace = json.loads((tmp_path / "report" / "trace.json").read_text())["traceEvents"]
    assert any("frame 1" in event["name"] for event in trace)


def test_a_tasks_keys_can_be_overridden():
    overrides = {"tasks.classifier.network.width": 0.5, "tasks.traffic": None, "dtype": "int16"}
    (task,) = load_scenario("camera", overrides).runs[0].tasks.values()
    assert (task.network.zoo, task.network.options, task.dtype) == (
        "mobilenet_v2",
        {"width": 0.5},
        "int16",
    )


def test_the_camera_meets_its_deadlines():
    run = dspsim.run("camera", timing_only=True).runs[0]
    assert [task["frames_per_second"] for task in run.tasks.values()] == [30, 120]
    assert run.meets_deadline


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"tasks": {"a": make_task(cores=6), "b": make_task(cores=3)}}, "exceed the 8 cores"),
        ({"tasks": {"a": make_task(cores=8), "b": make_task()}}, "leave task 'b' none"),
        ({"tasks": {"a": {"rate": 30}}}, r"tasks\.a\.network: is missing"),
        ({"tasks": {"a": make_task(platform="ideal")}}, r"tasks\.a\.platform: unknown key"),
        ({"tasks": {"a": make_task()}, "network": "light"}, "tasks: conflicts with network"),
        ({"tasks": {"a": {"network": "missing"}}}, "tasks.a: .*'missing'"),
        (
            {
                "tasks": {
                    "a": make_task(),
                    "b": make_task(mapping={"layers": {"z": {"buffers": 1}}}),
                }
            },
            "tasks.b: mapping.layers: no layer is named 'z'",
        ),
        ({"tasks": {"a": make_task(cores=4)}, "platform": "gap9"}, "share one local memory"),
    ],
)
def test_invalid_tasks_are_named(scenario, message):
    with pytest.raises(InputError, match=message):
        dspsim.run(scenario, timing_only=True)


@pytest.mark.parametrize("order", [("int8", "float32"), ("float32", "int8")])
def test_each_task_has_the_library_of_its_type(order):
    tasks = {dtype: make_task(4, dtype=dtype, cores=1) for dtype in order}
    combined_run = dspsim.run({"platform": "am572x", "tasks": tasks}, timing_only=True).runs[0]
    scenario = {"platform": "am572x", "tasks": {"int8": tasks["int8"]}}
    (isolated,) = dspsim.run(scenario, timing_only=True).runs[0].tasks.values()
    rate = combined_run.tasks["int8"]["frames_per_second"]
    assert rate == pytest.approx(isolated["frames_per_second"], rel=0.03)
    assert any("float32 runs the kernel library tuned" in note for note in combined_run.notes)


def test_libraries_that_conflict_are_rejected():
    network = {"layers": [{"type": "dense", "channels": 64}], "input": [1, 256]}
    tasks = {dtype: {"network": network, "dtype": dtype} for dtype in ("int8", "float32")}
    scenario = {"platform": "am572x", "tasks": tasks, "compression.sparsity": 0.8}
    with pytest.raises(InputError, match=r"differ in platform\.decode; set platform\.library"):
        dspsim.run(scenario, timing_only=True)
