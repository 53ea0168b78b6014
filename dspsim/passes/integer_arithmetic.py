"""Recognize models that do integer arithmetic in float tensors, as NEMO exports them."""

import numpy as np

from dspsim.ir.graph import Graph, Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.numbers import ELEMENT_TYPES
from dspsim.passes.edit import CONTRACTION_OPS, FLOAT, find_consumers, load_constant

_ROUNDING_OPS = ("Floor", "Round", "Cast")
_REQUANTIZATION_OPS = ("Mul", "Add", "Sub", "Div", "Relu", "Clip", *_ROUNDING_OPS)


def _is_rounding(node: Node) -> bool:
    if node.op == "Cast":
        return ELEMENT_TYPES[node.attrs["to"]].kind in "iu"
    return node.op in _ROUNDING_OPS


def is_requantized(group: Node) -> bool:
    """Return whether the layer's epilogue rounds its result to an integer."""
    return any(map(_is_rounding, (group, *group.fused)))


def _is_8_bit_clip(node: Node, graph: Graph) -> bool:
    context = NodeContext(node, graph.tensors)
    bounds = context.get_argument("min", 1), context.get_argument("max", 2)
    return None not in bounds and 0 < float(np.ptp(np.hstack(bounds))) < 256


def _has_requantization(node: Node, graph: Graph, consumers: dict[str, list[int]]) -> bool:
    """Return whether constant arithmetic after ``node`` rounds, and clips to 8 bits."""
    is_rounded = is_clipped = False
    while len(indices := consumers[node.outputs[0]]) == 1 and indices[0] < len(graph.nodes):
        name, node = node.outputs[0], graph.nodes[indices[0]]
        operands = [graph.tensors[other] for other in node.inputs if other not in ("", name)]
        if node.op not in _REQUANTIZATION_OPS or not all(
            x.load and not x.missing for x in operands
        ):
            break
        is_rounded |= _is_rounding(node)
        is_clipped |= node.op == "Clip" and _is_8_bit_clip(node, graph)
    return is_rounded and is_clipped


def _holds_int8(weights: Tensor) -> bool:
    if weights.load is None or weights.dtype != FLOAT:
        return False
    if weights.missing:
        return True
    values = load_constant(weights)
    return np.array_equal(values, np.rint(values).clip(-128, 127))


def uses_integer_arithmetic(graph: Graph) -> bool:
    """Return whether all weights are int8 values, and some result is requantized to 8 bits."""
    if not any(node.op in _ROUNDING_OPS for node in graph.nodes):
        return False
    consumers = find_consumers(graph)
    contractions = [node for node in graph.nodes if node.op in CONTRACTION_OPS]
    return any(_has_requantization(node, graph, consumers) for node in contractions) and all(
        _holds_int8(graph.tensors[node.inputs[1]]) for node in contractions
    )
