"""The result of a scenario: its runs, their differences and the advice."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from dspsim.analysis.layers import LayerResult
from dspsim.analysis.run import Run
from dspsim.ir.graph import Array
from dspsim.provenance import Provenance
from dspsim.report.files import FORMAT
from dspsim.units import TIME

_DIMENSION_FIELDS = ("output_shape", "kernel", "stride")


@dataclass(frozen=True)
class SensitivityResult:
    """One change to the first run, and the time that it gave."""

    change: str
    key: str
    value: str | int
    seconds: float | None
    error: str | None = None
    """Why the change is not ranked: it cannot be simulated, or its outputs fail."""
    speedup: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    name: str
    runs: tuple[Run, ...]
    """The scenario as written, then each entry of ``compare``."""
    baseline: Run | None = None
    advice: tuple[SensitivityResult, ...] | None = None
    """The fastest first. None without ``advise``."""
    differences: Mapping[str, Mapping[str, str]] = field(kw_only=True)
    """By run name, the values of the scenario keys on which the runs differ."""
    provenance: Provenance = field(kw_only=True)

    def __repr__(self) -> str:
        times = ", ".join(f"{run.name!r} {TIME.format_value(run.seconds)}" for run in self.runs)
        return f"<Result: {times}{'' if self.ok else '; outputs disagree'}>"

    def __str__(self) -> str:
        from dspsim.report.terminal import format_summary

        return format_summary(self)

    def _repr_html_(self) -> str:
        from dspsim.report.page import render_notebook_summary

        return render_notebook_summary(self)

    @property
    def layers(self) -> list[dict[str, Any]]:
        """The first run's layers as flat records, ready for a data frame."""
        return [_flatten_layer(layer, self.runs[0]) for layer in self.runs[0].layers]

    @property
    def outputs(self) -> Mapping[str, Array]:
        """The first run's, by the model's output names. Empty with ``timing_only``."""
        return self.runs[0].outputs or {}

    @property
    def ok(self) -> bool:
        """False if any run's outputs disagree with the reference."""
        return all(run.check is None or run.check.ok for run in self.runs)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``result.json``."""
        return {
            "format": FORMAT,
            "name": self.name,
            "baseline": self.baseline and self.baseline.name,
            "differences": self.differences,
            "runs": [run.to_dict() for run in self.runs],
            "advice": None
            if self.advice is None
            else list(map(self._serialize_advice, self.advice)),
        }

    def _serialize_advice(self, advice: SensitivityResult) -> dict[str, Any]:
        return vars(advice) | {"option": shlex.join(["--set", f"{advice.key}={advice.value}"])}

    def save(self, folder: str | PathLike[str], trace: bool = False) -> None:
        """Write the report: numbers, plan, outputs, plots and page."""
        from dspsim.report.run import save_run_report

        save_run_report(self, Path(folder).expanduser(), trace)


def compute_period_seconds(run: Run) -> float:
    """The time by which runs are compared: a stream's shortest period, or else the run's time."""
    periods = (1 / stream["max_frames_per_second"] for stream in run.streams.values())
    return max(periods, default=run.seconds)


def _flatten_layer(layer: LayerResult, run: Run) -> dict[str, Any]:
    fields = vars(layer).copy()
    causes, energy, cache = fields.pop("causes"), fields.pop("energy"), fields.pop("cache") or {}
    breakdown = fields.pop("compute_breakdown")
    coded = dict(fields.pop("compression") or {})
    steps = coded.pop("bytes", {})
    return {
        **{name: fields[name] for name in ("name", "op", "cycles")},
        "seconds": layer.cycles / run.settings.platform.clock_hz,
        **fields,
        "fused": " ".join(layer.fused),
        **{name: "x".join(map(str, fields[name] or ())) for name in _DIMENSION_FIELDS},
        **{f"{cause}_cycles": cycles for cause, cycles in causes.items()},
        **{f"compute_{part}": cycles for part, cycles in breakdown.items()},
        **{f"{part}_joules": joules for part, joules in energy.items()},
        **{f"cache_{name}": lines for name, lines in cache.items()},
        **coded,
        **{f"{step}_bytes": size for step, size in steps.items()},
    }
