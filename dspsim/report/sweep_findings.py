"""A sweep's findings, which the terminal and the page each lay out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dspsim.config.yaml_parser import format_cli_value
from dspsim.report import formatting
from dspsim.report.sweep_streams import build_stream_cells, describe_lateness, format_frame_rate
from dspsim.report.tables import Cell, build_cell
from dspsim.units import AREA, POWER

if TYPE_CHECKING:
    from dspsim.sweeps.result import SweepResult
    from dspsim.sweeps.verdicts import Verdict

_MAX_NAMES = 4


class Finding(NamedTuple):
    title: str
    designs: Sequence[Sequence[int]]
    """The points of each design, the first choice first."""
    is_met: bool = True

    @property
    def point_indices(self) -> list[int]:
        return [index for design in self.designs for index in design]


def format_axis_name(key: str) -> str:
    return key.removeprefix("platform.").removeprefix("compression.")


def format_area(area_mm2: float) -> str:
    return AREA.format_value(area_mm2, 3)


def format_power(watts: float) -> str:
    return POWER.format_value(watts, 3)


def format_bottleneck(totals: Mapping[str, Any]) -> str:
    return formatting.format_cause(totals["bottleneck"], formatting.has_single_core(totals))


def describe_subject(result: SweepResult, indices: Sequence[int] | None = None) -> str:
    """Name the networks, types and chips of the points ``indices``, by default of all."""

    def list_names(key: str) -> str:
        points = result.points if indices is None else [result.points[i] for i in indices]
        names = list(dict.fromkeys(point.totals[key] for point in points if not point.error))
        return ", ".join(names[:_MAX_NAMES]) + ", ..." * (len(names) > _MAX_NAMES)

    if not result.groups:
        return "nothing simulated"
    return f"{list_names('network')} in {list_names('dtype')} on {list_names('platform')}"


def describe_counts(result: SweepResult) -> str:
    counts = {
        "simulated": result.simulated_count if result.goal.objective else 0,
        "resumed": result.reused,
        "failed": sum(bool(point.error) for point in result.points),
    }
    parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    return ", ".join([formatting.format_count(result.point_count, "point"), *parts])


def describe_objectives(result: SweepResult) -> str:
    *names, last = result.front_objectives
    return f"{', '.join(names)} and {last}"


def _describe_limits(result: SweepResult) -> str:
    goal = result.goal
    deadline = goal.deadline_seconds and formatting.format_time(goal.deadline_seconds)
    if goal.deadline_seconds and goal.is_frame_rate:
        deadline = format_frame_rate(1 / goal.deadline_seconds)
    has_tasks = "critical_task" in result.total_names
    limits = (
        goal.has_stream_deadlines
        and ("every task's deadline" if has_tasks else "the stream's deadline"),
        deadline,
        goal.max_area_mm2 and AREA.format_value(goal.max_area_mm2),
        goal.max_power_watts and POWER.format_value(goal.max_power_watts),
    )
    return " and ".join(limit for limit in limits if limit)


def _describe_shortfall(result: SweepResult, design: Sequence[int]) -> str:
    goal, totals = result.goal, [result.points[index].totals for index in design]
    slowest = max(
        (result.points[index] for index in design),
        key=lambda point: (point.compute_deadline_ratio(goal), result.time_metric.get_value(point)),
    )
    bottleneck = format_bottleneck(slowest.totals)
    shortfalls = [
        template.format(ratio)
        for key, limit, template in (
            ("area_mm2", goal.max_area_mm2, "has {:.2f} times the area"),
            ("power_watts", goal.max_power_watts, "draws {:.2f} times the power"),
        )
        if limit and (ratio := max(point_totals[key] for point_totals in totals) / limit) > 1
    ]
    if (ratio := slowest.compute_deadline_ratio(goal)) > 1:
        shortfalls.append(describe_lateness(slowest.totals, ratio))
    return f"{' and '.join(shortfalls)}, and its bottleneck is {bottleneck}"


def _describe_verdict(result: SweepResult, verdict: Verdict, scope: str) -> Finding:
    limits = _describe_limits(result) + scope
    if verdict.met:
        return Finding(f"Smallest designs that meet {limits}", verdict.designs)
    title = f"No design meets {limits}"
    if verdict.designs:
        nearest = "The nearest" + " that was simulated" * bool(result.goal.objective)
        title += f". {nearest} {_describe_shortfall(result, verdict.designs[0])}"
    return Finding(title, verdict.designs, is_met=False)


def iterate_findings(result: SweepResult) -> Iterator[Finding]:
    """Yield the findings for the sweep's goal, the main one first."""
    goal, has_networks = result.goal, result.network_count > 1
    noun = "workload" if "latency_seconds" in result.total_names else "network"
    common_scope = f" for every {noun}" * has_networks
    if result.best_design:
        limits = f" that meets {_describe_limits(result)}" * goal.has_limits
        yield Finding(f"Least {goal.objective}{limits}{common_scope}", [result.best_design])
        return
    common = result.common_verdict
    if common:
        yield _describe_verdict(result, common, common_scope)
    # A search leaves a design at its first miss, so it has no verdict for one network alone.
    for group, verdict in () if common and goal.objective else zip(result.groups, result.verdicts):
        scope = f" for {describe_network(result, group[0])}" if has_networks else ""
        yield _describe_verdict(result, verdict, scope)
    front = set(result.front)
    for group in () if goal.has_limits else result.groups:
        indices = sorted(front.intersection(group))
        fastest = min(indices, key=result.get_time)
        scope = f" for {describe_network(result, fastest)}" if has_networks else ""
        yield Finding(f"Fastest on the front{scope}", [[fastest]])


def describe_network(result: SweepResult, index: int) -> str:
    point = result.points[index]
    options = [
        f"{key.removeprefix('network.')} {format_cli_value(point.raw_values[axis])}"
        for axis in result.network_axes
        if (key := result.axes[axis]) != "network"
        and not key.endswith((".network", "network.name"))
    ]
    return ", ".join([point.totals["network"], *options])


def build_point_cells(result: SweepResult, index: int) -> dict[str, Cell]:
    point = result.points[index]
    cells = {
        format_axis_name(key): Cell(
            format_cli_value(raw_value), value if isinstance(value, int | float) else None
        )
        for key, raw_value, value in zip(result.axes, point.raw_values, point.values)
    }
    if "latency_seconds" in result.total_names:
        cells |= build_stream_cells(point, result.total_names)
    else:
        cells["time"] = build_cell(point.totals.get("seconds"), formatting.format_time)
    cells["area"] = build_cell(point.totals.get("area_mm2"), format_area)
    cells["power"] = build_cell(point.totals.get("power_watts"), format_power)
    joules = None if point.error else point.get_total("energy_per_frame_joules")
    cells["energy"] = build_cell(joules, formatting.format_energy)
    cells["output error"] = build_cell(point.totals.get("output_error"), "{:.2%}".format)
    cells["bottleneck"] = Cell(point.error or format_bottleneck(point.totals))
    return cells


def iterate_remarks(result: SweepResult, max_count: int) -> Iterator[tuple[str, str]]:
    """Yield labelled failures and notes, at most ``max_count`` of each kind."""
    reasons = Counter(point.error for point in result.points if point.error)
    for reason, count in reasons.most_common(max_count):
        yield "Failed", f"{formatting.format_count(count, 'point')}: {reason}"
    if len(reasons) > max_count:
        yield "Failed", "the other reasons are in sweep.csv"
    for library in result.libraries[:max_count]:
        yield "Validation", library
    if result.groups:
        yield "Note", "Area and power are estimates. Power is the mean, and includes DRAM."
    if any(point.totals.get("is_overloaded") for point in result.points):
        yield "Note", "An overloaded design is slower than its frames arrive, so they queue."
    idle_notes = [f"{key} changed nothing in this sweep" for key in result.idle_axes]
    for note in (*idle_notes, *result.notes[:max_count]):
        yield "Note", note
    if not result.ok:
        yield "Outputs", "DISAGREE with the reference: see check_ok in sweep.csv"
