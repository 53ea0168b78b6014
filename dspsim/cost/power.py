"""The energy of each event and the power of each unit, at a chip's size, process and voltage."""

from functools import lru_cache, partial

from dspsim.cost.area import compute_area_parts, estimate_logic_mm2, get_ddr_gigabytes_per_second
from dspsim.cost.process import (
    Figures,
    apply_stated_figures,
    compute_relative_voltage,
    compute_switching_scale,
)
from dspsim.ir.power import HardwareResources, PowerParameters

# At 45 nm, from Horowitz (ISSCC 2014). That of int16 is interpolated.
_MAC_JOULES = {"float32": 4.6e-12, "int16": 0.9e-12, "int8": 0.3e-12}
_DRAM_BYTE_JOULES = 160e-12
# Fitted to CACTI's 16-byte reads at 45 nm, from 32 KiB to 4 MiB.
_SRAM_BYTE_JOULES_AT_32_KIB = 21.5e-12 / 16
_SRAM_SIZE_EXPONENT = 0.55

# Assumed. Energies are for one cycle of 1 mm2 of logic at 45 nm.
_ACTIVE_JOULES_PER_MM2 = 400e-12
_IDLE_JOULES_PER_MM2 = 30e-12
_LEAKAGE_WATTS_PER_MM2 = 5e-3
_LEAKAGE_VOLTAGE_EXPONENT = 3
_DDR_INTERFACE_WATTS_PER_GIGABYTE_PER_SECOND = 20e-3
_DRAM_WATTS_PER_GIGABYTE_PER_SECOND = 15e-3
_DRAM_WATTS_PER_GIB = 30e-3


def _estimate_figures(parameters: PowerParameters, resources: HardwareResources) -> Figures:
    scale, logic_mm2 = compute_switching_scale(resources), estimate_logic_mm2(resources)
    figures = {f"arithmetic.{name}.mac_energy": each * scale for name, each in _MAC_JOULES.items()}
    figures["accelerator.mac_energy"] = _MAC_JOULES[resources.accelerator_precision] * scale
    for name, memory in (("local", resources.local), ("shared", resources.shared)):
        size_scale = (max(memory.size_bytes, 2**10) / 2**15) ** _SRAM_SIZE_EXPONENT
        figures[f"{name}.byte_energy"] = _SRAM_BYTE_JOULES_AT_32_KIB * size_scale * scale
    figures["ddr.byte_energy"] = _DRAM_BYTE_JOULES

    active_watts_per_mm2 = _ACTIVE_JOULES_PER_MM2 * scale * resources.clock_hz
    idle_watts_per_mm2 = _IDLE_JOULES_PER_MM2 * scale * resources.clock_hz
    for name in ("core", "accelerator"):
        figures[f"power.{name}_active"] = logic_mm2[name] * active_watts_per_mm2
        figures[f"power.{name}_idle"] = logic_mm2[name] * idle_watts_per_mm2
    ports_mm2 = resources.local.instance_count * logic_mm2["local"] + logic_mm2["shared"]
    figures["power.interconnect"] = (logic_mm2["dma"] + ports_mm2) * idle_watts_per_mm2
    figures["power.leakage"] = (
        sum(compute_area_parts(parameters, resources).values())
        * _LEAKAGE_WATTS_PER_MM2
        * compute_relative_voltage(resources) ** _LEAKAGE_VOLTAGE_EXPONENT
    )
    bandwidth = get_ddr_gigabytes_per_second(resources)
    figures["power.ddr_interface"] = bandwidth * _DDR_INTERFACE_WATTS_PER_GIGABYTE_PER_SECOND
    figures["power.dram_standby"] = (
        bandwidth * _DRAM_WATTS_PER_GIGABYTE_PER_SECOND
        + resources.ddr_size_bytes / 2**30 * _DRAM_WATTS_PER_GIB
    )
    return figures


def _compute_unit_figures(parameters: PowerParameters, resources: HardwareResources) -> Figures:
    figures = apply_stated_figures(partial(_estimate_figures, parameters), parameters, resources)
    figures["static_power"] = (
        figures["power.leakage"]
        + figures["power.interconnect"]
        + figures["power.ddr_interface"]
        + resources.core_count * figures["power.core_idle"]
        + resources.accelerator_count * figures["power.accelerator_idle"]
    )
    return figures


def _estimate_lumped_power(parameters: PowerParameters, resources: HardwareResources) -> Figures:
    """Return all the power that is not counted by the MAC or by the byte, with every unit busy."""
    figures = _compute_unit_figures(parameters, resources)
    watts = figures["static_power"] + figures["power.dram_standby"]
    watts += resources.core_count * figures["power.core_active"]
    watts += resources.accelerator_count * figures["power.accelerator_active"]
    return {"static_power": watts}


@lru_cache(maxsize=64)
def compute_power_figures(parameters: PowerParameters) -> Figures:
    """Return joules and watts by key. ``static_power`` is what the chip draws while it idles.

    A stated ``static_power`` replaces every power that is not counted by the MAC or by the byte.
    """
    figures = _compute_unit_figures(parameters, parameters.resources)
    if not any(key == "static_power" for each in parameters.stated for key, _ in each.values):
        return figures
    estimate = partial(_estimate_lumped_power, parameters)
    return {
        **{key: 0.0 if key.startswith("power.") else value for key, value in figures.items()},
        **apply_stated_figures(estimate, parameters, parameters.resources),
    }
