"""Compare simulated energy and power with measurements."""

from collections.abc import Sequence
from typing import Any

from dspsim.analysis.run import Run
from dspsim.calibration.measurements import Measurement, get_energy_unit
from dspsim.calibration.predict import Progress, iterate_runs, select_layers
from dspsim.driver import CompilationCache
from dspsim.errors import InputError
from dspsim.units import POWER


def compare_energy(row: Measurement, run: Run) -> dict[str, Any]:
    """Return the record of ``row``, in joules or watts. Both include the DRAM."""
    unit, (_, layers) = get_energy_unit(row.unit), select_layers(row, run)
    assert unit
    measured = unit.parse_value(f"{row.value} {row.unit}")
    predicted = sum(layer.energy_joules for layer in layers)
    if unit is POWER:
        if not (cycles := sum(layer.cycles for layer in layers)):
            raise InputError("this takes no cycles, so it has no mean power")
        predicted *= run.settings.platform.clock_hz / cycles
    return {
        "id": row.name,
        "platform": row.platform,
        "unit": "W" if unit is POWER else "J",
        "measured": measured,
        "predicted": predicted,
        "error": predicted / measured - 1,
    }


def compare_energy_rows(
    rows: Sequence[Measurement], cache: CompilationCache, progress: Progress | None
) -> list[dict[str, Any]]:
    return list(iterate_runs(rows, compare_energy, None, cache, progress))
