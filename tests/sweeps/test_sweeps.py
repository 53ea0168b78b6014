import contextlib
import csv
import json
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import dspsim
from dspsim import driver
from dspsim.cli.app import app
from dspsim.config.axes import build_grid
from dspsim.config.loading import load_scenario
from dspsim.sweeps import journal, study
from dspsim.sweeps.dispatch import Task, evaluate_tasks
from dspsim.sweeps.evaluator import EvaluationOptions, Outcome, PointEvaluator, WorkerLostError
from dspsim.sweeps.local import LocalPool
from dspsim.sweeps.summary import format_sweep_summary
from dspsim.sweeps.verdicts import Verdict
from tests.support.sweeps import save_external_model, start_module, wait_until

SMALL = """network:
  input: [1, 8, 16, 16]
  layers: [{op: conv, channels: 16, kernel: 3, pad: 1}]
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="finds child processes in /proc")


@pytest.fixture
def small_scenario(tmp_path):
    path = tmp_path / "small.yaml"
    path.write_text(SMALL)
    return path


def build_axis_grid(spec, key="platform.cores", **extra_overrides):
    return build_grid(load_scenario("resnet18", {f"sweep.{key}": spec, **extra_overrides}))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"from": 1, "to": 10, "times": 2}, [1, 2, 4, 8]),
        ({"from": 0, "to": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"from": "512 KB", "to": "2MiB", "times": 2}, ["512 KiB", "1 MiB", "2 MiB"]),
        ({"from": "0.5 GHz", "to": 1e9, "step": "250 MHz"}, ["500 MHz", "750 MHz", "1 GHz"]),
    ],
)
def test_ranges_include_their_end(spec, expected):
    assert [override.value for override in build_axis_grid(spec).axes[0]] == expected


def test_a_sample_is_seeded():
    first, repeated, other = (
        build_axis_grid(range(1, 200), sample=9, seed=seed).indices for seed in (1, 1, 2)
    )
    assert first == repeated != other
    assert len(set(first)) == 9


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"platform.coers": [1]}, "did you mean 'cores'"),
        ({"platform.local.size": ["1 MiB", "2 MHz"]}, "not a size"),
        ({"network": ["resnet18", "resnet81"]}, "did you mean"),
        ({"network": ["resnet18", "absent.onnx"]}, "no such file"),
        ({"platform.cores": 4}, "a list or a range"),
        ({"platform.cores": {"from": 0, "to": 8, "times": 2}}, "cannot increase"),
        ({"seed": {"from": 0, "to": 1e9, "step": 1}}, "over 10,000 values"),
        ({"seed": range(1000), "platform.cores": range(1, 200)}, "199,000 points"),
        ({}, "nothing to sweep"),
    ],
)
def test_an_invalid_axis_fails_before_any_work(tmp_path, axes, message):
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.sweep("resnet18", {"sweep": axes}, resume=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_point_that_repeatedly_crashes_its_worker_becomes_an_error_row():
    class FailingPool:
        submitted = ()

        def get_worker_count(self):
            return 1

        def submit_point(self, name):
            self.submitted += (name,)
            future = Future()
            if name == "always" or self.submitted == ("once",):
                future.set_exception(WorkerLostError())
            else:
                future.set_result(Outcome({"cycles": 1}))
            return future

    pool, tasks = FailingPool(), [Task(i, n, n) for i, n in enumerate(["once", "always", "never"])]
    reproducible = {
        task.key: outcome.is_reproducible
        for task, outcome in evaluate_tasks(pool, partial(next, iter(tasks), None), 2)
    }
    assert reproducible == {"once": True, "always": False, "never": True}
    assert [pool.submitted.count(task.key) for task in tasks] == [2, 3, 1]


def test_each_points_command_gives_its_cycles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = Path("it's $here")
    directory.mkdir()
    (directory / "a board.yaml").write_text("base: am572x\ncores: 3")
    axes = "{platform: [c6678, a board.yaml], platform.local.size: [16 B, 8 KiB], seed: [0, 1]}"
    (directory / "s.yaml").write_text(f"{SMALL}sweep: {axes}")
    result = dspsim.sweep(directory / "s.yaml", {"platform.clock": "2 GHz"}, jobs=2)
    rows = result.rows()
    assert [row["platform.local.size"] for row in rows] == [16, 16, 8192, 8192] * 2
    assert [bool(row["error"]) for row in rows] == [True, True, False, False] * 2
    assert result.idle_axes == ("seed",)
    for index in (2, 7):
        arguments = shlex.split(result.command(index))
        stdout = CliRunner().invoke(app, [*arguments[1:], "--timing-only", "--json"]).stdout
        run = json.loads(stdout)["runs"][0]
        assert (run["cycles"], run["seconds"]) == (rows[index]["cycles"], rows[index]["seconds"])
    assert [path.name for path in tmp_path.iterdir()] == [directory.name]


def test_a_point_is_reused_only_while_nothing_has_changed(tmp_path, monkeypatch):
    model, board = save_external_model(tmp_path / "net.onnx", 4), tmp_path / "board.yaml"
    board.write_text("base: c6678")

    def count_pending_points(**extra_overrides):
        overrides = {"platform": board, "sweep.platform.cores": [1, 2], **extra_overrides}
        options = EvaluationOptions(None, False, False)
        new_study = study.Study(load_scenario(model, overrides), options, None, tmp_path)
        return sum(new_study.prepare_task(index) is not None for index in range(2))

    dspsim.sweep(
        model, {"platform": board, "sweep.platform.cores": [1, 2]}, jobs=1, resume=tmp_path
    )
    assert (count_pending_points(), count_pending_points(dtype="int8")) == (0, 2)
    board.write_text("base: c6678\nbarrier_cycles: 1")
    assert count_pending_points() == 2
    board.write_text("base: c6678")
    for channels, scale, expected in [(5, 1, 2), (4, 2, 2), (4, 1, 0)]:
        save_external_model(model, channels, scale)
        assert count_pending_points() == expected
    journal_path = tmp_path / journal.JOURNAL_NAME
    journal_path.write_bytes(journal_path.read_bytes()[:-9])
    assert count_pending_points() == 1
    monkeypatch.setattr(study, "compute_source_digest", lambda: "another")
    assert count_pending_points() == 2


def test_quantities_are_numbers_and_less_bandwidth_is_a_smaller_design(small_scenario):
    overrides = {"sweep.platform.ddr.bandwidth": ["unlimited", "2 B/cycle", "1 kB/s"]}
    result = dspsim.sweep(
        small_scenario, overrides, np.ones((1, 8, 16, 16)), deadline="1 s", jobs=1
    )
    assert [row["platform.ddr.bandwidth"] for row in result.rows()] == ["unlimited", 2e9, 1000]
    assert result.verdicts == (Verdict(True, ((1,),)),)


def test_with_values_sparsity_gives_output_error(small_scenario):
    overrides = {"sweep.compression.sparsity": [0, 0.5, 0.9]}
    result = dspsim.sweep(small_scenario, overrides, timing_only=False, jobs=1)
    errors = [row["output_error"] for row in result.rows()]
    # The smaller half of normal weights holds 7% of their energy, and the smaller 90% holds 56%.
    assert errors == pytest.approx([0, 0.07**0.5, 0.56**0.5], abs=0.06)
    assert result.ok
    assert "Outputs against speed" in format_sweep_summary(result)


def list_children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@linux
def test_nothing_is_lost_to_ctrl_c_a_kill_or_a_dead_worker(small_scenario):
    out, points = small_scenario.with_name("out"), 200
    arguments = ["dspsim", "sweep", small_scenario, "--jobs", 1, "--out", out]
    arguments += ["--axis", f"platform.barrier_cycles={{from: 1, to: {points}, step: 1}}"]

    def count_journal_points():
        path = out / journal.JOURNAL_NAME
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def wait_for_worker(process):
        before = count_journal_points()
        wait_until(lambda: count_journal_points() > before)
        return list_children(process.pid)[0]

    with start_module(*arguments, cwd=small_scenario.parent, stderr=subprocess.PIPE) as process:
        worker = wait_for_worker(process)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=90)[1] == "Stopped. The same command resumes.\n"
        assert (process.returncode, is_running(worker)) == (130, False)
    with start_module(*arguments, cwd=small_scenario.parent) as process:
        worker = wait_for_worker(process)
        process.kill()
        wait_until(lambda: not is_running(worker))
    with start_module(*arguments, cwd=small_scenario.parent) as process:
        os.kill(wait_for_worker(process), signal.SIGKILL)
        assert process.wait(timeout=300) == 0
    assert count_journal_points() == points
    with (out / "sweep.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:3] == ["platform.barrier_cycles", "cycles", "seconds"]
    assert list(rows[0])[-2:] == ["pareto", "error"]
    assert set(np.diff([int(row["cycles"]) for row in rows])) == {1}


def test_inputs_are_taken_as_a_run_takes_them(small_scenario):
    x, build_axis_grid = np.ones((1, 8, 16, 16)), {"sweep.platform.cores": [2]}
    for inputs in (x, x.tolist()):
        (point,) = dspsim.sweep(
            small_scenario, build_axis_grid, inputs, timing_only=False, jobs=1
        ).points
        assert point.totals["check_ok"]
    with pytest.raises(dspsim.InputError, match="give it real numbers"):
        dspsim.sweep(small_scenario, build_axis_grid, object())


def test_a_path_object_in_sys_path_is_ignored(small_scenario, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, small_scenario.parent, b"bytes"])
    assert dspsim.sweep(small_scenario, {"sweep.seed": [1]}, jobs=1).rows()[0]["cycles"]


@pytest.mark.parametrize(
    ("cause", "is_journalled"),
    [(None, True), (MemoryError(), False), (RuntimeError("bad_alloc"), False), (OSError(), False)],
)
def test_only_errors_of_the_design_are_journalled(
    small_scenario, monkeypatch, cause, is_journalled
):
    def raise_error(*_):
        try:
            if cause:
                raise cause
        finally:
            raise dspsim.InputError("failed") from None

    def evaluate_in_process(self, settings):
        return PointEvaluator(self._options)(settings)

    monkeypatch.setattr(driver, "simulate_run", raise_error)
    monkeypatch.setattr(LocalPool, "_evaluate_point", evaluate_in_process)
    for _ in range(2):
        result = dspsim.sweep(small_scenario, {"sweep.seed": [1]}, resume=small_scenario.parent)
    assert (result.points[0].error, result.reused) == ("failed", is_journalled)
