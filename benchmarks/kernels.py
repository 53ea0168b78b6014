"""dspsim's convolution kernels beside onnxruntime's: ``python -m benchmarks.kernels``."""

import json
import math
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from dspsim.ir.graph import Array
from dspsim.kernels.conv import convolve_tile

METHOD = """\
One thread each, taking turns, best of several runs, on whole layers.
dspsim: one call of convolve on a padded, channels-last input, with any repacking of operands.
onnxruntime: its profiler's time for the convolution node alone, padding included, without its
changes of layout or the packing of weights at load. For int8 that node is QLinearConv, which also
requantizes; dspsim stops at the 32-bit sums."""


class Case(NamedTuple):
    """A convolution with a cubic or square kernel, padded by half of it."""

    name: str
    inputs: int
    outputs: int
    size: tuple[int, ...]
    taps: int = 3
    stride: int = 1
    groups: int = 1


class Timing(NamedTuple):
    macs: int
    dspsim_seconds: float
    onnxruntime_seconds: float

    @property
    def ratio(self) -> float:
        """dspsim's speed over onnxruntime's."""
        return self.onnxruntime_seconds / self.dspsim_seconds


SUITES = {
    "C3D": (
        Case("conv1a", 3, 64, (16, 112, 112)),
        Case("conv2a", 64, 128, (16, 56, 56)),
        Case("conv3a", 128, 256, (8, 28, 28)),
        Case("conv3b", 256, 256, (8, 28, 28)),
        Case("conv4a", 256, 512, (4, 14, 14)),
        Case("conv4b", 512, 512, (4, 14, 14)),
        Case("conv5a, b", 512, 512, (2, 7, 7)),
    ),
    "VGG-16": (
        Case("conv1_1", 3, 64, (224, 224)),
        Case("conv1_2", 64, 64, (224, 224)),
        Case("conv2_1", 64, 128, (112, 112)),
        Case("conv2_2", 128, 128, (112, 112)),
        Case("conv3_1", 128, 256, (56, 56)),
        Case("conv3_2, 3", 256, 256, (56, 56)),
        Case("conv4_1", 256, 512, (28, 28)),
        Case("conv4_2, 3", 512, 512, (28, 28)),
        Case("conv5_1, 2, 3", 512, 512, (14, 14)),
    ),
    "Kinds": (
        Case("3x3", 128, 128, (28, 28)),
        Case("1x1", 256, 128, (28, 28), taps=1),
        Case("strided", 64, 128, (56, 56), stride=2),
        Case("first layer", 3, 64, (224, 224), taps=7, stride=2),
        Case("depthwise", 192, 192, (28, 28), groups=192),
        Case("3D", 64, 64, (8, 28, 28)),
    ),
}


def measure_case(case: Case, dtype: str = "float32", repeats: int = 5) -> Timing:
    """Time one layer in dspsim and in onnxruntime, and compare their outputs."""
    rng, rank, integer = np.random.default_rng(0), len(case.size), dtype == "int8"
    x = rng.integers(0, 100, (1, case.inputs, *case.size)).astype("u1" if integer else "f4")
    kernel = (case.outputs, case.inputs // case.groups, *(case.taps,) * rank)
    w = rng.integers(-50, 51, kernel).astype(dtype)
    step = 200.0 * math.sqrt(w[0].size)

    flat = (1,) * (3 - rank)
    padded = np.pad(x, [(0, 0)] * 2 + [(case.taps // 2,) * 2] * rank)
    input_tile = padded.reshape(1, case.groups, -1, *flat, *padded.shape[2:])
    input_tile = input_tile.transpose(0, 3, 4, 5, 1, 2).copy()
    weight_tile = w.reshape(case.groups, -1, kernel[1], *flat, *kernel[2:])
    weight_tile = weight_tile.transpose(0, 3, 4, 5, 2, 1).copy()
    space = (math.ceil(size / case.stride) for size in case.size)
    accumulators = np.empty(
        (1, *flat, *space, case.groups, weight_tile.shape[5]), "i4" if integer else "f4"
    )
    strides = (*flat, *(case.stride,) * rank)

    dspsim_times = []
    with tempfile.TemporaryDirectory() as directory:
        session = _create_session(case, x, w, step, Path(directory))
        for _ in range(repeats + 1):
            (expected,) = session.run(None, {"x": x})
            start = time.perf_counter()
            convolve_tile(input_tile, weight_tile, accumulators, strides, (1, 1, 1), False)
            dspsim_times.append(time.perf_counter() - start)
        events = json.loads(Path(session.end_profiling()).read_text())
    onnxruntime_times = [
        e["dur"] / 1e6 for e in events if e["args"].get("op_name", "").endswith("Conv")
    ]

    values = accumulators.reshape(-1, case.outputs).T.reshape(expected.shape) / step
    if integer:
        np.testing.assert_allclose(np.clip(values + 128, 0, 255), expected, atol=1)
    else:
        np.testing.assert_allclose(values, expected / step, atol=0.01)
    return Timing(accumulators.size * w[0].size, min(dspsim_times), min(onnxruntime_times))


def _create_session(
    case: Case, x: Array, w: Array, step: float, directory: Path
) -> onnxruntime.InferenceSession:
    rank = len(case.size)
    constants = {"w": w}
    op, operands = "Conv", "x w"
    if w.dtype == np.int8:
        op, operands = "QLinearConv", "x one x_zero w one w_zero step y_zero"
        constants |= {"one": np.array(1, "f4"), "step": np.array(step, "f4")}
        constants |= {"x_zero": np.array(0, "u1"), "w_zero": np.array(0, "i1")}
        constants |= {"y_zero": np.array(128, "u1")}
    geometry = {"pads": [case.taps // 2] * 2 * rank, "strides": [case.stride] * rank}
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(op, operands.split(), ["y"], group=case.groups, **geometry)],  # type: ignore[arg-type]
        "layer",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_profiling = True
    options.profile_file_prefix = str(directory / "profile")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def format_table(title: str, cases: Sequence[Case], repeats: int = 5) -> str:
    """Measure both types, as a Markdown table. Rates are in GMAC/s."""
    pairs = [
        (measure_case(case, "float32", repeats), measure_case(case, "int8", repeats))
        for case in cases
    ]
    lines = [
        f"| {title} | float32 GMAC/s | x onnxruntime | int8 GMAC/s | x onnxruntime | x float32 |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    rows = {
        case.name: (
            *(n for t in (real, integer) for n in (t.macs / t.dspsim_seconds / 1e9, t.ratio)),
            real.dspsim_seconds / integer.dspsim_seconds,
        )
        for case, (real, integer) in zip(cases, pairs)
    }
    rows["geometric mean"] = tuple(map(statistics.geometric_mean, zip(*rows.values())))
    for name, row in rows.items():
        lines.append("| {} | {:.0f} | {:.2f} | {:.0f} | {:.2f} | {:.2f} |".format(name, *row))
    return "\n".join(lines)


def main() -> None:
    print(METHOD)
    for title, cases in SUITES.items():
        print(f"\n{format_table(title, cases)}", flush=True)


if __name__ == "__main__":
    main()
