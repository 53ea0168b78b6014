"""Map a network: split reductions, choose fusion groups, allocate tensors and schedule nests."""

import math
from collections.abc import Sequence
from contextlib import suppress

from dspsim.errors import InputError
from dspsim.ir.architecture import SHARED
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ir.mapping import Mapping
from dspsim.ir.platform import Platform
from dspsim.mapper.assembly import assemble_mapping
from dspsim.mapper.constraints import UNCONSTRAINED
from dspsim.mapper.draft import Draft, DraftMapper, NestGroup
from dspsim.mapper.fusion import FusionPlanner, UnfusedNest
from dspsim.mapper.fusion_estimate import GroupContext
from dspsim.mapper.pinned_groups import resolve_pinned_groups
from dspsim.mapper.placement import Priorities
from dspsim.mapper.refinement import refine_draft
from dspsim.settings import MappingOptions

_MIN_STALL_FRACTION = 0.2
"""A nest that stalls less gains nothing by fusion, unless its output goes through DDR."""
_CRITICAL_FRACTION = 0.02
"""A nest whose stalls take more of the whole run is tried in any group."""


def map_network(
    nest_graph: LoopNestGraph,
    platform: Platform,
    options: MappingOptions,
    execute: str = "auto",
    fusion_bias: float = 1.0,
) -> Mapping:
    """``execute`` is ``compression.execute``.

    Fusion groups are chosen as if the unfused nests took ``fusion_bias`` times their estimates.
    """
    nest_graph, options = resolve_pinned_groups(nest_graph, options)
    mapper = DraftMapper(nest_graph, platform, options, execute)
    lone_nests = [NestGroup(range(index, index + 1)) for index in range(len(mapper.nests))]
    best = unfused = _make_refined_draft(mapper, lone_nests)
    if options.fusion != "none":
        schedules = (group.scheduled.schedules[0] for group in unfused.groups)
        variants = {nest: schedule.variant for nest, schedule in zip(mapper.nests, schedules)}
        planner = FusionPlanner(mapper.nests, nest_graph.external, variants, platform, options)
        if options.fusion != "auto":
            partition = planner.find_pinned_groups(options.fusion)
            best = _make_refined_draft(mapper, _build_groups(planner, partition))
        elif options.partition != "channel":
            best = _fuse_nests(mapper, planner, unfused, fusion_bias)
    return assemble_mapping(mapper, best, unfused)


def _make_refined_draft(mapper: DraftMapper, partition: Sequence[NestGroup]) -> Draft:
    placement = mapper.place_tensors(partition, Priorities())
    return refine_draft(mapper, mapper.make_draft(partition, Priorities(), placement))


def _build_groups(planner: FusionPlanner, partition: Sequence[range]) -> list[NestGroup]:
    return [
        NestGroup(group, planner.build_group(group) if len(group) > 1 else None)
        for group in partition
    ]


def _fuse_nests(mapper: DraftMapper, planner: FusionPlanner, draft: Draft, bias: float) -> Draft:
    """The draft with the best fusion groups, unless those are estimated to be slower."""
    unfused, max_safe_bytes = [], math.inf
    if mapper.options.ddr_byte_cycles and any(
        memory != SHARED and storage not in mapper.placer.persistent
        for storage, (memory, _, _) in draft.allocations.items()
    ):
        max_safe_bytes = mapper.placer.shared_bytes / 2
    for nest, group in zip(mapper.nests, draft.groups):
        estimate = group.scheduled.estimate
        estimate = estimate._replace(cycles=estimate.cycles * bias)
        output = nest.output.view.storage
        is_spilled = not (
            draft.allocations[output].memory == SHARED or mapper.placer.is_cached(output)
        )
        stalls = estimate.compute_cycles < (1 - _MIN_STALL_FRACTION) * estimate.cycles
        is_pinned = mapper.constraints[nest] is not UNCONSTRAINED
        is_critical = estimate.cycles - estimate.compute_cycles > _CRITICAL_FRACTION * draft.cycles
        size_bytes = output.size_bytes
        at_risk_bytes = size_bytes * (size_bytes > max_safe_bytes and not is_spilled)
        is_promising = is_spilled or stalls or at_risk_bytes > 0
        unfused.append(UnfusedNest(estimate, is_promising, is_critical, is_pinned, at_risk_bytes))

    def get_context(indices: range) -> GroupContext:
        first, last = draft.groups[indices[0]], draft.groups[indices[-1]]
        workspace_bytes = max(first.workspace.size_bytes, last.workspace.size_bytes)
        return mapper.make_group_context(
            draft.allocations, workspace_bytes, first.prefetchable_bytes, 0
        )

    partition = planner.choose_groups(unfused, get_context, mapper.synchronization_cycles)
    if len(partition) < len(mapper.nests):
        with suppress(InputError):  # the new allocation may leave a group too little memory
            fused = _make_refined_draft(mapper, _build_groups(planner, partition))
            if fused.cycles <= draft.cycles * bias * (1 + 1e-9):
                return fused
    return draft
