"""Inline the function bodies with which ONNX defines operators such as Attention."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import onnx
from onnx import helper

from dspsim.frontend import folding, limits, onnx_nodes
from dspsim.frontend.expansion.builder import SubgraphBuilder
from dspsim.frontend.host.inlining import iterate_graphs, rename_tensors
from dspsim.frontend.host.policy import is_product
from dspsim.frontend.onnx_export import find_schema, make_node_proto, make_value_info
from dspsim.ir.graph import Node, Tensor
from dspsim.ops.base import NodeContext, UnsupportedNodeError


def has_function_body(node: Node) -> bool:
    schema = find_schema(node.op, node.opset)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def _build_function(context: NodeContext) -> tuple[onnx.FunctionProto, int]:
    """Return the body of ``context.node``, and the opset in which the body is written."""
    node, schema = context.node, find_schema(context.node.op, context.node.opset)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    opset = max((version for version in versions if version <= node.opset), default=min(versions))
    if not schema.has_context_dependent_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(opset)), opset
    types = [
        make_value_info(context.tensors[name]).type if name else onnx.TypeProto()
        for name in node.inputs
    ]
    try:
        serialized = schema.get_context_dependent_function_with_opset_version(
            opset, make_node_proto(node).SerializeToString(), [t.SerializeToString() for t in types]
        )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedNodeError(f"it is not valid ONNX ({error})") from None
    if not serialized:
        raise UnsupportedNodeError("ONNX defines no function body for its attributes and inputs")
    return onnx.FunctionProto.FromString(serialized), opset


def _resolve_attribute_references(root: onnx.GraphProto, node: Node) -> None:
    declared = find_schema(node.op, node.opset).attributes
    values = {name: a.default_value for name, a in declared.items() if a.default_value.type}
    values |= {attribute.name: attribute for attribute in make_node_proto(node).attribute}
    for proto in (proto for graph in iterate_graphs(root) for proto in graph.node):
        for attribute in list(proto.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in values:
                attribute.CopyFrom(values[reference])
                attribute.name = name
            elif reference:
                proto.attribute.remove(attribute)


def expand_function(builder: SubgraphBuilder) -> None:
    node = builder.context.node
    if not is_product(node) and folding.infer_onnx_outputs(node, builder.context.tensors) is None:
        raise UnsupportedNodeError("the shape of its output is computed at run time")
    function, opset = _build_function(builder.context)
    outputs = {formal: name for formal, name in zip(function.output, node.outputs) if name}
    ports = dict.fromkeys(function.input, "") | dict(zip(function.input, node.inputs)) | outputs
    graph = helper.make_graph(
        function.node, node.name, [], [onnx.ValueInfoProto(name=name) for name in outputs]
    )
    make_local_name = functools.cache(builder.make_name)
    for proto in graph.node:
        proto.name = make_local_name(next(filter(None, proto.output)))
    rename_tensors(graph, lambda name: ports[name] if name in ports else make_local_name(name))
    _resolve_attribute_references(graph, node)
    builder.nodes += onnx_nodes.read_nodes(graph, opset)


def simplify_node(node: Node, tensors: Mapping[str, Tensor]) -> Node:
    """Replace a no-op by Identity. Function bodies handle absent options with such nodes."""
    if node.op not in ("Cast", "Add", "Where") or not all(name in tensors for name in node.inputs):
        return node
    inputs = [tensors[name] for name in node.inputs]

    def has_result_shape(x: Tensor) -> bool:
        sizes = (pair for other in inputs for pair in zip(other.shape[::-1], x.shape[::-1]))
        has_max_rank = all(len(other.shape) <= len(x.shape) for other in inputs)
        return has_max_rank and all(size in (1, own_size) for size, own_size in sizes)

    def is_zero(tensor: Tensor) -> bool:
        is_small = tensor.size <= limits.MAX_SHAPE_INPUT_ELEMENTS
        return bool(tensor.load and is_small and not tensor.missing and not tensor.load().any())

    match node.op, inputs:
        case "Cast", [x] if node.attrs["to"] == helper.np_dtype_to_tensor_dtype(x.dtype):
            source = x
        case ("Add", [x, other]) | ("Where", [other, _, x]) if (
            x.load is None and has_result_shape(x) and is_zero(other)
        ):
            source = x
        case _:
            return node
    return replace(node, op="Identity", inputs=(source.name,), attrs={})
