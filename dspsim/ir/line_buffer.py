"""A window of an intermediate feature map, which stays in local memory between fused nests."""

import math
from typing import NamedTuple

from dspsim.ir.arithmetic import align_size
from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import AffineAccess, LoopNest, Operand
from dspsim.ir.view import Storage, View


class Projection(NamedTuple):
    """A view in terms of a feature map's axes, of which the channels are the last."""

    offsets: Shape
    """The coordinates of the view's first value."""
    axes: tuple[tuple[int, int], ...]
    """For each axis of the view, the feature map's axis and the step along it."""


def project_view(view: View, shape: Shape) -> Projection | None:
    """Express a view of a dense storage of ``shape``. None if a view axis spans several axes."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    offsets = [view.offset // stride % size for stride, size in zip(strides, shape)]
    last_indices, axes = list(offsets), []
    for size, stride in zip(view.shape, view.strides):
        if size == 1:
            axes.append((len(shape) - 1, 0))
            continue
        axis = next((i for i, each in enumerate(strides) if each <= stride), None)
        if axis is None or stride % strides[axis]:
            return None
        step = stride // strides[axis]
        axes.append((axis, step))
        last_indices[axis] += (size - 1) * step
    if any(index >= size for index, size in zip(last_indices, shape)):
        return None
    return Projection(tuple(offsets), tuple(axes))


class AxisLink(NamedTuple):
    """How a spatial dimension of a nest indexes one axis of a feature map.

    Index ``i`` of the view's axis stands for the coordinates from ``offset + step * i`` to
    ``reach`` beyond that. ``reach`` is positive where the view also has an axis of phases.
    """

    dim: int
    access: AffineAccess
    offset: int
    step: int
    reach: int


def link_axes(nest: LoopNest, operand: Operand, shape: Shape) -> list[AxisLink] | None:
    """A link for each spatial axis of ``shape``. None unless exactly one dimension indexes each."""
    projection = project_view(operand.view, shape)
    if projection is None:
        return None
    axis_accesses: list[list[tuple[int, AffineAccess, int]]] = [[] for _ in shape]
    reaches = [0] * len(shape)
    for access, size, (axis, step) in zip(operand.axes, operand.view.shape, projection.axes):
        if size > 1 and access.dim is not None and nest.dims[access.dim].role == "position":
            axis_accesses[axis].append((access.dim, access, step))
        else:
            reaches[axis] += (size - 1) * step
    if axis_accesses[-1] or any(len(accesses) != 1 for accesses in axis_accesses[:-1]):
        return None
    return [
        AxisLink(dim, access, offset, step, reach)
        for [(dim, access, step)], offset, reach in zip(
            axis_accesses[:-1], projection.offsets, reaches
        )
    ]


class LineBuffer(NamedTuple):
    """It holds a dense window of the storage, including the padding that consumers read."""

    storage: Storage
    shape: Shape
    """Of the whole feature map: its spatial axes, and then the channels."""
    extents: Shape
    """The size of the window along each axis."""
    margins: Shape
    """How far producers may write beyond what consumers need, along each spatial axis."""
    overhangs: Shape
    """The indices computed beyond the consumers' windows, to cover the whole feature map."""
    fill: float | None
    has_halo: bool
    """Whether successive windows overlap along the dimension in which halos are kept."""

    @property
    def size_bytes(self) -> int:
        return int(align_size(math.prod(self.extents) * self.storage.dtype.itemsize))
