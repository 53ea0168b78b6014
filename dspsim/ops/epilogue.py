"""Epilogues: the elementwise nodes that run on an output tile while it is in local memory."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from dspsim.ir.graph import Node, Shape
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import ScalarExpression, load_input, quantize_expression

ViewTransform = Callable[[View], View]
"""Turns a view with the shape of a node's output into one with an axis for each output loop."""


def make_aligned_operand(view: View) -> Operand:
    """An operand whose axes follow the nest's first dimensions, except those of length 1."""
    return Operand(view, _make_aligned_accesses(tuple([size > 1 for size in view.shape])))


@cache
def _make_aligned_accesses(is_indexed: tuple[bool, ...]) -> tuple[AffineAccess, ...]:
    return tuple(AffineAccess(dim if flag else None) for dim, flag in enumerate(is_indexed))


def make_broadcast_operand(view: View) -> Operand:
    """Like ``make_aligned_operand``, but an axis of stride 0 is fetched once and broadcast."""
    shape = tuple([size if stride else 1 for size, stride in zip(view.shape, view.strides)])
    return make_aligned_operand(View(view.storage, shape, view.strides, view.offset))


def order_by_memory(operand: Operand) -> tuple[Operand, Shape]:
    """Transpose ``operand`` to its memory order, for long DMA rows.

    Also returns the inverse transposition.
    """
    order = operand.view.order
    inverse_order = tuple(order.index(axis) for axis in range(len(order)))
    return operand.transpose(order), inverse_order


class Epilogue(NamedTuple):
    """The part of an epilogue that follows a node's own computation."""

    value: ScalarExpression
    """The stored value of the last node's output."""
    inputs: tuple[Operand, ...]
    """The additional operands, which come last among the nest's inputs."""
    input_axes: tuple[Shape, ...]
    """Transposes each of their tiles to the order of the loops."""
    operation_count: float


def build_epilogue(
    context: NodeContext,
    emitter: NestEmitter,
    transform_view: ViewTransform,
    nodes: Sequence[Node],
    value: ScalarExpression | None,
    first_input_index: int,
) -> Epilogue:
    """Apply the elementwise ``nodes`` to the node's real ``value``, and quantize the result."""
    tensors, result = context.tensors, context.result
    values = {} if value is None else {(context.node.outputs[0], result.shape): value}
    inputs: list[Operand] = []
    input_axes, operation_count = [], 0.0
    for node in nodes:
        get_function = emitter.operators[node.op].get_function
        assert get_function is not None
        function = get_function(NodeContext(node, tensors))
        shapes = function.shapes or {}
        keys = [(name, shapes.get(name, tensors[name].shape)) for name in function.operands]
        for name, shape in keys:
            if (name, shape) not in values:
                tensor, index = tensors[name], first_input_index + len(inputs)
                values[name, shape] = load_input(index, tensor.dtype, tensor.quant)
                view = emitter.get_view(name).split_axes(shape).broadcast(result.shape)
                operand, axes = order_by_memory(make_broadcast_operand(transform_view(view)))
                inputs.append(operand)
                input_axes.append(axes)
        value = function.function(*[values[key] for key in keys])
        values[node.outputs[0], result.shape] = value
        operation_count += function.operation_count
    assert value is not None
    stored = quantize_expression(value, result.dtype, result.quant)
    return Epilogue(stored, tuple(inputs), tuple(input_axes), operation_count)
