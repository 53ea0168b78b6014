"""Compose the accesses of fused nests backwards from the last nest's tile, into line buffers."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from dspsim.codegen.tiles import IndexRange, TileSpace, get_dense_strides, locate_axis
from dspsim.ir.architecture import LOCAL
from dspsim.ir.expression import (
    Evaluator,
    Index,
    is_at_least,
    make_variable,
    take_maximum,
    take_minimum,
)
from dspsim.ir.line_buffer import AxisLink, LineBuffer, link_axes, project_view
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.mapping import DepthFirstLoops
from dspsim.ir.program import Fill, Interval, Region
from dspsim.ir.view import Storage


class _Span(NamedTuple):
    """The first and the last index along a dimension of a nest, or an axis of a feature map."""

    axis: int
    first: Index
    last: Index


class _Composition(NamedTuple):
    """For one dimension of the last nest."""

    computed: dict[int, _Span]
    """By the index of the nest."""
    required: dict[Storage, _Span]
    """The span that each storage's consumers read, including padding."""


class LineBufferEmitter:
    """The ranges that each nest of a group computes in one tile, and where its operands are."""

    def __init__(
        self, nests: Sequence[LoopNest], loops: DepthFirstLoops, addresses: Mapping[Storage, int]
    ) -> None:
        self._nests, self._loops, self._addresses = nests, loops, addresses
        self._buffers = {buffer.storage: buffer for buffer in loops.line_buffers}
        self._input_links = [
            [
                (each.view.storage, self._link_operand(nest, each))
                for each in nest.inputs
                if self.has_operand(each)
            ]
            for nest in nests
        ]
        self._output_links = [self._link_operand(nest, nest.output) for nest in nests[:-1]]
        self._windows: dict[Storage, dict[int, _Span]] = {storage: {} for storage in self._buffers}
        self._previous: dict[Storage, _Span] = {}

    def has_operand(self, operand: Operand) -> bool:
        return operand.view.storage in self._buffers

    def _link_operand(self, nest: LoopNest, operand: Operand) -> list[AxisLink]:
        links = link_axes(nest, operand, self._buffers[operand.view.storage].shape)
        assert links is not None
        return links

    def _compose_ranges(self, tile: _Span, previous: _Composition | None = None) -> _Composition:
        """Exclude the ranges that the ``previous`` tile computed."""
        computed, required = _Composition({len(self._nests) - 1: tile}, {})
        for index in reversed(range(len(self._nests))):
            nest = self._nests[index]
            if nest.output.view.storage in required:
                axis, first, last = required[nest.output.view.storage]
                dim, _, offset, step, reach = self._output_links[index][axis]
                lowest = take_maximum(previous.computed[index].last + 1, 0) if previous else 0
                first = take_maximum((first + (step - 1 - offset - reach)) // step, lowest)
                last = take_minimum((last - offset) // step, nest.dims[dim].size - 1)
                computed[index] = _Span(dim, first, last)
            if index in computed:
                for storage, links in self._input_links[index]:
                    _require_span(required, self._buffers[storage], links, computed[index])
        return _Composition(computed, required)

    def list_regions(self, regions: Sequence[IndexRange]) -> list[tuple[Interval, ...]]:
        """For each nest, the bounds of all that an instance computes."""
        bounds = [[Interval(0, dim.size) for dim in nest.dims] for nest in self._nests]
        for dim, ((start, extent), *_) in self._enumerate_positions(regions):
            composition = self._compose_ranges(_Span(dim, start, start + extent - 1))
            for index, span in composition.computed.items():
                bounds[index][span.axis] = Interval(span.first, span.last - span.first + 1)
        return [tuple(each) for each in bounds]

    def _enumerate_positions(self, ranges: Sequence[IndexRange]) -> list[tuple[int, IndexRange]]:
        dims = self._nests[-1].dims
        return [(dim, each) for dim, each in enumerate(ranges) if dims[dim].role == "position"]

    def make_spaces(self, shared: TileSpace) -> list[TileSpace]:
        """Each nest's ranges within the loops of ``shared``, which tile the last nest.

        Where halos are kept, this adds the innermost of those loops.
        """
        compositions = {}
        for dim, outer in self._enumerate_positions(shared.ranges):
            if dim != self._loops.retained_dim:
                start, extent = outer.interval
                compositions[dim] = self._compose_ranges(_Span(dim, start, start + extent - 1))
        if self._loops.retained_dim is not None:
            compositions[self._loops.retained_dim] = self._add_retaining_loop(shared)
        spaces = [
            TileSpace(
                nest.dims,
                shared.loops,
                [IndexRange(Interval(0, d.size), d.size, d.size) for d in nest.dims],
            )
            for nest in self._nests[:-1]
        ]
        for dim, (computed, required) in compositions.items():
            (_, extent), min_extent, _, level = shared.ranges[dim]
            for storage, span in required.items():
                self._windows[storage][span.axis] = span
            for index in computed.keys() - {len(spaces)}:
                own_dim, first, last = computed[index]
                count, dimension = last - first + 1, self._nests[index].dims[own_dim]
                if min_extent <= 0 and dim != self._loops.retained_dim:
                    count = count * is_at_least(extent, 1)
                max_extent = _find_maximum(count) if dimension.single else dimension.size
                interval = Interval(first, count)
                spaces[index].ranges[own_dim] = IndexRange(interval, min_extent, max_extent, level)
        return [*spaces, TileSpace(self._nests[-1].dims, shared.loops, shared.ranges)]

    def _add_retaining_loop(self, shared: TileSpace) -> _Composition:
        """Each nest computes only what follows its previous tile.

        The loop begins with iterations in which only earlier nests run, and fill the line buffers.
        """
        dim, warmup_count = self._loops.retained_dim, self._loops.warmup_count
        assert dim is not None
        (start, extent), _, max_extent, _ = shared.ranges[dim]
        tile_extent, name = self._loops.tile[dim], self._nests[-1].dims[dim].name
        trip_count = -(-max_extent // tile_extent) + warmup_count
        loop = make_variable(len(shared.loops) + 1, trip_count, name)
        shared.loops += (loop,)
        stops = [
            take_minimum(loop * tile_extent + (i - warmup_count) * tile_extent, extent) + start
            for i in (-1, 0, 1)
        ]
        composition = self._compose_ranges(_Span(dim, start, stops[0] - 1))
        for previous_stop, stop in pairwise(stops):
            self._previous = composition.required
            tile = _Span(dim, take_maximum(previous_stop, start), stop - 1)
            composition = self._compose_ranges(tile, composition)
        interval = Interval(tile.first, stops[-1] - tile.first)
        shared.ranges[dim] = IndexRange(interval, 0, tile_extent, loop.level)
        return composition

    def _get_strides(self, buffer: LineBuffer) -> tuple[Index, ...]:
        return get_dense_strides(buffer.extents, buffer.storage.dtype.itemsize)

    def locate_operand(self, operand: Operand, bounds: Sequence[Interval]) -> Region:
        storage = operand.view.storage
        buffer, windows = self._buffers[storage], self._windows[storage]
        projection, strides = project_view(operand.view, buffer.shape), self._get_strides(buffer)
        assert projection is not None
        coordinates: list[Index] = list(projection.offsets)
        for axis, margin in enumerate(buffer.margins):
            coordinates[axis] = coordinates[axis] + margin - windows[axis].first
        shape, region_strides = [], []
        for access, (axis, step) in zip(operand.axes, projection.axes):
            first, count = locate_axis(access, bounds)
            coordinates[axis] = first * step + coordinates[axis]
            shape.append(count)
            region_strides.append(strides[axis] * (step * access.step))
        address: Index = self._addresses[storage]
        for coordinate, stride in zip(coordinates, strides):
            address = coordinate * stride + address
        return Region(LOCAL, address, tuple(shape), tuple(region_strides), storage.dtype)

    def _get_window(self, buffer: LineBuffer) -> Region:
        """The ranges that the consumers of this tile read."""
        strides, windows = self._get_strides(buffer), self._windows[buffer.storage]
        address: Index = self._addresses[buffer.storage]
        shape: list[Index] = list(buffer.extents)
        for axis, margin in enumerate(buffer.margins):
            address = strides[axis] * margin + address
            shape[axis] = windows[axis].last - windows[axis].first + 1
        return Region(LOCAL, address, tuple(shape), strides, buffer.storage.dtype)

    def list_fills(self, storage: Storage, condition: Index) -> list[Fill]:
        buffer = self._buffers[storage]
        if buffer.fill is None:
            return []
        window, margins = self._get_window(buffer), []
        for axis, size in enumerate(buffer.shape[:-1]):
            _, first, last = self._windows[storage][axis]
            after = take_minimum(take_maximum(last - (size - 1), 0), window.shape[axis])
            before = take_minimum(take_maximum(0 - first, 0), window.shape[axis])
            margins.append((before, after))
        return [Fill(window, (*margins, (0, 0)), buffer.fill, condition)]

    def get_retained_rows(self, storage: Storage) -> tuple[Region, Region, Index] | None:
        """The source and target of the rows that a tile keeps, and the condition for the move."""
        if storage not in self._previous or not self._buffers[storage].has_halo:
            return None
        axis, previous_first, previous_last = self._previous[storage]
        first = self._windows[storage][axis].first
        window = self._get_window(self._buffers[storage])
        count, distance = previous_last - first + 1, first - previous_first
        target = window._replace(shape=(*window.shape[:axis], count, *window.shape[axis + 1 :]))
        source = target._replace(address=distance * window.strides_bytes[axis] + window.address)
        return source, target, take_minimum(count, distance)


def _require_span(
    required: dict[Storage, _Span], buffer: LineBuffer, links: Sequence[AxisLink], computed: _Span
) -> None:
    """Extend the span that is needed of a feature map by what a consumer reads."""
    storage = buffer.storage
    for axis, (dim, access, offset, step, reach) in enumerate(links):
        if dim == computed.axis:
            first = (computed.first * access.stride + access.offset) // access.divisor
            last = (computed.last * access.stride + access.offset) // access.divisor
            first = first * step + offset
            last = last * step + (
                (access.window - 1) * step + offset + reach + buffer.overhangs[axis]
            )
            if storage in required:
                first = take_minimum(first, required[storage].first)
                last = take_maximum(last, required[storage].last)
            required[storage] = _Span(axis, first, last)


def _find_maximum(index: Index) -> int:
    return index if isinstance(index, int) else int(Evaluator().evaluate_index(index).max())
