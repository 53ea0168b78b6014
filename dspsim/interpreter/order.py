"""Any order of commands that their waits allow, for testing that those waits suffice."""

from collections.abc import Callable, Iterator

from dspsim.ir.commands import CommandTable


def iterate_topologically(
    table: CommandTable, select_next: Callable[[list[int]], int]
) -> Iterator[int]:
    """``select_next`` removes each next command from a list of those that are ready."""
    successors: list[list[int]] = [[] for _ in range(table.command_count)]
    counts = []
    for command in range(table.command_count):
        predecessors = set(table.list_predecessors(command))
        counts.append(len(predecessors))
        for other in predecessors:
            successors[other].append(command)
    ready = [command for command, count in enumerate(counts) if not count]
    while ready:
        yield (finished := select_next(ready))
        for command in successors[finished]:
            counts[command] -= 1
            if not counts[command]:
                ready.append(command)
