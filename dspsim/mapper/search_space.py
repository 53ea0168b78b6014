"""All the ways to partition and tile one loop nest, as arrays."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.cost.vector import ITERATOR_TYPES, KernelCostModel, KernelCounts
from dspsim.ir.arithmetic import Numeric, divide_up, multiply_all, round_up
from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import IteratorType, LoopNest
from dspsim.ir.tiling import (
    BufferSizes,
    compute_buffer_sizes,
    get_block_dims,
    get_coded_operand,
    list_operand_groups,
)
from dspsim.mapper.tile_options import DimensionLimits, TileOptions, list_tile_options
from dspsim.settings import MappingConstraint


class Tilings(NamedTuple):
    """Candidates. The lists have an entry for each dimension, and all arrays broadcast."""

    parts: list[Numeric]
    region: list[Numeric]
    tile: list[Numeric]
    trips: list[Numeric]
    core_count: Numeric
    step_count: Numeric
    """The calls of the busiest core."""


class SearchSpace:
    """A candidate is one option each for the positions, the channels and the reduction."""

    def __init__(
        self, nest: LoopNest, model: KernelCostModel, constraint: MappingConstraint, is_pooled: bool
    ) -> None:
        self.nest, self.model, self.is_pooled = nest, model, is_pooled
        self.groups = list_operand_groups(nest)
        self.limits = list_dimension_limits(nest, model, constraint)
        self.options = [self._list_options(role) for role in ITERATOR_TYPES]
        self.core_counts = [each.parts.prod(axis=0) for each in self.options]
        self.step_counts = [each.trips.prod(axis=0) for each in self.options]
        self._padded, self._packed = zip(*map(self._sum_extents, ITERATOR_TYPES, self.options))

    def _list_options(self, role: IteratorType) -> TileOptions:
        limits = tuple(self.limits[dim] for dim in self.model.dims[role])
        block = self.model.block[0] if role == "position" else 1
        core_count = 1 if role == "sum" else self.model.max_core_count
        return list_tile_options(limits, core_count, block, self.is_pooled)

    def _sum_extents(self, role: IteratorType, options: TileOptions) -> tuple[Array, Array]:
        """The padded and the packed extents, summed over all tiles of the busiest core."""
        choices = []
        for dim, parts, region, tile, trip_count in zip(self.model.dims[role], *options):
            full_count = trip_count - 1
            tile_classes = [(tile, full_count), (region - full_count * tile, 1)]
            if self.is_pooled:
                alignment = self.limits[dim].alignment
                tile_classes = [
                    (np.minimum(extent, round_up(divide_up(extent, parts), alignment)), count)
                    for extent, count in tile_classes
                ]
            choices.append(tile_classes)
        padded, packed = np.zeros((2, options.tile.shape[1]))
        for corner in itertools.product(*choices):
            extents = [extent for extent, _ in corner]
            tile_count = multiply_all([count for _, count in corner])
            padded += self.model.get_padded_extent(role, extents) * tile_count
            if self.model.packing_cycles:
                packed += self.model.get_packed_extent(role, extents) * tile_count
        return padded, packed

    def select_tilings(self, indices: Sequence[Numeric]) -> Tilings:
        """The candidates at these indices into each iterator type's options."""
        fields: list[list[Numeric]] = [[1] * len(self.nest.dims) for _ in TileOptions._fields]
        for role, options, index in zip(ITERATOR_TYPES, self.options, indices):
            for field, rows in zip(fields, options):
                for dim, row in zip(self.model.dims[role], rows):
                    field[dim] = row[index]
        parts, region, tile, trips = fields
        core_count = self.core_counts[0][indices[0]] * self.core_counts[1][indices[1]]
        return Tilings(
            parts, region, tile, trips, core_count, _multiply_factors(self.step_counts, indices)
        )

    def compute_cycles(self, indices: Sequence[Numeric]) -> Numeric:
        """The busiest core's time in kernels."""
        model, depth = self.model, self._padded[2][indices[2]]
        counts = KernelCounts(
            _multiply_factors(self.step_counts, indices),
            _multiply_factors(self._packed, indices) if model.packing_cycles else 0,
            _multiply_factors(self._padded[:2], indices),
            self.step_counts[2][indices[2]],
            depth * model.workload.density if model.variant.skip_zeros else depth,
        )
        return model.compute_cycles(counts)

    def compute_buffer_sizes(self, tile: Sequence[Numeric]) -> BufferSizes:
        return compute_buffer_sizes(self.nest, self.groups, tile, self.model.variant.skip_zeros)

    def count_tiles(self, trips: Sequence[Numeric]) -> list[Numeric]:
        """For each operand group, the number of distinct tiles that the busiest core needs."""
        return [multiply_all([trips[dim] for dim in group.dims]) for group in self.groups]

    def list_depths(self, trips: Sequence[Numeric], buffer_count: int) -> list[Numeric]:
        """An operand group with a single tile needs a single buffer."""
        if buffer_count == 1:
            return [1] * len(self.groups)
        return [np.minimum(count, buffer_count) for count in self.count_tiles(trips)]


def _multiply_factors(factors: Sequence[Array], indices: Sequence[Numeric]) -> Numeric:
    return multiply_all([factor[index] for factor, index in zip(factors, indices)])


def list_dimension_limits(
    nest: LoopNest, model: KernelCostModel, constraint: MappingConstraint
) -> list[DimensionLimits]:
    blocks = {}
    if nest.coded and (operand := get_coded_operand(nest)):
        blocks = dict(zip(get_block_dims(operand), nest.coded.block))
    vector_dims = [] if constraint.split else model.dims["channel"][-1:]
    halos = [0] * len(nest.dims)
    for access in (access for operand in nest.inputs for access in operand.axes):
        if access.dim is not None:
            halos[access.dim] = max(halos[access.dim], (access.window - 1) // max(1, access.stride))
    return [
        DimensionLimits(
            dim.size,
            blocks.get(index, model.block[1] if index in vector_dims else 1),
            index in blocks,
            0 if dim.single else halos[index],
            constraint.split.get(dim.name, 1) if constraint.split else None,
            1 if dim.single else constraint.tile.get(dim.name),
        )
        for index, dim in enumerate(nest.dims)
    ]
