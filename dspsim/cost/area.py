"""Estimate a chip's area from its resources and its process node."""

import math

from dspsim.cost.process import apply_stated_figures, get_logic_area_scale, get_sram_mm2_per_byte
from dspsim.ir.power import HardwareResources, MemoryResources, PowerParameters

# In mm2 at 40 nm, from Aladdin (ISCA 2014).
_ADDER_32_MM2, _MULTIPLIER_32_MM2, _FLIP_FLOP_MM2 = 278e-6, 6350e-6, 5.98e-6
# The multiplier's width, the 32-bit adders and the pipeline's flip-flops of one MAC unit.
_MAC_UNITS = {"int8": (8, 1, 48), "int16": (16, 1, 64), "float32": (24, 3, 96)}

# Assumed, in mm2 at 40 nm.
_CORE_CONTROL_MM2 = 0.05
_VECTOR_OVERHEAD = 4
"""A lane's area, with its registers, permutation and load path, over that of its MAC unit."""
_ARRAY_CONTROL_MM2 = 0.02
_ARRAY_OVERHEAD = 1.25
_BANK_MM2 = 0.01
_PORT_MM2_PER_BYTE = 0.0005
_DMA_ENGINE_MM2 = 0.02
_DMA_MM2_PER_BYTE = 0.002
_DDR_INTERFACE_MM2 = 0.1
_DDR_MM2_PER_GIGABYTE_PER_SECOND = 0.4

# A larger or unlimited bandwidth is clamped to these for the area estimate.
_MAX_ENGINE_BYTES = 128
_MAX_PORT_BYTES = 512
_MAX_DDR_BYTES_PER_SECOND = 1e12


def _compute_mac_mm2(precision: str) -> float:
    bits, adder_count, flip_flop_count = _MAC_UNITS[precision]
    multiplier_mm2 = _MULTIPLIER_32_MM2 * (bits / 32) ** 2
    return multiplier_mm2 + adder_count * _ADDER_32_MM2 + flip_flop_count * _FLIP_FLOP_MM2


def _compute_port_mm2(memory: MemoryResources) -> float:
    if not memory.size_bytes:
        return 0.0
    port_bytes = min(memory.port_bytes, _MAX_PORT_BYTES)
    return memory.bank_count * _BANK_MM2 + port_bytes * _PORT_MM2_PER_BYTE


def get_ddr_gigabytes_per_second(resources: HardwareResources) -> float:
    return min(resources.ddr_bytes_per_second, _MAX_DDR_BYTES_PER_SECOND) / 1e9


def estimate_logic_mm2(resources: HardwareResources) -> dict[str, float]:
    """Return the clocked logic at 40 nm: a core, an accelerator, DMA, and each memory's ports."""
    lanes_mm2 = sum(count * _compute_mac_mm2(name) for name, count in resources.macs_per_cycle)
    array_mm2 = resources.accelerator_mac_count * _compute_mac_mm2(resources.accelerator_precision)
    return {
        "core": _CORE_CONTROL_MM2 + _VECTOR_OVERHEAD * lanes_mm2,
        "accelerator": array_mm2 and _ARRAY_CONTROL_MM2 + _ARRAY_OVERHEAD * array_mm2,
        "dma": sum(
            count * (_DMA_ENGINE_MM2 + min(width, _MAX_ENGINE_BYTES) * _DMA_MM2_PER_BYTE)
            for count, width in resources.dma_engines
        ),
        "local": _compute_port_mm2(resources.local),
        "shared": _compute_port_mm2(resources.shared),
    }


def _estimate_unit_areas(resources: HardwareResources) -> dict[str, float]:
    scale = get_logic_area_scale(resources.process_nm)
    areas = {f"area.{name}": mm2 * scale for name, mm2 in estimate_logic_mm2(resources).items()}
    for key, memory in (("area.local", resources.local), ("area.shared", resources.shared)):
        stored_bytes = memory.size_bytes + memory.tag_bytes
        areas[key] += stored_bytes * get_sram_mm2_per_byte(resources.process_nm)
    bus_mm2 = _DDR_MM2_PER_GIGABYTE_PER_SECOND * get_ddr_gigabytes_per_second(resources)
    # Pads and analog circuits shrink more slowly than logic.
    areas["area.ddr_interface"] = bus_mm2 and (_DDR_INTERFACE_MM2 + bus_mm2) * math.sqrt(scale)
    return areas


def compute_area_parts(
    parameters: PowerParameters, resources: HardwareResources | None = None
) -> dict[str, float]:
    """Return the mm2 of each kind of component, for the chip or for other ``resources``."""
    resources = resources or parameters.resources
    areas = apply_stated_figures(_estimate_unit_areas, parameters, resources)
    return {
        "cores": resources.core_count * areas["area.core"],
        "accelerators": resources.accelerator_count * areas["area.accelerator"],
        "local": resources.local.instance_count * areas["area.local"],
        "shared": areas["area.shared"],
        "dma": areas["area.dma"],
        "ddr_interface": areas["area.ddr_interface"],
    }


def compute_area_mm2(parameters: PowerParameters) -> float:
    """Return the total, rounded so that designs that differ only in their clock tie exactly."""
    return round(math.fsum(compute_area_parts(parameters).values()), 9)
