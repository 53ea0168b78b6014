"""Choose the scale and zero point of each feature map from its calibrated range."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspsim.errors import InputError
from dspsim.ir.graph import Array, Graph, Node, Quantization, Tensor
from dspsim.passes.dtypes import MIN_PART_STEPS, TensorClass
from dspsim.passes.edit import find_equivalence_classes, has_codebook
from dspsim.passes.parts import compact_labels, trace_parts
from dspsim.passes.ranges import Ranges

MIN_RANGE_WIDTH = 1e-30
"""A narrower range counts as all zeros, since float32 could not hold its scale."""

_RESCALE_RATIO = 4
"""A contraction's input keeps a scale for each part if their widths differ by this factor."""

type Interval = tuple[float, float]


class ScaleSets(NamedTuple):
    """A partition of a class's sources into sets that must share a scale."""

    sets: list[list[str]]
    indices: Mapping[str, Array]
    """For each member, each element's index in ``sets``. Empty if there is one set."""
    shares_zero_point: bool = False


def make_non_finite_error(network: str, name: str) -> InputError:
    return InputError(
        f"{network}: '{name}' holds NaN or infinity, which integers cannot represent; "
        "correct the input or the weights"
    )


def merge_ranges(names: Iterable[str], ranges: Ranges, network: str) -> Interval:
    """Return an interval that holds all of ``names``, and 0 so that padding is exact."""
    bounds = [0.0]
    for name in names:
        bounds += ranges[name].low, ranges[name].high
        if not math.isfinite(sum(bounds[-2:])):
            raise make_non_finite_error(network, name)
    return min(bounds), max(bounds)


def _compute_width_ratio(names: Sequence[str], ranges: Ranges, graph: Graph) -> float:
    """Return the merged range's width over that of the narrowest non-zero feature map."""
    low, high = merge_ranges(names, ranges, graph.name)
    widths = (ranges[name].width for name in names if not graph.tensors[name].load)
    return (high - low) / min((w for w in widths if w > MIN_RANGE_WIDTH), default=math.inf)


def get_input_channel_axis(node: Node, x: Tensor, tensors: Mapping[str, Tensor]) -> int | None:
    """Return the axis of ``x`` along which ``node``'s weights can absorb a scale, if any."""
    other_inputs = (name for part in (node, *node.fused) for name in part.inputs)
    if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.inputs[0] != x.name:
        return None
    weights = tensors[node.inputs[1]]
    is_plain = node.attrs.get("group", 1) == 1 and not node.attrs.get("transA")
    if not (is_plain and weights.load) or has_codebook(weights):
        return None
    if list(other_inputs).count(x.name) > 1:
        return None
    if node.op in ("Conv", "ConvTranspose"):
        return 1
    return len(x.shape) - 1 if len(weights.shape) == 2 else None


def _get_rescale_ratio(node: Node, graph: Graph) -> float:
    """Coded weights are rescaled only as a last resort, since that changes the timing."""
    is_coded = graph.tensors[node.inputs[1]].density is not None
    return 256 / MIN_PART_STEPS if is_coded else _RESCALE_RATIO


def partition_sources(
    tensor_class: TensorClass,
    graph: Graph,
    ranges: Ranges,
    layer_dtypes: Mapping[str, np.dtype],
) -> ScaleSets:
    """Separate the parts of a Concat wherever its consumers can read them at no cost.

    Those consumers are the host, views that select one part, and contractions.
    """
    is_separable = len(tensor_class.sources) > 1 and (
        tensor_class.has_output
        or _compute_width_ratio(tensor_class.sources, ranges, graph) > _RESCALE_RATIO
    )
    if not is_separable:
        return ScaleSets([tensor_class.sources], {})
    parts = trace_parts(graph, tensor_class.members)
    links = [[parts.sources[label] for label in labels] for labels in parts.mixed_labels]
    # Only a Pad's output is a source of new values as well as a copy.
    links += (
        [name, parts.sources[parts.labels[name].item()]]
        for name in tensor_class.sources
        if name not in parts.sources
    )
    shares_zero_point = False
    for node, name in tensor_class.consumers:
        labels = parts.labels[name]
        sources = [parts.sources[label] for label in np.unique(labels)]
        axis = get_input_channel_axis(node, graph.tensors[name], graph.tensors)
        if (
            axis is not None
            and labels.size == labels.shape[axis]
            and layer_dtypes.get(node.name, tensor_class.dtype) == tensor_class.dtype
            and _compute_width_ratio(sources, ranges, graph) > _get_rescale_ratio(node, graph)
        ):
            shares_zero_point = True
        else:
            links.append(sources)
    sets = find_equivalence_classes(tensor_class.sources, links)
    set_of = {name: index for index, names in enumerate(sets) for name in names}
    table = np.array([set_of[name] for name in parts.sources])
    indices = {name: compact_labels(table[parts.labels[name]]) for name in tensor_class.members}
    return ScaleSets(sets, indices if len(sets) > 1 else {}, shares_zero_point)


def has_narrow_part(scale_sets: ScaleSets, graph: Graph, ranges: Ranges) -> bool:
    """Return whether 8 bits would leave a source fewer than ``MIN_PART_STEPS`` steps."""
    ratios = (_compute_width_ratio(names, ranges, graph) for names in scale_sets.sets)
    return max(ratios) > 256 / MIN_PART_STEPS


def _choose_zero_point(interval: Interval, dtype: np.dtype) -> int:
    """int8 needs every level, so it has a zero point. int16 is plain fixed point."""
    (low, high), limits = interval, np.iinfo(dtype)
    if dtype.itemsize > 1:
        return 0
    offset = -low / (high - low) if high - low > MIN_RANGE_WIDTH else 0
    return round(limits.min + offset * (limits.max - limits.min))


def choose_encoding(
    interval: Interval, dtype: np.dtype, is_integral: bool = False
) -> tuple[float, int]:
    """Return a scale and a zero point. ``is_integral`` selects the scale 1 if the interval fits."""
    low, high = min(interval[0], 0), max(interval[1], 0)
    low, high = (low, high) if high - low > MIN_RANGE_WIDTH else (0, 1)
    limits = np.iinfo(dtype)
    if is_integral:
        for zero_point in (limits.min, 0) if dtype.itemsize == 1 else (0,):
            if limits.min <= low + zero_point and high + zero_point <= limits.max:
                return 1, zero_point
    if dtype.itemsize > 1:
        return max(high, -low) / limits.max, 0
    return (high - low) / (limits.max - limits.min), _choose_zero_point((low, high), dtype)


def _fit_scale(interval: Interval, zero_point: int, dtype: np.dtype) -> float:
    (low, high), limits = interval, np.iinfo(dtype)
    return max(high / max(limits.max - zero_point, 1), low / min(limits.min - zero_point, -1))


def make_quantization(scale: float, zero_point: int, dtype: np.dtype) -> Quantization:
    """Return a quantization that is a group of its own, even if another is equal by chance."""
    parameters = np.array(scale, np.float32), np.array(zero_point, dtype)
    return Quantization(*parameters, group=Quantization(*parameters))


def choose_quantizations(
    tensor_class: TensorClass,
    scale_sets: ScaleSets,
    ranges: Ranges,
    integer_names: Set[str],
    network: str,
) -> dict[str, Quantization]:
    """Return each member's quantization. A member with several parts has arrays of parameters.

    The tensors ``integer_names`` get the scale 1 if their range fits.
    """
    intervals = [merge_ranges(names, ranges, network) for names in scale_sets.sets]
    encodings = [
        choose_encoding(interval, tensor_class.dtype, integer_names >= set(names))
        for interval, names in zip(intervals, scale_sets.sets)
    ]
    scales, zero_points = map(list, zip(*encodings))
    if scale_sets.indices and scale_sets.shares_zero_point:
        zero_points = [round((min(zero_points) + max(zero_points)) / 2)] * len(scales)
        scales = [
            _fit_scale(interval, int(zero_points[0]), tensor_class.dtype) for interval in intervals
        ]
        scales = [scale if scale > MIN_RANGE_WIDTH else max(scales) for scale in scales]
    group_quantization = make_quantization(max(scales), int(zero_points[0]), tensor_class.dtype)
    if not scale_sets.indices:
        return dict.fromkeys(tensor_class.members, group_quantization)
    tables = np.array(scales, np.float32), np.array(zero_points, tensor_class.dtype)
    quants = {}
    for name, indices in scale_sets.indices.items():
        selection = indices if indices.size > 1 else indices.item()
        quants[name] = Quantization(
            *(np.array(table[selection]) for table in tables), group=group_quantization.group
        )
    return quants


def exclude_zero(quants: Mapping[str, Quantization], dtype: np.dtype) -> dict[str, Quantization]:
    """Make positive tensors, whose parts share a zero point, saturate one step above 0."""
    limited = {
        quant: replace(quant, limits=(int(quant.zero_point.max()) + 1, np.iinfo(dtype).max))
        for quant in quants.values()
    }
    return {name: limited[quant] for name, quant in quants.items()}
