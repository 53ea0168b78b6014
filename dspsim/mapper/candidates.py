"""The candidate schedules of a loop nest, with their context-independent measurements.

A candidate set depends on the local memory only through its size class, and on no other memory's
size or bandwidth. Equal nests share one, across layers and across design points.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.graph import Array
from dspsim.ir.mapping import TilingSchedule
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import (
    LoopOrder,
    OperandGroup,
    count_weight_bytes,
    get_coded_operand,
    order_dims,
)
from dspsim.mapper.batch import CandidateBatch, allocate_matrices, unpack_batch
from dspsim.mapper.estimate import BatchEstimator
from dspsim.mapper.search_space import SearchSpace, Tilings
from dspsim.mapper.transfers import measure_mean_transfer

_FEW_STEPS = 48
_STEP_PENALTY = 0.002
"""Twice the kernel calls must gain this fraction of the time: firmware favours short schedules."""
_FIRST_BATCH_SIZE = 384


class SearchLimits(NamedTuple):
    """The search limits that follow from the user's options and the local memory."""

    is_channel_split: bool | None
    """False for a split by region, and None for either."""
    buffer_counts: tuple[int, ...]
    orders: tuple[LoopOrder, ...]
    local_bytes: int
    max_tile_count_ratio: float
    """Tilings may have this many times more tiles than the memory forces, or ``_FEW_STEPS``."""


def compute_penalty_factor(call_count: Array) -> Array:
    return np.asarray(1 + _STEP_PENALTY * np.log2(call_count))


class CandidateSet:
    """Tilings in order of their penalized kernel time, measured in batches when first needed."""

    def __init__(self, space: SearchSpace, limits: SearchLimits, platform: Platform) -> None:
        """Of ``platform``, only the cores, the DMA engines and the DRAM part are used."""
        self.space, self.limits, self._platform = space, limits, platform
        self.min_local_bytes = 0
        positions, channels, sums = (np.arange(len(core_count)) for core_count in space.core_counts)
        by_region, by_channel = space.core_counts[0][:, None], space.core_counts[1]
        is_allowed = by_region * by_channel <= platform.cores
        if space.limits and space.limits[0].parts is None:
            is_allowed &= by_region * by_channel <= space.model.max_core_count
        if limits.is_channel_split is not None:
            is_allowed &= (by_region if limits.is_channel_split else by_channel) == 1
        # Output tiles first, as if with the shortest reduction; then the reductions that fit each.
        grid = space.select_tilings((positions[:, None], channels, sums[-1]))
        grid = grid._replace(step_count=grid.step_count // space.step_counts[2][-1])
        position, channel = self._filter_tilings(grid, is_allowed)
        grid = space.select_tilings((position[:, None], channel[:, None], sums))
        pair, summed = self._filter_tilings(grid, np.ones(grid.step_count.shape, bool))
        indices = (position[pair], channel[pair], summed)
        compute_cycles = space.compute_cycles(indices)
        call_counts = grid.step_count[pair, summed] * grid.core_count[pair, 0]
        penalty_factors = compute_penalty_factor(call_counts)
        order = np.argsort(compute_cycles * penalty_factors)
        self.indices = [index[order].astype(np.int32) for index in indices]
        self._compute_cycles, self._penalty_factors = compute_cycles[order], penalty_factors[order]
        self._batches: dict[int, BatchEstimator] = {}
        self._schedules: dict[tuple[int, int, int], TilingSchedule] = {}
        self.batch_starts = [0]
        while self.batch_starts[-1] < len(order):
            self.batch_starts.append(self.batch_starts[-1] * 3 + _FIRST_BATCH_SIZE)
        self.batch_starts.pop()

    def _filter_tilings(self, tilings: Tilings, is_allowed: Array) -> tuple[Array, ...]:
        """The indices of candidates that fit local memory, within the tile count limit."""
        space, limits = self.space, self.limits
        depths = space.list_depths(tilings.trips, limits.buffer_counts[0])
        required_bytes = space.compute_buffer_sizes(tilings.tile).get_total(depths)
        fits = is_allowed & (required_bytes <= limits.local_bytes)
        if not fits.any():
            if is_allowed.size:
                self.min_local_bytes = int(np.where(is_allowed, required_bytes, 2**62).min())
            return np.nonzero(fits)
        tile_counts = tilings.step_count * (1 if space.is_pooled else tilings.core_count)
        min_tile_count = np.where(fits, tile_counts, np.inf).min()
        is_large = (tile_counts <= limits.max_tile_count_ratio * min_tile_count) | (
            tilings.step_count <= _FEW_STEPS
        )
        return np.nonzero(fits & is_large)

    def get_lower_bound(self, start: int) -> float:
        """A lower bound on the scores in the batch at ``start``, and in all later ones."""
        return float(self._compute_cycles[start] * self._penalty_factors[start])

    def get_estimator(self, start: int) -> BatchEstimator:
        if start not in self._batches:
            batch = unpack_batch(self._measure_batch(slice(start, start * 3 + _FIRST_BATCH_SIZE)))
            self._batches[start] = BatchEstimator(batch, self.space.nest, self._platform)
        return self._batches[start]

    def build_schedule(
        self, tiling_index: int, order_index: int, buffer_count: int
    ) -> TilingSchedule:
        key = (tiling_index, order_index, buffer_count)
        if key not in self._schedules:
            space = self.space
            tilings = space.select_tilings([index[tiling_index] for index in self.indices])
            tile = tuple(map(int, tilings.tile))
            self._schedules[key] = TilingSchedule(
                space.model.variant,
                tuple(map(int, tilings.parts)),
                tuple(each.alignment for each in space.limits),
                tile,
                self.limits.orders[order_index],
                tuple(map(int, space.list_depths(tilings.trips, buffer_count))),
                space.compute_buffer_sizes(tile),
                is_staged=False,
            )
        return self._schedules[key]

    def _measure_batch(self, rows: slice) -> Array:
        space, platform, orders = self.space, self._platform, self.limits.orders
        tilings = space.select_tilings([index[rows] for index in self.indices])
        count = len(tilings.step_count)
        matrix = allocate_matrices(len(orders), len(space.groups), count)
        batch = unpack_batch(matrix[0])
        sizes = space.compute_buffer_sizes(tilings.tile)
        batch.tiling_index[:] = np.arange(rows.start, rows.start + count)
        batch.single_buffer_bytes[:] = sizes.get_total(space.list_depths(tilings.trips, 1))
        batch.double_buffer_bytes[:] = sizes.get_total(space.list_depths(tilings.trips, 2))
        batch.penalty_factor[:] = self._penalty_factors[rows]
        batch.compute_cycles[:] = self._compute_cycles[rows]
        batch.step_count[:] = tilings.step_count
        batch.unit_count[:] = 1 if space.is_pooled else tilings.core_count
        batch.turn_count[:] = np.ceil(batch.unit_count / platform.dma.engines)
        mean_tile = [
            1 if isinstance(trips, int) else region / trips
            for region, trips in zip(tilings.region, tilings.trips)
        ]
        for i, (group, tile_count) in enumerate(
            zip(space.groups, space.count_tiles(tilings.trips))
        ):
            transfer = measure_mean_transfer(space.nest, group, mean_tile, tilings.tile, platform)
            for name, values in zip(transfer._fields, transfer):
                getattr(batch, name)[i] = values
            batch.tile_count[i], batch.buffer_bytes[i] = tile_count, sizes.operand_groups[i]
            batch.part_count[i], reader_count = self._count_parts(group, tilings)
            batch.step_bytes[i] = transfer.size_bytes * batch.part_count[i] * reader_count
        matrix[1:] = matrix[0]
        for index, order in enumerate(orders):
            self._apply_order(unpack_batch(matrix[index]), tilings, index, order)
        # Where only positions or only channels are tiled, both orders give the same loops.
        is_distinct = np.ones((len(orders), count), bool)
        for role_counts, indices in zip(space.step_counts[:2], self.indices):
            is_distinct[1:] &= role_counts[indices[rows]] > 1
        return np.concatenate([each[:, mask] for each, mask in zip(matrix, is_distinct)], axis=1)

    def _count_parts(self, group: OperandGroup, tilings: Tilings) -> tuple[Numeric, Numeric]:
        """The distinct tiles of a step, and the number of units that fetch each."""
        model = self.space.model
        part_count: Numeric = 1
        reader_count: Numeric = 1
        for dim in () if self.space.is_pooled else model.dims["position"] + model.dims["channel"]:
            if dim in group.dims:
                part_count = part_count * (self.space.nest.dims[dim].size / tilings.region[dim])
            else:
                reader_count = reader_count * tilings.parts[dim]
        return part_count, reader_count

    def _apply_order(
        self, batch: CandidateBatch, tilings: Tilings, index: int, order: LoopOrder
    ) -> None:
        nest, dims = self.space.nest, order_dims(self.space.nest.dims, order)
        batch.order_index[:] = index
        for i, group in enumerate(self.space.groups):
            repeat_count, batch.reuse_distance[i] = _count_repeats(tilings.trips, dims, group)
            batch.fetch_count[i] = batch.tile_count[i] * repeat_count
            if group.is_weights and (operand := get_coded_operand(nest)):
                values = batch.size_bytes[i] * (
                    math.prod(operand.view.shape) / count_weight_bytes(nest)
                )
                nonzero_count = values * self.space.model.workload.density
                dense_bytes = values * operand.view.storage.dtype.itemsize
                decode_cycles = self.space.model.compute_decode_cycles(nonzero_count, dense_bytes)
                batch.compute_cycles[:] += batch.fetch_count[i] * decode_cycles
        transfer_cycles = (
            batch.setup_cycles + batch.size_bytes / self._platform.fetch_bytes_per_cycle
        )
        exposed = transfer_cycles.sum(axis=0) * batch.turn_count
        batch.lower_bound[:] = (batch.compute_cycles + exposed) * batch.penalty_factor


def _count_repeats(
    trips: Sequence[Numeric], dims: Sequence[int], group: OperandGroup
) -> tuple[Numeric, Numeric]:
    """How often each tile is fetched, and how many distinct tiles pass between two fetches."""
    repeat_count, inner_count, distance = 1, 1, 1
    for dim in reversed(dims):
        if isinstance(trips[dim], int):
            continue
        if dim in group.dims:
            inner_count = inner_count * trips[dim]
        elif not isinstance(inner_count, int):
            repeats = (inner_count > 1) & (trips[dim] > 1)
            repeat_count = repeat_count * np.where(repeats, trips[dim], 1)
            distance = np.where(repeats, inner_count, distance)
    return repeat_count, distance
