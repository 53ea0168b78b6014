"""The Pareto front, budgets and verdicts, on points with stated totals."""

from hypothesis import given, settings
from hypothesis import strategies as st

import dspsim
from dspsim.config.goal import Goal
from dspsim.report.charts.sweeps import build_sweep_charts
from dspsim.sweeps.commands import RunCommand
from dspsim.sweeps.pareto import find_pareto_front
from dspsim.sweeps.points import Point
from dspsim.sweeps.result import SweepResult

# network, design, mm2, seconds, watts
ROWS = [
    ("a", 1, 10, 9, 1),
    ("a", 2, 20, 5, 2),
    ("a", 3, 30, 4.9, 2),  # a near tie with design 2
    ("a", 4, 40, 2, 1.5),
    ("a", 5, 50, 3, 3),  # dominated by design 4
    ("b", 1, 10, 20, 1),
    ("b", 2, 20, 10, 2),
    ("b", 3, 30, 5, 2),
    ("b", 4, 40, 4, 2.5),
]


def build_result(**limits):
    def build_point(network, design, area_mm2, seconds, watts):
        totals = {"area_mm2": area_mm2, "seconds": seconds, "power_watts": watts}
        totals |= {"network": network, "platform": "chip", "dtype": "int8", "bottleneck": "ddr"}
        totals["cores"] = design
        return Point((network, design), (network, design), totals)

    return SweepResult(
        name="x",
        axes=("network", "platform.cores"),
        points=(*(build_point(*row) for row in ROWS), Point(("b", 5), ("b", 5), {}, "no memory")),
        point_count=10,
        network_count=2,
        goal=Goal(**limits),
        run_command=RunCommand("x", {}, None),
        provenance=None,
    )


def format_text(result):
    return " ".join(str(result).split())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=20, unique=True))
def test_the_front_contains_exactly_the_non_dominated_points(costs):
    def is_dominated(cost):
        return any(other != cost and all(map(int.__le__, other, cost)) for other in costs)

    expected = [index for index, cost in enumerate(costs) if not is_dominated(cost)]
    assert sorted(find_pareto_front(dict(enumerate(costs)))) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(90, 120)] * 3), max_size=20))
def test_a_merged_front_is_within_the_tolerance_of_every_point(costs):
    front = find_pareto_front(dict(enumerate(costs)), 0.05)
    assert set(front) <= set(find_pareto_front(dict(enumerate(costs))))
    for cost in costs:
        assert any(all(a <= 1.05 * b for a, b in zip(costs[index], cost)) for index in front)


def test_each_network_has_its_own_front_within_the_budgets():
    assert build_result().front == (0, 1, 3, 5, 6, 7, 8)
    assert build_result(max_area_mm2=30).front == (0, 1, 5, 6, 7)
    assert build_result(max_power_watts=1.5).front == (0, 3, 5)


def test_one_chip_meets_the_deadline_of_every_network():
    result = build_result(deadline_seconds=5)
    assert [verdict.points for verdict in result.verdicts] == [(1, 3), (7,)]
    assert result.common_verdict.designs == ((2, 7),)
    rows = result.to_dict()["points"]
    assert [i for i, row in enumerate(rows) if row["meets_deadline"]] == [1, 2, 3, 4, 7, 8]
    assert [i for i, row in enumerate(rows) if row["meets_goal"]] == [2, 3, 7, 8]
    assert "Smallest designs that meet 5 s for every network" in format_text(result)


def test_the_nearest_design_is_reported_with_its_exceeded_limits():
    result = build_result(deadline_seconds=4, max_area_mm2=25)
    assert (result.common_verdict.met, result.common_verdict.designs) == (False, ((2, 7),))
    assert (
        "No design meets 4 s and 25 mm2 for every network. The nearest has 1.20 times the area "
        "and takes 1.25 times as long, and its bottleneck is DDR"
    ) in format_text(result)


def test_the_area_chart_marks_designs_over_the_power_budget():
    result = build_result(max_power_watts=2.2)
    chart = next(build_sweep_charts(result, []))
    (dots,) = [mark for mark in chart.marks if mark.name == "over the power budget"]
    assert dots.x == [50]


def test_a_sweep_reports_its_validation_gaps():
    result = dspsim.sweep("ds_cnn", {"dtype": "int8", "sweep.platform.cores": [1, 2]}, jobs=1)
    (library,) = result.libraries
    assert library.endswith("Not validated: CNN layers with these kernels, int8.")
