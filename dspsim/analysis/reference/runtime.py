"""Run a model in its reference runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dspsim.errors import InputError
from dspsim.host import release_free_memory
from dspsim.ir.graph import Array, Graph
from dspsim.passes.edit import (
    CONTRACTION_OPS,
    MAX_INTEGER_BIAS,
    compute_contraction_bound,
    load_constant,
    make_unique_name,
)
from dspsim.passes.operands import DEQUANTIZE
from dspsim.reading import is_tflite

if TYPE_CHECKING:
    from onnx import ModelProto

_WEIGHT_INDICES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
}
"""The inputs that hold each integer contraction's weights and their zero point."""
_FUSED_DYNAMIC_OPS = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
"""The check needs the integer tensors that these hide."""


def run_reference(
    graph: Graph, feeds: Mapping[str, Array], model: Path | bytes | None = None
) -> dict[str, Array]:
    """Return the outputs of ``graph``, computed from ``model`` if that is given.

    A source file is cut at ``graph.outputs``. A serialized model returns its own outputs.
    """
    from onnx import ModelProto

    from dspsim.frontend.onnx_export import run_graph
    from dspsim.frontend.onnx_source import run_source_model
    from dspsim.kernels.onnx_runtime import OnnxRuntimeError, run_onnx_model

    if not graph.outputs:
        return {}
    release_free_memory()
    if isinstance(model, Path) and is_tflite(model):
        from dspsim.frontend.tflite.litert import run_litert

        return run_litert(model, feeds, graph.outputs)
    try:
        if model is None:
            return run_graph(graph, feeds)
        if isinstance(model, Path):
            return run_source_model(model, graph.outputs, feeds)
        return run_onnx_model(ModelProto.FromString(model), feeds)
    except OnnxRuntimeError as error:
        raise InputError(
            f"{graph.name}: the reference cannot run this network: {error}; use "
            "--timing-only, or run the model in its own type with --no-check"
        ) from None


def _can_overflow_accumulator(graph: Graph) -> bool:
    """Whether onnxruntime's 32-bit accumulators may overflow, so that only the QDQ form is exact.

    Its quantizer gives a dead channel a bias of nearly 2**31, and a long sum can reach that too.
    """
    for node in graph.nodes:
        if node.op in CONTRACTION_OPS and compute_contraction_bound(node, graph.tensors) >= 2**31:
            return True
    quantized = (graph.tensors[node.inputs[0]] for node in graph.nodes if node.op == DEQUANTIZE)
    biases = (
        load_constant(tensor) for tensor in quantized if tensor.load and tensor.dtype == "int32"
    )
    return any(abs(bias.astype("int64")).max() > MAX_INTEGER_BIAS for bias in biases)


def build_quantized_model(graph: Graph) -> ModelProto:
    """Return the source model, or else the exported graph, in a form exact on any host.

    Without VNNI, onnxruntime saturates products of uint8 and int8 at 16 bits, and its workaround
    omits newer opsets. Such weights and their zero points are therefore offset by 128, to uint8.
    """
    from onnx import TensorProto, helper

    from dspsim.frontend.onnx_export import export_onnx
    from dspsim.frontend.onnx_file import inline_weights
    from dspsim.frontend.onnx_source import load_source_model

    if graph.source is None or is_tflite(graph.source) or _can_overflow_accumulator(graph):
        return export_onnx(graph)
    model = load_source_model(graph.source, graph.outputs)
    if any(node.op_type in _FUSED_DYNAMIC_OPS for node in model.graph.node):
        return export_onnx(graph)
    inline_weights(model, graph.source)
    types = {name: tensor.dtype.name for name, tensor in graph.tensors.items()}

    def add_node(op: str, *inputs: str, **attrs: Any) -> str:
        name = make_unique_name(f"unsigned {len(model.graph.node)}", types)
        model.graph.node.append(helper.make_node(op, inputs, [name], **attrs))
        return name

    for node in [node for node in model.graph.node if node.op_type in _WEIGHT_INDICES]:
        indices = _WEIGHT_INDICES[node.op_type]
        if (types.get(node.input[0]), types.get(node.input[indices[0]])) == ("uint8", "int8"):
            offset = add_node(
                "Constant", value=helper.make_tensor("", TensorProto.INT32, (), [128])
            )
            node.input.extend([""] * (indices[1] + 1 - len(node.input)))
            for index in indices:
                value = offset
                if node.input[index]:
                    wide = add_node("Cast", node.input[index], to=TensorProto.INT32)
                    value = add_node("Add", wide, offset)
                node.input[index] = add_node("Cast", value, to=TensorProto.UINT8)
    return model
