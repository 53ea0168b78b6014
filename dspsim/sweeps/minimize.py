"""Find the best design of a sweep by best-first search over lower bounds."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dspsim.config.goal import Goal
from dspsim.errors import InputError
from dspsim.sweeps.bounds import BoundEstimator, PointBounds
from dspsim.sweeps.dispatch import Task
from dspsim.sweeps.points import OBJECTIVE_TOTALS, Point, combine_objective, is_feasible
from dspsim.sweeps.study import Study


class _Candidate(NamedTuple):
    """A design: one point for each network. Candidates are ordered by their first two fields."""

    objective: float
    """A lower bound, which is exact once every point has been simulated."""
    rank: tuple[float, int]
    """Breaks ties alike for any number of workers: the bound on power, then the grid's order."""
    point_indices: tuple[int, ...]
    """The slowest first, since that is the likeliest to rule the design out."""
    bounds: tuple[PointBounds, ...]


class MinimumSearch:
    """Simulate designs in order of their bounds, until no bound is below the best design."""

    def __init__(
        self,
        study: Study,
        goal: Goal,
        estimator: BoundEstimator,
        progress: Callable[[str, float], None],
    ) -> None:
        assert goal.objective
        self._study, self._goal, self._objective = study, goal, goal.objective
        self._in_flight: dict[int, _Candidate] = {}
        self._best: _Candidate | None = None
        bounds: dict[int, PointBounds] = {}
        for count, index in enumerate(study.list_point_indices()):
            progress(f"bounding {study.size:,} points", count / study.size)
            try:
                bounds[index] = estimator.bound_point(study.build_settings(index))
            except InputError:
                bounds[index] = PointBounds(*[math.inf] * len(PointBounds._fields))
        candidates = [self._make_candidate(design, bounds) for design in study.list_designs()]
        self._heap = sorted(
            candidate for candidate in candidates if self._compute_excess(candidate) <= 1
        )
        self._excluded = sorted(
            (candidate for candidate in candidates if self._compute_excess(candidate) > 1),
            key=self._compute_excess,
            reverse=True,
        )
        """The designs that their bounds rule out, the nearest last."""
        self._candidate_count = max(1, len(self._heap))

    @property
    def best_point_indices(self) -> tuple[int, ...]:
        return tuple(sorted(self._best.point_indices)) if self._best else ()

    @property
    def completed_fraction(self) -> float:
        open_count = len(self._heap) if self._best is None else 0
        return 1 - open_count / self._candidate_count

    def _make_candidate(self, design: Sequence[int], bounds: dict[int, PointBounds]) -> _Candidate:
        indices = tuple(sorted(design, key=lambda index: -bounds[index].latency_seconds))
        own_bounds = tuple(bounds[index] for index in indices)
        rank = (max(point_bounds.power_watts for point_bounds in own_bounds), min(indices))
        return self._update_objective(_Candidate(0.0, rank, indices, own_bounds))

    def _compute_excess(self, candidate: _Candidate) -> float:
        return max(
            max(
                each.deadline_ratio,
                self._goal.compute_budget_excess(each.area_mm2, each.power_watts),
            )
            for each in candidate.bounds
        )

    def _update_objective(self, candidate: _Candidate) -> _Candidate:
        key, points = OBJECTIVE_TOTALS[self._objective], self._study.points
        values = [
            points[index].get_total(key) if index in points else getattr(bounds, key)
            for index, bounds in zip(candidate.point_indices, candidate.bounds)
        ]
        return candidate._replace(objective=combine_objective(self._objective, values))

    def _pop_candidate(self) -> _Candidate | None:
        if self._heap:
            is_open = self._best is None or self._heap[0] < self._best
            return heapq.heappop(self._heap) if is_open else None
        # If no design can meet the goal, the report needs the nearest one that can be mapped.
        has_result = any(not point.error for point in self._study.points.values())
        if has_result or self._in_flight or not self._excluded:
            return None
        return self._excluded.pop()

    def take_task(self) -> Task | None:
        """Return the next point to simulate, or None if that depends on the points in flight."""
        while candidate := self._pop_candidate():
            index = next(
                index for index in candidate.point_indices if index not in self._study.points
            )
            self._in_flight[index] = candidate
            if task := self._study.prepare_task(index):
                return task
            self.record_point(index, self._study.points[index])
        return None

    def record_point(self, index: int, point: Point) -> None:
        candidate = self._in_flight.pop(index)
        if not is_feasible(point, self._goal):
            return
        candidate = self._update_objective(candidate)
        if index != candidate.point_indices[-1]:
            heapq.heappush(self._heap, candidate)
        elif self._best is None or candidate < self._best:
            self._best = candidate
