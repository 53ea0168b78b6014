"""Decide where each group's weights are staged, and how early they are prefetched."""

from collections.abc import Sequence
from typing import NamedTuple

from dspsim.ir.mapping import AddressRange
from dspsim.mapper.allocator import find_largest_interval

_MARGIN = 1.25
"""For errors in the estimates of idle time."""
_MIN_GAP_FRACTION = 0.25
LOOK_BACK = 12
"""The number of earlier groups whose feature maps a workspace tries to avoid."""


def list_workspaces(
    size_bytes: int, feature_maps: Sequence[Sequence[AddressRange]], shared_bytes: int
) -> list[tuple[AddressRange, int]]:
    """Gaps between the last group's ``feature_maps``, and how much of each is free a group earlier.

    The longer a gap has been free, the sooner weights arrive, which is worth some of its size. The
    first gap holds ``size_bytes`` if any does. A second is smaller, but has been free for longer.
    """
    occupied: set[AddressRange] = set()
    gaps: list[AddressRange] = []
    for ranges in reversed(feature_maps):
        if not gaps or not occupied.issuperset(ranges):
            occupied.update(ranges)
            gap = find_largest_interval(occupied, shared_bytes)
        gaps.append(gap)
    largest, *earlier = [stop - start for start, stop in gaps]
    fitting = max(0.75 * largest, size_bytes if size_bytes <= largest else 0)
    age = max(
        sum([size >= fitting for size in earlier]), bool(earlier) and earlier[0] >= size_bytes
    )
    ages = [age]
    if not age and size_bytes and earlier and earlier[0] >= _MIN_GAP_FRACTION * largest > 0:
        ages.append(sum([size >= earlier[0] for size in earlier]))
    return [(gaps[age], earlier[age - 1] if age else 0) for age in ages]


class PrefetchDemand(NamedTuple):
    prefetched_bytes: int
    """The weights that the group's schedule expects to be there when it starts."""
    idle_bytes: float
    """The bytes that DDR can deliver for later groups while it runs."""
    is_exclusive: bool
    """Whether no later group's prefetch may overlap it."""


def find_earliest_groups(demands: Sequence[PrefetchDemand]) -> list[int]:
    """For each group, the latest one during which its prefetch must start to be in time.

    Starting sooner would only take DDR bandwidth from groups that may need it.
    """
    idle_bytes = [demand.idle_bytes for demand in demands]
    earliest, limit = [], len(demands)
    for index in reversed(range(len(demands))):
        source, required_bytes = index, demands[index].prefetched_bytes * _MARGIN
        while source and required_bytes > 0 and not demands[source - 1].is_exclusive:
            source -= 1
            assigned_bytes = min(required_bytes, idle_bytes[source])
            idle_bytes[source] -= assigned_bytes
            required_bytes -= assigned_bytes
        # Prefetches run in order, so this one must not delay a later one.
        limit = min(limit, source)
        earliest.append(limit)
    return earliest[::-1]
