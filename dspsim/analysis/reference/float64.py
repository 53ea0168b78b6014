"""Evaluate a graph in float64, to measure how much of a difference is float32 rounding.

onnxruntime has no float64 convolution, so the operators that can lose precision are written here
from ONNX's definitions. They share no code with the kernels. Other nodes run in onnxruntime.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dspsim.analysis.reference.runtime import run_reference
from dspsim.analysis.reference.segments import InputLoader, list_ancestors
from dspsim.ir.graph import Array, Graph, Node, Shape

type _Index = tuple[Any, ...]
type Evaluator = Callable[..., Any]
"""Takes the node, the shape of its output, and its inputs, of which omitted ones are None."""

_ACCUMULATING_OPS = (
    *("AveragePool", "GridSample", "GroupNormalization", "LRN", "Resize", "Upsample"),
    *("Softmax", "LogSoftmax", "ReduceL", "ReduceProd", "ReduceSumSquare"),
)
"""Prefixes of the operators that round a sum, and have no float64 evaluator."""


@np.errstate(all="ignore")
def evaluate_float64(
    graph: Graph, load_input: InputLoader, names: Collection[str]
) -> dict[str, Array]:
    """Return the node outputs ``names``. ``graph`` has no fused nodes."""
    nodes = list_ancestors(graph, names)
    last_use = {name: index for index, node in enumerate(nodes) for name in node.inputs}
    live: dict[str, Array] = {}

    def load_value(name: str) -> Array:
        load = graph.tensors[name].load
        array = live[name] if name in live else load() if load else load_input(name)
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    for index, node in enumerate(nodes):
        operands = {name: load_value(name) for name in node.inputs if name}
        result = graph.tensors.get(node.outputs[0])
        evaluate = _EVALUATORS.get(node.op)
        if evaluate and result and result.dtype.kind == "f" and not any(node.outputs[1:]):
            arguments = map(operands.get, node.inputs)
            live[result.name] = np.asarray(evaluate(node, result.shape, *arguments))
        else:
            live |= _run_in_float32(graph, node, operands)
        live = {n: a for n, a in live.items() if n in names or last_use.get(n, 0) > index}
    return live


def _run_in_float32(graph: Graph, node: Node, operands: Mapping[str, Array]) -> dict[str, Array]:
    feeds = {
        name: array.astype(graph.tensors[name].dtype)
        for name, array in operands.items()
        if graph.tensors[name].load is None
    }
    x = feeds.get(node.inputs[0])
    if x is not None and x.dtype.kind == "f" and node.op.startswith(_ACCUMULATING_OPS):
        # A perturbation of one ulp makes the result differ from the reference's by its rounding.
        directions = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], x.dtype), x.shape)
        feeds[node.inputs[0]] = np.asarray(np.nextafter(x, directions))
    outputs = tuple(filter(None, node.outputs))
    return run_reference(Graph(graph.name, (node,), graph.tensors, tuple(feeds), outputs), feeds)


def _list_windows(
    node: Node, kernel: Shape, positions: Shape, extents: Shape
) -> tuple[list[tuple[_Index, _Index]], list[tuple[int, int]]]:
    """Return each tap's index in the weights and in the padded tensor, and the pads.

    ``positions`` counts the windows and ``extents`` is the tensor's spatial shape.
    """
    rank, mode = len(kernel), node.attrs.get("auto_pad", "NOTSET")
    strides, dilations = (node.attrs.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = []
    for axis in range(rank):
        span = (positions[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        before = 0 if mode == "VALID" else (node.attrs.get("pads") or (0,) * rank)[axis]
        if mode.startswith("SAME") or node.attrs.get("output_shape"):
            extra = (node.attrs.get("output_padding") or (0,) * rank)[axis]
            total = max(span + extra - extents[axis], 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads.append((before, max(span - before - extents[axis], 0)))
    windows = [
        (
            (..., *tap),
            (
                ...,
                *(
                    slice(t * d, t * d + (n - 1) * s + 1, s)
                    for t, d, n, s in zip(tap, dilations, positions, strides)
                ),
            ),
        )
        for tap in np.ndindex(*kernel)
    ]
    return windows, pads


def _evaluate_convolution(
    node: Node, shape: Shape, x: Array, w: Array, bias: Array | None = None
) -> Any:
    groups = node.attrs.get("group", 1)
    windows, pads = _list_windows(node, w.shape[2:], shape[2:], x.shape[2:])
    padded = np.pad(x, [(0, 0), (0, 0), *pads])
    y = np.zeros((shape[0], groups, shape[1] // groups, math.prod(shape[2:])))
    for tap, slices in windows:
        weights = np.ascontiguousarray(w[tap]).reshape(groups, -1, w.shape[1])
        y += weights @ padded[slices].reshape(shape[0], groups, w.shape[1], -1)
    return _add_channel_bias(y.reshape(shape), bias)


def _convolve_transposed(
    node: Node, shape: Shape, x: Array, w: Array, bias: Array | None = None
) -> Any:
    groups = node.attrs.get("group", 1)
    windows, pads = _list_windows(node, w.shape[2:], x.shape[2:], shape[2:])
    y = np.pad(np.zeros(shape), [(0, 0), (0, 0), *pads])
    columns = x.reshape(shape[0], groups, x.shape[1] // groups, -1)
    for tap, slices in windows:
        weights = np.ascontiguousarray(w[tap]).reshape(groups, -1, w.shape[1])
        y[slices] += (weights.mT @ columns).reshape(*shape[:2], *x.shape[2:])
    interior: _Index = (..., *(slice(n, n + size) for (n, _), size in zip(pads, shape[2:])))
    return _add_channel_bias(y[interior], bias)


def _align_channels(values: Array, rank: int) -> Array:
    return values.reshape(*values.shape, *(1,) * (rank - 1 - values.ndim))


def _add_channel_bias(y: Array, bias: Array | None) -> Any:
    return y if bias is None else y + _align_channels(bias, y.ndim)


def _multiply_matrices(node: Node, shape: Shape, a: Array, b: Array, c: Array | None = None) -> Any:
    product = (a.mT if node.attrs.get("transA") else a) @ (b.mT if node.attrs.get("transB") else b)
    bias = 0 if c is None else node.attrs.get("beta", 1) * c
    return node.attrs.get("alpha", 1) * product + bias


def _normalize_batch(node: Node, shape: Shape, x: Array, *parameters: Array) -> Any:
    scale, bias, mean, variance = (_align_channels(array, x.ndim) for array in parameters)
    return (x - mean) / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)) * scale + bias


def _standardize_axes(node: Node, x: Array, first_axis: int) -> Any:
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    variance = x.var(axes, keepdims=True) + node.attrs.get("epsilon", 1e-5)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(variance)


def _normalize_layer(
    node: Node, shape: Shape, x: Array, scale: Array, bias: Array | None = None
) -> Any:
    return _standardize_axes(node, x, node.attrs.get("axis", -1)) * scale + (
        0 if bias is None else bias
    )


def _normalize_instance(node: Node, shape: Shape, x: Array, scale: Array, bias: Array) -> Any:
    return _add_channel_bias(_standardize_axes(node, x, 2) * _align_channels(scale, x.ndim), bias)


def _make_reduction(function: Callable[..., Any]) -> Evaluator:
    def evaluate_reduction(
        node: Node, shape: Shape, x: Array, axes: Sequence[int] | None = None
    ) -> Any:
        listed = tuple(node.attrs.get("axes", ()) if axes is None else axes)
        is_noop = not listed and node.attrs.get("noop_with_empty_axes")
        return x if is_noop else function(x, listed or None).reshape(shape)

    return evaluate_reduction


def _make_elementwise(function: Callable[..., Any]) -> Evaluator:
    return lambda node, shape, *operands: function(*operands)


def _compute_sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


_ELEMENTWISE: Mapping[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Sum": lambda *terms: sum(terms),
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sigmoid": _compute_sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Relu": lambda x: np.maximum(x, 0),
}
_EVALUATORS: Mapping[str, Evaluator] = {
    **{op: _make_elementwise(function) for op, function in _ELEMENTWISE.items()},
    **dict.fromkeys(
        ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
        lambda node, shape, x, *_: x.reshape(shape),
    ),
    "Transpose": lambda node, shape, x: x.transpose(node.attrs.get("perm")),
    "Swish": lambda node, shape, x: x * _compute_sigmoid(node.attrs.get("alpha", 1) * x),
    "Conv": _evaluate_convolution,
    "ConvTranspose": _convolve_transposed,
    "Gemm": _multiply_matrices,
    "MatMul": _multiply_matrices,
    "BatchNormalization": _normalize_batch,
    "LayerNormalization": _normalize_layer,
    "InstanceNormalization": _normalize_instance,
    "ReduceMean": _make_reduction(np.mean),
    "ReduceSum": _make_reduction(np.sum),
    "GlobalAveragePool": lambda node, shape, x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
}
