"""The activity of each core and each DMA engine, as time intervals."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dspsim.analysis.causes import (
    CAUSES,
    COMPUTE,
    DECODE,
    LAUNCHING,
    OTHER_CORES,
    WRITE_BACK,
    CoreActivity,
    Stalls,
)
from dspsim.cost.compute import create_cost_model
from dspsim.cost.tiles import compute_core_costs
from dspsim.ir.architecture import DDR
from dspsim.ir.arithmetic import Numeric, multiply_all
from dspsim.ir.commands import CommandSite
from dspsim.ir.expression import Evaluator
from dspsim.ir.graph import Array
from dspsim.ir.platform import Platform
from dspsim.ir.program import Call, Copy
from dspsim.ir.trace import Trace

MAX_SPAN_COUNT = 3_000_000
"""Above about this many, successive commands are merged, and their causes follow each other."""


class Spans(NamedTuple):
    """A lane is a core or a DMA engine. Times are in cycles."""

    lane: Array
    state: Array
    """An index into ``CAUSES``. An engine has that of the cores which wait for its transfer."""
    layer: Array
    """An index into the program's ``source_map``, or -1 for the launch."""
    start: Array
    end: Array
    size_bytes: Array
    ddr: Array
    """1 for a transfer that reads DDR, 2 for one that writes it, and else 0."""


_DTYPES = (np.int16, np.int8, np.int32, np.float64, np.float64, np.int64, np.int8)


def _make_spans(*columns: Numeric) -> Spans:
    """Build spans from broadcast columns. Drop empty intervals that transfer no bytes."""
    spans = Spans(*np.broadcast_arrays(*columns, *[0] * (len(_DTYPES) - len(columns))))
    is_kept = (spans.end > spans.start) | (spans.size_bytes > 0)
    return Spans(*[column[is_kept].astype(dtype) for column, dtype in zip(spans, _DTYPES)])


def count_merged_commands(trace: Trace) -> int:
    """The number of successive commands that ``list_spans`` merges into one span."""
    core_count = trace.commands.program.architecture.unit.core_count
    return -(-trace.commands.command_count * core_count // MAX_SPAN_COUNT)


def list_spans(trace: Trace, platform: Platform) -> Spans:
    """In order of lane, and then of time. Each core's spans cover the run without overlap."""
    activity, table = CoreActivity(trace), trace.commands
    core_count = table.program.architecture.unit.core_count
    merged_count = count_merged_commands(trace)
    cores = np.arange(core_count)[:, None]
    unit, sources, start, stored, end = activity.gaps
    groups = np.searchsorted(activity.group_starts[1:-1], stored, "right")
    running = np.array(activity.group_sources or [-1])[groups]
    parts = [
        _make_spans(np.arange(platform.cores), LAUNCHING, -1, 0.0, activity.group_starts[0]),
        _make_spans(unit * core_count + cores, WRITE_BACK, sources, start, stored),
        _make_spans(unit * core_count + cores, OTHER_CORES, running, stored, end),
    ]
    stalls = activity.find_stalls()
    for index, queue in enumerate(table.program.queues):
        if queue.role == "compute":
            parts += _list_core_spans(trace, index, activity, stalls, platform, merged_count)
        elif queue.engine:
            parts += _list_transfer_spans(trace, index, activity, platform, merged_count)
    spans = Spans(*map(np.concatenate, zip(*parts)))
    order = np.lexsort((spans.end, spans.start, spans.lane))
    return Spans(*[column[order] for column in spans])


def _merge_rows(values: Array, count: int) -> Array:
    """The sums over each ``count`` successive rows."""
    return values if count == 1 else np.add.reduceat(values, np.arange(0, len(values), count))


def _list_transfer_spans(
    trace: Trace, index: int, activity: CoreActivity, platform: Platform, merged_count: int
) -> Iterator[Spans]:
    table = trace.commands
    queue, architecture = table.program.queues[index], table.program.architecture
    assert queue.engine is not None
    lanes = range(queue.first_lane, queue.first_lane + queue.instance_count)
    engines = np.array([architecture.get_engine_index(queue.engine, lane) for lane in lanes])
    for site_index in table.queues[index].sites:
        site, evaluator = table.sites[site_index], Evaluator()
        copy = site.command
        assert isinstance(copy, Copy)
        sizes = multiply_all(
            [copy.source.dtype.itemsize, *evaluator.evaluate_all(copy.source.shape)]
        )
        sizes = np.broadcast_to(sizes * (evaluator.evaluate_index(copy.condition) > 0), site.shape)
        start, end, sizes = (
            each.T.reshape(len(engines), -1).T
            for each in (site.select_rows(trace.start), site.select_rows(trace.end), sizes)
        )
        if merged_count > 1:
            durations, start = _merge_rows(end - start, merged_count), start[::merged_count]
            end, sizes = start + durations, _merge_rows(sizes, merged_count)
        direction = (copy.source.memory == DDR) + 2 * (copy.target.memory == DDR)
        cause = activity.site_causes[site_index]
        yield _make_spans(
            platform.cores + engines, cause, copy.source_index, start, end, sizes, direction
        )


def _list_core_spans(
    trace: Trace,
    index: int,
    activity: CoreActivity,
    stalls: list[Stalls],
    platform: Platform,
    merged_count: int,
) -> Iterator[Spans]:
    """Stalls precede each command. After it, a core may wait for the unit's slowest core."""
    table = trace.commands
    first_id, stop_id, count, sites, *_ = table.queues[index]
    core_count = table.program.architecture.unit.core_count
    rows, shape = slice(first_id, stop_id), (-1, count, 1)
    lanes = (table.program.queues[index].first_lane + np.arange(count))[:, None] * core_count
    lanes = lanes + np.arange(core_count)
    start, end, site_indices = (
        each[rows].reshape(shape) for each in (trace.start, trace.end, table.site_indices)
    )
    sources, causes = activity.site_sources[site_indices], activity.site_causes[site_indices]
    busy = end - start
    if core_count > 1:
        busy = np.zeros((core_count, stop_id - first_id))
        for site in table.sites[sites.start : sites.stop]:
            _write_core_cycles(
                site._replace(first_id=site.first_id - first_id), end - start, busy, platform
            )
        busy = busy.T.reshape(-1, count, core_count)
    waits = []
    for commands, *columns in stalls:
        queue_slice = slice(*commands.searchsorted((first_id, stop_id)))
        waits.append(
            (commands[queue_slice] - first_id, *[column[queue_slice] for column in columns])
        )
    if merged_count == 1:
        for ids, *columns in waits:
            cause, first, last = (column[:, None] for column in columns)
            yield _make_spans(lanes[ids % count], cause, sources.reshape(-1, 1)[ids], first, last)
        finish = np.minimum(start + busy, end) if core_count > 1 else end
        yield _make_spans(lanes, causes, sources, start, finish)
        yield _make_spans(lanes, OTHER_CORES, sources, finish, end)
        return
    stalled = np.zeros((len(CAUSES), stop_id - first_id))
    for ids, cause, first, last in waits:
        stalled[cause, ids] += last - first
    clock = start[::merged_count] - stalled.sum(axis=0).reshape(shape)[::merged_count]
    for state, stall_cycles in enumerate(stalled):
        cycles = end - start - busy if state == OTHER_CORES else stall_cycles.reshape(shape)
        if state in (COMPUTE, DECODE):
            cycles = busy * (causes == state)
        finish = clock + _merge_rows(cycles, merged_count)
        yield _make_spans(lanes, state, sources[::merged_count], clock, finish)
        clock = finish


def _write_core_cycles(
    site: CommandSite, durations: Array, busy: Array, platform: Platform
) -> None:
    """Each core's share of a site's commands, in a unit of several cores."""
    call = site.command
    if not (isinstance(call, Call) and call.cost and math.prod(call.cost.core_split) > 1):
        is_accelerated = isinstance(call, Call) and call.cost and call.cost.variant.unit != "vector"
        for row in busy if is_accelerated else busy[:1]:
            site.select_rows(row)[...] = site.select_rows(durations.ravel())
        return
    model = create_cost_model(*call.cost[:2], platform)
    indices = (call.condition, call.is_last, call.cost.nonzero_count, *[n for _, n in call.bounds])
    cycles = compute_core_costs(model, call.cost, *Evaluator().evaluate_all(indices)).cycles
    for row, core_cycles in zip(busy, cycles):
        site.select_rows(row)[...] = core_cycles
