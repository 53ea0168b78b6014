"""Match the groups that ``mapping.fusion`` lists to loop nests, and make each consecutive."""

from collections.abc import Sequence
from dataclasses import replace

from dspsim.errors import InputError
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.mapper.constraints import find_nests
from dspsim.settings import MappingOptions


def format_group(names: Sequence[str]) -> str:
    return f"mapping.fusion: [{', '.join(names)}]"


def resolve_pinned_groups(
    nest_graph: LoopNestGraph, options: MappingOptions
) -> tuple[LoopNestGraph, MappingOptions]:
    """Return a graph in which each group is consecutive, and options that name only layers.

    A node in an epilogue stands for its layer, and a node that is only a view is dropped.
    """
    if isinstance(options.fusion, str):
        return nest_graph, options
    nests = list(nest_graph.nests)
    layer_names = {node: nest.name for nest in nests for node in nest.fused}
    layer_names |= {nest.name: nest.name for nest in nests}
    groups: list[tuple[str, ...]] = []
    for node_names in options.fusion:
        kept = [name for name in node_names if name in layer_names or name not in nest_graph.views]
        names = tuple(dict.fromkeys(layer_names.get(name, name) for name in kept))
        if not [index for name in names for index in find_nests(nests, name, "mapping.fusion")]:
            continue
        if any(name in other for other in groups for name in names):
            raise InputError(f"{format_group(names)} shares a layer with another group")
        if len(names) > 1 and (name := next(filter(options.layers.__contains__, names), None)):
            raise InputError(
                f"{format_group(names)} has one schedule for all its layers, so "
                f"mapping.layers.{name} cannot apply; remove one of the two"
            )
        groups.append(names)
    blocks = [[nest] for nest in nests]
    for names in groups:
        blocks = _merge_blocks(blocks, names)
    ordered = tuple(nest for block in blocks for nest in block)
    return replace(nest_graph, nests=ordered), replace(options, fusion=tuple(groups))


def _merge_blocks(blocks: list[list[LoopNest]], names: Sequence[str]) -> list[list[LoopNest]]:
    """Join the named layers into one block. Blocks between them move before it or after it."""
    indices = [index for index, block in enumerate(blocks) if block[0].name in names]
    before, after = blocks[: indices[0]], list[list[LoopNest]]()
    group: list[LoopNest] = []
    for block in blocks[indices[0] : indices[-1] + 1]:
        if block[0].name in names:
            if blocker := next((each for each in after if _has_dependency(block, each)), None):
                raise InputError(
                    f"{format_group(names)} is not consecutive; '{blocker[0].name}' runs between"
                    " them"
                )
            group += block
        elif any(_has_dependency(block, earlier) for earlier in (group, *after)):
            after.append(block)
        else:
            before.append(block)
    return [*before, group, *after, *blocks[indices[-1] + 1 :]]


def _has_dependency(later: Sequence[LoopNest], earlier: Sequence[LoopNest]) -> bool:
    """Whether one writes a storage that the other reads, or they are steps of one layer."""
    return any(
        a.name == b.name
        or any(operand.view.storage is a.output.view.storage for operand in b.inputs)
        or any(operand.view.storage is b.output.view.storage for operand in a.inputs)
        for a in earlier
        for b in later
    )
