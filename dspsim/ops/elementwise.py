"""Operators in which each output depends on one value of each input."""

from collections.abc import Callable

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ops.base import ElementwiseFunction, NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.nest import NestBuilder, emit_nest


def make_elementwise_operator(
    get_function: Callable[[NodeContext], ElementwiseFunction],
    infer_dtype: Callable[[NodeContext], np.dtype] | None = None,
) -> Operator:
    """Create the operator that applies ``get_function(context)``."""

    def infer_shapes(context: NodeContext) -> list[Shape]:
        function = get_function(context)
        reshaped = function.shapes or {}
        operand_shapes = [
            reshaped.get(name, context.tensors[name].shape) for name in function.operands
        ]
        try:
            return [
                operand_shapes[0]
                if len(set(operand_shapes)) == 1
                else np.broadcast_shapes(*operand_shapes)
            ]
        except ValueError:
            raise UnsupportedNodeError(
                f"shapes {' and '.join(map(str, operand_shapes))} do not broadcast"
            ) from None

    return Operator(
        infer_shapes, _lower_elementwise, infer_dtype, get_function, supports_epilogue=True
    )


def _lower_elementwise(context: NodeContext, emitter: NestEmitter) -> None:
    node, result = context.node, context.result
    inputs = [context.tensors[name] for name in node.inputs if name]
    order_source = next((t for t in inputs if t.shape == result.shape and t.load is None), None)
    target = emitter.get_output_view(
        result.name, emitter.get_view(order_source.name).order if order_source else None
    )
    emit_nest(
        context,
        emitter,
        NestBuilder(
            target, (), None, operations_per_iteration=0, epilogue_nodes=(node, *node.fused)
        ),
    )
