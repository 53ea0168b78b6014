"""Offsets of sliding windows in a tile of batch, frames, rows, columns and channels."""

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.jit import compile_subroutine


@compile_subroutine
def check_window_bounds(
    inputs: Shape, outputs: Shape, window: Shape, strides: Shape, dilations: Shape
) -> None:
    """The kernels use raw addresses, without bounds checks of their own."""
    is_valid = outputs[0] <= inputs[0]
    for axis in range(3):
        last_index = (outputs[axis + 1] - 1) * strides[axis] + (window[axis] - 1) * dilations[axis]
        is_valid &= (
            last_index < inputs[axis + 1] and min(window[axis], strides[axis], dilations[axis]) > 0
        )
    if not is_valid:
        raise ValueError("the shapes do not match: windows reach outside the input")


@compile_subroutine
def check_contraction_shapes(
    x: Shape, w: Shape, accumulators: Shape, strides: Shape, dilations: Shape, inputs: int
) -> None:
    """``inputs`` is how many of each group the kernel reads from ``x``."""
    check_window_bounds(x[:4], accumulators[:4], w[1:4], strides, dilations)
    if x[4:] != (w[0], inputs) or accumulators[4:] != (w[0], w[5]) or not w[4]:
        raise ValueError("the shapes do not match: groups or channels differ")


@compile_subroutine
def compute_offsets(shape: Shape, strides: Shape) -> Array:
    """Return the offset of each index of four axes, the last axis fastest."""
    table = np.empty(shape[0] * shape[1] * shape[2] * shape[3], np.int64)
    index = 0
    for a in range(shape[0]):
        for b in range(shape[1]):
            for c in range(shape[2]):
                start = a * strides[0] + b * strides[1] + c * strides[2]
                for d in range(shape[3]):
                    table[np.uint64(index + d)] = start + d * strides[3]
                index += shape[3]
    return table


@compile_subroutine
def scale_strides(strides: Shape, steps: Shape) -> Shape:
    """Multiply the last three of four ``strides`` by ``steps``."""
    return strides[0], strides[1] * steps[0], strides[2] * steps[1], strides[3] * steps[2]


@compile_subroutine
def choose_chunk_size(remaining: int, max_size: int) -> int:
    """Return the next chunk's size, balanced so that the last chunk is not tiny."""
    return (
        max_size
        if remaining >= 2 * max_size
        else remaining
        if remaining <= max_size
        else (remaining + 1) // 2
    )
