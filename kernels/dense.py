"""Convolutions that sum over input channels, and matrix products."""

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.geometry import (
    check_contraction_shapes,
    choose_chunk_size,
    compute_offsets,
    scale_strides,
)
from dspsim.kernels.jit import compile_subroutine, inline_subroutine
from dspsim.kernels.micro import MAX_VECTOR_COUNT, compute_blocks, pack_vector
from dspsim.kernels.vector import VECTOR_BYTES

# A panel of packed weights stays in the host's second-level cache.
_PANEL_STEPS = 1152
# Up to here packing costs more than it saves, and short panels read wide weights almost in order.
_MAX_UNPACKED_POSITIONS, _SHORT_STEPS = 64, 96


@inline_subroutine
def convolve_dense(
    x: Array,
    w: Array,
    accumulators: Array,
    strides: Shape,
    dilations: Shape,
    accumulate: bool,
    w_zero: Array,
) -> None:
    """``x`` has the type in which it is multiplied; if that is narrow, a whole lane is read."""
    groups, frames, rows, columns, inputs, channels = w.shape
    check_contraction_shapes(x.shape, w.shape, accumulators.shape, strides, dilations, inputs)
    positions = compute_offsets(accumulators.shape[:4], scale_strides(x.strides[:4], strides))
    _, frame, row, column = scale_strides(x.strides[:4], dilations)
    # A contiguous array may have any stride along an axis of length 1.
    group, item = x.strides[4], x.itemsize
    # A step takes the inputs that fit one lane, from a run of inputs that are contiguous.
    inputs_per_step = accumulators.itemsize // item
    if column == inputs * item:
        columns, inputs = 1, columns * inputs
    run = (inputs + inputs_per_step - 1) // inputs_per_step
    steps = compute_offsets(
        (frames, rows, columns, run), (frame, row, column, item * inputs_per_step)
    )

    lanes = VECTOR_BYTES // accumulators.itemsize
    w_pitch, accumulator_pitch = channels * w.itemsize, groups * channels * accumulators.itemsize
    in_place = w.itemsize == 4 and len(positions) <= _MAX_UNPACKED_POSITIONS
    max_depth = _SHORT_STEPS if in_place and channels > MAX_VECTOR_COUNT * lanes else _PANEL_STEPS
    panel = np.empty(
        (min(max_depth, len(steps)) * MAX_VECTOR_COUNT + 1) * lanes, accumulators.dtype
    )
    aligned = -int(np.int64(panel.ctypes.data)) % VECTOR_BYTES
    for g in range(groups):
        first = 0
        while first < len(steps):
            depth = choose_chunk_size(len(steps) - first, max_depth)
            channel = 0
            while channel < channels:
                vector_count = choose_chunk_size(
                    (channels - channel + lanes - 1) // lanes, MAX_VECTOR_COUNT
                )
                width = min(vector_count * lanes, channels - channel)
                origin = g * w.strides[0] + channel * w.itemsize
                output = g * channels + channel
                if in_place and width == vector_count * lanes:
                    offset, pitch = origin + first * w_pitch, w_pitch
                    offset += np.int64(w.ctypes.data) - np.int64(panel.ctypes.data)
                else:
                    offset, pitch = aligned, vector_count * VECTOR_BYTES
                    _pack_panel(
                        panel,
                        offset,
                        w,
                        origin,
                        w_zero,
                        output,
                        width,
                        first,
                        depth,
                        inputs,
                        x,
                    )
                compute_blocks(
                    (x, g * group),
                    positions,
                    len(positions),
                    (steps, first * 8),
                    depth,
                    (panel, offset),
                    pitch,
                    (accumulators, output * accumulators.itemsize),
                    accumulator_pitch,
                    width,
                    accumulate or first > 0,
                )
                channel += width
            first += depth


@compile_subroutine
def _pack_panel(
    panel: Array,
    offset: int,
    w: Array,
    origin: int,
    w_zero: Array,
    output: int,
    width: int,
    first: int,
    depth: int,
    inputs: int,
    x: Array,
) -> None:
    """Lay ``depth`` steps of ``width`` channels side by side, from byte ``offset`` of the panel."""
    lanes, pitch = VECTOR_BYTES // panel.itemsize, w.shape[5] * w.itemsize
    inputs_per_step = panel.itemsize // x.itemsize
    runs, step = divmod(first, (inputs + inputs_per_step - 1) // inputs_per_step)
    index = step * inputs_per_step
    origin += (runs * inputs + index) * pitch
    for _ in range(depth):
        input_count = min(inputs_per_step, inputs - index)
        for lane in range(0, width, lanes):
            zeros = w_zero, (output + lane) * w_zero.itemsize
            source = w, origin + lane * w.itemsize
            pack_vector((panel, offset), x, source, pitch, input_count, zeros, width - lane)
            offset += VECTOR_BYTES
        origin += input_count * pitch
        index = index + input_count if index + input_count < inputs else 0
