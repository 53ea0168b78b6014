"""Expand a constant that TFLite stores in its block-sparse format."""

import math
from collections.abc import Callable

import numpy as np

from dspsim.frontend import limits
from dspsim.frontend.tflite.flatbuffer import FlatBufferTable, MalformedFileError
from dspsim.ir.graph import Array, Shape

_INDEX_DTYPES = {1: np.int32, 2: np.uint16, 3: np.uint8}
"""By tag in the ``SparseIndexVector`` union."""
_MAX_LEVEL_COUNT = 16


def _read_index_vector(level: FlatBufferTable, tag_field: int) -> Array:
    dtype = _INDEX_DTYPES.get(level.get_scalar(tag_field, "B"))
    table = level.get_table(tag_field + 1)
    if dtype is None or table is None:
        raise MalformedFileError("a compressed axis of a sparse tensor has no indices")
    values = table.get_array(0, dtype)
    level.buffer.charge_bytes(values.size)
    return values.astype(np.int64)


def make_sparse_loader(
    parameters: FlatBufferTable, shape: Shape, values: Array
) -> Callable[[], Array]:
    """Validate ``SparsityParameters``, and return a function that builds the dense tensor.

    Each level is a dense or a compressed (CSR) axis. The levels after the tensor's own axes are
    those of a block, and ``block_map`` gives the axis that each of them subdivides.
    """
    traversal_order, block_map = parameters.get_integers(0), parameters.get_integers(1)
    levels, rank = parameters.get_tables(2, _MAX_LEVEL_COUNT), len(shape)
    if (
        sorted(traversal_order[:rank]) != list(range(rank))
        or sorted(traversal_order[rank:]) != list(range(rank, rank + len(block_map)))
        or len(levels) != len(traversal_order)
        or not all(0 <= axis < rank for axis in block_map)
        or math.prod(shape) > limits.MAX_GENERATED_ELEMENTS
    ):
        raise MalformedFileError(f"a sparse tensor of shape {list(shape)} has invalid parameters")
    axes = [*traversal_order[:rank], *(block_map[i - rank] for i in traversal_order[rank:])]
    strides, steps = [math.prod(shape[axis + 1 :]) for axis in range(rank)], []
    for index in reversed(range(len(levels))):
        steps.append(strides[axes[index]])
        strides[axes[index]] *= levels[index].get_scalar(1, "i") if index >= rank else 1
    if not all(0 < step <= math.prod(shape) for step in steps):
        raise MalformedFileError(f"a sparse tensor of shape {list(shape)} has invalid blocks")
    positions = np.zeros(1, np.int64)
    for level, step in zip(levels, reversed(steps)):
        if level.get_scalar(0, "b"):
            counts, indices = np.diff(_read_index_vector(level, 2)), _read_index_vector(level, 4)
            is_valid = counts.size == positions.size and counts.min(initial=0) >= 0
            if not is_valid or counts.sum() != indices.size:
                raise MalformedFileError("a sparse tensor's segments do not match its indices")
            positions = positions.repeat(counts) + indices * step
        else:
            size = max(0, level.get_scalar(1, "i"))
            parameters.buffer.charge_bytes(max(1, positions.size) * size // 2)
            positions = (positions[:, None] + np.arange(size) * step).ravel()
    is_in_range = positions.min(initial=0) >= 0 and positions.max(initial=0) < math.prod(shape)
    if positions.size != values.size or not is_in_range:
        raise MalformedFileError("a sparse tensor's indices do not match its values")

    def load_values() -> Array:
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[positions] = values
        return dense

    return load_values
