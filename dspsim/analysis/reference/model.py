"""Check a run against the user's model: the passes, the arithmetic, then the accuracy."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property

from dspsim.analysis.output_error import measure_output_accuracy
from dspsim.analysis.reference.accuracy import (
    find_lost_output,
    measure_layer_changes,
    measure_layer_snr,
)
from dspsim.analysis.reference.compare import (
    Check,
    Failure,
    compute_error_statistics,
    find_non_finite_value,
)
from dspsim.analysis.reference.expand import expand_fused_nodes
from dspsim.analysis.reference.floats import Arrays, check_float_outputs
from dspsim.analysis.reference.layers import LayerwiseResult, compare_layers
from dspsim.analysis.reference.runtime import build_quantized_model, run_reference
from dspsim.analysis.reference.segments import iterate_tensors
from dspsim.ir.graph import Graph
from dspsim.passes.dequantize import convert_to_float
from dspsim.passes.operands import DEQUANTIZE
from dspsim.passes.pipeline import LoweredModel
from dspsim.reading import is_tflite

type TensorLoader = Callable[[Collection[str]], Arrays]
"""Executes the program again, and returns the named tensors."""


class ReferenceModel:
    """A model's outputs according to its reference runtime, computed on first use."""

    def __init__(self, graph: Graph, inputs: Arrays) -> None:
        self.graph = graph
        self.inputs = inputs
        self._layer_changes: dict[Graph, Mapping[str, float | None]] = {}

    def measure_changes_from(self, dense: Graph) -> Mapping[str, float | None]:
        """Return the relative RMS change of each layer of this pruned model from ``dense``."""
        if dense not in self._layer_changes:
            self._layer_changes[dense] = measure_layer_changes(dense, self.graph, self.inputs)
        return self._layer_changes[dense]

    @cached_property
    def outputs(self) -> Arrays:
        is_quantized = any(node.op == DEQUANTIZE for node in self.graph.nodes)
        if is_quantized and not is_tflite(self.graph.source):
            return run_reference(
                self.graph, self.inputs, build_quantized_model(self.graph).SerializeToString()
            )
        return run_reference(self.graph, self.inputs, self.graph.source)

    @cached_property
    def _input_failure(self) -> Failure | None:
        problem = find_non_finite_value(self.graph, self.inputs)
        return Failure("input", problem) if problem else None

    def check_outputs(
        self,
        model: LoweredModel,
        outputs: Arrays,
        tensors: Arrays,
        load_tensors: TensorLoader = lambda names: {},
    ) -> Check:
        """Check ``outputs``. ``tensors`` holds at least ``model.quantized_tensors``, as stored."""
        check = Check(None, *compute_error_statistics(outputs, self.outputs))
        if is_tflite(self.graph.source) and not model.converted:
            check = replace(check, reference="LiteRT")
        failure = self._input_failure
        if not (model.quantized_tensors or model.converted):
            failure = failure or check_float_outputs(
                "arithmetic",
                self.graph,
                self.inputs,
                outputs,
                self.outputs,
                model.layer_names,
                lambda: load_tensors(model.nest_graph.tensors),
            )
        else:
            layerwise = compare_layers(model, self.inputs, outputs, tensors)
            errors = layerwise.step_errors.values()
            check = replace(check, max_step_error=max(errors, default=None))
            check = replace(check, tensors_checked=len(errors))
            arithmetic_failure = _describe_layerwise_failure(layerwise, model.layer_names)
            if model.float_graph:
                float_graph = convert_to_float(self.graph)
                snr = measure_layer_snr(model, float_graph, self.inputs, tensors)
                check = replace(check, layer_snr_db=snr)
                failure = (
                    failure
                    or self._check_passes(model.float_graph, float_graph)
                    or arithmetic_failure
                )
                failure = failure or find_lost_output(model, outputs, self.outputs, snr)
            failure = failure or arithmetic_failure
        check = replace(check, outputs=measure_output_accuracy(outputs, self.outputs))
        return replace(check, **failure._asdict()) if failure else check

    def _check_passes(self, fused: Graph, float_graph: Graph) -> Failure | None:
        """Compare the ``fused`` graph, before quantization, with ``float_graph``."""
        folded = expand_fused_nodes(fused)
        # Dequantizing a pre-quantized model changes its values, so it needs its own reference.
        is_original = float_graph is self.graph
        layer_names = {name: node.name for node in fused.nodes for name in node.results}
        failure = check_float_outputs(
            "passes",
            float_graph,
            self.inputs,
            run_reference(folded, self.inputs),
            self.outputs if is_original else run_reference(float_graph, self.inputs),
            layer_names,
            lambda: dict(iterate_tensors(folded, self.inputs.__getitem__, layer_names)),
        )
        return failure and failure._replace(problem=f"before quantization, {failure.problem}")


def _describe_layerwise_failure(
    result: LayerwiseResult, layer_names: Mapping[str, str]
) -> Failure | None:
    for name, error in result.step_errors.items():
        layer = layer_names[name]
        if math.isnan(error):
            problem = f"layer '{layer}' gives NaN on its quantized inputs, as for 0 / 0"
            return Failure("quantization", f"{problem}; widen it in quantization.layers", layer)
        if error > 1:
            problem = f"'{name}' is off by {error:.0f} quantization steps, where 1 is allowed"
            return Failure(
                "arithmetic", f"{problem}; layer '{layer}' is the first to diverge", layer
            )
    if result.output_mismatch:
        name, problem = result.output_mismatch
        return Failure("arithmetic", problem, layer_names.get(name))
    return None
