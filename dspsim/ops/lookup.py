"""A 256-entry table, which the passes substitute for a function of one 8-bit tensor."""

from typing import Any

import numpy as np

from dspsim.ir.graph import LOOKUP_OPERATOR
from dspsim.ops.base import ElementwiseFunction, NodeContext, UnsupportedNodeError
from dspsim.ops.elementwise import make_elementwise_operator
from dspsim.ops.expression import (
    ScalarExpression,
    dequantize_expression,
    look_up,
    quantize_expression,
)


def _get_lookup_function(context: NodeContext) -> ElementwiseFunction:
    x, y = context.get_input(0), context.get_output(0) if context.get_input(0).quant else None
    if y is None:
        raise UnsupportedNodeError("this operator is not supported in a model file")

    def look_up_value(value: ScalarExpression) -> Any:
        index = quantize_expression(value, x.dtype, x.quant).astype(np.int32)
        entry = look_up(context.node.attrs["table"], index - np.iinfo(x.dtype).min, y.dtype)
        return dequantize_expression(entry, y.quant)

    return ElementwiseFunction(look_up_value, (x.name,))


OPERATORS = {LOOKUP_OPERATOR: make_elementwise_operator(_get_lookup_function)}
