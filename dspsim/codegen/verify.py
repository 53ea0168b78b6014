"""Check a program's invariants, without simulating or executing it."""

import numpy as np

from dspsim.codegen.tiles import make_byte_region
from dspsim.ir.commands import CommandSite, CommandTable
from dspsim.ir.expression import Evaluator, Index
from dspsim.ir.program import Call, Copy, Decode, Move, Program, Region, Wait


class VerificationError(AssertionError):
    pass


def verify_program(program: Program) -> None:
    """Raise ``VerificationError`` if a region leaves its memory, or a wait cannot be met."""
    table = CommandTable(program)
    capacities = {
        memory.name: memory.parameters.usable_bytes for memory in program.architecture.memories
    }
    for name, size_bytes in program.memory_sizes.items():
        if size_bytes > capacities[name]:
            raise VerificationError(f"{size_bytes} bytes of {name} are used, of {capacities[name]}")
    for index, queue in enumerate(program.queues):
        sites = [table.sites[site] for site in table.queues[index].sites]
        for wait in (*queue.entry_waits, *[wait for site in sites for wait in site.waits]):
            _verify_wait(table, index, wait)
        for site in sites:
            _verify_site(program, site)


def _verify_wait(table: CommandTable, index: int, wait: Wait) -> None:
    queues, rows = table.program.queues, table.queues[wait.queue]
    if queues[wait.queue].group_index > queues[index].group_index:
        raise VerificationError(f"queue {index} waits for queue {wait.queue} of a later group")
    value, first, count = Evaluator().evaluate_all(wait[1:4])
    is_outside = (first < 0) | (first + count > rows.instance_count)
    is_beyond = value * rows.instance_count > rows.stop_id - rows.first_id
    if np.any((is_outside | is_beyond) & (value > 0) & (count > 0)):
        raise VerificationError(
            f"queue {index} waits for a count that queue {wait.queue} never reaches"
        )


def list_regions(site: CommandSite) -> list[tuple[Region, Index, bool]]:
    """The regions that a command touches, each with its condition and whether it is written."""
    command, regions = site.command, []
    if isinstance(command, Call):
        regions = [(each, False) for each in command.inputs] + [(command.output, True)]
        if command.accumulators:
            regions.append((command.accumulators, True))
        if command.sparse_input:
            index, size_bytes = command.sparse_input
            regions[index] = (make_byte_region(*command.inputs[index][:2], size_bytes), False)
    elif isinstance(command, Decode):
        target = make_byte_region(*command.target[:2], command.target_bytes)
        regions = [(command.tables, False), (command.source, False), (target, True)]
    elif isinstance(command, Copy | Move):
        regions = [(command.source, False), (command.target, True)]
    return [(region, command.condition, is_write) for region, is_write in regions]


def _verify_site(program: Program, site: CommandSite) -> None:
    command, queue, evaluator = site.command, program.queues[site.queue], Evaluator()
    if isinstance(command, Copy):
        ends = (command.source.memory, command.target.memory)
        routes = next(
            engine.routes
            for engine in program.architecture.dma_engines
            if engine.name == queue.engine
        )
        if ends not in routes and ends[::-1] not in routes:
            raise VerificationError(
                f"engine '{queue.engine}' has no route from {ends[0]} to {ends[1]}"
            )
    fills = [(fill.target, fill.condition, True) for fill in site.fills]
    for region, condition, _ in (*list_regions(site), *fills):
        is_active = evaluator.evaluate_index(condition) > 0
        low = evaluator.evaluate_index(region.address)
        high = low + region.dtype.itemsize
        for extent, stride in zip(
            *map(evaluator.evaluate_all, (region.shape, region.strides_bytes))
        ):
            is_active = is_active & (extent > 0)
            low = low + np.minimum(0, (extent - 1) * stride)
            high = high + np.maximum(0, (extent - 1) * stride)
        if np.any(is_active & ((low < 0) | (high > program.memory_sizes[region.memory]))):
            name = program.source_map[command.source_index].name
            raise VerificationError(
                f"a {type(command).__name__} of '{name}' leaves memory '{region.memory}'"
            )
