"""Run every ONNX file of a directory, such as the one that ``export_models.py`` fills.

    python -m benchmarks.exported_models DIRECTORY [PATTERN] [KEY=VALUE...]

Beside dspsim's own check, every output is compared with onnxruntime's on the unmodified file.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

import dspsim


def run_model(path: Path, overrides: Mapping[str, str]) -> tuple[bool, str]:
    """Return whether the outputs agree, and the rest of the model's table row."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    inputs = {port.name: rng.random(port.shape, np.float32) for port in session.get_inputs()}
    try:
        run = dspsim.run(path, overrides, inputs).runs[0]
    except dspsim.InputError as error:
        return False, f"| | | refused: {' '.join(str(error).split())}"
    errors = [
        np.abs(actual - expected).max(initial=0) / np.abs(expected, dtype=float).max(initial=1e-30)
        if (actual := run.outputs[port.name]).shape == expected.shape
        else np.inf
        for port, expected in zip(session.get_outputs(), session.run(None, inputs))
    ]
    cells = f"{run.cycles:,} | {len(run.host_nodes)} | {max(errors):.1e}"
    return run.check.ok, f"{cells} | {run.check.problem or 'ok'}"


def main() -> None:
    directory, *patterns = (argument for argument in sys.argv[1:] if "=" not in argument)
    overrides = dict(argument.split("=", 1) for argument in sys.argv[1:] if "=" in argument)
    paths = sorted(Path(directory).glob(f"*{''.join(patterns)}*.onnx"))
    print("| File | Cycles | Host nodes | Largest relative error | Check |\n|---|--:|--:|--:|---|")
    agreeing_count = 0
    for path in paths:
        agrees, cells = run_model(path, overrides)
        agreeing_count += agrees
        print(f"| {path.name} | {cells} |", flush=True)
    print(f"\n{agreeing_count} of {len(paths)} files run and pass the check.")


if __name__ == "__main__":
    main()
