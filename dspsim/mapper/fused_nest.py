"""The tiles, buffers and kernel time of one nest in a fusion group, for all candidate tiles."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dspsim.caching import BoundedCache
from dspsim.cost.compute import create_cost_model
from dspsim.cost.dram import compute_service_bytes
from dspsim.cost.vector import KernelCostModel
from dspsim.ir.arithmetic import Numeric, divide_up, multiply_all, round_up
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.mapping import TilingSchedule
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import (
    compute_buffer_sizes,
    count_weight_bytes,
    get_coded_operand,
    get_weight_buffer_bytes,
    list_operand_groups,
)
from dspsim.ir.workload import KernelVariant, describe_workload
from dspsim.mapper.constraints import UNCONSTRAINED
from dspsim.mapper.fusion_geometry import AffineRange
from dspsim.mapper.outer_tilings import OuterTilings
from dspsim.mapper.search_space import list_dimension_limits
from dspsim.mapper.signature import detach_values, make_cache_key
from dspsim.mapper.transfers import MeanTransfer, measure_mean_transfer

_MAX_RESIDENT_FRACTION = 1 / 4
_WEIGHT_TILE_FRACTION = 1 / 12
"""Of local memory. Larger weights than the first fraction stream in tiles of the second."""


class FusedTransfer(NamedTuple):
    mean: MeanTransfer
    count: Numeric
    service_bytes: Numeric
    """The equivalent bytes for which one transfer occupies DDR."""


def select_candidate(values: Numeric, index: int) -> int:
    return int(values[index] if np.ndim(values) else values)


class FusedNest:
    """A call computes all channels and the whole reduction, unless the weights must stream."""

    def __init__(
        self,
        nest: LoopNest,
        ranges: Mapping[int, AffineRange],
        tilings: OuterTilings,
        model: KernelCostModel,
        weight_tile_count: int,
        platform: Platform,
    ) -> None:
        self.nest, self._tilings, self._model, self._platform = nest, tilings, model, platform
        self._transfers: dict[int, FusedTransfer] = {}
        self.groups = list_operand_groups(nest)
        self.weight_bytes = count_weight_bytes(nest)
        self.weight_buffer_bytes = get_weight_buffer_bytes(self.weight_bytes)
        self._alignments = [e.alignment for e in list_dimension_limits(nest, model, UNCONSTRAINED)]
        self._max_tile: list[Numeric] = [dim.size for dim in nest.dims]
        self._mean_tile = list(self._max_tile)
        self._inner_trips: dict[int, Numeric] = {}
        self._ranges = ranges
        self.warmup_count: Numeric = 0
        self._step_count = tilings.step_count
        for dim, each in ranges.items():
            outer = each.outer_dim
            region, tile, trips = tilings.region[outer], tilings.tile[outer], tilings.trips[outer]
            mean = each.get_extent(region / trips)
            if outer == tilings.retained_dim:
                self.warmup_count = each.count_warmup_tiles(tile) * tilings.keeps_halos
                self._step_count = tilings.step_count / trips * (trips + self.warmup_count)
                mean_extent = each.get_extent(region) / (trips + self.warmup_count)
                mean = np.where(tilings.keeps_halos, np.maximum(mean_extent, 1), mean)
            self._max_tile[dim] = tilings.get_max_extent(each).astype(np.int64)
            self._mean_tile[dim] = mean
            if nest.dims[dim].single:
                self._inner_trips[dim] = self._max_tile[dim]
                self._max_tile[dim] = self._mean_tile[dim] = 1
        for dim in model.dims["channel"][-1:] if weight_tile_count > 1 else ():
            size = nest.dims[dim].size
            extent = min(size, round_up(divide_up(size, weight_tile_count), self._alignments[dim]))
            self._max_tile[dim] = self._mean_tile[dim] = extent
            self._inner_trips[dim] = divide_up(size, extent)
        skip_zeros = model.variant.skip_zeros
        self.sizes = compute_buffer_sizes(nest, self.groups, self._max_tile, skip_zeros)
        self.scratch_bytes = self.sizes.decoded + self.sizes.tables
        self._split_dims = [] if not platform.pooled else [*ranges, *model.dims["channel"][-1:]]
        choices: list[int | None] = [*self._split_dims] or [None]
        self._split_cycles = np.array([self._compute_call_cycles(dim) for dim in choices])
        call_count = multiply_all([self._step_count, *self._inner_trips.values()])
        self.cycles = self._split_cycles.min(axis=0) * call_count + self._compute_decode_cycles()

    def _compute_call_cycles(self, split_dim: int | None) -> Numeric:
        extents = list(self._mean_tile)
        if split_dim is not None:
            share = divide_up(extents[split_dim], self._model.max_core_count)
            extents[split_dim] = round_up(share, self._alignments[split_dim])
        cycles = self._model.compute_cycles(self._model.count_call(extents))
        return np.broadcast_to(cycles, self._tilings.step_count.shape)

    def _compute_decode_cycles(self) -> Numeric:
        operand = get_coded_operand(self.nest)
        if operand is None:
            return 0
        tile_count = math.prod(n for dim, n in self._inner_trips.items() if dim in operand.dims)
        value_count = math.prod(operand.view.shape) / tile_count
        dense_bytes = value_count * operand.view.storage.dtype.itemsize
        cycles = self._model.compute_decode_cycles(
            value_count * (self._model.workload.density or 0), dense_bytes
        )
        return cycles * self.count_transfers(len(self.groups) - 2)

    def get_transfer(self, index: int) -> FusedTransfer:
        if index not in self._transfers:
            group, platform = self.groups[index], self._platform
            mean = measure_mean_transfer(
                self.nest, group, self._mean_tile, self._max_tile, platform
            )
            geometry = (mean.size_bytes, mean.run_count, mean.pitch_bytes)
            service_bytes = compute_service_bytes(platform.ddr, *geometry, not group.input_indices)
            self._transfers[index] = FusedTransfer(mean, self.count_transfers(index), service_bytes)
        return self._transfers[index]

    def count_transfers(self, index: int) -> Numeric:
        """An operand group is transferred in every loop down to the last one that changes it."""
        dims = self.groups[index].dims
        last = max(
            (dim for dim, n in self._inner_trips.items() if dim in dims and np.any(n > 1)),
            default=-1,
        )
        if last < 0 and self._ranges.keys().isdisjoint(dims):
            return 1
        inner = [count for dim, count in self._inner_trips.items() if dim <= last]
        return multiply_all([self._step_count, *inner])

    def build_schedule(
        self,
        i: int,
        buffer_count: int,
        is_staged: bool,
        is_internal: Sequence[bool],
        is_last: bool,
    ) -> TilingSchedule:
        """For candidate ``i``. ``is_internal`` marks the operand groups in line buffers."""
        select = partial(select_candidate, index=i)
        tile, split = tuple(map(select, self._max_tile)), [1] * len(self.nest.dims)
        if self._split_dims:
            split[self._split_dims[int(self._split_cycles[:, i].argmin())]] = (
                self._model.max_core_count
            )
        elif is_last:
            for dim, parts in self._tilings.parts.items():
                split[dim] = select(parts)
        depths = [
            0 if is_buffered else min(buffer_count, max(1, select(self.count_transfers(index))))
            for index, is_buffered in enumerate(is_internal)
        ]
        variant = self._model.variant
        sizes = compute_buffer_sizes(self.nest, self.groups, tile, variant.skip_zeros)
        is_staged = is_staged and self.weight_bytes > 0
        return TilingSchedule(
            variant,
            tuple(split),
            tuple(self._alignments),
            tile,
            "positions",
            tuple(depths),
            sizes._replace(accumulators=0),
            is_staged,
        )


_FUSED_NESTS = BoundedCache[FusedNest](512)


def get_fused_nest(
    nest: LoopNest,
    ranges: Mapping[int, AffineRange],
    tilings: OuterTilings,
    variant: KernelVariant,
    platform: Platform,
) -> FusedNest:
    """Equal nests share one, across groups and across design points."""
    model = create_cost_model(describe_workload(nest), variant, platform)
    tile_count = _count_weight_tiles(nest, platform.local.usable_bytes)

    def create_nest() -> FusedNest:
        return FusedNest(detach_values(nest), ranges, tilings, model, tile_count, platform)

    if nest.coded:
        return create_nest()  # coded weights are too large to keep
    key = (make_cache_key(nest, model, platform), tilings, tile_count, *ranges.items())
    return _FUSED_NESTS.get_or_create(key, create_nest)


def _count_weight_tiles(nest: LoopNest, local_bytes: int) -> int:
    groups = [group for group in list_operand_groups(nest) if group.is_weights]
    sizes = compute_buffer_sizes(nest, groups, [dim.size for dim in nest.dims], False)
    size_bytes = int(sum(sizes.operand_groups) + sizes.decoded)
    if size_bytes <= _MAX_RESIDENT_FRACTION * local_bytes:
        return 1
    return math.ceil(size_bytes / (_WEIGHT_TILE_FRACTION * local_bytes))
