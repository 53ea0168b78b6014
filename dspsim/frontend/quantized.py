"""Rewrite integer operators, such as QLinearConv, as a float operator between DQ and Q nodes.

The passes then have only one form of quantized model to lower.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from dspsim.ir.graph import OPSET, Array, Node, Tensor

_MICROSOFT = "com.microsoft."
_PER_AXIS_OPSET = 13
_SUB_BYTE_DTYPES = ("int4", "uint4", "int2", "uint2")


class _InputIndices(NamedTuple):
    """The input indices of an operator. A scale and a zero point follow each operand."""

    op: str
    operands: tuple[int, ...] = (0,)
    output_scale: int = 3
    """The output's zero point follows it."""
    bias: int | None = None


_SIGNATURES = {
    "QLinearConv": _InputIndices("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _InputIndices("MatMul", (0, 3), 6),
    f"{_MICROSOFT}QLinearConv": _InputIndices("Conv", (0, 3), 6, bias=8),
    f"{_MICROSOFT}QGemm": _InputIndices("Gemm", (0, 3), 7, bias=6),
    f"{_MICROSOFT}QLinearAdd": _InputIndices("Add", (0, 3), 6),
    f"{_MICROSOFT}QLinearMul": _InputIndices("Mul", (0, 3), 6),
    f"{_MICROSOFT}QLinearWhere": _InputIndices("Where", (1, 4), 7),
    f"{_MICROSOFT}QLinearConcat": _InputIndices("Concat", (), 0),
    **{
        f"{_MICROSOFT}QLinear{op}": _InputIndices(op)
        for op in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
}


class _NodeBuilder:
    """Collects the nodes that replace ``node``, and names them after it."""

    def __init__(self, node: Node, tensors: Mapping[str, Tensor]) -> None:
        self.node, self.tensors = node, tensors
        self.inputs = (*node.inputs, *("",) * 9)
        self.nodes: list[Node] = []

    def add_node(self, op: str, role: str, *inputs: str, output: str = "", **attrs: object) -> str:
        name, opset = f"{self.node.name}/{role}", max(self.node.opset, _PER_AXIS_OPSET)
        self.nodes.append(Node(op, name, inputs, (output or name,), attrs, opset))
        return output or name

    def add_constant(self, role: str, values: Array) -> str:
        return self.add_node("Constant", role, value=numpy_helper.from_array(values))

    def add_main_node(self, op: str, *inputs: str, output: str = "", **attrs: object) -> str:
        """Add the node that keeps the original's name."""
        name = self.add_node(op, "real", *inputs, output=output, **attrs)
        opset = self.node.attrs.get("opset", self.node.opset)
        self.nodes[-1] = replace(self.nodes[-1], name=self.node.name, opset=opset)
        return name

    def add_dequantization(self, index: int, x: str, scale: str, zero_point: str, axis: int) -> str:
        """An omitted ``scale`` is 1."""
        if not scale:
            shape = self.tensors[zero_point].shape if zero_point in self.tensors else ()
            scale = self.add_constant(f"scale {index}", np.ones(shape, np.float32))
        return self.add_node("DequantizeLinear", f"input {index}", x, scale, zero_point, axis=axis)

    def quantize_dynamically(self, x: str, *outputs: str) -> tuple[str, str, str]:
        """Follow DynamicQuantizeLinear's definition. Returns the integers, scale and zero point."""
        y, scale, zero_point = (*outputs, "", "", "")[:3]
        zero, one, levels = (
            self.add_constant(str(value), np.array(value, np.float32)) for value in (0, 1, 255)
        )
        low = self.add_node("Min", "low", self.add_node("ReduceMin", "min", x, keepdims=0), zero)
        high = self.add_node("Max", "high", self.add_node("ReduceMax", "max", x, keepdims=0), zero)
        width = self.add_node("Sub", "width", high, low)
        is_empty = self.add_node("Equal", "is empty", width, zero)
        step = self.add_node("Div", "step", width, levels)
        scale = self.add_node("Where", "scale", is_empty, one, step, output=scale)
        offset = self.add_node("Neg", "offset", low)
        zero_point = self.add_node("QuantizeLinear", "zero point", offset, scale, output=zero_point)
        y = self.add_node("QuantizeLinear", "integers", x, scale, zero_point, output=y)
        return y, scale, zero_point


def find_unsupported_reason(node: Node) -> str | None:
    """Return why an integer operator cannot run."""
    if node.op in _SIGNATURES:
        return "channels_last is not supported; save the model before onnxruntime optimizes it"
    return None


def rewrite_integer_node(node: Node, tensors: Mapping[str, Tensor]) -> list[Node]:
    """Return equivalent standard nodes. The float operator keeps the node's name."""
    op, builder = node.op.removeprefix(_MICROSOFT), _NodeBuilder(node, tensors)
    if op in ("QuantizeLinear", "DequantizeLinear") and op != node.op:
        return rewrite_integer_node(replace(node, op=op, opset=OPSET), tensors)
    if op == "DequantizeLinear" and has_sub_byte_weights(node, tensors):
        _widen_weights(builder)
    elif op == "DequantizeLinear":
        _fold_scalar(builder)
    elif op == "DynamicQuantizeLinear":
        builder.quantize_dynamically(builder.inputs[0], *node.outputs)
    elif len(node.outputs) != 1 or node.attrs.get("channels_last"):
        return [node]
    elif op in ("ConvInteger", "MatMulInteger"):
        _rewrite_integer_contraction(builder, op.removesuffix("Integer"))
    elif op in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        _rewrite_scaled_matmul(builder, op == "DynamicQuantizeMatMul")
    elif node.op in _SIGNATURES:
        _rewrite_linear_operator(builder, _SIGNATURES[node.op])
    return builder.nodes or [node]


def has_sub_byte_weights(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether ``node`` dequantizes 2-bit or 4-bit constants, by tensor or by channel."""
    x = tensors.get(node.inputs[0]) if node.op.endswith("DequantizeLinear") else None
    is_sub_byte = x is not None and x.load is not None and x.dtype.name in _SUB_BYTE_DTYPES
    return is_sub_byte and not node.attrs.get("block_size")


def _widen_weights(builder: _NodeBuilder) -> None:
    """Cast the weights and their zero point to int8, the narrowest type that a kernel reads."""
    inputs = [
        builder.add_node("Cast", f"int8 {index}", name, to=TensorProto.INT8)
        if name and index != 1
        else name
        for index, name in enumerate(builder.node.inputs)
    ]
    builder.nodes.append(replace(builder.node, inputs=tuple(inputs)))


def _fold_scalar(builder: _NodeBuilder) -> None:
    """Dequantize a constant scalar now, since it may be an argument such as a Pad's value."""
    operands = [builder.tensors.get(name) for name in builder.node.inputs if name]
    loads = [x.load for x in operands if x and x.load and not x.missing and x.size == 1]
    if len(loads) < max(len(operands), 2):
        return
    x, scale, zero_point = (*(load() for load in loads), np.zeros(()))[:3]
    if x.ndim <= 1 and x.dtype.kind in "iu" and x.itemsize <= 2 and scale.dtype == np.float32:
        value = np.asarray((x.astype(np.float32) - zero_point.item()) * scale.reshape(()))
        (output,) = builder.node.outputs
        builder.add_node("Constant", "value", output=output, value=numpy_helper.from_array(value))


def _rewrite_integer_contraction(builder: _NodeBuilder, op: str) -> None:
    x, w, x_zero_point, w_zero_point = builder.inputs[:4]
    x = builder.add_dequantization(0, x, "", x_zero_point, -2)
    w = builder.add_dequantization(1, w, "", w_zero_point, 0 if op == "Conv" else -1)
    sums = builder.add_main_node(op, x, w, **builder.node.attrs)
    builder.add_node("Cast", "output", sums, output=builder.node.outputs[0], to=TensorProto.INT32)


def _rewrite_scaled_matmul(builder: _NodeBuilder, quantizes_input: bool) -> None:
    if quantizes_input:
        x, w, w_scale, w_zero_point, bias = builder.inputs[:5]
        x, x_scale, x_zero_point = builder.quantize_dynamically(x)
    else:
        x, w, x_scale, w_scale, x_zero_point, w_zero_point, bias = builder.inputs[:7]
    x = builder.add_dequantization(0, x, x_scale, x_zero_point, -2)
    w = builder.add_dequantization(1, w, w_scale, w_zero_point, -1)
    (output,) = builder.node.outputs
    product = builder.add_main_node("MatMul", x, w, output="" if bias else output)
    if bias:
        builder.add_node("Add", "output", product, bias, output=output)


def _rewrite_linear_operator(builder: _NodeBuilder, signature: _InputIndices) -> None:
    node, names = builder.node, builder.inputs
    attrs = {k: v for k, v in node.attrs.items() if k not in ("channels_last", "opset")}
    indices = signature.operands or range(2, len(node.inputs), 3)
    # A contraction's first operand may have a scale for each row, and its second for each channel.
    axes = {0: -2, 3: 0 if signature.op == "Conv" or attrs.get("transB") else -1}
    inputs = [names[0]] if signature.op == "Where" else []
    for i in indices:
        inputs.append(
            builder.add_dequantization(i, names[i], names[i + 1], names[i + 2], axes.get(i, 1))
        )
    if signature.bias and names[signature.bias]:
        scale = builder.add_node("Mul", "bias scale", names[1], names[4])
        inputs.append(
            builder.add_dequantization(signature.bias, names[signature.bias], scale, "", -1)
        )
    if signature.op == "Gemm":
        attrs["beta"] = attrs.get("alpha", 1.0)

    scale, zero_point = names[signature.output_scale : signature.output_scale + 2]
    (output,) = node.outputs
    result = builder.add_main_node(signature.op, *inputs, output="" if scale else output, **attrs)
    if scale:
        if not zero_point and (first := builder.tensors.get(names[min(indices, default=0)])):
            zero_point = builder.add_constant("zero point", np.zeros((), first.dtype))
        builder.add_node("QuantizeLinear", "output", result, scale, zero_point, output=output)
