"""Bind the integer weights and biases of a pre-quantized model to its contractions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from dspsim.errors import InputError
from dspsim.ir.graph import Graph, Node, Quantization, Shape, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.quantize import get_scale_shape
from dspsim.passes.edit import (
    CONTRACTION_OPS,
    FLOAT,
    bind_constant_input,
    compute_accumulator_scale,
    dequantize_constant,
    get_channel_shape,
    get_max_integer_bias,
    is_accumulator_bias,
    load_constant,
    make_conversion_node,
    replace_input,
)

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


def read_quantization(node: Node, graph: Graph) -> Quantization | None:
    """Return the scale and zero point of a Q or DQ node, if they are constants."""
    context = NodeContext(node, graph.tensors)
    scale = context.get_input(1)
    zero_point = context.get_optional_input(2)
    shape = get_scale_shape(context)
    if scale.load is None or (zero_point and zero_point.load is None):
        return None
    # Per-channel scales may be in a missing weight file, which timing does not need.
    scales = np.ones(shape, FLOAT) if scale.missing else load_constant(scale).reshape(shape)
    zero_points = (
        load_constant(zero_point).reshape(shape)
        if zero_point and not zero_point.missing
        else np.zeros((), np.int8)
    )
    if not (np.isfinite(scales) & ((scales > 0) | bool(context.get_input(0).load))).all():
        raise InputError(
            f"{graph.name}: the scale '{scale.name}' of node '{node.name}' is not a positive "
            "number; quantize the model again"
        )
    return Quantization(scales, zero_points)


def fold_constant_dequantization(graph: Graph) -> tuple[Graph, dict[str, Tensor]]:
    """Dequantize constants lazily. Also returns the integer tensor behind each."""
    tensors, nodes = dict(graph.tensors), []
    stored: dict[str, Tensor] = {}
    for node in graph.nodes:
        x, y = tensors[node.inputs[0]], tensors[node.outputs[0]]
        if node.op == DEQUANTIZE and x.load and (quant := read_quantization(node, graph)):
            stored[y.name] = replace(x, quant=quant)
        elif x.name in stored and (
            transformed := _fold_constant_view(node, stored[x.name], y.shape)
        ):
            stored[y.name] = transformed
        else:
            nodes.append(node)
            continue
        tensors[y.name] = replace(dequantize_constant(stored[y.name]), name=y.name)
    return replace(graph, nodes=tuple(nodes), tensors=tensors), stored


def _fold_constant_view(node: Node, source: Tensor, shape: Shape) -> Tensor | None:
    """Apply a Transpose or reshape that follows DequantizeLinear to the integer constant."""
    assert source.quant
    scale, zero_point = source.quant.scale, source.quant.zero_point
    if node.op == "Transpose":
        order = node.attrs.get("perm")
        quant = Quantization(*(a.transpose(order) if a.shape else a for a in (scale, zero_point)))
        load = cache(lambda: load_constant(source).transpose(order).copy())
        return replace(source, shape=shape, load=load, quant=quant)
    if node.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze") and not scale.shape:
        return replace(
            source, shape=shape, load=cache(lambda: load_constant(source).reshape(shape))
        )
    return None


def match_operands(graph: Graph, stored: Mapping[str, Tensor]) -> Graph:
    """Give each contraction two integer operands if possible, and otherwise two float ones."""
    tensors, nodes = dict(graph.tensors), []
    bound_names: dict[Tensor, str] = {}
    for node in graph.nodes:
        if node.op in CONTRACTION_OPS:
            x, w, *bias = (stored.get(name) or tensors[name] for name in node.inputs if name)
            is_integer = _has_integer_kernel(node, x, w)
            for index, operand in enumerate((x, w) if is_integer else ()):
                if operand in bound_names:
                    node = replace_input(node, index, bound_names[operand])
                elif operand.load:
                    node = bind_constant_input(node, index, operand, tensors)
                    bound_names[operand] = node.inputs[index]
            if is_integer and bias and _is_integer_bias(node, bias[0], tensors):
                node = bind_constant_input(node, 2, replace(bias[0], quant=None), tensors)
            for index in range(2 * is_integer, 2 + len(bias)):
                if tensors[node.inputs[index]].quant:
                    conversion, node = make_conversion_node(node, index, tensors)
                    nodes.append(conversion)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _has_integer_kernel(node: Node, x: Tensor, w: Tensor) -> bool:
    """Return whether the accumulators of ``x`` times ``w`` have one scale per output channel."""
    if x.quant is None or w.quant is None or not w.dtype.itemsize <= x.dtype.itemsize <= 2:
        return False
    return not x.quant.scale.shape and w.quant.scale.shape in ((), get_channel_shape(node, w))


def _is_integer_bias(node: Node, bias: Tensor, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether ``bias`` has the accumulators' scale and cannot overflow them."""
    if bias.quant is None or bias.dtype != np.int32 or bias.missing:
        return False
    if not is_accumulator_bias(node, tensors) or bias.quant.zero_point.any():
        return False
    has_same_scale = np.allclose(
        bias.quant.scale.ravel(), compute_accumulator_scale(node, tensors), rtol=1e-6, atol=0
    )
    return has_same_scale and bool(
        (np.abs(load_constant(bias).astype(np.int64)) < get_max_integer_bias(node, tensors)).all()
    )
