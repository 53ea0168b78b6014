"""Concat. Where possible, producers write into slices of its output, so that no copy is needed."""

from collections.abc import Iterator

from dspsim.ir.graph import Shape, Tensor
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.numbers import is_same_encoding
from dspsim.ops.slice_copies import SliceCopy, emit_slice_copies


def _get_inputs(context: NodeContext) -> list[Tensor]:
    tensors = [context.get_input(index) for index in range(len(context.node.inputs))]
    return [tensor for tensor in tensors if tensor.size] or tensors


def _get_axis(context: NodeContext) -> int:
    return context.normalize_axes(
        [context.get_attribute("axis", 1)], len(_get_inputs(context)[0].shape)
    )[0]


def _infer_shapes(context: NodeContext) -> list[Shape]:
    axis, shapes = _get_axis(context), [tensor.shape for tensor in _get_inputs(context)]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise UnsupportedNodeError(
            f"shapes {' and '.join(map(str, shapes))} may differ only in axis {axis}"
        )
    return [(*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])]


def _iterate_slices(context: NodeContext, output_view: View) -> Iterator[tuple[Tensor, View]]:
    axis, start = _get_axis(context), 0
    for tensor in _get_inputs(context):
        yield tensor, output_view.slice(axis, range(start, start + tensor.shape[axis]))
        start += tensor.shape[axis]


def _assign_views(context: NodeContext, emitter: NestEmitter) -> None:
    """A later Concat takes precedence. Each slice is written once, so no live value is lost."""
    y = context.result
    output_view = emitter.assigned_views.get(y.name) or emitter.allocate_temporary(
        y.name, y.shape, y.dtype
    )
    emitter.assigned_views[y.name] = output_view
    for tensor, output_slice in _iterate_slices(context, output_view):
        if is_same_encoding(tensor, y):
            emitter.assigned_views.setdefault(tensor.name, output_slice)


def _lower_concat(context: NodeContext, emitter: NestEmitter) -> None:
    y = context.result

    def find_pending_copies(output_view: View) -> list[tuple[Tensor, View]]:
        output_slices = _iterate_slices(context, output_view)
        return [
            (x, output_slice)
            for x, output_slice in output_slices
            if emitter.get_view(x.name) != output_slice or not is_same_encoding(x, y)
        ]

    # The inputs may already be adjacent in a later Concat's output, as in DenseNet.
    extended = emitter.get_view(_get_inputs(context)[0].name)._replace(shape=y.shape)
    if not find_pending_copies(extended):
        emitter.bind_view(y.name, extended)
        return
    copies = [
        SliceCopy(x, emitter.get_view(x.name), output_slice)
        for x, output_slice in find_pending_copies(emitter.get_output_view(y.name))
    ]
    emit_slice_copies(context, emitter, copies)


OPERATORS = {
    "Concat": Operator(
        _infer_shapes, _lower_concat, passthrough_input_count=None, assign_views=_assign_views
    )
}
