"""Generate alternative drafts for nests that contend for the shared memory or for DDR.

Nests are scheduled greedily, so an earlier one may starve a later one. Each alternative is only
drafted where the estimates show that over ``_MIN_GAIN`` of the time is at stake.
"""

from collections.abc import Iterator
from contextlib import suppress

from dspsim.errors import InputError
from dspsim.ir.architecture import SHARED
from dspsim.mapper.draft import Draft, DraftMapper
from dspsim.mapper.placement import Priorities

_MIN_GAIN = 0.01
_DDR_PENALTIES = (0.3, 2.0)


def refine_draft(mapper: DraftMapper, draft: Draft) -> Draft:
    for propose in (_prioritize_weights, _prioritize_feature_maps, _save_ddr_time):
        for priorities in propose(mapper, draft):
            placement = mapper.place_tensors(draft.partition, priorities)
            is_same = placement.allocations == draft.allocations
            if is_same and priorities.ddr_penalty == draft.priorities.ddr_penalty:
                continue
            with suppress(InputError):  # another allocation may leave no feasible tile
                other = mapper.make_draft(draft.partition, priorities, placement)
                draft = min(draft, other, key=lambda each: each.cycles)
    return draft


def _is_worthwhile(size_bytes: float, mapper: DraftMapper, draft: Draft) -> bool:
    return size_bytes > _MIN_GAIN * draft.cycles * mapper.platform.ddr.bytes_per_cycle


def _prioritize_weights(mapper: DraftMapper, draft: Draft) -> Iterator[Priorities]:
    """On-chip feature maps may shrink a nest's ring buffer until it reloads its weights."""
    wasted = {
        group.indices.start: group.wasted_bytes
        for group in draft.groups
        if group.workspace.size_bytes < group.weight_buffer_bytes
    }
    if _is_worthwhile(sum(wasted.values()), mapper, draft):
        nests = frozenset(index for index, size_bytes in wasted.items() if size_bytes)
        yield draft.priorities._replace(weight_nests=nests)


def _prioritize_feature_maps(mapper: DraftMapper, draft: Draft) -> Iterator[Priorities]:
    """An oversized workspace may spill a feature map to DDR."""
    spilled_bytes = sum(
        allocation.size_bytes
        for storage, allocation in draft.allocations.items()
        if allocation.memory != SHARED
        and allocation.size_bytes < mapper.placer.shared_bytes
        and storage not in mapper.placer.persistent
    )
    if _is_worthwhile(2 * spilled_bytes, mapper, draft):
        for divisor in (8, 32):
            yield draft.priorities._replace(workspace_divisor=divisor)


def _save_ddr_time(mapper: DraftMapper, draft: Draft) -> Iterator[Priorities]:
    """A nest may refetch its data for a small gain, which delays a later nest's weights."""
    late_bytes = saved_bytes = 0.0
    last_index = 0
    for group in reversed(draft.groups):
        if late_bytes:
            wasted_bytes = min(late_bytes, group.wasted_bytes)
            saved_bytes, late_bytes = saved_bytes + wasted_bytes, late_bytes - wasted_bytes
        # Only a group that saturates DDR is delayed by it.
        estimate = group.scheduled.estimate
        if estimate.idle_bytes < estimate.ddr_bytes and group.deferred_bytes:
            late_bytes = max(late_bytes, group.deferred_bytes)
            last_index = last_index or group.indices.start
    if _is_worthwhile(saved_bytes, mapper, draft):
        for penalty in _DDR_PENALTIES:
            yield draft.priorities._replace(ddr_penalty=penalty, penalized_count=last_index)
