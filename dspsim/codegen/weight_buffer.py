"""The one allocator of weight buffers in shared memory."""

import math
from typing import NamedTuple

import numpy as np

from dspsim.codegen.hazards import AddressMap
from dspsim.codegen.weights import WeightTileLayout
from dspsim.ir.arithmetic import align_size
from dspsim.ir.expression import Index, Variable, is_at_least, make_lookup
from dspsim.ir.graph import Array
from dspsim.ir.mapping import AddressRange, WeightBuffer

_MIN_STEP_SLOTS = 3
"""A ring with fewer slots for whole steps takes each part's tile in a transfer of its own."""


class StagingBuffer(NamedTuple):
    """Where each of a nest's prefetch transfers puts its tiles."""

    loops: tuple[Variable, ...]
    """The fetch loops whose every iteration takes new transfers."""
    transfers_per_step: int
    transfer_count: int
    max_transfer_bytes: int
    slot_count: int
    slot_bytes: int
    """0 unless the buffer is a ring."""
    starts: Array
    stops: Array
    """Both for the transfers of the first stage."""
    wrap_index: int
    """The first of those that returns to the lowest address, or else their count."""
    table_address: int
    base_address: int
    end_address: int

    def locate_transfer(self, layout: WeightTileLayout, transfer: Index) -> tuple[Index, Index]:
        """The offset of a transfer's first tile in the layout, and its size."""
        index = transfer
        if self.loops != layout.step_loops:
            index, factor = transfer % self.transfers_per_step, self.transfers_per_step
            quotient = transfer // self.transfers_per_step
            for loop in reversed(self.loops):
                if loop in layout.step_loops:
                    index = quotient % loop.trip_count * factor + index
                    factor = factor * loop.trip_count
                quotient //= loop.trip_count
        tile_count = layout.part_count // self.transfers_per_step
        offsets = layout.tile_offsets[:-1:tile_count]
        last_tiles = slice(tile_count - 1, None, tile_count)
        sizes = (
            layout.tile_offsets[last_tiles][: len(offsets)]
            + layout.tile_sizes[last_tiles]
            - offsets
        )
        return make_lookup(offsets, index), make_lookup(sizes, index)

    def get_slot_address(self, transfer: Index, offset: Index) -> Index:
        """``offset`` is that of the transfer's first tile, or of any tile of resident weights."""
        first = int(self.starts[0])
        if self.slot_bytes:
            rotation = (first - self.base_address) // self.slot_bytes
            return (transfer + rotation) % self.slot_count * self.slot_bytes + self.base_address
        if self.wrap_index == len(self.starts):
            return offset + first
        shift = int(self.stops[self.wrap_index - 1]) - self.base_address
        return offset + first - is_at_least(transfer, self.wrap_index) * shift

    def get_tile_address(self, layout: WeightTileLayout, transfer: Index) -> Index:
        address = self.get_slot_address(transfer, layout.offset)
        if not self.slot_bytes or self.transfers_per_step == layout.part_count:
            return address
        step_offset = make_lookup(layout.tile_offsets[: -1 : layout.part_count], layout.step)
        return address + layout.offset - step_offset

    def find_last_transfer(self, low: int, high: int) -> int:
        """The last transfer into the slots that the transfers ``low`` to ``high - 1`` use."""
        last = self.transfer_count - 1
        if low <= last % self.slot_count < high:
            return last
        return high - 1 + (last - high + 1) // self.slot_count * self.slot_count


def allocate_weight_buffer(
    layout: WeightTileLayout, request: WeightBuffer, cursor: int, address_map: AddressMap
) -> StagingBuffer:
    """``cursor`` is the end of the previous nest's weights."""
    low, high = request.addresses
    if request.is_persistent or not low <= cursor < high:
        cursor = low
    if sizes := request.fused_sizes:
        start = cursor if cursor + sum(sizes) <= high else low
        nest_request = request._replace(
            addresses=AddressRange(start, start + sizes[0]), fused_sizes=()
        )
        buffer = allocate_weight_buffer(layout, nest_request, start, address_map)
        return buffer._replace(end_address=nest_request.addresses.stop)
    total_bytes = align_size(layout.table_bytes) + int(layout.tile_offsets[-1])
    if total_bytes > high - low:
        return _allocate_ring(layout, low, high, cursor)

    def find_last_user(start: int) -> int:
        accesses = address_map.list_accesses(start, min(high, start + total_bytes))
        return max([access.counter.queue for access in accesses], default=0)

    resident = None
    if cursor != low and find_last_user(cursor) <= find_last_user(low):
        resident = _allocate_resident(layout, low, high, cursor)
    resident = resident or _allocate_resident(layout, low, high, low)
    assert resident is not None
    return resident


def _allocate_resident(
    layout: WeightTileLayout, low: int, high: int, cursor: int
) -> StagingBuffer | None:
    """None if the buffer is too small once the wrap-around waste is subtracted."""
    edges = layout.tile_offsets[:: layout.part_count] + (cursor + align_size(layout.table_bytes))
    starts, stops, count = edges[:-1], edges[1:], layout.step_count
    wrap_index = count
    if edges[-1] > high:
        wrap_index = int(stops.searchsorted(high, "right"))
        shifts = (np.arange(count) >= wrap_index) * (starts[wrap_index] - low)
        starts, stops = starts - shifts, stops - shifts
        if wrap_index == 0 or stops[-1] > cursor:
            return None
    max_bytes, end = int((stops - starts).max()), int(stops[-1])
    return StagingBuffer(
        layout.step_loops,
        1,
        count,
        max_bytes,
        count,
        0,
        starts,
        stops,
        wrap_index,
        cursor,
        low,
        end,
    )


def _allocate_ring(layout: WeightTileLayout, low: int, high: int, cursor: int) -> StagingBuffer:
    """The code tables take the slot before the first tile's."""
    table_bytes, per_step = align_size(layout.table_bytes), 1
    slot_bytes = max(table_bytes, int(np.diff(layout.tile_offsets[:: layout.part_count]).max()))
    if _MIN_STEP_SLOTS * slot_bytes > high - low:
        per_step = layout.part_count
        slot_bytes = max(table_bytes, int(np.diff(layout.tile_offsets).max()))
    slot_count = (high - low) // slot_bytes
    # A loop that does not change the weights repeats the transfers, unless the ring retains them.
    loops: tuple[Variable, ...] = ()
    count = per_step
    for loop in reversed(layout.fetch_loops):
        if loop in layout.step_loops or count > slot_count:
            loops, count = (loop, *loops), count * loop.trip_count
    table_slot = math.ceil((cursor - low) / slot_bytes) % slot_count
    first_slot = (table_slot + (table_bytes > 0)) % slot_count
    starts = (np.arange(min(count, slot_count)) + first_slot) % slot_count * slot_bytes + low
    return StagingBuffer(
        loops,
        per_step,
        count,
        slot_bytes,
        slot_count,
        slot_bytes,
        starts,
        starts + slot_bytes,
        min(len(starts), slot_count - first_slot),
        low + table_slot * slot_bytes,
        low,
        low + (first_slot + count) % slot_count * slot_bytes,
    )
