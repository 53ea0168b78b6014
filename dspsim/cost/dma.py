"""How a strided transfer becomes DMA descriptors, and the time that an engine takes for them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.platform import DmaParameters, Platform


class TransferGeometry(NamedTuple):
    size_bytes: Numeric
    run_count: Numeric
    """The number of runs that are contiguous at both ends."""
    descriptor_count: Numeric
    pitch_bytes: Numeric
    """The distance between the first two runs at the first end, or 0 for one run."""


def legalize_transfer(
    shape: Sequence[Numeric],
    strides_bytes: tuple[Sequence[Numeric], Sequence[Numeric]],
    item_bytes: int,
    dma: DmaParameters,
) -> TransferGeometry:
    """Count the runs and descriptors of a transfer, given its strides at each end.

    Axes that are evenly spaced at both ends merge into one dimension. A descriptor takes the
    innermost dimensions whose pitches are within the engine's limit, up to its rank. The other
    dimensions repeat the descriptor. Arguments may be arrays.
    """
    size: Numeric = item_bytes
    run_count: Numeric = 1
    descriptor_count: Numeric = 1
    pitch: Numeric = 0
    rank: Numeric = 1  # of the descriptor
    is_strided: Numeric = False
    is_outside: Numeric = False
    span: Numeric = item_bytes  # of the current dimension, at the first end
    other_span: Numeric = item_bytes
    for extent, stride, other_stride in zip(*map(reversed, (shape, *strides_bytes))):
        if type(extent) is int and extent == 1:
            continue
        is_long = extent > 1
        starts_dimension = is_long & ((stride != span) | (other_stride != other_span))
        if starts_dimension is not False:
            is_legal = (abs(stride) <= dma.max_pitch_bytes) & (other_stride <= dma.max_pitch_bytes)
            is_taken = starts_dimension & is_legal & (rank < dma.max_rank)
            # For truth values, `a > b` is "a and not b", in Python and in NumPy alike.
            is_first = (starts_dimension > is_strided) | (is_taken & (rank == 1))
            pitch = _select_elementwise(is_first, abs(stride), pitch)
            rank = rank + is_taken
            is_strided = is_strided | starts_dimension
            is_outside = (is_outside | starts_dimension) > is_taken
        size = size * extent
        run_count = run_count * _select_elementwise(is_strided, extent, 1)
        descriptor_count = descriptor_count * _select_elementwise(is_outside, extent, 1)
        span = _select_elementwise(is_long, stride * extent, span)
        other_span = _select_elementwise(is_long, other_stride * extent, other_span)
    return TransferGeometry(size, run_count, descriptor_count, pitch)


def _select_elementwise(condition: Numeric, if_true: Numeric, if_false: Numeric) -> Numeric:
    if type(condition) is bool:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def compute_setup_cycles(geometry: TransferGeometry, dma: DmaParameters) -> Numeric:
    """The time for which a transfer holds its engine before it streams."""
    descriptor_cycles = dma.setup_cycles if dma.descriptor_cycles is None else dma.descriptor_cycles
    return (
        geometry.descriptor_count * (descriptor_cycles - dma.row_cycles)
        + geometry.run_count * dma.row_cycles
        + (dma.setup_cycles - descriptor_cycles)
    )


def compute_staging_cycles(
    count: Numeric, size_bytes: Numeric, setup_cycles: Numeric, platform: Platform
) -> Numeric:
    """The time for ``count`` equal transfers between DDR and the shared memory, with no others."""
    staging = platform.staging
    rate = min(platform.ddr.bytes_per_cycle, platform.shared.bytes_per_cycle)
    transfer_cycles = setup_cycles + size_bytes / min(rate, staging.bytes_per_cycle)
    total_cycles = np.maximum(
        np.maximum(count / staging.engines, 1) * transfer_cycles, count * size_bytes / rate
    )
    return total_cycles * (count > 0)
