"""``dspsim.calibrate``: a platform fitted to the user's own timings."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dspsim.calibration.fit import (
    Objective,
    Parameter,
    build_overrides,
    cross_validate,
    fit_parameters,
)
from dspsim.calibration.measurements import read_measurements
from dspsim.calibration.parameters import fit_identifiable, list_parameters
from dspsim.calibration.predict import Progress, TimePrediction, predict_rows
from dspsim.calibration.profile import merge_fused_rows
from dspsim.calibration.text import format_calibration
from dspsim.calibration.validation import summarize_errors
from dspsim.config import bundled
from dspsim.config.sources import Source
from dspsim.driver import CompilationCache
from dspsim.errors import InputError, escape_control_characters
from dspsim.report.formatting import format_count
from dspsim.units import TIME

_MAX_GOOD_ERROR = 0.1
"""The median error above which a fit is reported as poor."""


class FittedParameter(NamedTuple):
    parameter: Parameter
    value: float
    uncertainty: float
    """The standard error of its logarithm, which is about its relative error."""


@dataclass(frozen=True)
class Calibration:
    source: str
    parameters: Sequence[FittedParameter]
    before: Sequence[TimePrediction]
    after: Sequence[TimePrediction]
    left_out: Sequence[TimePrediction]
    """Each row as predicted by a fit without it. Empty if there is only one workload."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        left_out_errors = [prediction.error for prediction in self.left_out]
        return {
            "format": 1,
            "source": self.source,
            "parameters": [
                {"key": key, "before": parameter.start, "after": value, "uncertainty": uncertainty}
                for parameter, value, uncertainty in self.parameters
                for key in parameter.keys
            ],
            "before": summarize_errors(each.error for each in self.before),
            "after": summarize_errors(each.error for each in self.after),
            "left_out": summarize_errors(left_out_errors) if left_out_errors else None,
            "notes": list(self.notes),
            "rows": [
                {
                    "id": before.measurement.name,
                    "measured_seconds": before.measured_seconds,
                    "error_before": before.error,
                    "error_after": after.error,
                    "error_left_out": left_out_errors[index] if left_out_errors else None,
                }
                for index, (before, after) in enumerate(zip(self.before, self.after))
            ],
        }

    def to_yaml(self, folder: Source = ".") -> str:
        """Return a platform file, to be saved in the directory ``folder``."""
        record = self.to_dict()
        entries = [
            (f"{key}: {value}", comment) for key, value, comment in self._iterate_keys(Path(folder))
        ]
        width = max(len(entry) for entry, comment in entries if comment.startswith("fitted"))
        errors = (f"{record[stage]['median_error']:.1%}" for stage in ("before", "after"))
        lines = [
            f"# Fitted by `dspsim calibrate` to {escape_control_characters(self.source)}",
            "# The median error on its rows went from {} to {}.".format(*errors),
            *(f"{entry:{width}}  # {comment}" if comment else entry for entry, comment in entries),
        ]
        return "\n".join(lines) + "\n"

    def _iterate_keys(self, directory: Path) -> Iterator[tuple[str, object, str]]:
        """Yield each key of the platform file, with its value and a comment."""
        rows, record = [each.measurement for each in self.before], self.to_dict()
        platforms = [each.run.settings.platform for each in self.before]
        base = rows[0].platform
        if base not in bundled.list_presets():
            base = f"./{os.path.relpath(Path(base).expanduser().resolve(), directory.resolve())}"
        yield "base", _quote_value(base), "all other values"
        yield "name", _quote_value(platforms[0].name), ""
        if platforms[0].library:
            yield "library", _quote_value(platforms[0].library.name), "as measured"
        for key in rows[0].overrides:
            values = {_quote_value(row.overrides.get(key)) for row in rows}
            # The cores and the launch are choices of each run; other keys describe the board.
            is_board_key = key not in ("platform.cores", "platform.launch", "platform.library")
            if key.startswith("platform.") and is_board_key and len(values) == 1:
                yield key.removeprefix("platform."), values.pop(), "as measured"
        for each in record["parameters"]:
            format_value = (
                TIME.format_value if each["key"].startswith("launches.") else "{:g}".format
            )
            comment = f"fitted, from {format_value(each['before'])}; +-{each['uncertainty']:.0%}"
            yield each["key"], format_value(each["after"]), comment
        source = f"{format_count(len(rows), 'timing')} in {self.source}"
        yield "validation.source", _quote_value(source), ""
        for key in ("median_error", "p90_error"):
            error = record["left_out"] and round(record["left_out"][key], 4)
            yield f"validation.{key}", _quote_value(error), "on rows left out of the fit"
        yield "validation.cores", sorted({platform.cores for platform in platforms}), ""
        precisions = sorted({each.run.model.precision for each in self.before})
        yield "validation.dtypes", _quote_value(precisions), ""
        has_sparse_rows = any(nest.coded for each in self.before for nest in each.nests)
        yield "validation.sparse", _quote_value(has_sparse_rows), ""

    def __str__(self) -> str:
        return format_calibration(self.to_dict())


def _quote_value(value: object) -> str:
    return escape_control_characters(json.dumps(value, ensure_ascii=False))


def calibrate(
    measurements: Source,
    platform: Source,
    keys: Sequence[str] = (),
    progress: Progress | None = None,
    *,
    network: Source | None = None,
) -> Calibration:
    """Fit a preset or a platform file to a CSV file of timings. No file is written.

    ``keys`` are the costs to fit, in dotted form; by default, those that the timings identify.
    ``network`` is the one whose layers a per-layer profile names. Raises ``InputError`` for bad
    input.
    """
    path, cache = Path(measurements), CompilationCache()
    table = read_measurements(path, os.fspath(platform), os.fspath(network) if network else None)
    rows, notes, energy_rows = merge_fused_rows(table, cache)
    if not rows:
        raise InputError(f"{path}: has no timings; calibrate does not fit energy or power")
    if energy_rows:
        notes += (f"rows of energy or power are not fitted: {len(energy_rows)}",)
    before = predict_rows(rows, cache=cache, progress=progress)
    libraries = {each.run.settings.platform.library for each in before}
    if len(libraries) > 1:
        names = " and ".join(sorted(library.name for library in libraries if library))
        raise InputError(
            f"{path}: its rows run with the libraries {names}; calibrate each from a file of its "
            "own, or add a library column"
        )
    objective = Objective(rows, list_parameters(before, keys), cache)
    if keys:
        model = fit_parameters(objective, range(len(objective.starts)), objective.starts, progress)
    else:
        model = fit_identifiable(objective, progress)
    fitted = [
        FittedParameter(objective.parameters[index], float(model.values[index]), float(uncertainty))
        for index, uncertainty in zip(model.indices, model.estimate_uncertainties())
    ]
    overrides = build_overrides(
        [parameter.parameter for parameter in fitted], model.values[model.indices]
    )
    after = predict_rows(rows, overrides, cache)
    left_out = cross_validate(model)
    notes += tuple(_iterate_warnings(fitted, after))
    return Calibration(path.name, fitted, before, after, left_out, notes)


def _iterate_warnings(
    fitted: Sequence[FittedParameter], predictions: Sequence[TimePrediction]
) -> Iterator[str]:
    if len(predictions) <= len(fitted):
        yield "there are no more rows than parameters, so a close fit proves little"
    for parameter, value, _ in fitted:
        if any(math.isclose(value, bound, rel_tol=0.01) for bound in parameter.bounds):
            yield f"{parameter.keys[0]} stopped at its physical bound, {value:g}"
    if (
        summarize_errors(prediction.error for prediction in predictions)["median_error"]
        > _MAX_GOOD_ERROR
    ):
        yield (
            "the fit is poor; check the rows' units, and the platform's cores, clock, peak and "
            "bandwidths, which are not fitted"
        )
