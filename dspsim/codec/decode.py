"""Decodes a tile of weights from its bytes alone, as a core does."""

import math
from functools import lru_cache

import numpy as np

from dspsim.codec.coded import compute_block_boundaries, get_block_grid, get_extents
from dspsim.codec.tables import CodeTables, make_corruption_error, unpack_tables
from dspsim.ir.graph import Array, Shape
from dspsim.kernels import huffman_decode as kernels
from dspsim.kernels.sparse import split_lists


@lru_cache(maxsize=64)
def _parse_tables(data: bytes) -> CodeTables:
    return unpack_tables(data)[0]


def _decode_nonzeros(tables: Array, stream: Array, shape: Shape, dtype: np.dtype) -> Array:
    """Return the row, the column and the bit pattern of each non-zero."""
    code_tables = _parse_tables(tables.tobytes())
    if code_tables.value_bytes != dtype.itemsize:
        raise make_corruption_error(f"their values are not {dtype}")
    stream = np.ascontiguousarray(stream).view()
    # Numba compiles once per array type, and arrays from files are read-only.
    stream.flags.writeable = False
    total, _ = kernels.count_nonzeros(stream, math.prod(get_block_grid(shape, code_tables.block)))
    if not 0 <= total <= math.prod(shape):
        raise make_corruption_error("a block is truncated, or holds too many values")
    entries = np.empty((total, 3), np.uint32)
    layout = (*compute_block_boundaries(shape, code_tables.block), math.prod(shape[1:5]))
    if not kernels.read_blocks(stream, code_tables.lookup, code_tables.runs, *layout, entries):
        raise make_corruption_error("a block's codes exceed its bounds")
    if len(code_tables.codebook):
        try:
            entries[:, 2] = code_tables.codebook.take(entries[:, 2])
        except IndexError:
            raise make_corruption_error("an index lies outside the codebook") from None
    return entries


def decode_dense_tile(tables: Array, stream: Array, out: Array) -> None:
    """Decode ``stream`` into ``out``, with axes (group, depth, height, width, input, output)."""
    entries = _decode_nonzeros(tables, stream, out.shape, out.dtype)
    (g, c, k) = get_extents(out.shape)
    out[...] = 0
    kernels.scatter_entries(entries, out.view(f"u{out.itemsize}").reshape(g, -1, c, k, copy=False))


def decode_sparse_tile(
    tables: Array, stream: Array, shape: Shape, dtype: np.dtype, out: Array
) -> None:
    """Decode a tile of ``shape`` into the byte buffer ``out``, in the ``SparseTile`` format."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    entries = _decode_nonzeros(tables, stream, shape, np.dtype(dtype))
    kernels.sort_by_row(entries, *split_lists(out, shape, bits, len(entries)))
