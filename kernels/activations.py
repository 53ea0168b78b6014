"""SiLU and HardSwish on vectors of float32, for the compiled epilogue."""

import math

from dspsim.kernels.vector import I32, Value, VectorBuilder

NO_ACTIVATION, SILU, HARD_SWISH = range(3)

_LN2_HIGH = 355 / 512
"""Its product with an exponent is exact in float32."""
_MAX_EXPONENT = 87.0
_TAYLOR_DEGREE = 7
"""Within ln(2) / 2 of 0, the next term is below float32's rounding error."""


def clip_vector(vectors: VectorBuilder, values: Value, low: Value, high: Value) -> Value:
    """Propagates NaN."""
    values = vectors.builder.select(vectors.builder.fcmp_ordered("<", values, low), low, values)
    return vectors.builder.select(vectors.builder.fcmp_ordered(">", values, high), high, values)


def _compute_exponential(vectors: VectorBuilder, x: Value) -> Value:
    """Saturates before float32 would overflow or become subnormal. NaN gives the lowest value."""
    builder, constant = vectors.builder, x.type
    low, high = constant(-_MAX_EXPONENT), constant(_MAX_EXPONENT)
    x = clip_vector(vectors, builder.select(builder.fcmp_ordered(">", x, low), x, low), low, high)
    exponent = vectors.round_lanes(builder.fmul(x, constant(1 / math.log(2))))
    for part in (_LN2_HIGH, math.log(2) - _LN2_HIGH):
        x = vectors.multiply_add(exponent, constant(-part), x)
    series = constant(1 / math.factorial(_TAYLOR_DEGREE))
    for degree in reversed(range(_TAYLOR_DEGREE)):
        series = vectors.multiply_add(series, x, constant(1 / math.factorial(degree)))
    integers = vectors.convert_lanes(exponent, I32)
    bits = builder.shl(builder.add(integers, integers.type(127)), integers.type(23))
    return builder.fmul(series, builder.bitcast(bits, x.type))


def apply_activation(
    vectors: VectorBuilder, x: Value, activation: Value, slope: Value, offset: Value
) -> Value:
    """``activation`` is a float scalar. HardSwish is ``x * clip(x * slope + offset, 0, 1)``."""
    builder, zero, one = vectors.builder, x.type(0.0), x.type(1.0)
    results = [(x, builder.block)]
    with builder.if_then(builder.fcmp_ordered("!=", activation, activation.type(NO_ACTIVATION))):
        is_silu = builder.fcmp_ordered("==", activation, activation.type(SILU))
        with builder.if_else(is_silu) as (silu_branch, hard_swish_branch):
            with silu_branch:
                denominator = builder.fadd(one, _compute_exponential(vectors, builder.fneg(x)))
                gates = [(builder.fdiv(one, denominator), builder.block)]
            with hard_swish_branch:
                line = builder.fadd(builder.fmul(x, slope), offset)
                gates.append((clip_vector(vectors, line, zero, one), builder.block))
        results.append((builder.fmul(x, _merge_branches(vectors, gates)), builder.block))
    return _merge_branches(vectors, results)


def _merge_branches(vectors: VectorBuilder, incoming: list[tuple[Value, Value]]) -> Value:
    phi = vectors.builder.phi(incoming[0][0].type)
    for value, block in incoming:
        phi.add_incoming(value, block)
    return phi
