"""The times and the DDR traffic of each launch in the trace of a stream."""

from typing import NamedTuple

from dspsim.analysis.memory import get_counter_time, list_group_starts
from dspsim.ir.architecture import DDR
from dspsim.ir.mapping import CoreSet, Mapping
from dspsim.ir.program import Copy, CounterValue
from dspsim.ir.trace import Trace


class Launch(NamedTuple):
    """A frame, or a batch of frames. Times are in cycles."""

    arrival: float
    start: float
    end: float
    stage_cycles: list[float]
    """The cycles for which it occupies each set of compute units, less the waits for FIFOs."""
    group_cycles: list[float]
    """The same for each group."""
    ddr_bytes: int
    ddr_service_bytes: float
    """With DRAM's overheads as further bytes."""


def get_frame_end(trace: Trace, frame_index: int) -> float:
    """Return when a launch of a stream has finished, or else the single inference."""
    frames = trace.commands.program.frames
    return get_counter_time(trace, frames[frame_index].completion) if frames else trace.cycles


def measure_launches(mapping: Mapping, trace: Trace) -> list[Launch]:
    """Return an item for each of ``mapping.frames``."""
    starts, ends = list_group_starts(trace), list_group_ends(mapping, trace)
    fifo_times = _find_fifo_times(mapping, trace)
    stage_cycles: list[dict[CoreSet, float]] = [{} for _ in mapping.frames]
    group_cycles: list[list[float]] = [[] for _ in mapping.frames]
    first_starts: dict[int, float] = {}
    free_times: dict[CoreSet, float] = {}
    for index, group in enumerate(mapping.groups):
        cycles, stages = 0.0, stage_cycles[group.frame_index]
        if index in starts:
            first_starts.setdefault(group.frame_index, starts[index])
            ready = max(free_times.get(group.core_set, 0.0), fifo_times[index])
            if group.core_set not in stages:
                ready = max(ready, starts[index])
            free_times[group.core_set] = max(ready, ends[index])
            cycles = free_times[group.core_set] - ready
            stages[group.core_set] = stages.get(group.core_set, 0.0) + cycles
        group_cycles[group.frame_index].append(cycles)
    launches = []
    sizes = _count_ddr_bytes(mapping, trace)
    for index, markers in enumerate(trace.commands.program.frames):
        arrival, release, end = (get_counter_time(trace, marker) for marker in markers)
        start = first_starts.get(index, release) - mapping.platform.launch_cycles
        arrival *= mapping.frames[index].number > 0
        busy_cycles = list(stage_cycles[index].values())
        launches.append(
            Launch(arrival, start, end, busy_cycles, group_cycles[index], *sizes[index])
        )
    return launches


def _find_fifo_times(mapping: Mapping, trace: Trace) -> list[float]:
    """By group, when other stages have filled its inputs and freed its outputs, or else 0."""
    queues, times = trace.commands.program.queues, [0.0] * len(mapping.groups)
    core_sets = [
        None if queue.role == "control" else mapping.groups[queue.group_index].core_set
        for queue in queues
    ]
    for queue, core_set, entry_times in zip(queues, core_sets, trace.entry_times):
        if core_set and {core_sets[wait.queue] for wait in queue.entry_waits} - {core_set, None}:
            times[queue.group_index] = max(times[queue.group_index], min(entry_times))
    return times


def list_group_ends(mapping: Mapping, trace: Trace) -> list[float]:
    """By group, when its last tile is stored, or when its barrier has ended."""
    ends = [0.0] * len(mapping.groups)
    for index, (queue, rows) in enumerate(
        zip(trace.commands.program.queues, trace.commands.queues)
    ):
        if index and (
            queue.role in ("store", "outbound")
            or (queue.role, queue.first_lane)
            == ("control", mapping.groups[queue.group_index].core_set.number)
        ):
            end = get_counter_time(trace, CounterValue(index, rows.length))
            ends[queue.group_index] = max(end, ends[queue.group_index])
    return ends


def _count_ddr_bytes(mapping: Mapping, trace: Trace) -> list[tuple[int, float]]:
    """By frame, the bytes without and with DRAM's overheads."""
    source_frames = [group.frame_index for group in mapping.groups for _ in group.nests]
    sizes = [0] * len(mapping.frames)
    if trace.cache:
        for frame, size in zip(source_frames, trace.cache.read_bytes + trace.cache.write_bytes):
            sizes[frame] += int(size)
        return list(zip(sizes, sizes))
    service_sizes = [0.0] * len(mapping.frames)
    for site, totals in zip(trace.commands.sites, trace.totals):
        copy = site.command
        if type(copy) is Copy and DDR in (copy.source.memory, copy.target.memory):
            sizes[source_frames[copy.source_index]] += totals.size_bytes
            service_sizes[source_frames[copy.source_index]] += totals.service_bytes
    return list(zip(sizes, service_sizes))
