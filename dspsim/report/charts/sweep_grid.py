"""Charts of time over a sweep's axes. Of the points that share a position, the fastest is shown."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from dspsim.config.yaml_parser import format_cli_value
from dspsim.report import formatting
from dspsim.report.charts import marks
from dspsim.report.charts.marks import Axis, Boxes, Chart, Dots, Line, Mark
from dspsim.report.sweep_findings import (
    format_area,
    format_axis_name,
    format_bottleneck,
    format_power,
)
from dspsim.units import NUMBER, TIME

if TYPE_CHECKING:
    from dspsim.sweeps.points import Cell, Point
    from dspsim.sweeps.result import SweepResult

_MAX_CELLS = 10
_MAX_SERIES = 6
_CORES_KEY = "platform.cores"


def _sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    indices = np.linspace(0, len(items) - 1, max_count).round().astype(int)
    return [items[index] for index in np.unique(indices)]


class NetworkGrid:
    """The points of one network."""

    def __init__(self, result: SweepResult, indices: Sequence[int]) -> None:
        self.result, self.metric = result, result.time_metric
        self.get_time = self.metric.get_value
        self.points = [result.points[i] for i in indices if result.get_time(i)]
        self.labels = [self._collect_labels(axis) for axis in range(len(result.axes))]
        """For each axis, its values in order and how they were written."""
        varied = [axis for axis, labels in enumerate(self.labels) if len(labels) > 1]
        varied.sort(key=self._compute_influence, reverse=True)
        # The core count goes along x wherever it is shown.
        varied[:2] = sorted(varied[:2], key=lambda axis: (result.axes[axis] != _CORES_KEY, axis))
        self.varied_axes = varied
        """The first two have the largest effect on time."""

    def _collect_labels(self, axis: int) -> dict[Cell, str]:
        labels = {
            point.values[axis]: formatting.shorten_name(
                format_cli_value(point.raw_values[axis]), 24
            )
            for point in self.points
        }
        is_numeric = all(isinstance(value, int | float) for value in labels)
        return dict(sorted(labels.items()) if is_numeric else labels.items())

    def _compute_influence(self, axis: int) -> float:
        """Return the range of the mean logarithm of time over the values of ``axis``."""
        logarithms: dict[Cell, list[float]] = {}
        for point in self.points:
            logarithms.setdefault(point.values[axis], []).append(np.log(self.get_time(point)))
        return float(np.ptp([np.mean(logarithm) for logarithm in logarithms.values()]))

    def get_axis_name(self, axis: int) -> str:
        return format_axis_name(self.result.axes[axis])

    def format_setting(self, axis: int, value: Cell) -> str:
        return f"{self.get_axis_name(axis)} {self.labels[axis][value]}"

    def format_time(self, point: Point, digits: int) -> str:
        if self.has_unbounded_latency(point):
            return "overloaded"
        value = self.get_time(point)
        return f"{value:.2f}" if self.metric.is_ratio else formatting.format_time(value, digits)

    def has_unbounded_latency(self, point: Point) -> bool:
        return self.metric.key == "latency_seconds" and point.totals.get("is_overloaded", False)

    def format_tooltip(self, point: Point) -> str:
        totals = point.totals
        return "\n".join(
            [
                *(self.format_setting(axis, point.values[axis]) for axis in self.varied_axes),
                f"{self.format_time(point, 4)}, bottleneck {format_bottleneck(totals)}",
                f"{format_area(totals['area_mm2'])}, {format_power(totals['power_watts'])}",
            ]
        )

    def build_time_axis(self) -> Axis:
        times = [*map(self.get_time, self.points), *filter(None, [self.metric.limit])]
        unit = NUMBER if self.metric.is_ratio else TIME
        return marks.build_log_axis(self.metric.name, min(times) / 1.4, max(times) * 1.4, unit)

    def _index_fastest[Key: Hashable](self, get_key: Callable[[Point], Key]) -> dict[Key, Point]:
        return {
            get_key(point): point for point in sorted(self.points, key=self.get_time, reverse=True)
        }

    def _describe_hidden_axes(self) -> str:
        names = ", ".join(map(self.get_axis_name, self.varied_axes[2:]))
        return f"The fastest over {names}." if names else ""

    def _build_category_axis(self, axis: int, values: Sequence[Cell], max_length: int = 0) -> Axis:
        """Give each value a width of 1. By default, the labels share 110 characters."""
        labelled = _sample_evenly(range(len(values)), _MAX_CELLS)
        max_length = max_length or 110 // len(labelled)
        ticks = {
            index + 0.5: formatting.shorten_name(self.labels[axis][values[index]], max_length)
            for index in labelled
        }
        return Axis(self.get_axis_name(axis), (0, len(values)), ticks, grid=False)

    def build_heat_map(self) -> Chart | None:
        axes = self.varied_axes[:2]
        visible_values = [_sample_evenly(list(self.labels[axis]), _MAX_CELLS) for axis in axes]
        fastest = self._index_fastest(lambda point: tuple(point.values[axis] for axis in axes))
        cells = {
            (*map(list.index, visible_values, key), 0)[:2]: point
            for key, point in fastest.items()
            if all(value in values for value, values in zip(key, visible_values))
        }
        if not axes or not cells:
            return None
        logs = np.log([self.get_time(point) for point in cells.values()])
        colours = colormaps["cividis"]((logs.max() - logs) / max(np.ptp(logs), 0.2))
        column, row = np.array(list(cells)).T
        labels = [
            f"{self.format_time(point, 3)}\n{format_bottleneck(point.totals)}"
            for point in cells.values()
        ]
        tooltips, side = list(map(self.format_tooltip, cells.values())), np.full(len(cells), 0.98)
        boxes = Boxes("", list(map(to_hex, colours)), column, side, row, side, tooltips, labels)
        x = self._build_category_axis(axes[0], visible_values[0])
        y = Axis("", (0, 1), {}, grid=False)
        if len(axes) > 1:
            y = self._build_category_axis(axes[1], visible_values[1], max_length=24)
        caption = f"Lighter is faster. {self._describe_hidden_axes()}"
        if any(len(self.labels[axis]) > _MAX_CELLS for axis in axes):
            caption += f" At most {_MAX_CELLS} values of each axis are shown."
        height = round(46 * max(2, y.span[1]))
        title = f"{self.metric.name.capitalize()} and bottleneck"
        return Chart("heatmap", title, x, y, [boxes], height, caption)

    def _build_curves(
        self, axis: int, get_position: Callable[[Point], tuple[float, float]]
    ) -> list[Mark]:
        """Draw a curve along ``axis`` for each of a few values of the other main axis."""
        other = next((each for each in self.varied_axes[:2] if each != axis), None)
        fastest = self._index_fastest(
            lambda point: (None if other is None else point.values[other], point.values[axis])
        )
        values = [None] if other is None else _sample_evenly(list(self.labels[other]), _MAX_SERIES)
        curves: list[Mark] = []
        for colour, value in zip(marks.SERIES, values):
            points = [fastest[value, x] for x in self.labels[axis] if (value, x) in fastest]
            x, y = zip(*map(get_position, points))
            name = "simulated" if other is None else self.format_setting(other, value)
            tooltips = list(map(self.format_tooltip, points))
            curves += Line(name, colour, x, y), Dots("", colour, x, y, tooltips)
        return curves

    def build_speedup_chart(self) -> Chart | None:
        if not self.varied_axes or self.result.axes[self.varied_axes[0]] != _CORES_KEY:
            return None
        if self.metric.key != "period_seconds" and "latency_seconds" in self.result.total_names:
            return None  # queueing makes a ratio of latencies no measure of speed
        cores = sorted({point.totals["cores"] for point in self.points})
        # All curves share one baseline, so that a faster design always lies higher.
        baseline = min(
            self.get_time(point) for point in self.points if point.totals["cores"] == cores[0]
        )
        ideal = Line("ideal", marks.INK, [cores[0], cores[-1]], [1, cores[-1] / cores[0]], "dashed")
        curves = self._build_curves(
            self.varied_axes[0],
            lambda point: (point.totals["cores"], baseline / self.get_time(point)),
        )
        speedups = [speedup for mark in (ideal, *curves) for speedup in mark.y]
        x = marks.build_log_axis("cores", cores[0] / 1.15, cores[-1] * 1.15)
        x = replace(x, ticks={n: str(n) for n in cores}) if len(cores) <= _MAX_CELLS else x
        y = marks.build_log_axis("speed-up", min(speedups) / 1.3, max(speedups) * 1.3)
        caption = f"Against the fastest design with {formatting.format_count(cores[0], 'core')}. "
        caption += self._describe_hidden_axes()
        return Chart("speedup", "Speed-up against cores", x, y, [ideal, *curves], 340, caption)

    def build_time_chart(self) -> Chart | None:
        if not self.varied_axes:
            return None
        axis = self.varied_axes[:2][-1]
        positions = {value: index + 0.5 for index, value in enumerate(self.labels[axis])}
        curves = self._build_curves(
            axis, lambda point: (positions[point.values[axis]], self.get_time(point))
        )
        x, y = self._build_category_axis(axis, list(positions)), self.build_time_axis()
        caption = self._describe_hidden_axes()
        title = f"{self.metric.name.capitalize()} against {x.title}"
        return Chart("times", title, x, y, curves, 340, caption)
