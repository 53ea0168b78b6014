"""Lay out a loop nest's constants in DDR tile by tile, so that each tile is one transfer."""

import math
from typing import NamedTuple

import numpy as np

from dspsim.codegen.builder import ProgramBuilder
from dspsim.codegen.tiles import TileSpace, locate_axis
from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.arithmetic import Numeric, align_size
from dspsim.ir.expression import Evaluator, Index, Variable, flatten_loops, make_lookup
from dspsim.ir.graph import Array, Shape
from dspsim.ir.mapping import NestMapping
from dspsim.ir.program import ConstantTiles, CounterValue, Interval, LiveRange, WeightStages
from dspsim.ir.tiling import OperandGroup, get_block_dims, get_coded_operand


class PackedOperand(NamedTuple):
    """One constant within a weight tile."""

    input_index: int
    offset_bytes: Index
    size_bytes: Index
    bounds: tuple[Interval, ...]
    condition: Index
    """0 in the tiles that omit it."""


class WeightTileLayout:
    """Tiles are ordered by step, and within a step by the part of the nest that needs them.

    A step is an iteration of the loops that change the weights. Instances whose regions differ
    only along other dimensions need the same part.
    """

    def __init__(
        self,
        mapped: NestMapping,
        group: OperandGroup,
        space: TileSpace,
        instance: Variable,
        split: Shape,
        is_last: Index,
    ) -> None:
        """``split`` is that among the instances."""
        self._mapped, self._space, self._instance = mapped, space, instance
        self._evaluator, self._group, self._split = Evaluator(), group, split
        levels = {space.ranges[dim].level for dim in group.dims}
        self.fetch_loops = space.get_loops(group.dims)
        self.step_loops = tuple([loop for loop in self.fetch_loops if loop.level in levels])
        self.step_count = math.prod([loop.trip_count for loop in self.step_loops])
        self.part_count = math.prod([split[dim] for dim in group.dims])
        self.part_instances, self.part = _assign_parts(split, group.dims, instance)
        self.step = flatten_loops(self.step_loops)
        self._tile = self.step * self.part_count + self.part
        self._condition = space.get_condition(len(self.fetch_loops), group.dims)
        self.nonzero_count: Index = 0
        self.operands = self._pack_operands(group, is_last)
        self.size_bytes = self.operands[-1].offset_bytes + self.operands[-1].size_bytes
        coded = mapped.nest.coded
        self.table_bytes = coded.table_bytes if coded else 0
        self.tile_sizes = self._tabulate_tiles(self._evaluator.evaluate_index(self.size_bytes))
        self.tile_offsets = np.zeros(len(self.tile_sizes) + 1, np.int64)
        """From the first tile on, and then the end of the last."""
        align_size(self.tile_sizes).cumsum(out=self.tile_offsets[1:])
        self.offset = make_lookup(self.tile_offsets[:-1], self._tile)
        self.memory, self.table_address, self.address = DDR, 0, 0

    @property
    def stored_bytes(self) -> int:
        return self.table_bytes + int(self.tile_sizes.sum())

    def describe_stages(self, source_index: int) -> WeightStages:
        bounds = tuple(
            each if index in self._group.dims else Interval(0, dim.size)
            for index, (each, dim) in enumerate(zip(self._space.bounds, self._mapped.nest.dims))
        )
        tiles = (self._condition, self.offset + self.address, self.size_bytes, bounds)
        return WeightStages(
            source_index, self.stored_bytes, self.table_address, self.table_bytes, *tiles
        )

    def _pack_operands(self, group: OperandGroup, is_last: Index) -> list[PackedOperand]:
        """Wide types go first and coded bytes last, so that all are aligned without gaps.

        An operand that does not depend on the reduction is only in the tile that ends it.
        """
        nest, bounds = self._mapped.nest, self._space.bounds
        coded_operand = get_coded_operand(nest)
        sum_dims = {index for index, dim in enumerate(nest.dims) if dim.role == "sum"}
        widths = {
            index: 0 if operand is coded_operand else operand.view.storage.dtype.itemsize
            for index, operand in zip(group.input_indices, group.operands)
        }
        packed: list[PackedOperand] = []
        offset: Index = 0
        for index in sorted(widths, key=widths.__getitem__, reverse=True):
            operand = nest.inputs[index]
            is_once = sum_dims.issubset(group.dims) and sum_dims.isdisjoint(operand.dims)
            condition = is_last if is_once else 1
            axes = tuple([locate_axis(access, bounds) for access in operand.axes])
            size: Index = widths[index]
            if size:
                size = math.prod([extent for _, extent in axes], start=size) * condition
            else:
                size = self._measure_coded_tiles([bounds[d] for d in get_block_dims(operand)])
            packed.append(PackedOperand(index, offset, size, axes, condition))
            offset = offset + size
        return packed

    def _measure_coded_tiles(self, bounds: list[Interval]) -> Index:
        coded = self._mapped.nest.coded
        assert coded is not None
        starts, extents = (
            [self._tabulate_tiles(self._evaluator.evaluate_index(index)) for index in indices]
            for indices in zip(*bounds)
        )
        sizes, nonzero_counts = coded.measure_tiles(starts, extents)
        self.nonzero_count = make_lookup(nonzero_counts, self._tile)
        return make_lookup(sizes, self._tile)

    def _tabulate_tiles(self, values: Numeric) -> Array:
        """An expression's value for each tile in order, or 0 for an empty tile."""
        if not isinstance(self._condition, int):
            values = values * (self._evaluator.evaluate_index(self._condition) > 0)
        if isinstance(values, int):
            return np.full(self.step_count * self.part_count, values)
        trip_counts = [
            loop.trip_count if loop in self.step_loops else 1 for loop in self.fetch_loops
        ]
        table = np.empty((self._instance.trip_count, *trip_counts), np.int64)
        table.T[...] = values
        by_part = table.reshape(len(table), -1)[[instances[0] for instances in self.part_instances]]
        return by_part.T.ravel()

    def allocate_addresses(self, builder: ProgramBuilder, source_index: int) -> None:
        """Give the tiles their addresses, unless an earlier nest or frame has the same tiles."""
        nest, schedule, buffer, _ = self._mapped
        start = builder.memory_sizes[DDR]
        if buffer and buffer.is_preloaded:
            self.memory, start = SHARED, buffer.addresses.start
        # Nests that share their constants, such as the steps of a recurrence, may share the tiles.
        cuts = [
            (nest.dims[dim], self._split[dim], schedule.alignments[dim], schedule.tile[dim])
            for dim in self._group.dims
        ]
        loops = [(loop.name, loop.trip_count) for loop in self.step_loops]
        sums = [dim for dim in nest.dims if dim.role == "sum"]
        key = (
            self._group.operands,
            nest.coded,
            self.memory == SHARED and start,
            *cuts,
            *loops,
            *sums,
        )
        is_new = key not in builder.weight_addresses
        self.table_address = builder.weight_addresses.setdefault(key, start)
        self.address = self.table_address + align_size(self.table_bytes)
        if not is_new:
            return
        stop = self.address + int(self.tile_offsets[-1])
        builder.reserve_memory(self.memory, stop)
        if self.memory == SHARED:
            builder.live_ranges.append(LiveRange("weights", stop - start, CounterValue(0, 0), ()))
        coded_operand, tile_address = get_coded_operand(nest), self.offset + self.address
        for index, offset, _, bounds, condition in self.operands:
            operand, address = nest.inputs[index], tile_address + offset
            tiles = ConstantTiles(
                source_index, self.memory, operand, bounds, address, self._condition * condition
            )
            if nest.coded and operand is coded_operand:
                bounds = tuple(self._space.bounds[dim] for dim in get_block_dims(operand))
                tiles = tiles._replace(source=nest.coded, bounds=bounds)
                tables = ConstantTiles(
                    source_index, self.memory, nest.coded, (), self.table_address
                )
                builder.constants.append(tables)
            builder.constants.append(tiles)


def _assign_parts(split: Shape, dims: Shape, instance: Variable) -> tuple[list[list[int]], Index]:
    """The instances that need each part of the weights, and each instance's part."""
    parts = [0]
    for dim, count in enumerate(split):
        if count > 1 and dim in dims:
            parts = [part * count + index for part in parts for index in range(count)]
        elif count > 1:
            parts = [part for part in parts for _ in range(count)]
    parts *= instance.trip_count // len(parts)  # for each frame of a batch
    instances: list[list[int]] = [[] for _ in range(parts[-1] + 1)]
    for index, part in enumerate(parts):
        instances[part].append(index)
    return instances, make_lookup(parts, instance)
