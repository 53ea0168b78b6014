"""Sweeps on a Dask cluster of local processes."""

import contextlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import dspsim
from tests.support.sweeps import save_external_model, start_module, wait_until

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")

TEST_TIMEOUT_SECONDS = 300
# Compression reads the weights, and so needs their file.
OVERRIDES = {"compression.sparsity": 0.5, "sweep.platform.cores": range(1, 13)}


@pytest.fixture(autouse=True)
def _fail_after_timeout():
    def raise_error(*_):
        pytest.fail(f"the test did not end within {TEST_TIMEOUT_SECONDS} s")

    previous_handler = signal.signal(signal.SIGALRM, raise_error)
    signal.alarm(TEST_TIMEOUT_SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Yield a scheduler's address, and a function that starts workers and waits for them."""
    (tmp_path / "client").mkdir()
    monkeypatch.chdir(tmp_path / "client")  # relative paths then do not resolve on the workers
    save_external_model(Path("net.onnx"), 4)
    np.save("x.npy", np.ones((1, 8, 8, 8), np.float32))
    scheduler_file = tmp_path / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    loopback += ["--scheduler-file", scheduler_file]
    with contextlib.ExitStack() as stack:

        def start_dask(*arguments, search_path=Path(dspsim.__file__).parents[1]):
            env = os.environ | {"PYTHONPATH": str(search_path)}
            process = start_module("dask", *arguments, *loopback, cwd=tmp_path, env=env)
            return stack.enter_context(process)

        def start_workers(count, **options):
            flags = ["--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
            workers = [start_dask("worker", *flags, **options) for _ in range(count)]
            with distributed.Client(address) as client:
                client.wait_for_workers(count, timeout=90)
            return workers

        start_dask("scheduler", "--port", 0)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        yield address, start_workers


def test_a_cluster_needs_no_shared_files_and_survives_lost_workers(cluster, monkeypatch):
    address, start_workers = cluster
    workers = start_workers(2)
    expected = dspsim.sweep("net.onnx", OVERRIDES, "x.npy", jobs=1).rows()
    assert not any(row["error"] for row in expected)

    def sweep_and_kill(worker, **options):
        return dspsim.sweep(
            "net.onnx",
            OVERRIDES,
            "x.npy",
            scheduler=address,
            progress=lambda *_: worker.kill(),
            **options,
        )

    deadline = expected[3]["seconds"]
    search = dspsim.sweep(
        "net.onnx", OVERRIDES, "x.npy", scheduler=address, deadline=deadline, minimize="area"
    )
    areas = [row["area_mm2"] for row in expected if row["seconds"] <= deadline]
    assert search.best["area_mm2"] == min(areas)
    tasks = {"a": {"network": "net.onnx"}, "b": {"network": "net.onnx", "input": "x.npy"}}
    scenario = {"tasks": tasks, "compression.sparsity": 0.5, "sweep": {"tasks.b.cores": [1, 3]}}
    rows = dspsim.sweep(scenario, scheduler=address).rows()
    assert [(row["error"], row["tasks.a.cores"]) for row in rows] == [("", 7), ("", 5)]
    assert sweep_and_kill(workers[0]).rows() == expected

    monkeypatch.setattr("dspsim.sweeps.cluster.WORKER_TIMEOUT_SECONDS", 3)
    with pytest.raises(dspsim.InputError, match=r"every worker was lost.* resume"):
        sweep_and_kill(workers[1], resume="out")
    resumed = dspsim.sweep("net.onnx", OVERRIDES, "x.npy", jobs=1, resume="out")
    assert resumed.reused >= 1
    assert resumed.rows() == expected


def test_a_worker_without_dspsim_is_an_input_error(cluster, tmp_path):
    address, start_workers = cluster
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow/dspsim.py").write_text(
        "raise ModuleNotFoundError('No module named dspsim')"
    )
    start_workers(1, search_path=tmp_path / "shadow")
    with pytest.raises(dspsim.InputError, match=r"cannot load dspsim .*No module named dspsim"):
        dspsim.sweep("net.onnx", OVERRIDES, scheduler=address)
