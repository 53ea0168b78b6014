"""Trace which concatenated part each element of a tensor comes from, through data movement."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Graph, Node, Shape, Tensor
from dspsim.passes.edit import FLOAT, find_passthrough_inputs

_RESHAPE_OPS = ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


class Parts(NamedTuple):
    sources: list[str]
    """The tensors that hold new values. A label is an index into this list."""
    labels: dict[str, Array]
    """For each tensor, an array of its rank that broadcasts to each element's label."""
    mixed_labels: list[list[int]]
    """Sets of labels that a node mixes in a way that depends on the values."""


def find_moved_inputs(node: Node, tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    """Return the inputs whose stored values ``node`` copies to its outputs unchanged."""
    names = node.inputs[:1] if node.op == "Pad" else find_passthrough_inputs(node)
    is_constant = names and node.op != "Concat" and tensors[names[0]].load
    return () if node.fused or is_constant else tuple(n for n in names if tensors[n].size)


def make_uniform_labels(shape: Shape, label: int = 0) -> Array:
    return np.full((1,) * len(shape), label, np.int32)


def compact_labels(labels: Array) -> Array:
    """Reduce each axis along which ``labels`` is constant to length 1."""
    for axis in range(labels.ndim):
        first = labels.take([0], axis)
        labels = first if (labels == first).all() else labels
    return labels


def trace_parts(graph: Graph, names: Collection[str]) -> Parts:
    """Label the elements of the tensors ``names``, and of those from which they are moved."""
    required, nodes = dict.fromkeys(names), []
    for node in reversed(graph.nodes):
        if any(name in required for name in node.outputs) and (
            moved := find_moved_inputs(node, graph.tensors)
        ):
            nodes.append((node, moved))
            required.update(dict.fromkeys(moved))
    produced = {name for node, _ in nodes for name in node.outputs}
    sources = [name for name in required if name not in produced]
    labels = {n: make_uniform_labels(graph.tensors[n].shape, i) for i, n in enumerate(sources)}
    mixed_labels = []
    for node, moved in reversed(nodes):
        operands = [labels[name] for name in moved]
        outputs = [graph.tensors[name] for name in node.outputs if name]
        present = np.unique(np.concatenate([array.ravel() for array in operands])).tolist()
        if len(present) > 1 and (results := _move_labels(node, moved, operands, graph)):
            labels.update(zip((y.name for y in outputs), map(compact_labels, results)))
        else:
            labels.update({y.name: make_uniform_labels(y.shape, present[0]) for y in outputs})
            mixed_labels.append(present)
    return Parts(sources, labels, mixed_labels)


def label_outputs(graph: Graph) -> dict[str, Array]:
    labels = trace_parts(graph, graph.outputs).labels
    return {name: labels[name] for name in graph.outputs}


def _move_labels(
    node: Node, moved: tuple[str, ...], operands: list[Array], graph: Graph
) -> list[Array] | None:
    """Apply ``node`` to its inputs' labels. Returns None if the result depends on values."""
    shapes, y = [graph.tensors[name].shape for name in moved], graph.tensors[node.outputs[0]]
    if node.op == "Concat":
        axis = node.attrs.get("axis", 1) % len(y.shape)
        extents = np.max([array.shape for array in operands], 0).tolist()
        parts = (
            np.broadcast_to(array, (*extents[:axis], shape[axis], *extents[axis + 1 :]))
            for array, shape in zip(operands, shapes)
        )
        return [np.concatenate(list(parts), axis)]
    (labels,) = operands
    if node.op == "MaxPool":
        return [labels] if labels.size == labels.shape[0] * labels.shape[1] else None
    if node.op == "Transpose":
        return [labels.transpose(node.attrs.get("perm"))]
    if node.op == "Pad" or any(n and graph.tensors[n].load is None for n in node.inputs[1:]):
        return None
    labels = np.broadcast_to(labels, shapes[0])
    if node.op in _RESHAPE_OPS:
        return [labels.reshape(y.shape)] * len(node.outputs)

    from dspsim.frontend.onnx_export import run_graph

    outputs = tuple(filter(None, node.outputs))
    tensors = {name: graph.tensors[name] for name in node.inputs[1:] if name}
    tensors |= {
        name: replace(graph.tensors[name], dtype=FLOAT, load=None, quant=None)
        for name in (moved[0], *outputs)
    }
    feeds = {moved[0]: labels.astype(FLOAT)}
    results = run_graph(Graph(graph.name, (node,), tensors, moved, outputs), feeds)
    return [results[name].astype(np.int32) for name in outputs]
