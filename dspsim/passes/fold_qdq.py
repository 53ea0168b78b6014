"""Fold QuantizeLinear and DequantizeLinear nodes into the quantization of tensors.

Every rounding of the model is preserved. A node whose scale is computed at run time, or differs
between the channels of a feature map, remains in the graph.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dspsim.ir.graph import Graph, Node, Quantization, Tensor
from dspsim.kernels.quantization import dequantize_values
from dspsim.ops.base import NodeContext
from dspsim.passes.dynamic import fold_runtime_scales
from dspsim.passes.edit import (
    FLOAT,
    add_constant,
    find_consumers,
    find_equivalence_classes,
    find_passthrough_inputs,
    load_constant,
    replace_input,
    replace_inputs,
)
from dspsim.passes.operands import (
    DEQUANTIZE,
    QUANTIZE,
    fold_constant_dequantization,
    match_operands,
    read_quantization,
)

_SCALE_PRESERVING_OPS = ("Pad", "Resize", "Upsample", "Clip")


def has_qdq_nodes(graph: Graph) -> bool:
    return any(node.op in (QUANTIZE, DEQUANTIZE) for node in graph.nodes)


def fold_qdq_nodes(graph: Graph, folds_runtime_scales: bool = True) -> Graph:
    """Fold Q and DQ nodes. Integer tensors keep their names, which the layerwise check needs."""
    if not has_qdq_nodes(graph):
        return graph
    graph, stored = fold_constant_dequantization(graph)
    graph = _eliminate_conversions(_fold_integer_clips(_annotate_integer_tensors(graph)))
    if folds_runtime_scales:
        graph = fold_runtime_scales(graph, stored)
    return match_operands(graph, stored)


def _find_scale_preserving_inputs(node: Node, graph: Graph) -> tuple[str, ...]:
    """Return the inputs that may pass through ``node`` as integers at an unchanged scale."""
    if node.op == "Clip" and not all(graph.tensors[n].load for n in node.inputs[1:] if n):
        return ()
    return node.inputs[:1] if node.op in _SCALE_PRESERVING_OPS else find_passthrough_inputs(node)


def _annotate_integer_tensors(graph: Graph) -> Graph:
    """Set ``quant`` on integer tensors whose producers and consumers agree on it."""
    tensors = dict(graph.tensors)
    quants: dict[tuple[Any, ...], Quantization] = {}
    candidates: dict[str, set[Quantization | None]] = defaultdict(set)
    links = []
    for node in graph.nodes:
        others = {*node.inputs, *node.outputs}
        if node.op in (QUANTIZE, DEQUANTIZE):
            name = (node.outputs if node.op == QUANTIZE else node.inputs)[0]
            quant, dtype = read_quantization(node, graph), tensors[name].dtype
            if quant and not quant.scale.shape and dtype.itemsize <= 2:
                key = (dtype, float(quant.scale), int(quant.zero_point))
                candidates[name].add(quants.setdefault(key, quant))
                others.remove(name)
        elif _find_scale_preserving_inputs(node, graph):
            links.append((*_find_scale_preserving_inputs(node, graph), *node.outputs))
            others.difference_update(links[-1])
        elif node.op in ("ArgMax", "ArgMin"):
            others.remove(node.inputs[0])
        for name in others:
            candidates[name].add(None)
    for names in find_equivalence_classes(
        (n for n, t in tensors.items() if t.dtype.kind in "iu"), links
    ):
        class_candidates = set().union(*(candidates[name] for name in names))
        if len(class_candidates) == 1 and (quant := class_candidates.pop()):
            tensors.update({name: replace(tensors[name], quant=quant) for name in names})

    nodes = []
    for node in graph.nodes:
        quant = tensors[node.outputs[0]].quant
        if node.op == "Pad" and quant:
            # The model's fill value is a stored integer, but the operator expects a real.
            original = NodeContext(node, tensors).get_optional_input(2)
            fill = partial(
                dequantize_values,
                load_constant(original).reshape(()) if original else np.zeros(()),
                quant,
            )
            node = replace_input(node, 2, add_constant(tensors, f"{node.name}/fill", (), fill))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _fold_integer_clips(graph: Graph) -> Graph:
    """Turn a Clip of integers into its QuantizeLinear's saturation limits, or else into reals."""
    tensors, nodes = dict(graph.tensors), {node.outputs[0]: node for node in graph.nodes}
    clips = [node for node in graph.nodes if node.op == "Clip" and tensors[node.outputs[0]].quant]
    consumers = find_consumers(graph) if clips else {}
    for node in clips:
        x, y, context = node.inputs[0], tensors[node.outputs[0]], NodeContext(node, tensors)
        assert y.quant
        limits = y.quant.get_limits(y.dtype)
        low, high = (
            int(np.ravel(context.get_argument(name, index, default))[0])
            for name, index, default in zip(("min", "max"), (1, 2), limits)
        )
        producer = nodes.get(x)
        if producer and producer.op == QUANTIZE and len(consumers[x]) == 1 and low <= high:
            quant = y.quant if (low, high) == limits else replace(y.quant, limits=(low, high))
            tensors[y.name] = replace(y, quant=quant)
            nodes[y.name] = replace(nodes.pop(x), outputs=node.outputs)
            continue
        bounds = (
            add_constant(
                tensors, f"{node.name}/bound", (), partial(y.quant.dequantize, np.array(b))
            )
            for b in (low, high)
        )
        nodes[y.name] = replace(node, inputs=(x, *bounds))
    return replace(graph, nodes=tuple(nodes.values()), tensors=tensors) if clips else graph


def _eliminate_conversions(graph: Graph) -> Graph:
    """Rewire nodes to consume and produce the integer tensors directly."""
    tensors = dict(graph.tensors)
    boundary_names = {*graph.inputs, *graph.outputs}
    names: dict[str, str] = {}
    nodes = []
    for original in graph.nodes:
        node = replace_inputs(original, names)
        x, y = tensors[node.inputs[0]], tensors[node.outputs[0]]
        if node.op == DEQUANTIZE and x.quant and y.name not in boundary_names:
            names[y.name] = x.name
        elif (node.op == DEQUANTIZE and x.quant) or (node.op == QUANTIZE and y.quant):
            nodes.append(Node("Identity", node.name, (x.name,), (y.name,), opset=node.opset))
        else:
            nodes.append(node)

    consumers = find_consumers(replace(graph, nodes=tuple(nodes)))
    renamed_outputs: dict[str, str] = {}
    for node in nodes:
        x, target = tensors[node.inputs[0]], tensors[node.outputs[0]]
        if (
            x.dtype != FLOAT
            or x.load
            or not _get_requantization(node, tensors)
            or x.name in graph.outputs
        ):
            continue
        if all(
            _get_requantization(nodes[index], tensors) is target.quant
            for index in consumers[x.name]
        ):
            # The host converts an input. Any other float is never stored.
            tensors[x.name] = replace(target, name=x.name)
            if x.name not in boundary_names:
                renamed_outputs[x.name] = target.name

    remaining_nodes = []
    for node in nodes:
        if node.op == "Identity" and renamed_outputs.get(node.inputs[0]) == node.outputs[0]:
            continue
        outputs = tuple(renamed_outputs.get(name, name) for name in node.outputs)
        remaining_nodes.append(replace(replace_inputs(node, renamed_outputs), outputs=outputs))
        sources = [tensors[name] for name in find_passthrough_inputs(remaining_nodes[-1])]
        if node.op != "Pad" and len({x.quant for x in sources}) == 1 and sources[0].quant:
            # Data movement preserves the encoding, even where the model has no Q and DQ.
            for y in (tensors[name] for name in outputs if name):
                if y.dtype == FLOAT:
                    tensors[y.name] = replace(y, dtype=sources[0].dtype, quant=sources[0].quant)
    return replace(graph, nodes=tuple(remaining_nodes), tensors=tensors)


def _get_requantization(node: Node, tensors: Mapping[str, Tensor]) -> Quantization | None:
    return tensors[node.outputs[0]].quant if node.op == "Identity" else None
