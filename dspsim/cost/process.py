"""How density, energy and voltage depend on the process node and the clock."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from dspsim.ir.power import HardwareResources, OperatingPoint, PowerParameters

type Figures = Mapping[str, float]
"""Areas, energies or powers, by their key under ``platform``."""

# From 22 to 65 nm, SRAM is the mean of CACTI's 32 KiB to 4 MiB scratchpads with low-standby cells.
# At 5 nm the density is 31.8 Mib/mm2 (WikiChip on IEDM 2022). The rest is assumed.
_NODES_NM = (2, 5, 22, 32, 45, 65, 180)
_SRAM_MM2_PER_MIB = (0.2, 0.252, 0.87, 1.73, 3.3, 6.64, 51)
_RELATIVE_ENERGY = (0.04, 0.06, 0.25, 0.555, 1, 1.9, 11)
_NOMINAL_VOLTS = (0.65, 0.7, 0.8, 0.95, 1, 1.2, 1.8)

_VOLTAGE_SLOPE = 0.5
"""The relative rise in voltage for a relative rise in clock. GAP8 has 0.39, and GAP9 0.53."""


def _interpolate_by_process(process_nm: float, values: tuple[float, ...]) -> float:
    return math.exp(np.interp(math.log(process_nm), np.log(_NODES_NM), np.log(values)))


def get_sram_mm2_per_byte(process_nm: float) -> float:
    return _interpolate_by_process(process_nm, _SRAM_MM2_PER_MIB) / 2**20


def get_logic_area_scale(process_nm: float) -> float:
    """Return the area of logic relative to 40 nm. It is assumed to scale like SRAM."""
    return get_sram_mm2_per_byte(process_nm) / get_sram_mm2_per_byte(40)


def _get_nominal_clock_hz(process_nm: float) -> float:
    return 1e9 * math.sqrt(45 / process_nm)


def list_operating_points(resources: HardwareResources) -> list[OperatingPoint]:
    """Return the stated points, moved to the chip's process, or else a generic curve."""
    clock_hz = _get_nominal_clock_hz(resources.process_nm)
    volts = _interpolate_by_process(resources.process_nm, _NOMINAL_VOLTS)
    if not resources.operating_points:
        return [OperatingPoint(0.6 * clock_hz, 0.8 * volts), OperatingPoint(clock_hz, volts)]
    clock_scale = clock_hz / _get_nominal_clock_hz(resources.operating_point_process_nm)
    voltage_scale = volts / _interpolate_by_process(
        resources.operating_point_process_nm, _NOMINAL_VOLTS
    )
    return [
        OperatingPoint(point.clock_hz * clock_scale, point.volts * voltage_scale)
        for point in resources.operating_points
    ]


def compute_voltage(resources: HardwareResources) -> float:
    """Interpolate the operating points. The voltage is constant below them, and rises above."""
    points = list_operating_points(resources)
    if resources.clock_hz > points[-1].clock_hz:
        excess = resources.clock_hz / points[-1].clock_hz - 1
        return points[-1].volts * (1 + _VOLTAGE_SLOPE * excess)
    clocks_hz, voltages = zip(*points)
    return float(np.interp(resources.clock_hz, clocks_hz, voltages))


def compute_relative_voltage(resources: HardwareResources) -> float:
    return compute_voltage(resources) / _interpolate_by_process(
        resources.process_nm, _NOMINAL_VOLTS
    )


def compute_switching_scale(resources: HardwareResources) -> float:
    """Return the energy of an event relative to 45 nm at its nominal voltage."""
    process_scale = _interpolate_by_process(resources.process_nm, _RELATIVE_ENERGY)
    return process_scale * compute_relative_voltage(resources) ** 2


def apply_stated_figures(
    estimate: Callable[[HardwareResources], Figures],
    parameters: PowerParameters,
    resources: HardwareResources,
) -> dict[str, float]:
    """Return ``estimate(resources)``, scaled to agree with each stated figure at its reference."""
    figures = dict(estimate(resources))
    for reference, values in parameters.stated:
        if stated := {key: value for key, value in values if key in figures}:
            at_reference = estimate(reference)
            for key, value in stated.items():
                if at_reference[key]:
                    figures[key] = value * (figures[key] / at_reference[key])
    return figures
