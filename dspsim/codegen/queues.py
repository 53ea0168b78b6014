"""Build a queue from commands in loops, and derive counter values from their positions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from dspsim.ir.commands import lay_out_queue
from dspsim.ir.expression import Index, Variable, flatten_loops, is_at_least
from dspsim.ir.program import (
    Command,
    CounterValue,
    Fill,
    Instruction,
    Loop,
    Queue,
    QueueRole,
    Wait,
)


@dataclass(eq=False, slots=True)
class PlacedCommand:
    """A command in its loops. Counter values are available once its queue is laid out."""

    queue: QueueBuilder
    loops: tuple[Variable, ...]
    command: Command
    fills: Sequence[Fill] = ()
    waits: list[Wait] = field(default_factory=list)
    offset: int = 0

    def get_count(self, level: int) -> Index:
        """The counter's value once this command is done with this iteration of ``level`` loops."""
        strides, count = self.queue.strides, self.offset + 1
        for loop in self.loops[level:]:
            count += strides[loop] * (loop.trip_count - 1)
        value: Index = count
        for loop in self.loops[:level]:
            value = loop * strides[loop] + value
        return value

    def get_count_at(self, loops: Sequence[Variable], iteration: Index) -> Index:
        """The same for an iteration of ``loops``, which are some of its own, flattened.

        A negative ``iteration`` gives a value that is not positive.
        """
        strides, count = self.queue.strides, self.offset + 1
        runs: list[tuple[int, int]] = []  # the stride and trip count of evenly spaced iterations
        for loop in reversed(self.loops):
            if loop not in loops:
                count += strides[loop] * (loop.trip_count - 1)
            elif runs and strides[loop] == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0], runs[-1][1] * loop.trip_count)
            else:
                runs.append((strides[loop], loop.trip_count))
        value: Index = count
        quotient = iteration
        for stride, trip_count in runs[:-1]:
            value = quotient % trip_count * stride + value
            quotient = quotient // trip_count
        if runs:
            value = quotient * runs[-1][0] + value
        is_first_loop = self.queue.commands[0].loops[:1] == self.loops[:1]
        return value if is_first_loop and runs else value * is_at_least(iteration, 0)


@dataclass(eq=False, slots=True)
class QueueBuilder:
    index: int
    role: QueueRole
    group_index: int
    first_lane: int
    instance: Variable
    engine: str | None = None
    entry_waits: list[Wait] = field(default_factory=list)
    commands: list[PlacedCommand] = field(default_factory=list)
    strides: dict[Variable, int] = field(default_factory=dict)
    length: int = 0

    def add_command(
        self, loops: tuple[Variable, ...], command: Command, fills: Sequence[Fill] = ()
    ) -> PlacedCommand:
        self.commands.append(PlacedCommand(self, loops, command, fills))
        return self.commands[-1]

    def lay_out(self) -> None:
        offsets, self.strides, self.length = lay_out_queue(
            [command.loops for command in self.commands]
        )
        for placed, offset in zip(self.commands, offsets):
            placed.offset = offset

    @property
    def completion(self) -> CounterValue:
        return CounterValue(self.index, self.length)

    def build_queue(self) -> Queue:
        return Queue(
            self.role,
            self.group_index,
            self.first_lane,
            self.instance,
            tuple(self.entry_waits),
            _nest_commands(self.commands, 0),
            self.engine,
        )


def _nest_commands(commands: Sequence[PlacedCommand], level: int) -> tuple[Instruction, ...]:
    body: list[Instruction] = []
    for loop, members in groupby(commands, lambda each: each.loops[level : level + 1]):
        if loop:
            body.append(Loop(loop[0], _nest_commands(list(members), level + 1)))
        else:
            for placed in members:
                body += (*placed.waits, *placed.fills, placed.command)
    return tuple(body)


class CircularBuffer:
    """``depth`` slots, which hold the tiles of successive iterations of ``loops`` in turn."""

    __slots__ = ("address", "depth", "loops", "version", "version_count")

    def __init__(
        self, address: Index, slot_bytes: int, depth: int, loops: tuple[Variable, ...]
    ) -> None:
        self.loops, self.depth = loops, depth
        self.version = flatten_loops(loops)
        self.version_count = 1
        for loop in loops:
            self.version_count *= loop.trip_count
        self.address = self.version % depth * slot_bytes + address

    def order_accesses(
        self, writer: PlacedCommand, reader: PlacedCommand, is_last_reader: bool = True
    ) -> None:
        """The reader waits for each tile, and the writer waits until a slot has been read."""
        instance = writer.queue.instance
        reader.waits.append(Wait(writer.queue.index, writer.get_count(len(self.loops)), instance))
        if is_last_reader and self.version_count > self.depth:
            count = reader.get_count_at(self.loops, self.version - self.depth)
            writer.waits.append(Wait(reader.queue.index, count, instance))
