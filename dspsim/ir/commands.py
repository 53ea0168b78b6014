"""A program's loops expanded to columns, with a row for each execution of a command."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspsim.errors import InputError
from dspsim.ir.arithmetic import Numeric
from dspsim.ir.expression import Evaluator, Variable
from dspsim.ir.graph import Array, Shape
from dspsim.ir.program import Command, Fill, Instruction, Loop, Program, Wait

MAX_COMMAND_COUNT = 200_000_000
"""The trace takes about 50 bytes for each command."""
LAUNCH = 0
"""The identifier of the first command. A dependency on it stands for no dependency."""


class QueueLayout(NamedTuple):
    """The positions of a queue's commands in the order of execution."""

    offsets: list[int]
    """The position of each command in its first iteration."""
    strides: dict[Variable, int]
    """The number of commands in one iteration of each loop."""
    length: int


def lay_out_queue(loop_paths: Sequence[tuple[Variable, ...]]) -> QueueLayout:
    """``loop_paths`` has the enclosing loops of each command, from the outermost in."""
    strides: dict[Variable, int] = {}
    offsets, position = [], 0
    for path, following in zip(loop_paths, [*loop_paths[1:], ()]):
        count = 1
        for loop in reversed(path):
            strides[loop] = strides.get(loop, 0) + count
            count *= loop.trip_count
        offsets.append(position)
        position += 1
        for loop in path:
            if loop not in following:
                position += strides[loop] * (loop.trip_count - 1)
    return QueueLayout(offsets, strides, position)


class CommandSite(NamedTuple):
    """A command in the program's text, which is executed once for each element of ``shape``."""

    queue: int
    command: Command
    waits: tuple[Wait, ...]
    fills: tuple[Fill, ...]
    loops: tuple[Variable, ...]
    first_id: int
    shape: Shape
    """In the axis order of ``Evaluator``: inner loops, outer loops, and then the instances."""
    id_strides: Shape

    def select_rows(self, column: Array) -> Array:
        """This command's rows of a column, as a view of ``shape``."""
        size = column.itemsize
        strides = [stride * size for stride in self.id_strides]
        return np.ndarray(self.shape, column.dtype, column, self.first_id * size, strides)


class EntryWait(NamedTuple):
    """For each instance, the range of commands that it waits for before its first."""

    first_ids: list[int]
    counts: list[int]
    is_remote: list[int]


class QueueRows(NamedTuple):
    """Position ``p`` of instance ``i`` has the identifier ``first_id + p * instance_count + i``."""

    first_id: int
    stop_id: int
    instance_count: int
    sites: range
    column_spans: list[int]
    """For each column of ``dependencies`` in use, the number of commands that an entry names."""
    entry_waits: list[EntryWait]

    @property
    def length(self) -> int:
        """The number of commands of each instance."""
        return (self.stop_id - self.first_id) // self.instance_count


class CommandTable:
    """Every execution of a command has an identifier, which indexes the columns."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.sites: list[CommandSite] = []
        self.queues: list[QueueRows] = []
        self.command_count = 0
        wait_columns = [self._add_queue(index) for index in range(len(program.queues))]
        if self.command_count > MAX_COMMAND_COUNT:
            raise InputError(
                f"the program executes {self.command_count:,} commands, over the limit of "
                f"{MAX_COMMAND_COUNT:,}; raise platform.local.size, or use a smaller input"
            )
        self.site_indices = np.empty(self.command_count, np.int32)
        column_count = max(len(rows.column_spans) for rows in self.queues)
        self.dependencies = np.zeros((column_count, self.command_count), np.int32)
        """The commands that must finish first, besides the previous one of the instance."""
        evaluator, group_index = Evaluator(), -1
        for queue, rows, columns in zip(program.queues, self.queues, wait_columns):
            if queue.group_index != group_index:
                evaluator, group_index = Evaluator(), queue.group_index
            for wait in queue.entry_waits:
                values = (
                    self._find_first_awaited(wait, evaluator),
                    *evaluator.evaluate_all((wait.instance_count, wait.is_remote)),
                )
                rows.entry_waits.append(
                    EntryWait(*[_list_instances(value, rows.instance_count) for value in values])
                )
            for site_index, site_columns in zip(rows.sites, columns):
                site = self.sites[site_index]
                site.select_rows(self.site_indices)[...] = site_index
                for wait, column in zip(site.waits, site_columns):
                    site.select_rows(self.dependencies[column])[...] = self._find_first_awaited(
                        wait, evaluator
                    )

    def _add_queue(self, index: int) -> list[list[int]]:
        """Append the queue's sites. Returns the column of each wait of each site."""
        queue = self.program.queues[index]
        commands = list(_iterate_commands(queue.body, ()))
        layout = lay_out_queue([loops for _, _, _, loops in commands])
        count, first_id, first_site = queue.instance_count, self.command_count, len(self.sites)
        spans: list[int] = []
        wait_columns = []
        for (command, waits, fills, loops), offset in zip(commands, layout.offsets):
            shape = (*[loop.trip_count for loop in reversed(loops)], count)
            strides = (*[layout.strides[loop] * count for loop in reversed(loops)], 1)
            site_id = first_id + offset * count
            self.sites.append(
                CommandSite(index, command, waits, fills, loops, site_id, shape, strides)
            )
            wait_columns.append(_assign_columns(waits, spans))
        self.command_count += layout.length * count
        sites = range(first_site, len(self.sites))
        self.queues.append(QueueRows(first_id, self.command_count, count, sites, spans, []))
        return wait_columns

    def _find_first_awaited(self, wait: Wait, evaluator: Evaluator) -> Numeric:
        """The first of the commands that a wait is for."""
        rows, value = self.queues[wait.queue], evaluator.evaluate_index(wait.value)
        first = evaluator.evaluate_index(wait.first_instance) + (
            rows.first_id - rows.instance_count
        )
        # The terms are combined last, since only their sum varies along every axis.
        if type(value) is int or value.min() > 0:
            ids = value * rows.instance_count + first
            return ids if type(value) is not int or value > 0 else LAUNCH
        return (value * rows.instance_count + first) * (value > 0)

    def list_predecessors(self, command: int) -> list[int]:
        """All the commands that must finish before this one starts."""
        index = self.sites[self.site_indices.data[command]].queue
        first_id, _, count, _, spans, entry_waits = self.queues[index]
        predecessors: list[int] = []
        for column, span in enumerate(spans):
            if (first := self.dependencies.data[column, command]) != LAUNCH:
                predecessors += range(first, first + span)
        if (instance := command - first_id) >= count:
            return [*predecessors, command - count]
        for first_ids, counts, _ in entry_waits:
            first = first_ids[instance]
            predecessors += range(
                first, first + min(counts[instance], 1 if first == LAUNCH else counts[instance])
            )
        return predecessors + self.lane_predecessors[index][instance]

    @cached_property
    def lane_predecessors(self) -> list[list[list[int]]]:
        """By queue and instance, the last command of the lane's previous queue, if there is one."""
        latest: dict[tuple[str, int], list[int]] = {}
        commands = []
        for queue, rows in zip(self.program.queues, self.queues):
            lanes = [(queue.role, queue.first_lane + i) for i in range(rows.instance_count)]
            commands.append([latest.get(lane, []) for lane in lanes])
            latest |= {lane: [i] for i, lane in enumerate(lanes, rows.stop_id - len(lanes))}
        return commands

    def list_iterations(self) -> Array:
        """For each command, the index of its iteration in the flattened ``shape`` of its site."""
        iterations = np.empty(self.command_count, np.int64)
        for site in self.sites:
            rows = site.select_rows(iterations)
            rows[...] = np.arange(rows.size).reshape(site.shape)
        return iterations


def _iterate_commands(
    body: Sequence[Instruction], loops: tuple[Variable, ...]
) -> Iterator[tuple[Command, tuple[Wait, ...], tuple[Fill, ...], tuple[Variable, ...]]]:
    waits: tuple[Wait, ...] = ()
    fills: tuple[Fill, ...] = ()
    for instruction in body:
        if isinstance(instruction, Wait):
            waits += (instruction,)
        elif isinstance(instruction, Fill):
            fills += (instruction,)
        elif isinstance(instruction, Loop):
            assert not (waits or fills), "a Wait or Fill precedes a Loop"
            yield from _iterate_commands(instruction.body, (*loops, instruction.variable))
        else:
            yield instruction, waits, fills, loops
            waits = fills = ()


def _assign_columns(waits: Sequence[Wait], spans: list[int]) -> list[int]:
    """Give each wait its own column of its span, extending ``spans`` if there is none."""
    columns: list[int] = []
    for wait in waits:
        assert isinstance(wait.instance_count, int)
        for column, span in enumerate(spans):
            if span == wait.instance_count and column not in columns:
                break
        else:
            column = len(spans)
            spans.append(wait.instance_count)
        columns.append(column)
    return columns


def _list_instances(values: Numeric, instance_count: int) -> list[int]:
    if type(values) is int:
        return [values] * instance_count
    listed: list[int] = values.tolist()
    return listed
