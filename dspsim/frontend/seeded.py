"""Reproducible random values for weights and inputs."""

import functools
import hashlib
import math

import numpy as np

from dspsim.ir.graph import Array, Shape, Tensor

_CHUNK_SIZE = 2**16
"""Values drawn at a time, so that their indices stay in the host's cache."""


def make_generator(seed: int, name: str) -> np.random.Generator:
    """Return an independent stream for ``name``, so values do not depend on the load order."""
    digest = hashlib.sha256(f"{seed}/{name}".encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(digest)))


@functools.cache
def _build_normal_table() -> Array:
    half = make_generator(0, "bell").standard_normal(2**15, np.float32)
    return np.concatenate([half, -half])


def sample_normal(seed: int, name: str, shape: Shape, deviation: float = 1.0) -> Array:
    """Sample normal values from a table of 65,536, which is faster than drawing each."""
    table = _build_normal_table() * np.float32(deviation)
    bit_generator = make_generator(seed, name).bit_generator
    values = np.empty(math.prod(shape), np.float32)
    for start in range(0, values.size, _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        indices = bit_generator.random_raw(-(-chunk.size // 4)).view(np.uint16)
        table.take(indices[: chunk.size], out=chunk, mode="wrap")
    return values.reshape(shape)


def make_seeded_constant(
    seed: int, name: str, shape: Shape, deviation: float, mean: float = 0.0
) -> Tensor:
    @functools.cache
    def load_values() -> Array:
        values = sample_normal(seed, name, shape, deviation)
        return values + np.float32(mean) if mean else values

    return Tensor(name, shape, np.dtype(np.float32), load_values)
