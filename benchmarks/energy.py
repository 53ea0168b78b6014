"""Refit the GAP presets' power to the published measurements, and give the left-out errors.

Run as ``python -m benchmarks.energy [--write]`` after `benchmarks.calibration`, since energy
follows time. Each parameter scales a group of the figures that dspsim derives from the hardware.
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from benchmarks.calibration import write_manual_row, write_preset_value
from dspsim.calibration.energy import compare_energy
from dspsim.calibration.measurements import Measurement, read_measurements
from dspsim.calibration.predict import build_settings
from dspsim.calibration.validation import summarize_errors
from dspsim.config.loading import load_platform
from dspsim.cost.power import compute_power_figures
from dspsim.driver import CompilationCache, simulate_run
from dspsim.ir.power import PowerParameters, StatedFigures
from dspsim.units import ENERGY, POWER

MEASUREMENT_NOISE = 0.05
PRIOR_WIDTH = 1.0
"""The standard deviation of a factor's logarithm, around the derived figure."""

ACTIVITY_KEY = "power.activity.depthwise"
EXTERNAL_KEYS = ("ddr.byte_energy", "power.ddr_interface", "power.dram_standby")


class ChipFamily(NamedTuple):
    presets: tuple[str, ...]
    groups: list[tuple[str, ...]]
    """The keys that share a factor."""


CHIPS = {
    "gap8-energy": ChipFamily(
        ("gap8-dory", "gap8-autotiler"),
        [
            ("power.leakage", "power.core_idle", "power.interconnect"),
            ("power.core_active",),
            EXTERNAL_KEYS,
            (ACTIVITY_KEY,),
        ],
    ),
    "gap9-energy": ChipFamily(
        ("gap9",),
        [
            ("power.leakage", "power.core_idle", "power.accelerator_idle", "power.interconnect"),
            ("power.core_active",),
            ("power.accelerator_active",),
            EXTERNAL_KEYS,
        ],
    ),
}


def scale_figures(preset: str, chip: ChipFamily, factors: np.ndarray) -> dict[str, float]:
    """Return the derived figures of ``preset``, each multiplied by its group's factor."""
    derived = dict(compute_power_figures(PowerParameters(load_platform(preset).power.resources)))
    if preset == "gap8-dory":  # its cores sleep while DMA transposes a depthwise layer's input
        derived[ACTIVITY_KEY] = 1.0
    return {
        key: derived[key] * float(factor)
        for keys, factor in zip(chip.groups, factors)
        for key in keys
        if key in derived
    }


def predict_ratio(row: Measurement, figures: dict[str, float], cache: CompilationCache) -> float:
    """Return the predicted value over the measured one, if the row's preset stated ``figures``."""
    settings = build_settings(row, row.workload.network)
    stated = StatedFigures(load_platform(row.platform).power.resources, tuple(figures.items()))
    activity = (("depthwise", figures.get(ACTIVITY_KEY, 1.0)),)
    power = PowerParameters(settings.platform.power.resources, (stated,), activity)
    settings = replace(settings, platform=replace(settings.platform, power=power))
    return compare_energy(row, simulate_run(settings, cache))["error"] + 1


def fit_chip(name: str, should_write: bool) -> list[float]:
    """Print the chip's fit, and return its left-out errors."""
    chip, cache = CHIPS[name], CompilationCache()
    rows = [row for row in read_measurements().energy_rows if row.platform in chip.presets]
    count = len(chip.groups)

    def predict_ratios(factors: np.ndarray) -> np.ndarray:
        figures = {preset: scale_figures(preset, chip, factors) for preset in chip.presets}
        return np.array([predict_ratio(row, figures[row.platform], cache) for row in rows])

    # Energy is linear in each factor, except that the activity multiplies the core's power.
    def expand_factors(factors: np.ndarray) -> np.ndarray:
        has_activity = chip.groups[-1] == (ACTIVITY_KEY,)
        return np.array([1, *factors[:-1], factors[-1] * (factors[1] if has_activity else 1)])

    samples = [np.ones(count), *(np.ones(count) + np.eye(count))]
    features = np.linalg.solve(
        list(map(expand_factors, samples)), list(map(predict_ratios, samples))
    )

    def fit_factors(is_used: np.ndarray) -> np.ndarray:
        def compute_residuals(logarithms: np.ndarray) -> np.ndarray:
            ratios = (expand_factors(np.exp(logarithms)) @ features)[is_used]
            return np.concatenate([np.log(ratios) / MEASUREMENT_NOISE, logarithms / PRIOR_WIDTH])

        return np.exp(least_squares(compute_residuals, np.zeros(count)).x)

    factors, left_out = fit_factors(np.ones(len(rows), bool)), []
    print(f"{name}: factors", *(f"{k[0]} {f:.3g}" for k, f in zip(chip.groups, factors)))
    for index, row in enumerate(rows):
        # A workload is left out at every clock at once.
        others = fit_factors(np.array([each.workload != row.workload for each in rows]))
        fitted, other = (
            expand_factors(each) @ features[:, index] - 1 for each in (factors, others)
        )
        print(f"  {row.name:32} {fitted:+7.1%} fitted {other:+7.1%} left out")
        left_out.append(other)
    summary = list(map("{:.1%}".format, summarize_errors(left_out).values()))
    print("  left out: median, 90th percentile, worst:", *summary)
    if should_write:
        write_manual_row(name, [str(len(rows)), str(count), *summary])
        for preset in chip.presets:
            for key, value in scale_figures(preset, chip, factors).items():
                unit = ENERGY if key.endswith("energy") else POWER
                text = f"{value:.2f}" if key == ACTIVITY_KEY else unit.format_value(value, 3)
                write_preset_value(preset, "int8", key, text)
    return left_out


def main(arguments: list[str]) -> None:
    left_out = [error for name in CHIPS for error in fit_chip(name, "--write" in arguments)]
    print("all: left out,", *(f"{k} {v:.1%}" for k, v in summarize_errors(left_out).items()))


if __name__ == "__main__":
    main(sys.argv[1:])
