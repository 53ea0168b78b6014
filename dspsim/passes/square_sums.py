"""Merge a square into the reduction that consumes it, as in a decomposed LayerNormalization.

The range of squares is the square of their operand's, so an integer tensor cannot hold them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dspsim.ir.graph import Graph, Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.passes.edit import (
    FLOAT,
    add_constant,
    find_consumers,
    load_constant,
    make_unique_name,
    replace_input,
)

_AXES_INPUT_OPSET = 18
"""Before it, ReduceSumSquare has ``axes`` as an attribute, even where ReduceSum has an input."""


def _is_square(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    if node.op not in ("Mul", "Pow"):
        return False
    x, other = (tensors[name] for name in node.inputs)
    if x.dtype != FLOAT or x.shape != tensors[node.outputs[0]].shape:
        return False
    if node.op == "Mul":
        return x is other
    return other.load is not None and not other.missing and bool((load_constant(other) == 2).all())


def _make_square_sum_node(context: NodeContext, operand: str) -> Node:
    node = replace(replace_input(context.node, 0, operand), op="ReduceSumSquare")
    if node.opset >= _AXES_INPUT_OPSET:
        return node
    attrs = {"keepdims": context.get_attribute("keepdims", 1)}
    if axes := context.get_integer_argument("axes", 1):
        attrs["axes"] = axes
    return replace(node, inputs=(operand,), attrs=attrs)


def merge_square_sums(graph: Graph) -> Graph:
    """Replace ReduceSum or ReduceMean of a square by ReduceSumSquare, and a Mul for the mean."""
    squares = {node.outputs[0]: node for node in graph.nodes if _is_square(node, graph.tensors)}
    if not squares:
        return graph
    consumers, tensors = find_consumers(graph), dict(graph.tensors)
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        x, y = tensors[node.inputs[0]], tensors[node.outputs[0]]
        is_sum = node.op in ("ReduceSum", "ReduceMean") and x.size > y.size
        if not (is_sum and x.name in squares and len(consumers[x.name]) == 1):
            nodes[y.name] = node
            continue
        total = _make_square_sum_node(NodeContext(node, tensors), nodes.pop(x.name).inputs[0])
        if node.op == "ReduceSum":
            nodes[y.name] = total
            continue
        name = make_unique_name(f"{node.name}/sum", tensors)
        tensors[name], nodes[name] = replace(y, name=name), replace(total, outputs=(name,))
        factor = add_constant(
            tensors, f"{node.name}/factor", (), partial(np.array, y.size / x.size)
        )
        nodes[y.name] = Node("Mul", f"{node.name}/mean", (name, factor), (y.name,), {}, node.opset)
    return replace(graph, nodes=tuple(nodes.values()), tensors=tensors)
