"""Translate each queue of a program to a C function."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from dspsim.firmware.commands import CommandTranslator
from dspsim.firmware.printer import Block, FunctionPrinter, Statement
from dspsim.firmware.simplifier import Simplifier
from dspsim.firmware.syntax import Definitions, escape_comment, make_identifier
from dspsim.ir.expression import Index
from dspsim.ir.program import Call, Command, Copy, Fill, Instruction, Loop, Program, Queue, Wait

_ROLE_ORDER = ("compute", "fetch", "store", "inbound", "outbound", "prefetch", "control")
"""The order in which a core resumes its lanes."""
_GLOBAL_ROLES = ("prefetch", "control")
"""Their lanes belong to no compute unit, so core 0 runs them."""


class QueueEntry(NamedTuple):
    name: str
    first_counter: int
    command_count: int
    """The number of commands of each instance."""
    queue: Queue


def _count_commands(body: Sequence[Instruction]) -> int:
    return sum(
        instruction.variable.trip_count * _count_commands(instruction.body)
        if isinstance(instruction, Loop)
        else not isinstance(instruction, Wait | Fill)
        for instruction in body
    )


def _iterate_instructions(body: Sequence[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop):
            yield from _iterate_instructions(instruction.body)


class ProgramTranslator:
    def __init__(self, program: Program) -> None:
        self._program, self._definitions = program, Definitions()
        self.commands = CommandTranslator(self._definitions)
        self.layer_names = list(dict.fromkeys(entry.name for entry in program.source_map))
        self._layer_indices = {name: index for index, name in enumerate(self.layer_names)}
        self._group_layers: dict[int, dict[str, None]] = {}
        for source in program.source_map:
            self._group_layers.setdefault(source.group_index, {})[source.name] = None
        self.entries: list[QueueEntry] = []
        self.counter_count = 0
        names: set[str] = set()
        for index, queue in enumerate(program.queues):
            layer = make_identifier(next(iter(self._group_layers.get(queue.group_index, [""]))))
            name = "_".join(filter(None, (f"g{queue.group_index}", layer, queue.role)))
            name = "launch" if queue.group_index < 0 else name
            names.add(name := f"{name}_{index}" if name in names else name)
            command_count = _count_commands(queue.body)
            self.entries.append(QueueEntry(name, self.counter_count, command_count, queue))
            self.counter_count += queue.instance_count

    def list_lanes(self) -> list[tuple[int, str, int]]:
        """Return the core, the role and the index of each lane."""
        lanes = {
            (0 if queue.role in _GLOBAL_ROLES else index, queue.role, index)
            for queue in self._program.queues
            for index in range(queue.first_lane, queue.first_lane + queue.instance_count)
        }
        return sorted(lanes, key=lambda lane: (lane[0], _ROLE_ORDER.index(lane[1]), lane[2]))

    def translate_program(self) -> list[str]:
        """Return the file-scope definitions, fusion group by fusion group."""
        sections = []
        for group_index, members in groupby(self.entries, lambda entry: entry.queue.group_index):
            entries = list(members)
            self.commands.simplifier = Simplifier()
            hints = list(_iterate_name_hints([entry.queue for entry in entries]))
            functions = [self._format_function(entry, hints) for entry in entries]
            if group_index >= 0:
                names = map(escape_comment, self._group_layers[group_index])
                sections.append(f"/* ---- Group {group_index}: {', '.join(names)} ---- */")
            sections += [*self._definitions.take_pending(), *functions]
        return sections

    def _format_function(self, entry: QueueEntry, hints: Sequence[tuple[Index, str]]) -> str:
        queue = entry.queue
        is_coroutine = queue.role != "compute"
        statements = list(self._translate_waits(queue.entry_waits, is_coroutine))
        if is_coroutine and statements:
            statements = [Block(t"if (lane->issued_count == 0)", statements)]
        statements += self._translate_body(queue.body, is_coroutine, ())
        printer = FunctionPrinter(self.commands.simplifier, self._definitions, hints)
        lines = printer.format_body(statements, make_identifier(queue.instance.name))
        return "\n".join([f"static void run_{entry.name}(Lane *lane) {{", *lines, "}"])

    def _is_implied(self, wait: Wait, other: Wait) -> bool:
        """Whether ``other`` is for the same counters, and never for a lower value."""
        simplifier = self.commands.simplifier
        return (
            wait.queue == other.queue
            and simplifier.simplify_index(wait.first_instance - other.first_instance) == 0
            and simplifier.simplify_index(wait.instance_count - other.instance_count) == 0
            and simplifier.find_maximum(wait.value - other.value) <= 0
        )

    def _translate_waits(self, waits: Sequence[Wait], is_coroutine: bool) -> Iterator[Statement]:
        simplifier = self.commands.simplifier
        required: list[Wait] = []
        for wait in waits:
            has_effect = min(map(simplifier.find_maximum, (wait.value, wait.instance_count))) > 0
            if has_effect and not any(self._is_implied(wait, other) for other in required):
                required = [*(each for each in required if not self._is_implied(each, wait)), wait]
        function = "AWAIT_COUNTERS(" if is_coroutine else "wait_for_counters(lane, "
        for wait in required:
            counter = t"{self.entries[wait.queue].name.upper()}"
            if simplifier.simplify_index(wait.first_instance) != 0:
                counter += t" + {wait.first_instance}"
            yield t"{function}{counter}, {wait.instance_count}, {wait.value});"

    def _translate_body(
        self, body: Sequence[Instruction], is_coroutine: bool, loop_names: tuple[str, ...]
    ) -> Iterator[Statement]:
        waits: list[Wait] = []
        actions: list[Statement] = []
        for instruction in body:
            if isinstance(instruction, Loop):
                yield self._translate_loop(instruction, is_coroutine, loop_names)
            elif isinstance(instruction, Wait):
                waits.append(instruction)
            else:
                actions += self.commands.translate_command(instruction)
                if not isinstance(instruction, Fill):
                    statements = [*self._translate_waits(waits, is_coroutine), *actions]
                    yield self._complete_command(instruction, statements, is_coroutine)
                    waits, actions = [], []

    def _complete_command(
        self, command: Command, statements: Sequence[Statement], is_coroutine: bool
    ) -> Block:
        comment: list[Statement] = []
        source = (
            self._program.source_map[command.source_index] if command.source_index >= 0 else None
        )
        if source:
            action = command.kind if isinstance(command, Copy) else type(command).__name__.lower()
            layer = escape_comment(f"{source.name} ({source.step})" if source.step else source.name)
            comment = [t"/* {layer}: {action.replace('delay', 'barrier')} */"]
        if is_coroutine:
            body = [*comment, *statements, t"end_command(lane);"]
            return Block(t"if (begin_command(lane))", body)
        assert source is not None
        layer_index = self._layer_indices[source.name]
        return Block(None, [*comment, *statements, t"finish_computation(lane, {layer_index});"])

    def _translate_loop(self, loop: Loop, is_coroutine: bool, names: tuple[str, ...]) -> Block:
        name, trip_count = f"{make_identifier(loop.variable.name)}_tile", loop.variable.trip_count
        name = f"{name}{len(names)}" if name in names else name
        first = f"resume_loop(lane, {trip_count}, {_count_commands(loop.body)})"
        header = t"for (index_t {name} = {first if is_coroutine else 0}; "
        body = list(self._translate_body(loop.body, is_coroutine, (*names, name)))
        return Block(header + t"{name} < {trip_count}; {name}++)", body, name)


def _iterate_name_hints(queues: Sequence[Queue]) -> Iterator[tuple[Index, str]]:
    """Name the bounds of each call after their loop dimensions."""
    for queue in queues:
        for instruction in _iterate_instructions(queue.body):
            if isinstance(instruction, Call) and instruction.cost:
                for dim, bounds in zip(instruction.cost.workload.dims, instruction.bounds):
                    yield bounds.start, f"{make_identifier(dim.name)}_start"
                    yield bounds.extent, f"{make_identifier(dim.name)}_extent"
