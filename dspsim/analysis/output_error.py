"""Measure the difference between two runs' outputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspsim.ir.graph import Array


def compute_snr_db(signal_energy: float, noise_energy: float) -> float | None:
    """Return the signal-to-noise ratio, or None where it is not finite, since JSON has no NaN."""
    is_finite = 0 < signal_energy < math.inf and 0 < noise_energy < math.inf
    return 10 * (math.log10(signal_energy) - math.log10(noise_energy)) if is_finite else None


@np.errstate(all="ignore")
def _compute_energies(actual: Array, expected: Array) -> tuple[float, float]:
    signal = np.square(expected, dtype=np.float64).sum()
    return float(signal), float(np.square(np.subtract(actual, expected, dtype=np.float64)).sum())


def _compute_top1_agreement(actual: Array, expected: Array) -> float | None:
    """Return the fraction of samples with the same top class, if the shape is (batch, classes)."""
    shape = expected.shape
    if len(shape) < 1 or expected.dtype.kind == "b" or math.prod(shape[2:]) > 1:
        return None
    class_count = shape[:2][-1]
    if class_count < 2:
        return None
    classes = [array.reshape(-1, class_count).argmax(1) for array in (actual, expected)]
    return float(np.mean(classes[0] == classes[1]))


def measure_output_accuracy(
    outputs: Mapping[str, Array], expected: Mapping[str, Array]
) -> dict[str, dict[str, float | None]]:
    """Return ``snr_db`` and ``top1_agreement`` for each output of the expected shape."""
    accuracy: dict[str, dict[str, float | None]] = {}
    for name, reference in expected.items():
        actual = outputs[name]
        if actual.shape != reference.shape:
            continue
        if reference.dtype == np.int64:  # class indices, as ArgMax gives them
            snr_db, agreement = None, float(np.mean(actual == reference)) if actual.size else None
        else:
            snr_db = compute_snr_db(*_compute_energies(actual, reference))
            agreement = _compute_top1_agreement(actual, reference)
        accuracy[name] = {"snr_db": snr_db, "top1_agreement": agreement}
    return accuracy


def compute_output_error(
    outputs: Mapping[str, Array] | None, expected: Mapping[str, Array] | None
) -> dict[str, Any] | None:
    """Return None if either has no values, or if they are the outputs of different networks."""
    if not outputs or not expected:
        return None
    if [array.shape for array in outputs.values()] != [array.shape for array in expected.values()]:
        return None
    actual, reference = (
        np.concatenate([array.ravel() for array in arrays.values()], dtype=np.float64)
        for arrays in (outputs, expected)
    )
    signal, noise = _compute_energies(actual, reference)
    with np.errstate(all="ignore"):
        figures = {
            "max_abs_difference": np.abs(actual - reference).max(initial=0),
            "relative_rms": np.sqrt(np.divide(noise, signal)),
        }
    # JSON has no NaN.
    finite = {name: float(x) if math.isfinite(x) else None for name, x in figures.items()}
    accuracy = measure_output_accuracy(outputs, dict(zip(outputs, expected.values())))
    return {**finite, "outputs": accuracy}
