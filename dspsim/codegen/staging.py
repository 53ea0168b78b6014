"""Stage a loop nest's weights through the shared memory, once for all compute units.

Weights that fit are prefetched once and stay. Others pass through a ring of equal slots, and each
filling of the ring is a stage. Either way, the buffer begins behind the previous nest's weights
where it can, so that its first transfers need not wait for that nest.
"""

import math
from itertools import pairwise

import numpy as np

from dspsim.codegen.builder import LAUNCHED, ProgramBuilder
from dspsim.codegen.hazards import Access
from dspsim.codegen.queues import PlacedCommand, QueueBuilder
from dspsim.codegen.tiles import make_byte_region
from dspsim.codegen.weight_buffer import StagingBuffer, allocate_weight_buffer
from dspsim.codegen.weights import WeightTileLayout
from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.expression import (
    Index,
    flatten_loops,
    is_at_least,
    make_lookup,
    make_variable,
    take_minimum,
)
from dspsim.ir.mapping import NestMapping
from dspsim.ir.platform import Platform
from dspsim.ir.program import Copy, CounterValue, LiveRange, Wait, WeightStages

_MAX_CHUNK_COUNT = 8
"""Hazards between nests are tracked for this many parts of a weight buffer."""


def _count_lanes(buffer: StagingBuffer, platform: Platform) -> int:
    """Concurrent transfers overlap their set-ups, but the first ends no sooner than the last."""
    staging, count = platform.staging, buffer.transfer_count
    rate = min(platform.ddr.bytes_per_cycle, platform.shared.bytes_per_cycle)
    if rate == math.inf:
        return min(staging.engines, count)
    balanced = math.sqrt(count * staging.setup_cycles * rate / max(1, buffer.max_transfer_bytes))
    saturating = math.ceil(rate / staging.bytes_per_cycle)
    return min(max(1, round(balanced), saturating), staging.engines, count)


class WeightStager:
    def __init__(
        self,
        builder: ProgramBuilder,
        group_index: int,
        mapped: NestMapping,
        layout: WeightTileLayout,
    ) -> None:
        assert mapped.weight_buffer is not None
        self._builder, self._layout, self._group_index = builder, layout, group_index
        self._mapped, self._request = mapped, mapped.weight_buffer
        self._core_set = builder.mapping.groups[group_index].core_set
        self._state = builder.core_sets[self._core_set]
        self._address_map = builder.address_maps[SHARED]
        self._buffer = buffer = allocate_weight_buffer(
            layout, self._request, self._state.ring_address, self._address_map
        )
        if not self._request.is_persistent:
            self._state.ring_address = buffer.end_address
        builder.reserve_memory(SHARED, int(buffer.stops.max()))
        self._lane_count = _count_lanes(buffer, builder.platform)
        self._transfer = flatten_loops(buffer.loops) * buffer.transfers_per_step
        """The index of the transfer that brings the tile which an instance fetches."""
        if buffer.transfers_per_step > 1:
            self._transfer += layout.part
        self.table_address = buffer.table_address
        self.tile_address = buffer.get_tile_address(layout, self._transfer)

    def emit_commands(
        self, source_index: int, fetch: PlacedCommand, table_fetch: PlacedCommand | None
    ) -> WeightStages:
        """Add the prefetch queue, and make the fetches, whose queue is laid out, wait for it."""
        builder, buffer = self._builder, self._buffer
        key = (self._layout.address, self._request.addresses)
        queue_index = builder.persistent_prefetches.get(key)
        is_loaded = queue_index is not None
        if queue_index is None:
            queue_index = self._add_queue(source_index, fetch, table_fetch).index
            if self._request.is_persistent:
                builder.persistent_prefetches[key] = queue_index
        position, lane = self._transfer // self._lane_count, self._transfer % self._lane_count
        fetch.waits.append(Wait(queue_index, position + (2 if table_fetch else 1), lane))
        if table_fetch:
            table_fetch.waits.append(Wait(queue_index, 1, 0))
        stage_count = 0 if is_loaded else -(-buffer.transfer_count // buffer.slot_count)
        return self._layout.describe_stages(source_index)._replace(
            prefetch_queue=queue_index,
            stage_count=stage_count,
            transfers_per_stage=buffer.slot_count,
        )

    def _add_queue(
        self, source_index: int, fetch: PlacedCommand, table_fetch: PlacedCommand | None
    ) -> QueueBuilder:
        builder, buffer, layout = self._builder, self._buffer, self._layout
        lane = make_variable(0, self._lane_count, "engine")
        first_lane = self._core_set.number * builder.platform.staging.engines
        queue = builder.add_queue("prefetch", self._group_index, first_lane, lane, "staging")
        # Prefetches keep their order, or one engine would run ahead of what is needed sooner.
        for counter in dict.fromkeys((self._get_earliest_start(), self._state.prefetch)):
            queue.entry_waits.append(builder.make_wait(counter))
        assert isinstance(fetch.command, Copy)
        buffer_index = fetch.command.buffer_index
        if table_fetch:
            source = make_byte_region(DDR, layout.table_address, layout.table_bytes)
            target = make_byte_region(SHARED, buffer.table_address, layout.table_bytes)
            copy = Copy(source_index, source, target, "weights", buffer_index, (), 1 - lane)
            queue.add_command((), copy)
        trip_count = -(-buffer.transfer_count // lane.trip_count)
        loops = (make_variable(1, trip_count, "transfer"),) if trip_count > 1 else ()
        transfer = flatten_loops(loops) * lane.trip_count + (lane if lane.trip_count > 1 else 0)
        condition: Index = 1
        if buffer.transfer_count % lane.trip_count:
            condition = buffer.transfer_count - transfer
            transfer = take_minimum(transfer, buffer.transfer_count - 1)
        offset, size_bytes = buffer.locate_transfer(layout, transfer)
        source = make_byte_region(DDR, offset + layout.address, size_bytes)
        target = make_byte_region(SHARED, buffer.get_slot_address(transfer, offset), size_bytes)
        copy = Copy(source_index, source, target, "weights", buffer_index, (), condition)
        prefetch = queue.add_command(loops, copy)
        queue.lay_out()
        self._wait_for_slot(prefetch, transfer, fetch, table_fetch)
        if self._request.prefetched_bytes is not None:
            first_deferred = -(-self._request.prefetched_bytes // buffer.max_transfer_bytes)
            wait = builder.make_wait(self._state.completion)
            value = wait.value * is_at_least(transfer, first_deferred)
            prefetch.waits.append(wait._replace(value=value))
        self._claim_addresses(prefetch, transfer, fetch, table_fetch)
        self._state.prefetch = queue.completion
        return queue

    def _get_earliest_start(self) -> CounterValue:
        earliest = self._request.earliest_group
        if earliest is None:
            return LAUNCHED
        if earliest == self._group_index:
            return self._state.completion
        return self._builder.group_starts[earliest]

    def _wait_for_slot(
        self,
        prefetch: PlacedCommand,
        transfer: Index,
        fetch: PlacedCommand,
        table_fetch: PlacedCommand | None,
    ) -> None:
        """A slot of the ring is free when its readers have fetched its previous contents."""
        buffer, queue = self._buffer, fetch.queue
        all_instances = (0, queue.instance.trip_count)
        if table_fetch and buffer.slot_bytes:
            count = table_fetch.get_count(0) * is_at_least(transfer, buffer.slot_count - 1)
            prefetch.waits.append(Wait(queue.index, count, *all_instances))
        if buffer.transfer_count <= buffer.slot_count:
            return
        previous = transfer - buffer.slot_count
        count = fetch.get_count_at(buffer.loops, previous // buffer.transfers_per_step)
        if buffer.slot_count >= buffer.transfers_per_step:
            prefetch.waits.append(Wait(queue.index, count, *all_instances))
            return
        # The previous contents belong to the same step, which other instances have yet to fetch.
        part = previous % buffer.transfers_per_step
        for readers in zip(*self._layout.part_instances):
            prefetch.waits.append(Wait(queue.index, count, make_lookup(readers, part)))

    def _claim_addresses(
        self,
        prefetch: PlacedCommand,
        transfer: Index,
        fetch: PlacedCommand,
        table_fetch: PlacedCommand | None,
    ) -> None:
        """Wait for earlier nests' use of the buffer's addresses, and record this nest's."""
        builder, buffer, queue = self._builder, self._buffer, prefetch.queue
        first_count = len(buffer.starts)
        chunk_size = -(-first_count // _MAX_CHUNK_COUNT)
        edges = sorted({*range(0, first_count, chunk_size), buffer.wrap_index, first_count})
        segments = []
        for low, high in pairwise(edges):
            last = buffer.find_last_transfer(low, high) // buffer.transfers_per_step
            release = fetch.get_count_at(buffer.loops, last)
            segments.append((low, int(buffer.starts[low]), int(buffer.stops[high - 1]), release))
        if table_fetch:
            # In a ring, the tables' slot is the last one that tiles use.
            stop = buffer.table_address + self._layout.table_bytes
            segments.insert(0, (0, buffer.table_address, stop, table_fetch.get_count(0)))
        required: dict[int, list[int]] = {}
        for low, start, stop, _ in segments:
            for access in self._address_map.list_accesses(start, stop):
                index, value = access.counter
                values = required.setdefault(index, [0] * math.ceil(first_count / chunk_size))
                values[low // chunk_size] = max(values[low // chunk_size], value)
        is_reused = bool(table_fetch and buffer.slot_bytes and first_count == buffer.slot_count)
        for number, (low, start, stop, release) in enumerate(segments):
            assert isinstance(release, int)
            users = (CounterValue(fetch.queue.index, release),)
            self._address_map.overwrite_range(start, stop, [Access(users[0])])
            if number or not is_reused:
                first_write = CounterValue(queue.index, prefetch.offset + low // self._lane_count)
                last_users = () if self._request.is_persistent else users
                builder.live_ranges.append(
                    LiveRange("weights", stop - start, first_write, last_users)
                )
        earliest = self._request.earliest_group or 0
        for index, values in required.items():
            count = builder.queues[index].instance.trip_count
            if values[0] == max(values) or builder.queues[index].group_index < earliest:
                queue.entry_waits.append(Wait(index, max(values), 0, count))
            else:
                queue.entry_waits.append(Wait(index, values[0], 0, count))
                chunk = take_minimum(transfer // chunk_size, len(values) - 1)
                by_chunk = make_lookup(np.maximum.accumulate(values), chunk)
                prefetch.waits.append(Wait(index, by_chunk, 0, count))
