"""The measure of time by which a sweep ranks and plots its points."""

from collections.abc import Sequence
from typing import NamedTuple

from dspsim.config.goal import Goal
from dspsim.sweeps.points import Point


class TimeMetric(NamedTuple):
    name: str
    key: str
    limit: float | None
    """The limit that the deadline sets, if it is the same for all points."""
    other_objectives: tuple[tuple[str, str], ...] = ()
    """The name and key of each further measure of time on the Pareto front."""

    @property
    def is_ratio(self) -> bool:
        return self.key == "deadline_ratio"

    def get_value(self, point: Point) -> float:
        return point.get_total(self.key)


def select_time_metric(points: Sequence[Point], goal: Goal) -> TimeMetric:
    """Select the measure that the deadline limits, or else the time from frame to frame."""
    totals = [point.totals for point in points if not point.error]
    if not any("latency_seconds" in point_totals for point_totals in totals):
        return TimeMetric("time", "seconds", goal.deadline_seconds)
    period, latency = ("time per frame", "period_seconds"), ("latency", "latency_seconds")
    if goal.is_frame_rate or not goal.has_deadline:
        return TimeMetric(*period, goal.deadline_seconds, (latency,))
    if all(
        "critical_task" in point_totals and point_totals["deadline_ratio"]
        for point_totals in totals
    ):
        return TimeMetric("deadline ratio", "deadline_ratio", 1.0)
    limits = {
        point_totals.get("deadline_seconds", goal.deadline_seconds) for point_totals in totals
    }
    return TimeMetric(*latency, limits.pop() if len(limits) == 1 else None, (period,))
