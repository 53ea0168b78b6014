"""Parse an ONNX model without its large weights, which stay in the file until they are needed.

Protobuf can only parse a message whole: for C3D that copies 320 MB twice, which timing never reads.
This module skips the ``raw_data`` of large initializers, and lets protobuf parse all other fields.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from onnx import GraphProto, ModelProto, TensorProto
from onnx.external_data_helper import uses_external_data

FINGERPRINT_KEY = "dspsim.stamp"
"""Marks external data in the model's own file. Its value identifies that file's version."""

_MIN_DEFERRED_BYTES = 2**16
_MAX_FIELD_COUNT = 2**19
"""Per message. Beyond it, protobuf rejects a malformed file faster than this scan."""
_VARINT, _LENGTH_DELIMITED = 0, 2
_WEIGHT_FIELD_PATH = {
    ModelProto: ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto: GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto: TensorProto.RAW_DATA_FIELD_NUMBER,
}


def get_file_fingerprint(stream: BinaryIO) -> str:
    status = os.fstat(stream.fileno())
    return f"{status.st_size} {status.st_mtime_ns}"


def parse_model_lazily(stream: BinaryIO) -> ModelProto:
    """Raises protobuf's ``DecodeError`` where parsing the whole file would."""
    model = ModelProto()
    _merge_message(model, stream, 0, stream.seek(0, os.SEEK_END))
    return model


def _merge_message(message: Any, stream: BinaryIO, start: int, stop: int) -> None:
    """A message may be parsed in pieces, if they are whole fields."""
    message_type, deferred = type(message), None

    def parse_until(end: int) -> None:
        stream.seek(start)
        message.MergeFromString(stream.read(end - start))

    for tag_offset, payload_offset, end in _iterate_large_fields(
        stream, start, stop, _WEIGHT_FIELD_PATH[message_type]
    ):
        parse_until(tag_offset)
        start = end
        if message_type is TensorProto:
            message.ClearField("raw_data")  # if a field comes twice, the last counts
            deferred = {
                FINGERPRINT_KEY: get_file_fingerprint(stream),
                "offset": payload_offset,
                "length": end - payload_offset,
            }
        else:
            inner = message.graph if message_type is ModelProto else message.initializer.add()
            _merge_message(inner, stream, payload_offset, end)
    parse_until(stop)
    if deferred and not message.HasField("raw_data") and not uses_external_data(message):
        message.data_location = TensorProto.EXTERNAL
        for key, value in deferred.items():
            message.external_data.add(key=key, value=str(value))


def _iterate_large_fields(
    stream: BinaryIO, tag_offset: int, stop: int, number: int
) -> Iterator[tuple[int, int, int]]:
    """Yield the tag, payload and end offsets of large fields ``number``, up to any invalid tag."""
    for _ in range(_MAX_FIELD_COUNT if stop - tag_offset >= _MIN_DEFERRED_BYTES else 0):
        stream.seek(tag_offset)
        tag, value = _read_varint(stream), _read_varint(stream)
        payload_offset = stream.tell()
        end = payload_offset + value * (tag & 7 == _LENGTH_DELIMITED)
        if tag < 8 or tag & 7 not in (_VARINT, _LENGTH_DELIMITED) or end > stop:
            return
        if tag >> 3 == number and end - payload_offset >= _MIN_DEFERRED_BYTES:
            yield tag_offset, payload_offset, end
        tag_offset = end


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(stream.read(1))
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
