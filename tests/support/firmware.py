"""Build and run exported projects."""

import os
import subprocess

import numpy as np

from dspsim.analysis.reference.tolerance import compute_output_tolerances
from dspsim.interpreter.execute import execute_program

SANITIZER_FLAGS = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all"


def run_process(*arguments, **environment):
    return subprocess.run(
        [str(argument) for argument in arguments],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | environment,
    )


def run_make(directory, target="network", flags="-O0", **environment):
    return run_process("make", "-s", "-C", directory, target, f"CFLAGS={flags}", **environment)


def assert_check_passes(directory, flags="-O0", **environment):
    process = run_make(directory, "check", flags, **environment)
    assert process.returncode == 0, process.stdout + process.stderr[:4000]
    assert process.stderr == ""


def draw_inputs(result, seed):
    """Inputs that the export never saw."""
    rng, graph, inputs = np.random.default_rng(seed), result.run.model.reference_graph, {}
    for name in graph.inputs:
        shape, dtype = graph.tensors[name].shape, graph.tensors[name].dtype
        values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(-99, 99, shape)
        inputs[name] = values.astype(dtype)
    return inputs


def run_network(result, inputs):
    """Return the outputs of the built project by name."""
    directory, graph = result.directory, result.run.model.reference_graph
    (directory / "in.bin").write_bytes(b"".join(inputs[name].tobytes() for name in graph.inputs))
    process = run_process(directory / "network", directory / "in.bin", directory / "out.bin")
    assert (process.returncode, process.stderr) == (0, "")
    content, offset, outputs = (directory / "out.bin").read_bytes(), 0, {}
    for name in graph.outputs:
        tensor = graph.tensors[name]
        dtype = graph.declared_dtypes.get(name, tensor.dtype)
        outputs[name] = np.ndarray(tensor.shape, dtype, content, offset)
        offset += outputs[name].nbytes
    assert offset == len(content)
    return outputs


def assert_matches_interpreter(result, seed=1):
    inputs = draw_inputs(result, seed)
    expected = execute_program(result.run.program, inputs).outputs
    tolerances = compute_output_tolerances(result.run, expected)
    for name, actual in run_network(result, inputs).items():
        if result.run.model.precision != "float32" and not tolerances[name].any():
            np.testing.assert_array_equal(actual, expected[name], name)
        else:
            is_equal = (actual == expected[name]) | (np.isnan(actual) & np.isnan(expected[name]))
            error = np.abs(actual.astype(float) - expected[name])
            assert (is_equal | (error <= tolerances[name])).all(), (name, np.nanmax(error))
