"""A program as text, for reading and debugging."""

from collections.abc import Iterator, Sequence

from dspsim.ir.expression import Index, Lookup, Operation, Variable
from dspsim.ir.program import (
    Call,
    Copy,
    Decode,
    Delay,
    Fill,
    Instruction,
    Loop,
    Move,
    Program,
    Region,
    Wait,
)

_INFIX = {
    "add": (" + ", 1),
    "subtract": (" - ", 1),
    "multiply": ("*", 2),
    "floor_divide": ("//", 2),
    "modulo": ("%", 2),
}


def format_index(index: Index, min_precedence: int = 0) -> str:
    match index:
        case Variable():
            return index.name if index.trip_count > 1 else "0"
        case Lookup():
            return f"{index.table.tolist()}[{format_index(index.index)}]"
        case Operation() if index.operator in _INFIX:
            symbol, precedence = _INFIX[index.operator]
            left = format_index(index.left, precedence)
            text = left + symbol + format_index(index.right, precedence + 1)
            return f"({text})" if precedence < min_precedence else text
        case Operation():
            return f"{index.operator}({format_index(index.left)}, {format_index(index.right)})"
    return str(index)


def _format_region(region: Region) -> str:
    shape = " x ".join(format_index(extent) for extent in region.shape if extent != 1)
    return f"{region.memory}[{format_index(region.address)}: {shape or 1}]"


def _format_instruction(program: Program, instruction: Instruction) -> str:
    match instruction:
        case Wait():
            role = program.queues[instruction.queue].role
            return f"wait {role}{instruction.queue} >= {format_index(instruction.value)}"
        case Copy() | Move() | Decode():
            source, target = _format_region(instruction.source), _format_region(instruction.target)
            return f"{type(instruction).__name__.lower()} {source} -> {target}"
        case Call():
            inputs = ", ".join(map(_format_region, instruction.inputs))
            return (
                f"call {instruction.kernel.name}({inputs}) -> {_format_region(instruction.output)}"
            )
        case Fill():
            return (
                f"fill the border of {_format_region(instruction.target)} with {instruction.value}"
            )
        case Delay():
            return f"delay {instruction.cycles:g}"
        case Loop():
            return f"for {instruction.variable.name} in range({instruction.variable.trip_count}):"


def _iterate_lines(program: Program, body: Sequence[Instruction], depth: int) -> Iterator[str]:
    for instruction in body:
        yield "  " * depth + _format_instruction(program, instruction)
        if isinstance(instruction, Loop):
            yield from _iterate_lines(program, instruction.body, depth + 1)


def format_program(program: Program) -> str:
    """Strides, conditions and the instances of waits are left out."""
    lines = []
    for index, queue in enumerate(program.queues):
        instances = f" x {queue.instance_count}" * (queue.instance_count > 1)
        lines.append(f"{queue.role}{index}{instances}:")
        lines += _iterate_lines(program, (*queue.entry_waits, *queue.body), 1)
    return "\n".join(lines)
