"""The occupancy of the memories over time."""

import numpy as np

from dspsim.ir.architecture import DDR, LOCAL
from dspsim.ir.graph import Array
from dspsim.ir.mapping import Mapping
from dspsim.ir.program import CounterValue, OperandKind
from dspsim.ir.trace import Trace


def list_times(column: Array, trace: Trace, queue: int, position: int) -> list[float]:
    """A column of the trace at one position of a queue, for each instance."""
    first_id, _, count, *_ = trace.commands.queues[queue]
    times: list[float] = column[first_id + position * count :][:count].tolist()
    return times


def get_counter_time(trace: Trace, counter: CounterValue) -> float:
    return max(list_times(trace.end, trace, counter.queue, counter.value - 1))


def compute_shared_occupancy(trace: Trace, kind: OperandKind | None = None) -> tuple[Array, Array]:
    """The cycles at which the use of shared memory changes, and the bytes in use from each on.

    Feature maps are ``outputs``, and tiles between two hops are ``inputs``.
    """
    changes = [(0.0, 0)]
    for live_range in trace.commands.program.live_ranges:
        if kind in (None, live_range.kind):
            starts = list_times(trace.start, trace, *live_range.first_write)
            end = max(
                [get_counter_time(trace, user) for user in live_range.users], default=trace.cycles
            )
            start = min(end, max(starts) if live_range.kind == "weights" else min(starts))
            if start < end:
                changes += ((start, live_range.size_bytes), (end, -live_range.size_bytes))
    cycles, sizes = np.array(sorted(changes)).T
    return cycles, sizes.cumsum().astype(np.int64)


def list_group_starts(trace: Trace) -> dict[int, float]:
    """By index, when the first compute unit begins each group."""
    starts: dict[int, float] = {}
    for queue, times in zip(trace.commands.program.queues, trace.entry_times):
        if queue.role == "fetch" or (queue.role == "compute" and queue.group_index not in starts):
            starts[queue.group_index] = min(times)
    return starts


def compute_local_occupancy(mapping: Mapping, trace: Trace) -> tuple[Array, Array]:
    """The cycles at which each group starts and the run ends, and the bytes in use from each on."""
    starts = sorted((time, index) for index, time in list_group_starts(trace).items())
    sizes = [mapping.groups[index].local_bytes for _, index in starts]
    return np.array([*(time for time, _ in starts), trace.cycles]), np.array([*sizes, 0])


def compute_peak_bytes(mapping: Mapping, trace: Trace) -> dict[str, int]:
    platform, sizes = mapping.platform, trace.commands.program.memory_sizes
    shared_bytes = int(compute_shared_occupancy(trace)[1].max())
    if trace.cache and platform.cache:
        filled_bytes = int(trace.cache.misses.sum()) * platform.cache.line_bytes
        shared_bytes = min(filled_bytes, platform.shared.usable_bytes)
    return {"local": sizes.get(LOCAL, 0), "shared": shared_bytes, "ddr": sizes[DDR]}


def list_stage_spans(trace: Trace) -> list[tuple[float, float, str, str]]:
    """Each weight stage's start, the end of its group, its layer, and a label such as ``2/5``."""
    table, spans = trace.commands, []
    program, group_starts = table.program, list_group_starts(trace)
    group_ends = {
        queue.group_index: get_counter_time(trace, CounterValue(index, rows.length))
        for index, (queue, rows) in enumerate(zip(program.queues, table.queues))
        if queue.role == "store"
    }
    for weights in program.weights:
        if weights.prefetch_queue is not None and weights.stage_count:
            name, _, group, _ = program.source_map[weights.source_index]
            site = table.sites[table.queues[weights.prefetch_queue].sites[-1]]
            starts = site.select_rows(trace.start).ravel()[:: weights.transfers_per_stage]
            spans += [
                (
                    max(start, group_starts[group]),
                    group_ends[group],
                    name,
                    f"{number}/{weights.stage_count}",
                )
                for number, start in enumerate(starts[: weights.stage_count].tolist(), 1)
            ]
    return spans
