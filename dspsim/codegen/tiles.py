"""The bounds of a loop nest's tiles, and the regions of memory that its operands occupy."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspsim.ir.architecture import LOCAL
from dspsim.ir.expression import (
    Index,
    Variable,
    make_lookup,
    make_variable,
    take_maximum,
    take_minimum,
)
from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import AffineAccess, LoopDimension, Operand
from dspsim.ir.program import Fill, Interval, Region
from dspsim.ir.tiling import partition_range


class IndexRange(NamedTuple):
    """The indices of one dimension that an instance covers in one iteration."""

    interval: Interval
    min_extent: int
    max_extent: int
    level: int = 0
    """The level of the innermost loop that changes the range."""


@lru_cache(maxsize=1024)
def partition_dims(
    dims: tuple[LoopDimension, ...], split: Shape, alignments: Shape, instance: Variable
) -> tuple[IndexRange, ...]:
    """Each instance's region. The parts of the last dimension change fastest."""
    ranges, inner_count = [], math.prod(split)
    for dim, part_count, alignment in zip(dims, split, alignments):
        if part_count == 1:
            ranges.append(IndexRange(Interval(0, dim.size), dim.size, dim.size))
            continue
        inner_count //= part_count
        parts = partition_range(dim.size, part_count, alignment)
        extents = [stop - start for start, stop in parts]
        part = instance // inner_count
        if part_count * inner_count < instance.trip_count:
            part %= part_count
        starts = make_lookup([start for start, _ in parts], part)
        interval = Interval(starts, make_lookup(extents, part))
        ranges.append(IndexRange(interval, min(extents), max(extents)))
    return tuple(ranges)


class TileSpace:
    """The loops around a nest's calls, and the range of each dimension within them."""

    __slots__ = ("_dims", "loops", "ranges")

    def __init__(
        self,
        dims: Sequence[LoopDimension],
        loops: tuple[Variable, ...],
        ranges: Sequence[IndexRange],
    ) -> None:
        self._dims, self.loops, self.ranges = dims, loops, list(ranges)

    def add_loop(self, dim: int, tile_extent: int, scope: int = 0) -> None:
        """Cut a dimension into tiles in a new innermost loop, unless one tile covers it.

        All instances run the same trip count. A smaller region ends in empty tiles.
        """
        (start, extent), min_extent, max_extent, _ = self.ranges[dim]
        trip_count = -(-max_extent // tile_extent)
        if trip_count <= 1:
            return
        loop = make_variable(len(self.loops) + 1, trip_count, self._dims[dim].name, scope)
        self.loops += (loop,)
        offset = loop * tile_extent
        min_extent -= (trip_count - 1) * tile_extent
        is_even = min_extent == tile_extent
        extent = tile_extent if is_even else take_minimum(extent - offset, tile_extent)
        interval = Interval(offset + start, extent)
        self.ranges[dim] = IndexRange(interval, min_extent, tile_extent, loop.level)

    @property
    def bounds(self) -> tuple[Interval, ...]:
        return tuple([each.interval for each in self.ranges])

    def get_bounds(self, level: int) -> tuple[Interval, ...]:
        """The bounds within ``level`` loops. A dimension that inner loops cut is given whole."""
        pairs = zip(self.ranges, self._dims)
        return tuple([r.interval if r.level <= level else Interval(0, d.size) for r, d in pairs])

    def get_loops(self, dims: Sequence[int]) -> tuple[Variable, ...]:
        """The loops down to the innermost one that changes any of ``dims``."""
        return self.loops[: max([self.ranges[dim].level for dim in dims], default=0)]

    def get_condition(self, level: int, dims: Sequence[int] | None = None) -> Index:
        """Positive unless the tile is empty along a dimension that ``level`` loops determine."""
        extents = [
            each.interval.extent
            for dim, each in enumerate(self.ranges)
            if each.min_extent <= 0 and each.level <= level and (dims is None or dim in dims)
        ]
        condition = extents.pop() if extents else 1
        for extent in extents:
            condition = take_minimum(condition, extent)
        return condition


def locate_axis(access: AffineAccess, bounds: Sequence[Interval]) -> Interval:
    """The first index that a tile needs along an operand's axis, and the number of indices."""
    dim, stride, offset, window, step, divisor = access
    start, extent = (0, 1) if dim is None else bounds[dim]
    first = (start * stride + offset) // divisor
    if divisor == 1 and stride % step == 0:
        return Interval(first, extent * (stride // step) + ((window - 1 - stride) // step + 1))
    last = ((start + extent) * stride + (offset - stride)) // divisor
    return Interval(first, (last - first + (window - 1)) // step + 1)


def get_dense_strides(shape: Sequence[Index], item_bytes: int) -> tuple[Index, ...]:
    strides: list[Index] = [item_bytes]
    for extent in shape[:0:-1]:
        strides.append(strides[-1] * extent)
    return tuple(strides[::-1]) if shape else ()


def make_dense_region(
    memory: str, address: Index, shape: Sequence[Index], dtype: np.dtype[np.generic]
) -> Region:
    return Region(memory, address, tuple(shape), get_dense_strides(shape, dtype.itemsize), dtype)


def make_byte_region(memory: str, address: Index, size_bytes: Index) -> Region:
    return Region(memory, address, (size_bytes,), (1,), _BYTE)


_BYTE = np.dtype(np.uint8)


class OperandTile(NamedTuple):
    """The part of a feature map that a tile needs, and the padding around it."""

    dtype: np.dtype[np.generic]
    fill: float | None
    offset: Index
    """Of the first value that is moved, in values from the start of the storage."""
    padded_shape: tuple[Index, ...]
    moved_shape: tuple[Index, ...]
    margins: tuple[tuple[Index, Index], ...]
    tensor_strides_bytes: tuple[int, ...]
    local_strides_bytes: tuple[Index, ...]

    def get_tensor_region(self, memory: str, address: Index) -> Region:
        """The values to move, in a storage at ``address``."""
        first = self.offset * self.dtype.itemsize + address
        return Region(memory, first, self.moved_shape, self.tensor_strides_bytes, self.dtype)

    def get_local_region(self, address: Index) -> Region:
        """The dense tile, with its padding."""
        return Region(LOCAL, address, self.padded_shape, self.local_strides_bytes, self.dtype)

    def get_interior(self, tile: Region) -> Region:
        address = tile.address
        for (before, _), stride in zip(self.margins, tile.strides_bytes):
            address = before * stride + address
        return Region(LOCAL, address, self.moved_shape, tile.strides_bytes, tile.dtype)

    def list_fills(self, tile: Region, condition: Index) -> list[Fill]:
        if self.fill is None or all(margin == (0, 0) for margin in self.margins):
            return []
        return [Fill(tile, self.margins, self.fill, condition)]


def locate_tile(
    operand: Operand, bounds: tuple[Interval, ...], dims: tuple[LoopDimension, ...]
) -> OperandTile:
    dtype, layout = operand.view.storage.dtype, operand.view[1:]
    tile = _locate_tile(dtype, *layout, operand.axes, operand.fill is not None, bounds, dims)
    return OperandTile(dtype, operand.fill, *tile[2:])


@lru_cache(maxsize=4096)
def _locate_tile(
    dtype: np.dtype[np.generic],
    shape: Shape,
    strides: Shape,
    view_offset: int,
    accesses: tuple[AffineAccess, ...],
    is_padded: bool,
    bounds: tuple[Interval, ...],
    dims: tuple[LoopDimension, ...],
) -> OperandTile:
    offset: Index = view_offset
    padded_shape, moved_shape, margins = [], [], []
    for access, size, stride in zip(accesses, shape, strides):
        first, count = locate_axis(access, bounds)
        dim_size = 1 if access.dim is None else dims[access.dim].size
        before, after = (
            _compute_margins(access, dim_size, size, first, count) if is_padded else (0, 0)
        )
        padded_shape.append(count)
        moved_shape.append(count - before - after)
        margins.append((before, after))
        offset = (first + before * access.step) * stride + offset
    tensor_strides = [
        stride * access.step * dtype.itemsize for stride, access in zip(strides, accesses)
    ]
    shapes = (tuple(padded_shape), tuple(moved_shape), tuple(margins), tuple(tensor_strides))
    return OperandTile(
        dtype, None, offset, *shapes, get_dense_strides(padded_shape, dtype.itemsize)
    )


def _compute_margins(
    access: AffineAccess, dim_size: int, size: int, first: Index, count: Index
) -> tuple[Index, Index]:
    """The indices of a tile before and after an axis of ``size``, or 0 if no tile has any."""
    _, stride, offset, window, step, divisor = access
    lowest, highest = offset // divisor, ((dim_size - 1) * stride + offset) // divisor
    before: Index = 0
    after: Index = 0
    if lowest < 0:
        before = take_maximum((step - 1 - first) // step, 0)
        if lowest + window <= 0:
            before = take_minimum(before, count)
    if highest + window > size:
        after = take_maximum(count - (size + step - 1 - first) // step, 0)
        if highest >= size:
            after = take_minimum(after, count)
    return before, after
