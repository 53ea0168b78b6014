"""The table cells and the wording for points that are streams or tasks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dspsim.report import formatting
from dspsim.report.tables import Cell, build_cell

if TYPE_CHECKING:
    from dspsim.sweeps.points import Point


def format_frame_rate(frames_per_second: float) -> str:
    is_large = frames_per_second >= 1000
    return f"{frames_per_second:,.0f} fps" if is_large else f"{frames_per_second:.4g} fps"


def _build_latency_cell(totals: Mapping[str, Any], prefix: str) -> Cell:
    seconds = totals.get(f"{prefix}latency_seconds", None if prefix else totals.get("seconds"))
    if totals.get(f"{prefix}is_overloaded"):
        return Cell("overloaded", seconds)
    return build_cell(seconds, formatting.format_time)


def build_stream_cells(point: Point, total_names: Sequence[str]) -> dict[str, Cell]:
    """``total_names`` are those of the whole sweep, so that all rows have the same columns."""
    totals = point.totals
    prefixes = [name.removesuffix("cores") for name in total_names if name.endswith(".cores")]
    if not prefixes:
        period = point.get_total("period_seconds")
        return {
            "schedule": Cell(totals.get("schedule", "-")),
            "max rate": build_cell(1 / period if period else None, format_frame_rate),
            "latency": _build_latency_cell(totals, ""),
        }
    counts = [str(totals[key]) for prefix in prefixes if (key := f"{prefix}cores") in totals]
    cells = {"task cores": Cell(", ".join(counts) or "-")}
    for prefix in prefixes:
        # A task's deadline limits its latency. Without one, its rate is of interest.
        rate = build_cell(totals.get(f"{prefix}max_frames_per_second"), format_frame_rate)
        has_deadline = totals.get(f"{prefix}deadline_seconds")
        cells[prefix.removesuffix(".")] = (
            _build_latency_cell(totals, prefix) if has_deadline else rate
        )
    return cells | {"deadline ratio": build_cell(totals.get("deadline_ratio"), "{:.2f}".format)}


def describe_lateness(totals: Mapping[str, Any], ratio: float) -> str:
    """Describe how a point misses a deadline, by the factor ``ratio``."""
    task = totals.get("critical_task")
    text = f"takes {ratio:.2f} times as long" + (f" for {task}" if task else "")
    prefix = f"tasks.{task}." if task else ""
    if totals.get(f"{prefix}is_overloaded"):
        rate = format_frame_rate(totals[f"{prefix}max_frames_per_second"])
        text += f" (overloaded at {rate})"
    return text
