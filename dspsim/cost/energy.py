"""Estimate energy from a program's counts and the platform's figure for each."""

import math
from collections.abc import Sequence

from dspsim.cost.compute import create_cost_model
from dspsim.cost.power import compute_power_figures
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.platform import Platform
from dspsim.ir.workload import KernelVariant, describe_workload

COMPONENTS = ("compute", "control", "local", "shared", "static", "ddr", "dram_standby")
DRAM_COMPONENTS = ("ddr", "dram_standby")
"""The components that are spent outside the chip."""
_BITS = {"int8": 8, "int16": 16, "float32": 32}


def compute_dynamic_energy(
    nest: LoopNest,
    variant: KernelVariant,
    platform: Platform,
    executed_macs: int,
    moved_bytes: Sequence[int],
) -> dict[str, float]:
    """Return joules by component. DMA moves ``moved_bytes`` in DDR, shared and local memory."""
    figures, output = compute_power_figures(platform.power), nest.output.view
    output_count, item_bytes = math.prod(output.shape), output.storage.dtype.itemsize
    operation_count: float = executed_macs
    if not nest.macs:
        operation_count = math.prod(dim.size for dim in nest.dims) * nest.operations_per_iteration
    scalar_count = output_count * nest.epilogue_operations
    if nest.coded:
        scalar_count += nest.coded.nonzeros * nest.coded.symbols_per_nonzero

    core_joules = operation_joules = figures[f"arithmetic.{nest.precision}.mac_energy"]
    if variant.unit == "accelerator":
        # A type that is n times as wide takes n * n of the array's multipliers.
        width_ratio = _BITS[nest.precision] / _BITS[platform.power.resources.accelerator_precision]
        operation_joules = figures["accelerator.mac_energy"] * width_ratio**2
    # A value that the kernel loads serves a whole row or column of its register block.
    positions, channels, _ = create_cost_model(describe_workload(nest), variant, platform).block
    load_count = (operation_count + scalar_count) * (1 / positions + 1 / channels)
    ddr_bytes, shared_bytes, local_bytes = moved_bytes
    accessed_bytes = local_bytes + (load_count + output_count) * item_bytes
    return {
        "compute": operation_count * operation_joules + scalar_count * core_joules,
        "local": accessed_bytes * figures["local.byte_energy"],
        "shared": shared_bytes * figures["shared.byte_energy"],
        "ddr": ddr_bytes * figures["ddr.byte_energy"],
    }


def compute_control_energy(
    nest: LoopNest, variant: KernelVariant, platform: Platform, busy_cycles: float
) -> dict[str, float]:
    """Return the joules of instructions, registers and clocks while ``nest`` computes.

    ``busy_cycles`` is a mean over all cores.
    """
    figures = compute_power_figures(platform.power)
    if variant.unit == "accelerator":
        watts = figures["power.accelerator_active"]
    else:
        watts = figures["power.core_active"] * dict(platform.power.activity).get(nest.kind, 1.0)
    return {"control": watts * platform.cores * busy_cycles / platform.clock_hz}


def compute_static_energy(platform: Platform, cycles: float) -> dict[str, float]:
    """Return the joules, by component, that ``cycles`` take whatever the units do."""
    figures, seconds = compute_power_figures(platform.power), cycles / platform.clock_hz
    return {
        "static": figures["static_power"] * seconds,
        "dram_standby": figures["power.dram_standby"] * seconds,
    }
