"""Slice, Split and Gather. Evenly spaced values are a view, which costs nothing."""

import itertools

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import GatherParameters
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.copies import bind_output
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_aligned_operand, make_broadcast_operand
from dspsim.ops.expression import load_result
from dspsim.ops.nest import NestBuilder, emit_nest

MAX_INSPECTED_INDEX_COUNT = 1 << 16
"""More constant indices than this are treated as if they were computed at run time."""


def _read_slice_ranges(context: NodeContext) -> list[range]:
    starts = context.get_integer_argument("starts", 1) or ()
    ends = context.get_integer_argument("ends", 2) or ()
    axes = context.normalize_axes(context.get_integer_argument("axes", 3) or range(len(starts)))
    steps = context.get_integer_argument("steps", 4) or (1,) * len(starts)
    if {len(ends), len(axes), len(steps)} != {len(starts)} or not all(steps):
        raise UnsupportedNodeError(
            "starts, ends, axes and steps must have equal lengths, and no step may be 0"
        )
    ranges = [range(size) for size in context.get_input(0).shape]
    for axis, start, end, step in zip(axes, starts, ends, steps):
        indices = ranges[axis][max(start, -len(ranges[axis])) : end : step]
        ranges[axis] = indices if len(indices) != 1 else range(indices.start, indices.start + 1)
    return ranges


def _lower_slice(context: NodeContext, emitter: NestEmitter) -> None:
    bind_output(
        context,
        emitter,
        emitter.get_view(context.get_input(0).name).slice_axes(_read_slice_ranges(context)),
    )


def _read_split_ranges(context: NodeContext) -> list[range]:
    size, count = context.get_input(0).shape[context.get_axis(0)], len(context.node.outputs)
    part_size = -(-size // count)
    lengths = context.get_integer_argument("split", 1) or (
        *(part_size,) * (count - 1),
        size - part_size * (count - 1),
    )
    if len(lengths) != count or sum(lengths) != size or min(lengths) < 0:
        raise UnsupportedNodeError(
            f"cannot split {size} values into {count} parts of {list(lengths)}"
        )
    return [range(*ends) for ends in itertools.pairwise((0, *itertools.accumulate(lengths)))]


def _replace_axis(context: NodeContext, lengths: Shape) -> Shape:
    """The input's shape with ``lengths`` in place of the node's axis."""
    shape, axis = context.get_input(0).shape, context.get_axis(0)
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _lower_split(context: NodeContext, emitter: NestEmitter) -> None:
    for index, part in enumerate(_read_split_ranges(context)):
        if context.node.outputs[index]:
            bind_output(
                context,
                emitter,
                emitter.get_view(context.get_input(0).name).slice(context.get_axis(0), part),
                index,
            )


def _find_index_range(context: NodeContext) -> range | None:
    """A Gather's indices, if they are constant and evenly spaced."""
    indices, size = context.get_input(1), context.get_input(0).shape[context.get_axis(0)]
    if indices.dtype.kind != "i":
        raise UnsupportedNodeError(f"its indices are {indices.dtype}, and must be integers")
    if indices.load is None or indices.missing or not 0 < indices.size <= MAX_INSPECTED_INDEX_COUNT:
        return None
    values = indices.load().ravel()
    if values.min() < -size or values.max() >= size:
        raise UnsupportedNodeError(f"some of its indices lie outside an axis of {size} values")
    values = values % size
    first, step = int(values[0]), int(values[1] - values[0]) if len(values) > 1 else 1
    is_regular = step and (np.diff(values) == step).all()
    return range(first, first + step * len(values), step) if is_regular else None


def _infer_gather_shapes(context: NodeContext) -> list[Shape]:
    _find_index_range(context)
    return [_replace_axis(context, context.get_input(1).shape)]


def _lower_gather(context: NodeContext, emitter: NestEmitter) -> None:
    """DMA cannot follow indices, so every tile of the axis is fetched, as in a reduction."""
    x = context.get_input(0)
    indices = context.get_input(1)
    axis = context.get_axis(0)
    index_range = _find_index_range(context)
    if index_range:
        bind_output(context, emitter, emitter.get_view(x.name).slice(axis, index_range))
        return
    size, reduction_axis = x.shape[axis], axis + len(indices.shape)
    loop_shape = _replace_axis(context, (*indices.shape, size))
    table = emitter.get_view(x.name).split_axes(
        _replace_axis(context, (*(1,) * len(indices.shape), size))
    )
    index_view = emitter.get_view(indices.name).split_axes(
        (*indices.shape, *(1,) * (len(x.shape) - axis))
    )
    target = emitter.get_output_view(context.result.name)
    emit_gather(context, emitter, target, table, index_view.broadcast(loop_shape), reduction_axis)


def emit_gather(
    context: NodeContext, emitter: NestEmitter, target: View, table: View, indices: View, axis: int
) -> None:
    """Stream ``axis`` of ``table`` past the cores. Both views have one axis for each loop."""
    x, size = context.get_input(0), table.shape[axis]
    shape = tuple(1 if a == axis else length for a, length in enumerate(indices.shape))
    # With a fill, constant indices are a feature map, and so are defined in every call.
    sources = [make_aligned_operand(table), make_broadcast_operand(indices)._replace(fill=0)]
    builder = NestBuilder(
        target,
        sources,
        load_result(x.dtype, x.quant),
        lambda view: view.split_axes(shape),
        {axis: size},
        x.dtype,
        operations_per_iteration=1 / size,
        epilogue_nodes=(),
        kernel_name="gather",
        parameters=GatherParameters(size),
    )
    emit_nest(context, emitter, builder)


OPERATORS = {
    "Slice": Operator(
        lambda context: [tuple(map(len, _read_slice_ranges(context)))],
        _lower_slice,
        passthrough_input_count=1,
    ),
    "Split": Operator(
        lambda context: [
            _replace_axis(context, (len(part),)) for part in _read_split_ranges(context)
        ],
        _lower_split,
        passthrough_input_count=1,
    ),
    "Gather": Operator(_infer_gather_shapes, _lower_gather, passthrough_input_count=1),
}
