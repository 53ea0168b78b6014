"""Fit physical parameters of a platform by least squares on the logarithms of the times.

A time is nearly linear in each cost, taking an efficiency's reciprocal as its cost. So each round
measures those slopes by simulation, and solves the linear model, which needs no more simulation.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspsim.calibration.measurements import Measurement
from dspsim.calibration.predict import PlatformOverrides, Progress, TimePrediction, predict_rows
from dspsim.driver import CompilationCache
from dspsim.ir.graph import Array

MIN_ROW_NOISE = 0.02
"""The least error assumed of a row, in its measurement and in the model together."""

_PRIOR_WEIGHT = 0.03
"""Doubling a parameter weighs as much as an error of 2% in one row."""
_PROBE_FACTOR = 1.2
"""Of the finite differences: wide enough to average over changes of mapping."""
_DAMPINGS = (0.05, 0.2, 0.6)
"""Levenberg's penalties on a step, for when a change of mapping invalidates the linear model."""
_MAX_ROUNDS = 6
_MAX_FOLDS = 20
_MIN_DDR_EFFICIENCY = 0.25
_MIN_KERNEL_EFFICIENCY = 0.005
_MAX_COST_RATIO = 100


@dataclass(frozen=True)
class Parameter:
    """One positive number, set under all its ``keys`` on all its ``platforms``."""

    keys: tuple[str, ...]
    platforms: tuple[str, ...]
    start: float
    prior_width: float = 1.0
    """How far it may move from ``start``, relative to the other parameters."""
    is_platform_value: bool = False
    """Whether ``start`` is the platform's own value, which may be derived from another key."""

    @property
    def exponent(self) -> int:
        """The power of the value that time is linear in."""
        return -1 if self.keys[0].endswith(("efficiency", "utilization")) else 1

    @property
    def bounds(self) -> tuple[float, float]:
        if self.exponent == 1:
            return self.start / _MAX_COST_RATIO, self.start * _MAX_COST_RATIO
        is_ddr = self.keys[0] == "ddr.efficiency"
        return min(self.start, _MIN_DDR_EFFICIENCY if is_ddr else _MIN_KERNEL_EFFICIENCY), 1.0


def build_overrides(parameters: Sequence[Parameter], values: Array) -> PlatformOverrides:
    overrides: dict[str, dict[str, Any]] = defaultdict(dict)
    for parameter, value in zip(parameters, values):
        if parameter.is_platform_value and value == parameter.start:
            continue
        for platform in parameter.platforms:
            overrides[platform] |= dict.fromkeys(parameter.keys, float(value))
    return overrides


def round_values(values: Array) -> Array:
    return np.array([float(f"{value:.3g}") for value in values])


class Objective:
    """The logarithm of each row's predicted over measured time, as a function of the values."""

    def __init__(
        self, rows: Sequence[Measurement], parameters: Sequence[Parameter], cache: CompilationCache
    ) -> None:
        self.rows, self.parameters, self.cache = rows, parameters, cache
        self.starts = np.array([parameter.start for parameter in parameters])
        self.exponents = np.array([parameter.exponent for parameter in parameters])
        self.prior_weights = _PRIOR_WEIGHT / np.array(
            [parameter.prior_width for parameter in parameters]
        )
        self._residuals: dict[Hashable, float] = {}

    def compute_residuals(self, values: Array) -> Array:
        overrides = build_overrides(self.parameters, values)
        keys = [(row.location, *overrides.get(row.platform, {}).items()) for row in self.rows]
        missing = {key: row for key, row in zip(keys, self.rows) if key not in self._residuals}
        for key, each in zip(missing, predict_rows(list(missing.values()), overrides, self.cache)):
            self._residuals[key] = math.log(each.seconds / each.measured_seconds)
        return np.array([self._residuals[key] for key in keys])

    def compute_loss(self, values: Array) -> float:
        prior = self.prior_weights * np.log(values / self.starts)
        return float(np.sum(self.compute_residuals(values) ** 2) + np.sum(prior**2))

    def linearize_at(self, values: Array, indices: Sequence[int]) -> LinearModel:
        residuals = self.compute_residuals(values)
        sensitivities = np.zeros((len(self.rows), len(values)))
        for index in indices:
            probe = values.copy()
            probe[index] *= _PROBE_FACTOR ** float(self.exponents[index])
            growth = np.expm1(self.compute_residuals(probe) - residuals)
            sensitivities[:, index] = np.maximum(growth, 0) / (_PROBE_FACTOR - 1)
        return LinearModel(self, list(indices), values, residuals, sensitivities)


@dataclass(frozen=True)
class LinearModel:
    """The objective near ``values``, in the parameters at ``indices``."""

    objective: Objective
    indices: list[int]
    values: Array
    residuals: Array
    sensitivities: Array
    """By row and parameter, the fraction of the row's time that is proportional to that cost."""

    def solve_parameters(self, row_mask: Array | None = None, damping: float = 0.0) -> Array:
        """Return the values that best fit the rows in ``row_mask``, by default all."""
        from scipy.optimize import least_squares

        objective, indices = self.objective, self.indices
        rows = slice(None) if row_mask is None else row_mask
        sensitivities, values = self.sensitivities[rows][:, indices], self.values[indices]
        bounds = np.log([objective.parameters[index].bounds for index in indices]).T

        def compute_residuals(logarithms: Array) -> Array:
            ratios = (np.exp(logarithms) / values) ** objective.exponents[indices]
            growth = np.maximum(1 + sensitivities @ (ratios - 1), 1e-3)
            distances = logarithms - np.log(objective.starts[indices])
            prior = objective.prior_weights[indices] * distances
            step = damping * (logarithms - np.log(values))
            return np.concatenate([self.residuals[rows] + np.log(growth), prior, step])

        first_guess = np.clip(np.log(values), bounds[0] + 1e-3, bounds[1] - 1e-3)
        solution = self.values.copy()
        solution[indices] = round_values(
            np.exp(least_squares(compute_residuals, first_guess, bounds=tuple(bounds)).x)
        )
        return solution

    @property
    def degrees_of_freedom(self) -> int:
        return max(1, len(self.residuals) - len(self.indices))

    def estimate_noise(self) -> float:
        """Return the standard deviation of a row's residual."""
        return max(MIN_ROW_NOISE, math.sqrt(np.sum(self.residuals**2) / self.degrees_of_freedom))

    def estimate_uncertainties(self) -> Array:
        """Return the standard error of the logarithm of each parameter at ``indices``."""
        sensitivities, noise = self.sensitivities[:, self.indices], self.estimate_noise()
        prior = np.diag((self.objective.prior_weights[self.indices] / _PRIOR_WEIGHT) ** 2)
        covariance = np.linalg.inv(sensitivities.T @ sensitivities / noise**2 + prior)
        return np.asarray(np.sqrt(np.diag(covariance)))


def _iterate_candidates(model: LinearModel) -> Iterator[Array]:
    """Yield the linear model's solution, then shorter steps to it, then damped solutions."""
    target = model.solve_parameters()
    for fraction in (1, 0.5, 0.2):
        values = round_values(model.values * (target / model.values) ** fraction)
        yield np.where(target == model.values, target, values)
    for damping in _DAMPINGS:
        yield model.solve_parameters(damping=damping)


def fit_parameters(
    objective: Objective, indices: Sequence[int], values: Array, progress: Progress | None = None
) -> LinearModel:
    """Fit the parameters at ``indices``, from ``values``. Return the model at the solution."""
    model = objective.linearize_at(values, indices)
    for round_index in range(_MAX_ROUNDS):
        if progress:
            progress("fitting", round_index / _MAX_ROUNDS)
        loss = objective.compute_loss(model.values)
        candidates = _iterate_candidates(model)
        improved = next(
            (candidate for candidate in candidates if objective.compute_loss(candidate) < loss),
            None,
        )
        if improved is None:
            break
        model = objective.linearize_at(improved, indices)
        if objective.compute_loss(improved) > 0.95 * loss:
            break
    return model


def cross_validate(model: LinearModel) -> list[TimePrediction]:
    """Simulate each row with values that were fitted without it, in at most 20 folds.

    Rows of one network, or of one kernel on the same cores, are left out together. Return no rows
    if there is only one such group.
    """
    objective, predictions = model.objective, dict[int, TimePrediction]()
    groups = [
        repr(
            (
                row.platform,
                row.workload,
                "layers" in row.workload.network and row.overrides.get("platform.cores"),
            )
        )
        for row in objective.rows
    ]
    fold_indices = np.unique(groups, return_inverse=True)[1] % _MAX_FOLDS
    if not fold_indices.any():
        return []
    for fold_index in np.unique(fold_indices):
        values = model.solve_parameters(fold_indices != fold_index)
        row_indices = np.flatnonzero(fold_indices == fold_index).tolist()
        rows = [objective.rows[index] for index in row_indices]
        overrides = build_overrides(objective.parameters, values)
        predictions.update(zip(row_indices, predict_rows(rows, overrides, objective.cache)))
    return [predictions[index] for index in sorted(predictions)]
