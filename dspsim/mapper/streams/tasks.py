"""Divide a chip's compute units and shared memory among tasks."""

import math
from collections.abc import Mapping

from dspsim.errors import InputError, name_task
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.balance import Segment, estimate_cycles, map_probe, profile_segments
from dspsim.mapper.streams.demand import compute_demand_bytes
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload, divide_memory
from dspsim.settings import StreamOptions

_TARGET_LOAD = 0.8
"""A task with a deadline gets units until it needs this much of it; others get the rest."""


def divide_chip(
    workloads: Mapping[str, TaskWorkload],
    streams: Mapping[str, StreamOptions],
    platform: Platform,
    chip: ChipPartition,
) -> dict[str, ChipPartition]:
    """Tasks that share a unit get equal ranges of units. Their shared memory is never common."""
    demands = [
        compute_demand_bytes(workload.nest_graph, platform) for workload in workloads.values()
    ]
    memories = dict(zip(workloads, divide_memory(chip.shared, demands)))
    counts = {name: _count_units(name, stream, platform) for name, stream in streams.items()}
    dedicated = {name: count for name, count in counts.items() if count and count > 1}
    others = [name for name in workloads if name not in dedicated]
    free_count = len(chip.units) - sum(dedicated.values())
    if free_count < bool(others):
        keys = ", ".join(f"tasks.{name}.cores={count}" for name, count in dedicated.items())
        cause = "exceed" if free_count < 0 else f"leave task '{others[0]}' none of"
        raise InputError(
            f"{keys}: these {cause} the {platform.cores} cores; lower them, or raise platform.cores"
        )

    def profile_task(name: str) -> list[Segment]:
        partition = ChipPartition(range(free_count), memories[name])
        with name_task(name):
            probe = map_probe(workloads[name], platform, partition, free_count // len(others))
        return profile_segments(workloads[name].nest_graph, probe)

    limits = {name: _get_limit_cycles(streams[name], platform) for name in others}
    sets = [([name], count) for name, count in dedicated.items()]
    if len(others) <= free_count:
        open_names = [name for name in others if not counts[name]]
        sets += [([name], 1) for name in others if counts[name]]
        open_count = free_count - len(others) + len(open_names)
        shares = dict.fromkeys(open_names, open_count // max(1, len(open_names)))
        if 1 < len(open_names) < open_count:
            shares = _divide_units({n: profile_task(n) for n in open_names}, limits, open_count)
        sets += [([name], count) for name, count in shares.items()]
    elif free_count == 1:
        sets.append((others, 1))
    else:
        loads = {name: estimate_cycles(profile_task(name), 1) / limits[name] for name in others}
        sets += [(names, 1) for names in _pack_tasks(loads, free_count)]
    units: dict[str, range] = {}
    first, order = 0, list(workloads)
    for names, count in sorted(sets, key=lambda each: min(map(order.index, each[0]))):
        units |= dict.fromkeys(names, range(first, first + count))
        first += count
    return {name: ChipPartition(units[name], memories[name]) for name in workloads}


def _count_units(name: str, stream: StreamOptions, platform: Platform) -> int | None:
    if not platform.pooled or stream.core_count is None:
        return stream.core_count
    if stream.core_count != platform.cores:
        raise InputError(
            f"tasks.{name}.cores={stream.core_count}: the {platform.cores} cores of "
            f"{platform.name} share one local memory, so tasks are time-multiplexed; remove it"
        )
    return 1


def _get_limit_cycles(stream: StreamOptions, platform: Platform) -> float:
    """Return a frame's cycle limits, from its deadline and from its period."""
    period_seconds = 1 / stream.frames_per_second if stream.frames_per_second else math.inf
    return min(period_seconds, stream.deadline_seconds or math.inf) * platform.clock_hz


def _divide_units(
    profiles: Mapping[str, list[Segment]], limits: Mapping[str, float], unit_count: int
) -> dict[str, int]:
    """Give each further unit to the task that is nearest to its limit, or else to the slowest."""
    counts = dict.fromkeys(profiles, 1)
    unlimited = [name for name in profiles if limits[name] == math.inf]
    for _ in range(unit_count - len(counts)):
        cycles = {name: estimate_cycles(profiles[name], counts[name]) for name in profiles}
        name = max(profiles, key=lambda each: cycles[each] / limits[each])
        if unlimited and cycles[name] / limits[name] <= _TARGET_LOAD:
            name = max(unlimited, key=cycles.__getitem__)
        counts[name] += 1
    return counts


def _pack_tasks(loads: Mapping[str, float], unit_count: int) -> list[list[str]]:
    """Put each task, from the largest load down, on the unit that has the most time for it.

    Tasks without a limit have no load, and divide the time that the others leave.
    """

    def compute_share(names: list[str]) -> float:
        return (1 - sum(loads[n] for n in names)) / (1 + sum(not loads[n] for n in names))

    units: list[list[str]] = [[] for _ in range(unit_count)]
    for name in sorted(loads, key=loads.__getitem__, reverse=True):
        max(units, key=compute_share).append(name)
    return units
