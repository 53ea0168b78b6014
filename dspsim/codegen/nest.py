"""Emit one loop nest of a fusion group: its fetches, decodes, kernel calls and stores."""

import math
from functools import partial
from typing import TYPE_CHECKING

from dspsim.codegen.queues import CircularBuffer, PlacedCommand
from dspsim.codegen.staging import WeightStager
from dspsim.codegen.tiles import TileSpace, locate_tile, make_byte_region, make_dense_region
from dspsim.codegen.weights import WeightTileLayout
from dspsim.ir.architecture import LOCAL, SHARED
from dspsim.ir.expression import Index, flatten_loops, take_minimum
from dspsim.ir.mapping import NestMapping
from dspsim.ir.program import (
    Call,
    CallCost,
    Copy,
    Decode,
    Fill,
    Interval,
    Region,
    SourceEntry,
)
from dspsim.ir.tiling import list_operand_groups, order_dims
from dspsim.ir.workload import describe_workload

if TYPE_CHECKING:
    from dspsim.codegen.group import GroupEmitter


class NestCommandEmitter:
    def __init__(
        self,
        group: GroupEmitter,
        mapped: NestMapping,
        space: TileSpace,
        region_bounds: tuple[Interval, ...],
    ) -> None:
        """``space`` has the group's shared loops, and gains the nest's own."""
        self._group, self._mapped, self._space = group, mapped, space
        self._region_bounds = region_bounds
        self._nest, self._schedule = nest, schedule = mapped.nest, mapped.schedule
        self._source_index = len(group.builder.source_map)
        group.builder.source_map.append(SourceEntry(nest.name, nest.step, group.index, nest.output))
        scope = group.nests.index(nest)
        self._shared_level = output_level = len(space.loops)
        for dim in order_dims(nest.dims, schedule.order):
            role, is_single = nest.dims[dim].role, nest.dims[dim].single
            if group.line_buffers is None or role != "position" or is_single:
                space.add_loop(dim, schedule.tile[dim], scope)
            if role != "sum":
                output_level = len(space.loops)
        self._output_loops, sum_loops = space.loops[:output_level], space.loops[output_level:]
        self._pass_index = flatten_loops(sum_loops)
        self._is_last = (self._pass_index + 1) // math.prod([v.trip_count for v in sum_loops])
        self._bounds = space.bounds
        self._operand_groups = list_operand_groups(nest)
        sizes = schedule.buffer_sizes
        self._addresses = [
            group.allocate_local(size * depth)
            for size, depth in zip(sizes.operand_groups, schedule.depths)
        ]
        self._accumulator_address = group.allocate_local(sizes.accumulators)
        if group.accumulator_address is not None:
            self._accumulator_address = group.accumulator_address
        self._inputs: dict[int, Region] = {}
        self._sparse_input: tuple[int, int] | None = None
        self._fills: list[Fill] = []
        self._fetched: list[tuple[CircularBuffer, PlacedCommand]] = []
        self._cost = CallCost(describe_workload(nest), schedule.variant)
        if group.builder.architecture.unit.core_count > 1:
            self._cost = CallCost(*self._cost[:2], schedule.split, schedule.alignments)

    def emit_commands(self) -> None:
        groups, space = self._operand_groups, self._space
        # The operand that changes least is fetched first, since its buffer has long been free.
        is_weights_last = self._schedule.order == "positions"
        for index in sorted(
            range(len(groups) - 1),
            key=lambda i: (
                len(space.get_loops(groups[i].dims)),
                groups[i].is_weights == is_weights_last,
            ),
        ):
            if groups[index].is_weights:
                self._fetch_weights(index)
            else:
                self._fetch_feature_map(index)
        self._call_and_store()

    def _make_buffer(self, index: int, loop_count: int) -> CircularBuffer:
        size_bytes = self._schedule.buffer_sizes.operand_groups[index]
        depth, loops = self._schedule.depths[index], self._space.loops[:loop_count]
        return CircularBuffer(self._addresses[index], size_bytes, depth, loops)

    def _fetch_feature_map(self, index: int) -> None:
        (operand,), (input_index,), dims, _ = self._operand_groups[index]
        group, space = self._group, self._space
        if group.line_buffers and group.line_buffers.has_operand(operand):
            self._inputs[input_index] = group.line_buffers.locate_operand(operand, self._bounds)
            is_first_call = 1 - take_minimum(flatten_loops(space.loops[self._shared_level :]), 1)
            self._fills += group.take_fills(operand.view.storage, is_first_call)
            return
        buffer = self._make_buffer(index, len(space.get_loops(dims)))
        condition = space.get_condition(len(buffer.loops))
        tile = locate_tile(operand, self._bounds, self._nest.dims)
        local = self._inputs[input_index] = tile.get_local_region(buffer.address)
        memory, address = group.locate_storage(operand.view.storage)
        source, target = tile.get_tensor_region(memory, address), tile.get_interior(local)
        copy = Copy(
            self._source_index,
            source,
            target,
            "inputs",
            index,
            space.get_bounds(len(buffer.loops)),
            condition,
        )
        size_bytes = self._schedule.buffer_sizes.operand_groups[index]
        hops = group.add_hops(copy, buffer.loops, size_bytes)
        hops[-1].fills = tile.list_fills(local, condition)
        group.record_access(hops[0], self._nest, operand, self._region_bounds)
        self._fetched.append((buffer, hops[-1]))

    def _fetch_weights(self, index: int) -> None:
        group, mapped, source_index = self._group, self._mapped, self._source_index
        operands = self._operand_groups[index]
        layout = WeightTileLayout(
            mapped, operands, self._space, group.instance, group.get_split(mapped), self._is_last
        )
        layout.allocate_addresses(group.builder, source_index)
        stager = None
        memory = layout.memory
        table_address = layout.table_address
        address = layout.offset + layout.address
        if mapped.weight_buffer and not mapped.weight_buffer.is_preloaded:
            stager = WeightStager(group.builder, group.index, mapped, layout)
            memory, table_address, address = SHARED, stager.table_address, stager.tile_address
        buffer = self._make_buffer(index, len(layout.fetch_loops))
        condition = self._space.get_condition(len(buffer.loops))

        def make_copy(source: Index, target: Index, size_bytes: Index) -> Copy:
            regions = (
                make_byte_region(*each, size_bytes) for each in ((memory, source), (LOCAL, target))
            )
            return Copy(source_index, next(regions), next(regions), "weights", index)

        queue, table_fetch = group.get_queue("fetch"), None
        if layout.table_bytes:
            local_tables = group.allocate_local(self._schedule.buffer_sizes.tables)
            table_fetch = queue.add_command(
                (), make_copy(table_address, local_tables, layout.table_bytes)
            )
            queue.commands.insert(0, queue.commands.pop())
        copy = make_copy(address, buffer.address, layout.size_bytes)
        fetch = queue.add_command(
            buffer.loops,
            copy._replace(bounds=self._space.get_bounds(len(buffer.loops)), condition=condition),
        )
        for input_index, offset, _, bounds, _ in layout.operands:
            dtype = self._nest.inputs[input_index].view.storage.dtype
            shape = [extent for _, extent in bounds]
            self._inputs[input_index] = make_dense_region(
                LOCAL, buffer.address + offset, shape, dtype
            )
        if table_fetch:
            self._decode_weights(layout, buffer, fetch, table_fetch)
        if not table_fetch or len(layout.operands) > 1:
            self._fetched.append((buffer, fetch))
        if stager:
            group.defer_action(
                lambda: group.builder.weights.append(
                    stager.emit_commands(source_index, fetch, table_fetch)
                )
            )
        else:
            group.builder.weights.append(layout.describe_stages(source_index))

    def _decode_weights(
        self,
        layout: WeightTileLayout,
        buffer: CircularBuffer,
        fetch: PlacedCommand,
        table_fetch: PlacedCommand,
    ) -> None:
        group, coded = self._group, layout.operands[-1]
        assert isinstance(table_fetch.command, Copy)
        target_bytes = self._schedule.buffer_sizes.decoded
        stream = self._inputs[coded.input_index]
        target = stream._replace(address=group.allocate_local(target_bytes))
        self._inputs[coded.input_index] = target
        self._cost = self._cost._replace(nonzero_count=layout.nonzero_count)
        if self._schedule.variant.skip_zeros:
            self._sparse_input = (coded.input_index, target_bytes)
        source = make_byte_region(LOCAL, stream.address, coded.size_bytes)
        tables, condition = table_fetch.command.target, fetch.command.condition
        command = Decode(
            self._source_index, tables, source, target, target_bytes, self._cost, condition
        )
        decode = group.get_queue("compute").add_command(buffer.loops, command)
        # The call reads the tile's other operands after the decode, and then frees the buffer.
        group.defer_action(lambda: buffer.order_accesses(fetch, decode, len(layout.operands) == 1))

    def _call_and_store(self) -> None:
        group, nest, space = self._group, self._nest, self._space
        line_buffers, buffer = group.line_buffers, None
        if line_buffers and line_buffers.has_operand(nest.output):
            output = line_buffers.locate_operand(nest.output, self._bounds)
        else:
            buffer = self._make_buffer(-1, len(self._output_loops))
            tile = locate_tile(nest.output, self._bounds, nest.dims)
            output = tile.get_local_region(buffer.address)
        accumulators = None
        if dtype := nest.accumulator_dtype:
            accumulators = make_dense_region(LOCAL, self._accumulator_address, output.shape, dtype)
        command = Call(
            self._source_index,
            nest.kernel,
            self._bounds,
            tuple([self._inputs[index] for index in range(len(nest.inputs))]),
            output,
            accumulators,
            1 - self._pass_index,
            self._is_last,
            self._cost,
            self._sparse_input,
            space.get_condition(len(space.loops)),
        )
        call = group.get_queue("compute").add_command(space.loops, command, self._fills)
        for fetched, fetch in self._fetched:
            group.defer_action(partial(fetched.order_accesses, fetch, call))
        if buffer is None:
            return
        memory, address = group.locate_storage(nest.output.view.storage)
        index, condition = len(self._operand_groups) - 1, space.get_condition(len(buffer.loops))
        target = tile.get_tensor_region(memory, address)
        copy = Copy(
            self._source_index,
            output,
            target,
            "outputs",
            index,
            space.get_bounds(len(buffer.loops)),
            condition,
        )
        hops = group.add_hops(copy, buffer.loops, self._schedule.buffer_sizes.operand_groups[-1])
        group.defer_action(partial(buffer.order_accesses, call, hops[0]))
        group.record_access(hops[-1], nest, nest.output, self._region_bounds)
