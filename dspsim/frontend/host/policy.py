"""Which nodes may run on the host."""

import fnmatch
import re
from collections.abc import Iterator, Sequence

import onnx

from dspsim.frontend.host.inlining import iterate_graphs
from dspsim.frontend.onnx_export import find_schema
from dspsim.ir.graph import Node
from dspsim.ops.base import UnsupportedNodeError

NO_KERNEL_REASON = "this operator is not supported"
_RUNTIME_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview.training", "com.microsoft")
_PRODUCT_PATTERN = re.compile(
    "Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|MoE|DeltaNet|Mamba|Proj|Search|Sampling"
    "|EPContext|Snpe|Linear(Classifier|Regressor)"
)
"""Operators that perform convolutions or matrix products, including onnxruntime's."""
_RANDOM_PATTERN = re.compile("Random|Bernoulli|Multinomial")


def _iterate_subgraphs(node: Node) -> Iterator[onnx.GraphProto]:
    for value in node.attrs.values():
        if isinstance(value, onnx.GraphProto):
            yield from iterate_graphs(value)


def _find_operator(node: Node, pattern: re.Pattern[str]) -> str | None:
    """Return the first operator of ``node`` or of its subgraphs that matches ``pattern``."""
    nested = (proto.op_type for graph in _iterate_subgraphs(node) for proto in graph.node)
    return next((op for op in (node.op, *nested) if pattern.search(op)), None)


def list_node_inputs(node: Node) -> list[str]:
    """Return the distinct inputs, and the outer tensors that the node's subgraphs read."""
    if onnx.GraphProto not in map(type, node.attrs.values()):
        return list(dict.fromkeys(filter(None, node.inputs)))
    names, local_names = list(node.inputs), {""}
    for graph in _iterate_subgraphs(node):
        local_names.update(value.name for value in graph.input)
        local_names.update(initializer.name for initializer in graph.initializer)
        local_names.update(name for proto in graph.node for name in proto.output)
        names += (name for proto in graph.node for name in proto.input)
        names += (value.name for value in graph.output)
    local_names.difference_update(filter(None, node.inputs))
    return [name for name in dict.fromkeys(names) if name not in local_names]


def is_product(node: Node) -> bool:
    """Whether the node or one of its subgraphs performs a convolution or a matrix product."""
    is_unary_einsum = node.op == "Einsum" and len(node.inputs) == 1
    return not is_unary_einsum and _find_operator(node, _PRODUCT_PATTERN) is not None


def update_product_ancestors(names: set[str], nodes: Sequence[Node]) -> None:
    """Add to ``names`` the tensors from which ``nodes`` compute a product or one of ``names``."""
    for node in reversed(nodes):
        if not names.isdisjoint(node.outputs) or is_product(node):
            names.update(list_node_inputs(node))


def has_container_type(node: Node) -> bool:
    """Whether the node works on sequences or optionals, which only the host can represent."""
    return "Sequence" in node.op.removeprefix("ReverseSequence") or "Optional" in node.op


def match_node_names(patterns: Sequence[str], nodes: Sequence[Node]) -> set[str]:
    """Return the node names that match one of ``patterns``, in which ``*`` is a wildcard."""
    names: set[str] = set()
    for pattern in patterns:
        escaped = re.sub(r"[\[?]", r"[\g<0>]", pattern)
        matches = [node.name for node in nodes if fnmatch.fnmatchcase(node.name, escaped)]
        if not matches:
            raise UnsupportedNodeError(f"host_nodes: no node's name matches '{pattern}'")
        names.update(matches)
    return names


def check_host_policy(node: Node, dsp_reason: str, allows_product: bool = False) -> None:
    """Raise unless ``node``, which the DSP cannot run for ``dsp_reason``, may run on the host."""
    domain = node.op.rpartition(".")[0]
    is_known = domain in _RUNTIME_DOMAINS or find_schema(node.op, node.opset)
    if not is_known or (node.op == "Dropout" and any(node.inputs[2:])):
        raise UnsupportedNodeError(dsp_reason)
    if is_product(node) and not allows_product:
        if not _PRODUCT_PATTERN.search(node.op):
            dsp_reason = f"its subgraph contains {_find_operator(node, _PRODUCT_PATTERN)}"
        raise UnsupportedNodeError(
            f"{dsp_reason}; convolutions and matrix products run on the host only if "
            "host_nodes names them"
        )
    if _find_operator(node, _RANDOM_PATTERN):
        raise UnsupportedNodeError(
            "its output is random, and cannot be checked; pass the noise as a model input"
        )
