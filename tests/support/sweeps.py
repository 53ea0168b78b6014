"""Models and processes for the tests of sweeps."""

import contextlib
import signal
import subprocess
import sys
import time

import numpy as np
import onnx


def save_external_model(path, channels, scale=1.0):
    weights = scale * np.random.default_rng(0).normal(size=(channels, 8, 3, 3))
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        net (float[1, 8, 8, 8] x) => (float[1, C, 6, 6] y) { y = Conv(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), "w"))
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


@contextlib.contextmanager
def start_module(*arguments, cwd, stderr=subprocess.DEVNULL, env=None):
    """Run `python -m` until the block ends. An unread stderr pipe would block the process."""
    command = [sys.executable, "-m", *map(str, arguments)]
    # A background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, cwd=cwd, stderr=stderr, env=env, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
