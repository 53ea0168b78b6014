"""A layer's coded weights: block geometry, sizes and byte streams."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Shape

Span = tuple[int, int]
Extents = tuple[int, int, int]
"""Groups, inputs and outputs."""

BLOCK_WEIGHTS = 1024
BLOCK_OUTPUTS = 8
INDEX_BYTES = 4
"""The size of a row offset and of a column index in a tile that is decoded to sparse rows."""


def get_extents(shape: Shape) -> Extents:
    """Return (groups, inputs, outputs) of a canonical six-axis weight ``shape``."""
    return shape[0], shape[4], shape[5]


def choose_block_shape(shape: Shape) -> Extents:
    """Return the block extents for weights of ``shape``. A block holds every kernel tap."""
    capacity, block = BLOCK_WEIGHTS // math.prod(shape[1:4]), []
    for size in (min(shape[5], BLOCK_OUTPUTS), shape[4], shape[0]):
        block.append(size if size <= capacity else 1 << max(capacity.bit_length() - 1, 0))
        capacity //= size
    k, c, g = block
    # A block spans several groups only if it holds all outputs of each.
    return g if k == shape[5] else 1, c, k


def get_block_grid(shape: Shape, block: Extents) -> Extents:
    """Return the block counts along the group, input and output axes."""
    g, c, k = (-(-size // step) for size, step in zip(get_extents(shape), block))
    return g, c, k


def compute_block_boundaries(shape: Shape, block: Extents) -> tuple[Array, int]:
    """Locate blocks in the matrix of shape (groups * outputs, inputs * taps).

    Returns the first row of each block followed by the row count, and the columns per block.
    """
    groups, _, outputs = get_extents(shape)
    rows = np.add.outer(np.arange(0, groups, block[0]) * outputs, np.arange(0, outputs, block[2]))
    return np.append(rows, groups * outputs), block[1] * math.prod(shape[1:4])


@dataclass(frozen=True, eq=False)
class CodedWeights:
    """Independently decodable blocks. A tile's stream is the concatenation of its blocks."""

    shape: Shape
    """Groups, three axes of taps, inputs, outputs."""
    dtype: np.dtype
    block: Extents
    table_bytes: int
    """The code tables and the codebook, which each core fetches once."""
    block_bytes: Array
    block_nonzeros: Array
    """Both are indexed by (group, input, output) block. A block's bytes include its header."""
    symbols_per_nonzero: float
    difference_bytes: int
    """The size with one-byte position differences, and one-byte indices if there is a codebook."""
    load: Callable[[], Array]
    """Returns the tables followed by every block. Raises ``InputError`` if ``estimated``."""
    estimated: bool = False

    @cached_property
    def nonzeros(self) -> int:
        return int(self.block_nonzeros.sum())

    @property
    def dense_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def position_bytes(self) -> int:
        """The size as two plain arrays: the non-zero values, and their positions in a kernel."""
        width = 2 if math.prod(self.shape[1:5]) <= 1 << 16 else 4
        return self.nonzeros * (self.dtype.itemsize + width)

    @cached_property
    def size_bytes(self) -> int:
        """The total size in DDR: tables, offsets and blocks."""
        return self.table_bytes + int(self.block_bytes.sum())

    @property
    def step_bytes(self) -> dict[str, int]:
        """The size in bytes after each compression step."""
        return {
            "dense": self.dense_bytes,
            "sparse": self.position_bytes,
            "differences": self.difference_bytes,
            "huffman": self.size_bytes,
        }

    def compute_sparse_bytes(self, nonzeros: Any, outputs: Any) -> Any:
        """Return the size of a tile in sparse rows. ``outputs`` is summed over its groups."""
        return (outputs + 1) * INDEX_BYTES + nonzeros * (INDEX_BYTES + self.dtype.itemsize)

    def measure_tiles(
        self, starts: Sequence[Array], extents: Sequence[Array]
    ) -> tuple[Array, Array]:
        """Return the bytes and the non-zero counts of tiles that start at block boundaries.

        The arguments have an array each for the groups, the inputs and the outputs.
        """
        edges = [
            (start // block, -(-(start + extent) // block))
            for start, extent, block in zip(starts, extents, self.block)
        ]
        totals = np.zeros((2, len(starts[0])), np.int64)
        for corner in itertools.product((0, 1), repeat=len(edges)):
            g, c, k = (pair[side] for pair, side in zip(edges, corner))
            totals += self._summed_area_table[:, g, c, k] * (1 if sum(corner) % 2 else -1)
        return totals[0], totals[1]

    @cached_property
    def block_maxima(self) -> tuple[int, int]:
        """The maximum byte count and the maximum non-zero count of a block."""
        return int(self.block_bytes.max()), int(self.block_nonzeros.max())

    def get_tables(self) -> Array:
        return self.load()[: self.table_bytes]

    def get_tile_stream(self, g: Span, c: Span, k: Span) -> Array:
        """A tile's blocks: inputs change fastest, then outputs, then groups."""
        gs, cs, ks = (slice(a // n, -(-b // n)) for (a, b), n in zip((g, c, k), self.block))
        stops = self._block_end_offsets[gs, cs.stop - 1, ks].ravel()
        starts = (
            self._block_end_offsets[gs, cs.start, ks] - self.block_bytes[gs, cs.start, ks]
        ).ravel()
        data = self.load()
        return np.concatenate([data[a:b] for a, b in zip(starts.tolist(), stops.tolist())])

    def group_inputs(self, inputs: range, group_count: int) -> CodedWeights:
        """Return the blocks of ``inputs``, divided evenly into groups. Nothing is encoded again.

        These weights must have one group, and each new group must start at a block boundary.
        """
        extent, output_count = len(inputs) // group_count, self.shape[5]
        blocks = slice(inputs.start // self.block[1], -(-inputs.stop // self.block[1]))
        block_bytes, block_nonzeros = (
            each[0, blocks].reshape(group_count, -1, each.shape[2])
            for each in (self.block_bytes, self.block_nonzeros)
        )

        @cache
        def load_streams() -> Array:
            streams = (
                self.get_tile_stream((0, 1), (start, start + extent), (0, output_count))
                for start in inputs[::extent]
            )
            return np.concatenate([self.get_tables(), *streams])

        return replace(
            self,
            shape=(group_count, *self.shape[1:4], extent, output_count),
            block_bytes=block_bytes,
            block_nonzeros=block_nonzeros,
            difference_bytes=self.difference_bytes * len(inputs) // self.shape[4],
            load=load_streams,
        )

    @cached_property
    def _block_end_offsets(self) -> Array:
        """The end offset of each block in the array that ``load`` returns."""
        stored = self.block_bytes.transpose(0, 2, 1)
        stops: Array = self.table_bytes + stored.cumsum().reshape(stored.shape)
        return stops.transpose(0, 2, 1)

    @cached_property
    def _summed_area_table(self) -> Array:
        """Summed-area tables of the byte counts and of the non-zero counts."""
        sums = np.zeros((2, *(count + 1 for count in self.block_bytes.shape)), np.int64)
        sums[:, 1:, 1:, 1:] = self.block_bytes, self.block_nonzeros
        return sums.cumsum(1).cumsum(2).cumsum(3)
