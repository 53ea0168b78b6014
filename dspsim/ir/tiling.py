"""How a loop nest's operands are grouped into buffers, and how large those are for a tile."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dspsim.ir.arithmetic import Numeric, align_size, divide_up, multiply_all
from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import LoopDimension, LoopNest, Operand

type LoopOrder = Literal["positions", "channels"]

HOP_DEPTH = 2
"""The number of buffers in shared memory for each feature map that takes two hops."""


class OperandGroup(NamedTuple):
    """Operands that one transfer moves: a feature map, or all the constants of a nest."""

    operands: tuple[Operand, ...]
    input_indices: Shape
    dims: Shape
    """The dimensions that select another tile of it."""
    is_weights: bool = False


_OPERAND_GROUPS: WeakKeyDictionary[LoopNest, Sequence[OperandGroup]] = WeakKeyDictionary()


def list_operand_groups(nest: LoopNest) -> Sequence[OperandGroup]:
    """The input feature maps, then the weights if there are any, then the output."""
    return _OPERAND_GROUPS.get(nest) or _OPERAND_GROUPS.setdefault(nest, _group_operands(nest))


def _group_operands(nest: LoopNest) -> list[OperandGroup]:
    groups, constants = [], []
    for index, operand in enumerate(nest.inputs):
        if operand.is_constant:
            constants.append(index)
        else:
            groups.append(OperandGroup((operand,), (index,), operand.dims))
    if constants:
        operands = tuple(nest.inputs[index] for index in constants)
        dims = tuple(sorted({dim for operand in operands for dim in operand.dims}))
        groups.append(OperandGroup(operands, tuple(constants), dims, is_weights=True))
    return [*groups, OperandGroup((nest.output,), (), nest.output.dims)]


def get_coded_operand(nest: LoopNest) -> Operand | None:
    return nest.inputs[nest.weight_index] if nest.coded and nest.weight_index is not None else None


def get_block_dims(operand: Operand) -> Shape:
    """The dimensions over the groups, inputs and output channels of coded weights."""
    return tuple(access.dim for access in operand.axes if access.dim is not None)


def count_tile_values(operand: Operand, tile: Sequence[Numeric]) -> Numeric:
    """The largest number of values in one tile of the operand, including padding."""
    return multiply_all(
        [axis.get_max_extent(1 if axis.dim is None else tile[axis.dim]) for axis in operand.axes]
    )


def count_weight_bytes(nest: LoopNest) -> int:
    """The size of the nest's constants, each counted once."""
    coded = get_coded_operand(nest)
    return (nest.coded.size_bytes if nest.coded else 0) + sum(
        math.prod(operand.view.shape) * operand.view.storage.dtype.itemsize
        for operand in nest.inputs
        if operand.is_constant and operand is not coded
    )


def get_weight_buffer_bytes(weight_bytes: int) -> int:
    """The buffer size for weights as tiles, which are aligned and may repeat a scalar."""
    return weight_bytes and int(align_size(weight_bytes + weight_bytes // 64 + 256))


def get_resident_buffer_bytes(nest: LoopNest) -> int:
    """The buffer size for resident weights. The estimate is coarse for coded tiles."""
    weight_bytes = count_weight_bytes(nest)
    return get_weight_buffer_bytes(weight_bytes + bool(nest.coded) * (weight_bytes // 4 + 2048))


class BufferSizes(NamedTuple):
    """The bytes of each buffer that a nest needs in one local memory."""

    operand_groups: tuple[Numeric, ...]
    accumulators: Numeric
    decoded: Numeric
    tables: int

    def get_total(self, depths: Sequence[Numeric]) -> Numeric:
        single = self.accumulators + self.decoded + self.tables
        return sum([size * depth for size, depth in zip(self.operand_groups, depths)], single)


def compute_buffer_sizes(
    nest: LoopNest, groups: Sequence[OperandGroup], tile: Sequence[Numeric], skip_zeros: bool
) -> BufferSizes:
    coded, coded_operand, sizes, decoded = nest.coded, get_coded_operand(nest), [], 0
    for group in groups:
        size = 0
        for operand in group.operands:
            dense = count_tile_values(operand, tile) * operand.view.storage.dtype.itemsize
            if coded and operand is coded_operand:
                # Every block is assumed to be the largest, so that any tile fits.
                extents = [tile[dim] for dim in get_block_dims(operand)]
                block_count = multiply_all(map(divide_up, extents, coded.block))
                max_bytes, max_nonzeros = coded.block_maxima
                sparse_bytes = coded.compute_sparse_bytes(
                    block_count * max_nonzeros, extents[0] * extents[2]
                )
                decoded = align_size(sparse_bytes if skip_zeros else dense)
                size = size + block_count * max_bytes
            else:
                size = size + dense
        sizes.append(align_size(size))
    accumulators = 0
    if nest.accumulator_dtype:
        value_count = count_tile_values(nest.output, tile)
        accumulators = align_size(value_count * nest.accumulator_dtype.itemsize)
    tables = align_size(coded.table_bytes) if coded else 0
    return BufferSizes(tuple(sizes), accumulators, decoded, tables)


def order_dims(dims: Sequence[LoopDimension], order: LoopOrder) -> list[int]:
    """The indices of the dimensions, from the outermost tile loop in."""
    roles = ("position", "channel") if order == "positions" else ("channel", "position")
    return [i for role in (*roles, "sum") for i, dim in enumerate(dims) if dim.role == role]


def get_part_start(extent: Numeric, part_count: int, alignment: int, part: Numeric) -> Numeric:
    """Where a part starts if ``extent`` is cut into nearly equal parts, the largest first."""
    quotient, remainder = divmod(divide_up(extent, alignment), part_count)
    return np.minimum(extent, alignment * (part * quotient + np.minimum(part, remainder)))


def partition_range(extent: int, part_count: int, alignment: int) -> list[tuple[int, int]]:
    """The start and stop of each part. Surplus parts are empty."""
    if part_count == 1:
        return [(0, extent)]
    edges = get_part_start(extent, part_count, alignment, np.arange(part_count + 1))
    return list(itertools.pairwise(edges.tolist()))


def partition_tile(
    extents: Shape, split: Shape, alignments: Shape
) -> list[tuple[tuple[int, int], ...]]:
    """The bounds of each core's part of a tile or nest."""
    return list(itertools.product(*map(partition_range, extents, split, alignments)))
