"""The ``contraction`` kernel, on dense weights or on lists of non-zeros."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.ir.kernel_spec import ContractionParameters, PhaseWindow
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.conv import convolve_tile
from dspsim.kernels.sparse import convolve_sparse

type _Convolution = Callable[[Array, Array, Array, bool, Array | None], None]
"""Takes ``x``, ``w``, the accumulators, whether to add to them, and the weights' zero points."""


def bind_contraction(
    parameters: ContractionParameters, weight_axes: Shape
) -> Callable[[KernelArguments], Array]:
    """``weight_axes`` is the transposition that was applied to the tile of weights."""
    # Convolution is symmetric in its window axes. In the weights' memory order, spliced operands
    # are contiguous and need no copy.
    run_convolution = _bind_convolution(
        parameters, sorted((1, 2, 3), key=weight_axes[-6:].__getitem__)
    )
    zero_points = np.array(parameters.weight_zero_points)
    is_uniform = all(len(set(axis)) == 1 for axis in parameters.phase_windows)

    def run_contraction(tile: KernelArguments) -> Array:
        bounds, inputs, _, accumulators, is_first, _ = tile
        x, w, accumulate, w_zero = inputs[0], inputs[1], not is_first, None
        if accumulators.dtype == np.int64 and x.itemsize == 1:
            x = x.astype(np.int16)  # only the 16-bit kernels have 64-bit accumulators
        if zero_points.size:
            w_zero = zero_points[slice(*bounds[-3]), slice(*bounds[-2])]
        if parameters.batch_rank > 1:
            merged = accumulators.reshape(-1, *accumulators.shape[-5:])
            run_convolution(x.reshape(-1, *x.shape[-5:]), w, merged, accumulate, w_zero)
            accumulators[...] = merged.reshape(accumulators.shape)
        elif not parameters.phase_windows:
            run_convolution(x, w, accumulators, accumulate, w_zero)
        else:
            windows = [axis[slice(*b)] for axis, b in zip(parameters.phase_windows, bounds[4:7])]
            run = _convolve_merged_phases if is_uniform and w.shape[3] == 1 else _convolve_phases
            run(run_convolution, windows, x, w, accumulators, accumulate, w_zero)
        return accumulators

    return run_contraction


def sum_in_float64(
    run_contraction: Callable[[KernelArguments], Array], tile: KernelArguments
) -> Array:
    """Round the call's float sums once, so that their order does not affect the result."""
    accumulators = tile.accumulators
    if accumulators.dtype.kind != "f":
        return run_contraction(tile)
    wide_tile = tile._replace(accumulators=np.empty(accumulators.shape), is_first=True)
    sums = run_contraction(wide_tile).astype(np.float32)
    accumulators[...] = sums if tile.is_first else accumulators + sums
    return accumulators


def _bind_convolution(parameters: ContractionParameters, window_axes: list[int]) -> _Convolution:
    order = None if window_axes == [1, 2, 3] else (0, *window_axes, 4, 5)
    strides = tuple(parameters.strides[axis - 1] for axis in window_axes)
    dilations = tuple(parameters.dilations[axis - 1] for axis in window_axes)
    x_zero = parameters.input_zero_point

    def run_convolution(
        x: Array, w: Any, accumulators: Array, accumulate: bool, w_zero: Array | None
    ) -> None:
        if order:
            x, w, accumulators = (array.transpose(order) for array in (x, w, accumulators))
        if not isinstance(w, np.ndarray):
            convolve_sparse(x, w, accumulators, strides, dilations, accumulate, x_zero, w_zero)
            return
        if w_zero is not None and parameters.has_centered_weights:
            w = w + w_zero[:, None, None, None, None].astype(w.dtype)
        convolve_tile(x, w, accumulators, strides, dilations, accumulate, x_zero, w_zero)

    return run_convolution


def _convolve_phases(
    run_convolution: _Convolution,
    windows: Sequence[Sequence[PhaseWindow]],
    x: Array,
    w: Array,
    accumulators: Array,
    accumulate: bool,
    w_zero: Array | None,
) -> None:
    for phase in np.ndindex(w.shape[:3]):
        offsets, tap_counts = zip(*(axis[index] for axis, index in zip(windows, phase)))
        target = accumulators[:, :, :, :, *phase]
        if all(tap_counts):
            shifted = x[:, *(slice(offset, None) for offset in offsets)]
            run_convolution(
                shifted, w[*phase, :, *map(slice, tap_counts)], target, accumulate, w_zero
            )
        else:
            target[...] = 0


def _convolve_merged_phases(
    run_convolution: _Convolution,
    windows: Sequence[Sequence[PhaseWindow]],
    x: Array,
    w: Array,
    accumulators: Array,
    accumulate: bool,
    w_zero: Array | None,
) -> None:
    """Phases of one group that have the same window are additional output channels."""
    offsets, tap_counts = zip(*(axis[0] for axis in windows))
    if not all(tap_counts):
        accumulators[...] = 0
        return
    phase_count = math.prod(w.shape[:3])
    w = w[:, :, :, :, *map(slice, tap_counts)].transpose(3, 4, 5, 6, 7, 0, 1, 2, 8)
    merged = accumulators.reshape(*accumulators.shape[:4], 1, -1)
    run_convolution(
        x[:, *(slice(offset, None) for offset in offsets)],
        w.reshape(*w.shape[:5], -1),
        merged,
        accumulate,
        None if w_zero is None else np.tile(w_zero, phase_count),
    )
    accumulators[...] = merged.reshape(accumulators.shape)
