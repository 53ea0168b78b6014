"""Load a network from the zoo, a layer list or a file."""

from collections.abc import Mapping
from pathlib import Path

from dspsim.codec.magic import is_archive
from dspsim.errors import InputError
from dspsim.frontend import layer_list, topology
from dspsim.frontend.cutting import cut_graph
from dspsim.frontend.zoo import registry
from dspsim.ir.graph import Graph, Shape
from dspsim.reading import is_tflite
from dspsim.settings import NetworkSource


def _is_onnx_model(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() != ".csv" and not is_tflite(path)


def load_network(source: NetworkSource, seed: int, shapes: Mapping[str, Shape] = {}) -> Graph:
    """``shapes`` are those of the user's input data, which fix dynamic dimensions."""
    if source.host_nodes and not _is_onnx_model(source.path):
        raise InputError(f"host_nodes: {source.location} is not an ONNX model; remove the key")
    if source.layers is not None:
        graph = layer_list.build_layer_list(source, seed, shapes)
    elif source.path is None:
        graph = registry.build_zoo_network(source, seed, shapes)
    elif source.path.suffix.lower() == ".csv":
        graph = topology.read_topology(source.path, seed)
    elif is_archive(source.path):
        from dspsim.frontend.compressed import read_compressed_model

        return read_compressed_model(
            source.path, source.shapes, shapes, source.outputs, source.host_nodes
        )
    elif is_tflite(source.path):
        from dspsim.frontend.tflite.importing import import_tflite

        return import_tflite(source.path, source, shapes)
    else:
        from dspsim.frontend.onnx_file import read_model
        from dspsim.frontend.onnx_import import import_onnx

        model = read_model(source.path)
        return import_onnx(
            model, source.path, source.shapes, shapes, source.outputs, source.host_nodes
        )
    return cut_graph(graph, source.outputs, source.location) if source.outputs else graph
