"""The result of a sweep."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from dspsim.config.goal import Goal
from dspsim.provenance import Provenance
from dspsim.sweeps.commands import RunCommand
from dspsim.sweeps.metrics import TimeMetric, select_time_metric
from dspsim.sweeps.pareto import NEAR_TIE, find_pareto_front
from dspsim.sweeps.points import (
    Cell,
    Point,
    group_points,
    is_feasible,
    is_network_axis,
    meets_budgets,
    meets_deadline,
)
from dspsim.sweeps.verdicts import Verdict, select_designs


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """Points are referred to by their index in ``points``."""

    name: str
    axes: tuple[str, ...]
    points: tuple[Point, ...] = field(repr=False)
    """With an objective to minimize, only those that were simulated."""
    point_count: int
    """The number of points in the whole grid."""
    network_count: int = 1
    goal: Goal = field(default_factory=Goal)
    best_design: tuple[int, ...] = ()
    """The point of each network on the design that minimizes the objective."""
    energy: bool = False
    """Energy is one of the front's objectives."""
    reused: int = 0
    """The number of points that came from the journal."""
    notes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The kernel libraries that the times hold for, each with its expected error."""
    run_command: RunCommand = field(repr=False)
    provenance: Provenance = field(repr=False)

    def __str__(self) -> str:
        from dspsim.sweeps.summary import format_sweep_summary

        return format_sweep_summary(self)

    @property
    def ok(self) -> bool:
        """No point's outputs disagree with the reference."""
        return all(point.totals.get("check_ok") is not False for point in self.points)

    @property
    def deadline_seconds(self) -> float | None:
        return self.goal.deadline_seconds

    @property
    def simulated_count(self) -> int:
        return len(self.points)

    @property
    def best(self) -> dict[str, Cell] | None:
        """The row of the best design; of its slowest network, if there are several."""
        if not self.best_design:
            return None
        return self.rows()[max(self.best_design, key=self.get_time)]

    @cached_property
    def time_metric(self) -> TimeMetric:
        return select_time_metric(self.points, self.goal)

    def get_time(self, index: int) -> float:
        return self.time_metric.get_value(self.points[index])

    @cached_property
    def total_names(self) -> tuple[str, ...]:
        """The totals that any point has."""
        return tuple(dict.fromkeys(name for point in self.points for name in point.totals))

    @property
    def front_objectives(self) -> dict[str, str]:
        """The key of the total for each name."""
        metric = self.time_metric
        objectives = dict([(metric.name, metric.key), *metric.other_objectives])
        objectives |= {"area": "area_mm2", "power": "power_watts"}
        return objectives | ({"energy": "energy_per_frame_joules"} if self.energy else {})

    @property
    def network_axes(self) -> list[int]:
        return [axis for axis, key in enumerate(self.axes) if is_network_axis(key)]

    def _group_points(self, by_network: bool) -> list[tuple[int, ...]]:
        groups = group_points(self.axes, (point.values for point in self.points), by_network)
        return [tuple(i for i in group if not self.points[i].error) for group in groups]

    @cached_property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The simulated points of each network, since only those are comparable."""
        return tuple(filter(None, self._group_points(by_network=True)))

    @cached_property
    def designs(self) -> list[tuple[int, ...]]:
        """The points of each design that was simulated for every network."""
        designs = self._group_points(by_network=False)
        return [design for design in designs if len(design) >= self.network_count]

    @cached_property
    def front(self) -> tuple[int, ...]:
        """The points within the budgets that are not dominated in area, time and power."""
        keys = dict.fromkeys(["area_mm2", *self.front_objectives.values()])
        front: list[int] = []
        for group in self.groups:
            costs = {
                index: [self.points[index].get_total(key) for key in keys]
                for index in group
                if meets_budgets(self.points[index], self.goal)
            }
            front += find_pareto_front(costs, NEAR_TIE)
        return tuple(front)

    @cached_property
    def verdicts(self) -> tuple[Verdict, ...]:
        """One for each of ``groups``, if there is a deadline or a budget."""
        return tuple(
            select_designs(self.axes, self.points, [(index,) for index in group], self.goal)
            for group in (self.groups if self.goal.has_limits else ())
        )

    @cached_property
    def common_verdict(self) -> Verdict | None:
        """The verdict on one chip for all networks, if there are several and a limit is set."""
        if self.network_count == 1 or not self.goal.has_limits:
            return None
        designs = self.designs
        if self.goal.objective and not self.best_design:
            # The search left each design at its first miss, which stands for it here.
            simulated = (index for group in self.groups for index in group)
            designs = [(i,) for i in simulated if not is_feasible(self.points[i], self.goal)]
        return select_designs(self.axes, self.points, designs, self.goal)

    @property
    def idle_axes(self) -> tuple[str, ...]:
        """The axes along which no total changed."""
        if len(self.points) < self.point_count:
            return ()
        return tuple(key for axis, key in enumerate(self.axes) if self._is_idle(axis))

    def _is_idle(self, axis: int) -> bool:
        first_points: dict[tuple[Cell, ...], Point] = {}
        for point in self.points:
            first = first_points.setdefault(point.values[:axis] + point.values[axis + 1 :], point)
            if first.totals != point.totals:
                return False
        return bool(self.groups) and len(first_points) < len(self.points)

    def command(self, index: int) -> str:
        """The shell command that runs one point in full, into a report directory of its own."""
        point = dict(zip(self.axes, self.points[index].raw_values))
        return self.run_command.format_command({**point, "name": f"{self.name[:50]}-{index}"})

    def rows(self) -> list[dict[str, Cell]]:
        """The rows of ``sweep.csv``, ready for a data frame."""
        names = dict.fromkeys(["cycles", "seconds", *self.total_names, "area_mm2", "power_watts"])
        front, goal = set(self.front), self.goal
        suitable = {
            index
            for design in self.designs
            if all(is_feasible(self.points[index], goal) for index in design)
            for index in design
        }
        return [
            {
                **dict(zip(self.axes, point.values)),
                **{name: point.totals.get(name) for name in names if name not in self.axes},
                "meets_deadline": meets_deadline(point, goal),
                "meets_goal": index in suitable if goal.has_limits else None,
                "pareto": index in front,
                "error": point.error,
            }
            for index, point in enumerate(self.points)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``sweep.json``."""

        def list_commands(indices: tuple[int, ...]) -> list[dict[str, Any]]:
            return [{"point": index, "command": self.command(index)} for index in indices]

        common = self.common_verdict
        return {
            "format": 1,
            "name": self.name,
            "axes": list(self.axes),
            "points": self.rows(),
            "point_count": self.point_count,
            "simulated_count": self.simulated_count,
            "notes": list(self.notes),
            "libraries": list(self.libraries),
            "pareto": list_commands(self.front),
            "deadline_seconds": self.deadline_seconds,
            "max_area_mm2": self.goal.max_area_mm2,
            "max_power_watts": self.goal.max_power_watts,
            "verdicts": [
                {"met": verdict.met, "designs": list_commands(verdict.points)}
                for verdict in self.verdicts
            ],
            "common_verdict": common
            and {"met": common.met, "designs": list(map(list_commands, common.designs))},
            "minimize": self.goal.objective,
            "best": self.best,
            "best_design": list_commands(self.best_design),
        }

    def save(self, folder: str | PathLike[str]) -> None:
        """Write ``sweep.csv``, ``sweep.json``, the plots and ``report.html``."""
        from dspsim.report.sweep import save_sweep_report

        save_sweep_report(self, Path(folder).expanduser())
