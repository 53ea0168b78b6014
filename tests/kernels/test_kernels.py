import os
import platform
import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.kernels import Case, measure_case
from dspsim.kernels.conv import convolve_tile
from dspsim.kernels.copy import copy_array
from dspsim.kernels.finish import EpilogueConstants, finish_accumulators
from dspsim.kernels.pool import pool_windows

ONE = (1, 1, 1)
TYPES = [("f4", "f4", "f4"), ("i1", "i1", "i4"), ("u1", "u1", "i4"), ("u2", "i2", "i8")]


def generate_integers(rng, shape, dtype):
    """Integer values, so that float32 sums are exact too, at an unaligned address."""
    low, high = (-9, 9) if dtype == "f4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = rng.integers(low, high, int(np.prod(shape)) + 1, endpoint=True).astype(dtype)
    return values[1:].reshape(shape)


def extract_windows(x, outputs, window, strides, dilations):
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations)]
    slices = [slice(0, count * step, step) for count, step in zip(outputs, strides)]
    all_windows = sliding_window_view(x, spans, axis=(1, 2, 3))
    return all_windows[:, *slices, ..., *(slice(None, None, step) for step in dilations)]


def check_convolution(
    rng, types, groups, inputs, channels, outputs, window, strides=ONE, dilations=ONE
):
    axes = zip(outputs, strides, window, dilations)
    spatial_shape = [(n - 1) * s + (k - 1) * d + 1 + rng.integers(2) for n, s, k, d in axes]
    batch, accumulate = int(rng.integers(1, 3)), bool(rng.integers(2))
    x = generate_integers(rng, (batch, *spatial_shape, groups, inputs), types[0])
    w = generate_integers(rng, (groups, *window, inputs, channels), types[1])
    zero_points = {"x_zero": 0, "w_zero": np.zeros((groups, channels), int)}
    if types[0] != "f4":
        zero_points["x_zero"] = int(generate_integers(rng, (), types[0]))
        zero_points["w_zero"] = generate_integers(rng, (groups, channels), types[1])
    shape = (batch, *outputs, groups, channels)
    memory = np.full(np.prod(shape) + 200, 7, types[2])
    accumulators = memory[100:-100].reshape(shape)

    is_symmetric = types[1] == "i1" and rng.random() < 0.7
    zero_points["w_zero"] *= not is_symmetric
    w_zero = None if is_symmetric else zero_points["w_zero"]

    convolve_tile(x, w, accumulators, strides, dilations, accumulate, zero_points["x_zero"], w_zero)

    input_windows = extract_windows(
        x.astype(int) - zero_points["x_zero"], outputs, window, strides, dilations
    )
    centered_weights = w.astype(int) - zero_points["w_zero"][:, None, None, None, None]
    expected = (
        np.einsum("ndhwgcxyz,gxyzck->ndhwgk", input_windows, centered_weights) + 7 * accumulate
    )
    np.testing.assert_array_equal(accumulators, expected)
    assert (memory[:100] == 7).all() and (memory[-100:] == 7).all()


def check_random(types, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        depthwise = rng.random() < 0.4
        groups = rng.choice([1, 2, 5, 16, 24, 80, 96] if depthwise else [1, 1, 1, 3])
        inputs = 1 if depthwise else rng.choice([1, 2, 3, 9, 32])
        channels = rng.choice([1, 1, 1, 2, 3] if depthwise else [1, 4, 8, 16, 24, 48, 64, 87])
        outputs = rng.integers(1, [3, 5, 17])
        window = rng.choice([1, 2, 3, 3, 3, 5], 3) if depthwise else rng.integers(1, 4, 3)
        strides, dilations = (tuple(rng.choice([1, 1, 1, 2, 2, 3], 3).tolist()) for _ in range(2))
        check_convolution(rng, types, groups, inputs, channels, outputs, window, strides, dilations)


@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_random_convolutions_are_exact(types):
    check_random(types, 120)


@pytest.mark.parametrize("types", TYPES, ids="-".join)
@pytest.mark.parametrize(("positions", "inputs", "channels"), [(1, 301, 487), (70, 333, 20)])
def test_sums_longer_than_a_panel_are_exact(types, positions, inputs, channels):
    check_convolution(
        np.random.default_rng(1), types, 1, inputs, channels, (1, 1, positions), (1, 3, 3)
    )


@pytest.mark.parametrize(("groups", "inputs"), [(1, 301), (16, 1)])
def test_the_largest_8_bit_products_do_not_saturate(groups, inputs):
    x = np.full((1, 1, 3, 3, groups, inputs), 255, "u1")
    w = np.zeros((groups, 1, 3, 3, inputs, 1), "u1")
    accumulators = np.empty((1, 1, 1, 1, groups, 1), "i4")
    convolve_tile(x, w, accumulators, ONE, ONE, False, 0, np.array(255))
    assert (accumulators == -255 * 255 * 9 * inputs).all()


def test_slices_are_read_and_written_in_place():
    x, w = np.ones((1, 1, 1, 3, 1, 8), "f4"), np.ones((1, 1, 1, 1, 8, 6), "f4")
    accumulators = np.ones((1, 1, 1, 3, 1, 4), "f4")
    convolve_tile(x[..., :5], w[..., :5, :2], accumulators[..., ::2], ONE, ONE, True)
    assert accumulators.reshape(3, 4).tolist() == [[6, 1, 6, 1]] * 3


@pytest.mark.parametrize(("groups", "inputs"), [(1, 3), (3, 1)])
def test_a_nan_reaches_only_the_outputs_that_read_it(groups, inputs):
    x, w = np.ones((1, 1, 1, 9, groups, inputs), "f4"), np.ones((groups, 1, 1, 1, inputs, 1), "f4")
    accumulators = np.full((1, 1, 1, 9, groups, 1), np.nan, "f4")
    x[0, 0, 0, 4, 0, 0] = np.nan
    convolve_tile(x, w, accumulators, ONE, ONE, False)
    assert np.flatnonzero(np.isnan(accumulators)).tolist() == [4 * groups]


def test_mismatched_operands_raise_an_error():
    x, w = np.ones((1, 1, 3, 3, 1, 2), "f4"), np.ones((1, 1, 3, 3, 2, 4), "f4")
    with pytest.raises(ValueError, match="shapes"):
        convolve_tile(x, w, np.empty((1, 1, 1, 2, 1, 4), "f4"), ONE, ONE, False)
    with pytest.raises(TypeError, match="types"):
        convolve_tile(x, w, np.empty((1, 1, 1, 1, 1, 4), "i4"), ONE, ONE, False)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_benchmark_agrees_with_onnxruntime(dtype):
    # measure_case() raises if dspsim's outputs differ from onnxruntime's.
    assert measure_case(Case("3D", 3, 20, (4, 6, 6), stride=2), dtype, 1).macs == 18 * 20 * 81
    assert measure_case(Case("depthwise", 24, 24, (5, 5), groups=24), dtype, 1).macs == 25 * 24 * 9


@pytest.mark.parametrize("x_dtype", ["i1", "u1"])
def test_quad_products_are_exact(monkeypatch, x_dtype):
    """On a host without VNNI, portable instructions stand in for the dot product."""
    monkeypatch.setattr("dspsim.kernels.conv.QUAD_PRODUCT", "enabled")
    check_random((x_dtype, "i1", "i4"), 60)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs LLVM's x86 back end")
@pytest.mark.parametrize("features", ["+avx2,+avxvnni", "+avx2,+avx512f,+avx512bw,+avx512vnni"])
def test_a_vnni_host_gets_the_dot_product_instruction(features):
    """The code is only compiled, so any x86 host can run this test."""
    script = """
import numba
from dspsim.kernels.vector import VECTOR_BYTES, define_intrinsic

@define_intrinsic
def add_products(v, unsigned, signed, total):
    operands = (v.load_vector(each, VECTOR_BYTES // 4) for each in (unsigned, signed, total))
    v.store_vector(total, v.add_quad_products(*operands))

function = numba.njit("(i4[::1], i4[::1], i4[::1])")(lambda a, b, c: add_products(a, b, c))
assert "vpdpbusd" in function.inspect_asm(function.signatures[0])
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_host_with_narrow_vectors_and_no_dot_product_is_exact():
    script = f"import {__name__} as t; t.check_random(t.TYPES[1], 40)"
    environment = {
        **os.environ,
        "NUMBA_CPU_NAME": "generic",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(
    ("dtype", "result", "maximum"),
    [
        ("f4", "f4", True),
        ("f4", "f4", False),
        ("u1", "u1", True),
        ("i1", "i1", True),
        ("i1", "i4", False),
    ],
)
def test_random_pooling_is_exact(dtype, result, maximum):
    rng = np.random.default_rng(0)
    for _ in range(30):
        outputs, window, strides, dilations = map(tuple, rng.integers(1, 4, (4, 3)).tolist())
        x = generate_integers(rng, (2, 13, 13, 13, rng.choice([1, 3, 16, 37])), dtype)
        if dtype == "f4":
            x[rng.random(x.shape) < 0.02] = np.nan
        out = np.empty((2, x.shape[4], *outputs), result).transpose(0, 2, 3, 4, 1)
        pool_windows(x, out, window, strides, dilations, maximum)
        reduce = np.max if maximum else np.sum
        expected = reduce(extract_windows(x, outputs, window, strides, dilations), axis=(5, 6, 7))
        np.testing.assert_array_equal(out, expected)


def make_strided_view(rng, shape, dtype, order):
    """An array, and a view of it with gaps whose axes lie in the given order."""
    steps = rng.choice([1, 1, 1, 1, 1, 1, 2, -1], len(shape))
    sizes = np.array(shape) * abs(steps) + rng.choice([0, 0, 3], len(shape))
    memory = generate_integers(rng, sizes[order], dtype)
    view = memory.transpose(np.argsort(order))[*(slice(None, None, step) for step in steps)]
    return memory, view[*map(slice, shape)]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_random_copies_match_numpy_and_stay_in_bounds(dtype):
    rng = np.random.default_rng(0)
    for seed in range(150):
        shape = rng.choice([1, 2, 3, 8, 9, 27, 70, 600], rng.integers(1, 6)).tolist()
        while np.prod(shape) > 40_000:
            shape.pop()
        order = rng.permutation(len(shape))
        _, source = make_strided_view(
            rng, shape, dtype, order if seed % 2 else rng.permutation(order)
        )
        source.flags.writeable = False
        (memory, target), (expected, expected_target) = (
            make_strided_view(np.random.default_rng(seed), shape, dtype, order) for _ in range(2)
        )
        copy_array(target, source)
        expected_target[...] = source
        np.testing.assert_array_equal(memory, expected)


def make_row(values, dtype, repeats=7):
    return np.tile(np.array(values, dtype), repeats).reshape(1, 1, -1)


def test_the_float_epilogue_runs_in_place_and_propagates_nan():
    accumulators = np.tile(make_row([-3, 1, 9, np.nan, 2], "f4"), (2, 1, 1))
    residual = np.concatenate([make_row([0] * 5, "f4"), make_row([4] * 5, "f4")])
    constants = EpilogueConstants(low=0, high=6).to_array(accumulators.dtype)
    finish_accumulators(
        accumulators, accumulators, constants, None, make_row([1, 0.5, 0, 0, -3], "f4"), residual
    )
    expected = [
        make_row([0, 1.5, 6, np.nan, 0], "f4")[0],
        make_row([2, 5.5, 6, np.nan, 3], "f4")[0],
    ]
    np.testing.assert_array_equal(accumulators, expected)


def test_the_integer_epilogue_rounds_half_to_even_and_saturates():
    accumulators = make_row([0, 4, 8, 4000, -4000], "i4")
    output = make_row([0] * 10, "u1")[..., ::2]
    constants = EpilogueConstants(residual_scale=2, residual_zero=-5, scale=2, zero=100)
    multipliers = make_row([0.5] * 5, "f4")
    bias = make_row([2] * 5, "i4")
    residual = make_row([-4] * 5, "i1")
    finish_accumulators(
        accumulators, output, constants.to_array(output.dtype), multipliers, bias, residual
    )
    # ((sum + 2) / 2 + 2) / 2 is 1.5, 2.5 and 3.5.
    np.testing.assert_array_equal(output, make_row([102, 102, 104, 255, 0], "u1"))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_weights_are_laid_out_in_any_order(dtype, order):
    weights = generate_integers(np.random.default_rng(0), (21, 99, 27), dtype)[1:, 2:].transpose(
        order
    )
    tile = np.zeros(weights.shape, dtype)
    copy_array(tile, weights)
    np.testing.assert_array_equal(tile, weights)
