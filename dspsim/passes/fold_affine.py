"""Fold batch normalization and other per-channel affine nodes into weights and biases."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Graph, Node, Tensor
from dspsim.passes.edit import (
    CONTRACTION_OPS,
    FLOAT,
    add_constant,
    find_consumers,
    get_channel_shape,
    has_codebook,
    load_constant,
)

_ARITHMETIC: Mapping[str, Callable[[Array], tuple[Any, Any]]] = {
    "Add": lambda constant: (1, constant),
    "Sub": lambda constant: (1, -constant),
    "Mul": lambda constant: (constant, 0),
    "Div": lambda constant: (1 / constant, 0),
}


class _AffineNode(NamedTuple):
    """A node that computes ``x * factor + offset``, with a factor and offset for each channel."""

    node: Node
    constants: list[Tensor]

    @property
    def has_factor(self) -> bool:
        return self.node.op not in ("Add", "Sub")

    @property
    def has_offset(self) -> bool:
        return self.node.op not in ("Mul", "Div")

    def compute_coefficients(self) -> tuple[Any, Any]:
        arrays = [load_constant(tensor).astype(np.float64).ravel() for tensor in self.constants]
        if self.node.op in _ARITHMETIC:
            return _ARITHMETIC[self.node.op](arrays[0])
        gain, offset, mean, variance = arrays
        factor = gain / np.sqrt(variance + self.node.attrs.get("epsilon", 1e-5))
        return factor, offset - mean * factor


def fold_affine(graph: Graph) -> Graph:
    """Merge each chain of affine nodes into the preceding contraction, without loading weights."""
    if not any(node.op in _ARITHMETIC or node.op == "BatchNormalization" for node in graph.nodes):
        return graph
    consumers, tensors = find_consumers(graph), dict(graph.tensors)
    nodes = dict(enumerate(graph.nodes))
    for index, node in enumerate(graph.nodes):
        if node.op not in CONTRACTION_OPS or any(
            tensors[n].load is None for n in node.inputs[1:] if n
        ):
            continue
        weights, x = tensors[node.inputs[1]], tensors[node.outputs[0]]
        if weights.dtype != FLOAT or get_channel_shape(node, weights) is None:
            continue
        axis = len(x.shape) - 1 if node.op == "MatMul" else 1
        chain: list[_AffineNode] = []
        while x.quant is None and len(consumers[x.name]) == 1 and consumers[x.name][0] in nodes:
            step = _match_affine_node(nodes[consumers[x.name][0]], x, axis, tensors)
            if step is None or (step.has_factor and has_codebook(weights)):
                break
            chain.append(step)
            del nodes[consumers[x.name][0]]
            x = tensors[step.node.outputs[0]]
        if chain:
            nodes[index] = _fold_chain(node, chain, x.shape[axis], tensors)
    return replace(graph, nodes=tuple(nodes.values()), tensors=tensors)


def _match_affine_node(
    node: Node, x: Tensor, axis: int, tensors: Mapping[str, Tensor]
) -> _AffineNode | None:
    constants = [tensors[name] for name in node.inputs if name and name != x.name]
    if not constants or any(tensor.load is None for tensor in constants):
        return None
    if node.inputs[0] != x.name and node.op not in ("Add", "Mul"):
        return None
    if node.op == "BatchNormalization":
        is_per_channel = axis == 1 and [t.shape for t in constants] == [x.shape[1:2]] * 4
    elif node.op in _ARITHMETIC:
        missing_rank = len(x.shape) - len(constants[0].shape)
        shape = (1,) * missing_rank + constants[0].shape
        is_per_channel = (
            missing_rank >= 0
            and math.prod(shape) == shape[axis]
            and shape[axis] in (1, x.shape[axis])
        )
    else:
        is_per_channel = False
    return _AffineNode(node, constants) if is_per_channel else None


def _fold_chain(
    node: Node, chain: Sequence[_AffineNode], channel_count: int, tensors: dict[str, Tensor]
) -> Node:
    weights = tensors[node.inputs[1]]
    bias = [tensors[name] for name in node.inputs[2:] if name]
    sources = [tensor for step in chain for tensor in step.constants]

    @cache
    @np.errstate(all="ignore")
    def compute_coefficients() -> tuple[Array, Array]:
        factor = np.ones(channel_count)
        offset = (
            load_constant(bias[0]) * np.float64(node.attrs.get("beta", 1)) if bias else factor * 0
        )
        for step in chain:
            step_factor, step_offset = step.compute_coefficients()
            factor, offset = factor * step_factor, offset * step_factor + step_offset
        return factor.astype(FLOAT), offset

    inputs = list(node.inputs[:2])
    if any(step.has_factor for step in chain):
        channel_shape = get_channel_shape(node, weights)
        assert channel_shape is not None
        inputs[1] = name = add_constant(
            tensors,
            f"{node.name}/weights",
            weights.shape,
            lambda: load_constant(weights) * compute_coefficients()[0].reshape(channel_shape),
            [weights, *sources],
        )
        tensors[name] = replace(tensors[name], density=weights.density)
    if bias or any(step.has_offset for step in chain):
        shape = (*bias[0].shape[:-1], channel_count) if bias else (channel_count,)
        name = f"{node.name}/bias"
        inputs.append(
            add_constant(tensors, name, shape, lambda: compute_coefficients()[1], [*bias, *sources])
        )
    attrs = {key: value for key, value in node.attrs.items() if key != "beta"}
    return replace(node, inputs=tuple(inputs), outputs=chain[-1].node.outputs[:1], attrs=attrs)
