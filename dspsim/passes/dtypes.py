"""Assign an element type to each layer and each feature map of a float graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from dspsim.errors import InputError, format_choices
from dspsim.ir.graph import Graph, Node
from dspsim.ir.platform import Precision
from dspsim.passes.edit import CONTRACTION_OPS, FLOAT, find_equivalence_classes
from dspsim.passes.parts import find_moved_inputs

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)

MIN_PART_STEPS = 8
"""An 8-bit tensor is widened if a part of it would span fewer quantization steps."""


@dataclass(eq=False)
class TensorClass:
    """Float tensors that are connected by data movement, and so have one element type."""

    members: list[str]
    dtype: np.dtype
    sources: list[str] = field(default_factory=list)
    """The members that hold new values."""
    producers: list[Node] = field(default_factory=list)
    consumers: list[tuple[Node, str]] = field(default_factory=list)
    """Each layer that computes on a member, with that member."""
    has_output: bool = False


def build_tensor_classes(graph: Graph, dtype: np.dtype) -> list[TensorClass]:
    """Partition the stored float tensors, and the constants that are concatenated with them."""
    tensors = graph.tensors
    moved = [find_moved_inputs(node, tensors) for node in graph.nodes]
    links = [(*inputs, *node.outputs) for node, inputs in zip(graph.nodes, moved) if inputs]
    names = [*graph.inputs]
    names += (name for node, inputs in zip(graph.nodes, moved) for name in (*inputs, *node.results))
    floats = [name for name in names if name in tensors and tensors[name].dtype == FLOAT]
    classes = [TensorClass(members, dtype) for members in find_equivalence_classes(floats, links)]
    class_of = {name: tensor_class for tensor_class in classes for name in tensor_class.members}
    copies: set[str] = set()
    for node, inputs in zip(graph.nodes, moved):
        # A Pad's fill value may extend the range.
        copies.update(node.outputs if inputs and node.op != "Pad" else ())
        for name in node.results:
            if name in class_of:
                class_of[name].producers.append(node)
        for part in () if inputs else (node, *node.fused):
            for name in part.inputs:
                if name in class_of and not tensors[name].load:
                    class_of[name].consumers.append((node, name))
    for tensor_class in classes:
        tensor_class.sources = [name for name in tensor_class.members if name not in copies]
        tensor_class.has_output = any(name in graph.outputs for name in tensor_class.members)
    return classes


def resolve_layer_dtypes(graph: Graph, layers: Mapping[str, Precision]) -> dict[str, np.dtype]:
    """Key ``quantization.layers`` by layer. The name of a fused node stands for its layer."""
    if not layers:
        return {}
    layer_names = {node.name: group.name for group in graph.nodes for node in (group, *group.fused)}
    for name in layers.keys() - layer_names.keys():
        remedy = format_choices(name, layer_names, "use a name from the report's table of layers")
        raise InputError(
            f"{graph.name}: quantization.layers names '{name}', which is no layer; {remedy}"
        )
    return {layer_names[name]: np.dtype(precision) for name, precision in layers.items()}


def apply_layer_dtypes(
    classes: Iterable[TensorClass], layer_dtypes: Mapping[str, np.dtype], graph: Graph
) -> None:
    """Give each class the widest type of its layers. Only contractions can narrow their input."""
    for tensor_class in classes if layer_dtypes else ():
        layers = [node for node, _ in tensor_class.consumers]
        if (
            tensor_class.has_output
            or not layers
            or any(n.op not in CONTRACTION_OPS for n in layers)
        ):
            layers += (n for n in tensor_class.producers if not find_moved_inputs(n, graph.tensors))
        dtypes = [layer_dtypes.get(node.name, tensor_class.dtype) for node in layers]
        dtypes += (
            layer_dtypes[node.name]
            for node in tensor_class.producers
            if node.name in layer_dtypes and find_moved_inputs(node, graph.tensors)
        )
        tensor_class.dtype = max(
            dtypes, key=lambda dtype: dtype.itemsize, default=tensor_class.dtype
        )
