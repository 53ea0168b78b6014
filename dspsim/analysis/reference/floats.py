"""Compare float results with a reference graph, and locate the first layer that diverges."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from dspsim.analysis.reference.compare import (
    TOLERANCE,
    Failure,
    Stage,
    compare_values,
    compute_max_magnitude,
    is_within_tolerance,
)
from dspsim.analysis.reference.discontinuities import (
    DISCONTINUOUS_OPS,
    compute_epilogue_bounds,
    is_continuous,
)
from dspsim.analysis.reference.float64 import evaluate_float64
from dspsim.analysis.reference.segments import (
    InputLoader,
    cut_graph,
    iterate_tensors,
    list_ancestors,
)
from dspsim.ir.graph import Array, Graph
from dspsim.passes.masks import find_softmax_operands
from dspsim.passes.parts import label_outputs, make_uniform_labels

type Arrays = Mapping[str, Array]

_MAX_ROUNDING_FRACTION = 0.05
"""Of an output's largest value. A reference further from float64 computes another function."""


def compare_outputs(
    graph: Graph, load_input: InputLoader, actual: Arrays, expected: Arrays
) -> tuple[str, str] | None:
    """Return the first output of ``graph`` that is outside the tolerance, and a description."""
    load_exact = cache(lambda: {**expected, **evaluate_float64(graph, load_input, expected)})
    labels = label_outputs(graph)
    mask_names = {*find_softmax_operands(graph)}
    mask_names.update(node.outputs[0] for node in graph.nodes if node.op == "LogSoftmax")

    def get_exact(name: str) -> Array:
        return load_exact()[name]

    for name, reference in expected.items():
        for array, source in ((reference, " in onnxruntime"), (actual[name], "")):
            peak = array.max(initial=0) if name in mask_names else compute_max_magnitude(array)
            if not math.isfinite(peak):
                return name, f"output '{name}' holds NaN or infinity{source}"
        load_output = partial(get_exact, name)
        if problem := compare_values(
            actual[name], reference, labels[name], load_output, is_continuous(graph, name)
        ):
            return name, f"output '{name}' {problem}"
        if reference.dtype.kind == "f" and not is_within_tolerance(
            actual[name], reference, labels[name]
        ):
            if problem := _describe_reference_error(
                graph, load_input, name, reference, load_output()
            ):
                return name, problem
            # The float64 result comes from the imported graph, so it shares any import error.
            imported = dict(iterate_tensors(graph, load_input, [name])).get(name, actual[name])
            if problem := compare_values(reference, imported, labels[name], load_output):
                return name, f"output '{name}' of the model file {problem}, against its import"
    return None


def _describe_reference_error(
    graph: Graph, load_input: InputLoader, name: str, reference: Array, exact: Array
) -> str | None:
    """Report a ``reference`` that is too far from the ``exact`` result for rounding to explain."""
    error = compute_max_magnitude(np.where(reference == exact, 0, reference - exact))
    if error <= _MAX_ROUNDING_FRACTION * compute_max_magnitude(exact):
        return None
    # Cancellation and saturation leave errors that are small only beside the inputs.
    consumed = {each for node in list_ancestors(graph, [name]) for each in node.inputs}
    inputs = map(load_input, consumed.intersection(graph.inputs))
    if error <= TOLERANCE * max((1, *map(compute_max_magnitude, inputs))):
        return None
    return f"output '{name}' is off by {error:.3g}, which float32 rounding does not explain"


def _iterate_divergent_tensors(graph: Graph, inputs: Arrays, tensors: Arrays) -> Iterator[str]:
    """Yield the ``tensors`` that ``graph`` does not reproduce from the preceding ones."""
    names = [name for node in graph.nodes for name in node.outputs if name in tensors]
    cut, origins = cut_graph(graph, names)

    def load_input(name: str) -> Array:
        return tensors[origins[name]] if name in origins else inputs[name]

    def load_exact(name: str) -> Array:
        return evaluate_float64(cut, load_input, [name])[name]

    for name, expected in iterate_tensors(cut, load_input, names):
        actual, labels = tensors[name], make_uniform_labels(expected.shape)
        load_tensor = partial(load_exact, name)
        if not compare_values(actual, expected, labels, load_tensor, is_continuous(cut, name)):
            continue
        bounds = actual.shape == expected.shape and compute_epilogue_bounds(cut, load_input, name)
        if not bounds or compare_values(actual, actual.clip(*bounds), labels, load_tensor, False):
            yield name


def check_float_outputs(
    stage: Stage,
    graph: Graph,
    inputs: Arrays,
    actual: Arrays,
    expected: Arrays,
    layer_names: Mapping[str, str],
    load_tensors: Callable[[], Arrays],
) -> Failure | None:
    """Compare outputs with ``graph``'s. Only a mismatch calls ``load_tensors``, to locate it.

    ``layer_names`` maps each tensor to the layer that produces it.
    """
    mismatch = compare_outputs(graph, inputs.__getitem__, actual, expected)
    if mismatch is None:
        return None
    output, problem = mismatch
    tensors = {**load_tensors(), **actual}
    if name := next(_iterate_divergent_tensors(graph, inputs, tensors), None):
        layer = layer_names.get(name, name)
        return Failure(stage, f"{problem}; layer '{layer}' is the first to diverge", layer)
    # Every layer follows from its own inputs, so a rounding error may have crossed a discontinuity.
    if output in layer_names and any(node.op in DISCONTINUOUS_OPS for node in graph.nodes):
        imported = dict(iterate_tensors(graph, inputs.__getitem__, graph.outputs))
        is_finite = math.isfinite(compute_max_magnitude(actual[output]))
        if is_finite and not compare_outputs(
            graph, inputs.__getitem__, {**actual, **imported}, expected
        ):
            return None
    return Failure(stage, problem, layer_names.get(output))
