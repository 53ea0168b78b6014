"""Locate and read ONNX external data, which must lie inside the model's directory."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.errors import InputError
from dspsim.frontend.onnx_lazy_parser import FINGERPRINT_KEY, get_file_fingerprint
from dspsim.ir.graph import Array
from dspsim.kernels.onnx_runtime import iterate_messages


class DataFile(NamedTuple):
    location: str
    """As the model names it. Empty for data that the lazy parser left in the model's own file."""
    path: Path
    exists: bool


def list_external_tensors(message: Any) -> list[onnx.TensorProto]:
    """Return the tensors with external data, in attributes, subgraphs and functions too."""
    tensors = iterate_messages(message, onnx.TensorProto)
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _get_entries(proto: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in proto.external_data}


def _resolve_location(location: str, model_path: Path) -> DataFile:
    if not location:
        return DataFile(location, model_path.resolve(), True)
    directory = model_path.parent.resolve()
    path = (directory / location.replace("\0", "")).resolve()
    # A model hub's cache symlinks the model and its weights into one other directory.
    is_inside = path.is_relative_to(directory) or path.is_relative_to(model_path.resolve().parent)
    if ".." in Path(location).parts or not is_inside:
        raise InputError(
            f"{model_path}: it has external data in '{location:.200}', outside the model's "
            "directory; save the model with its weights beside it"
        )
    return DataFile(location, path, os.path.isfile(path))  # noqa: PTH113


def locate_data_file(
    proto: onnx.TensorProto, model_path: Path, cache: dict[str, DataFile] | None = None
) -> DataFile:
    """Return the file that holds ``proto``'s data. ``cache`` maps locations to earlier results."""
    entries, cache = _get_entries(proto), {} if cache is None else cache
    location = entries.get("location", "")
    if not location and FINGERPRINT_KEY not in entries:
        raise InputError(
            f"{model_path}: tensor '{proto.name}' has external data without a location; export "
            "the model again"
        )
    if location not in cache:
        cache[location] = _resolve_location(location, model_path)
    return cache[location]


def read_data(proto: onnx.TensorProto, file: DataFile, model_path: Path) -> Array:
    entries, dtype = _get_entries(proto), helper.tensor_dtype_to_np_dtype(proto.data_type)
    name = file.location or model_path.name
    if not file.path.is_file():
        raise InputError(
            f"{model_path}: its weight file '{name}' is missing; put that file beside the "
            "model, or use `dspsim run --timing-only`"
        )
    bits = 4 if "INT4" in onnx.TensorProto.DataType.Name(proto.data_type) else 8 * dtype.itemsize
    size_bytes = int(entries.get("length", -(-math.prod(proto.dims) * bits // 8)))
    with file.path.open("rb") as stream:
        if FINGERPRINT_KEY in entries and entries[FINGERPRINT_KEY] != get_file_fingerprint(stream):
            raise InputError(f"{model_path}: the file has changed since it was opened; run again")
        stream.seek(int(entries.get("offset", 0)))
        raw = np.fromfile(stream, np.uint8, min(size_bytes, file.path.stat().st_size))
    if len(raw) < size_bytes:
        raise InputError(f"{model_path}: its weight file '{name}' is truncated; copy it again")
    if dtype.isbuiltin == 1 and not dtype.hasobject:
        return raw.view(dtype).reshape(proto.dims)
    inline = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=raw.tobytes())
    return numpy_helper.to_array(inline)
