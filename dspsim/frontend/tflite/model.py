"""Parse the main subgraph of a TFLite file, and validate its structure."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dspsim.errors import InputError
from dspsim.frontend import limits
from dspsim.frontend.builder import make_unique_names
from dspsim.frontend.tflite import schema
from dspsim.frontend.tflite.flatbuffer import FlatBuffer, FlatBufferTable, MalformedFileError
from dspsim.frontend.tflite.sparsity import make_sparse_loader
from dspsim.ir.graph import Array, Shape
from dspsim.reading import open_input_file, reject_git_lfs_pointer

_IDENTIFIER, _SCHEMA_VERSION = b"TFL3", 3
_MAX_TABLE_COUNT = 4 * limits.MAX_NODE_COUNT
MAX_RANK = 8
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")
_NUMERIC_TYPES = ("float", "int", "uint", "bool")


class TfliteQuantization(NamedTuple):
    scales: Array
    zero_points: Array
    axis: int
    """The axis that the arrays run along, if they have several values."""


@dataclass(frozen=True, eq=False)
class TfliteTensor:
    name: str
    """The file's name, made unique."""
    channels_first_name: str
    """The name of the same values with the last axis moved to axis 1."""
    shape: Shape
    shape_signature: Shape
    """Has -1 for each dynamic dimension. May be empty."""
    dtype: np.dtype[Any]
    quantization: TfliteQuantization | None
    load: Callable[[], Array] | None
    unsupported_reason: str | None


@dataclass(frozen=True, eq=False)
class TfliteOperator:
    op: str
    """A builtin operator's name in the schema, or a custom operator's code."""
    inputs: tuple[int, ...]
    """Tensor indices. An omitted optional input is -1."""
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    custom_options: Array


@dataclass(frozen=True, eq=False)
class TfliteModel:
    tensors: tuple[TfliteTensor, ...]
    operators: tuple[TfliteOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def list_live_operators(self, outputs: Sequence[int]) -> list[int]:
        """Return the indices of the operators that ``outputs`` depend on, in execution order."""
        live, indices = set(outputs), []
        for index in reversed(range(len(self.operators))):
            if not live.isdisjoint(self.operators[index].outputs):
                live.update(self.operators[index].inputs)
                indices.append(index)
        return indices[::-1]

    def list_hybrid_weights(self) -> list[int]:
        """Return the quantized weights of products with float outputs (dynamic-range models)."""
        products = (
            op for op in self.operators if op.op in _PRODUCTS and op.inputs[1:] and op.outputs
        )
        weights = {op.inputs[1] for op in products if self.tensors[op.outputs[0]].dtype.kind == "f"}
        return sorted(i for i in weights if self.tensors[i].load and self.tensors[i].quantization)


def _get_item[T](items: Sequence[T], index: int, description: str) -> T:
    if not 0 <= index < len(items):
        raise MalformedFileError(f"{description} {index} does not exist")
    return items[index]


def _read_buffer(table: FlatBufferTable) -> Array:
    # An offset above 1 locates data that follows the FlatBuffer.
    if (offset := table.get_scalar(1, "Q")) > 1:
        return table.buffer.read_array(offset, table.get_scalar(2, "Q"), np.uint8)
    return table.get_array(0, np.uint8)


def _read_quantization(
    table: FlatBufferTable | None, dtype: np.dtype[Any]
) -> TfliteQuantization | None:
    if table is None or dtype.kind not in "iu":
        return None
    scales, zero_points = table.get_array(2, np.float32), table.get_array(3, np.int64)
    table.buffer.charge_bytes(scales.nbytes // 16)
    if not scales.size or (scales.size == 1 and scales[0] == 0):
        return None
    if zero_points.size not in (1, scales.size):
        raise MalformedFileError(f"{scales.size} scales have {zero_points.size} zero points")
    zero_points = np.broadcast_to(zero_points, scales.shape)
    return TfliteQuantization(scales, zero_points, table.get_scalar(6, "i"))


def _read_tensor(
    table: FlatBufferTable, names: tuple[str, str], buffers: Sequence[FlatBufferTable]
) -> TfliteTensor:
    shape, signature = table.get_integers(0), table.get_integers(7)
    if max(len(shape), len(signature)) > MAX_RANK:
        raise MalformedFileError(f"tensor '{names[0]:.80}' has over {MAX_RANK} axes, the limit")
    type_name = _get_item(schema.TENSOR_TYPES, table.get_scalar(1, "b"), "tensor type")
    has_numpy_type = type_name in np.sctypeDict and type_name.startswith(_NUMERIC_TYPES)
    is_supported = has_numpy_type and np.dtype(type_name).isbuiltin == 1
    dtype = np.dtype(type_name if is_supported else np.uint8)
    quantization_table, reason = table.get_table(4), None
    if not is_supported:
        reason = f"tensors of type {type_name} are not supported"
    elif table.get_scalar(5, "?"):
        reason = "variable tensors, which keep state between inferences, are not supported"
    elif table.get_scalar(10, "I"):
        reason = "weights in external files are not supported"
    elif quantization_table and quantization_table.get_scalar(4, "B"):
        reason = "blockwise and custom quantization are not supported"
    buffer_index, load = table.get_scalar(2, "I"), None
    data = _read_buffer(_get_item(buffers, buffer_index, "buffer")) if buffer_index else np.empty(0)
    if data.size and not reason:
        sparsity = table.get_table(6)
        expected_bytes = math.prod(shape) * dtype.itemsize
        if min(shape, default=1) < 1 or (not sparsity and data.size != expected_bytes):
            raise MalformedFileError(
                f"tensor '{names[0]:.80}' of shape {list(shape)} and type {dtype} has "
                f"{data.size:,} bytes of data"
            )
        values = data[: data.size - data.size % dtype.itemsize].view(dtype)
        if sparsity:
            load = make_sparse_loader(sparsity, shape, values)
        else:
            load = functools.partial(values.reshape, shape)
    quantization = _read_quantization(quantization_table, dtype)
    return TfliteTensor(*names, shape, signature, dtype, quantization, load, reason)


def _read_operator_name(table: FlatBufferTable) -> str:
    # Old files have only the 8-bit field, and new ones limit it to 127.
    code = max(table.get_scalar(0, "b"), table.get_scalar(3, "i"))
    if not 0 <= code < len(schema.OPERATOR_NAMES):
        return f"builtin operator {code}"
    name = schema.OPERATOR_NAMES[code]
    return f"custom {table.get_string(1)}" if name == "CUSTOM" else name


def _read_options(table: FlatBufferTable, op: str) -> dict[str, Any]:
    tag, layout = schema.OPTION_LAYOUTS.get(op, (None, ""))
    # As in LiteRT, a table of another type counts as absent.
    fields = table.get_table(4) if table.get_scalar(3, "B") == tag else None
    options: dict[str, Any] = {}
    for index, (name, code) in enumerate(field.split(":") for field in layout.split()):
        if code == "v":
            options[name] = fields.get_integers(index) if fields else ()
        else:
            default = int(name.startswith("dilation"))
            options[name] = fields.get_scalar(index, code, default) if fields else default
    return options


def _parse_model(content: bytes) -> TfliteModel:
    if content[4:8] != _IDENTIFIER:
        raise MalformedFileError(f"it lacks the identifier {_IDENTIFIER.decode()}")
    root = FlatBuffer(content).get_root()
    if (version := root.get_scalar(0, "I")) != _SCHEMA_VERSION:
        raise MalformedFileError(f"its schema version is {version}; expected {_SCHEMA_VERSION}")
    op_names = [_read_operator_name(table) for table in root.get_tables(1, _MAX_TABLE_COUNT)]
    subgraph = _get_item(root.get_tables(2, _MAX_TABLE_COUNT), 0, "subgraph")
    buffers, tables = root.get_tables(4, _MAX_TABLE_COUNT), subgraph.get_tables(0, _MAX_TABLE_COUNT)
    names = [table.get_string(3) or f"tensor_{index}" for index, table in enumerate(tables)]
    names = list(make_unique_names(names + [f"{name}/channels_first" for name in names]))
    tensors = tuple(
        _read_tensor(table, pair, buffers)
        for table, pair in zip(tables, zip(names, names[len(tables) :]))
    )

    def read_indices(table: FlatBufferTable, field: int, min_index: int = 0) -> tuple[int, ...]:
        indices = table.get_integers(field)
        for index in indices:
            if not min_index <= index < len(tensors):
                raise MalformedFileError(f"tensor {index} does not exist")
        return indices

    operators = []
    for table in subgraph.get_tables(3, limits.MAX_NODE_COUNT):
        op = _get_item(op_names, table.get_scalar(0, "I"), "operator code")
        inputs, outputs = read_indices(table, 1, -1), read_indices(table, 2)
        options, custom_options = _read_options(table, op), table.get_array(5, np.uint8)
        operators.append(TfliteOperator(op, inputs, outputs, options, custom_options))
    inputs, outputs = read_indices(subgraph, 1), read_indices(subgraph, 2)
    written = [*inputs, *(index for operator in operators for index in operator.outputs)]
    if len(set(written)) < len(written) or any(tensors[index].load for index in written):
        raise MalformedFileError("a tensor is written twice, or a constant is written")
    if not (inputs and outputs):
        raise MalformedFileError("it has no inputs or no outputs")
    return TfliteModel(tensors, tuple(operators), inputs, tuple(dict.fromkeys(outputs)))


def read_tflite_model(path: Path) -> TfliteModel:
    with open_input_file(path, limits.MAX_MODEL_BYTES) as stream:
        reject_git_lfs_pointer(path, stream)
        header = stream.read(8)
        stream.seek(0)
        content = stream.read() if header.endswith(_IDENTIFIER) else header
    try:
        return _parse_model(content)
    except MalformedFileError as error:
        raise InputError(
            f"{path}: this is not a TFLite model, or it is truncated or corrupt: {error}; convert "
            "or copy it again"
        ) from None
