"""Read FlatBuffers tables with bounds checks, which the ``flatbuffers`` package omits."""

import struct
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Array

_OFFSET_BYTES = 4
_MIN_BUDGET_BYTES = 2**16


class MalformedFileError(Exception):
    """The file violates its format. The message names the violation."""


class FlatBuffer:
    """Tables may share a vector or a string, so a small file can describe a huge structure.

    The bytes that are decoded into Python objects are therefore limited by the file's size.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._budget_bytes = 4 * len(content) + _MIN_BUDGET_BYTES

    def charge_bytes(self, size_bytes: int) -> None:
        self._budget_bytes -= size_bytes
        if self._budget_bytes < 0:
            raise MalformedFileError("its tables describe more data than the file holds")

    def check_range(self, offset: int, size_bytes: int) -> None:
        if offset < 0 or offset + size_bytes > len(self.content):
            raise MalformedFileError(
                f"it refers to {size_bytes:,} bytes at offset {offset:,}, but has "
                f"{len(self.content):,} bytes"
            )

    def read_scalar(self, offset: int, code: str) -> Any:
        """``code`` is a ``struct`` format character."""
        self.check_range(offset, struct.calcsize(code))
        return struct.unpack_from(f"<{code}", self.content, offset)[0]

    def read_array(self, offset: int, count: int, dtype: Any) -> Array:
        """Return a read-only view of the content."""
        self.check_range(offset, count * np.dtype(dtype).itemsize)
        return np.frombuffer(self.content, dtype, count, offset)

    def follow_offset(self, offset: int) -> int:
        return offset + int(self.read_scalar(offset, "I"))

    def get_root(self) -> FlatBufferTable:
        return FlatBufferTable(self, self.follow_offset(0))


class FlatBufferTable(NamedTuple):
    """Fields are addressed by their index in the schema."""

    buffer: FlatBuffer
    offset: int

    def _find_field(self, field: int) -> int | None:
        vtable = self.offset - self.buffer.read_scalar(self.offset, "i")
        entry = 4 + 2 * field
        if entry >= self.buffer.read_scalar(vtable, "H"):
            return None
        relative_offset: int = self.buffer.read_scalar(vtable + entry, "H")
        return self.offset + relative_offset if relative_offset else None

    def _find_vector(self, field: int) -> tuple[int, int]:
        """Return the offset of the vector's first element, and its length."""
        if (offset := self._find_field(field)) is None:
            return 0, 0
        start = self.buffer.follow_offset(offset)
        return start + _OFFSET_BYTES, self.buffer.read_scalar(start, "I")

    def get_scalar(self, field: int, code: str, default: Any = 0) -> Any:
        offset = self._find_field(field)
        return default if offset is None else self.buffer.read_scalar(offset, code)

    def get_table(self, field: int) -> FlatBufferTable | None:
        offset = self._find_field(field)
        return (
            None
            if offset is None
            else FlatBufferTable(self.buffer, self.buffer.follow_offset(offset))
        )

    def get_array(self, field: int, dtype: Any) -> Array:
        """Return a vector of scalars without copying it. An absent vector is empty."""
        return self.buffer.read_array(*self._find_vector(field), dtype)

    def get_integers(self, field: int) -> tuple[int, ...]:
        values = self.get_array(field, np.int32)
        self.buffer.charge_bytes(values.nbytes)
        return tuple(values.tolist())

    def get_string(self, field: int) -> str:
        values = self.get_array(field, np.uint8)
        self.buffer.charge_bytes(values.nbytes)
        return values.tobytes().decode(errors="replace")

    def get_tables(self, field: int, max_count: int) -> list[FlatBufferTable]:
        start, count = self._find_vector(field)
        self.buffer.check_range(start, count * _OFFSET_BYTES)
        self.buffer.charge_bytes(count * _OFFSET_BYTES)
        if count > max_count:
            raise MalformedFileError(f"a list has {count:,} entries; the limit is {max_count:,}")
        offsets = range(start, start + count * _OFFSET_BYTES, _OFFSET_BYTES)
        return [
            FlatBufferTable(self.buffer, self.buffer.follow_offset(offset)) for offset in offsets
        ]
