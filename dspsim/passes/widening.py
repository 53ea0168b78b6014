"""Select the tensors of an 8-bit conversion that need 16 bits."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from dspsim.ir.graph import Graph, Node, Tensor
from dspsim.passes.dtypes import INT8, INT16, MIN_PART_STEPS, TensorClass
from dspsim.passes.edit import CONTRACTION_OPS, FLOAT
from dspsim.passes.integer_arithmetic import is_requantized
from dspsim.passes.ranges import Ranges

NORMALIZING_OPS = ("Sigmoid", "HardSigmoid", "Tanh", "Softmax")
"""All their output channels have one unit, so a small channel needs no finer scale."""

_SINGULAR_INPUTS = {"Div": 1, "Reciprocal": 0, "Sqrt": 0, "Log": 0}
"""The input at whose zero each operator's slope is unbounded."""
_GUARD_OPS = ("Add", "Mul", "Div", "Max", "Clip", "Abs")
"""Operators that scale a divisor, or keep it from 0 by an epsilon."""


def _has_singular_use(group: Node, name: str, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether the layer's result depends on the relative error of the tensor ``name``."""
    derived = {name}
    for node in (group, *group.fused):
        if node.op in _SINGULAR_INPUTS and node.inputs[_SINGULAR_INPUTS[node.op]] in derived:
            return True
        variables = {x for x in node.inputs if x and not tensors[x].load}
        if node.op in _GUARD_OPS and variables <= derived:
            derived.add(node.outputs[0])
    return False


def _iterate_singular_operands(tensor_class: TensorClass, graph: Graph) -> Iterator[str]:
    return (
        name
        for node, name in tensor_class.consumers
        if _has_singular_use(node, name, graph.tensors)
    )


def widen_statistics(classes: Iterable[TensorClass], graph: Graph, pinned: Collection[str]) -> None:
    """Use int16 for a reduction's result that is a divisor, such as a norm. This needs no ranges.

    The layers ``pinned`` keep their types.
    """
    for tensor_class in classes:
        names = (n.name for n in tensor_class.producers if n.op.startswith(("Reduce", "Global")))
        is_statistic = tensor_class.dtype == INT8 and any(name not in pinned for name in names)
        if is_statistic and any(_iterate_singular_operands(tensor_class, graph)):
            tensor_class.dtype = INT16


def widen_sampling_grids(classes: Iterable[TensorClass], pinned: Collection[str]) -> None:
    """Use int16 for GridSample's coordinates, whose 8-bit step is a pixel of a 256-pixel axis."""
    for tensor_class in classes:
        if tensor_class.dtype == INT8 and any(
            node.op == "GridSample" and node.inputs[1] == name and node.name not in pinned
            for node, name in tensor_class.consumers
        ):
            tensor_class.dtype = INT16


def widen_accumulator_outputs(classes: Iterable[TensorClass]) -> None:
    """Use int16 for the tensors that a model of integer arithmetic does not requantize."""
    for tensor_class in classes:
        feeds_contraction = any(node.op in CONTRACTION_OPS for node, _ in tensor_class.consumers)
        is_narrow = (
            feeds_contraction
            or not tensor_class.producers
            or is_requantized(tensor_class.producers[0])
        )
        if tensor_class.dtype == INT8 and not is_narrow:
            tensor_class.dtype = INT16


def has_small_divisor(tensor_class: TensorClass, graph: Graph, ranges: Ranges) -> bool:
    """Return whether a divisor, or the operand of Log or Sqrt, comes within a few steps of 0."""
    width = max((ranges[name].width for name in tensor_class.sources), default=0)
    return any(
        max(ranges[name].low, -ranges[name].high) < MIN_PART_STEPS / 256 * width
        for name in _iterate_singular_operands(tensor_class, graph)
    )


def is_positive_divisor(tensor_class: TensorClass, graph: Graph, ranges: Ranges) -> bool:
    """Return whether the class must not round to 0, which it never is in the float model."""
    is_positive = all(ranges[name].low > 0 for name in tensor_class.sources)
    return is_positive and any(_iterate_singular_operands(tensor_class, graph))


def has_wide_indices(
    tensor_class: TensorClass, integer_names: Collection[str], ranges: Ranges
) -> bool:
    """Return whether an output holds integers, such as class indices, beyond 8 bits."""
    widths = (ranges[name].width for name in tensor_class.sources if name in integer_names)
    return tensor_class.has_output and max(widths, default=0) > 255


def find_integer_valued_tensors(graph: Graph) -> set[str]:
    """Return the layers' results that are integers for any input, although their type is float."""
    last_nodes = ((group, *group.fused)[-1] for group in graph.nodes)
    return {
        node.outputs[0]
        for node in last_nodes
        if node.op in ("Floor", "Ceil", "Round", "Sign")
        or (node.op == "Cast" and graph.tensors[node.inputs[0]].dtype != FLOAT)
    }


def has_narrow_output_channel(tensor_class: TensorClass, ranges: Ranges) -> bool:
    """Return whether an output mixes channels of different units, such as pixels and scores."""
    return tensor_class.has_output and any(
        ranges[name].has_narrow_channel(1 / 128)
        for node in tensor_class.producers
        if (node, *node.fused)[-1].op not in NORMALIZING_OPS
        for name in node.results
        if name in tensor_class.sources
    )


def widen_classes(
    classes: Collection[TensorClass],
    narrow_classes: Iterable[TensorClass],
    layer_dtypes: dict[str, np.dtype],
    ranges: Ranges,
) -> list[str]:
    """Store ``narrow_classes`` as int16, with each later tensor that inherits their imbalance.

    Adds the consumers to ``layer_dtypes``, and returns a member of each widened class.
    """
    class_of = {name: tensor_class for tensor_class in classes for name in tensor_class.members}
    pinned, pending, widened = set(layer_dtypes), list(narrow_classes), []
    for tensor_class in pending:
        layers = (*tensor_class.producers, *(node for node, _ in tensor_class.consumers))
        if tensor_class.dtype != INT8 or any(node.name in pinned for node in layers):
            continue
        tensor_class.dtype = INT16
        widened.append(tensor_class.members[-1])
        for node, _ in tensor_class.consumers:
            layer_dtypes[node.name] = INT16
            mixes_channels = node.op in CONTRACTION_OPS and node.attrs.get("group", 1) == 1
            if mixes_channels or (node, *node.fused)[-1].op in NORMALIZING_OPS:
                continue
            for name in (name for name in node.results if name in class_of):
                measured = ranges[name]
                if not measured.channels or measured.has_narrow_channel(MIN_PART_STEPS / 256):
                    pending.append(class_of[name])
    return widened
