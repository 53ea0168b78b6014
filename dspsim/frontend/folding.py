"""Fold constant and shape subgraphs. Shapes are inferred at once, and values on demand."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from dspsim.errors import InputError
from dspsim.frontend import limits
from dspsim.frontend.onnx_export import find_schema, make_node_proto, make_value_info, run_graph
from dspsim.frontend.onnx_file import get_numpy_dtype
from dspsim.ir.graph import Array, Graph, Node, Tensor
from dspsim.kernels.onnx_runtime import OnnxRuntimeError
from dspsim.ops.base import UnsupportedNodeError

SHAPE_OPERATORS = ("Shape", "Size")
"""Constant for any input values, since all shapes are static."""

_UNFOLDABLE_OPERATORS = (
    "DequantizeLinear",
    "Bernoulli",
    "Multinomial",
    "If",
    "Loop",
    "Scan",
    "SequenceMap",
)
"""Weights must stay quantized, random outputs are not constant, and loops may not terminate."""

_MAX_SHAPE_ELEMENTS = 64
"""A constant up to this size may hold a shape, axes or scales, so shape inference sees it."""
_FLOAT_SHAPE_OPERATORS = ("Range", "Resize", "Upsample", "OneHot")


def can_fold(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    """Whether the node's outputs are constants if its inputs are."""
    if node.op == "DequantizeLinear" and (x := tensors.get(node.inputs[0])):
        # No kernel reads 8-bit floats or scales for blocks, so such weights become float32.
        return bool(node.attrs.get("block_size")) or "float" in x.dtype.name
    has_schema = find_schema(node.op, node.opset) is not None
    return has_schema and node.op not in _UNFOLDABLE_OPERATORS and not node.op.startswith("Random")


def make_constant(name: str, values: Array) -> Tensor:
    return Tensor(name, values.shape, values.dtype, lambda: values)


def infer_onnx_outputs(node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor] | None:
    """Return the outputs from onnx's shape inference, or None if a dimension is unknown."""
    if (schema := find_schema(node.op, node.opset)) is None:
        return None
    inputs = [tensors[name] for name in node.inputs if name]
    dtype_kinds = "if" if node.op in _FLOAT_SHAPE_OPERATORS else "i"
    data = {
        t.name: numpy_helper.from_array(t.load(), t.name)
        for t in inputs
        if t.load
        and not t.missing
        and t.dtype.kind in dtype_kinds
        and t.size <= _MAX_SHAPE_ELEMENTS
    }
    try:
        types = {tensor.name: make_value_info(tensor).type for tensor in inputs}
        types[""] = onnx.TypeProto()
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, make_node_proto(node), types, data
        )
    except (
        RuntimeError,
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        TypeError,
        ValueError,
    ) as error:
        raise UnsupportedNodeError(f"it is not valid ONNX ({str(error).splitlines()[0]})") from None
    outputs = []
    for name in filter(None, node.outputs):
        tensor_type = inferred.get(name, onnx.TypeProto()).tensor_type
        if not tensor_type.HasField("shape") or not all(
            d.HasField("dim_value") for d in tensor_type.shape.dim
        ):
            return None
        shape = tuple(d.dim_value for d in tensor_type.shape.dim)
        outputs.append(
            limits.check_tensor(Tensor(name, shape, get_numpy_dtype(tensor_type.elem_type)))
        )
    return outputs


def _evaluate_node(node: Node, tensors: Mapping[str, Tensor], location: str) -> dict[str, Array]:
    operands = {name: tensors[name] for name in node.inputs if name}
    feeds = {name: t.load() for name, t in operands.items() if t.load}
    inputs = {name: replace(tensor, load=None) for name, tensor in operands.items()}
    graph = Graph(node.name, (node,), inputs, tuple(inputs), tuple(filter(None, node.outputs)))
    try:
        return run_graph(graph, feeds, thread_count=1)
    except OnnxRuntimeError as error:
        raise InputError(
            f"{location}: the constant output of node '{node.name}' cannot be computed: {error}; "
            "export the model again with its constants folded"
        ) from None


def fold_constant_node(node: Node, tensors: Mapping[str, Tensor], location: str) -> list[Tensor]:
    """Return the outputs of a node that reads only constants or a shape."""
    inputs = [tensors[name] for name in node.inputs if name]
    outputs = infer_onnx_outputs(node, tensors)
    if node.op == "Shape":
        shape = inputs[0].shape[node.attrs.get("start") : node.attrs.get("end")]
        return [make_constant(node.outputs[0], np.array(shape, np.int64))]
    if node.op == "Size":
        return [make_constant(node.outputs[0], np.array(inputs[0].size, np.int64))]
    if node.op == "Identity":
        return [replace(inputs[0], name=node.outputs[0])]
    evaluate = functools.cache(lambda: _evaluate_node(node, tensors, location))
    if outputs is None:
        if max((tensor.size for tensor in inputs), default=0) > limits.MAX_SHAPE_INPUT_ELEMENTS:
            raise UnsupportedNodeError(
                f"its shape depends on over {limits.MAX_SHAPE_INPUT_ELEMENTS:,} values, the limit"
            )
        return [make_constant(name, array) for name, array in evaluate().items()]

    max_size = max(limits.MAX_GENERATED_ELEMENTS, sum(tensor.size for tensor in inputs))
    if any(tensor.size > max_size for tensor in outputs):
        raise UnsupportedNodeError(
            f"it generates more than {limits.MAX_GENERATED_ELEMENTS:,} values, the limit"
        )

    def make_loader(name: str) -> Callable[[], Array]:
        return lambda: evaluate()[name]

    missing = any(tensor.missing for tensor in inputs)
    outputs = [replace(t, load=make_loader(t.name), missing=missing) for t in outputs]
    # Small results are computed now, so that a long chain of lazy loads cannot overflow the stack.
    if not missing and all(t.size <= _MAX_SHAPE_ELEMENTS and t.dtype.kind in "ib" for t in outputs):
        evaluate()
    return outputs
