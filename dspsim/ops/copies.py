"""Loop nests that copy values where a view cannot express the result."""

import itertools
import operator
from collections.abc import Sequence

from dspsim.ir.graph import Shape, Tensor
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_broadcast_operand
from dspsim.ops.expression import dequantize_expression, load_input, quantize_expression
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.numbers import is_same_encoding


def emit_copy(
    context: NodeContext,
    emitter: NestEmitter,
    source: View,
    target: View,
    conversion: tuple[Tensor, Tensor] | None = None,
    step: str = "copy",
) -> None:
    """Move values through the cores, which reorder them.

    ``conversion`` converts them from the first tensor's type and scale to the second's.
    """
    value = load_input(0, source.storage.dtype)
    if conversion and not is_same_encoding(*conversion):
        value = dequantize_expression(value, conversion[0].quant)
        value = quantize_expression(value, target.storage.dtype, conversion[1].quant)
    operand = make_broadcast_operand(source.broadcast(target.shape or (1,)))
    emit_nest(context, emitter, NestBuilder(target, [operand], value, step=step))


def emit_layout_copy(
    context: NodeContext, emitter: NestEmitter, view: View, order: Sequence[int] | None = None
) -> View:
    """Emit a dense copy, with its axes in ``order``, or else with its channels last."""
    target = emitter.allocate_temporary(
        f"{context.node.name}/copy", view.shape, view.storage.dtype, order
    )
    emit_copy(context, emitter, view, target)
    return target


def emit_reshape(
    context: NodeContext, emitter: NestEmitter, view: View, shape: Sequence[int]
) -> View:
    """Reshape ``view``, emitting a copy only if its strides require one."""
    return view.reshape(shape) or emit_layout_copy(
        context, emitter, view, range(len(view.shape))
    ).split_axes(shape)


def make_axis_contiguous(context: NodeContext, emitter: NestEmitter, view: View, axis: int) -> View:
    """Copy ``view`` unless ``axis`` is contiguous, to avoid DMA rows of one value."""
    contiguous = view.shape[axis] == 1 or view.strides[axis] == 1
    if contiguous or view.storage.load or emitter.options.layout == "planes":
        return view
    return emit_layout_copy(
        context, emitter, view, [a for a in range(len(view.shape)) if a != axis] + [axis]
    )


def bind_output(context: NodeContext, emitter: NestEmitter, view: View, index: int = 0) -> None:
    """Bind output ``index`` to ``view`` of the first input, reshaped, or else emit a copy."""
    x, y = context.get_input(0), context.tensors[context.node.outputs[index]]
    reshaped = view.reshape(y.shape)
    # The host may read any strides, but each graph output needs storage for all its values.
    is_broadcast_output = y.name in emitter.graph.outputs and y.size > x.size
    if reshaped and is_same_encoding(x, y) and not is_broadcast_output:
        emitter.bind_view(y.name, reshaped)
        return
    common_shape, c_order = _find_common_shape(view.shape, y.shape), range(len(y.shape))
    if common_shape is None:
        emitter.bind_view(y.name, emitter.allocate_temporary(y.name, y.shape, y.dtype, c_order))
        common_shape = view.shape
    order = reshaped.order if reshaped else c_order if len(y.shape) < 4 else None
    target = emitter.get_output_view(y.name, order).split_axes(common_shape)
    emit_copy(
        context,
        emitter,
        view.split_axes(common_shape),
        target,
        (x, y),
        f"copy {index + 1}" if index else "copy",
    )


def _find_common_shape(a: Shape, b: Shape) -> Shape | None:
    """Return a shape that splits the axes of both ``a`` and ``b``, so that one copy suffices."""
    if a == b:
        return a
    boundaries = sorted(
        {1, *itertools.accumulate(a, operator.mul), *itertools.accumulate(b, operator.mul)}
    )
    pairs = list(itertools.pairwise(boundaries))
    return None if any(n % m for m, n in pairs) else tuple(n // m for m, n in pairs)
