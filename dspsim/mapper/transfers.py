"""The mean transfer of an operand group, for arrays of candidate tilings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.cost.dma import compute_setup_cycles, legalize_transfer
from dspsim.ir.arithmetic import Numeric, multiply_all
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import OperandGroup, get_coded_operand


class MeanTransfer(NamedTuple):
    size_bytes: Numeric
    setup_cycles: Numeric
    staging_setup_cycles: Numeric
    """Between DDR and the shared memory, where no padding breaks the runs."""
    run_count: Numeric
    pitch_bytes: Numeric


def measure_mean_transfer(
    nest: LoopNest,
    group: OperandGroup,
    mean_tile: Sequence[Numeric],
    max_tile: Sequence[Numeric],
    platform: Platform,
) -> MeanTransfer:
    if group.is_weights:
        size_bytes, coded_operand = 0.0, get_coded_operand(nest)
        for operand in group.operands:
            value_bytes: float = operand.view.storage.dtype.itemsize
            if nest.coded and operand is coded_operand:
                value_bytes = nest.coded.size_bytes / math.prod(operand.view.shape)
            size_bytes = size_bytes + multiply_all(
                [value_bytes, *_list_extents(operand, mean_tile)]
            )
        return MeanTransfer(
            size_bytes, platform.dma.setup_cycles, platform.staging.setup_cycles, 1, 0
        )
    (operand,) = group.operands
    item_bytes, shape = operand.view.storage.dtype.itemsize, _list_extents(operand, mean_tile)
    padded_shape = list(shape)
    for axis, (access, size) in enumerate(zip(operand.axes, operand.view.shape)):
        if operand.fill is not None and size > 1 and access[1:] != (1, 0, 1, 1, 1):
            padded = access.get_max_extent(1 if access.dim is None else max_tile[access.dim])
            padded_shape[axis] = shape[axis] + (padded > size)
    strides = [s * a.step * item_bytes for s, a in zip(operand.view.strides, operand.axes)]
    local_strides = _list_dense_strides(padded_shape, item_bytes)
    geometry = legalize_transfer(shape, (strides, local_strides), item_bytes, platform.dma)
    setup_cycles, staging_setup_cycles = compute_setup_cycles(geometry, platform.dma), 0.0
    if not platform.direct:
        ends = (strides, _list_dense_strides(shape, item_bytes))
        geometry = legalize_transfer(shape, ends, item_bytes, platform.staging)
        staging_setup_cycles = compute_setup_cycles(geometry, platform.staging)
    size_bytes, run_count, _, pitch_bytes = geometry
    return MeanTransfer(size_bytes, setup_cycles, staging_setup_cycles, run_count, pitch_bytes)


def _list_extents(operand: Operand, mean_tile: Sequence[Numeric]) -> list[Numeric]:
    """The mean number of values that a tile moves along each axis."""
    extents = []
    for access, size in zip(operand.axes, operand.view.shape):
        extent = 1 if access.dim is None else mean_tile[access.dim]
        if isinstance(extent, int):
            extent = min(size, access.get_max_extent(extent))
        elif access[1:] != (1, 0, 1, 1, 1):
            span = (extent - 1) * (access.stride / access.divisor) + (access.window - 1)
            extent = np.minimum(span / access.step + 1, -(-size // access.step))
        extents.append(extent)
    return extents


def _list_dense_strides(shape: Sequence[Numeric], item_bytes: int) -> list[Numeric]:
    strides: list[Numeric] = [item_bytes]
    for extent in shape[:0:-1]:
        strides.append(multiply_all((strides[-1], extent)))
    return strides[::-1]
