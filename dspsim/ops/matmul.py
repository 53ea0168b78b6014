"""Gemm and MatMul, as 1x1 convolutions whose positions are the rows of the first matrix."""

import math

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.contraction import Contraction, emit_contraction
from dspsim.ops.copies import emit_reshape, make_axis_contiguous
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.shared_weights import stage_shared_weights


def _get_first_operand_order(context: NodeContext) -> Shape:
    axes = tuple(range(len(context.get_input(0).shape)))
    return (*axes[:-2], *axes[-2:][::-1]) if context.get_attribute("transA") else axes


def _infer_shapes(context: NodeContext) -> list[Shape]:
    a = context.get_input(0).shape
    b = context.get_input(1).shape
    bias = context.get_optional_input(2)
    context.require_real_input()
    if (
        not a
        or not b
        or (
            context.node.op == "Gemm" and (len(b) != 2 or (len(a) != 2 and context.node.opset < 29))
        )
    ):
        raise UnsupportedNodeError(f"needs two matrices, not {a} and {b}; flatten the input first")
    a = tuple(a[axis] for axis in _get_first_operand_order(context))
    b = b[::-1] if context.get_attribute("transB") else b
    if a[-1] != b[-min(2, len(b))]:
        raise UnsupportedNodeError(f"cannot multiply {a} by {b}: the inner sizes differ")
    try:
        shape = (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
        if bias:
            np.broadcast_to(np.broadcast_to(0, bias.shape), shape)
    except ValueError:
        raise UnsupportedNodeError(
            f"the batches of {a} and {b}, or the bias, do not broadcast"
        ) from None
    return [shape]


def _get_matrix_views(context: NodeContext, emitter: NestEmitter) -> tuple[View, View]:
    a, b = (emitter.get_view(name) for name in context.node.inputs[:2])
    a = a.transpose(_get_first_operand_order(context))
    b = b.transpose((1, 0)) if context.get_attribute("transB") else b
    a = a.split_axes((1, *a.shape)) if len(a.shape) == 1 else a
    b = b.split_axes((*b.shape, 1)) if len(b.shape) == 1 else b
    b = stage_shared_weights(context, emitter, b)
    return make_axis_contiguous(context, emitter, a, len(a.shape) - 1), make_axis_contiguous(
        context, emitter, b, len(b.shape) - 1
    )


def _lower_matmul(context: NodeContext, emitter: NestEmitter) -> None:
    a, b = _get_matrix_views(context, emitter)
    result, bias = context.result, context.get_optional_input(2)
    inputs, channels = b.shape[-2:]
    if len(b.shape) == 2:
        groups = 1
        rows = (1, 1, 1, *a.shape[:-1])
        positions = (math.prod(rows[:-3]), *rows[-3:])
    else:
        # Each product of the batch has its own second matrix, as a group has its own kernels.
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        groups, positions = math.prod(batch), (1, 1, 1, a.shape[-2])
        a, b = (m.broadcast((*batch, *m.shape[-2:])) for m in (a, b))

    def transform_view(view: View, last_size: int = channels) -> View:
        return emit_reshape(context, emitter, view, (groups, *positions, last_size)).transpose(
            (1, 2, 3, 4, 0, 5)
        )

    # Only a matrix is produced inside a larger tensor: merging the axes of a slice would copy it.
    target = emitter.assigned_views.get(result.name)
    if target is None or len(target.shape) != 2 or target.strides[-1] != 1:
        order = range(len(result.shape))
        target = emitter.allocate_temporary(result.name, result.shape, result.dtype, order)
    emitter.bind_view(result.name, target)
    contraction = Contraction(
        transform_view(a, inputs),
        emit_reshape(context, emitter, b, (groups, 1, 1, 1, inputs, channels)),
        target,
        transform_view,
        (channels,) if len(context.get_input(1).shape) > 1 else (),
        bias=emitter.get_view(bias.name) if bias and context.get_attribute("beta", 1.0) else None,
        alpha=context.get_attribute("alpha", 1.0),
        beta=context.get_attribute("beta", 1.0),
    )
    emit_contraction(context, emitter, contraction)


OPERATORS = dict.fromkeys(
    ("Gemm", "MatMul"), Operator(_infer_shapes, _lower_matmul, supports_epilogue=True)
)
