"""Coded blocks: round trips, sizes, and corrupt bytes."""

import heapq
import itertools
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspsim.codec.coded import choose_block_shape, get_extents
from dspsim.codec.decode import decode_dense_tile, decode_sparse_tile
from dspsim.codec.encode import compute_code_lengths, encode_weights
from dspsim.codec.tables import MAX_CODE_BITS
from dspsim.errors import InputError
from dspsim.kernels.sparse import SparseTile
from tests.support.reference_decoder import decode_tile

quick_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def make_random_weights(shape, dtype, density, seed=0, distinct=None):
    """Any bits at all, so floats include NaN and subnormal numbers."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    bits = np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), f"u{dtype.itemsize}")
    if distinct:
        bits = rng.choice(bits[:distinct], bits.size)
    return (bits * (rng.random(bits.size) < density)).view(dtype).reshape(shape)


@st.composite
def draw_weights(draw):
    taps = draw(st.sampled_from([(1, 1, 1), (1, 3, 3), (3, 3, 3), (1, 1, 7), (1, 33, 33)]))
    inputs = draw(st.integers(1, max(2, 300 // math.prod(taps))))
    return make_random_weights(
        (draw(st.sampled_from([1, 1, 2, 5])), *taps, inputs, draw(st.integers(1, 19))),
        draw(st.sampled_from(["float32", "int16", "int8", "uint8"])),
        draw(st.sampled_from([0, 0.002, 0.1, 0.5, 0.8, 0.998, 1])),
        draw(st.integers(0, 999)),
        draw(st.sampled_from([None, None, 1, 2, 30])),
    )


@st.composite
def draw_tiles(draw):
    w, spans = draw(draw_weights()), []
    for size, step in zip(get_extents(w.shape), choose_block_shape(w.shape)):
        first = draw(st.integers(0, (size - 1) // step))
        last = draw(st.integers(first, (size - 1) // step))
        spans.append((first * step, min(size, (last + 1) * step)))
    return w, spans


def slice_tile(w, g, c, k):
    return w[slice(*g), :, :, :, slice(*c), slice(*k)]


def get_full_spans(shape):
    return [(0, size) for size in get_extents(shape)]


def measure_tile(coded, spans):
    starts, stops = np.array(spans).T[..., None]
    return tuple(int(array[0]) for array in coded.measure_tiles(starts, stops - starts))


def get_bits(values):
    return values.view(f"u{values.itemsize}")


@quick_settings
@given(draw_tiles(), st.booleans())
def test_tile_round_trip_is_exact(case, huffman):
    w, spans = case
    coded, expected = encode_weights(w, huffman), slice_tile(w, *spans)
    tables, stream = coded.get_tables().copy(), coded.get_tile_stream(*spans)
    assert measure_tile(coded, spans) == (len(stream), np.count_nonzero(get_bits(expected)))

    out = np.ones(expected.shape, w.dtype)
    decode_dense_tile(tables, stream, out)
    np.testing.assert_array_equal(get_bits(out), get_bits(expected))

    groups, _, outputs = get_extents(out.shape)
    buffer = np.full(
        coded.compute_sparse_bytes(measure_tile(coded, spans)[1], groups * outputs), 255, np.uint8
    )
    decode_sparse_tile(tables, stream, out.shape, w.dtype, buffer)
    lists = SparseTile(buffer, out.shape, w.dtype)
    for g, k in np.ndindex(groups, outputs):
        kernel = get_bits(expected)[g, ..., k].transpose(3, 0, 1, 2)
        part = slice(*lists.spans[g, k])
        assert lists.columns[part].tolist() == np.flatnonzero(kernel).tolist()
        assert get_bits(lists.values)[part].tolist() == kernel[kernel != 0].tolist()


@settings(quick_settings, max_examples=30)
@given(draw_tiles(), st.booleans())
def test_stream_matches_documented_format(case, huffman):
    w, spans = case
    coded, expected = encode_weights(w, huffman), slice_tile(w, *spans)
    groups, inputs, outputs = get_extents(expected.shape)
    tables, stream = coded.get_tables().tobytes(), coded.get_tile_stream(*spans).tobytes()
    decoded = np.zeros((groups, outputs, inputs, math.prod(w.shape[1:4])), np.uint32)
    for index, value in decode_tile(tables + stream, *decoded.shape).items():
        decoded[index] = value
    np.testing.assert_array_equal(
        decoded.ravel(), get_bits(expected).transpose(0, 5, 4, 1, 2, 3).ravel()
    )


@quick_settings
@given(draw_tiles())
def test_block_maxima_are_the_maximum_over_every_position(case):
    w, _ = case
    coded = encode_weights(w)
    indices = [
        [(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(get_extents(w.shape), coded.block)
    ]
    decoded = [
        (len(coded.get_tile_stream(*box)), np.count_nonzero(get_bits(slice_tile(w, *box))))
        for box in itertools.product(*indices)
    ]
    assert coded.block_maxima == tuple(np.max(decoded, axis=0))


def test_documented_example():
    w = np.array([0, 5, 0, 0, 5, -3, 0, 5], np.int8).reshape(1, 1, 1, 1, 8, 1)
    coded = encode_weights(w, huffman=False)
    assert coded.get_tables().tobytes().hex(" ") == "01 00 08 00 01 00 01 00 00 00"
    assert (
        coded.get_tile_stream(*get_full_spans(w.shape)).tobytes().hex(" ")
        == "04 08 01 05 02 05 00 fd 01 05"
    )
    # Skips 1, 2, 0, 1 have the codes 0, 11, 10, 0; values 5, 5, -3, 5 have 0, 0, 1, 0.
    assert encode_weights(w).get_tile_stream(*get_full_spans(w.shape)).tolist() == [
        4,
        2,
        0b00_110_101,
        0b00_000000,
    ]
    assert coded.step_bytes == {"dense": 8, "sparse": 12, "differences": 8, "huffman": 20}


def test_minus_zero_is_zero():
    assert encode_weights(np.float32([-0.0, 0, 1, -1]).reshape(1, 1, 1, 1, 4, 1)).nonzeros == 2


def test_sizes_count_tables_and_offsets_and_may_exceed_dense():
    shape, blocks = (1, 1, 3, 3, 16, 16), 4
    zero, equal, noise = (
        encode_weights(w)
        for w in (np.zeros(shape, "f"), np.ones(shape, "f"), make_random_weights(shape, "f", 1))
    )
    assert zero.size_bytes == 10 + 5 * 2 + blocks
    # Runs of 255, 255 and 66 take a bit each, from a table of 190 lengths; the value takes none.
    assert equal.size_bytes == 10 + 4 + (2 + 95) + 2 + blocks * (2 + 1 + 1)
    assert noise.size_bytes > noise.dense_bytes
    for coded in (zero, equal, noise):
        assert coded.size_bytes == len(coded.get_tables()) + len(
            coded.get_tile_stream(*get_full_spans(shape))
        )


@quick_settings
@given(st.lists(st.integers(1, 40), min_size=2, max_size=40))
def test_code_lengths_are_optimal(counts):
    heap, cost = sorted(counts), 0
    while len(heap) > 1:
        cost += (merged := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, merged)
    lengths = compute_code_lengths(np.pad(counts, (0, 256 - len(counts))))
    assert lengths[: len(counts)] @ counts == cost


def test_lengths_are_limited_and_the_code_stays_complete():
    lengths = compute_code_lengths(np.pad(2 ** np.arange(40), (0, 216), constant_values=1))
    assert lengths.max() == MAX_CODE_BITS
    assert (0.5**lengths).sum() == 1


def entropy_bits(symbols):
    counts = np.unique(symbols, return_counts=True)[1]
    return -(counts * np.log2(counts / counts.sum())).sum()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("density", [0.1, 0.3, 0.5, 0.65, 0.84, 1])
def test_streams_are_within_five_percent_of_the_entropy(dtype, density):
    kernels = np.random.default_rng(1).normal(0, 30, (128, 128, 1, 3, 3)).clip(-127, 127)
    kernels[abs(kernels) < np.quantile(abs(kernels), 1 - density)] = 0
    kernels = kernels.astype(dtype)
    indices = np.flatnonzero(kernels)
    planes = kernels.ravel()[indices].view(np.uint8).reshape(len(indices), -1).T
    bound = entropy_bits(np.diff(indices)) + sum(map(entropy_bits, planes))
    coded = encode_weights(kernels.transpose(2, 3, 4, 1, 0)[None])
    assert 8 * (coded.size_bytes - coded.table_bytes) < 1.05 * bound


def test_truncated_stream_is_rejected():
    w = make_random_weights((1, 1, 3, 3, 12, 10), "int8", 0.1)
    coded, out = encode_weights(w), np.empty_like(w)
    tables, stream = coded.get_tables(), coded.get_tile_stream(*get_full_spans(w.shape))
    for length in range(len(stream)):
        with pytest.raises(InputError, match="corrupt"):
            decode_dense_tile(tables, stream[:length], out)
    for length in range(len(tables)):
        with pytest.raises(InputError, match="corrupt"):
            decode_dense_tile(tables[:length], stream, out)


def fuzz_decoder(iteration_count):
    """Decode corrupt and random bytes. Returns the number of rejected inputs."""
    rng, rejected_count = np.random.default_rng(0), 0
    cases = [
        encode_weights(make_random_weights(shape, "float32", density, distinct=distinct), huffman)
        for shape in ((1, 1, 3, 3, 11, 10), (40, 1, 3, 3, 1, 3), (1, 1, 1, 1, 300, 9))
        for density, distinct, huffman in [
            (0.1, None, True),
            (0.004, None, True),
            (1, 1, True),
            (0.8, None, True),
            (0.3, 5, True),
            (0.1, 5, False),
        ]
    ]
    for _ in range(iteration_count):
        coded = cases[rng.integers(len(cases))]
        parts = [coded.get_tables().copy(), coded.get_tile_stream(*get_full_spans(coded.shape))]
        part_index, mutation = rng.integers(2), rng.integers(4)
        part = parts[part_index]
        indices = rng.integers(len(parts[part_index]), size=rng.integers(1, 4))
        if mutation == 0:
            part[indices] ^= np.uint8(1 << rng.integers(8))
        elif mutation == 1:
            part[indices % 10 % len(part)] = rng.choice([0, 1, 2, 4, 127, 128, 255], len(indices))
        elif mutation == 2:
            part[indices[0] :] = rng.integers(256, size=len(part) - indices[0])
        else:
            parts[part_index] = np.delete(part, indices)
        out, buffer = np.empty(coded.shape, "f"), np.empty(9 * math.prod(coded.shape), np.uint8)
        try:
            decode_dense_tile(*parts, out)
            decode_sparse_tile(*parts, out.shape, out.dtype, buffer)
        except InputError:
            rejected_count += 1
    return rejected_count


def test_decoder_never_indexes_out_of_bounds(tmp_path):
    """Numba checks every index in this process, so any stray one raises IndexError."""
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    process = subprocess.run(
        [sys.executable, "-m", "tests.codec.test_codec", "3000"],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert 1500 < int(process.stdout) < 3000


if __name__ == "__main__":
    print(fuzz_decoder(int(sys.argv[1])))
