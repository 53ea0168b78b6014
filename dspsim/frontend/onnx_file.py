"""Read an ONNX file's model, its constants and its declared input shapes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from dspsim.errors import InputError
from dspsim.frontend import external_data, limits
from dspsim.frontend.onnx_lazy_parser import parse_model_lazily
from dspsim.frontend.shapes import DeclaredShape
from dspsim.ir.graph import Array, Tensor
from dspsim.kernels.onnx_runtime import iterate_messages
from dspsim.ops.base import UnsupportedNodeError
from dspsim.reading import open_input_file, reject_git_lfs_pointer

_SCALAR_ATTRIBUTE_TYPES = frozenset(
    map(onnx.AttributeProto.AttributeType.Value, ("INT", "INTS", "FLOAT", "FLOATS"))
)
"""Only the field of an attribute's declared type is read, so these hold no tensor."""


def _has_utf8_names(graph: onnx.GraphProto) -> bool:
    """Protobuf returns bytes for a name that is not UTF-8."""
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    return bytes not in set(map(type, names))


def read_model(path: Path) -> onnx.ModelProto:
    """Parse the file. Large weights become external data, which ``inline_weights`` loads."""
    with open_input_file(path, limits.MAX_MODEL_BYTES) as stream:
        reject_git_lfs_pointer(path, stream)
        try:
            model = parse_model_lazily(stream)
        except DecodeError:
            model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import and _has_utf8_names(model.graph)):
        raise InputError(
            f"{path}: this is not an ONNX model, or it is truncated; export or copy it again"
        )
    return model


@functools.cache
def get_numpy_dtype(element_type: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise UnsupportedNodeError(f"{element_type} is not an ONNX element type") from None


def _inline_tensor(proto: onnx.TensorProto, path: Path) -> None:
    load_values = read_constant(proto, proto.name, path).load
    assert load_values is not None
    proto.CopyFrom(numpy_helper.from_array(load_values(), proto.name))


def inline_weights(model: onnx.ModelProto, path: Path) -> None:
    """Load all external data into ``model``. onnx's own loader rejects a model hub's symlinks."""
    for proto in external_data.list_external_tensors(model):
        _inline_tensor(proto, path)


def resolve_nested_tensors(model: onnx.ModelProto, path: Path) -> None:
    """Validate the location of every tensor in an attribute or a subgraph, and inline its data.

    Such tensors reach a runtime inside their node. Top-level Constant nodes still load lazily.
    A Constant with ``sparse_value`` becomes a sparse initializer of its graph.
    """
    graphs = [model.graph]
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.type in _SCALAR_ATTRIBUTE_TYPES:
                continue
            graphs += iterate_messages(attribute, onnx.GraphProto)
            for proto in external_data.list_external_tensors(attribute):
                exists = external_data.locate_data_file(proto, path).exists
                if exists and node.op_type != "Constant":
                    _inline_tensor(proto, path)
    for graph in graphs:
        for index, node in reversed(list(enumerate(graph.node))):
            is_constant = (
                node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1
            )
            if is_constant and node.attribute[0].HasField("sparse_tensor"):
                graph.sparse_initializer.append(node.attribute[0].sparse_tensor)
                graph.sparse_initializer[-1].values.name = node.output[0]
                del graph.node[index]


def list_weight_files(path: Path) -> list[Path]:
    """Return the external data files of a model that exist."""
    tensors = external_data.list_external_tensors(read_model(path))
    files = {external_data.locate_data_file(proto, path) for proto in tensors}
    return sorted(path.parent / file.location for file in files if file.location and file.exists)


def _make_lazy_tensor(
    name: str, dims: Any, element_type: int, read: Callable[[], Array], path: Path, missing: bool
) -> Tensor:
    loaded: list[Array] = []

    def load_values() -> Array:
        try:
            loaded[:] = loaded or [read()]
        except (ValueError, TypeError, IndexError, OSError) as error:
            raise InputError(
                f"{path}: the values of '{name}' cannot be read ({error}); export the model again"
            ) from None
        return loaded[0]

    dtype = get_numpy_dtype(element_type)
    return limits.check_tensor(Tensor(name, tuple(dims), dtype, load_values, missing=missing))


def read_constant(
    proto: onnx.TensorProto,
    name: str,
    path: Path,
    files: dict[str, external_data.DataFile] | None = None,
) -> Tensor:
    """Return a constant that loads on demand. ``files`` caches resolved locations."""
    read: Callable[[], Array] = functools.partial(numpy_helper.to_array, proto)
    missing = False
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        file = external_data.locate_data_file(proto, path, files)
        read = functools.partial(external_data.read_data, proto, file, path)
        missing = not file.exists
    return _make_lazy_tensor(name, proto.dims, proto.data_type, read, path, missing)


def _read_sparse_constant(proto: onnx.SparseTensorProto, path: Path) -> Tensor:
    name = proto.values.name
    values, indices = (read_constant(part, name, path) for part in (proto.values, proto.indices))

    def load_dense_values() -> Array:
        assert values.load and indices.load
        dense, positions = np.zeros(proto.dims, values.dtype), indices.load()
        if values.shape != positions.shape[:1] or positions.min(initial=0) < 0:
            raise ValueError("a sparse tensor needs one non-negative index for each value")
        if positions.ndim == 2:
            positions = np.ravel_multi_index(tuple(positions.T), dense.shape)
        dense.reshape(-1)[positions] = values.load()
        return dense

    missing = values.missing or indices.missing
    tensor = _make_lazy_tensor(
        name, proto.dims, proto.values.data_type, load_dense_values, path, missing
    )
    if tensor.size > limits.MAX_GENERATED_ELEMENTS:
        raise UnsupportedNodeError(
            f"sparse constant '{name}' expands to over {limits.MAX_GENERATED_ELEMENTS:,} values, "
            "the limit"
        )
    return tensor


def read_constants(graph: onnx.GraphProto, path: Path) -> dict[str, Tensor]:
    """Return the graph's dense and sparse initializers by name."""
    files: dict[str, external_data.DataFile] = {}
    tensors = [read_constant(proto, proto.name, path, files) for proto in graph.initializer]
    tensors += [_read_sparse_constant(proto, path) for proto in graph.sparse_initializer]
    return {tensor.name: tensor for tensor in tensors}


def get_declared_shape(info: onnx.ValueInfoProto) -> DeclaredShape | None:
    tensor_type = info.type.tensor_type
    if not tensor_type.HasField("shape"):
        return None
    dims = tensor_type.shape.dim
    return tuple(dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) for dim in dims)
