"""QuantizeLinear and DequantizeLinear, where lowering cannot fold them into a tensor's scale."""

from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.ops.base import ElementwiseFunction, NodeContext, UnsupportedNodeError
from dspsim.ops.elementwise import make_elementwise_operator
from dspsim.ops.numbers import ELEMENT_TYPES, get_real_dtype

_INTEGER_TYPES = ("uint8", "int8", "uint16", "int16")


def get_scale_shape(context: NodeContext) -> Shape:
    """Return the shape in which the scale and the zero point broadcast against the input."""
    x, scale, zero_point = context.get_input(0), context.get_input(1), context.get_optional_input(2)
    if context.get_attribute("block_size") or (scale.size > 1 and len(scale.shape) > 1):
        raise UnsupportedNodeError(
            "scales for blocks are not supported; quantize by tensor or by channel"
        )
    if get_real_dtype(scale) != np.float32 or (zero_point and zero_point.size != scale.size):
        raise UnsupportedNodeError("needs float scales, and a zero point for each")
    if scale.size == 1:
        return ()
    axis = context.get_axis(1)
    if scale.size != x.shape[axis]:
        raise UnsupportedNodeError(f"{scale.size} scales do not match axis {axis} of {x.shape}")
    return tuple(size if a == axis else 1 for a, size in enumerate(x.shape))


def _make_function(context: NodeContext, function: Any) -> ElementwiseFunction:
    operands = tuple(name for name in context.node.inputs if name)
    return ElementwiseFunction(
        function, operands, 2, dict.fromkeys(operands[1:], get_scale_shape(context))
    )


def _get_stored_dtype(context: NodeContext) -> np.dtype:
    zero_point = context.get_optional_input(2)
    dtype = (
        zero_point.dtype
        if zero_point
        else ELEMENT_TYPES.get(context.get_attribute("output_dtype") or 2)
    )
    if dtype is None or dtype.name not in _INTEGER_TYPES:
        raise UnsupportedNodeError("only integers of 8 and 16 bits are supported")
    return dtype


def _get_quantize_function(context: NodeContext) -> ElementwiseFunction:
    limits = np.iinfo(_get_stored_dtype(context))

    def convert_values(x: Array, scale: Array, zero_point: Any = 0) -> Any:
        return np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)

    return _make_function(context, convert_values)


def _get_dequantize_function(context: NodeContext) -> ElementwiseFunction:
    if context.get_input(0).dtype.name not in (*_INTEGER_TYPES, "int32"):
        raise UnsupportedNodeError("only integers of 8, 16 and 32 bits are supported")
    return _make_function(
        context, lambda x, scale, zero_point=0: (x.astype(np.float32) - zero_point) * scale
    )


OPERATORS = {
    "QuantizeLinear": make_elementwise_operator(_get_quantize_function, _get_stored_dtype),
    "DequantizeLinear": make_elementwise_operator(
        _get_dequantize_function, lambda context: np.dtype(np.float32)
    ),
}
