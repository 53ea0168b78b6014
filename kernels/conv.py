"""Convolutions and matrix products of one tile."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.copy import get_copy_address
from dspsim.kernels.dense import convolve_dense
from dspsim.kernels.depthwise import convolve_depthwise
from dspsim.kernels.jit import compile_subroutine
from dspsim.kernels.native import (
    ADDRESS,
    HEADER_LENGTH,
    Step,
    allocate_region,
    compile_step,
    copy_region,
    count_elements,
    describe_array,
    gather_region,
    get_size,
    is_contiguous,
    keep_alive,
    map_array,
    map_contiguous,
)
from dspsim.kernels.vector import QUAD_PRODUCT, VECTOR_BYTES

_LENGTH = HEADER_LENGTH + 12
"""The descriptor length of a region with six axes."""


def convolve_tile(
    x: Array,
    w: Array,
    accumulators: Array,
    strides: Shape,
    dilations: Shape,
    accumulate: bool,
    x_zero: int = 0,
    w_zero: Array | None = None,
) -> None:
    """Write or add the valid convolution of ``x - x_zero`` and ``w - w_zero`` to ``accumulators``.

    ``x`` is batch, frames, rows, columns, groups, inputs, and may be larger than needed. ``w`` is
    groups, three axes of taps, inputs, channels. ``accumulators`` is batch, frames, rows, columns,
    groups, channels: a float type for float operands, int32 for 8-bit and int64 for 16-bit ones.
    ``w_zero`` broadcasts to groups, channels.
    """
    if not x.ndim == w.ndim == accumulators.ndim == 6:
        raise ValueError("the shapes do not match: x, w and accumulators must have 6 axes")
    if accumulators.dtype.kind == "f":
        x, w = (operand.astype(accumulators.dtype, copy=False) for operand in (x, w))
    dtypes, address = (x.dtype, w.dtype, accumulators.dtype), 0
    step = select_convolution(*dtypes, w.shape[4], w.shape[5], w_zero is not None)
    if w_zero is not None:
        w_zero = np.broadcast_to(w_zero, (w.shape[0], w.shape[5])).astype(np.int32, order="C")
        address = w_zero.ctypes.data
    scalars = list_convolution_scalars(strides, dilations, accumulate, x_zero, address, w.shape[5])
    regions = (*describe_array(x), *describe_array(w), *describe_array(accumulators))
    step(np.array((*regions, *scalars), np.int64))


def list_convolution_scalars[T](
    strides: Sequence[int],
    dilations: Sequence[int],
    accumulate: T | int,
    x_zero: int,
    w_zero_address: T | int,
    w_zero_pitch: int,
) -> list[T | int]:
    """The step's arguments after the regions of ``x``, ``w`` and the accumulators.

    The zero points are int32, ``w_zero_pitch`` to a group. An address of 0 means that all are 0.
    """
    copy_address = get_copy_address()
    return [*strides, *dilations, accumulate, x_zero, w_zero_address, w_zero_pitch, copy_address]


def select_convolution(
    x_dtype: np.dtype,
    w_dtype: np.dtype,
    accumulator_dtype: np.dtype,
    input_count: int,
    channel_count: int,
    has_weight_zero_points: bool,
) -> Step:
    """Return the step for tiles of up to ``input_count`` inputs and ``channel_count`` channels."""
    is_depthwise = (
        input_count == 1 and 2 * channel_count * accumulator_dtype.itemsize <= VECTOR_BYTES
    )
    is_symmetric = w_dtype == np.int8 and not has_weight_zero_points
    uses_quads = bool(QUAD_PRODUCT) and is_symmetric and x_dtype.itemsize == 1 and not is_depthwise
    return _compile_convolution(x_dtype, w_dtype, accumulator_dtype, is_depthwise, uses_quads)


@cache
def _compile_convolution(
    x_dtype: np.dtype,
    w_dtype: np.dtype,
    accumulator_dtype: np.dtype,
    is_depthwise: bool,
    uses_quads: bool,
) -> Step:
    is_integer = accumulator_dtype.kind == "i"
    expected_bytes = 4 * x_dtype.itemsize if is_integer else x_dtype.itemsize
    if w_dtype.itemsize > x_dtype.itemsize or accumulator_dtype.itemsize != expected_bytes:
        raise TypeError(
            f"the types {x_dtype} and {w_dtype} do not give {accumulator_dtype} accumulators"
        )
    # The dense kernel multiplies integers less their zero point, in a wider type.
    factor_dtype = np.dtype({1: "int16", 2: "float64"}.get(x_dtype.itemsize, x_dtype))
    # Quad products take uint8, so the zero point is subtracted from the sums instead.
    factor_dtype = np.dtype(np.uint8) if uses_quads else factor_dtype
    x_offset = 128 if x_dtype == np.int8 else 0
    factor_bytes, lanes = factor_dtype.itemsize, VECTOR_BYTES // accumulator_dtype.itemsize

    def convolve_regions(arguments: Array) -> None:
        x, w = arguments[:_LENGTH], arguments[_LENGTH : 2 * _LENGTH]
        target, scalars = arguments[2 * _LENGTH : 3 * _LENGTH], arguments[3 * _LENGTH :]
        strides = (scalars[0], scalars[1], scalars[2])
        dilations = (scalars[3], scalars[4], scalars[5])
        accumulate, x_zero, copy_address = scalars[6] > 0, scalars[7], scalars[10]
        groups, inputs, channels = get_size(w, 0), get_size(w, 4), get_size(w, 5)
        if get_size(x, 5) != inputs:
            raise ValueError("the shapes do not match: x and w differ in inputs")
        w_zero = _read_zero_points(scalars[8], scalars[9], groups, channels)
        if not is_contiguous(w, 0):
            w = gather_region(copy_address, w, w)
        is_in_place = is_contiguous(target, 0)
        result = target if is_in_place else allocate_region(target, expected_bytes)
        if accumulate and not is_in_place:
            copy_region(copy_address, result, target)
        weights, accumulators = _map_region(w, w_dtype), _map_region(result, accumulator_dtype)
        if not is_depthwise:
            if not is_contiguous(x, 0 if is_integer else 5):
                x = gather_region(copy_address, x, x)
            factors = allocate_region(x, factor_bytes) if is_integer else x
            if uses_quads:
                _subtract_zero_point(x, x_dtype, -x_offset, factors, factor_dtype)
                _add_zero_point_terms(weights, x_zero + x_offset, accumulators, accumulate)
                accumulate = True
            elif is_integer:
                _subtract_zero_point(x, x_dtype, x_zero, factors, factor_dtype)
            inputs_view = _map_region(factors, factor_dtype)
            convolve_dense(
                inputs_view, weights, accumulators, strides, dilations, accumulate, w_zero
            )
            keep_alive(factors)
        else:
            if channels > 1 or groups % lanes or not is_contiguous(x, 4):
                template = x.copy()
                template[HEADER_LENGTH + 5] = channels
                x = gather_region(copy_address, x, template)
            lanes_view = _map_region(x, x_dtype)
            convolve_depthwise(
                lanes_view, weights, accumulators, strides, dilations, accumulate, x_zero, w_zero
            )
        if not is_in_place:
            copy_region(copy_address, target, result)
        keep_alive(x, w, result)

    return compile_step(
        convolve_regions, x_dtype, w_dtype, accumulator_dtype, is_depthwise, uses_quads
    )


@compile_subroutine
def _map_region(region: Array, dtype: np.dtype) -> Array:
    a, b = region[HEADER_LENGTH:], region[HEADER_LENGTH + 6 :]
    shape, strides = (a[0], a[1], a[2], a[3], a[4], a[5]), (b[0], b[1], b[2], b[3], b[4], b[5])
    array: Array = map_array(region[ADDRESS], shape, strides, dtype)
    return array


@compile_subroutine
def _add_zero_point_terms(w: Array, x_zero: int, accumulators: Array, accumulate: bool) -> None:
    """Write or add ``-x_zero * sum(w)`` for each output. Both arrays are contiguous."""
    groups, channels = w.shape[0], w.shape[5]
    weights = map_contiguous(np.int64(w.ctypes.data), w.size, w.dtype)
    outputs = map_contiguous(
        np.int64(accumulators.ctypes.data), accumulators.size, accumulators.dtype
    )
    sums, group_size = np.zeros(groups * channels, np.int32), w.size // groups
    for start in range(0, w.size if x_zero else 0, channels):
        row, group_sums = weights[start:], sums[start // group_size * channels :]
        for channel in range(channels):
            group_sums[channel] += row[channel]
    for start in range(0, len(outputs), len(sums)):
        position = outputs[start:]
        for index in range(len(sums)):
            position[index] = (position[index] if accumulate else 0) - x_zero * sums[index]


@compile_subroutine
def _read_zero_points(address: int, pitch: int, groups: int, channels: int) -> Array:
    zero_points = np.zeros(groups * channels, np.int32)
    if address:
        table = map_array(address, (groups, channels), (4 * pitch, 4), zero_points.dtype)
        for group in range(groups):
            for channel in range(channels):
                zero_points[group * channels + channel] = table[group, channel]
    return zero_points


@compile_subroutine
def _subtract_zero_point(
    source: Array, source_dtype: np.dtype, zero: int, target: Array, dtype: np.dtype
) -> None:
    count = count_elements(source)
    values = map_contiguous(source[ADDRESS], count, source_dtype)
    differences = map_contiguous(target[ADDRESS], count, dtype)
    for index in range(count):
        differences[index] = values[index] - zero
