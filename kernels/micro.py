"""The micro-kernel: a block of positions by channels, whose sums stay in vector registers.

The type of the sums decides the arithmetic. Floats stay floats. For int32, operands less their zero
points fit 16 bits, and each lane multiplies two pairs at once; inputs of uint8 make that four
products with int8 weights. For int64 they are float64, which is
exact for sums of up to 2**19 products.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from dspsim.kernels.vector import (
    I32,
    I64,
    REGISTERS,
    VECTOR_BYTES,
    Pointer,
    Value,
    VectorBuilder,
    define_intrinsic,
)

MAX_VECTOR_COUNT = REGISTERS // 8
"""Across the channels of one block."""
# Three quarters of the registers hold sums. Each position also takes an address register.
_MAX_ACCUMULATORS, _MAX_POSITIONS = REGISTERS * 3 // 4, 8
SLIDE_COLUMNS, SLIDE_TAPS = 7, 3


def _count_lanes(accumulators: Pointer) -> int:
    return VECTOR_BYTES // (8 if accumulators.element in (I64, ir.DoubleType()) else 4)


def _get_lane_type(accumulators: Pointer) -> Any:
    """The type of one lane during the multiplications."""
    return ir.DoubleType() if accumulators.element == I64 else accumulators.element


def _subtract_zero_points(
    vectors: VectorBuilder, values: Value, signed: bool, zeros: Value
) -> Value:
    if not isinstance(values.type.element, ir.IntType):
        return values
    return vectors.builder.sub(vectors.convert_lanes(values, I32, signed), zeros)


def _mask_low_halves(vectors: VectorBuilder, values: Value) -> Value:
    return (
        vectors.builder.and_(values, values.type(0xFFFF)) if values.type.element == I32 else values
    )


def _load_weights(vectors: VectorBuilder, w: Pointer) -> Value:
    return _mask_low_halves(
        vectors, vectors.convert_lanes(vectors.load_vector(w, _count_lanes(w)), _get_lane_type(w))
    )


def _load_inputs(vectors: VectorBuilder, x: Pointer, zero: Value, accumulators: Pointer) -> Value:
    zeros = vectors.splat_scalar(vectors.builder.trunc(zero, I32), _count_lanes(accumulators))
    return vectors.convert_lanes(
        _subtract_zero_points(
            vectors, vectors.load_vector(x, _count_lanes(accumulators)), x.signed, zeros
        ),
        _get_lane_type(accumulators),
    )


@define_intrinsic
def pack_vector(
    vectors: VectorBuilder,
    panel: Pointer,
    x: Pointer,
    w: Pointer,
    w_pitch: Value,
    row_count: Value,
    zeros: Pointer,
    remaining: Value,
) -> None:
    """Prepare a vector of the ``remaining`` weights of a row.

    A lane of int32 interleaves as many rows as it holds elements of ``x``. Those beyond
    ``row_count`` are zero.
    """
    builder, lanes = vectors.builder, _count_lanes(panel)
    bits = x.element.width if panel.element == I32 else 32

    for count in vectors.branch_on_remainder(remaining, lanes):
        zero_points, packed = vectors.load_vector(zeros, lanes, count), None
        for index in range(32 // bits):
            exists = builder.icmp_signed(">", row_count, I64(index))
            row = vectors.offset_pointer(
                w, builder.select(exists, builder.mul(w_pitch, I64(index)), I64(0))
            )
            values = _subtract_zero_points(
                vectors, vectors.load_vector(row, lanes, count), w.signed, zero_points
            )
            if bits < 32:
                kind = values.type
                values = builder.shl(builder.and_(values, kind(2**bits - 1)), kind(index * bits))
                values = builder.or_(
                    packed or kind(None), builder.select(exists, values, kind(None))
                )
            packed = values
        vectors.store_vector(panel, vectors.convert_lanes(packed, _get_lane_type(panel)))


def _accumulate_block(
    vectors: VectorBuilder,
    rows: list[Pointer],
    vector_count: int,
    steps: Pointer,
    depth: Value,
    w: Pointer,
    w_pitch: Value,
    accumulators: Pointer,
    x_zero: Value | None,
) -> list[list[Value]]:
    """Sum the products of every step, and return the variable of each accumulator vector."""
    builder = vectors.builder
    lanes = _count_lanes(accumulators)
    lane_type = _get_lane_type(accumulators)
    zero_vector = ir.VectorType(lane_type, lanes)(None)
    totals = [
        [cgutils.alloca_once_value(builder, zero_vector) for _ in range(vector_count)] for _ in rows
    ]
    is_quad = x_zero is None and rows[0].element == ir.IntType(8)
    multiply_add = vectors.add_quad_products if is_quad else vectors.multiply_add
    with vectors.emit_loop(I64(0), depth) as index:
        step = vectors.load_scalar(steps, index)
        line = vectors.offset_pointer(w, builder.mul(index, w_pitch))
        lines = [vectors.offset_pointer(line, i * VECTOR_BYTES) for i in range(vector_count)]
        if x_zero:
            weights = [_load_weights(vectors, line) for line in lines]
        else:
            weights = [
                vectors.load_vector(line._replace(element=lane_type), lanes) for line in lines
            ]
        for row, variables in zip(rows, totals):
            x = vectors.offset_pointer(row, step)
            for i, (weight, variable) in enumerate(zip(weights, variables)):
                if x_zero:
                    inputs = _load_inputs(
                        vectors, vectors.index_pointer(x, i * lanes), x_zero, accumulators
                    )
                elif i == 0:
                    inputs = vectors.splat_scalar(
                        vectors.load_scalar(x._replace(element=lane_type)), lanes
                    )
                builder.store(multiply_add(inputs, weight, builder.load(variable)), variable)
    return totals


def _store_block(
    vectors: VectorBuilder,
    totals: list[list[Value]],
    accumulators: Pointer,
    pitch: Value,
    width: Value,
    add: Value,
) -> None:
    """Write a block's sums, or add them to those in memory."""
    builder, lanes, vector_count = vectors.builder, _count_lanes(accumulators), len(totals[0])
    inner: list[tuple[Pointer, Value]] = []
    last: list[tuple[Pointer, Value]] = []
    for row, variables in enumerate(totals):
        line = vectors.offset_pointer(accumulators, builder.mul(I64(row), pitch))
        for i, variable in enumerate(variables):
            value = vectors.convert_lanes(builder.load(variable), accumulators.element)
            entry = (
                vectors.offset_pointer(line, i * VECTOR_BYTES),
                cgutils.alloca_once_value(builder, value),
            )
            (last if i == vector_count - 1 else inner).append(entry)

    def write_vectors(entries: list[tuple[Pointer, Value]], count: Value | None) -> None:
        with builder.if_then(add):
            for target, variable in entries:
                builder.store(
                    vectors.add_vectors(
                        builder.load(variable), vectors.load_vector(target, lanes, count)
                    ),
                    variable,
                )
        for target, variable in entries:
            vectors.store_vector(target, builder.load(variable), count)

    write_vectors(inner, None)
    for count in vectors.branch_on_remainder(
        builder.sub(width, I64((vector_count - 1) * lanes)), lanes
    ):
        write_vectors(last, count)


@define_intrinsic
def compute_blocks(
    vectors: VectorBuilder,
    x: Pointer,
    positions: Pointer,
    count: Value,
    steps: Pointer,
    depth: Value,
    w: Pointer,
    w_pitch: Value,
    accumulators: Pointer,
    accumulator_pitch: Value,
    width: Value,
    add: Value,
    x_zero: Value | None = None,
) -> None:
    """Compute ``width`` channels of ``count`` positions, block by block.

    A step multiplies a line of ``w`` by the input at ``positions[i] + steps[j]``. With an
    ``x_zero`` that is a line of inputs, one for each channel, and neither operand is packed.
    """
    builder, lanes = vectors.builder, _count_lanes(accumulators)
    completed_count = cgutils.alloca_once_value(builder, I64(0))
    required_count = builder.udiv(builder.add(width, I64(lanes - 1)), I64(lanes))
    for vector_count in range(1, MAX_VECTOR_COUNT + 1):
        max_height = (
            min(_MAX_POSITIONS, _MAX_ACCUMULATORS // vector_count)
            if x_zero is None
            else 8 // min(vector_count, 2)
        )
        with builder.if_then(builder.icmp_signed("==", required_count, I64(vector_count))):
            for height in [max_height, *(h for h in (4, 2, 1) if h < max_height)]:
                stop = builder.sub(count, I64(height - 1))
                with vectors.emit_loop(builder.load(completed_count), stop, height) as first:
                    indices = [builder.add(first, I64(row)) for row in range(height + 1)]
                    rows = [
                        vectors.offset_pointer(x, vectors.load_scalar(positions, index))
                        for index in indices[:-1]
                    ]
                    totals = _accumulate_block(
                        vectors, rows, vector_count, steps, depth, w, w_pitch, accumulators, x_zero
                    )
                    target = vectors.offset_pointer(
                        accumulators, builder.mul(first, accumulator_pitch)
                    )
                    _store_block(vectors, totals, target, accumulator_pitch, width, add)
                    builder.store(indices[-1], completed_count)


@define_intrinsic
def compute_sliding_block(
    vectors: VectorBuilder,
    x: Pointer,
    x_pitch: Value,
    steps: Pointer,
    depth: Value,
    w: Pointer,
    w_pitch: Value,
    accumulators: Pointer,
    accumulator_pitch: Value,
    x_zero: Value,
) -> None:
    """A depthwise block of neighbouring columns, which loads an input once for a row of taps."""
    builder = vectors.builder
    zero_vector = ir.VectorType(_get_lane_type(accumulators), _count_lanes(accumulators))(None)
    totals = [cgutils.alloca_once_value(builder, zero_vector) for _ in range(SLIDE_COLUMNS)]
    with vectors.emit_loop(I64(0), depth, SLIDE_TAPS) as first:
        taps = (builder.add(first, I64(tap)) for tap in range(SLIDE_TAPS))
        weights = [
            _load_weights(vectors, vectors.offset_pointer(w, builder.mul(tap, w_pitch)))
            for tap in taps
        ]
        source = vectors.offset_pointer(x, vectors.load_scalar(steps, first))
        for column in range(SLIDE_COLUMNS + SLIDE_TAPS - 1):
            inputs = _load_inputs(vectors, source, x_zero, accumulators)
            source = vectors.offset_pointer(source, x_pitch)
            for tap, weight in enumerate(weights):
                if 0 <= column - tap < SLIDE_COLUMNS:
                    variable = totals[column - tap]
                    builder.store(
                        vectors.multiply_add(inputs, weight, builder.load(variable)), variable
                    )
    for variable in totals:
        vectors.store_vector(
            accumulators, vectors.convert_lanes(builder.load(variable), accumulators.element)
        )
        accumulators = vectors.offset_pointer(accumulators, accumulator_pitch)
