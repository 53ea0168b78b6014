"""Run ONNX's own node tests, unmodified, and compare with their expected outputs.

    python -m benchmarks.onnx_nodes [PATTERN] [--verbose]

A case is right "on the DSP" if it has no host node. Operators whose shapes or axes are inputs in
these tests, and constants in exported models, count as host nodes here.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import dspsim

type Outcome = Literal[
    "right on the DSP",
    "right with host nodes",
    "right, but the check fails",
    "refused",
    "wrong, and the check fails",
    "wrong, but the check passes",
    "traceback",
]

_PEAK_TOLERANCE = 1e-6
"""Of the largest expected magnitude, since float32 sums such as a DFT's do not cancel exactly."""
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}
"""These types run as float32, so the expected values have the larger rounding error."""


def collect_cases() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def convert_values(values: Iterable[Any]) -> list[Any]:
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def is_close(actual: Any, expected: Any, case: TestCase) -> bool:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind in "OUiub":
        return bool((actual == expected).all())
    tolerance = _TOLERANCES.get(expected.dtype.name, 0)
    wide_type = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide_type), expected.astype(wide_type)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    rtol, atol = max(case.rtol, tolerance), max(case.atol, tolerance, _PEAK_TOLERANCE * peak)
    return np.allclose(actual, expected, rtol, atol, equal_nan=True)


def run_case(case: TestCase, path: Path) -> tuple[Outcome, str]:
    """Return the outcome, and the error message if there is one."""
    graph, (inputs, outputs) = case.model.graph, map(convert_values, case.data_sets[0])
    onnx.save(case.model, path)
    try:
        result = dspsim.run(path, inputs={info.name: x for info, x in zip(graph.input, inputs)})
    except dspsim.InputError as error:
        return "refused", str(error).removeprefix(f"{path}: ")
    except Exception as error:
        return "traceback", repr(error)
    run = result.runs[0]
    if not all(is_close(run.outputs[i.name], y, case) for i, y in zip(graph.output, outputs)):
        if run.check.ok:
            return "wrong, but the check passes", ""
        return "wrong, and the check fails", run.check.problem
    if not run.check.ok:
        return "right, but the check fails", run.check.problem
    return "right with host nodes" if run.host_nodes else "right on the DSP", ""


def main() -> None:
    pattern = next((argument for argument in sys.argv[1:] if argument != "--verbose"), "")
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory:
        for case in collect_cases():
            if re.search(pattern, case.name):
                outcome, message = run_case(case, Path(directory, "case.onnx"))
                counts[outcome] += 1
                if "--verbose" in sys.argv:
                    print(f"{case.name}: {outcome}: {' '.join(message.split())}", flush=True)
    print("| Outcome | Cases |\n|---|--:|")
    for outcome, count in (*counts.most_common(), ("all", counts.total())):
        print(f"| {outcome} | {count:,} |")


if __name__ == "__main__":
    main()
