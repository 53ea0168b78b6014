"""Load and run the ONNX file behind a graph, cut at the graph's outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from dspsim.frontend import external_data, onnx_file, onnx_nodes
from dspsim.frontend.onnx_functions import inline_functions
from dspsim.ir.graph import Array
from dspsim.kernels.onnx_runtime import (
    MIN_IR_VERSION,
    iterate_consumed_names,
    iterate_messages,
    run_onnx_model,
    try_onnxruntime,
)


def set_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Replace the graph's outputs, keeping the types that it declares for them."""
    declared = {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}
    outputs = onnx.GraphProto(
        output=[declared.get(name) or onnx.ValueInfoProto(name=name) for name in names]
    )
    del graph.output[:]
    graph.output.extend(outputs.output)


def remove_dead_code(model: onnx.ModelProto) -> None:
    """Sort the nodes, and remove the nodes and initializers that no output depends on."""
    graph = model.graph
    live = onnx.GraphProto(node=[node for _, node in onnx_nodes.sort_live_nodes(graph)])
    del graph.node[:]
    graph.node.extend(live.node)
    unused = {tensor.name for tensor in graph.initializer} - set(iterate_consumed_names(graph))
    for items in (graph.input, graph.initializer):
        for index in reversed(range(len(items))):
            if items[index].name in unused:
                del items[index]


def load_source_model(path: Path, output_names: Sequence[str]) -> onnx.ModelProto:
    """Return the file's model, without what dspsim accepts and onnxruntime rejects.

    Top-level constants may still have external data.
    """
    model = inline_functions(onnx_file.read_model(path))
    onnx_file.resolve_nested_tensors(model, path)
    set_outputs(model.graph, output_names)
    # Unnamed nodes are named after their indices, which removing other nodes would change.
    nodes = onnx_nodes.read_nodes(model.graph, onnx_nodes.get_opset_version(model))
    for (_, proto), node in zip(onnx_nodes.sort_live_nodes(model.graph), nodes):
        proto.name = node.name
    remove_dead_code(model)
    for proto in iterate_messages(model.graph, onnx.NodeProto):
        for index in reversed(range(len(proto.attribute))):
            if not proto.domain and onnx_nodes.is_annotation(proto.attribute[index].name):
                del proto.attribute[index]
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value <= 0:
                dim.ClearField("dim_value")
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
    return model


def run_source_model(
    path: Path, output_names: Sequence[str], feeds: Mapping[str, Array]
) -> dict[str, Array]:
    """Return the values of ``output_names``. onnxruntime reads the file itself where it can."""
    model = onnx_file.read_model(path)
    tensors = external_data.list_external_tensors(model)
    is_complete = all([external_data.locate_data_file(tensor, path).exists for tensor in tensors])
    if is_complete and {info.name for info in model.graph.output} == set(output_names):
        outputs = try_onnxruntime(path, feeds)
        if isinstance(outputs, dict):
            return outputs
    model = load_source_model(path, output_names)
    constants = onnx_file.read_constants(model.graph, path)
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name in constants:
            del model.graph.input[index]
    del model.graph.initializer[:], model.graph.sparse_initializer[:]
    onnx_file.inline_weights(model, path)
    arrays = {name: tensor.load() for name, tensor in constants.items() if tensor.load}
    return run_onnx_model(model, feeds, arrays)
