"""The simple alternative to simulation: the larger of a compute time and a memory time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.calibration.predict import TimePrediction
from dspsim.cost.vector import get_arithmetic
from dspsim.ir.graph import Array
from dspsim.ir.library import KernelLibrary

_TIE_WEIGHT = 1e-3
"""An efficiency that no row constrains stays as near to the other as the rows allow."""


class _Bounds(NamedTuple):
    compute_seconds: float
    """The MACs at the peak of the accelerators, or else of the cores."""
    ddr_seconds: float
    """Each layer's inputs, weights and output, moved once at DDR's peak bandwidth."""
    launch_seconds: float


def _compute_bounds(row: TimePrediction) -> _Bounds:
    platform, precision = row.run.settings.platform, row.run.model.precision
    peak = get_arithmetic(precision, platform).macs_per_cycle * platform.cores
    if (array := platform.accelerator) and precision in array.precisions:
        peak = max(peak, array.rows * array.columns * (1 if platform.pooled else platform.cores))
    layers = [layer for layer in row.run.layers if row.layer_name in (None, layer.name)]
    size_bytes = sum(layer.weight_bytes for layer in layers) + sum(
        operand.view.storage.size_bytes
        for nest in row.nests
        for operand in (*nest.inputs, nest.output)
        if not operand.is_constant
    )
    cycles = (
        sum(layer.macs for layer in layers) / peak,
        size_bytes * platform.ddr.efficiency / platform.ddr.bytes_per_cycle,
        platform.launch_cycles * (row.layer_name is None),
    )
    return _Bounds(*(each / platform.clock_hz for each in cycles))


def _get_group(row: TimePrediction) -> tuple[str, KernelLibrary | None]:
    return row.measurement.platform, row.run.settings.platform.library


def predict_roofline_seconds(
    fitted: Sequence[TimePrediction], targets: Sequence[TimePrediction]
) -> list[float]:
    """Times for ``targets``, from two efficiencies fitted for each platform and library.

    Each row pays the same launch as in the simulator.
    """
    # The maximum is not differentiable, and two parameters are few enough for a grid search.
    slowdowns = np.geomspace(1, 100, 400)
    compute, memory = slowdowns[:, None], slowdowns

    def compute_seconds(row: TimePrediction) -> Array:
        bounds = _compute_bounds(row)
        seconds = np.maximum(bounds.compute_seconds * compute, bounds.ddr_seconds * memory)
        return np.maximum(seconds + bounds.launch_seconds, 1e-12)

    best_indices = {}
    for group in set(map(_get_group, targets)):
        squared_errors = sum(
            np.log(compute_seconds(row) / row.measured_seconds) ** 2
            for row in fitted
            if _get_group(row) == group
        )
        tie_penalty = _TIE_WEIGHT * np.log(compute / memory) ** 2
        best_indices[group] = np.argmin(squared_errors + tie_penalty)
    return [float(compute_seconds(row).flat[best_indices[_get_group(row)]]) for row in targets]
