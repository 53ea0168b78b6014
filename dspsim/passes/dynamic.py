"""Run a contraction on integers although its input's scale and zero point are computed at run time.

``(x - zero_point) * scale`` times ``w`` is ``(x times w - zero_point * sum(w)) * scale``. The
kernel computes the first term from the stored integers, and its epilogue does the rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dspsim.ir.graph import OPSET, Array, Graph, Node, Quantization, Shape, Tensor
from dspsim.passes.edit import (
    FLOAT,
    add_constant,
    find_consumers,
    get_channel_shape,
    load_constant,
    make_unique_name,
)
from dspsim.passes.operands import DEQUANTIZE


def fold_runtime_scales(graph: Graph, integer_constants: Mapping[str, Tensor]) -> Graph:
    """Move each remaining per-tensor DequantizeLinear behind the contractions that consume it."""
    dequantizers = {
        node.outputs[0]: node
        for node in graph.nodes
        if node.op == DEQUANTIZE
        and graph.tensors[node.inputs[0]].dtype.itemsize == graph.tensors[node.inputs[1]].size == 1
        and not graph.tensors[node.inputs[0]].load
    }
    if not dequantizers:
        return graph
    rewriter = _Rewriter(dict(graph.tensors))
    for node in graph.nodes:
        dequantizer = dequantizers.get(node.inputs[0])
        weights = integer_constants.get(node.inputs[1]) if node.inputs[1:] else None
        if dequantizer and weights and _is_supported(node, weights):
            rewriter.rewrite_contraction(node, dequantizer)
        else:
            rewriter.nodes.append(node)
    consumers = find_consumers(replace(graph, nodes=tuple(rewriter.nodes)))
    unused = {name for name in dequantizers if not consumers[name]}
    nodes = tuple(node for node in rewriter.nodes if node.outputs[0] not in unused)
    return replace(graph, nodes=nodes, tensors=rewriter.tensors)


def _is_supported(node: Node, weights: Tensor) -> bool:
    if node.op not in ("Conv", "Gemm", "MatMul") or weights.dtype.itemsize > 1:
        return False
    channel_shape = get_channel_shape(node, weights)
    is_unscaled = node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1
    has_channel_scales = weights.quant and weights.quant.scale.shape in ((), channel_shape)
    return bool(channel_shape and is_unscaled and has_channel_scales)


def _get_explicit_pads(node: Node, x: Shape, weights: Shape, y: Shape) -> Array:
    """Return a convolution's spatial pads, as a row of leading and a row of trailing amounts."""
    rank, mode = len(x) - 2, node.attrs.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = mode == "NOTSET" and node.attrs.get("pads")
        return np.reshape(pads or (0,) * 2 * rank, (2, rank))
    strides, dilations = (node.attrs.get(name) or 1 for name in ("strides", "dilations"))
    spans = np.subtract(y[2:], 1) * strides + np.subtract(weights[2:], 1) * dilations + 1
    totals = np.maximum(spans - x[2:], 0)
    halves = np.array([totals // 2, totals - totals // 2])
    return halves if mode == "SAME_UPPER" else halves[::-1]


class _Rewriter:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self.nodes: list[Node] = []

    def add_node(self, op: str, name: str, result: Tensor, *inputs: str, **attrs: Any) -> str:
        name = make_unique_name(name, self.tensors)
        self.tensors[name] = Tensor(name, result.shape, result.dtype, quant=result.quant)
        self.nodes.append(Node(op, name, inputs, (name,), attrs, OPSET))
        return name

    def add_array(self, name: str, values: Array) -> str:
        name = make_unique_name(name, self.tensors)
        self.tensors[name] = Tensor(name, values.shape, values.dtype, lambda: values)
        return name

    def rewrite_contraction(self, node: Node, dequantizer: Node) -> None:
        x_name, scale, zero_point = (*dequantizer.inputs, "")[:3]
        x, weights, y = (self.tensors[n] for n in (x_name, node.inputs[1], node.outputs[0]))
        unit = x.quant or Quantization(np.ones((), FLOAT), np.zeros((), x.dtype))
        x = self.tensors[x_name] = replace(x, quant=unit)
        trailing_axes = (1,) * (len(y.shape) - 2) if node.op == "Conv" else ()
        channel_shape = get_channel_shape(node, weights) or ()
        per_channel = Tensor("", (max(channel_shape), *trailing_axes), FLOAT)
        attrs, steps = node.attrs, []
        if zero_point:
            axes = tuple(axis for axis, size in enumerate(channel_shape) if size == 1)
            sums = add_constant(
                self.tensors,
                f"{node.name}/weight sums",
                per_channel.shape,
                lambda: load_constant(weights).sum(axes, np.float64).reshape(per_channel.shape),
                [weights],
            )
            offsets = self.add_node("Mul", f"{node.name}/offsets", per_channel, zero_point, sums)
            steps.append(("Sub", offsets))
            if node.op == "Conv":
                pads = _get_explicit_pads(node, x.shape, weights.shape, y.shape)
                x_name = self.pad_input(node.name, x, pads, zero_point) if pads.any() else x_name
                attrs = {key: v for key, v in attrs.items() if key not in ("auto_pad", "pads")}
        if not (constant := self.tensors[scale]).load or load_constant(constant).item() != 1:
            steps.append(("Mul", scale))
        for bias in (self.tensors[name] for name in node.inputs[2:] if name):
            shape = (*bias.shape, *trailing_axes)
            reshaped = Tensor("", shape, bias.dtype, quant=bias.quant)
            steps.append(
                ("Add", self.add_node("Reshape", f"{node.name}/bias", reshaped, bias.name))
            )
        real = Tensor("", y.shape, FLOAT)
        value = self.add_node(node.op, f"{node.name}/sums", real, x_name, weights.name, **attrs)
        self.nodes[-1] = replace(self.nodes[-1], name=node.name)
        for op, operand in steps:
            value = self.add_node(op, f"{node.name}/{op}", real, value, operand)
        self.nodes[-1] = replace(self.nodes[-1], outputs=node.outputs)

    def pad_input(self, layer: str, x: Tensor, pads: Array, zero_point: str) -> str:
        """Pad with the zero point in two layers, since a DMA's fill value is a constant."""
        is_interior = np.pad(np.ones(x.shape[2:], bool), pads.T)
        padded = replace(x, shape=(*x.shape[:2], *is_interior.shape))
        amounts = self.add_array(f"{layer}/pads", np.pad(pads, [(0, 0), (2, 0)]).ravel())
        name = self.add_node("Pad", f"{layer}/pad", padded, x.name, amounts)
        mask = self.add_array(f"{layer}/interior", is_interior)
        return self.add_node("Where", f"{layer}/border", padded, mask, name, zero_point)
