"""Strip the weights from the ONNX model in a ``.dspw`` file, and restore them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from dspsim.codec.archive import Archive, ArchiveEntry, make_format_error, parse_archive
from dspsim.errors import InputError
from dspsim.frontend import limits, onnx_file, onnx_source
from dspsim.frontend.onnx_export import export_onnx, get_element_type, merge_postprocessing
from dspsim.frontend.onnx_import import import_onnx
from dspsim.ir.graph import Graph, Shape
from dspsim.reading import is_tflite, read_bytes


def strip_weights(graph: Graph, names: Collection[str]) -> bytes:
    """Return the network as serialized ONNX, with the named initializers empty.

    Where possible this is the source model, with its dynamic dimensions and its metadata.
    """
    size_bytes = sum(t.size * t.dtype.itemsize for t in graph.tensors.values() if t.load)
    if size_bytes >= limits.MAX_MODEL_BYTES:
        raise InputError(f"{graph.name}: {_format_size_error(size_bytes)}")
    model = _strip_source_model(graph, names)
    if model is None:
        empty = {name: replace(graph.tensors[name], load=None) for name in names}
        model = export_onnx(
            merge_postprocessing(replace(graph, tensors={**graph.tensors, **empty}))
        )
    for tensor in map(graph.tensors.__getitem__, names):
        element_type = get_element_type(tensor)
        model.graph.initializer.add(name=tensor.name, dims=tensor.shape, data_type=element_type)
    content: bytes = model.SerializeToString()
    return content


def _format_size_error(size_bytes: int) -> str:
    return (
        f"its weights take {size_bytes:,} bytes, over the limit of {limits.MAX_MODEL_BYTES:,} "
        "for one ONNX file; compress it in parts"
    )


def _strip_source_model(graph: Graph, names: Collection[str]) -> onnx.ModelProto | None:
    """Return the source file's model without the named constants and their producers."""
    if graph.source is None or is_tflite(graph.source):
        return None
    model = onnx_source.load_source_model(graph.source, graph.model_outputs)
    nodes, initializers = model.graph.node, model.graph.initializer
    defined = {t.name for t in initializers} | {name for node in nodes for name in node.output}
    if not defined.issuperset(names):
        return None
    for node in nodes:
        node.output[:] = [f"{name}/dense" if name in names else name for name in node.output]
    onnx_source.remove_dead_code(model)
    for index in reversed(range(len(initializers))):
        if initializers[index].name in names:
            del initializers[index]
    onnx_file.inline_weights(model, graph.source)
    return model


def _restore_initializer(tensor: onnx.TensorProto, entry: ArchiveEntry) -> float:
    """Decode ``entry`` into an empty initializer, and return its density."""
    weights = entry.decode_weights(tuple(tensor.dims))
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    zero = 0 if entry.zero_point is None else entry.zero_point
    return int(np.count_nonzero(weights != zero)) / weights.size


def _restore_model(path: Path) -> tuple[onnx.ModelProto, Archive, dict[str, float]]:
    content = read_bytes(path, limits.MAX_MODEL_BYTES)
    try:
        archive = parse_archive(content)
        try:
            model = onnx.load_model_from_string(archive.model)
            tensors = {tensor.name: tensor for tensor in model.graph.initializer}
            size_bytes = len(archive.model)
            for entry in archive.entries:
                size = math.prod(entry.layout.shape)
                if size != math.prod(tensors[entry.name].dims):
                    raise make_format_error()
                size_bytes += size * (entry.dtype if entry.scale is None else entry.scale).itemsize
                for array in (entry.zero_point, entry.scale):
                    np.broadcast_to(0 if array is None else array, tensors[entry.name].dims)
            if size_bytes >= limits.MAX_MODEL_BYTES:
                raise InputError(_format_size_error(size_bytes))
        except DecodeError, KeyError, ValueError:
            raise make_format_error() from None
        return (
            model,
            archive,
            {e.name: _restore_initializer(tensors[e.name], e) for e in archive.entries},
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def decompress_model(path: Path) -> onnx.ModelProto:
    """Return the pruned model that a ``.dspw`` file holds."""
    return _restore_model(path)[0]


def read_compressed_model(
    path: Path,
    configured_shapes: Mapping[str, Shape],
    data_shapes: Mapping[str, Shape],
    output_names: Sequence[str],
    host_patterns: Sequence[str] = (),
) -> Graph:
    """Import a ``.dspw`` file, with its weights marked for coded storage."""
    model, archive, densities = _restore_model(path)
    graph = import_onnx(model, path, configured_shapes, data_shapes, output_names, host_patterns)
    tensors = dict(graph.tensors)
    for entry in archive.entries:
        if tensor := tensors.get(entry.name):
            density, bits = densities[entry.name], entry.codebook_bits
            tensors[entry.name] = replace(tensor, density=density, codebook_bits=bits)
    return replace(graph, tensors=tensors, source=None, precision=archive.precision)
