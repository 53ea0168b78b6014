"""Epilogues as data: traced formulas against NumPy, and the compiled pass against the formula."""

import numpy as np
import pytest

from dspsim.ir.graph import Quantization
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.epilogue import bind_epilogue
from dspsim.kernels.fused_epilogue import bind_contraction_epilogue, match_epilogue
from dspsim.ops.expression import (
    linearize_epilogue,
    load_input,
    load_result,
    look_up,
    quantize_expression,
)

FLOAT32, INT8, INT32 = map(np.dtype, ("f4", "i1", "i4"))
SHAPE = (1, 1, 3, 5, 1, 11)


def run_epilogue(bind, operations, result, inputs):
    output = np.zeros(result.shape, operations[-1].dtype)
    bind(operations)(KernelArguments((), inputs, output, result, True, True), result)
    return output


def make_quantization(scale, zero_point):
    return Quantization(np.array(scale, FLOAT32), np.array(zero_point, INT8))


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: np.where(a > b, a * 0.1, np.square(b)),
        lambda a, b: np.clip(a, 0, 6) / (1 + np.abs(b)),
        lambda a, b: np.logical_xor(a >= b, a != 0),
        lambda a, b: a.astype(np.int32) // 3 + 1.5,
    ],
)
def test_a_traced_formula_has_numpy_s_values_and_type(formula):
    a, b = np.random.default_rng(0).normal(0, 5, (2, 40)).astype(FLOAT32)
    value, expected = formula(load_result(FLOAT32), load_input(0, FLOAT32)), formula(a, b)
    assert value.dtype == expected.dtype
    actual = run_epilogue(bind_epilogue, linearize_epilogue(value, value.dtype), a, [b])
    np.testing.assert_array_equal(actual, expected)


def test_equal_formulas_give_equal_operations_without_duplicates():
    first, second = (
        linearize_epilogue(np.exp(x) + np.exp(x), FLOAT32) for x in map(load_result, [FLOAT32] * 2)
    )
    assert first == second and hash(first) == hash(second)
    assert [operation.name for operation in first] == ["result", "exp", "add", "store"]


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("residual_shape", [SHAPE, (1, 1, 3, 1, 1, 1)])
@pytest.mark.parametrize("clips", [[], [(0, 6), (-1, 4)], [(5, 6), (-3, 2)]])
def test_the_compiled_epilogue_is_bit_exact(has_table, residual_shape, clips):
    rng, quant = np.random.default_rng(0), make_quantization(0.07, -5)
    residual_quant, table = make_quantization(0.03, 9), rng.integers(-128, 128, 256)
    accumulators = rng.integers(-900, 900, SHAPE, INT32)
    bias = rng.integers(-99, 99, (1, 1, 1, 1, 1, 11), INT32)
    multipliers = rng.uniform(0.005, 0.02, bias.shape).astype(FLOAT32)
    residual = rng.integers(-128, 128, residual_shape, INT8)

    def apply_formula(accumulators, bias, multipliers, real_residual):
        value = (accumulators + bias).astype(FLOAT32) * multipliers + real_residual
        for low, high in clips:
            value = np.clip(value, low, high)
        return value

    loads = load_input(0, INT32), load_input(1, FLOAT32), load_input(2, INT8, residual_quant)
    value = quantize_expression(apply_formula(load_result(INT32), *loads), INT8, quant)
    real = apply_formula(accumulators, bias, multipliers, residual_quant.dequantize(residual))
    expected = np.clip(np.rint(real / np.float32(0.07)) - 5, -128, 127).astype(int)
    if has_table:
        value = look_up(table.tolist(), value.astype(INT32) + 128, INT8)
        expected = table[expected + 128]
    operations, inputs = linearize_epilogue(value, INT8), [bias, multipliers, residual]
    assert (match_epilogue(operations).table is not None) == has_table
    for bind in (bind_contraction_epilogue, bind_epilogue):
        np.testing.assert_array_equal(
            run_epilogue(bind, operations, accumulators, inputs), expected
        )


@pytest.mark.parametrize(
    ("activation", "is_compiled"),
    [
        (lambda x: x * (1 / (1 + np.exp(-x))), True),
        (lambda x: np.clip(x * 0.2 + 0.5, 0, 1) * x, True),
        (lambda x: x * (2 / (1 + np.exp(-x))), False),
        (lambda x: x * (1 / (1 + np.exp(-(x * 2)))), False),
    ],
)
def test_float_activations_equal_their_float64_formulas(activation, is_compiled):
    accumulators = np.linspace(-40, 40, np.prod(SHAPE), dtype=FLOAT32).reshape(SHAPE)
    accumulators.flat[:3] = np.nan, 1e30, -200
    bias = np.ones((1, 1, 1, 1, 1, 11), FLOAT32)
    value = activation(load_result(FLOAT32) + load_input(0, FLOAT32))
    operations = linearize_epilogue(value, FLOAT32)
    assert (match_epilogue(operations) is not None) == is_compiled
    with np.errstate(over="ignore"):
        actual = run_epilogue(bind_contraction_epilogue, operations, accumulators, [bias])
        expected = activation((accumulators + bias).astype(float))
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-30)
