"""Passes that remove redundant nodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dspsim.ir.graph import Graph, Node, Shape, Tensor
from dspsim.ops.base import NodeContext
from dspsim.passes.edit import find_consumers, replace_inputs


def _is_identity(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    x, y = tensors[node.inputs[0]], tensors[node.outputs[0]]
    if node.op == "Pad":
        return not any(NodeContext(node, tensors).get_integer_argument("pads", 1) or ())
    return x.dtype == y.dtype and not any(node.outputs[1:])


def drop_identities(graph: Graph) -> Graph:
    """Remove the nodes that change nothing, unless they produce an output or requantize."""
    names: dict[str, str] = {}
    nodes, tensors = [], graph.tensors
    for original in graph.nodes:
        node = replace_inputs(original, names) if names else original
        if node.op in ("Identity", "Dropout", "Cast", "Pad") and _is_identity(node, tensors):
            source, result = tensors[node.inputs[0]], tensors[node.outputs[0]]
            if result.name not in graph.outputs and source.quant is result.quant:
                names[result.name] = source.name
                continue
            if node.op == "Cast":
                node = replace(node, op="Identity", attrs={})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def merge_pads(graph: Graph) -> Graph:
    """Merge each zero Pad whose only consumers are convolutions into their ``pads``."""
    if not any(node.op == "Pad" for node in graph.nodes):
        return graph
    consumers = find_consumers(graph)
    nodes = dict(enumerate(graph.nodes))
    for index, node in enumerate(graph.nodes):
        pads = (
            _get_spatial_zero_pads(NodeContext(node, graph.tensors)) if node.op == "Pad" else None
        )
        name = node.outputs[0]
        if pads is None or not all(
            i in nodes and _accepts_explicit_pads(nodes[i], name) for i in consumers[name]
        ):
            continue
        for consumer in consumers[name]:
            conv = replace_inputs(nodes[consumer], {name: node.inputs[0]})
            conv_pads = conv.attrs.get("auto_pad") != "VALID" and conv.attrs.get("pads")
            total = tuple(a + b for a, b in zip(pads, conv_pads)) if conv_pads else pads
            nodes[consumer] = replace(
                conv, attrs={**conv.attrs, "auto_pad": "NOTSET", "pads": total}
            )
        del nodes[index]
    return replace(graph, nodes=tuple(nodes.values()))


def _accepts_explicit_pads(node: Node, name: str) -> bool:
    explicit = node.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    return node.op == "Conv" and explicit and name not in node.inputs[1:]


def _get_spatial_zero_pads(context: NodeContext) -> Shape | None:
    """Return a Pad's amounts in Conv's format, if it only adds zeros on spatial axes."""
    x, fill = context.get_input(0), context.get_optional_input(2)
    if (
        context.get_attribute("mode", "constant") != "constant"
        or x.quant is not context.result.quant
    ):
        return None
    if (fill and fill.load is None) or np.any(context.get_argument("value", 2, 0)):
        return None
    rank = len(x.shape)
    pads = np.zeros((2, rank), int)
    pads[:, list(context.get_argument("axes", 3, range(rank)))] = np.reshape(
        context.get_argument("pads", 1), (2, -1)
    )
    return None if pads[:, :2].any() or pads.min() < 0 else tuple(pads[:, 2:].ravel().tolist())
