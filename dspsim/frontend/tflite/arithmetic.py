"""Translate elementwise operators, type conversions, normalizations and reductions."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from onnx import helper

from dspsim.frontend.tflite.context import CLIP_RANGES, OperatorContext, TranslationFunction
from dspsim.frontend.tflite.translator import AxisOrder, get_channels_first_order
from dspsim.ops.base import UnsupportedNodeError

_UNARY_OPERATORS = {
    "ABS": "Abs",
    "CEIL": "Ceil",
    "COS": "Cos",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "HARD_SWISH": "HardSwish",
    "LEAKY_RELU": "LeakyRelu",
    "LOG": "Log",
    "LOGICAL_NOT": "Not",
    "LOGISTIC": "Sigmoid",
    "NEG": "Neg",
    "ROUND": "Round",
    "RSQRT": "Sqrt Reciprocal",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "TANH": "Tanh",
}
"""The ONNX operators that are applied in turn."""
_BINARY_OPERATORS = {
    "ADD": "Add",
    "DIV": "Div",
    "EQUAL": "Equal",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NOT_EQUAL": "Equal Not",
    "POW": "Pow",
    "PRELU": "PRelu",
    "SUB": "Sub",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_L2_EPSILON = np.float32(1e-6)


def _read_operands(context: OperatorContext, count: int) -> tuple[list[str], AxisOrder]:
    """Return the first ``count`` inputs, broadcast to one rank, and their axis order."""
    order = get_channels_first_order(max(len(context.get_shape(i)) for i in range(count)))
    operands = [context.read_input(position, order) for position in range(count)]
    dtypes = {context.translator.get_tensor(name).dtype.name for name in operands[-2:]}
    if len(dtypes) > 1:
        raise UnsupportedNodeError(f"its operands are {' and '.join(sorted(dtypes))}")
    return operands, order


def _translate_elementwise(ops: str, input_count: int | None, context: OperatorContext) -> None:
    operands, order = _read_operands(context, input_count or max(1, len(context.operator.inputs)))
    attrs = {"alpha": float(context.options["alpha"])} if "alpha" in context.options else {}
    for op in ops.split():
        operands = [context.add_node(op, *operands, **attrs)]
    context.write_output(operands[0], order)


def _translate_square(input_count: int, context: OperatorContext) -> None:
    operands, order = _read_operands(context, input_count)
    x = context.add_node("Sub", *operands) if input_count == 2 else operands[0]
    context.write_output(context.add_node("Mul", x, x), order)


def _translate_activation(context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    context.write_output(context.add_activation(x, context.operator.op), order)


def _translate_gelu(context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    approximate = "tanh" if context.options["approximate"] else "none"
    context.write_output(context.add_node("Gelu", x, approximate=approximate), order)


def _translate_encoding(context: OperatorContext) -> None:
    """QUANTIZE, DEQUANTIZE and DENSIFY keep the real values, and the input's axis order."""
    translator, index = context.translator, context.get_input_index(0)
    if index in translator.values:
        order = translator.values[index].order
        context.write_output(context.read_input(0, order), order)
    elif context.operator.op == "QUANTIZE" or index not in translator.constants:
        context.write_output(context.read_native())
    else:
        translator.constants[context.operator.outputs[0]] = translator.constants[index]


def _translate_cast(context: OperatorContext) -> None:
    output = context.get_output_tensor()
    if output.quantization or context.get_input_tensor(0).quantization:
        raise UnsupportedNodeError("casts of quantized tensors are not supported")
    x, order = context.read_channels_first()
    element_type = helper.np_dtype_to_tensor_dtype(output.dtype)
    context.write_output(context.add_node("Cast", x, to=element_type), order)


def _get_channel_axis(context: OperatorContext, order: AxisOrder) -> int:
    return order.index(context.normalize_axis(-1, len(order)))


def _translate_softmax(op: str, context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    if (beta := context.options.get("beta", 1)) != 1:
        x = context.add_node("Mul", x, np.float32(beta))
    context.write_output(context.add_node(op, x, axis=_get_channel_axis(context, order)), order)


def _translate_l2_normalization(context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    norm = context.add_node("ReduceL2", x, np.array([_get_channel_axis(context, order)]))
    context.write_output(
        context.add_node("Div", x, context.add_node("Max", norm, _L2_EPSILON)), order
    )


def _translate_lrn(context: OperatorContext) -> None:
    x, order = context.read_channels_first(rank=4)
    options, size = context.options, 2 * context.options["radius"] + 1
    attrs = {"alpha": options["alpha"] * size, "beta": options["beta"], "bias": options["bias"]}
    context.write_output(context.add_node("LRN", x, size=size, **attrs), order)


def _remove_axes(order: AxisOrder, axes: set[int]) -> AxisOrder:
    remaining = [axis for axis in order if axis not in axes]
    return tuple(map(sorted(remaining).index, remaining))


def _translate_reduction(op: str, context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    axes = {context.normalize_axis(axis, len(order)) for axis in context.get_integers(1)}
    keep_dims = int(context.options["keep_dims"])
    y = context.add_node(op, x, np.array(sorted(map(order.index, axes))), keepdims=keep_dims)
    context.write_output(y, order if keep_dims else _remove_axes(order, axes))


def _translate_arg_reduction(op: str, context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    axis = context.normalize_axis(context.get_integers(1, 1)[0], len(order))
    y = context.add_node(op, x, axis=order.index(axis), keepdims=0)
    if (dtype := context.get_output_tensor().dtype) != np.int64:
        y = context.add_node("Cast", y, to=helper.np_dtype_to_tensor_dtype(dtype))
    context.write_output(y, _remove_axes(order, {axis}))


TRANSLATIONS: Mapping[str, TranslationFunction] = {
    **{name: partial(_translate_elementwise, ops, 1) for name, ops in _UNARY_OPERATORS.items()},
    **{name: partial(_translate_elementwise, ops, 2) for name, ops in _BINARY_OPERATORS.items()},
    **{name: partial(_translate_reduction, op) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(("RELU", *CLIP_RANGES), _translate_activation),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), _translate_encoding),
    "ADD_N": partial(_translate_elementwise, "Sum", None),
    "ARG_MAX": partial(_translate_arg_reduction, "ArgMax"),
    "ARG_MIN": partial(_translate_arg_reduction, "ArgMin"),
    "CAST": _translate_cast,
    "GELU": _translate_gelu,
    "L2_NORMALIZATION": _translate_l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _translate_lrn,
    "LOG_SOFTMAX": partial(_translate_softmax, "LogSoftmax"),
    "SELECT_V2": partial(_translate_elementwise, "Where", 3),
    "SOFTMAX": partial(_translate_softmax, "Softmax"),
    "SQUARE": partial(_translate_square, 1),
    "SQUARED_DIFFERENCE": partial(_translate_square, 2),
}
