"""Which designs meet a sweep's deadline and budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

from dspsim.config.goal import Goal
from dspsim.sweeps.pareto import NEAR_TIE, find_pareto_front
from dspsim.sweeps.points import Point, compute_excess, is_feasible


@dataclass(frozen=True)
class Verdict:
    """The designs that meet the goal for one network, or for all networks at once."""

    met: bool
    designs: tuple[tuple[int, ...], ...]
    """The smallest that meet it, or else the nearest. Each has a point for each network."""

    @property
    def points(self) -> tuple[int, ...]:
        return tuple(index for design in self.designs for index in design)


def select_designs(
    axes: Sequence[str], points: Sequence[Point], designs: Sequence[tuple[int, ...]], goal: Goal
) -> Verdict:
    """Select the feasible ``designs`` that are not dominated in area, power and sparsity."""

    def get_largest(design: tuple[int, ...], key: str) -> float:
        return max(points[index].get_total(key) for index in design)

    def list_costs(design: tuple[int, ...]) -> list[float]:
        # Sparsity costs accuracy, which neither area nor power shows.
        values = zip(axes, points[design[0]].values)
        sparsities = [float(value or 0) for key, value in values if key.endswith("sparsity")]
        return [get_largest(design, "area_mm2"), get_largest(design, "power_watts"), *sparsities]

    def compute_distance(design: tuple[int, ...]) -> tuple[float, list[float]]:
        return max(compute_excess(points[index], goal) for index in design), list_costs(design)

    ranked = sorted(designs, key=lambda design: get_largest(design, "latency_seconds"))
    costs = {
        rank: list_costs(design)
        for rank, design in enumerate(ranked)
        if all(is_feasible(points[index], goal) for index in design)
    }
    if not costs:
        return Verdict(False, tuple(sorted(ranked, key=compute_distance)[:1]))
    return Verdict(True, tuple(ranked[rank] for rank in find_pareto_front(costs, NEAR_TIE)))
