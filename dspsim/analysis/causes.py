"""Attribute every cycle of every core to exactly one cause."""

from collections.abc import Container
from typing import Literal, NamedTuple, get_args

import numpy as np

from dspsim.ir.commands import LAUNCH
from dspsim.ir.graph import Array
from dspsim.ir.program import Command, Copy, Decode
from dspsim.ir.trace import Trace

CycleCategory = Literal[
    "compute", "decode", "weights", "inputs", "write_back", "other_cores", "launch"
]
CAUSES: tuple[CycleCategory, ...] = get_args(CycleCategory)
"""The categories of a core's cycles. Idle and synchronization time is ``other_cores``."""
COMPUTE, DECODE, WEIGHTS, INPUTS, WRITE_BACK, OTHER_CORES, LAUNCHING = range(len(CAUSES))

_TRANSFER_CAUSES = {"weights": WEIGHTS, "inputs": INPUTS, "outputs": WRITE_BACK}


def get_cause(command: Command) -> int:
    """The cause of a core's cycles while it runs the command, or waits for the transfer."""
    if type(command) is Copy:
        return _TRANSFER_CAUSES[command.kind]
    return DECODE if type(command) is Decode else COMPUTE


class Stalls(NamedTuple):
    """Intervals in which compute units wait for a transfer before a command."""

    command: Array
    cause: Array
    start: Array
    end: Array


class Gaps(NamedTuple):
    """A unit's time between groups: it waits for its last store, and is then idle."""

    unit: Array
    source_index: Array
    """The source index of the nest that it computed last, or -1."""
    start: Array
    stored: Array
    end: Array


class CoreActivity:
    """The time of the compute units outside their commands."""

    def __init__(
        self, trace: Trace, group_indices: Container[int] | None = None, units: range | None = None
    ) -> None:
        """For one frame of a stream, pass its groups and the ``units`` of its task."""
        self._trace, table = trace, trace.commands
        program = table.program
        self._units = units or range(program.architecture.unit.instance_count)
        self.site_causes = np.array([get_cause(site.command) for site in table.sites], np.int8)
        self.site_sources = np.array([site.command.source_index for site in table.sites], np.int32)
        self.group_starts = [float(trace.end[LAUNCH])]
        """When the first unit begins each group that computes, and then the end of the run."""
        self.group_sources: list[int] = []
        """The last nest of each such group."""
        by_group: dict[int, dict[str, int]] = {}
        for index, queue in enumerate(program.queues):
            if group_indices is None or queue.group_index in group_indices:
                by_group.setdefault(queue.group_index, {})[queue.role] = index
        self._groups = [queues for queues in by_group.values() if "compute" in queues]
        self.gaps = self._find_gaps()

    def _get_start_times(self, queues: dict[str, int]) -> list[float]:
        return self._trace.entry_times[queues.get("fetch", queues["compute"])]

    def _find_gaps(self) -> Gaps:
        trace, table = self._trace, self._trace.commands
        launched = self.group_starts[0]
        latest = [
            (unit, -1, launched, launched)
            for unit in range(table.program.architecture.unit.instance_count)
        ]
        gaps, ends = [], []
        for queues in self._groups:
            compute = table.queues[queues["compute"]]
            store = table.queues[queues.get("outbound", queues["store"])]
            first = table.program.queues[queues["compute"]].first_lane
            count = compute.instance_count
            start_times = self._get_start_times(queues)
            source = table.sites[compute.sites[-1]].command.source_index
            if self.group_sources:
                self.group_starts.append(max(self.group_starts[-1], min(start_times)))
            self.group_sources.append(source)
            gaps += latest[first : first + count]
            ends += start_times
            computed, stored = (
                trace.end[each.stop_id - count : each.stop_id].tolist() for each in (compute, store)
            )
            latest[first : first + count] = zip(
                range(first, first + count), [source] * count, computed, stored
            )
        self.group_starts.append(trace.cycles)
        latest = latest[self._units.start : self._units.stop]
        unit, sources, start, stored_times = np.array(gaps + latest).T
        end = np.array(ends + [trace.cycles] * len(latest))
        return Gaps(
            unit.astype(int), sources.astype(int), start, np.minimum(stored_times, end), end
        )

    def find_stalls(self) -> list[Stalls]:
        """For each column of dependencies, the waits that it adds to those of the earlier ones."""
        trace, table = self._trace, self._trace.commands
        ids, ready, column_count = [np.empty(0, np.int64)], [np.empty(0)], 0
        for queues in self._groups:
            first_id, stop_id, count, _, spans, _ = table.queues[queues["compute"]]
            ids.append(np.arange(first_id, stop_id))
            ready += (
                np.array(self._get_start_times(queues)),
                trace.end[first_id : stop_id - count],
            )
            column_count = max(column_count, len(spans))
        commands, clock = np.concatenate(ids), np.concatenate(ready)
        is_stalled = trace.start[commands] > clock
        commands, clock, stalls = commands[is_stalled], clock[is_stalled], []
        for column in table.dependencies[:column_count]:
            awaited = column[commands]
            end = np.maximum(clock, trace.end[awaited])
            stalls.append(
                Stalls(commands, self.site_causes[table.site_indices[awaited]], clock, end)
            )
            clock = end
        # What remains is the wait of a fused group's first command for its first fetch.
        causes = np.full(len(commands), INPUTS, np.int8)
        return [*stalls, Stalls(commands, causes, clock, trace.start[commands])]

    def sum_cycles(self) -> Array:
        """A row for each nest and a column for each cause: the cycles summed over all cores.

        A unit that is idle is counted with the group that started last.
        """
        trace, table = self._trace, self._trace.commands
        cycles = np.zeros((len(table.program.source_map), len(CAUSES)))
        if not self._groups:
            return cycles
        for commands, causes, start, end in self.find_stalls():
            cells = self.site_sources[table.site_indices[commands]] * len(CAUSES) + causes
            cycles += np.bincount(cells, end - start, cycles.size).reshape(cycles.shape)
        _, sources, start, stored, end = self.gaps
        cycles[:, WRITE_BACK] += np.bincount(np.maximum(sources, 0), stored - start, len(cycles))
        edges = np.array(self.group_starts)
        idle = _sum_excesses(edges, stored) - _sum_excesses(edges, end)
        cycles[self.group_sources, OTHER_CORES] += np.maximum(0, idle[1:] - idle[:-1])
        core_count = table.program.architecture.unit.core_count
        cycles *= core_count
        for site, totals, cause in zip(table.sites, trace.totals, self.site_causes.tolist()):
            if table.program.queues[site.queue].role == "compute":
                row = cycles[site.command.source_index]
                row[cause] += totals.busy_cycles
                if core_count > 1:
                    row[OTHER_CORES] += max(0, totals.cycles * core_count - totals.busy_cycles)
        return cycles


def _sum_excesses(limits: Array, times: Array) -> Array:
    """For each limit, the sum of the amounts by which it exceeds ``times``."""
    ordered = np.sort(times)
    counts = ordered.searchsorted(limits)
    excesses: Array = counts * limits - np.concatenate([[0], ordered.cumsum()])[counts]
    return excesses
