"""Convolutions in which each output channel reads one input channel, in the same lane."""

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.geometry import (
    check_contraction_shapes,
    choose_chunk_size,
    compute_offsets,
    scale_strides,
)
from dspsim.kernels.jit import inline_subroutine
from dspsim.kernels.micro import (
    MAX_VECTOR_COUNT,
    SLIDE_COLUMNS,
    SLIDE_TAPS,
    compute_blocks,
    compute_sliding_block,
)
from dspsim.kernels.native import map_contiguous
from dspsim.kernels.vector import VECTOR_BYTES


@inline_subroutine
def convolve_depthwise(
    x: Array,
    w: Array,
    accumulators: Array,
    strides: Shape,
    dilations: Shape,
    accumulate: bool,
    x_zero: int,
    w_zero: Array,
) -> None:
    """``x`` has the accumulators' channels; unless they fill vectors, one more is readable."""
    groups, frames, rows, columns, _, multiplier = w.shape
    check_contraction_shapes(x.shape, w.shape, accumulators.shape, strides, dilations, multiplier)
    channels, lanes = groups * multiplier, VECTOR_BYTES // accumulators.itemsize
    # Channels that leave lanes empty are joined by those of the next columns.
    merged_columns = accumulators.shape[3] if strides[2] == 1 and channels % lanes else 1
    line = merged_columns * channels
    lines = (
        accumulators.shape[0],
        accumulators.shape[1],
        accumulators.shape[2],
        accumulators.shape[3] // merged_columns,
    )
    positions = compute_offsets(lines, scale_strides(x.strides[:4], strides))
    steps = compute_offsets((1, frames, rows, columns), scale_strides(x.strides[:4], dilations))

    # Each tap's weights repeat, so that a block may start at any channel.
    taps, pitch = len(steps), channels + (MAX_VECTOR_COUNT * lanes if channels % lanes else 0)
    table = np.empty((taps, pitch), accumulators.dtype)
    flat = map_contiguous(np.int64(w.ctypes.data), w.size, w.dtype)
    for tap in range(taps):
        for k in range(multiplier):
            for g in range(groups):
                index = np.uint64(g * multiplier + k)
                table[tap, index] = (
                    flat[np.uint64((g * taps + tap) * multiplier + k)] - w_zero[index]
                )
        for i in range(channels, pitch):
            table[tap, np.uint64(i)] = table[tap, np.uint64(i - channels)]

    length = accumulators.shape[3]
    is_sliding = strides[2] == dilations[2] == 1 and columns == SLIDE_TAPS
    if is_sliding and length >= SLIDE_COLUMNS and channels % lanes == 0 and not accumulate:
        for row in range(0, len(positions), length):
            for left in range(0, length, SLIDE_COLUMNS):
                # The last block overlaps the previous one, so that none is partial.
                position = row + min(left, length - SLIDE_COLUMNS)
                for channel in range(0, channels, lanes):
                    compute_sliding_block(
                        (x, positions[position] + channel * x.itemsize),
                        x.strides[3],
                        steps,
                        taps,
                        (table, channel * accumulators.itemsize),
                        table.strides[0],
                        (accumulators, (position * channels + channel) * accumulators.itemsize),
                        channels * accumulators.itemsize,
                        x_zero,
                    )
        return

    first = 0
    while first < line:
        vector_count = choose_chunk_size((line - first + lanes - 1) // lanes, MAX_VECTOR_COUNT)
        width = min(vector_count * lanes, line - first)
        compute_blocks(
            (x, first * x.itemsize),
            positions,
            len(positions),
            steps,
            taps,
            (table, first % channels * accumulators.itemsize),
            pitch * accumulators.itemsize,
            (accumulators, first * accumulators.itemsize),
            line * accumulators.itemsize,
            width,
            accumulate,
            x_zero,
        )
        first += width
