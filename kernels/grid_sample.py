"""The ``grid_sample`` kernel."""

import functools
import itertools

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.kernel_spec import GridSampleParameters
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.quantization import dequantize_values, make_quantization

_CUBIC_COEFFICIENT = -0.75
_MAX_COORDINATE = 2**24
"""Coordinates are clamped to this magnitude, so that they convert to integers."""


def _compute_cubic_weight(distance: Array) -> Array:
    a = _CUBIC_COEFFICIENT
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, inner, a * (distance - 1) * (distance - 2) ** 2)


def _reflect_indices(indices: Array, size: int, aligns_corners: bool) -> Array:
    """Mirror about the centres of the edge pixels if ``aligns_corners``, or their outer edges."""
    period = max(1, 2 * size - 2 * aligns_corners)
    indices = indices % period
    return np.where(indices < size, indices, period - indices - (not aligns_corners))


def _list_taps(
    parameters: GridSampleParameters, normalized: Array, size: int
) -> list[tuple[Array, Array]]:
    """Return the index and the weight of each tap along an input axis of ``size`` elements."""
    if parameters.aligns_corners:
        position = (normalized + 1) / 2 * (size - 1)
    else:
        position = ((normalized + 1) * size - 1) / 2
    position = np.nan_to_num(position).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    lower = np.floor(position)
    if parameters.mode == "nearest":
        taps = [(np.rint(position), np.ones_like(position))]
    elif parameters.mode == "linear":
        taps = [(lower, lower + 1 - position), (lower + 1, position - lower)]
    else:
        taps = [(lower + i, _compute_cubic_weight(abs(lower + i - position))) for i in range(-1, 3)]
    taps = [(index.astype(np.int64), weight) for index, weight in taps]
    if parameters.padding_mode == "border":
        return [(index.clip(0, size - 1), weight) for index, weight in taps]
    if parameters.padding_mode == "reflection":
        return [(_reflect_indices(i, size, parameters.aligns_corners), w) for i, w in taps]
    return taps


def run_grid_sample(parameters: GridSampleParameters, tile: KernelArguments) -> Array:
    rank, accumulators = len(parameters.input_sizes), tile.accumulators
    image, bounds = tile.inputs[0], tile.bounds[-rank:]
    image_quant, grid_quant = map(
        make_quantization, (parameters.quantization, parameters.grid_quantization)
    )
    taps = [
        _list_taps(parameters, dequantize_values(coordinates, grid_quant), size)
        for coordinates, size in zip(tile.inputs[1:], parameters.input_sizes)
    ]
    outer_indices = np.indices(image.shape, sparse=True)[:-rank]
    if tile.is_first:
        accumulators[...] = 0
    for tap in itertools.product(*taps):
        offsets = [index - start for (index, _), (start, _) in zip(tap, bounds)]
        clamped = [offset.clip(0, size - 1) for offset, size in zip(offsets, image.shape[-rank:])]
        is_in_tile = functools.reduce(np.logical_and, map(np.equal, offsets, clamped))
        weight = functools.reduce(np.multiply, (weight for _, weight in tap))
        values = dequantize_values(image[*outer_indices, *clamped], image_quant)
        accumulators += np.where(is_in_tile, values * weight, 0)
    return accumulators
