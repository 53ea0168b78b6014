"""A run's mean power, with the chip apart from its DRAM."""

import math
from collections.abc import Mapping

from dspsim.cost.energy import DRAM_COMPONENTS
from dspsim.cost.process import compute_voltage
from dspsim.ir.platform import Platform


def summarize_power(
    platform: Platform, energy: Mapping[str, float], seconds: float
) -> dict[str, float]:
    """Return the `power` field of a run that spends ``energy``, by component, in ``seconds``."""
    watts = {name: joules / seconds for name, joules in energy.items() if seconds}
    return {
        "chip_watts": math.fsum(watts[name] for name in watts.keys() - DRAM_COMPONENTS),
        "dram_watts": math.fsum(watts[name] for name in watts.keys() & DRAM_COMPONENTS),
        "volts": compute_voltage(platform.power.resources),
    }
