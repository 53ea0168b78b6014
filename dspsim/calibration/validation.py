"""``dspsim.validate``: simulated times and energies beside measured ones."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dspsim.calibration.energy import compare_energy_rows
from dspsim.calibration.measurements import (
    PUBLISHED_PATH,
    Measurement,
    list_input_paths,
    read_measurements,
)
from dspsim.calibration.predict import Progress, TimePrediction, predict_rows
from dspsim.calibration.profile import merge_fused_rows
from dspsim.calibration.roofline import predict_roofline_seconds
from dspsim.config.sources import Source
from dspsim.driver import CompilationCache
from dspsim.provenance import Provenance, resolve_path


@dataclass(frozen=True)
class Validation:
    source: str
    rows: Sequence[dict[str, Any]]
    """Times are in seconds. An error is the predicted time over the measured one, less 1."""
    notes: tuple[str, ...]
    provenance: Provenance
    energy_rows: Sequence[dict[str, Any]] = ()
    """Values are in joules or watts."""

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``validation.json``."""
        return {
            "format": 1,
            "source": self.source,
            **summarize_errors(row["error"] for row in self.rows),
            "roofline": summarize_errors(row["roofline_error"] for row in self.rows),
            "notes": list(self.notes),
            "rows": list(self.rows),
            "energy": {
                **summarize_errors(row["error"] for row in self.energy_rows),
                "rows": list(self.energy_rows),
            },
        }

    def save(self, folder: Source) -> None:
        """Write the table, the plot and the page to ``folder``, replacing an earlier report."""
        from dspsim.calibration.report import save_report

        save_report(self.to_dict(), Path(folder), self.provenance)

    def __str__(self) -> str:
        from dspsim.calibration.text import format_validation

        return format_validation(self.to_dict())


def summarize_errors(errors: Iterable[float]) -> dict[str, float]:
    """Return the median, the 90th percentile and the maximum of the errors' magnitudes."""
    magnitudes = np.abs(list(errors))
    if not len(magnitudes):
        return {}
    figures = np.percentile(magnitudes, [50, 90, 100]).tolist()
    return dict(zip(("median_error", "p90_error", "max_error"), figures))


def validate(
    measurements: Source | None = None,
    platform: Source | None = None,
    progress: Progress | None = None,
    *,
    network: Source | None = None,
) -> Validation:
    """Simulate each row of a CSV file of timings, or of the published ones. No file is written.

    ``platform``, a preset or a file, replaces the rows' own preset. ``network`` is the one whose
    layers a per-layer profile names. Raises ``InputError`` for bad input.
    """
    path, cache = Path(measurements or PUBLISHED_PATH), CompilationCache()
    table = read_measurements(
        path, os.fspath(platform) if platform else None, os.fspath(network) if network else None
    )
    rows, notes, energy_rows = merge_fused_rows(table, cache)
    predictions = predict_rows(rows, cache=cache, progress=progress)
    published_table = read_measurements()
    published = set(map(_get_identity, published_table.rows + published_table.energy_rows))
    energy_records = [
        record | {"fitted": _get_identity(row) in published}
        for row, record in zip(energy_rows, compare_energy_rows(energy_rows, cache, progress))
    ]
    records = [
        _build_record(prediction, seconds, _get_identity(prediction.measurement) in published)
        for prediction, seconds in zip(
            predictions, predict_roofline_seconds(predictions, predictions)
        )
    ]
    provenance = build_validation_provenance(measurements, platform)
    input_paths = provenance.input_paths | set(
        map(resolve_path, list_input_paths(rows + energy_rows))
    )
    return Validation(
        path.name, records, notes, replace(provenance, input_paths=input_paths), energy_records
    )


def build_validation_provenance(measurements: Source | None, platform: Source | None) -> Provenance:
    paths = [resolve_path(Path(each)) for each in (measurements, platform) if each]
    return Provenance("validate", paths[0] if measurements else "published", frozenset(paths))


def _get_identity(row: Measurement) -> tuple[str, str, float]:
    return row.name, row.platform, row.value


def _build_record(prediction: TimePrediction, roofline: float, fitted: bool) -> dict[str, Any]:
    row = prediction.measurement
    return {
        "id": row.name,
        "platform": row.platform,
        "measured_value": row.value,
        "unit": row.unit,
        "measured_seconds": prediction.measured_seconds,
        "predicted_seconds": prediction.seconds,
        "error": prediction.error,
        "roofline_seconds": roofline,
        "roofline_error": roofline / prediction.measured_seconds - 1,
        "fitted": fitted,
    }
