"""Choose the costs of a platform that a user's timings can identify."""

from collections.abc import Sequence

import numpy as np

from dspsim.calibration.fit import LinearModel, Objective, Parameter, fit_parameters
from dspsim.calibration.measurements import load_platform_section
from dspsim.calibration.predict import Progress, TimePrediction
from dspsim.errors import InputError, format_choices
from dspsim.ir.platform import KERNEL_KINDS, KernelKind

MAX_PARAMETERS = 8

_MIN_SENSITIVITY = 0.06
"""Of a cost's effect on the rows that the costs chosen before it cannot imitate."""
_MIN_DDR_SENSITIVITY = 0.3
"""DDR's efficiency is fitted only if this fraction of some row's time is bound by DDR."""
_MAX_UNCERTAINTY = 0.5
_CONFIDENCE = 0.95
_MAX_SELECTION_ROUNDS = 3
_KERNEL_COSTS = ("efficiency", "output_cycles", "input_cycles", "call_cycles")
_TIED_KINDS: dict[KernelKind, KernelKind] = {"conv": "pointwise", "pointwise": "conv"}


def _list_costs(predictions: Sequence[TimePrediction]) -> dict[tuple[str, ...], float]:
    """Return each cost that the rows may depend on, by its key and any key that is tied to it."""
    platform = predictions[0].run.settings.platform
    timed = {(nest.precision, nest.kind) for prediction in predictions for nest in prediction.nests}
    costs: dict[tuple[str, ...], float] = {}
    for precision, arithmetic in platform.arithmetic.items():
        for kind in (kind for kind in KERNEL_KINDS if (precision, kind) in timed):
            kinds, tied_kind = [kind], _TIED_KINDS.get(kind)
            # Where convolutions and matrix products share a kernel, timing either one fits both.
            if tied_kind and arithmetic.kernels[tied_kind] == arithmetic.kernels[kind]:
                kinds += [] if (precision, tied_kind) in timed else [tied_kind]
            for name in _KERNEL_COSTS:
                keys = tuple(f"arithmetic.{precision}.kernels.{kind}.{name}" for kind in kinds)
                costs[keys] = getattr(arithmetic.kernels[kind], name)
    if platform.accelerator:
        kernel = next(iter(platform.accelerator.kernels.values()))
        costs["accelerator.efficiency",] = kernel.efficiency
        costs["accelerator.call_cycles",] = kernel.call_cycles
    for name, engines in (("dma", platform.dma), ("staging", platform.staging)):
        costs[f"{name}.setup_cycles",] = engines.setup_cycles
        costs[f"{name}.row_cycles",] = engines.row_cycles
    launches = load_platform_section(predictions[0].measurement.platform).launches
    costs |= {(f"launches.{name}",): seconds for name, seconds in launches.items()}
    costs["ddr.efficiency",] = platform.ddr.efficiency
    costs["barrier_cycles",] = platform.barrier_cycles
    return costs


def list_parameters(predictions: Sequence[TimePrediction], keys: Sequence[str]) -> list[Parameter]:
    """Return the parameters that ``keys`` names, or all the candidates if it is empty."""
    platform, costs = predictions[0].measurement.platform, _list_costs(predictions)
    if not keys:
        return [
            Parameter(tied, (platform,), value, is_platform_value=True)
            for tied, value in costs.items()
            if value
        ]
    values, parameters = {tied[0]: value for tied, value in costs.items()}, []
    for key in dict.fromkeys(key.removeprefix("platform.") for key in keys):
        if key not in values:
            raise InputError(
                f"--fit {key}: not a cost of what was timed; {format_choices(key, values)}"
            )
        if not values[key]:
            raise InputError(
                f"--fit {key}: is 0 on {platform}; set an initial value in a platform file"
            )
        parameters.append(Parameter((key,), (platform,), values[key]))
    return parameters


def _select_independent(model: LinearModel) -> list[int]:
    """Greedily take the cost with the largest effect that is orthogonal to those already taken."""
    effects, indices = model.sensitivities.copy(), []
    for index, parameter in enumerate(model.objective.parameters):
        if parameter.keys[0] == "ddr.efficiency" and effects[:, index].max() < _MIN_DDR_SENSITIVITY:
            effects[:, index] = 0
    # One degree of freedom remains, so that the residual measures the fit.
    for _ in range(min(MAX_PARAMETERS, max(1, len(effects) - 1))):
        norms = np.linalg.norm(effects, axis=0)
        if norms.max() < _MIN_SENSITIVITY:
            break
        indices.append(int(norms.argmax()))
        direction = effects[:, indices[-1]] / norms.max()
        effects -= np.outer(direction, direction @ effects)
    return sorted(indices)


def fit_identifiable(objective: Objective, progress: Progress | None = None) -> LinearModel:
    """Fit the parameters that the rows identify at the solution. The others keep their start."""

    def fit_subset(indices: list[int], values: np.ndarray) -> LinearModel:
        first_guess = objective.starts.copy()
        first_guess[indices] = values[indices]
        return fit_parameters(objective, indices, first_guess, progress)

    model, values = None, objective.starts
    for round_index in range(_MAX_SELECTION_ROUNDS):
        if progress:
            progress("choosing parameters", round_index / _MAX_SELECTION_ROUNDS)
        indices = _select_independent(objective.linearize_at(values, range(len(values))))
        if not indices or (model and indices == model.indices):
            break
        model = fit_subset(indices, values)
        values = model.values
    if model is None:
        platform = objective.rows[0].platform
        raise InputError(f"{platform}: none of its costs affects these rows; name some with --fit")
    required: set[int] = set()
    while len(model.indices) > 1:
        uncertainties = dict(zip(model.indices, model.estimate_uncertainties()))
        index = max(uncertainties, key=lambda index: (index not in required, uncertainties[index]))
        if index in required or uncertainties[index] <= _MAX_UNCERTAINTY:
            break
        reduced = fit_subset([other for other in model.indices if other != index], model.values)
        # An uncertain value can still be far better than the cost's start.
        if _is_significantly_worse(reduced, model):
            required.add(index)
        else:
            model = reduced
    return model


def _is_significantly_worse(reduced: LinearModel, full: LinearModel) -> bool:
    """The F-test of a fit with one parameter fewer than ``full``."""
    from scipy.special import fdtri

    increase = np.sum(reduced.residuals**2) - np.sum(full.residuals**2)
    limit = fdtri(1, full.degrees_of_freedom, _CONFIDENCE)
    return bool(increase / full.estimate_noise() ** 2 > limit)
