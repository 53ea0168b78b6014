"""Run a program's bytecode on threads. Each command runs on demand, after its predecessors."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dspsim.interpreter.assembler import Assembler
from dspsim.ir.commands import LAUNCH, CommandTable
from dspsim.ir.graph import Array
from dspsim.kernels.command_loop import (
    BLOCKED,
    CONSTANT,
    FINISHED,
    Dependencies,
    run_commands,
)

_BLOCKED_SLEEP_SECONDS = 50e-6


def list_dependencies(table: CommandTable) -> Dependencies:
    first_commands: list[int] = []
    counts: list[int] = []
    queues, column_count = [], len(table.dependencies)
    for queue, rows, lanes in zip(table.program.queues, table.queues, table.lane_predecessors):
        start = len(first_commands)
        for wait in rows.entry_waits:
            first_commands += wait.first_ids
            counts += wait.counts
        first_commands += [lane[0] if lane else LAUNCH for lane in lanes]
        counts += map(len, lanes)
        spans = rows.column_spans + [0] * (column_count - len(rows.column_spans))
        header = (rows.first_id, rows.instance_count, queue.first_lane, start, len(first_commands))
        queues.append((*header, *spans))
    entries = np.array((first_commands, counts), np.int64)
    np.minimum(entries[1], 1, out=entries[1], where=entries[0] == LAUNCH)
    level_count = max(len(site.id_strides) for site in table.sites)
    sites = [
        (site.queue, site.first_id, *site.id_strides[::-1])
        + (0,) * (level_count - len(site.id_strides))
        for site in table.sites
    ]
    return Dependencies(
        table.site_indices,
        table.dependencies,
        np.array(sites, np.int64),
        np.array(queues, np.int64),
        entries,
        np.zeros(table.command_count, np.uint8),
    )


def partition_calls(table: CommandTable, thread_count: int) -> list[Array]:
    """Give each thread the compute commands of some units, whose tiles then stay in its cache."""
    parts: list[list[Array]] = [[] for _ in range(thread_count)]
    for queue, rows in zip(table.program.queues, table.queues):
        if queue.role == "compute":
            commands = np.arange(rows.first_id, rows.stop_id).reshape(-1, rows.instance_count)
            for thread, part in enumerate(parts[: rows.instance_count]):
                part.append(commands[:, thread::thread_count].ravel())
    return [np.concatenate(part) for part in parts if part]


def list_last_commands(table: CommandTable) -> Array:
    """The last command of each instance of each queue, which together wait for all others."""
    ranges = (range(rows.stop_id - rows.instance_count, rows.stop_id) for rows in table.queues)
    return np.fromiter(itertools.chain.from_iterable(ranges), np.int64)


class CommandRunner:
    def __init__(
        self,
        table: CommandTable,
        assembler: Assembler,
        memories: Array,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self._graph, self._code = list_dependencies(table), assembler.link_bytecode(memories)
        self._python_steps, self._progress = assembler.python_steps, progress
        self._has_failed = False

    def run_parallel(self, parts: Sequence[Array]) -> None:
        """Run the commands of the first part on this thread, and each other part on its own."""
        with ThreadPoolExecutor(max(1, len(parts) - 1)) as pool:
            others = [pool.submit(self.run_commands, part, False) for part in parts[1:]]
            for part in parts[:1]:
                self.run_commands(part)
            for other in others:
                other.result()

    def run_commands(self, targets: Array, reports_progress: bool = True) -> None:
        """Run ``targets`` in order, and first whatever they wait for."""
        code, graph = self._code, self._graph
        cursor, stack = np.array([0, 0, -1, 0]), np.empty(len(graph.states), np.int32)
        registers = np.where(code.nodes[:, 0] == CONSTANT, code.nodes[:, 1], 0)
        arguments = np.empty(np.diff(code.sites[:, 0]).max(), np.int64)
        state = (code, graph, targets, cursor, stack, registers, arguments)
        try:
            with np.errstate(all="ignore"):
                while not self._has_failed and (status := run_commands(*state)) != FINISHED:
                    if status >= 0:
                        step, argument_range = self._python_steps[status]
                        step(arguments[argument_range].tolist(), cursor.item(3))
                    elif status == BLOCKED:
                        time.sleep(_BLOCKED_SLEEP_SECONDS)
                    if self._progress and reports_progress:
                        self._progress(cursor.item(0) / len(targets))
        except BaseException:
            # After an error or Ctrl-C, the other threads must stop.
            self._has_failed = True
            raise
