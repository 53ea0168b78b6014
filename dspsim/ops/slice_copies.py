"""Merge the copies of congruent slices of one tensor, such as those of YOLO's Focus layer.

A strided slice alone has DMA rows of one pixel. Slices that tile the tensor together form one
copy with additional axes, which fetches whole rows as SpaceToDepth does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Shape, Tensor
from dspsim.ir.kernel_spec import ResampleAxis, ResampleParameters
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.copies import emit_copy
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import load_result
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.numbers import is_same_encoding

SHORT_ROW_BYTES = 32
"""Slices with DMA rows up to this size are worth a second pass to reorder."""


class SliceCopy(NamedTuple):
    tensor: Tensor
    source: View
    target: View


def emit_slice_copies(
    context: NodeContext, emitter: NestEmitter, copies: Sequence[SliceCopy]
) -> None:
    """Copy each source to its target, converting it to the encoding of the node's result."""
    groups: list[list[SliceCopy]] = []
    for copy in copies:
        group = next((group for group in groups if _is_congruent(group[0], copy)), None)
        if group is None:
            groups.append([copy])
        else:
            group.append(copy)
    merged = [
        each
        for group in groups
        if not _emit_permuted_copy(context, emitter, group)
        for each in _merge_copies(group) or group
    ]
    for index, (tensor, source, target) in enumerate(merged, 1):
        emit_copy(context, emitter, source, target, (tensor, context.result), f"copy {index}")


def _is_congruent(a: SliceCopy, b: SliceCopy) -> bool:
    return a.source == b.source._replace(offset=a.source.offset) and is_same_encoding(
        a.tensor, b.tensor
    )


def _find_lattice(offsets: Sequence[Shape]) -> list[tuple[int, Shape]] | None:
    """Return the size and the strides of each axis, outermost first, that enumerate ``offsets``.

    Each element of ``offsets`` has one offset for each of several views.
    """
    points, axes = np.array(offsets), list[tuple[int, Shape]]()
    while len(points) > 1:
        differences = np.diff(points, axis=0)
        size = 1 + int(np.cumprod((differences == differences[0]).all(1)).sum())
        starts = points[::size]
        expected = starts[:, None] + np.arange(size)[:, None] * differences[0]
        if not np.array_equal(expected.reshape(-1, points.shape[1]), points):
            return None
        axes.insert(0, (size, tuple(differences[0].tolist())))
        points = starts
    return axes


def _stack_view(view: View, axes: Sequence[tuple[int, Shape]], index: int) -> View:
    shape = (*(size for size, _ in axes), *view.shape)
    return view._replace(shape=shape, strides=(*(each[index] for _, each in axes), *view.strides))


def _merge_copies(copies: Sequence[SliceCopy]) -> list[SliceCopy] | None:
    if len(copies) == 1:
        return list(copies)
    tensor, source, target = copies[0]
    axes = _find_lattice([(copy.source.offset, copy.target.offset) for copy in copies])
    if axes is None:
        return None
    return [SliceCopy(tensor, _stack_view(source, axes, 0), _stack_view(target, axes, 1))]


def _emit_permuted_copy(
    context: NodeContext, emitter: NestEmitter, copies: Sequence[SliceCopy]
) -> bool:
    """Stack slices in memory order, then permute them, if no single copy gives their order."""
    if _merge_copies(copies) or _count_row_bytes(copies[0].source) > SHORT_ROW_BYTES:
        return False
    target_axes = _find_lattice([(copy.target.offset,) for copy in copies])
    order = sorted(range(len(copies)), key=lambda index: copies[index].source.offset)
    source_axes = _find_lattice([(copies[index].source.offset,) for index in order])
    if not target_axes or len(target_axes) > 1 or not source_axes:
        return False
    tensor, result = copies[0].tensor, context.result
    source = _stack_view(copies[order[0]].source, source_axes, 0)
    target = _stack_view(copies[0].target, target_axes, 0)
    name = f"{context.node.name}/{tensor.name}"
    stacked = emitter.allocate_temporary(name, target.shape, result.dtype, target.order)
    step = f"stack {tensor.name}"
    emit_copy(context, emitter, source, stacked.split_axes(source.shape), (tensor, result), step)
    indices = np.argsort(order)[:, None]
    permutation = ResampleAxis(target.order.index(0), 0, 0, 1, 1, indices, None, None)
    accesses = (
        AffineAccess(None, window=len(copies)),
        *map(AffineAccess, range(1, len(target.shape))),
    )
    builder = NestBuilder(
        target,
        [Operand(stacked, accesses)],
        load_result(result.dtype),
        step=f"permute {tensor.name}",
        order=target.order,
        kernel_name="resample",
        parameters=ResampleParameters((permutation,)),
    )
    emit_nest(context, emitter, builder)
    return True


def _count_row_bytes(view: View) -> int:
    """The size of the view's contiguous runs."""
    length = 1
    for axis in reversed(view.order):
        if view.strides[axis] == length:
            length *= view.shape[axis]
    return length * view.storage.dtype.itemsize
