"""Run a TFLite file in LiteRT's interpreter, whole or one operator at a time."""

import importlib.util
import pickle
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from dspsim.errors import InputError
from dspsim.frontend.tflite.model import read_tflite_model
from dspsim.ir.graph import Array

_WORKER_PATH = Path(__file__).with_name("litert_worker.py")
_ALTERNATIVES = "or skip the check with --no-check or --timing-only"


def _call_worker(path: Path, request: Mapping[str, object]) -> dict[int, Array]:
    """LiteRT aborts its process on some invalid parameters, so it runs in a child process."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise InputError(
            f"{path}: TFLite models are checked against LiteRT, which is not installed; install "
            f"dspsim[tflite], {_ALTERNATIVES}"
        )
    command = [sys.executable, "-P", str(_WORKER_PATH)]
    process = subprocess.run(command, input=pickle.dumps(request), capture_output=True)
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines()
        cause = f"{lines[-1]:.400}" if lines else f"exit status {process.returncode}"
        raise InputError(
            f"{path}: LiteRT cannot run this model as the reference ({cause}); convert the model "
            f"again, {_ALTERNATIVES}"
        )
    outputs: dict[int, Array] = pickle.loads(process.stdout)
    return outputs


def run_litert(
    path: Path,
    inputs: Mapping[str, Array],
    output_names: Collection[str],
    overrides: Mapping[str, Array] = {},
) -> dict[str, Array]:
    """Return LiteRT's values for ``output_names`` and for the file's tensors in ``overrides``.

    Names and axis orders are those of the imported graph. An operator that reads a tensor in
    ``overrides`` gets those values instead of LiteRT's, so that rounding errors do not accumulate.
    """
    model = read_tflite_model(path)
    native = {tensor.name: index for index, tensor in enumerate(model.tensors)}
    permuted = {tensor.channels_first_name: index for index, tensor in enumerate(model.tensors)}
    indices = native | permuted
    # A float input or output that the host converts is stored as integers, unlike in the file.
    overrides = {
        name: values
        for name, values in overrides.items()
        if name in indices and values.dtype == model.tensors[indices[name]].dtype
    }
    names = [*output_names, *overrides]
    outputs = list(dict.fromkeys(indices[name] for name in names))
    request = {
        "path": path,
        "operators": model.list_live_operators(outputs),
        "inputs": {native[name]: values for name, values in inputs.items()},
        "overrides": {
            indices[name]: np.moveaxis(values, 1, -1) if name in permuted else values
            for name, values in overrides.items()
        },
        "outputs": outputs,
        "hybrid_weights": model.list_hybrid_weights(),
    }
    results = _call_worker(path, request)
    return {
        name: np.moveaxis(results[indices[name]], -1, 1)
        if name in permuted
        else results[native[name]]
        for name in names
    }


def list_approximate_tensors(path: Path) -> set[str]:
    """Return the tensors for which LiteRT can be many quantization steps from the exact result.

    Its int8 RESIZE_BILINEAR rounds the scale factor to 10 fractional bits.
    """
    model = read_tflite_model(path)
    resizes = (operator for operator in model.operators if operator.op == "RESIZE_BILINEAR")
    tensors = [model.tensors[index] for operator in resizes for index in operator.outputs]
    return {name for t in tensors if t.dtype == np.int8 for name in (t.name, t.channels_first_name)}
