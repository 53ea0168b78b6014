"""The convolution over non-zeros, against sums written out in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspsim.codec.decode import decode_sparse_tile
from dspsim.codec.encode import encode_weights
from dspsim.kernels.sparse import SparseTile, convolve_sparse

TYPES = [("f4", "f4", "f4"), ("i1", "i1", "i4"), ("u1", "u1", "i4"), ("i2", "i2", "i8")]


def make_sparse_tile(w):
    coded, (g, *_, c, k) = encode_weights(w), w.shape
    buffer = np.empty(coded.compute_sparse_bytes(coded.nonzeros, g * k), np.uint8)
    decode_sparse_tile(
        coded.get_tables(), coded.get_tile_stream((0, g), (0, c), (0, k)), w.shape, w.dtype, buffer
    )
    return SparseTile(buffer, w.shape, w.dtype)


def convolve_reference(x, w, spatial_shape, strides, dilations):
    total = 0
    for tap in np.ndindex(w.shape[1:4]):
        axes = zip(tap, dilations, strides, spatial_shape)
        part = x[:, *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)]
        total = total + np.einsum("ndhwgc,gck->ndhwgk", part, w[:, *tap])
    return total


def draw_triples(*limits):
    return st.tuples(*(st.integers(1, limit) for limit in limits))


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    st.sampled_from(TYPES),
    st.tuples(
        draw_triples(2, 9, 20), draw_triples(3, 3, 3), draw_triples(2, 3, 4), draw_triples(2, 2, 2)
    ),
    st.tuples(st.integers(1, 2), draw_triples(3, 11, 11)),
    st.tuples(st.booleans(), st.booleans(), st.sampled_from([0, 0.2, 1])),
)
def test_sparse_convolution_equals_the_dense_sum(types, geometry, sizes, choices):
    (spatial_shape, taps, strides, dilations), (batch, (g, c, k)) = geometry, sizes
    (accumulate, has_zero_points, density), rng = choices, np.random.default_rng(0)

    def generate_integers(shape, dtype):
        low, high = (-50, 50) if dtype == "f4" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return rng.integers(low, high, shape, endpoint=True).astype(dtype)

    input_shape = ((n - 1) * s + (t - 1) * d + 1 for n, t, s, d in zip(*geometry))
    x = generate_integers((batch, *input_shape, g, c), types[0])
    w = generate_integers((g, *taps, c, k), types[1])
    has_zero_points = has_zero_points and types[0] != "f4"
    x_zero, w_zero = 3 * has_zero_points, generate_integers((g, k), types[1]) * has_zero_points
    zero_points = w_zero[:, None, None, None, None, :]
    w = np.where(rng.random(w.shape) < density, w, zero_points)
    accumulators = np.full((batch, *spatial_shape, g, k), 7, types[2])
    zeros = (x_zero, w_zero if has_zero_points else None)
    convolve_sparse(
        x, make_sparse_tile(w - zero_points), accumulators, strides, dilations, accumulate, *zeros
    )
    expected = convolve_reference(
        x.astype(int) - x_zero, w.astype(int) - zero_points, spatial_shape, strides, dilations
    )
    np.testing.assert_array_equal(accumulators, expected + 7 * accumulate)


def test_cores_can_share_a_tile_by_group_and_output():
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, (1, 1, 5, 5, 3, 4)).astype("f")
    w = rng.integers(-1, 2, (3, 1, 3, 3, 4, 10)).astype("f")
    tile, accumulators, ones = make_sparse_tile(w), np.zeros((1, 1, 3, 3, 3, 10), "f"), (1, 1, 1)
    part = tile[1:3, :, :, :, 0:4, 3:8]
    assert part.shape == (2, 1, 3, 3, 4, 5)
    convolve_sparse(x[..., 1:3, :], part, accumulators[..., 1:3, 3:8], ones, ones, False)
    expected = np.zeros_like(accumulators)
    expected[..., 1:3, 3:8] = convolve_reference(x, w, (1, 3, 3), ones, ones)[..., 1:3, 3:8]
    np.testing.assert_array_equal(accumulators, expected)
    with pytest.raises(IndexError):
        tile[:, :, :, :, 1:]


def test_lists_do_not_overrun_their_buffer():
    w = np.ones((1, 1, 1, 1, 8, 1), "f")
    coded = encode_weights(w)
    buffer = np.empty(coded.compute_sparse_bytes(8, 1) - 1, np.uint8)
    with pytest.raises(TypeError, match="too small"):
        decode_sparse_tile(
            coded.get_tables(),
            coded.get_tile_stream((0, 1), (0, 8), (0, 1)),
            w.shape,
            w.dtype,
            buffer,
        )
