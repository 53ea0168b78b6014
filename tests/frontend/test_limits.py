"""Oversized inputs are rejected by name, before the memory is allocated."""

import subprocess
import sys

import pytest

resource = pytest.importorskip("resource")


@pytest.fixture(autouse=True)
def _use_one_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each one reserves address space


def run_and_get_error(working_directory, *arguments):
    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))

    command = [sys.executable, "-m", "dspsim", "run", *arguments, "--json"]
    process = subprocess.run(
        command,
        cwd=working_directory,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=limit_address_space,
    )
    assert (process.returncode, process.stdout) == (2, "")
    return process.stderr


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_batch_too_large_for_ddr_is_never_allocated(tmp_path, dtype):
    overrides = ["--set", "input_shape=10000x3x227x227", "--set", f"dtype={dtype}"]
    assert "bytes of DDR" in run_and_get_error(tmp_path, "alexnet", *overrides)


def test_too_many_weights_are_never_pruned(tmp_path):
    overrides = ["--set", "network.width=40", "--set", "compression.sparsity=0.5"]
    assert "weights are over the limit" in run_and_get_error(tmp_path, "mobilenet_v1", *overrides)


def test_an_array_header_of_4_gib_is_never_read(tmp_path):
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x02\x00\xf0\xff\xff\xff{")
    assert "x.npy: cannot be read" in run_and_get_error(tmp_path, "alexnet", "--input", "x.npy")
