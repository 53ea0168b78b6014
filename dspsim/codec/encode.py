"""Encode a layer's weights."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dspsim.codec.coded import (
    CodedWeights,
    choose_block_shape,
    compute_block_boundaries,
    get_block_grid,
)
from dspsim.codec.tables import MAX_CODE_BITS, SYMBOL_COUNT, UNUSED, CodeTables
from dspsim.ir.graph import Array
from dspsim.kernels import huffman_encode as kernels

_HEADER_BYTES = 10
"""The maximum size of a block's count and offset."""
_WORD_BYTES = 8
_RUNS_DENSITY = 2 / 3
"""Above it most differences are 1, and a Huffman code would spend a whole bit on each."""


class SymbolStreams(NamedTuple):
    """The symbols of a weight tensor, before entropy coding."""

    nonzeros: Array
    """The non-zero count of each block."""
    runs: bool
    position_symbols: Array
    values: Array
    codebook: Array
    counts: Array
    """Symbol histograms: a row for positions, then one for each byte of a value."""

    @property
    def entropy_bits(self) -> float:
        probabilities = self.counts / np.maximum(self.counts.sum(1, keepdims=True), 1)
        return float(-(self.counts * np.log2(np.where(probabilities, probabilities, 1))).sum())


def extract_symbols(weights: Array, huffman: bool = True) -> SymbolStreams:
    """Split weights in the canonical six-axis layout into symbols. Negative zero is zero."""
    shape, block, width = weights.shape, choose_block_shape(weights.shape), weights.itemsize
    rows = np.ascontiguousarray(weights.transpose(0, 5, 4, 1, 2, 3)).view(f"u{width}")
    rows = rows.reshape(shape[0] * shape[5], -1)
    # Numba compiles once per array type, and arrays from models are read-only.
    rows.flags.writeable = False
    mask = (1 << 8 * width - (weights.dtype.kind == "f")) - 1
    nonzeros = np.empty(math.prod(get_block_grid(shape, block)), np.int64)
    position_symbols, values = np.empty(rows.size + 1, np.uint8), np.empty(rows.size + 1, np.uint32)
    find_nonzeros = partial(
        kernels.find_nonzeros,
        rows,
        mask,
        *compute_block_boundaries(shape, block),
        nonzeros,
        position_symbols,
        values,
    )
    position_count, total = find_nonzeros(False), int(nonzeros.sum())
    if runs := huffman and total > _RUNS_DENSITY * rows.size:
        position_count = find_nonzeros(True)
    position_symbols, values = position_symbols[:position_count], values[:total]

    # A codebook reduces the size only if values repeat.
    codebook = np.empty(min(SYMBOL_COUNT, total // 2) if width > 1 else 0, np.uint32)
    indices = np.empty_like(values)
    codebook = codebook[: kernels.index_values(values, codebook, indices)]
    values, planes = (indices, 1) if len(codebook) else (values, width)
    counts = np.zeros((1 + planes, SYMBOL_COUNT), np.int64)
    kernels.count_symbols(position_symbols, values, counts)
    return SymbolStreams(nonzeros, runs, position_symbols, values, codebook, counts)


def compute_code_lengths(counts: Array) -> Array:
    """Return optimal code lengths of at most ``MAX_CODE_BITS`` for the histogram ``counts``."""
    used = counts.argsort(kind="stable")[-max(int(np.count_nonzero(counts)), 1) :]
    lengths = np.full(SYMBOL_COUNT, UNUSED)
    lengths[used] = kernels.compute_limited_code_lengths(counts[used], MAX_CODE_BITS)
    return lengths


def encode_weights(weights: Array, huffman: bool = True) -> CodedWeights:
    """Encode ``weights`` of up to 32 bits, in the canonical six-axis layout."""
    shape = weights.shape
    block = choose_block_shape(weights.shape)
    symbols = extract_symbols(weights, huffman)
    lengths = np.array([compute_code_lengths(row) for row in symbols.counts]) if huffman else None
    tables = CodeTables(block, weights.itemsize, symbols.runs, symbols.codebook, lengths)
    table_data, codes, block_count = tables.to_bytes(), tables.codes, len(symbols.nonzeros)

    bits = int((symbols.counts * (codes & 255).astype(np.int64)).sum())
    data = np.empty(len(table_data) + bits // 8 + block_count * (_HEADER_BYTES + 1), np.uint8)
    data[: len(table_data)] = np.frombuffer(table_data, np.uint8)
    max_symbol_count = math.prod((*block, *shape[1:4])) * len(codes)
    body = np.empty(max_symbol_count * MAX_CODE_BITS // 8 + _WORD_BYTES, np.uint8)
    sizes = np.empty(block_count, np.int64)
    kernels.write_blocks(
        symbols.nonzeros,
        symbols.position_symbols,
        symbols.values,
        codes,
        symbols.runs,
        body,
        data[len(table_data) :],
        sizes,
    )
    data = data[: len(table_data) + sizes.sum()]

    g, c, k = get_block_grid(shape, block)
    total = len(symbols.values)
    differences = total if symbols.runs else len(symbols.position_symbols)
    return CodedWeights(
        shape,
        weights.dtype,
        block,
        len(table_data),
        sizes.reshape(g, k, c).transpose(0, 2, 1),
        symbols.nonzeros.reshape(g, k, c).transpose(0, 2, 1),
        int(symbols.counts.sum()) / max(total, 1) if huffman else 1.0,
        differences + total * tables.symbols_per_value + len(symbols.codebook) * weights.itemsize,
        lambda: data,
    )
