"""A sweep's points, how they group into networks and designs, and whether they meet a goal."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dspsim.config.goal import Goal, Objective

Cell = str | int | float | bool | None

OBJECTIVE_TOTALS: Mapping[Objective, str] = {
    "area": "area_mm2",
    "power": "power_watts",
    "energy": "energy_per_frame_joules",
}
_INFERENCE_TOTALS = {
    "latency_seconds": "seconds",
    "period_seconds": "seconds",
    "energy_per_frame_joules": "energy_joules",
}
"""The total that replaces each stream total in a point that is one inference."""
_WORKLOAD_KEY = re.compile(
    r"(network|input_shape|outputs)(\..*)?|(stream\.)?(rate|deadline|background_ddr)"
    r"|stream|tasks(\.[^.]*)?"
)


@dataclass(frozen=True, slots=True)
class Point:
    raw_values: tuple[Any, ...]
    """Each axis's value as it was written, such as ``"512 KiB"``."""
    values: tuple[Cell, ...]
    """The same, with quantities as numbers in base units."""
    totals: Mapping[str, Any]
    """``cycles``, ``seconds``, ``area_mm2``, ``power_watts``, ``bottleneck`` and more."""
    error: str = ""
    """Why the point could not be simulated. It then has no totals."""

    def get_total(self, key: str) -> float:
        """Return a numeric total, or 0 if the point has none."""
        key = key if key in self.totals else _INFERENCE_TOTALS.get(key, key)
        return float(self.totals.get(key) or 0)

    def compute_deadline_ratio(self, goal: Goal) -> float:
        """Return the ratio of time to deadline, or 0 without one. A stream's covers ``goal``."""
        if "deadline_ratio" in self.totals:
            return self.get_total("deadline_ratio")
        return self.get_total("seconds") / (goal.deadline_seconds or math.inf)


def strip_task_prefix(key: str) -> str:
    """Return ``network`` for ``tasks.NAME.network``."""
    return re.sub(r"^tasks\.[^.]*\.", "", key)


def is_network_axis(key: str) -> bool:
    """Return whether the axis changes the workload. Every other axis is part of the design."""
    return _WORKLOAD_KEY.fullmatch(strip_task_prefix(key)) is not None


def group_points(
    axes: Sequence[str], coordinates: Iterable[Sequence[Hashable]], by_network: bool
) -> list[tuple[int, ...]]:
    """Return the indices of ``coordinates`` for each network, or else for each design."""
    selected = [axis for axis, key in enumerate(axes) if is_network_axis(key) == by_network]
    groups: dict[tuple[Hashable, ...], list[int]] = {}
    for index, point in enumerate(coordinates):
        groups.setdefault(tuple(point[axis] for axis in selected), []).append(index)
    return list(map(tuple, groups.values()))


def combine_objective(objective: Objective, values: Sequence[float]) -> float:
    """Return a design's objective: the energy of all its networks, or the largest area or power."""
    return math.fsum(values) if objective == "energy" else max(values)


def _compute_budget_excess(point: Point, goal: Goal) -> float:
    return goal.compute_budget_excess(point.totals["area_mm2"], point.totals["power_watts"])


def meets_deadline(point: Point, goal: Goal) -> bool | None:
    """Return None if there is no deadline."""
    if not goal.has_deadline:
        return None
    return not point.error and point.compute_deadline_ratio(goal) <= 1


def meets_budgets(point: Point, goal: Goal) -> bool:
    return not point.error and _compute_budget_excess(point, goal) <= 1


def is_feasible(point: Point, goal: Goal) -> bool:
    return not point.error and compute_excess(point, goal) <= 1


def compute_excess(point: Point, goal: Goal) -> float:
    """Return the largest ratio of the point's time, area or power to its limit."""
    return max(point.compute_deadline_ratio(goal), _compute_budget_excess(point, goal))
