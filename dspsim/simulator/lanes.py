"""A SimPy process for each lane of queues, which yields only when it must wait."""

import math
from collections.abc import Callable, Generator

import numpy as np
from simpy import Environment, Event

from dspsim.ir.commands import LAUNCH, CommandTable, EntryWait
from dspsim.ir.graph import Array

TIME_ORIGIN = 2.0**36
"""The clock starts here, so that all times are rounded alike and a period repeats exactly."""
PENDING = math.inf
"""The end time of a command that has not been reached."""


class Signal(Event):
    """The event that a lane waits on. It is reused, and resumes the lane without the event heap."""

    def __init__(self, env: Environment, lane: int) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        self.lane = lane


class LaneStates:
    """The state of all lanes, in columns that are indexed by lane or by command."""

    def __init__(
        self, env: Environment, table: CommandTable, cycles: Array, wait_cycles: float
    ) -> None:
        self.table, self._wait_cycles = table, wait_cycles
        self.start = np.full(table.command_count, PENDING)
        self.end = np.full(table.command_count, PENDING)
        # Memory views give Python numbers, at half the cost of indexing an array.
        self.start_view = self.start.data.cast("B").cast("d")
        self.end_view = self.end.data.cast("B").cast("d")
        self.cycles_view = cycles.data.cast("B").cast("d")
        columns = [column.data for column in table.dependencies]
        self._columns = [
            (
                [column for column, span in zip(columns, rows.column_spans) if span == 1],
                [each for each in zip(columns, rows.column_spans) if each[1] > 1],
            )
            for rows in table.queues
        ]
        """By queue, the dependencies on single commands, and those on ranges with their spans."""
        self.entry_times = [[0.0] * rows.instance_count for rows in table.queues]
        by_lane: dict[tuple[int, str], list[tuple[int, int]]] = {}
        for index, queue in enumerate(table.program.queues):
            for instance in range(queue.instance_count):
                key = (queue.first_lane + instance, queue.role)
                by_lane.setdefault(key, []).append((index, instance))
        self.segments = [by_lane[key] for key in sorted(by_lane)]
        """By lane, the queues that it runs and its instance in each."""
        self.cursors = [-1] * len(by_lane)
        """By lane, the command that is in progress or waiting, or the one after its last."""
        self.current_queues = [-1] * len(by_lane)
        self.signals = [Signal(env, lane) for lane in range(len(by_lane))]
        self.waiters: dict[int, list[Signal]] = {}
        self.ready: list[Signal] = []
        self._latest: dict[tuple[int, int], int] = {}

    def find_latest(self, first_id: int, count: int) -> int:
        """Of consecutive commands, the one that ends last, or one that is pending."""
        if count == 1 or first_id == LAUNCH:
            return first_id
        known = self._latest.get((first_id, count))
        if known is not None and (known < 0 or self.end_view[known] == PENDING):
            return abs(known)
        # The last instance tends to finish last, so that few lanes are resumed twice.
        ends = self.end_view[first_id : first_id + count].tolist()[::-1]
        end = max(ends)
        latest = first_id + count - 1 - ends.index(end)
        self._latest[first_id, count] = latest if end == PENDING else -latest
        return latest

    def _wait_for_entry(
        self, waits: list[EntryWait], instance: int, time: float, signal: Signal
    ) -> Generator[Event, None, float]:
        end = self.end_view
        for first_ids, counts, is_remote in waits:
            if (count := counts[instance]) > 0:
                first_id = first_ids[instance]
                latest = first_id if count == 1 else self.find_latest(first_id, count)
                while end[latest] == PENDING:
                    self.waiters.setdefault(latest, []).append(signal)
                    yield signal
                    latest = self.find_latest(first_id, count)
                visible = end[latest] + self._wait_cycles * (is_remote[instance] > 0)
                if visible > time:
                    time = visible
        return time

    def run_lane(
        self, lane: int, submit: Callable[[int, int, float], None] | None
    ) -> Generator[Event]:
        """A lane with ``submit`` passes its commands to a DMA engine, and is resumed at their end.

        Any other runs ahead of the clock: a command's end is known once its start is.
        """
        start, end, cycles = self.start_view, self.end_view, self.cycles_view
        cursors, waiters, ready, signal = self.cursors, self.waiters, self.ready, self.signals[lane]
        time = TIME_ORIGIN
        for queue, instance in self.segments[lane]:
            first_id, stop_id, step, _, _, entry_waits = self.table.queues[queue]
            self.current_queues[lane] = -1
            if entry_waits:
                time = yield from self._wait_for_entry(entry_waits, instance, time, signal)
            self.entry_times[queue][instance] = time - TIME_ORIGIN
            self.current_queues[lane] = queue
            singles, ranges = self._columns[queue]
            command = first_id + instance
            while command < stop_id:
                blocker = -1
                for column in singles:
                    other_end = end[column[command]]
                    if other_end > time:
                        if other_end == PENDING:
                            blocker = column[command]
                        else:
                            time = other_end
                for column, span in ranges:
                    latest = self.find_latest(column[command], span)
                    if end[latest] == PENDING:
                        blocker = latest
                    elif end[latest] > time:
                        time = end[latest]
                if blocker >= 0:
                    cursors[lane] = command
                    if blocker in waiters:
                        waiters[blocker].append(signal)
                    else:
                        waiters[blocker] = [signal]
                    yield signal
                    if cursors[lane] != command:  # after fast-forwarding
                        command = cursors[lane]
                        time = end[command - step]
                elif submit:
                    cursors[lane] = command
                    submit(lane, command, time)
                    yield signal
                    time = end[cursors[lane]]
                    command = cursors[lane] + step
                else:
                    start[command] = time
                    end[command] = time = time + cycles[command]
                    if command in waiters:
                        ready.extend(waiters.pop(command))
                    command += step
            cursors[lane] = command
        self.current_queues[lane] = -1
