"""Allocate feature maps between groups: in the shared memory if they fit, and else in DDR."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.arithmetic import align_size
from dspsim.ir.mapping import AddressRange, Allocation
from dspsim.ir.view import Storage


class _LiveBuffer(NamedTuple):
    addresses: AddressRange
    stop_group: int


def find_free_intervals(occupied: Iterable[AddressRange], size_bytes: int) -> list[AddressRange]:
    free, cursor = [], 0
    for start, stop in [*sorted(occupied), (size_bytes, size_bytes)]:
        if start > cursor:
            free.append(AddressRange(cursor, start))
        cursor = max(cursor, stop)
    return free


def find_largest_interval(occupied: Iterable[AddressRange], size_bytes: int) -> AddressRange:
    free = find_free_intervals(occupied, size_bytes)
    return max(free, key=lambda each: each[1] - each[0], default=AddressRange(0, 0))


def compute_live_ranges(storages_by_group: Sequence[Iterable[Storage]]) -> dict[Storage, range]:
    """The groups from each storage's first use to its last."""
    live_ranges: dict[Storage, range] = {}
    for index, storages in enumerate(storages_by_group):
        for storage in storages:
            first = live_ranges[storage].start if storage in live_ranges else index
            live_ranges[storage] = range(first, index + 1)
    return live_ranges


def allocate_tensors(
    live_ranges: Mapping[Storage, range],
    persistent: Collection[Storage],
    host_storages: Collection[Storage],
    shared_bytes: int,
    reserved_bytes: Sequence[int],
) -> dict[Storage, Allocation]:
    """Keep feature maps on chip, but leave each group its ``reserved_bytes`` in one piece.

    ``persistent`` storages are in DDR throughout, and ``host_storages`` while they are live.
    """
    allocations, persistent_bytes = {}, 0
    for storage in persistent:
        allocations[storage] = Allocation(DDR, persistent_bytes, align_size(storage.size_bytes))
        persistent_bytes += allocations[storage].size_bytes
    storages = [live_range for live_range in live_ranges if live_range not in allocations]
    # Smallest first, so that a larger memory keeps what a smaller one does.
    free_bytes, on_chip = [shared_bytes - each for each in reserved_bytes], set()
    for storage in sorted(storages, key=lambda each: each.size_bytes):
        groups, size_bytes = live_ranges[storage], align_size(storage.size_bytes)
        if storage not in host_storages and all(free_bytes[i] >= size_bytes for i in groups):
            on_chip.add(storage)
            for index in groups:
                free_bytes[index] -= size_bytes

    live: dict[str, list[_LiveBuffer]] = defaultdict(list)
    for storage in storages:
        groups, size_bytes = live_ranges[storage], align_size(storage.size_bytes)
        for memory in (SHARED, DDR):
            live[memory] = [each for each in live[memory] if each.stop_group > groups.start]
        memory, address, base = SHARED, None, 0
        if storage in on_chip:
            address = _place_on_chip(size_bytes, groups, live[SHARED], shared_bytes, reserved_bytes)
        if address is None:
            free = find_free_intervals((each.addresses for each in live[DDR]), 2**62)
            address = next(each.start for each in free if each.size_bytes >= size_bytes)
            memory, base = DDR, persistent_bytes
        live[memory].append(_LiveBuffer(AddressRange(address, address + size_bytes), groups.stop))
        allocations[storage] = Allocation(memory, base + address, size_bytes)
    return allocations


def _place_on_chip(
    size_bytes: int,
    groups: range,
    live: list[_LiveBuffer],
    shared_bytes: int,
    reserved_bytes: Sequence[int],
) -> int | None:
    """The address nearest to either end of the memory, which leaves the middle to the weights."""
    addresses = [
        address
        for start, stop in find_free_intervals([each.addresses for each in live], shared_bytes)
        if stop - start >= size_bytes
        for address in (start, stop - size_bytes)
    ]
    for address in sorted(addresses, key=lambda each: min(each, shared_bytes - size_bytes - each)):
        address_range = AddressRange(address, address + size_bytes)
        # Later feature maps make the same check, so this one considers only those that are live.
        for index in groups:
            occupied = [
                address_range,
                *[each.addresses for each in live if each.stop_group > index],
            ]
            if find_largest_interval(occupied, shared_bytes).size_bytes < reserved_bytes[index]:
                break
        else:
            return address
    return None
