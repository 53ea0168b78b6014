"""Estimate coded sizes for a model whose weight file is missing."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dspsim.codec.coded import CodedWeights, choose_block_shape, get_extents
from dspsim.codec.encode import encode_weights
from dspsim.codec.prune import apply_codebook, mask_smallest, zero_small_weights
from dspsim.ir.graph import Array, Shape

_SAMPLE_BLOCKS = 8
"""The sample's block count along each axis."""


def estimate_coded_weights(
    shape: Shape,
    dtype: np.dtype,
    density: float,
    codebook_bits: int | None,
    huffman: bool,
    load: Callable[[], Array],
) -> CodedWeights:
    """Code a sample of normally distributed weights, and scale its sizes to the whole."""
    block = choose_block_shape(shape)
    g, c, k = (min(size, _SAMPLE_BLOCKS * step) for size, step in zip(get_extents(shape), block))
    sample = np.random.default_rng(0).standard_normal((g, *shape[1:4], c, k), np.float32)
    sample = zero_small_weights(sample, mask_smallest(np.abs(sample), 1 - density))
    if codebook_bits:
        sample = apply_codebook(sample, codebook_bits)
    if dtype.kind != "f":
        dtype_max = np.iinfo(f"i{dtype.itemsize}").max
        sample = np.rint(sample * (dtype_max / (np.abs(sample).max() or 1))).astype(np.int64)
    coded = encode_weights(sample.astype(dtype), huffman)

    gs, cs, ks = (np.diff([*range(0, size, n), size]) for size, n in zip(get_extents(shape), block))
    weights = np.einsum("g,c,k->gck", gs, cs, ks) * math.prod(shape[1:4])

    def distribute_over_blocks(per_weight: float) -> Array:
        """Return an integer per block, rounded so that the total is preserved."""
        totals = np.rint(weights.cumsum() * per_weight).astype(np.int64)
        counts: Array = np.diff(totals, prepend=0)
        return counts.reshape(weights.shape)

    return replace(
        coded,
        shape=shape,
        block=block,
        block_bytes=np.maximum(distribute_over_blocks(coded.block_bytes.sum() / sample.size), 1),
        block_nonzeros=distribute_over_blocks(density),
        difference_bytes=coded.difference_bytes * math.prod(shape) // sample.size,
        load=load,
        estimated=True,
    )
