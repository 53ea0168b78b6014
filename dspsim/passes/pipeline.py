"""Lower a model to loop nests, through passes that each map a graph to a graph."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from dspsim.ir.graph import Graph, Quantization, Shape
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph, TensorBinding
from dspsim.ir.platform import Precision
from dspsim.ops.registry import lower_graph
from dspsim.passes.coding import code_weights, drop_unprofitable_coding
from dspsim.passes.conversion import Conversion, analyze_conversion, choose_conversion
from dspsim.passes.dequantize import convert_to_float
from dspsim.passes.edit import format_names
from dspsim.passes.fold_affine import fold_affine
from dspsim.passes.fold_qdq import fold_qdq_nodes
from dspsim.passes.fuse_epilogues import fuse_epilogues
from dspsim.passes.integer_arithmetic import is_requantized
from dspsim.passes.lookup import list_source_nodes, tabulate_layers
from dspsim.passes.precision import (
    WIDEST_FIRST,
    get_required_precision,
    list_quantized_tensors,
    rank_precisions,
)
from dspsim.passes.quantize import quantize_graph
from dspsim.passes.ranges import Ranges
from dspsim.passes.reproducibility import mark_reproducible_nests
from dspsim.passes.simplify import drop_identities, merge_pads
from dspsim.passes.square_sums import merge_square_sums
from dspsim.settings import Settings


@dataclass(frozen=True, eq=False)
class LoweredModel:
    reference_graph: Graph
    """The model after pruning alone, which the reference runs."""
    graph: Graph
    """The graph after all passes."""
    nest_graph: LoopNestGraph
    precision: Precision
    notes: tuple[str, ...]
    """The network's notes, and those of the passes."""
    float_graph: Graph | None = None
    """The fused float graph from which ``graph`` was converted to another number format."""

    @property
    def converted(self) -> bool:
        return self.float_graph is not None

    @cached_property
    def quantized_tensors(self) -> tuple[str, ...]:
        """The feature maps whose stored integers the check needs."""
        return list_quantized_tensors(self.graph)

    @cached_property
    def layer_names(self) -> Mapping[str, str]:
        """The layer that produces each stored tensor."""
        return {name: node.name for node in self.graph.nodes for name in node.results}


def lower_model(graph: Graph, settings: Settings, ranges: Ranges | None = None) -> LoweredModel:
    """Apply every pass after pruning, which comes first because calibration depends on it.

    Without ``ranges`` the scales of a converted model are placeholders, which suffice for timing.
    """
    reference_graph, float_graph = graph, None
    graph = fold_qdq_nodes(drop_identities(graph))
    conversion = choose_conversion(graph, settings)
    if conversion.note:
        graph = float_graph = build_float_graph(reference_graph, settings, conversion)
        if conversion.target:
            graph = quantize_graph(graph, conversion.target, ranges)
    else:
        graph = _fold_and_fuse(graph, settings)
        graph = graph if conversion.precision == "float32" else tabulate_layers(graph)
    nest_graph = lower_graph(
        _use_group_scales(graph), settings.mapping, _list_accelerated_windows(settings)
    )
    nest_graph = replace(
        nest_graph,
        nests=_annotate_nests(nest_graph.nests, graph, conversion, settings),
        inputs=_bind_host_tensors(nest_graph.inputs, graph, reference_graph),
        outputs=_bind_host_tensors(nest_graph.outputs, graph, reference_graph),
        tensors=_bind_host_tensors(nest_graph.tensors, graph),
    )
    nest_graph = code_weights(mark_reproducible_nests(nest_graph), graph, settings.compression)
    notes = (conversion.note,) if conversion.note else _describe_float_layers(graph, conversion)
    return LoweredModel(
        reference_graph, graph, nest_graph, conversion.precision, graph.notes + notes, float_graph
    )


def get_lowering_key(settings: Settings) -> Hashable:
    """Return the settings on which ``lower_model`` depends, as a cache key."""
    mapping, platform, compression = settings.mapping, settings.platform, settings.compression
    return (
        (settings.dtype, settings.quantization.calibration, *settings.quantization.layers.items()),
        compression and (compression.coding, *compression.layer_codings.items()),
        (mapping.conv3d, mapping.pool3d, mapping.layout, mapping.fuse_residuals),
        (platform.name, platform.default_precision, *rank_precisions(platform)),
        _list_accelerated_windows(settings),
    )


def _list_accelerated_windows(settings: Settings) -> tuple[Shape, ...]:
    accelerator = settings.platform.accelerator
    kernels = accelerator.kernels.values() if accelerator else ()
    return tuple(kernel.window for kernel in kernels if kernel.window)


def needs_ranges(graph: Graph, settings: Settings) -> bool:
    """Return whether ``lower_model`` needs ranges for the outputs to be meaningful."""
    return analyze_conversion(graph, settings).target is not None


def build_float_graph(graph: Graph, settings: Settings, conversion: Conversion) -> Graph:
    """Return the fused float graph that a conversion starts from."""
    keeps_integers = bool(conversion.target and conversion.target.keeps_integers)
    graph = convert_to_float(graph)
    graph = merge_square_sums(drop_identities(graph)) if conversion.target else graph
    return _fold_and_fuse(graph, settings, keeps_integers)


def _fold_and_fuse(graph: Graph, settings: Settings, keeps_weights: bool = False) -> Graph:
    graph = merge_pads(drop_identities(graph))
    graph = graph if keeps_weights else fold_affine(graph)
    return fuse_epilogues(graph, settings.mapping.fuse_residuals)


def _use_group_scales(graph: Graph) -> Graph:
    """Give each feature map with a scale per part its group's scale, since kernels take one."""
    tensors = {
        name: replace(tensor, quant=Quantization(group.scale, group.zero_point, group=group))
        for name, tensor in graph.tensors.items()
        if tensor.quant and tensor.quant.scale.ndim and (group := tensor.quant.group)
    }
    return replace(graph, tensors={**graph.tensors, **tensors}) if tensors else graph


def _annotate_nests(
    nests: tuple[LoopNest, ...], graph: Graph, conversion: Conversion, settings: Settings
) -> tuple[LoopNest, ...]:
    """Set the properties of an integer run's nests that their operators cannot know."""
    arithmetic = settings.platform.arithmetic
    if conversion.precision == "float32" and not conversion.target:
        return nests
    layers = {node.name: node for node in graph.nodes}
    widest = min(arithmetic, key=WIDEST_FIRST.index)

    def annotate_nest(nest: LoopNest) -> LoopNest:
        layer = layers.get(nest.name)
        if layer is None:
            return nest
        head, *fused = list_source_nodes(layer)
        if head is not layer or len(fused) != len(layer.fused):
            names = tuple(node.name for node in fused) if nest.fused or head is not layer else ()
            nest = replace(nest, op=head.op, fused=names)
        # Index arithmetic and data movement run at any precision.
        if nest.precision not in arithmetic:
            nest = replace(nest, precision=widest)
        keeps_integers = conversion.target and conversion.target.keeps_integers
        if keeps_integers and nest.macs and is_requantized(layer):
            # A kernel's cost for each output already includes requantization.
            nest = replace(nest, epilogue_operations=0)
        return nest

    return tuple(map(annotate_nest, nests))


def _describe_float_layers(graph: Graph, conversion: Conversion) -> tuple[str, ...]:
    if conversion.precision == "float32":
        return ()
    names = [node.name for node in graph.nodes if get_required_precision(node, graph) == "float32"]
    return (f"The model leaves some nodes in float32: {format_names(names)}.",) if names else ()


def _bind_host_tensors(
    bindings: Mapping[str, TensorBinding], graph: Graph, reference_graph: Graph | None = None
) -> dict[str, TensorBinding]:
    """Attach each tensor's own scales. The host converts only ``reference_graph``'s floats."""
    return {
        name: TensorBinding(
            binding.view,
            None
            if reference_graph and reference_graph.tensors[name].dtype.kind != "f"
            else graph.tensors[name].quant,
        )
        for name, binding in bindings.items()
    }


def select_weight_storage(model: LoweredModel, settings: Settings) -> LoweredModel:
    """Under ``compression.execute: auto``, keep dense each layer that coding does not improve.

    Unlike ``lower_model``, this depends on the platform's costs.
    """
    if settings.compression and settings.compression.execute != "auto":
        return model
    nest_graph, names = drop_unprofitable_coding(model.nest_graph, settings.platform)
    if not names:
        return model
    note = f"Stored dense, since coding would make them larger and slower: {format_names(names)}."
    return replace(model, nest_graph=nest_graph, notes=(*model.notes, note))
