"""Skip the iterations of a loop in which the whole machine repeats an earlier period.

At the start of an iteration, the machine's state is recorded relative to the clock. If it equals
an earlier state, and the costs and dependencies of the following commands repeat those of the
period in between, then their times repeat too, and are copied.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dspsim.ir.commands import LAUNCH, CommandSite
from dspsim.ir.graph import Array
from dspsim.simulator.interconnect import Interconnect
from dspsim.simulator.lanes import LaneStates

_MIN_COMMAND_COUNT = 100
_MIN_TRIP_COUNT = 5
"""Loops with fewer iterations, or with fewer commands in all of them, are simulated."""
_ATTEMPT_COUNT = 8
_RETRY_INTERVAL = 48
"""After that many states without a skip, as many are recorded only once in this many iterations."""


class _Snapshot(NamedTuple):
    iteration: int
    time: float
    cursors: list[int]


class FastForwarder:
    """Watches the loops of one compute queue after another."""

    def __init__(
        self, lanes: LaneStates, interconnect: Interconnect, columns: Sequence[Array]
    ) -> None:
        """``columns`` are all the costs of the commands."""
        self._lanes, self._interconnect, self._columns = lanes, interconnect, columns
        self._table = table = lanes.table
        self._site_queues = np.array([site.queue for site in table.sites])
        self._failure_counts: list[int] = []
        self.skipped_count = 0
        self._checkpoints = self._watch_queues()
        interconnect.on_checkpoint = self._advance_checkpoint
        self._advance_checkpoint()

    def _advance_checkpoint(self) -> None:
        interconnect, cursors = self._interconnect, self._lanes.cursors
        interconnect.checkpoint = next(self._checkpoints, math.inf)
        while cursors[interconnect.watched_lane] >= interconnect.checkpoint:
            interconnect.checkpoint = next(self._checkpoints, math.inf)

    def _watch_queues(self) -> Iterator[float]:
        table, lanes = self._table, self._lanes
        first_lanes = {
            queue: lane
            for lane, segments in enumerate(lanes.segments)
            for queue, instance in segments
            if instance == 0
        }
        for index, (queue, rows) in enumerate(zip(table.program.queues, table.queues)):
            if queue.role == "compute" and rows.stop_id - rows.first_id >= _MIN_COMMAND_COUNT:
                site = table.sites[rows.sites[-1]]
                self._interconnect.watched_lane = first_lanes[index]
                self._failure_counts = [0] * len(site.loops)
                yield from self._watch_loop(site, 0, site.first_id)

    def _watch_loop(self, site: CommandSite, level: int, first_id: int) -> Iterator[float]:
        """Yield the identifiers at which to record a state, in this loop and those within it."""
        trip_counts, strides = site.shape[-2::-1][level:], site.id_strides[-2::-1][level:]
        is_watched = [
            count >= _MIN_TRIP_COUNT and count * stride >= _MIN_COMMAND_COUNT // 4
            for count, stride in zip(trip_counts, strides)
        ]
        if not any(is_watched):
            return
        failure_counts, iteration = self._failure_counts, 0
        snapshots: dict[Hashable, _Snapshot] = {}
        while iteration < trip_counts[0]:
            if is_watched[0] and 0 < iteration < trip_counts[0] - 1:
                failure_counts[level] += 1
                if failure_counts[level] % _RETRY_INTERVAL <= _ATTEMPT_COUNT:
                    yield first_id + iteration * strides[0]
                    state = self._record_state()
                    current = _Snapshot(
                        iteration, self._interconnect.now, self._lanes.cursors.copy()
                    )
                    earlier, snapshots[state] = snapshots.get(state), current
                    if earlier:
                        period = iteration - earlier.iteration
                        limit = (trip_counts[0] - 1 - iteration) // period
                        if count := self._skip_periods(earlier, current, limit):
                            iteration += count * period
                            failure_counts[level] = 0
                            snapshots.clear()
            if any(is_watched[1:]):
                yield from self._watch_loop(site, level + 1, first_id + iteration * strides[0])
            iteration += 1

    def _record_state(self) -> Hashable:
        lanes, interconnect, queues = self._lanes, self._interconnect, self._table.queues
        now, start, end = interconnect.now, lanes.start_view, lanes.end_view
        times = []
        for queue, command in zip(lanes.current_queues, lanes.cursors):
            if queue >= 0:
                first_id, _, step, *_ = queues[queue]
                times.append(start[command] - now)
                while (command := command - step) >= first_id and end[command] > now:
                    times.append(end[command] - now)
        flows = [
            tuple(sorted([(tag - served, lane) for tag, lane in flow]))
            for flow, served in zip(interconnect.flows, interconnect.served)
        ]
        timers = sorted([(time - now, lane) for time, lane in interconnect.timers])
        engines = [
            (time - now if time > now else 0, lane)
            for queue in interconnect.engine_queues
            for time, lane in queue
        ]
        return tuple(lanes.current_queues), (*times,), (*flows,), (*timers,), (*engines,)

    def _skip_periods(self, earlier: _Snapshot, current: _Snapshot, limit: int) -> int:
        """Advance by as many periods as provably repeat, up to ``limit``. Returns their number."""
        lanes, table = self._lanes, self._table
        advancing: dict[int, list[int]] = {}
        for lane, (before, after) in enumerate(zip(earlier.cursors, current.cursors)):
            if before != after:
                advancing.setdefault(lanes.current_queues[lane], []).append(lane)
        if not limit or not advancing or -1 in advancing:
            return 0
        shifts = np.zeros(len(table.queues), np.int64)
        for queue, members in advancing.items():
            distances = {current.cursors[lane] - earlier.cursors[lane] for lane in members}
            if len(distances) > 1 or len(members) < table.queues[queue].instance_count:
                return 0
            shifts[queue] = distances.pop()
        limit = self._limit_for_waiters(shifts, earlier, current, limit)
        for queue, members in advancing.items():
            first_id = min(earlier.cursors[lane] for lane in members)
            last_id = max(current.cursors[lane] for lane in members)
            limit = min(limit, (table.queues[queue].stop_id - 1 - last_id) // int(shifts[queue]))
            if limit > 0:
                limit = self._count_periods(queue, shifts, first_id, last_id, limit, earlier.time)
            if limit <= 0:
                return 0
        self._copy_times(advancing, shifts, earlier, current, limit)
        return limit

    def _get_queue(self, command: int) -> int:
        return int(self._site_queues[self._table.site_indices[command]])

    def _limit_for_waiters(
        self, shifts: Array, earlier: _Snapshot, current: _Snapshot, limit: int
    ) -> int:
        """A lane that did not advance must not be released within the skipped periods."""
        for command, signals in self._lanes.waiters.items():
            queue = self._get_queue(command)
            if shifts[queue] and any(
                earlier.cursors[signal.lane] == current.cursors[signal.lane] for signal in signals
            ):
                lane_cursors = zip(self._lanes.current_queues, current.cursors)
                last_id = max(cursor for index, cursor in lane_cursors if index == queue)
                limit = min(limit, (command - last_id) // int(shifts[queue]))
        return limit

    def _count_periods(
        self, queue: int, shifts: Array, first_id: int, last_id: int, limit: int, time: float
    ) -> int:
        """The periods after ``last_id`` in which a queue's commands repeat those before."""
        table, shift = self._table, int(shifts[queue])
        old = slice(first_id, last_id + (limit - 1) * shift + 1)
        new = slice(old.start + shift, old.stop + shift)
        differs = table.site_indices[old] != table.site_indices[new]
        for column in self._columns:
            differs |= column[old] != column[new]
        site_shifts = shifts[self._site_queues]
        for column, span in zip(table.dependencies, table.queues[queue].column_spans):
            expected = site_shifts[table.site_indices[column[old]]]
            is_different = column[new] - column[old] != expected
            if is_different.any():
                # Dependencies that were met before the first period have no effect.
                rows = np.flatnonzero(is_different)
                is_met = np.ones(len(rows), bool)
                for ids in (column[old][rows], column[new][rows]):
                    for offset in range(span):
                        is_met &= self._lanes.end[ids + offset * (ids != LAUNCH)] <= time
                differs[rows[~is_met]] = True
        if not differs.any():
            return limit
        return (new.start + int(differs.argmax()) - 1 - last_id) // shift

    def _copy_times(
        self,
        advancing: dict[int, list[int]],
        shifts: Array,
        earlier: _Snapshot,
        current: _Snapshot,
        count: int,
    ) -> None:
        lanes, interconnect = self._lanes, self._interconnect
        period = current.time - earlier.time
        delays = np.arange(1, count + 1).reshape(-1, 1, 1) * period
        for queue, members in advancing.items():
            shift, step = int(shifts[queue]), len(members)
            cursors = np.array([current.cursors[lane] for lane in members])
            lanes.start[cursors + count * shift] = lanes.start[cursors] + count * period
            sources = np.arange(-shift, 0, step)[:, None] + cursors
            if cursors.max() - cursors.min() < step == cursors[-1] - cursors[0] + 1:
                for column in (lanes.start, lanes.end):
                    targets = column[cursors[0] : cursors[0] + count * shift]
                    np.add(column[sources], delays, out=targets.reshape(count, *sources.shape))
            else:
                ids = np.arange(1, count + 1).reshape(-1, 1, 1) * shift + sources
                for column in (lanes.start, lanes.end):
                    column[ids] = column[sources] + delays
            self.skipped_count += count * shift
            for lane in members:
                lanes.cursors[lane] += count * shift
        waiters = list(lanes.waiters.items())
        lanes.waiters.clear()
        for command, signals in waiters:
            shift = int(shifts[self._get_queue(command)]) * count
            for signal in signals:
                has_moved = lanes.cursors[signal.lane] != current.cursors[signal.lane]
                lanes.waiters.setdefault(command + shift * has_moved, []).append(signal)
        interconnect.shift_times(count * period)
