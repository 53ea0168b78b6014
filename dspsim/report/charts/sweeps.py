"""A sweep's charts: time against area, power and output error, and over the swept axes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dspsim.analysis.stream import HORIZON_FRAME_COUNT
from dspsim.report import formatting
from dspsim.report.charts import marks
from dspsim.report.charts.marks import Axis, Chart, Dots, Line, Mark
from dspsim.report.charts.sweep_grid import NetworkGrid
from dspsim.report.sweep_findings import Finding, describe_network, describe_objectives
from dspsim.units import AREA, POWER

if TYPE_CHECKING:
    from dspsim.sweeps.points import Point
    from dspsim.sweeps.result import SweepResult

_MAX_NETWORKS = 4
_MAX_SERIES = 6
_COSTS = {
    "area": ("pareto", "area_mm2", AREA),
    "power": ("pareto_power", "power_watts", POWER),
}
"""The chart's name, the total and the unit of each cost that is traded against time."""


def build_sweep_charts(result: SweepResult, findings: Sequence[Finding]) -> Iterator[Chart]:
    for number, indices in enumerate(result.groups[:_MAX_NETWORKS]):
        grid, members = NetworkGrid(result, indices), set(indices)
        if not grid.points:
            continue
        front = [result.points[index] for index in result.front if index in members]
        choices = [
            ("first choice" if finding.is_met else "nearest", result.points[index])
            for finding in findings
            for design in finding.designs[:1]
            for index in design
            if index in members
        ]
        charts = [_build_cost_chart(grid, cost, front, choices[:1]) for cost in _COSTS]
        if not result.goal.objective:
            charts += [grid.build_heat_map(), grid.build_speedup_chart() or grid.build_time_chart()]
        for chart in filter(None, [*charts, _build_error_chart(grid)]):
            if result.network_count > 1:
                name = chart.name + (f"_{number + 1}" if number else "")
                title = f"{chart.title}: {describe_network(result, indices[0])}"
                chart = replace(chart, name=name, title=title)
            yield chart


def _build_dots(
    grid: NetworkGrid, name: str, colour: str, points: Sequence[Point], key: str, size: int
) -> Dots:
    x, y = [point.totals[key] for point in points], list(map(grid.get_time, points))
    return Dots(name, colour, x, y, list(map(grid.format_tooltip, points)), size=size)


def _split_front(grid: NetworkGrid, front: Sequence[Point]) -> Iterator[tuple[str, list[Point]]]:
    """Split ``front`` into named series, by the most influential axis that varies on it."""
    for axis in grid.varied_axes:
        present = {point.values[axis] for point in front}
        values = [value for value in grid.labels[axis] if value in present]
        if len(values) > 1:
            for band in np.array_split(range(len(values)), min(len(values), _MAX_SERIES)):
                members = [values[index] for index in band]
                name = grid.format_setting(axis, members[0])
                name += f" to {grid.labels[axis][members[-1]]}" * (len(members) > 1)
                yield name, [point for point in front if point.values[axis] in members]
            return
    if front:
        yield "on the front", list(front)


def _build_cost_chart(
    grid: NetworkGrid, cost: str, front: Sequence[Point], choices: Sequence[tuple[str, Point]]
) -> Chart | None:
    """Plot time against ``cost``, unless that is the same for several points."""
    (name, key, unit), goal = _COSTS[cost], grid.result.goal
    values = [point.totals[key] for point in grid.points]
    if not min(values) or (len(set(values)) == 1 and grid.varied_axes):
        return None
    budget = goal.max_area_mm2 if cost == "area" else goal.max_power_watts
    values += filter(None, [budget])
    x = marks.build_log_axis(f"{cost} (estimate)", min(values) / 1.2, max(values) * 1.2, unit)
    y = grid.build_time_axis()
    label = "simulated" if goal.objective else "all designs"
    layers: list[Mark] = [_build_dots(grid, label, marks.GREY, grid.points, key, 5)]
    # These would otherwise look like better choices, since this chart lacks their budget's line.
    other_cost, other_key, other_budget = (
        ("power", "power_watts", goal.max_power_watts)
        if cost == "area"
        else ("area", "area_mm2", goal.max_area_mm2)
    )
    if excluded := [p for p in grid.points if other_budget and p.totals[other_key] > other_budget]:
        layers.append(
            _build_dots(grid, f"over the {other_cost} budget", marks.RED, excluded, key, 5)
        )
    layers += [_build_dots(grid, label, marks.INK, [point], key, 15) for label, point in choices]
    caption = "Lower bounds ruled out the other designs."
    if not goal.objective:
        for colour, (label, points) in zip(marks.SERIES, _split_front(grid, front)):
            layers.append(_build_dots(grid, label, colour, points, key, 9))
        objectives = describe_objectives(grid.result)
        scope = " within the budgets" * bool(budget or other_budget)
        caption = f"The large dots are the Pareto front: nothing{scope} beats it in {objectives}."
    if any(map(grid.has_unbounded_latency, grid.points)):
        caption += f" An overloaded design is shown after {HORIZON_FRAME_COUNT} frames."
    if deadline := grid.metric.limit:
        label = "deadline" + f": {formatting.format_time(deadline)}" * (not grid.metric.is_ratio)
        layers.append(Line(label, marks.INK, x.span, [deadline] * 2, "dashed"))
    if budget:
        layers.append(
            Line(f"budget: {unit.format_value(budget)}", marks.RED, [budget] * 2, y.span, "dashed")
        )
    title = f"{grid.metric.name.capitalize()} against {cost}"
    return Chart(name, title, x, y, layers, 360, caption)


def _build_error_chart(grid: NetworkGrid) -> Chart | None:
    points = [point for point in grid.points if point.totals.get("output_error") is not None]
    largest = max((point.totals["output_error"] for point in points), default=0)
    if not largest:
        return None
    dots = _build_dots(grid, "", marks.BLUE, points, "output_error", 8)
    x = Axis("output error (% RMS)", (-3 * largest, 105 * largest))
    layers = [replace(dots, x=np.multiply(dots.x, 100))]
    return Chart(
        "error", f"Output error against {grid.metric.name}", x, grid.build_time_axis(), layers
    )
