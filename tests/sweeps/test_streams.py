"""Sweeps of a stream of frames, and of several tasks on one chip."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from dspsim.report.charts.sweeps import build_sweep_charts
from dspsim.sweeps.points import is_network_axis
from tests.support.sweeps import save_external_model

CONV = {"op": "conv", "channels": 32, "kernel": 3, "pad": 1}
LARGE = {"input": [1, 8, 24, 24], "layers": [CONV, CONV]}
SMALL = {"input": [1, 8, 8, 8], "layers": [CONV, {"op": "dense", "channels": 40}]}
STREAM = {"network": LARGE, "dtype": "int8", "stream": {"schedule": "auto"}}
TASKS = {
    "dtype": "int8",
    "tasks": {
        "video": {"network": LARGE, "rate": "3000 fps"},
        "speech": {"network": SMALL, "rate": "4000 fps", "deadline": "0.1 ms"},
    },
}


def run_sweep(scenario, axes, **options):
    return dspsim.sweep({**scenario, "sweep": axes}, jobs=1, **options)


def run_point(result, index):
    arguments = [*shlex.split(result.command(index))[1:], "--timing-only", "--json"]
    return json.loads(CliRunner().invoke(app, arguments).stdout)["runs"][0]


def format_text(result):
    return " ".join(str(result).split())


def test_an_overloaded_batch_is_as_far_from_its_deadline_as_from_its_rate():
    rows = run_sweep({**STREAM, "stream.rate": 1e6}, {"platform.cores": [1, 4]}).rows()
    assert rows[1]["schedule"] == "batch"
    for row in rows:
        assert row["deadline_ratio"] == pytest.approx(1e6 / row["frames_per_second"])


def test_a_rate_limits_the_period_and_a_time_limits_the_latency():
    # 6.6 M MACs take one core at least 0.4 ms. So a batch of 8 has a high rate and a long latency.
    axes = {"stream.schedule": ["latency", "batch"], "platform.cores": [1, 8]}
    by_rate = run_sweep(STREAM, axes, deadline="4000 fps")
    assert [row["meets_deadline"] for row in by_rate.rows()] == [False, True, False, True]
    assert by_rate.rows()[3]["latency_seconds"] > 1 / 4000
    assert "Smallest designs that meet 4,000 fps:" in format_text(by_rate)
    assert "Pareto front over time per frame, latency, area and power" in format_text(by_rate)
    by_time = run_sweep(STREAM, {"platform.cores": [1, 8]}, deadline="0.25 ms")
    assert [row["meets_deadline"] for row in by_time.rows()] == [False, True]
    assert "Smallest designs that meet 250 us:" in format_text(by_time)
    # Without the deadline, `auto` would choose a batch of 8.
    stream = run_point(by_time, 1)["stream"]
    assert stream["batch_size"] < 8
    for key in ("schedule", "frames_per_second", "latency_seconds"):
        assert by_time.rows()[1][key] == stream[key]


def test_an_overloaded_stream_misses_a_long_deadline():
    scenario = STREAM | {"stream": {"rate": "4000 fps"}}
    result = run_sweep(scenario, {"platform.cores": [1, 2]}, deadline="10 s")
    assert all(row["latency_seconds"] < 10 and row["is_overloaded"] for row in result.rows())
    assert (result.verdicts[0].met, result.verdicts[0].points) == (False, (1,))
    ratio = 4000 / result.rows()[1]["max_frames_per_second"]
    assert f"The nearest takes {ratio:.2f} times as long (overloaded at" in format_text(result)


def test_the_bottleneck_is_that_of_the_steady_state():
    # 1.2 MB of weights take 60 ms to load; they stay on chip only in the larger memory.
    network = {"input": [1, 256, 6, 6], "layers": [CONV | {"channels": 256}] * 2}
    scenario = STREAM | {"network": network, "platform.ddr.bandwidth": "20 MB/s"}
    result = run_sweep(
        scenario | {"platform.cores": 1}, {"platform.shared.size": ["64 KiB", "4 MiB"]}
    )
    assert [row["bottleneck"] for row in result.rows()] == ["ddr", "compute"]
    assert result.rows()[0]["meets_deadline"] is None


def test_one_chip_meets_the_deadline_of_every_task(tmp_path):
    result = run_sweep(TASKS, {"platform.cores": [2, 8], "tasks.speech.cores": [1, 7]})
    rows = result.rows()
    assert [row["meets_deadline"] for row in rows] == [False, False, True, False]
    assert [row["tasks.video.cores"] for row in rows] == [1, None, 7, 1]
    assert "tasks.speech.cores=7" in rows[1]["error"]
    assert result.verdicts[0].points == (2,)
    assert "Smallest designs that meet every task's deadline" in format_text(result)
    tasks = run_point(result, 2)["tasks"]
    assert rows[2]["tasks.speech.latency_seconds"] == tasks["speech"]["latency_seconds"]
    assert rows[2]["latency_seconds"] == tasks["video"]["latency_seconds"]
    assert rows[2]["energy_per_frame_joules"] == pytest.approx(rows[2]["power_watts"] / 7000)
    assert next(build_sweep_charts(result, [])).title == "Deadline ratio against area"
    result.save(tmp_path)
    assert json.loads((tmp_path / "sweep.json").read_text())["points"] == rows


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("tasks.a.network", True),
        ("tasks.a.network.width", True),
        ("tasks.a.rate", True),
        ("stream.background_ddr", True),
        ("tasks.rate.cores", False),
        ("tasks.a.dtype", False),
        ("stream.schedule", False),
    ],
)
def test_requirements_are_no_part_of_a_design(key, expected):
    assert is_network_axis(key) == expected


@pytest.mark.parametrize(
    ("scenario", "deadline"), [(TASKS, None), (STREAM, "4000 fps")], ids=["tasks", "stream"]
)
def test_minimize_returns_the_exhaustive_optimum(scenario, deadline, tmp_path):
    axes = {"platform.cores": [1, 2, 3, 5, 8], "platform.clock": ["400 MHz", "1 GHz"]}
    rows = run_sweep(scenario, axes, deadline=deadline, resume=tmp_path).rows()
    feasible = [row for row in rows if row["meets_deadline"]]
    assert 1 < len(feasible) < 6
    keys = {"area": "area_mm2", "power": "power_watts", "energy": "energy_per_frame_joules"}
    for objective, key in keys.items():
        result = run_sweep(scenario, axes, deadline=deadline, resume=tmp_path, minimize=objective)
        assert result.best[key] == min(row[key] for row in feasible)
        assert result.reused == result.simulated_count <= len(feasible) + 1


def test_every_tasks_files_and_outputs_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()
    save_external_model(Path("project/net.onnx"), 4)
    np.save("project/x.npy", np.ones((1, 8, 8, 8), np.float32))
    tasks = {"first": {"network": SMALL}, "second": {"network": "net.onnx"}}
    axes = {"tasks.second.input": ["x.npy"], "tasks.second.compression.sparsity": [0, 0.5]}
    Path("project/two.yaml").write_text(yaml.safe_dump({"tasks": tasks, "sweep": axes}))

    def sweep_values():
        return dspsim.sweep("project/two.yaml", timing_only=False, jobs=1, resume="out")

    result = sweep_values()
    dense, pruned = result.rows()
    assert (result.ok, dense["error"], pruned["error"]) == (True, "", "")
    assert dense["output_error"] < 1e-4 < 0.01 < pruned["output_error"]
    assert "project/x.npy" in result.command(0)
    np.save("project/x.npy", np.zeros((1, 8, 8, 8), np.float32))
    assert sweep_values().reused == 0
    assert sweep_values().reused == 2
    with pytest.raises(dspsim.InputError, match=r"set tasks\.first\.input"):
        dspsim.sweep("project/two.yaml", inputs="project/x.npy")
