"""Convert a fused float graph to integers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from dspsim.ir.graph import Graph, Node, Quantization, Tensor
from dspsim.ir.platform import Precision
from dspsim.passes import dtypes, scales, widening
from dspsim.passes.dtypes import INT8, TensorClass
from dspsim.passes.edit import (
    CONTRACTION_OPS,
    FLOAT,
    format_names,
    load_constant,
    make_conversion_node,
    make_unique_name,
    replace_inputs,
)
from dspsim.passes.lookup import (
    find_activations,
    make_lookup_node,
    tabulate_layers,
    trim_saturated_range,
)
from dspsim.passes.masks import exclude_masks
from dspsim.passes.ranges import Ranges
from dspsim.passes.weights import WeightCache, quantize_operands


@dataclass(frozen=True)
class QuantizationTarget:
    precision: Precision
    layers: Mapping[str, Precision] = field(default_factory=dict)
    supports_int16: bool = True
    keeps_integers: bool = False
    """The graph computes on integer-valued floats, which the scale 1 represents exactly."""


def quantize_graph(graph: Graph, target: QuantizationTarget, ranges: Ranges | None) -> Graph:
    """Without ``ranges`` the scales are placeholders, no weights load, and nothing is widened."""
    base = np.dtype(target.precision)
    layer_dtypes = dtypes.resolve_layer_dtypes(graph, target.layers)
    classes = dtypes.build_tensor_classes(graph, base)
    dtypes.apply_layer_dtypes(classes, layer_dtypes, graph)
    if target.supports_int16:
        widening.widen_statistics(classes, graph, layer_dtypes)
        widening.widen_sampling_grids(classes, layer_dtypes)
        if target.keeps_integers:
            widening.widen_accumulator_outputs(classes)
    classes = [tensor_class for tensor_class in classes if tensor_class.dtype != FLOAT]
    notes, tensors = graph.notes, dict(graph.tensors)
    if ranges is None:
        quants = [
            dict.fromkeys(c.members, scales.make_quantization(1, 0, c.dtype)) for c in classes
        ]
    else:
        level_count = max(
            (256**tensor_class.dtype.itemsize for tensor_class in classes), default=256
        )
        ranges, mask_names = exclude_masks(graph, ranges, level_count)
        partitions = [
            scales.partition_sources(
                tensor_class, graph, ranges, _get_consumer_dtypes(tensor_class, layer_dtypes, base)
            )
            for tensor_class in classes
        ]
        integer_names = widening.find_integer_valued_tensors(graph)
        narrow_classes = [
            tensor_class
            for tensor_class, sets in zip(classes, partitions)
            if not mask_names.isdisjoint(tensor_class.members)
            or scales.has_narrow_part(sets, graph, ranges)
            or widening.has_narrow_output_channel(tensor_class, ranges)
            or widening.has_small_divisor(tensor_class, graph, ranges)
            or widening.has_wide_indices(tensor_class, integer_names, ranges)
        ]
        if target.supports_int16:
            widened = widening.widen_classes(classes, narrow_classes, layer_dtypes, ranges)
            notes += _describe_widening(widened)
        if target.keeps_integers:
            integer_names = {name for name, measured in ranges.items() if measured.is_integral}
        quants = [
            scales.choose_quantizations(tensor_class, sets, ranges, integer_names, graph.name)
            for tensor_class, sets in zip(classes, partitions)
        ]
        quants = [
            scales.exclude_zero(class_quants, tensor_class.dtype)
            if widening.is_positive_divisor(tensor_class, graph, ranges)
            else class_quants
            for tensor_class, class_quants in zip(classes, quants)
        ]
    constant_names = {}
    for tensor_class, class_quants in zip(classes, quants):
        for name, quant in class_quants.items():
            if tensors[name].load:
                constant_names[name] = _add_quantized_constant(
                    name, tensor_class.dtype, quant, tensors
                )
            else:
                tensors[name] = Tensor(name, tensors[name].shape, tensor_class.dtype, quant=quant)

    builder = _LayerQuantizer(graph, tensors, ranges, target.keeps_integers)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op == "Concat":
            nodes.append(replace_inputs(node, constant_names))
        else:
            nodes += builder.quantize_layer(node, layer_dtypes.get(node.name, base))
    graph = replace(graph, nodes=tuple(nodes), tensors=tensors, notes=notes)
    return tabulate_layers(graph, ranges is not None)


def _get_consumer_dtypes(
    tensor_class: TensorClass, layer_dtypes: Mapping[str, np.dtype], base: np.dtype
) -> dict[str, np.dtype]:
    return {node.name: layer_dtypes.get(node.name, base) for node, _ in tensor_class.consumers}


def _describe_widening(names: Sequence[str]) -> tuple[str, ...]:
    note = (
        "Widened to int16, since 8 bits would leave part of the values too few steps: "
        f"{format_names(names)}. A timing-only run has no ranges, and needs quantization.layers "
        "to do the same."
    )
    return (note,) if names else ()


def _add_quantized_constant(
    name: str, dtype: np.dtype, quant: Quantization, tensors: dict[str, Tensor]
) -> str:
    source, name = tensors[name], make_unique_name(f"{name}/{dtype}", tensors)
    load = cache(lambda: quant.quantize(load_constant(source), dtype))
    tensors[name] = replace(source, name=name, dtype=dtype, load=load, quant=quant)
    return name


@dataclass
class _LayerQuantizer:
    """Rewrites layers whose stored tensors already have their types and scales in ``tensors``."""

    float_graph: Graph
    tensors: dict[str, Tensor]
    ranges: Ranges | None
    keeps_integers: bool
    weight_names: WeightCache = field(default_factory=dict)

    def quantize_layer(self, node: Node, dtype: np.dtype) -> Iterator[Node]:
        if node.op in CONTRACTION_OPS:
            for index, name in enumerate(node.inputs):
                x, required = self.tensors.get(name), dtype if index < 2 else FLOAT
                if x and not x.load and x.dtype != required:
                    conversion, node = make_conversion_node(node, index, self.tensors)
                    if required != FLOAT:
                        interval = self._get_interval(name)
                        self._set_encoding(node.inputs[index], interval, required)
                    yield conversion
            if dtype != FLOAT:
                options = self.ranges is not None, self.keeps_integers, self.float_graph.name
                node = quantize_operands(node, self.tensors, dtype, self.weight_names, *options)
        if dtype == self.tensors[node.results[0]].dtype == INT8:
            node = self._tabulate_activations(node)
        yield node

    def _get_interval(self, name: str) -> scales.Interval:
        if self.ranges is None:
            return 0, 1
        return scales.merge_ranges([name], self.ranges, self.float_graph.name)

    def _set_encoding(self, name: str, interval: scales.Interval, dtype: np.dtype) -> None:
        quant = scales.make_quantization(*scales.choose_encoding(interval, dtype), dtype)
        self.tensors[name] = Tensor(name, self.tensors[name].shape, dtype, quant=quant)

    def _tabulate_activations(self, group: Node) -> Node:
        """Requantize the input of each activation to 8 bits, and look its result up."""
        float_tensors = self.float_graph.tensors
        activations = find_activations(group, self.tensors)
        nodes = [replace(group, fused=()), *group.fused] if activations else []
        produced = {node.outputs[0] for node in nodes}
        table_tensors = [n for x, span in activations for n in (x, nodes[span[-1]].outputs[0])]
        for x, indices in reversed(activations):
            body = nodes[indices.start : indices.stop]
            y = body[-1].outputs[0]
            if x not in produced and self.tensors[x].dtype != INT8:
                continue
            if not self.tensors[y].quant:
                self._set_encoding(y, self._get_interval(y), INT8)
            if not self.tensors[x].quant:
                interval = self._get_interval(x)
                # Another table's output or input keeps its whole range.
                if self.ranges is not None and table_tensors.count(x) == 1:
                    interval = trim_saturated_range(body, x, self.ranges[x], float_tensors)
                self._set_encoding(x, interval, INT8)
            lookup = make_lookup_node(body, x, self.tensors, self.ranges is not None)
            nodes[indices.start : indices.stop] = [lookup]
        return replace(nodes[0], fused=tuple(nodes[1:])) if activations else group
