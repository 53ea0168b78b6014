"""Measure the error that quantization and pruning introduce, against the original model."""

import math
from collections.abc import Mapping
from itertools import starmap

import numpy as np

from dspsim.analysis.output_error import compute_snr_db
from dspsim.analysis.reference.compare import Failure, iterate_chunks
from dspsim.analysis.reference.floats import Arrays
from dspsim.analysis.reference.segments import iterate_tensors, list_ancestors
from dspsim.ir.graph import Array, Graph, Quantization, Tensor
from dspsim.passes.edit import CONTRACTION_OPS, FLOAT
from dspsim.passes.masks import find_softmax_operands
from dspsim.passes.parts import label_outputs
from dspsim.passes.pipeline import LoweredModel

_UNQUANTIZED = Quantization(np.ones(()), np.zeros(()))


@np.errstate(all="ignore")
def _measure_energies(
    actual: Array, expected: Array, quant: Quantization | None = None, floor: float = -math.inf
) -> tuple[float, float]:
    """Return the sums of squares of ``expected`` and of its error, over values above ``floor``."""
    signal = noise = 0.0
    quant = quant or _UNQUANTIZED
    chunks = iterate_chunks(actual, expected, quant.scale, quant.zero_point)
    for stored, reference, scale, zero_point in chunks:
        errors = (stored - zero_point) * scale - reference
        if floor > -math.inf:
            errors, reference = errors[reference > floor], reference[reference > floor]
        signal += float(np.square(reference).sum())
        noise += float(np.square(errors).sum())
    return signal, noise


def _get_lowest_value(tensor: Tensor) -> float:
    quant = tensor.quant or _UNQUANTIZED
    lowest = np.iinfo(tensor.dtype).min if tensor.quant else -math.inf
    return float(((lowest - quant.zero_point.astype(float)) * quant.scale).min())


def measure_layer_snr(
    model: LoweredModel, float_graph: Graph, inputs: Arrays, tensors: Arrays
) -> dict[str, float | None]:
    """Return the SNR in dB of each layer's integer output, against the user's ``float_graph``."""
    graph, mask_names = model.graph, find_softmax_operands(float_graph)
    layer_names = model.layer_names

    def measure_snr(name: str, expected: Array) -> tuple[str, float | None]:
        tensor = graph.tensors[name]
        # Masked values saturate by design.
        floor = _get_lowest_value(tensor) if name in mask_names else -math.inf
        energies = _measure_energies(tensors[name], expected, tensor.quant, floor)
        return layer_names[name], compute_snr_db(*energies)

    names = [
        n for n in model.quantized_tensors if graph.tensors[n].quant and n in float_graph.tensors
    ]
    return dict(starmap(measure_snr, iterate_tensors(float_graph, inputs.__getitem__, names)))


def find_lost_output(
    model: LoweredModel, outputs: Arrays, expected: Arrays, layer_snr_db: Mapping[str, float | None]
) -> Failure | None:
    """Report an output, or a concatenated part of one, that has no less noise than signal."""
    for name, parts in label_outputs(model.float_graph or model.graph).items():
        if expected[name].dtype.kind != "f":
            continue
        labels = np.unique(parts)
        for label in labels:
            selection = (
                np.broadcast_to(parts == label, expected[name].shape) if labels.size > 1 else ...
            )
            signal, noise = _measure_energies(outputs[name][selection], expected[name][selection])
            if not 0 < signal <= noise:
                continue
            ancestors = [node.name for node in list_ancestors(model.graph, [name])] or [name]
            noisy_tensors = (
                n for n in ancestors if (snr := layer_snr_db.get(n)) is not None and snr <= 0
            )
            layer = next(noisy_tensors, ancestors[-1])
            subject = f"{'a part of ' if labels.size > 1 else ''}output '{name}'"
            problem = (
                f"{model.precision} leaves {subject} with more noise than signal "
                f"({10 * math.log10(signal / noise):.1f} dB), from layer '{layer}' on; widen that "
                "layer in quantization.layers, or check quantization.calibration"
            )
            return Failure("quantization", problem, layer)
    return None


def measure_layer_changes(dense: Graph, pruned: Graph, inputs: Arrays) -> dict[str, float | None]:
    """Return, for each contraction, the RMS of its output's change over the output's RMS."""
    layer_names = {
        node.outputs[0]: node.name
        for node in dense.nodes
        if node.op in CONTRACTION_OPS and dense.tensors[node.outputs[0]].dtype == FLOAT
    }

    def measure_change(before: tuple[str, Array], after: tuple[str, Array]) -> float | None:
        signal, noise = _measure_energies(after[1], before[1])
        # JSON has no NaN.
        return math.sqrt(noise / signal) if signal and math.isfinite(signal + noise) else None

    streams = (iterate_tensors(graph, inputs.__getitem__, layer_names) for graph in (dense, pruned))
    return dict(zip(layer_names.values(), map(measure_change, *streams)))
