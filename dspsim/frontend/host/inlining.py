"""Copy the nodes of one ONNX model into another."""

from collections.abc import Callable, Iterator, Mapping

import onnx

from dspsim.ops.base import UnsupportedNodeError

STANDARD_DOMAINS = ("", "ai.onnx")


def iterate_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield ``graph`` and all its nested subgraphs."""
    yield graph
    for proto in graph.node:
        for attribute in proto.attribute:
            if attribute.HasField("g"):
                yield from iterate_graphs(attribute.g)


def rename_tensors(root: onnx.GraphProto, rename: Callable[[str], str]) -> None:
    """Apply ``rename`` to every tensor name in ``root`` and its subgraphs."""
    for graph in iterate_graphs(root):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = rename(value.name)
        for initializer in graph.initializer:
            initializer.name = rename(initializer.name)
        for proto in graph.node:
            proto.input[:] = [name and rename(name) for name in proto.input]
            proto.output[:] = [name and rename(name) for name in proto.output]


def get_standard_opset(model: onnx.ModelProto) -> int:
    return next(int(o.version) for o in model.opset_import if o.domain in STANDARD_DOMAINS)


def list_schema_versions(root: onnx.GraphProto, opset: int) -> list[int]:
    """Return the opset in which each standard node's operator last changed, up to ``opset``."""
    return [
        onnx.defs.get_schema(proto.op_type, opset).since_version
        for graph in iterate_graphs(root)
        for proto in graph.node
        if proto.domain in STANDARD_DOMAINS and onnx.defs.has(proto.op_type, opset)
    ]


def inline_model(
    target: onnx.ModelProto, source: onnx.ModelProto, names: Mapping[str, str], prefix: str
) -> None:
    """Append the nodes and initializers of ``source`` to ``target``, converted to its opset.

    ``names`` maps tensors of ``source`` to those of ``target``. Other names are given ``prefix``.
    """
    opset, source_opset = get_standard_opset(target), get_standard_opset(source)
    if list_schema_versions(source.graph, opset) != list_schema_versions(
        source.graph, source_opset
    ):
        try:
            source = onnx.version_converter.convert_version(source, opset)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise UnsupportedNodeError(
                f"host node '{prefix}' cannot be converted to opset {opset} ({error})"
            ) from None
    initializers = [proto for proto in source.graph.initializer if proto.name not in names]
    graph = onnx.GraphProto(node=source.graph.node, initializer=initializers)
    rename_tensors(graph, lambda name: names.get(name, f"{prefix}/host/{name}"))
    for index, proto in enumerate(graph.node):
        proto.name = f"{prefix}/host/{index}" if len(graph.node) > 1 else prefix
    target.graph.node.extend(graph.node)
    target.graph.initializer.extend(graph.initializer)
    domains = {entry.domain for entry in target.opset_import}
    target.opset_import.extend(o for o in source.opset_import if o.domain not in domains)
    target.ir_version = max(target.ir_version, source.ir_version)
