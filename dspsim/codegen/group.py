"""Emit a fusion group: its queues, the buffers between hops, and its waits for earlier groups."""

import math
from collections.abc import Callable
from functools import partial

from dspsim.codegen.builder import ProgramBuilder
from dspsim.codegen.dependencies import TensorAccess, compute_footprints, order_tensor_access
from dspsim.codegen.hazards import Access
from dspsim.codegen.line_buffers import LineBufferEmitter
from dspsim.codegen.nest import NestCommandEmitter
from dspsim.codegen.queues import CircularBuffer, PlacedCommand, QueueBuilder
from dspsim.codegen.tiles import (
    TileSpace,
    make_dense_region,
    partition_dims,
)
from dspsim.ir.architecture import LOCAL, SHARED
from dspsim.ir.expression import Index, Variable, make_variable, take_minimum
from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.mapping import DepthFirstLoops, NestMapping, locate_in_batch
from dspsim.ir.program import (
    CallCost,
    Copy,
    CounterValue,
    Fill,
    Interval,
    LiveRange,
    Move,
    QueueRole,
    Wait,
)
from dspsim.ir.tiling import HOP_DEPTH
from dspsim.ir.view import Storage
from dspsim.ir.workload import KernelVariant, describe_move


class GroupEmitter:
    def __init__(self, builder: ProgramBuilder, index: int) -> None:
        self.builder, self.index = builder, index
        self._group = group = builder.mapping.groups[index]
        self.nests = [nest.nest for nest in group.nests]
        self._state = builder.core_sets[group.core_set]
        part_count = math.prod(self.get_split(group.nests[-1]))
        self.instance = make_variable(0, part_count * group.batch_size, "core")
        self._batch_index = self.instance // part_count if group.batch_size > 1 else 0
        self.line_buffers: LineBufferEmitter | None = None
        self._queues: dict[QueueRole, QueueBuilder] = {}
        self._deferred: list[Callable[[], None]] = []
        self._accesses: list[TensorAccess] = []
        self._filled: set[Storage] = set()
        self._local_address, self._hop_address = 0, group.workspace.stop
        self._condition: Index = 1
        self.accumulator_address: int | None = None
        """Set if the nests share one buffer of accumulators."""

    def get_split(self, mapped: NestMapping) -> Shape:
        """The parts of a nest among the instances. The cores of one unit split each call."""
        if self.builder.architecture.unit.core_count > 1:
            return (1,) * len(mapped.nest.dims)
        return mapped.schedule.split

    def locate_storage(self, storage: Storage) -> tuple[str, Index]:
        group = self._group
        return locate_in_batch(group.allocations, storage, self._batch_index, group.batch_size)

    def get_queue(self, role: QueueRole) -> QueueBuilder:
        if role not in self._queues:
            engine = {"fetch": "dma", "store": "dma", "compute": None}.get(role, "staging")
            self._queues[role] = self.builder.add_queue(
                role, self.index, self._group.first_unit, self.instance, engine
            )
        return self._queues[role]

    def allocate_local(self, size_bytes: int) -> int:
        self._local_address += size_bytes
        return self._local_address - size_bytes

    def defer_action(self, action: Callable[[], None]) -> None:
        """Run ``action`` once the queues are laid out, so that counter values are known."""
        self._deferred.append(action)

    def take_fills(self, storage: Storage, condition: Index) -> list[Fill]:
        """The padding of a line buffer, for its first consumer only."""
        if self.line_buffers is None or storage in self._filled:
            return []
        self._filled.add(storage)
        return self.line_buffers.list_fills(storage, take_minimum(condition, self._condition))

    def add_hops(
        self, copy: Copy, loops: tuple[Variable, ...], slot_bytes: int
    ) -> list[PlacedCommand]:
        """Split a copy to or from local memory into one for each hop of its path, in order."""
        is_fetch = copy.target.memory == LOCAL
        remote_region = copy.source if is_fetch else copy.target
        path = self.builder.architecture.find_path(remote_region.memory)
        if len(path) == 2:
            return [self.get_queue("fetch" if is_fetch else "store").add_command(loops, copy)]
        instance_bytes = HOP_DEPTH * slot_bytes
        size_bytes = instance_bytes * self.instance.trip_count
        self._hop_address -= size_bytes
        address = self.instance * instance_bytes + self._hop_address
        buffer = CircularBuffer(address, slot_bytes, HOP_DEPTH, loops)
        middle = make_dense_region(
            path[1], buffer.address, remote_region.shape, remote_region.dtype
        )
        first = self.get_queue("inbound" if is_fetch else "store")
        second = self.get_queue("fetch" if is_fetch else "outbound")
        writer = first.add_command(loops, copy._replace(target=middle))
        reader = second.add_command(loops, copy._replace(source=middle))
        self.defer_action(partial(buffer.order_accesses, writer, reader))
        self.defer_action(
            partial(self._claim_hop_buffer, first, second, self._hop_address, size_bytes)
        )
        return [writer, reader]

    def _claim_hop_buffer(
        self, writer: QueueBuilder, reader: QueueBuilder, address: int, size_bytes: int
    ) -> None:
        builder, stop = self.builder, address + size_bytes
        address_map = builder.address_maps[SHARED]
        builder.wait_for_accesses(
            writer, address_map.list_accesses(address, stop), self._group.core_set
        )
        address_map.overwrite_range(address, stop, [Access(reader.completion)])
        builder.reserve_memory(SHARED, stop)
        first_write = CounterValue(writer.index, 0)
        builder.live_ranges.append(
            LiveRange("inputs", size_bytes, first_write, (reader.completion,))
        )

    def record_access(
        self, placed: PlacedCommand, nest: LoopNest, operand: Operand, bounds: tuple[Interval, ...]
    ) -> None:
        """``bounds`` are those of each instance's region of ``nest``."""
        get_footprints = partial(compute_footprints, nest, operand, bounds, self.instance)
        is_write = operand is nest.output
        self._accesses.append(TensorAccess(placed.queue, operand, is_write, get_footprints))

    def emit_commands(self) -> None:
        group, last = self._group, self._group.nests[-1]
        split, alignments = self.get_split(last), last.schedule.alignments
        regions = partition_dims(last.nest.dims, split, alignments, self.instance)
        shared = TileSpace(last.nest.dims, (), regions)
        spaces, region_bounds = [shared], [shared.bounds]
        if group.loops:
            spaces = self._emit_shared_loops(group.loops, shared)
            assert self.line_buffers is not None
            region_bounds = self.line_buffers.list_regions(regions)
        shared_level = len(shared.loops)
        for mapped, space, bounds in zip(group.nests, spaces, region_bounds):
            NestCommandEmitter(self, mapped, space, bounds).emit_commands()
        self.builder.reserve_memory(LOCAL, self._local_address)
        for queue in self._queues.values():
            # Loop-invariant commands are hoisted out of the shared loops.
            queue.commands.sort(key=lambda placed: min(len(placed.loops), shared_level))
            queue.lay_out()
        for action in self._deferred:
            action()
        self._add_entry_waits()

    def _emit_shared_loops(self, loops: DepthFirstLoops, shared: TileSpace) -> list[TileSpace]:
        """Tile the last nest's positions, and move the retained rows at the start of each tile."""
        nests = self.nests
        dims = nests[-1].dims
        for index, dim in enumerate(dims):
            if dim.role == "position" and index != loops.retained_dim:
                shared.add_loop(index, loops.tile[index])
        self._condition = shared.get_condition(len(shared.loops))
        addresses = {
            buffer.storage: self.allocate_local(buffer.size_bytes) for buffer in loops.line_buffers
        }
        self.accumulator_address = self.allocate_local(loops.accumulator_bytes)
        self.line_buffers = LineBufferEmitter(nests, loops, addresses)
        spaces = self.line_buffers.make_spaces(shared)
        producers = {nest.output.view.storage: index for index, nest in enumerate(nests)}
        for storage in addresses:
            if rows := self.line_buffers.get_retained_rows(storage):
                source, target, condition = rows
                cost = CallCost(describe_move(nests[producers[storage]].precision), KernelVariant())
                source_index = len(self.builder.source_map) + producers[storage]
                condition = take_minimum(condition, self._condition)
                move = Move(source_index, source, target, cost, condition)
                self.get_queue("compute").add_command(shared.loops, move)
        return spaces

    def _add_entry_waits(self) -> None:
        builder, group, queues = self.builder, self._group, self._queues
        first = queues.get("fetch", queues["compute"])
        if group.core_set.has_barriers:
            first.entry_waits.append(builder.make_wait(self._state.barrier))
        else:
            builder.wait_for_local_memory(first)
        builder.wait_for_release(first)
        if "inbound" in queues:
            builder.wait_for_release(queues["inbound"])
            queues["inbound"].entry_waits.append(builder.make_wait(self._state.barrier))
        if group.loops and first is not queues["compute"]:
            # A move or a fill must not precede the group's start on its unit.
            queues["compute"].entry_waits.append(Wait(first.index, 1, self.instance))
        for access in self._accesses:
            order_tensor_access(builder, access, group)
        # The start is the end of each fetch's first iteration, or else of the first call.
        start_count = first.commands[-1].offset + 1 if group.loops is None else 1
        builder.group_starts.append(CounterValue(first.index, start_count))
        units = slice(group.first_unit, group.first_unit + self.instance.trip_count)
        builder.unit_releases[units] = [queues["store"].completion] * self.instance.trip_count
        self._state.completion = queues.get("outbound", queues["store"]).completion
        builder.final_writes[units] = [self._state.completion] * self.instance.trip_count
        if group.core_set.has_barriers:
            self._state.barrier = self._state.completion = builder.add_delay(
                len(builder.source_map) - 1,
                self.index,
                group.core_set.number,
                builder.platform.barrier_cycles,
                [self._state.completion],
            )
