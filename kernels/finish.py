"""The common epilogue of a contraction in one pass: scale, bias, residual, clip and quantize."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from dspsim.ir.graph import Array
from dspsim.kernels.activations import NO_ACTIVATION, apply_activation, clip_vector
from dspsim.kernels.copy import get_copy_address
from dspsim.kernels.jit import compile_subroutine
from dspsim.kernels.native import (
    ADDRESS,
    ITEM_BYTES,
    RANK,
    Step,
    allocate_region,
    compile_step,
    copy_region,
    describe_array,
    gather_region,
    get_region_length,
    get_size,
    get_stride,
    is_contiguous,
    keep_alive,
    map_contiguous,
)
from dspsim.kernels.vector import (
    I32,
    I64,
    VECTOR_BYTES,
    Pointer,
    Value,
    VectorBuilder,
    define_intrinsic,
)

_LANES = VECTOR_BYTES // 4
_BYTE = np.dtype(np.uint8)
_FLOAT = ir.FloatType()


class EpilogueConstants(NamedTuple):
    """The scalar parameters of the epilogue. Scales and zero points apply to integers only."""

    low: float = -math.inf
    high: float = math.inf
    residual_scale: float = 1
    residual_zero: float = 0
    scale: float = 1
    zero: float = 0
    activation: int = NO_ACTIVATION
    """Applies to float accumulators, before the residual."""
    slope: float = 0
    offset: float = 0

    def to_array(self, output: np.dtype[np.generic]) -> Array:
        limits = np.finfo(np.float32) if output.kind == "f" else np.iinfo(output.name)
        return np.array((*self, limits.min, limits.max), np.float32)


def finish_accumulators(
    accumulators: Array,
    output: Array,
    constants: Array,
    multipliers: Array | None,
    bias: Array | None,
    residual: Array | None,
    table: Array | None = None,
) -> None:
    """Store ``clip(activation(accumulators * multipliers + bias) + residual)``, in float32.

    The operands have at least three axes, the last two being groups and channels, and broadcast
    to ``output``. An integer bias has the accumulators' scale. An integer output is rounded half
    to even, and saturates. ``output`` may be ``accumulators``. A ``table`` of 256 bytes then
    translates each byte of ``output``.
    """
    operands = (output, accumulators, multipliers, bias, residual)
    step = compile_finish(*[None if operand is None else operand.dtype for operand in operands])
    output_region = describe_array(output)
    arguments: list[int] = []
    for operand in operands:
        arguments += (
            output_region if operand is None or operand is output else describe_array(operand)
        )
    step(np.array(arguments + list_finish_scalars(constants, table), np.int64))


def list_finish_scalars(constants: Array, table: Array | None) -> list[int]:
    return [0 if table is None else table.ctypes.data, constants.ctypes.data, get_copy_address()]


@cache
def compile_finish(*dtypes: np.dtype | None) -> Step:
    """The step takes five regions, then ``list_finish_scalars``.

    ``dtypes`` and the regions are those of the output, accumulators, multipliers, bias and
    residual. An operand whose type is None is ignored.
    """
    output_dtype, accumulator_dtype, multiplier_dtype, bias_dtype, residual_dtype = dtypes
    float32, is_byte_output = np.dtype(np.float32), output_dtype in (np.int8, np.uint8)

    def finish_regions(arguments: Array) -> None:
        length, copy_address = get_region_length(arguments), arguments[-1]
        if len(arguments) != 5 * length + 3 or arguments[RANK] < 3:
            raise ValueError("the shapes do not match the output's")
        target, rank = arguments[:length], arguments[RANK]
        is_in_place = is_contiguous(target, rank - 2)
        output = target if is_in_place else allocate_region(target, target[ITEM_BYTES])
        accumulators = _make_rows_contiguous(copy_address, arguments[length:], target)
        multipliers = bias = residual = output
        if multiplier_dtype is not None:
            multipliers = _make_rows_contiguous(copy_address, arguments[2 * length :], target)
        if bias_dtype is not None:
            bias = _make_rows_contiguous(copy_address, arguments[3 * length :], target)
        if residual_dtype is not None:
            residual = _make_rows_contiguous(copy_address, arguments[4 * length :], target)
        regions = (output, accumulators, multipliers, bias, residual)
        rows, pitches = _list_row_addresses(regions)
        position_count = get_size(target, rank - 3)
        channel_count = get_size(target, rank - 2) * get_size(target, rank - 1)
        for row in range(rows.shape[1]):
            _finish_rows(
                (output_dtype, rows[0, row]),
                (accumulator_dtype, rows[1, row]),
                (multiplier_dtype, rows[2, row]),
                (bias_dtype, rows[3, row]),
                (residual_dtype, rows[4, row]),
                (float32, arguments[-2]),
                pitches,
                position_count,
                channel_count,
            )
            if is_byte_output and arguments[-3]:
                for position in range(position_count):
                    _translate_bytes(
                        rows[0, row] + position * pitches[0], channel_count, arguments[-3]
                    )
        if not is_in_place:
            copy_region(copy_address, target, output)
        keep_alive(output, accumulators, multipliers, bias, residual)

    return compile_step(finish_regions, *dtypes)


@compile_subroutine
def _make_rows_contiguous(copy_address: int, region: Array, output: Array) -> Array:
    """Return ``region``, or a copy in which groups and channels are dense and not broadcast."""
    rank, is_complete = output[RANK], True
    for axis in range(rank):
        if get_size(region, axis) != get_size(output, axis):
            if get_size(region, axis) != 1:
                raise ValueError("the shapes do not match the output's")
            is_complete &= axis < rank - 2
    if is_complete and is_contiguous(region, rank - 2):
        return region
    return gather_region(copy_address, region, output)


@compile_subroutine
def _translate_bytes(address: int, count: int, table_address: int) -> None:
    values, table = map_contiguous(address, count, _BYTE), map_contiguous(table_address, 256, _BYTE)
    for index in range(count):
        values[index] = table[values[index]]


@compile_subroutine
def _list_row_addresses(regions: tuple[Array, ...]) -> tuple[Array, Array]:
    """For each region, the address at each index of its outer axes, and its innermost pitch."""
    output, row_axis, row_count = regions[0], regions[0][RANK] - 3, 1
    for axis in range(row_axis):
        row_count *= get_size(output, axis)
    rows, pitches = np.empty((len(regions), row_count), np.int64), np.empty(len(regions), np.int64)
    for index in range(len(regions)):
        region, count = regions[index], 1
        rows[index, 0] = region[ADDRESS]
        pitches[index] = get_stride(region, row_axis) if get_size(region, row_axis) > 1 else 0
        for axis in range(row_axis - 1, -1, -1):
            stride = get_stride(region, axis) if get_size(region, axis) > 1 else 0
            for row in range(count, count * get_size(output, axis)):
                rows[index, row] = rows[index, row - count] + stride
            count *= get_size(output, axis)
    return rows, pitches


@define_intrinsic
def _finish_rows(
    vectors: VectorBuilder,
    output: Pointer,
    accumulators: Pointer,
    multipliers: Pointer | None,
    bias: Pointer | None,
    residual: Pointer | None,
    constants: Pointer,
    pitches: Pointer,
    position_count: Value,
    channels: Value,
) -> None:
    builder = vectors.builder
    fields = EpilogueConstants._fields
    low, high, residual_scale, residual_zero, scale, zero, _, slope, offset, lowest, highest = (
        vectors.splat_scalar(vectors.load_scalar(constants, i), _LANES)
        for i in range(len(fields) + 2)
    )
    activation = vectors.load_scalar(constants, fields.index("activation"))
    clip = partial(clip_vector, vectors)

    def finish_vector(operands: list[Any], channel: Value, count: Value | None) -> None:
        output, accumulators, multipliers, bias, residual = operands

        def load_vector(array: Pointer, element: Value = _FLOAT) -> Value:
            return vectors.convert_lanes(
                vectors.load_vector(vectors.index_pointer(array, channel), _LANES, count),
                element,
                array.signed,
            )

        values = load_vector(accumulators, accumulators.element)
        if bias and bias.integer:
            values = builder.add(values, load_vector(bias, accumulators.element))
        values = vectors.convert_lanes(values, _FLOAT)
        if multipliers:
            values = builder.fmul(values, load_vector(multipliers))
        if bias and not bias.integer:
            values = builder.fadd(values, load_vector(bias))
        if not accumulators.integer:
            values = apply_activation(vectors, values, activation, slope, offset)
        if residual:
            residual_values = load_vector(residual)
            if residual.integer:
                residual_values = builder.fmul(
                    builder.fsub(residual_values, residual_zero), residual_scale
                )
            values = builder.fadd(values, residual_values)
        values = clip(values, low, high)
        if output.integer:
            values = builder.fadd(vectors.round_lanes(builder.fdiv(values, scale)), zero)
            # No integer represents NaN, and converting one is undefined.
            values = builder.select(builder.fcmp_ordered(">", values, lowest), values, lowest)
            values = vectors.convert_lanes(
                vectors.convert_lanes(clip(values, lowest, highest), I32), output.element
            )
        vectors.store_vector(vectors.index_pointer(output, channel), values, count)

    starts = (output, accumulators, multipliers, bias, residual)
    steps = [vectors.load_scalar(pitches, index) for index in range(len(starts))]
    with vectors.emit_loop(I64(0), position_count) as position:
        operands = [
            start and vectors.offset_pointer(start, builder.mul(position, step))
            for start, step in zip(starts, steps)
        ]
        with vectors.emit_loop(I64(0), channels, _LANES) as channel:
            for count in vectors.branch_on_remainder(builder.sub(channels, channel), _LANES):
                finish_vector(operands, channel, count)
