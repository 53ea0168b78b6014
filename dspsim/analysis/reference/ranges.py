"""Calibration: measure the range of each tensor that will be quantized."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, starmap

import numpy as np

from dspsim.analysis.reference.expand import expand_fused_nodes
from dspsim.analysis.reference.segments import iterate_tensors
from dspsim.frontend.samples import iterate_samples
from dspsim.host import release_free_memory
from dspsim.ir.graph import Array, Graph, Node
from dspsim.passes.conversion import analyze_conversion
from dspsim.passes.edit import FLOAT
from dspsim.passes.lookup import find_table_tensors
from dspsim.passes.masks import MASK_THRESHOLD, find_softmax_operands
from dspsim.passes.pipeline import build_float_graph
from dspsim.passes.ranges import ChannelStatistics, Ranges, TensorRange
from dspsim.settings import Settings

_MIN_CHANNEL_SIZE = 16
"""A channel with fewer values may be small by chance."""
_MAX_TRAILING_CHANNELS = 128
"""A longer last axis is taken to be spatial."""


def calibrate_model(graph: Graph, settings: Settings, inputs: Mapping[str, Array]) -> Ranges:
    """Measure the ranges on ``quantization.calibration``, or else on the run's ``inputs``."""
    path = settings.quantization.calibration
    samples = iterate_samples(graph, path, settings.preprocess) if path else [inputs]
    conversion = analyze_conversion(graph, settings)
    ranges = measure_ranges(build_float_graph(graph, settings, conversion), samples)
    release_free_memory()
    return ranges


def measure_ranges(fused: Graph, samples: Iterable[Mapping[str, Array]]) -> Ranges:
    """Run the ``fused`` float graph in onnxruntime on each of ``samples``, and merge the ranges."""
    graph, mask_names = expand_fused_nodes(fused), find_softmax_operands(fused)
    softmaxes = {node.inputs[0]: node for node in graph.nodes if node.op == "Softmax"}
    names = [name for node in fused.nodes for name in node.results if name]
    names = [n for n in (*names, *find_table_tensors(fused)) if graph.tensors[n].dtype == FLOAT]
    constants = [
        (tensor.name, tensor.load())
        for node in graph.nodes
        if node.op == "Concat"
        for tensor in map(graph.tensors.__getitem__, node.inputs)
        if tensor.load and tensor.dtype == FLOAT
    ]

    def measure_range(name: str, array: Array) -> tuple[str, TensorRange]:
        low, high = float(array.min(initial=math.inf)), float(array.max(initial=-math.inf))
        unmasked_low = low
        if name in mask_names and low < MASK_THRESHOLD:
            unmasked_low = float(array.min(initial=math.inf, where=array >= MASK_THRESHOLD))
        cutoff = _measure_softmax_cutoff(softmaxes[name], array) if name in softmaxes else math.inf
        channels = _measure_channels(array)
        return name, TensorRange(low, high, unmasked_low, cutoff, _is_integral(array), channels)

    ranges = dict(starmap(measure_range, constants))
    for inputs in samples:
        floats = [(name, array) for name, array in inputs.items() if array.dtype == FLOAT]
        tensors = chain(floats, iterate_tensors(graph, inputs.__getitem__, names))
        for name, measured in starmap(measure_range, tensors):
            ranges[name] = ranges[name].merge_range(measured) if name in ranges else measured
    return ranges


def _is_integral(array: Array) -> bool:
    """A sparse sample rejects most tensors without reading them whole."""
    parts = (array.flat[:: max(1, array.size // 61)], array)
    return all(np.array_equal(part, np.rint(part)) for part in parts)


def _measure_softmax_cutoff(node: Node, array: Array) -> float:
    """Return the lowest row maximum, less the logarithm of the row length."""
    is_per_axis = node.opset >= 13
    axis = node.attrs.get("axis", -1 if is_per_axis else 1) % array.ndim
    maxima = array.max(axis if is_per_axis else tuple(range(axis, array.ndim)))
    # A row that is masked throughout is uniform however it saturates.
    lowest = np.min(maxima, initial=math.inf, where=maxima >= MASK_THRESHOLD)
    return float(lowest) - math.log(array.size // maxima.size)


def _measure_channels(array: Array) -> tuple[ChannelStatistics, ...]:
    """Measure each axis that may hold channels: the second, and a short last one."""
    axes = {1} if array.ndim > 1 else set()
    if array.ndim > 2 and array.shape[-1] <= _MAX_TRAILING_CHANNELS:
        axes.add(array.ndim - 1)
    statistics = []
    for axis in sorted(axes):
        if array.shape[axis] > 1 and array.size // array.shape[axis] >= _MIN_CHANNEL_SIZE:
            other_axes = tuple(other for other in range(array.ndim) if other != axis)
            peaks = np.maximum(array.max(other_axes), -array.min(other_axes))
            statistics.append(ChannelStatistics(peaks, (array != 0).mean(other_axes, np.float32)))
    return tuple(statistics)
