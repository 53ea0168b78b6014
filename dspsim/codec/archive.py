"""The ``.dspw`` container: a model without its weights, and those weights coded."""

import json
import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from dspsim.codec.magic import MAGIC
from dspsim.codec.tables import unpack_tables
from dspsim.errors import InputError
from dspsim.ir.graph import Array, Shape
from dspsim.ir.platform import Precision

VERSION = 1

_HEADER = struct.Struct("<4sIQ")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_TYPES = ("float32", "int32", "uint32", "int16", "uint16", "int8", "uint8")


class WeightLayout(NamedTuple):
    """A weight tensor's shape as groups, two channel axes and three kernel axes."""

    shape: Shape
    outputs_first: bool

    def to_canonical(self, weights: Array) -> Array:
        """Return a view with axes (group, depth, height, width, input, output)."""
        channels = (2, 1) if self.outputs_first else (1, 2)
        return weights.reshape(self.shape).transpose(0, 3, 4, 5, *channels)


@dataclass(frozen=True, eq=False)
class ArchiveEntry:
    """One coded tensor. The model's values are ``(decoded + zero_point) * scale``."""

    name: str
    dtype: np.dtype
    layout: WeightLayout
    codebook_bits: int | None
    coded: Array
    """The tables, then every block."""
    zero_point: Array | None = None
    """Set if the model's quantized weights have a non-zero zero point."""
    scale: Array | None = None
    """Set if a float model's weights are stored as integers."""

    @np.errstate(all="ignore")
    def decode_weights(self, shape: Shape) -> Array:
        from dspsim.codec.decode import decode_dense_tile

        table_bytes = unpack_tables(self.coded.data)[1]
        weights = np.empty(shape, self.dtype)
        decode_dense_tile(
            self.coded[:table_bytes], self.coded[table_bytes:], self.layout.to_canonical(weights)
        )
        if self.zero_point is not None:
            weights += self.zero_point
        return weights if self.scale is None else weights.astype(np.float32) * self.scale


@dataclass(frozen=True, eq=False)
class Archive:
    model: bytes
    """ONNX, in which the initializers that ``entries`` name hold no values."""
    precision: Precision | None
    """The network's default precision."""
    entries: tuple[ArchiveEntry, ...]
    source_id: str = ""
    """A hash of the source's name, by which `dspsim compress` recognizes its own output."""


def serialize_archive(archive: Archive) -> bytes:
    tensors, sections = [], [archive.model]
    for entry in archive.entries:
        arrays = {"zero_point": entry.zero_point, "scale": entry.scale}
        tensors.append(
            {
                "name": entry.name,
                "dtype": entry.dtype.name,
                **entry.layout._asdict(),
                "codebook_bits": entry.codebook_bits,
                **{key: None if array is None else array.shape for key, array in arrays.items()},
            }
        )
        sections += [a.tobytes() for a in (entry.coded, *arrays.values()) if a is not None]
    fields = {"dtype": archive.precision, "source": archive.source_id, "tensors": tensors}
    index = json.dumps(fields, separators=(",", ":"))
    body = b"".join(_LENGTH.pack(len(part)) + part for part in (index.encode(), *sections))
    content = _HEADER.pack(MAGIC, VERSION, _HEADER.size + len(body) + _CHECKSUM.size) + body
    return content + _CHECKSUM.pack(zlib.crc32(content))


def parse_archive(content: bytes) -> Archive:
    """Parse a ``.dspw`` file without decoding weights. The caller adds the path to errors."""
    if not content.startswith(MAGIC) or len(content) < _HEADER.size + _CHECKSUM.size:
        raise InputError("this is not a whole file from `dspsim compress`; check the path")
    _, version, size_bytes = _HEADER.unpack_from(content)
    body = memoryview(content)[: -_CHECKSUM.size]
    if size_bytes != len(content):
        raise InputError(
            f"it is truncated or corrupt, with {len(content):,} bytes instead of "
            f"{size_bytes:,}; copy it again"
        )
    if _CHECKSUM.pack(zlib.crc32(body)) != content[-_CHECKSUM.size :]:
        raise InputError("it is corrupt, as its checksum shows; copy it again")
    if version != VERSION:
        raise InputError(
            f"it has format version {version}, and this dspsim reads {VERSION}; upgrade dspsim"
        )
    try:
        return _parse_sections(body[_HEADER.size :])
    except ArithmeticError, LookupError, RecursionError, TypeError, ValueError, struct.error:
        raise make_format_error() from None


def make_format_error() -> InputError:
    return InputError("its contents do not follow the format; compress the model again")


def _parse_sections(body: memoryview) -> Archive:
    def read_section() -> memoryview:
        nonlocal body
        end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
        if end > len(body):
            raise make_format_error()
        section, body = body[_LENGTH.size : end], body[end:]
        return section

    def read_array(shape: list[int] | None, dtype: str) -> Array | None:
        return None if shape is None else np.frombuffer(read_section(), dtype).reshape(shape)

    index, model, entries = json.loads(bytes(read_section())), bytes(read_section()), []
    for tensor in index["tensors"]:
        shape, dtype, bits = tuple(tensor["shape"]), tensor["dtype"], tensor["codebook_bits"]
        is_valid_shape = len(shape) == 6 and all(type(size) is int and size > 0 for size in shape)
        if not is_valid_shape or dtype not in _TYPES or bits not in (None, *range(1, 9)):
            raise make_format_error()
        entries.append(
            ArchiveEntry(
                str(tensor["name"]),
                np.dtype(dtype),
                WeightLayout(shape, bool(tensor["outputs_first"])),
                bits,
                np.frombuffer(read_section(), np.uint8),
                read_array(tensor["zero_point"], dtype),
                read_array(tensor["scale"], "float32"),
            )
        )
    if len(body) or index["dtype"] not in (None, *get_args(Precision)):
        raise make_format_error()
    return Archive(model, index["dtype"], tuple(entries), str(index.get("source", "")))
