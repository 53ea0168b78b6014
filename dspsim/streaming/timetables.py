"""Decide how many launches of each task to simulate, before and after a first simulation."""

import math
import sys
from collections.abc import Mapping, Sequence
from statistics import fmean

from dspsim.analysis.launches import Launch
from dspsim.analysis.stream import (
    compute_interval_cycles,
)
from dspsim.ir.arithmetic import align_size
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.ordering import TaskTimetable
from dspsim.mapper.streams.partition import has_on_chip_contention
from dspsim.mapper.streams.plans import StreamPlan
from dspsim.settings import StreamOptions

_MAX_GROUP_COUNT = 2500
"""For each task, which bounds the simulation of a fast task beside a slow one."""
_SHORT_RUN_GROUP_COUNT = 400
"""Within this many, the simulation also spans the longest interval between arrivals."""
_SETTLED_RATIO = 1.05
_MAX_UNCONTENDED_LAUNCH_COUNT = 3
"""Enough for a longer pipeline if its stages share only DDR, whose limit has a closed form."""


def _count_groups(plan: StreamPlan) -> int:
    return sum(len(stage.groups) for stage in plan.stages)


def find_max_launch_counts(
    plans: Mapping[str, StreamPlan], platform: Platform, shared_stop: int
) -> dict[str, int]:
    """Without DDR, the ports of all simulated launches must fit the shared memory."""
    capacity = sys.maxsize
    if not platform.ddr.size_bytes:
        launch_bytes = sum(
            plan.batch_size * align_size(storage.size_bytes)
            for plan in plans.values()
            for storage in plan.workload.nest_graph.external
        )
        capacity = (platform.shared.usable_bytes - shared_stop) // max(1, launch_bytes)
    counts = {}
    for name, plan in plans.items():
        count = max(2 * len(plan.stages) + 3, _MAX_GROUP_COUNT // (_count_groups(plan) + 3))
        counts[name] = min(count, max(capacity, 2))
    return counts


def _count_steady_launches(plan: StreamPlan, platform: Platform) -> int:
    """Return the launches after the cold one, for a stream that has the chip to itself."""
    if plan.batch_size > 2:
        return 1  # it is many frames already, and the next one overlaps little of it
    count = max(2, len(plan.stages))
    return count if has_on_chip_contention(platform) else min(count, _MAX_UNCONTENDED_LAUNCH_COUNT)


def plan_timetables(
    plans: Mapping[str, StreamPlan],
    streams: Mapping[str, StreamOptions],
    platform: Platform,
    max_counts: Mapping[str, int],
) -> list[TaskTimetable]:
    """All tasks continue until every pipeline is full."""
    intervals = {
        name: compute_interval_cycles(plans[name], streams[name], platform) for name in plans
    }
    busy = {name: plan.estimate_period_cycles(platform) for name, plan in plans.items()}
    counts = {name: _count_steady_launches(plan, platform) for name, plan in plans.items()}
    if len(plans) > 1:
        periods = {name: max(intervals[name], busy[name]) for name in plans}
        horizon = max((len(plan.stages) + 0.25) * busy[name] for name, plan in plans.items())
        groups_per_cycle = sum(_count_groups(plans[name]) / periods[name] for name in plans)
        horizon = max(
            horizon, min(2 * max(intervals.values()), _SHORT_RUN_GROUP_COUNT / groups_per_cycle)
        )
        counts = {name: math.ceil(horizon / periods[name] - 1e-9) for name in plans}
    return [
        TaskTimetable(
            name,
            plan,
            min(1 + max(1, counts[name]), max_counts[name]),
            intervals[name],
            (streams[name].max_latency_seconds or math.inf) * platform.clock_hz,
            [cycles for stage in plan.stages for cycles in stage.group_cycles],
        )
        for name, plan in plans.items()
    ]


def average_group_cycles(launches: Sequence[Launch]) -> list[float]:
    return [fmean(column) for column in zip(*[launch.group_cycles for launch in launches])]


def find_coverage_end(task: TaskTimetable, launches: Sequence[Launch]) -> float:
    """Return when the first launch that is not simulated would start."""
    return max(launches[-1].end, launches[-1].arrival + task.interval_cycles)


def add_missing_preemption(
    task: TaskTimetable, tasks: Sequence[TaskTimetable], launches: Mapping[str, Sequence[Launch]]
) -> list[Launch]:
    """Delay the launches that outlast the simulated ones of a more urgent task on their unit."""
    delayed = list(launches[task.name])
    for other in tasks:
        is_urgent = other.interval_cycles and other.deadline_cycles < task.deadline_cycles
        if is_urgent and other.plan.units == task.plan.units:
            start = find_coverage_end(other, launches[other.name])
            load = sum(average_group_cycles(launches[other.name])) / other.interval_cycles
            stretch = load / (1 - load) if load < 1 else 0.0  # an overload has its own closed form
            delayed = [
                launch._replace(end=launch.end + stretch * max(0.0, launch.end - start))
                for launch in delayed
            ]
    return delayed


def count_needed_launches(
    tasks: Sequence[TaskTimetable], launches: Mapping[str, Sequence[Launch]], is_first_pass: bool
) -> list[int]:
    if len(tasks) == 1:
        (task,), (task_launches,) = tasks, launches.values()
        periods = [max(launch.stage_cycles) for launch in task_launches[-2:]]
        # A pipeline's last launch is always faster, since the earlier stages are idle by then.
        is_settled = len(task.plan.stages) > 1 or max(periods) <= _SETTLED_RATIO * min(periods)
        return [task.launch_count + (0 if is_settled or not is_first_pass else 2)]
    origin = min(task_launches[0].arrival for task_launches in launches.values())
    horizon = max(launches[t.name][: len(t.plan.stages)][-1].end for t in tasks) - origin
    counts = []
    for task in tasks:
        covered = max(1.0, find_coverage_end(task, launches[task.name]) - origin)
        extended = 1 + math.ceil(1.25 * (task.launch_count - 1) * horizon / covered)
        counts.append(task.launch_count if covered >= horizon else extended)
    return counts
