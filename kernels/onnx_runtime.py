"""Run an ONNX model on the host: in onnxruntime, or in ``onnx.reference`` where that fails."""

import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.ir.graph import Array

MIN_OPSET = 7
_MAX_INLINE_ELEMENTS = 1024
"""Constants up to this size are serialized in the model, where shape inference can read them."""
MIN_IR_VERSION = 4
"""Before this version, every initializer had to be a graph input too."""


class OnnxRuntimeError(Exception):
    """Neither onnxruntime nor ``onnx.reference`` can run the model."""


def iterate_messages[T](message: Any, message_type: type[T]) -> Iterator[T]:
    """Yield every nested protobuf message of ``message_type``, at any depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else (value,):
                if isinstance(child, message_type):
                    yield child
                if not isinstance(child, onnx.TensorProto | onnx.ValueInfoProto):
                    yield from iterate_messages(child, message_type)


def iterate_node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the node's inputs, and every name that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from iterate_consumed_names(attribute.g)


def iterate_consumed_names(graph: onnx.GraphProto) -> Iterator[str]:
    """Yield the graph's outputs, and every name that its nodes or their subgraphs read."""
    yield from (info.name for info in graph.output)
    for node in graph.node:
        yield from iterate_node_inputs(node)


def make_model(graph: onnx.GraphProto, opsets: Mapping[str, int]) -> onnx.ModelProto:
    """Wrap ``graph`` in a model with the lowest IR version that ``opsets`` allow."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = max(MIN_IR_VERSION, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return helper.make_model(
        graph, opset_imports=imports, ir_version=ir_version, producer_name="dspsim"
    )


def make_session_options(thread_count: int = 0) -> Any:
    """Return options for one exact run. A ``thread_count`` of 0 is onnxruntime's default."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # For a single run, arenas and prepacked weights only take memory.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Reordering the weights for blocked layouts takes longer than one run gains.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    # Buffers are reused by inferred shape, which is wrong for ceil_mode below opset 22.
    options.enable_mem_reuse = False
    # QDQ models run as written, not fused into the integer kernels that can saturate.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def _reject_external_data(model: onnx.ModelProto) -> None:
    """Both runtimes would resolve an in-memory model's external data in the working directory."""
    for tensor in iterate_messages(model, onnx.TensorProto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location = {entry.key: entry.value for entry in tensor.external_data}.get("location")
            raise OnnxRuntimeError(f"its weight file '{location}' is missing")


def open_onnx_session(
    model: onnx.ModelProto | Path, constants: Mapping[str, Array] = {}, options: Any = None
) -> Any:
    """Create an onnxruntime session. ``constants`` are further initializers, not serialized."""
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    # Failures arrive as exceptions, so the log would only repeat them.
    options.log_severity_level = 4
    if isinstance(model, Path):
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    _reject_external_data(model)
    initializers, borrowed = onnx.ModelProto(), {}
    for name, values in constants.items():
        if values.size <= _MAX_INLINE_ELEMENTS or values.dtype.isbuiltin != 1:
            initializers.graph.initializer.append(numpy_helper.from_array(values, name))
            continue
        borrowed[name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(values))
        stub = initializers.graph.initializer.add(name=name, dims=values.shape)
        stub.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
        stub.data_location = onnx.TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="memory")
    options.add_external_initializers(list(borrowed), list(borrowed.values()))
    # Protobuf merges concatenated messages.
    content = model.SerializeToString() + initializers.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    # The session reads the arrays in place, and does not keep them alive itself.
    session.borrowed = borrowed
    return session


def try_onnxruntime(
    model: onnx.ModelProto | Path,
    feeds: Mapping[str, Array],
    constants: Mapping[str, Array] = {},
    thread_count: int = 0,
) -> dict[str, Array] | str:
    """Return the model's outputs by name, or else onnxruntime's error message."""
    try:
        session = open_onnx_session(model, constants, make_session_options(thread_count))
        outputs = session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})
    except OnnxRuntimeError:
        raise
    except Exception as error:  # onnxruntime's exceptions have no other common base class
        return " ".join(str(error).split())
    return {
        port.name: _restore_float8(output, port.type)
        for port, output in zip(session.get_outputs(), outputs)
    }


def _restore_float8(output: Any, type_name: str) -> Any:
    """onnxruntime returns the bits of an 8-bit float as uint8."""
    if not type_name.startswith("tensor(float8"):
        return output
    element_type = onnx.TensorProto.DataType.Value(type_name[len("tensor(") : -1].upper())
    return output.view(helper.tensor_dtype_to_np_dtype(element_type))


def _run_node(
    node: onnx.NodeProto, feeds: Mapping[str, Any], opsets: Mapping[str, int], thread_count: int
) -> dict[str, Array]:
    from onnx.reference import ReferenceEvaluator

    # Sequences and optionals get no type, which only onnx.reference accepts.
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        if isinstance(v, np.ndarray)
        else onnx.ValueInfoProto(name=name)
        for name, v in feeds.items()
    ]
    names = [name for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=n) for n in names])
    has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
    if not node.domain and not has_subgraph and onnx.defs.has(node.op_type, opsets[""]):
        # The oldest opset with the same definition, since onnxruntime lags behind onnx.
        schema = onnx.defs.get_schema(node.op_type, opsets[""])
        opsets = {"": max(MIN_OPSET, schema.since_version)}
    model = make_model(graph, opsets)
    result = try_onnxruntime(model, feeds, thread_count=thread_count)
    if isinstance(result, dict):
        return result
    try:
        with np.errstate(all="ignore"):
            outputs: Any = ReferenceEvaluator(model).run(None, dict(feeds))
    except Exception as error:  # each operator of onnx.reference raises what NumPy raises
        raise OnnxRuntimeError(
            f"node '{node.name}' ({node.op_type}) fails in onnxruntime ({result:.400}) and in "
            f"onnx.reference ({' '.join(str(error).split()):.200})"
        ) from None
    return {n: np.asarray(v) if isinstance(v, np.generic) else v for n, v in zip(names, outputs)}


def _run_node_by_node(
    model: onnx.ModelProto, feeds: Mapping[str, Array], thread_count: int
) -> dict[str, Array]:
    """``onnx.reference`` is slow and lacks onnxruntime's operators, so it runs few nodes."""
    graph = model.graph
    opsets = {opset.domain.removesuffix("ai.onnx"): opset.version for opset in model.opset_import}
    values = {**{t.name: numpy_helper.to_array(t) for t in graph.initializer}, **feeds}
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    inputs = [list(dict.fromkeys(iterate_node_inputs(node))) for node in graph.node]
    use_counts = Counter(name for names in inputs for name in names)
    use_counts.update(info.name for info in graph.output)
    dependencies = {i: [producers[n] for n in ns if n in producers] for i, ns in enumerate(inputs)}
    for index in graphlib.TopologicalSorter(dependencies).static_order():
        operands = {name: values[name] for name in inputs[index] if name in values}
        values.update(_run_node(graph.node[index], operands, opsets, thread_count))
        use_counts.subtract(inputs[index])
        for name in operands:
            if not use_counts[name]:
                del values[name]
    return {info.name: values[info.name] for info in graph.output}


def run_onnx_model(
    model: onnx.ModelProto,
    feeds: Mapping[str, Array],
    constants: Mapping[str, Array] = {},
    thread_count: int = 0,
) -> dict[str, Array]:
    """Return the outputs of a model without local functions, by name."""
    result = try_onnxruntime(model, feeds, constants, thread_count)
    if isinstance(result, dict):
        return result
    return _run_node_by_node(model, {**constants, **feeds}, thread_count)
