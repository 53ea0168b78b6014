"""Export a graph as an ONNX model, and run it on the host."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.frontend.host.inlining import inline_model
from dspsim.frontend.same_padding import make_pads_explicit
from dspsim.ir.graph import HOST_OPERATOR, OPSET, Array, Graph, Node, Tensor
from dspsim.kernels.onnx_runtime import MIN_OPSET, make_model, open_onnx_session, run_onnx_model


@functools.cache
def find_schema(op: str, opset: int) -> Any:
    """Return the operator's schema, or None. Cached, since onnx copies it on every lookup."""
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None


def get_element_type(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(tensor.dtype)


def make_value_info(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, get_element_type(tensor), tensor.shape)


def make_node_proto(node: Node) -> onnx.NodeProto:
    proto = helper.make_node(node.op, node.inputs, node.outputs, node.name)
    definitions = find_schema(node.op, node.opset).attributes
    for name, value in node.attrs.items():
        attribute_type: Any = int(definitions[name].type) if name in definitions else None
        if isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif attribute_type == onnx.AttributeProto.FLOAT:
            value = float(value)
        proto.attribute.append(helper.make_attribute(name, value, attr_type=attribute_type))
    return proto


def _get_since_version(op: str, opset: int) -> int:
    if op == HOST_OPERATOR:
        return opset
    return max(MIN_OPSET, int(find_schema(op, opset).since_version))


def _append_node(
    graph: onnx.GraphProto, node: Node, tensors: Mapping[str, Tensor], opset: int
) -> None:
    """Add a node, converted if its operator has changed between its own opset and ``opset``."""
    if _get_since_version(node.op, opset) == _get_since_version(node.op, node.opset):
        graph.node.append(make_node_proto(node))
        return
    inputs, outputs = (
        [make_value_info(tensors[name]) for name in dict.fromkeys(names) if name]
        for names in (node.inputs, node.outputs)
    )
    single_node_graph = helper.make_graph([make_node_proto(node)], node.name, inputs, outputs)
    converted = onnx.version_converter.convert_version(
        make_model(single_node_graph, {"": node.opset}), opset
    ).graph

    def qualify_names(names: Iterable[str]) -> list[str]:
        node_names = ("", *node.inputs, *node.outputs)
        return [name if name in node_names else f"{node.name}/{name}" for name in names]

    for proto in converted.node:
        proto.input[:], proto.output[:] = qualify_names(proto.input), qualify_names(proto.output)
    for constant in converted.initializer:
        (constant.name,) = qualify_names([constant.name])
    graph.node.extend(converted.node)
    graph.initializer.extend(converted.initializer)


def _build_model_structure(graph: Graph) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Return the model without initializers, and the values of those by name."""
    nodes = [part for node in graph.nodes for part in (node, *node.fused)]
    # The oldest opset with the same definitions, since onnxruntime lags behind onnx.
    opset = max((_get_since_version(node.op, node.opset) for node in nodes), default=OPSET)
    # An output that the graph does not describe takes the type that its node gives it.
    inputs, outputs = (
        [
            make_value_info(graph.tensors[name])
            if name in graph.tensors
            else onnx.ValueInfoProto(name=name)
            for name in names
        ]
        for names in (graph.inputs, graph.outputs)
    )
    model = make_model(helper.make_graph([], graph.name or "network", inputs, outputs), {"": opset})
    for node in nodes:
        if node.op == HOST_OPERATOR:
            subgraph = node.attrs["subgraph"]
            ports = zip((*subgraph.inputs, *subgraph.outputs), (*node.inputs, *node.outputs))
            inline_model(model, subgraph.load_model(), dict(ports), node.name)
        else:
            _append_node(model.graph, make_pads_explicit(node, graph.tensors), graph.tensors, opset)
    consumed = [name for node in nodes for name in node.inputs if name] + list(graph.outputs)
    loaders = {name: graph.tensors[name].load for name in consumed if name in graph.tensors}
    return model, {name: load() for name, load in loaders.items() if load}


def export_onnx(graph: Graph) -> onnx.ModelProto:
    """Return a self-contained model of a graph whose tensors have no ``quant``."""
    model, constants = _build_model_structure(graph)
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in constants.items())
    return model


def merge_postprocessing(graph: Graph) -> Graph:
    """Return a graph for export, whose last node is the postprocessing."""
    if graph.postprocessing is None:
        return graph
    subgraph = graph.postprocessing.subgraph
    attrs = {"subgraph": subgraph}
    node = Node(
        HOST_OPERATOR, "postprocessing", subgraph.inputs, subgraph.outputs, attrs, subgraph.opset
    )
    return replace(
        graph, nodes=(*graph.nodes, node), outputs=graph.model_outputs, postprocessing=None
    )


def open_session(graph: Graph, options: Any = None) -> Any:
    """Create an onnxruntime session that reads large weights from their arrays."""
    return open_onnx_session(*_build_model_structure(graph), options)


def run_graph(graph: Graph, feeds: Mapping[str, Array], thread_count: int = 0) -> dict[str, Array]:
    """Return the graph's outputs, computed by onnxruntime or ``onnx.reference``."""
    model, constants = _build_model_structure(graph)
    return run_onnx_model(model, feeds, constants, thread_count)
