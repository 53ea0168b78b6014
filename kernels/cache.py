"""A set-associative, write-back, write-allocate cache that evicts the least recently used line."""

from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.jit import compile_kernel

# An entry is twice its line's number, plus one if it is dirty. An empty way is clean.
_EMPTY = -2


class CacheTraffic(NamedTuple):
    """The cache statistics of one transfer. Each row counts once for every line that it touches."""

    hits: int
    misses: int
    filled_bytes: int
    """Read from DDR."""
    written_bytes: int
    """Written back to DDR."""


class Cache:
    """Holds no data, only which lines are present. Line ``i`` belongs to set ``i mod sets``."""

    def __init__(self, size_bytes: int, ways: int, line_bytes: int) -> None:
        if min(ways, line_bytes) < 1 or size_bytes < ways * line_bytes:
            raise ValueError(f"{size_bytes} bytes do not hold {ways} lines of {line_bytes} bytes")
        self._line_bytes = line_bytes
        self._sets = np.full((size_bytes // (ways * line_bytes), ways), _EMPTY, np.int64)

    def access_rows(
        self, address: int, shape: Shape, strides: Shape, row_bytes: int, write: bool
    ) -> CacheTraffic:
        """Read or write ``row_bytes`` at every ``address + index . strides``, last axis fastest.

        Rows that follow one another without a gap count as one, so ``row_bytes`` may also be the
        size of an element.
        """
        axes = np.array((shape, strides), np.int64)
        return CacheTraffic(
            *_access_lines(self._sets, self._line_bytes, address, axes, row_bytes, write)
        )


@compile_kernel
def _access_lines(
    sets: Array, line_bytes: int, address: int, axes: Array, row_bytes: int, write: bool
) -> tuple[int, int, int, int]:
    shape, strides = axes[0], axes[1]
    rank = len(shape)
    while rank and (shape[rank - 1] == 1 or strides[rank - 1] == row_bytes):
        rank -= 1
        row_bytes *= shape[rank]
    rows = 1 if row_bytes else 0
    for axis in range(rank):
        rows *= shape[axis]

    count, ways = sets.shape
    index = np.zeros(rank, np.int64)
    hits = misses = fills = evictions = 0
    for _ in range(rows):
        end = address + row_bytes
        line = address // line_bytes
        set_index = line % count
        while line * line_bytes < end:
            # Ways are kept from the newest to the oldest: shift them until the line is found.
            entry = 2 * line + write
            for way in range(ways):
                entry, sets[set_index, way] = sets[set_index, way], entry
                if entry >> 1 == line:
                    sets[set_index, 0] |= entry & 1
                    hits += 1
                    break
            else:
                misses += 1
                evictions += entry & 1
                is_whole_line = address <= line * line_bytes and (line + 1) * line_bytes <= end
                fills += not (write and is_whole_line)
            line += 1
            set_index = set_index + 1 if set_index + 1 < count else 0
        for axis in range(rank - 1, -1, -1):
            address += strides[axis]
            index[axis] += 1
            if index[axis] < shape[axis]:
                break
            address -= strides[axis] * shape[axis]
            index[axis] = 0
    return hits, misses, fills * line_bytes, evictions * line_bytes
