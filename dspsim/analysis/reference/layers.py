"""Check the integer arithmetic of a run, layer by layer.

One different rounding changes every later value, so whole integer networks cannot be compared
closely. The reference is therefore cut at each integer tensor: onnxruntime computes that tensor,
but its consumers read the simulated one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from dspsim.analysis.reference.compare import compute_max_magnitude, iterate_chunks
from dspsim.analysis.reference.cut_model import iterate_cut_model
from dspsim.analysis.reference.discontinuities import compute_epilogue_bounds
from dspsim.analysis.reference.expand import ROUNDING_OFFSET, expand_fused_nodes
from dspsim.analysis.reference.float64 import evaluate_float64
from dspsim.analysis.reference.floats import Arrays, compare_outputs
from dspsim.analysis.reference.runtime import build_quantized_model
from dspsim.analysis.reference.segments import cut_graph, iterate_tensors
from dspsim.ir.graph import Array, Tensor
from dspsim.passes.edit import CONTRACTION_OPS, make_unique_name, replace_input
from dspsim.passes.pipeline import LoweredModel
from dspsim.reading import is_tflite

_TIE_WIDTH_STEPS = 0.02
"""A table's input this close to the middle of two indices may round to either."""


class LayerwiseResult(NamedTuple):
    step_errors: Mapping[str, float]
    """The largest error of each integer tensor in quantization steps, in graph order."""
    output_mismatch: tuple[str, str] | None
    """An output that does not follow from the integer tensors, and a description."""


def compare_layers(
    model: LoweredModel, inputs: Arrays, outputs: Arrays, tensors: Arrays
) -> LayerwiseResult:
    """Compare ``outputs`` and the stored integer ``tensors`` with the reference."""
    compare = _compare_converted_model if model.converted else _compare_quantized_model
    if is_tflite(model.reference_graph.source) and not model.converted:
        compare = _compare_tflite_model
    return compare(model, inputs, outputs, tensors)


def _compare_tflite_model(
    model: LoweredModel, inputs: Arrays, outputs: Arrays, tensors: Arrays
) -> LayerwiseResult:
    """LiteRT runs each operator of the file on the simulated tensors."""
    from dspsim.frontend.tflite.litert import list_approximate_tensors, run_litert

    graph = model.reference_graph
    assert graph.source
    stored = {name: tensors[name] for name in model.quantized_tensors}
    reference = run_litert(graph.source, inputs, graph.outputs, stored)
    names = [name for name in stored if name in reference and reference[name].dtype.kind != "f"]
    errors = {n: _measure_step_error(graph.tensors[n], stored[n], reference[n]) for n in names}
    if approximate := list_approximate_tensors(graph.source).intersection(names):
        exact = _compare_quantized_model(model, inputs, outputs, tensors).step_errors
        errors |= {name: exact[name] for name in approximate}
    cut, origins = cut_graph(graph, names)
    feeds = {**inputs, **{cut_name: stored[name] for cut_name, name in origins.items()}}
    expected = {name: stored[name] if name in errors else reference[name] for name in graph.outputs}
    return LayerwiseResult(errors, compare_outputs(cut, feeds.__getitem__, outputs, expected))


def _compare_quantized_model(
    model: LoweredModel, inputs: Arrays, outputs: Arrays, tensors: Arrays
) -> LayerwiseResult:
    """A pre-quantized model is its own reference, so its lowering is checked too."""
    graph = model.reference_graph
    proto = build_quantized_model(graph)
    produced = {name for node in proto.graph.node for name in node.output}
    names = [name for name in model.quantized_tensors if name in produced]
    stored = {name: tensors[name] for name in names if graph.tensors[name].dtype.kind != "f"}
    errors, expected = {}, {name: stored[name] for name in graph.outputs if name in stored}
    targets = list(dict.fromkeys((*stored, *graph.outputs)))
    for name, reference in iterate_cut_model(proto, graph, inputs, stored, targets):
        if name in stored:
            errors[name] = _measure_step_error(graph.tensors[name], stored[name], reference)
        else:
            expected[name] = reference
    cut, origins = cut_graph(graph, stored)
    feeds = {**inputs, **{cut_name: stored[name] for cut_name, name in origins.items()}}
    return LayerwiseResult(errors, compare_outputs(cut, feeds.__getitem__, outputs, expected))


def _compare_converted_model(
    model: LoweredModel, inputs: Arrays, outputs: Arrays, tensors: Arrays
) -> LayerwiseResult:
    """onnxruntime computes each layer in float32, from the dequantized simulated tensors."""
    graph, names = model.graph, model.quantized_tensors
    cut, origins = cut_graph(expand_fused_nodes(graph), names)
    encodings = {name: graph.tensors[origins.get(name, name)] for name in (*origins, *graph.inputs)}
    nodes, cut_tensors = list(cut.nodes), dict(cut.tensors)
    for index, node in enumerate(nodes):
        # A contraction's weights hold the ratios between the parts' scales and the group's.
        x = encodings.get(node.inputs[0]) if node.op in CONTRACTION_OPS else None
        if x and x.quant and x.quant.scale.shape:
            name = make_unique_name(f"{node.name}/input", cut_tensors)
            cut_tensors[name] = replace(cut_tensors[node.inputs[0]], name=name)
            encodings[name] = replace(x, quant=x.quant.group)
            nodes[index] = replace_input(node, 0, name)
    cut = replace(cut, nodes=tuple(nodes), tensors=cut_tensors)

    def load_input(name: str, dtype: type = np.float32, offset: float = 0) -> Array:
        if name == ROUNDING_OFFSET:
            return np.array(offset, dtype)
        tensor = encodings[name]
        if tensor.name in graph.inputs:
            return _dequantize_tensor(_quantize_tensor(inputs[tensor.name], tensor), tensor, dtype)
        return _dequantize_tensor(tensors[tensor.name], tensor, dtype)

    def measure_error(name: str, expected: Array) -> tuple[str, float]:
        tensor = graph.tensors[name]
        error = _measure_step_error(tensor, tensors[name], expected)
        if error > 1:
            # Exclude the reference's own rounding as the cause.
            exact = replace(
                cut, tensors={**expand_fused_nodes(graph, np.float64).tensors, **cut_inputs}
            )
            low, high = (
                evaluate_float64(
                    exact, partial(load_input, dtype=np.float64, offset=offset), [name]
                )
                for offset in (-_TIE_WIDTH_STEPS, _TIE_WIDTH_STEPS)
            )
            error = _measure_step_error(tensor, tensors[name], low[name], high[name])
        if error > 1 and (bounds := compute_epilogue_bounds(cut, load_input, name)):
            error = _measure_step_error(tensor, tensors[name], *bounds)
        return name, error

    cut_inputs = {name: cut.tensors[name] for name in encodings}
    errors = dict(
        _take_through_failure(starmap(measure_error, iterate_tensors(cut, load_input, names)))
    )
    expected = {
        name: _dequantize_tensor(tensors[name], graph.tensors[name], np.float32)
        for name in graph.outputs
        if name in errors
    }
    expected |= {name: load_input(name) for name in graph.outputs if name in graph.inputs}
    expected |= iterate_tensors(cut, load_input, [n for n in graph.outputs if n not in names])
    return LayerwiseResult(errors, compare_outputs(cut, load_input, outputs, expected))


def _take_through_failure(errors: Iterator[tuple[str, float]]) -> Iterator[tuple[str, float]]:
    """Stop after the first failure, since each one costs a float64 evaluation."""
    for name, error in errors:
        yield name, error
        if not error <= 1:
            return


def _measure_step_error(tensor: Tensor, stored: Array, *bounds: Array) -> float:
    """Return the largest distance of ``stored`` from the interval of one or two real ``bounds``."""
    if stored.shape != bounds[0].shape:
        return np.inf
    if tensor.quant is None:
        return max(compute_max_magnitude(a - b) for a, b in iterate_chunks(stored, bounds[0]))
    errors, limits = [], np.iinfo(tensor.dtype)
    chunks = iterate_chunks(stored, tensor.quant.scale, tensor.quant.zero_point, *bounds)
    for actual, scale, zero_point, *reals in chunks:
        steps = [(np.rint(x / scale) + zero_point).clip(limits.min, limits.max) for x in reals]
        if len(steps) > 1:
            steps[0] = actual.clip(np.minimum(*steps), np.maximum(*steps))
        errors.append(compute_max_magnitude(actual - steps[0]))
    return float(np.max(errors))


# These two follow ONNX's definitions, and share no code with the kernels that they check.
def _dequantize_tensor(stored: Array, tensor: Tensor, dtype: type) -> Array:
    if tensor.quant is None:
        return stored
    reals: Array = stored.astype(dtype, order="C")
    reals -= tensor.quant.zero_point
    reals *= tensor.quant.scale
    return reals


def _quantize_tensor(reals: Array, tensor: Tensor) -> Array:
    if tensor.quant is None:
        return reals
    limits, steps = np.iinfo(tensor.dtype), np.round(reals / tensor.quant.scale)
    return np.asarray((steps + tensor.quant.zero_point).clip(limits.min, limits.max))
