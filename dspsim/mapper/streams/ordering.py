"""The order of the groups of many frames: by pipeline step, or by earliest deadline."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dspsim.mapper.streams.plans import StreamPlan


class TaskTimetable(NamedTuple):
    """The launches of one task that a program contains. Times are in cycles."""

    name: str
    plan: StreamPlan
    launch_count: int
    """The cold one included."""
    interval_cycles: float
    """Between arrivals of launches, or 0 if they run back to back."""
    deadline_cycles: float
    group_cycles: Sequence[float]
    """The expected time of each group, by which tasks on one unit are interleaved."""


class GroupKey(NamedTuple):
    task: int
    number: int
    stage: int
    group: int


def order_groups(tasks: Sequence[TaskTimetable], launch_cycles: float) -> list[GroupKey]:
    """All cold launches come first, since the later ones wait for them."""
    by_unit: dict[int, list[int]] = {}
    for index, task in enumerate(tasks):
        by_unit.setdefault(task.plan.units.start, []).append(index)
    keys: list[GroupKey] = []
    for is_cold in (True, False):
        for indices in by_unit.values():
            numbers = {i: range(1) if is_cold else range(1, tasks[i].launch_count) for i in indices}
            if len(indices) > 1:
                keys += _order_by_deadline(tasks, numbers, launch_cycles)
            else:
                keys += _order_by_step(tasks, indices[0], numbers[indices[0]])
    return keys


def _order_by_step(
    tasks: Sequence[TaskTimetable], index: int, numbers: range
) -> Iterator[GroupKey]:
    """In each step, stage ``s`` works on the frame that entered ``s`` steps earlier."""
    stages = tasks[index].plan.stages
    for step in range(numbers.start, numbers.stop + len(stages) - 1):
        for stage, each in enumerate(stages):
            if step - stage in numbers:
                yield from (
                    GroupKey(index, step - stage, stage, i) for i in range(len(each.groups))
                )


def _order_by_deadline(
    tasks: Sequence[TaskTimetable], numbers: dict[int, range], launch_cycles: float
) -> Iterator[GroupKey]:
    """Between groups, the unit takes the frame whose deadline is earliest.

    Tasks without a deadline share the remaining time equally.
    """
    cursors = {
        index: GroupKey(index, number.start, 0, 0) for index, number in numbers.items() if number
    }
    arrivals, served = dict.fromkeys(cursors, 0.0), dict.fromkeys(cursors, 0.0)
    releases, now = dict.fromkeys(cursors, launch_cycles), 0.0
    while cursors:
        now = max(now, min(releases[index] for index in cursors))
        index = min(
            (index for index in cursors if releases[index] <= now),
            key=lambda each: (arrivals[each] + tasks[each].deadline_cycles, served[each]),
        )
        yield (key := cursors.pop(index))
        task = tasks[index]
        now += task.group_cycles[key.group]
        served[index] += task.group_cycles[key.group]
        if key.group + 1 < len(task.group_cycles):
            cursors[index] = key._replace(group=key.group + 1)
        elif key.number + 1 in numbers[index]:
            cursors[index] = GroupKey(index, key.number + 1, 0, 0)
            arrivals[index] = (
                arrivals[index] + task.interval_cycles if task.interval_cycles else now
            )
            releases[index] = max(now, arrivals[index]) + launch_cycles
