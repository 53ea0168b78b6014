"""Which nests can be fused, and how large their tiles are for a tile of the last one.

Index ranges are bounded by affine functions of the last nest's tile, so that the sizes for all
candidate tiles follow from a few numbers. Code generation composes the exact ranges.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.graph import Shape
from dspsim.ir.line_buffer import AxisLink, link_axes
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.view import Storage


class FusionError(Exception):
    """A nest cannot join a group. The message gives the reason."""


class AffineRange(NamedTuple):
    """For outer indices ``s`` to ``e``: from ``scale * s + low`` to ``scale * e + high``."""

    outer_dim: int
    scale: float
    low: float
    high: float
    max_extent: int
    min_high: float = 0
    """The last index is at least ``scale * e + min_high``."""
    retained_low: float = 0
    """Takes the place of ``low`` where each tile begins after the previous one's end."""

    def get_extent(self, outer_extent: Numeric, keeps_halos: Numeric = False) -> Numeric:
        """An upper bound, for an extent of the outer dimension."""
        halo = self.high - self.low - self.scale + 1 - keeps_halos * (self.retained_low - self.low)
        return np.minimum(outer_extent * self.scale + halo, self.max_extent)

    def count_warmup_tiles(self, outer_extent: Numeric) -> Numeric:
        """The tiles by which this range must start ahead of the last nest's, if halos are kept."""
        lead = (self.high + 1 - self.scale - self.low) / self.scale
        return np.ceil(lead / outer_extent - 1e-9)


@dataclass
class FeatureMapWindow:
    """The window of a feature map that its consumers in a group read."""

    shape: Shape
    overhangs: Shape
    ranges: list[AffineRange] = field(default_factory=list)
    limits: list[tuple[int, int]] = field(default_factory=list)
    """For each spatial axis, the lowest and the highest coordinate that any tile needs."""
    margins: list[int] = field(default_factory=list)
    fill: float | None = None
    consumer_count: int = 0
    halo_dims: set[int] = field(default_factory=set)
    """The outer dimensions along which the windows of successive tiles overlap."""


class FusionChain:
    """A group that grows backwards from its last nest, one nest at a time."""

    def __init__(
        self,
        last: LoopNest,
        user_counts: Mapping[Storage, tuple[int, int]],
        external: Set[Storage],
    ) -> None:
        """``user_counts`` has each storage's number of producers and of consuming operands."""
        self._user_counts, self._external = user_counts, external
        self.nests: list[LoopNest] = []
        self.ranges: dict[LoopNest, dict[int, AffineRange]] = {}
        """By nest, and by its dimension. The others are computed whole."""
        self.windows: dict[Storage, FeatureMapWindow] = {}
        self._producer_counts: dict[Storage, int] = {}
        positions = [(i, dim.size) for i, dim in enumerate(last.dims) if dim.role == "position"]
        self._add_nest(
            last, {i: AffineRange(i, 1, 0, 0, size) for i, size in positions if size > 1}
        )

    @property
    def is_complete(self) -> bool:
        """Whether every producer of the intermediate feature maps is in the group."""
        return all(self._user_counts[s][0] == count for s, count in self._producer_counts.items())

    def _add_nest(self, nest: LoopNest, ranges: dict[int, AffineRange]) -> None:
        if nest.kind == "host":
            raise FusionError(f"'{nest.name}' runs on the host")
        for operand in nest.inputs:
            if operand.is_constant and not ranges.keys().isdisjoint(operand.dims):
                raise FusionError(f"the constants of '{nest.name}' depend on the position")
            if operand.view.storage is nest.output.view.storage:
                raise FusionError(f"'{nest.name}' reads its own output")
        self.nests.insert(0, nest)
        self.ranges[nest] = ranges

    def prepend_nest(self, nest: LoopNest) -> None:
        storage = nest.output.view.storage
        if storage not in self.windows:
            self.windows[storage] = self._compose_window(nest.name, storage)
        window, ranges = self.windows[storage], {}
        links = link_axes(nest, nest.output, window.shape) or []
        position_count = sum(dim.role == "position" and dim.size > 1 for dim in nest.dims)
        if len(links) != position_count or not links:
            raise FusionError(f"'{nest.name}' and its consumers do not share their spatial axes")
        for axis, (dim, _, offset, step, reach) in enumerate(links):
            size, required_range = nest.dims[dim].size, window.ranges[axis]
            if offset or reach != step - 1 or size * step != window.shape[axis]:
                raise FusionError(
                    f"'{nest.name}' writes only a part of the positions of its output"
                )
            low, high = (required_range.low - reach) / step, required_range.high / step
            scale, min_high = required_range.scale / step, (required_range.min_high - reach) / step
            retained_low = max(low, min_high - scale + 1)
            ranges[dim] = AffineRange(
                required_range.outer_dim, scale, low, high, size, min_high, retained_low
            )
            window.margins[axis] = max(window.margins[axis], reach)
        self._add_nest(nest, ranges)
        self._producer_counts[storage] = self._producer_counts.get(storage, 0) + 1

    def _compose_window(self, name: str, storage: Storage) -> FeatureMapWindow:
        consumers = [
            (nest, operand)
            for nest in self.nests
            for operand in nest.inputs
            if operand.view.storage is storage
        ]
        if (
            storage in self._external
            or len(consumers) != self._user_counts[storage][1]
            or not consumers
        ):
            raise FusionError(f"the output of '{name}' is needed outside the group")
        shape = _find_shape(*consumers[0])
        linked = [(nest, each, shape and link_axes(nest, each, shape)) for nest, each in consumers]
        if not all(links for _, _, links in linked):
            raise FusionError(f"the output of '{name}' is not read as a channels-last feature map")
        first_nest, _, first_links = linked[0]
        overhangs = [_find_overhang(first_nest, *each) for each in zip(first_links or (), shape)]
        window = FeatureMapWindow(shape, tuple(overhangs), margins=[0] * len(overhangs))
        for nest, operand, links in linked:
            assert links
            _add_consumer(window, nest, operand, links, self.ranges[nest])
        return window


def _find_shape(nest: LoopNest, operand: Operand) -> Shape:
    """The feature map's spatial axes and channels, or nothing if it is not dense in that order."""
    view, shape = operand.view, []
    strides = [
        stride
        for access, size, stride in zip(operand.axes, view.shape, view.strides)
        if size > 1 and access.dim is not None and nest.dims[access.dim].role == "position"
    ]
    outer = view.storage.size
    for stride in sorted(strides, reverse=True):
        if stride <= 0 or outer % stride:
            return ()
        shape.append(outer // stride)
        outer = stride
    return (*shape, outer) if shape else ()


def _get_coordinates(link: AxisLink, index: int) -> tuple[int, int]:
    """The lowest and the highest coordinate that an index of the consumer's dimension reads."""
    _, access, offset, step, reach = link
    first = (index * access.stride + access.offset) // access.divisor * step + offset
    return first, first + (access.window - 1) * step + reach


def _find_overhang(nest: LoopNest, link: AxisLink, size: int) -> int:
    """The coordinates after a window that the next window, or the end of the axis, skips."""
    first, last = _get_coordinates(link, 0)
    distance = math.ceil(link.access.stride / link.access.divisor) * link.step
    highest = _get_coordinates(link, nest.dims[link.dim].size - 1)[1]
    return max(0, distance - (last - first + 1), size - 1 - highest)


def _add_consumer(
    window: FeatureMapWindow,
    nest: LoopNest,
    operand: Operand,
    links: Sequence[AxisLink],
    ranges: Mapping[int, AffineRange],
) -> None:
    error = FusionError(f"'{nest.name}' reads its input in a way that line buffers do not support")
    linked_dims = [link.dim for link in links]
    for access, size in zip(operand.axes, operand.view.shape):
        indices = access.get_indices(0, 1 if access.dim is None else nest.dims[access.dim].size)
        if indices[0] < 0 or indices[-1] >= size:
            axis = linked_dims.index(access.dim) if access.dim in linked_dims else None
            if (
                axis is None
                or size != window.shape[axis]
                or window.fill not in (None, operand.fill)
            ):
                raise error
            window.fill = operand.fill
    for axis, link in enumerate(links):
        dim, (_, stride, offset, width, _, divisor), origin, step, reach = link
        lowest, first_stop = _get_coordinates(link, 0)
        last_start, highest = _get_coordinates(link, nest.dims[dim].size - 1)
        if dim not in ranges or lowest > 0 or first_stop < 0 or last_start >= window.shape[axis]:
            raise error
        outer_dim, scale, low, high, _, min_high, retained_low = ranges[dim]
        extra = (width - 1) * step + reach + window.overhangs[axis]
        scale *= stride * step / divisor
        low, retained_low, min_high = (
            (each * stride + offset - divisor + 1) / divisor * step + origin
            for each in (low, retained_low, min_high)
        )
        min_high += extra
        high = (high * stride + offset) / divisor * step + origin + extra
        highest += window.overhangs[axis]
        if window.consumer_count:
            other = window.ranges[axis]
            if outer_dim != other.outer_dim or not math.isclose(scale, other.scale):
                raise error
            low, high = min(low, other.low), max(high, other.high)
            retained_low = min(retained_low, other.retained_low)
            min_high = max(min_high, other.min_high)
            lowest = min(lowest, window.limits[axis][0])
            highest = max(highest, window.limits[axis][1])
        merged = AffineRange(
            outer_dim, scale, low, high, highest - lowest + 1, min_high, retained_low
        )
        window.ranges[axis : axis + 1] = [merged]
        window.limits[axis : axis + 1] = [(lowest, highest)]
        if window.consumer_count or (extra + 1) * divisor > stride * step:
            window.halo_dims.add(outer_dim)
    window.consumer_count += 1
