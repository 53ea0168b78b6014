"""Complete a draft to a mapping: each nest's weight buffer, and each group's compute units."""

import math
from collections.abc import Sequence

from dspsim.ir.architecture import DDR
from dspsim.ir.mapping import AddressRange, CoreSet, FusionGroup, Mapping, NestMapping, WeightBuffer
from dspsim.ir.tiling import (
    HOP_DEPTH,
    count_weight_bytes,
    get_weight_buffer_bytes,
    list_operand_groups,
)
from dspsim.ir.view import Storage
from dspsim.mapper.draft import Draft, DraftGroup, DraftMapper
from dspsim.mapper.prefetch import PrefetchDemand, find_earliest_groups


def assemble_mapping(mapper: DraftMapper, draft: Draft, unfused: Draft) -> Mapping:
    platform = mapper.platform
    core_set = CoreSet(0, 0, 1 if platform.pooled else platform.cores, mapper.has_barriers)
    demands = [
        PrefetchDemand(
            g.prefetched_bytes,
            g.scheduled.estimate.idle_bytes + mapper.synchronization_bytes,
            g.is_exclusive,
        )
        for g in draft.groups
    ]
    first_units = _assign_units(mapper, draft.groups, core_set.unit_count)
    groups = [
        FusionGroup(
            tuple(_list_nest_mappings(mapper, draft, unfused, index, earliest)),
            group.scheduled.loops,
            core_set,
            first_unit,
            draft.allocations,
            group.workspace,
            group.scheduled.estimate,
        )
        for index, (group, earliest, first_unit) in enumerate(
            zip(draft.groups, find_earliest_groups(demands), first_units)
        )
    ]
    return Mapping(
        mapper.nest_graph,
        platform,
        tuple(groups),
        draft.allocations,
        fusion_gain_cycles=unfused.cycles - draft.cycles,
    )


def _list_nest_mappings(
    mapper: DraftMapper, draft: Draft, unfused: Draft, index: int, earliest: int
) -> list[NestMapping]:
    """An unfused nest's weights may use the whole workspace. Fused nests get their own size."""
    group, platform = draft.groups[index], mapper.platform
    nests = mapper.nests[group.indices.start : group.indices.stop]
    start, stop = group.workspace
    if not platform.direct and nests[0].kind != "host":
        unit_count = 1 if platform.pooled else math.prod(group.scheduled.schedules[-1].split)
        for nest, schedule in zip(nests, group.scheduled.schedules):
            for operands, size_bytes, depth in zip(
                list_operand_groups(nest), schedule.buffer_sizes.operand_groups, schedule.depths
            ):
                storage = operands.operands[0].view.storage
                if depth and not operands.is_weights and draft.allocations[storage].memory == DDR:
                    stop -= unit_count * HOP_DEPTH * size_bytes
    # A group that leaves DDR idle can load weights while it runs, and take none from the last.
    is_limited = earliest < index and 0 < group.deferred_bytes < group.scheduled.estimate.idle_bytes
    limit = group.prefetched_bytes if is_limited and len(nests) == 1 else None
    sizes = tuple(
        get_weight_buffer_bytes(count_weight_bytes(nest))
        for nest, schedule in zip(nests, group.scheduled.schedules)
        if len(nests) > 1 and schedule.is_staged and nest not in mapper.placer.preloaded
    )
    mappings = []
    for nest, schedule in zip(nests, group.scheduled.schedules):
        buffer = None
        if nest in mapper.placer.preloaded:
            buffer = WeightBuffer(mapper.placer.preloaded[nest], None, is_preloaded=True)
        elif schedule.is_staged:
            buffer = WeightBuffer(AddressRange(start, stop), earliest, limit, fused_sizes=sizes)
            sizes = sizes[1:]
        output, saved_bytes = nest.output.view, 0
        if schedule.depths[-1:] == (0,) and unfused.allocations[output.storage].memory == DDR:
            reader_count = sum(
                each.view.storage is output.storage for n in nests for each in n.inputs
            )
            saved_bytes = (
                math.prod(output.shape) * output.storage.dtype.itemsize * (1 + reader_count)
            )
        mappings.append(NestMapping(nest, schedule, buffer, saved_bytes))
    return mappings


def _assign_units(mapper: DraftMapper, groups: Sequence[DraftGroup], unit_count: int) -> list[int]:
    """Return each group's first unit, chosen for the earliest start if it needs only some."""
    if mapper.has_barriers or unit_count == 1:
        return [0] * len(groups)
    free_times, first_units = [0.0] * unit_count, []
    ready_times: dict[Storage, float] = {}
    for group in groups:
        nests = mapper.nests[group.indices.start : group.indices.stop]
        count = math.prod(group.scheduled.schedules[-1].split)
        ready = max(
            [ready_times.get(each.view.storage, 0) for n in nests for each in n.inputs], default=0
        )
        candidate_units = [
            unit
            for unit in range(unit_count - count + 1)
            if unit == 0 or free_times[unit] != free_times[unit - 1]
        ]
        start, first = min(
            (max(ready, *free_times[unit : unit + count]), unit) for unit in candidate_units
        )
        end = start + group.scheduled.estimate.cycles
        free_times[first : first + count] = [end] * count
        output = nests[-1].output.view.storage
        ready_times[output] = max(end, ready_times.get(output, 0))
        first_units.append(first)
    return first_units
