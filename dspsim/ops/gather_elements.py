"""GatherElements, which runs Gather's kernel with an index for every output."""

from dspsim.ir.graph import Shape
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.select import emit_gather


def _infer_shapes(context: NodeContext) -> list[Shape]:
    shape, indices, axis = context.get_input(0).shape, context.get_input(1), context.get_axis(0)
    if indices.dtype.kind != "i":
        raise UnsupportedNodeError(f"indices dtype is {indices.dtype}; expected an integer type")
    sizes = enumerate(zip(indices.shape, shape))
    if len(indices.shape) != len(shape) or any(a != axis and n > m for a, (n, m) in sizes):
        raise UnsupportedNodeError(
            f"indices shape is {indices.shape}; expected one within {shape}, except on axis {axis}"
        )
    return [indices.shape]


def _lower_gather_elements(context: NodeContext, emitter: NestEmitter) -> None:
    x, indices, axis = context.get_input(0), context.get_input(1), context.get_axis(0)
    rank, size, shape = len(x.shape), x.shape[axis], (*indices.shape, 1)
    ranges = [range(size if a == axis else n) for a, n in enumerate(indices.shape)]
    table = emitter.get_view(x.name).slice_axes(ranges)
    # The gathered axis is swapped with a new last axis, the reduction.
    table = table.split_axes((*table.shape, 1)).transpose(
        (*range(axis), rank, *range(axis + 1, rank), axis)
    )
    target = emitter.get_output_view(context.result.name, emitter.get_view(x.name).order)
    emit_gather(
        context, emitter, target, table, emitter.get_view(indices.name).split_axes(shape), rank
    )


OPERATORS = {
    "GatherElements": Operator(_infer_shapes, _lower_gather_elements, passthrough_input_count=1)
}
