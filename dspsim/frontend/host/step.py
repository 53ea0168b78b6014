"""One host node as an ONNX model of its own, and the types of its outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.frontend.host.inlining import iterate_graphs, list_schema_versions
from dspsim.frontend.onnx_export import make_node_proto
from dspsim.frontend.onnx_file import get_numpy_dtype
from dspsim.ir.graph import Node, Tensor
from dspsim.kernels.onnx_runtime import (
    MIN_OPSET,
    OnnxRuntimeError,
    make_model,
    run_onnx_model,
    try_onnxruntime,
)
from dspsim.ops.base import UnsupportedNodeError

_MAX_SHAPE_ELEMENTS = 64
"""A constant of up to this size may hold a shape, axes or scales, so shape inference reads it."""


class HostStep(NamedTuple):
    node: Node
    inputs: tuple[str, ...]
    """Includes the tensors that the node's subgraphs read."""
    model: onnx.ModelProto
    """Declares every one of ``inputs`` as an input or an initializer."""


def _make_proto(node: Node) -> onnx.NodeProto:
    domain, _, op = node.op.rpartition(".")
    if not domain:
        return make_node_proto(node)
    attrs = {name: value for name, value in node.attrs.items() if value != ()}
    return helper.make_node(op, node.inputs, node.outputs, node.name, domain=domain, **attrs)


def build_step(
    node: Node,
    input_types: Mapping[str, onnx.TypeProto],
    constants: Mapping[str, Tensor],
    domain_versions: Mapping[str, int],
) -> HostStep:
    """Use the oldest opset with the node's semantics, since onnxruntime lags behind onnx."""
    graph = onnx.GraphProto(name=node.name, node=[_make_proto(node)])
    opset = max((MIN_OPSET, *list_schema_versions(graph, node.opset)))
    for name, input_type in input_types.items():
        tensor = constants.get(name)
        if tensor and tensor.load and not tensor.missing and tensor.size <= _MAX_SHAPE_ELEMENTS:
            graph.initializer.append(numpy_helper.from_array(tensor.load(), name))
        else:
            graph.input.add(name=name, type=input_type)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.outputs if name)
    domains = {proto.domain for each in iterate_graphs(graph) for proto in each.node}
    opsets = {domain: domain_versions.get(domain, 1) for domain in sorted(domains)} | {"": opset}
    return HostStep(node, tuple(input_types), make_model(graph, opsets))


def infer_output_types(step: HostStep) -> list[onnx.TypeProto]:
    """Run onnx's shape inference. A type that it cannot infer is an empty ``TypeProto``."""
    model = step.model
    if all(value.type.WhichOneof("value") for value in model.graph.input):
        try:
            model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except (onnx.shape_inference.InferenceError, RuntimeError, ValueError) as error:
            cause = str(error).strip().splitlines()[0].rpartition("Error] ")[2]
            raise UnsupportedNodeError(f"it is not valid ONNX ({cause})") from None
    types = {value.name: value.type for value in model.graph.value_info}
    return [types.get(value.name, value.type) for value in model.graph.output]


def run_trial(
    step: HostStep, inputs: Sequence[Tensor], inference_error: UnsupportedNodeError | None = None
) -> list[onnx.TypeProto]:
    """Run the node with zeros for its variable ``inputs``, and return its output types.

    Only onnxruntime overrules an ``inference_error``, since ``onnx.reference`` validates little.
    """
    names = {value.name for value in step.model.graph.input}
    feeds = {t.name: np.zeros(t.shape, t.dtype) for t in inputs if t.name in names}
    feeds |= {t.name: t.load() for t in inputs if t.name in names and t.load and not t.missing}
    run_model = try_onnxruntime if inference_error else run_onnx_model
    try:
        outputs = run_model(step.model, feeds, thread_count=1)
    except OnnxRuntimeError as error:
        raise UnsupportedNodeError(f"the reference runtime cannot run it ({error})") from None
    if isinstance(outputs, str):
        raise inference_error or UnsupportedNodeError(outputs)
    return [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        if isinstance(array := outputs[value.name], np.ndarray)
        else onnx.TypeProto()
        for value in step.model.graph.output
    ]


def describe_static_tensor(name: str, value_type: onnx.TypeProto) -> Tensor | None:
    """Return None unless ``value_type`` is a tensor type whose every dimension is known."""
    tensor_type = value_type.tensor_type
    dims = tensor_type.shape.dim
    is_static = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    if not (tensor_type.elem_type and tensor_type.HasField("shape") and is_static):
        return None
    shape = tuple(dim.dim_value for dim in dims)
    return Tensor(name, shape, get_numpy_dtype(tensor_type.elem_type))
