"""Stacked bars of time: by cause for runs and layers, and by part of the compute time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dspsim.report import formatting
from dspsim.report.charts import marks
from dspsim.report.charts.marks import Axis, Boxes, Chart, Dots, Mark
from dspsim.report.names import shorten_names
from dspsim.report.summary_lines import Record
from dspsim.units import TIME

_MAX_LAYER_COUNT = 24
_COMPUTE_SERIES = dict(
    zip(formatting.COMPUTE_PARTS, zip(formatting.COMPUTE_PARTS.values(), marks.SERIES))
)


class _Bar(NamedTuple):
    name: str
    seconds: dict[str, float]
    y: float
    height: float
    suffix: str = ""


def build_runs_chart(result: Record) -> Chart:
    bars = []
    for row, run in enumerate(result["runs"]):
        speedup = (run["against_baseline"] or {}).get("speedup")
        suffix = f", {formatting.format_factor(speedup)}" if speedup else ""
        suffix = ", baseline" if run["name"] == result["baseline"] else suffix
        seconds = _convert_to_seconds(run["causes"], run)
        bars.append(_Bar(run["name"], seconds, row + 0.15, 0.7, suffix))
    caption = "Every cycle of every core has one cause. A bar is the mean over the cores."
    x, y, series = _build_bars(
        [bar.name for bar in bars], bars, _build_cause_series(result["runs"])
    )
    return Chart("runs", "Time by cause", x, y, series, 36 * len(bars), caption)


def build_layers_chart(run: Record, baseline: Record | None) -> Chart:
    layers, title = _select_layers(run, run["layers"], "Time by cause, layer by layer")
    baseline_layers = {layer["name"]: layer for layer in baseline["layers"]} if baseline else {}
    bars = []
    for row, layer in enumerate(layers):
        name, seconds = layer["name"], _convert_to_seconds(layer["causes"], run)
        bars.append(_Bar(name, seconds, row + 0.12, 0.42 if baseline else 0.76))
        if baseline and name in baseline_layers:
            seconds = _convert_to_seconds(baseline_layers[name]["causes"], baseline)
            suffix = f", {formatting.shorten_name(baseline['name'], 20)}"
            bars.append(_Bar(f"{name}{suffix}", seconds, row + 0.62, 0.2, suffix))
    caption = f"The thin bars are the baseline, '{baseline['name']}'." if baseline else ""
    causes = _build_cause_series([run, baseline or run])
    x, y, series = _build_bars([layer["name"] for layer in layers], bars, causes)
    return Chart("layers", title, x, y, series, (36 if baseline else 22) * len(layers), caption)


def build_compute_chart(run: Record) -> Chart | None:
    """None if no layer computes."""
    layers = [layer for layer in run["layers"] if any(layer["compute_breakdown"].values())]
    if not layers:
        return None
    layers, title = _select_layers(run, layers, "Compute time by part")
    bars = [
        _Bar(layer["name"], _convert_to_seconds(layer["compute_breakdown"], run), row + 0.12, 0.76)
        for row, layer in enumerate(layers)
    ]
    caption = (
        "Padding fills vectors and matrices beyond a tile's size. Inefficiency is the rest of the "
        "inner loops. Packing rearranges operands, and the epilogue is the work on each output."
    )
    x, y, series = _build_bars([bar.name for bar in bars], bars, _COMPUTE_SERIES)
    return Chart("compute", title, x, y, series, 22 * len(bars), caption)


def _build_cause_series(runs: Sequence[Record]) -> dict[str, tuple[str, str]]:
    """The label and colour of each cause, in a chart that shows ``runs``."""
    labels = dict(formatting.CAUSES)
    if all(map(formatting.has_single_core, runs)):
        labels["other_cores"] = formatting.SETUP
    return {key: (label, marks.COLOURS[key]) for key, label in labels.items()}


def _select_layers(run: Record, layers: list[Record], title: str) -> tuple[list[Record], str]:
    """The slowest of ``layers`` in execution order, and a matching title."""
    if len(layers) <= _MAX_LAYER_COUNT:
        return layers, title
    indices = sorted(range(len(layers)), key=lambda i: -layers[i]["cycles"])[:_MAX_LAYER_COUNT]
    selected = [layers[index] for index in sorted(indices)]
    fraction = sum(layer["cycles"] for layer in selected) / run["cycles"]
    suffix = f": the {len(selected)} heaviest of {len(layers):,}, {fraction:.0%} of the time"
    return selected, title + suffix


def _convert_to_seconds(parts: Mapping[str, float], run: Record) -> dict[str, float]:
    return {name: cycles / run["clock_hz"] for name, cycles in parts.items()}


def _build_bars(
    row_names: list[str], bars: Sequence[_Bar], series: Mapping[str, tuple[str, str]]
) -> tuple[Axis, Axis, list[Mark]]:
    """``series`` holds the label and colour for each key of a bar's ``seconds``."""
    totals = np.array([sum(bar.seconds.values()) for bar in bars])
    scale, symbol = marks.select_scale(TIME, totals.max())
    y, height = np.array([(bar.y, bar.height) for bar in bars]).T
    boxes: list[Mark] = []
    left = np.zeros(len(bars))
    for key, (label, colour) in series.items():
        seconds = np.array([bar.seconds.get(key, 0) for bar in bars])
        if seconds.any():
            tooltips = [
                f"{bar.name}\n{label}: {formatting.format_time(part)}, "
                f"{formatting.format_percentage(part / (total or 1))}"
                for bar, part, total in zip(bars, seconds, totals)
            ]
            boxes.append(Boxes(label, colour, left, seconds / scale, y, height, tooltips))
            left = left + seconds / scale
    labels = [formatting.format_time(total) + bar.suffix for bar, total in zip(bars, totals)]
    boxes.append(Dots("", None, left, y + height / 2, labels=labels))
    right = max(end / (0.98 - 0.009 * len(label)) for end, label in zip(left, labels))
    x_axis = Axis(f"time ({symbol})", (0, right))
    return x_axis, marks.build_row_axis(shorten_names(row_names, 34)), boxes
