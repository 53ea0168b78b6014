"""The per-layer decoding tables: canonical Huffman codes and a codebook."""

import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dspsim.codec.coded import Extents
from dspsim.errors import InputError
from dspsim.ir.graph import Array

SYMBOL_COUNT = 256
MAX_CODE_BITS = 11
"""Five such codes, a position and four bytes of a value, fit one 64-bit read at any bit."""
UNUSED = -1
"""The length of a symbol that has no code. A code with a single symbol gives it length 0."""

_HEADER = struct.Struct("<HHHBBH")
_PLAIN, _DIFFERENCES, _RUNS = range(3)


def make_corruption_error(cause: str) -> InputError:
    return InputError(f"the coded weights are corrupt, since {cause}; compress the model again")


@dataclass(frozen=True, eq=False)
class CodeTables:
    block: Extents
    value_bytes: int
    runs: bool
    """A position symbol counts the non-zeros before a zero, and not the zeros before a non-zero."""
    codebook: Array
    """The bits of the values that a one-byte index stands for. Empty if values are coded whole."""
    lengths: Array | None
    """A row for positions, then one for each byte of a value. None without Huffman coding."""

    @property
    def symbols_per_value(self) -> int:
        """The number of symbols that encode one value."""
        return 1 if len(self.codebook) else self.value_bytes

    @cached_property
    def lookup(self) -> Array:
        """For each code, what the next ``MAX_CODE_BITS`` begin with: ``symbol << 8 | length``."""
        rows = []
        for lengths in (
            np.full((1 + self.symbols_per_value, SYMBOL_COUNT), 8)
            if self.lengths is None
            else self.lengths
        ):
            symbols = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == UNUSED) :]
            entry_counts = (1 << MAX_CODE_BITS) >> lengths[symbols]
            if entry_counts.sum() != 1 << MAX_CODE_BITS or not entry_counts.all():
                raise make_corruption_error("a table's lengths are not those of a Huffman code")
            rows.append(np.repeat(symbols << 8 | lengths[symbols], entry_counts))
        return np.array(rows, np.uint16)

    @property
    def codes(self) -> Array:
        """For each code and symbol: ``bits << 8 | length``."""
        codes = np.zeros((len(self.lookup), SYMBOL_COUNT), np.uint64)
        rows, starts = np.nonzero(np.diff(self.lookup, prepend=-1))
        symbols, lengths = np.divmod(self.lookup[rows, starts], 256)
        codes[rows, symbols] = starts >> (MAX_CODE_BITS - lengths) << 8 | lengths
        return codes

    def to_bytes(self) -> bytes:
        scheme = _PLAIN if self.lengths is None else _RUNS if self.runs else _DIFFERENCES
        parts = [
            _HEADER.pack(*self.block, self.value_bytes, scheme, len(self.codebook)),
            self.codebook.astype(f"<u{self.value_bytes}").tobytes(),
        ]
        for lengths in () if self.lengths is None else self.lengths:
            first, last = np.flatnonzero(lengths != UNUSED)[[0, -1]].tolist()
            parts.append(bytes((first, last)))
            if first < last:
                nibbles = np.append(np.maximum(lengths[first : last + 1], 0), 0)
                parts.append((nibbles[:-1:2] << 4 | nibbles[1::2]).astype(np.uint8).tobytes())
        return b"".join(parts)


def unpack_tables(data: bytes | memoryview) -> tuple[CodeTables, int]:
    """Parse the tables at the start of ``data``. Returns them and their size in bytes."""
    offset = 0

    def read_bytes(count: int) -> bytes | memoryview:
        nonlocal offset
        if (offset := offset + count) > len(data):
            raise make_corruption_error("the tables are truncated")
        return data[offset - count : offset]

    g, c, k, value_bytes, scheme, entries = _HEADER.unpack(read_bytes(_HEADER.size))
    if min(g, c, k) < 1 or value_bytes not in (1, 2, 4) or scheme > _RUNS or entries > SYMBOL_COUNT:
        raise make_corruption_error("the tables' header is out of range")
    codebook = np.frombuffer(read_bytes(entries * value_bytes), f"<u{value_bytes}").astype(
        np.uint32
    )
    codes = 2 if entries else 1 + value_bytes
    lengths = None if scheme == _PLAIN else np.full((codes, SYMBOL_COUNT), UNUSED)
    for row in () if lengths is None else lengths:
        first, last = read_bytes(2)
        if first < last:
            pairs = np.frombuffer(read_bytes((last - first) // 2 + 1), np.uint8).astype(int)
            nibbles = np.column_stack([pairs >> 4, pairs & 15]).ravel()[: last - first + 1]
            row[first : last + 1] = np.where(nibbles, nibbles, UNUSED)
        elif first == last:
            row[first] = 0
    return CodeTables((g, c, k), value_bytes, scheme == _RUNS, codebook, lengths), offset
