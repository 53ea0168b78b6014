"""Order a group's reads and writes of feature maps after those of earlier groups."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspsim.codegen.builder import ProgramBuilder
from dspsim.codegen.hazards import Access, Footprints, find_producers, may_overlap
from dspsim.codegen.queues import QueueBuilder
from dspsim.codegen.tiles import OperandTile, locate_tile
from dspsim.ir.architecture import SHARED
from dspsim.ir.expression import Evaluator, Index, Variable, make_lookup
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.mapping import FusionGroup
from dspsim.ir.program import Interval


class TensorAccess(NamedTuple):
    queue: QueueBuilder
    operand: Operand
    is_write: bool
    get_footprints: Callable[[], Footprints | None]


def compute_footprints(
    nest: LoopNest, operand: Operand, bounds: tuple[Interval, ...], instance: Variable
) -> Footprints | None:
    """None where the instances are not known to touch separate ranges of the storage."""
    if all(
        [
            isinstance(start, int) or dim.role != "position"
            for (start, _), dim in zip(bounds, nest.dims)
        ]
    ):
        return None
    return _evaluate_footprints(
        locate_tile(operand, bounds, nest.dims)._replace(fill=None), instance
    )


@lru_cache(maxsize=4096)
def _evaluate_footprints(tile: OperandTile, instance: Variable) -> Footprints | None:
    if min(tile.tensor_strides_bytes, default=0) < 0:
        return None
    lowest = highest = tile.offset * tile.dtype.itemsize
    for extent, stride in zip(tile.moved_shape, tile.tensor_strides_bytes):
        highest = (extent - 1) * stride + highest
    zeros = np.zeros(instance.trip_count, np.int64)
    low, high = (zeros + each for each in Evaluator().evaluate_all((lowest, highest)))
    return tuple(low.tolist()), tuple(high.tolist())


def order_tensor_access(builder: ProgramBuilder, access: TensorAccess, group: FusionGroup) -> None:
    """A read waits for the producers of its footprint, and a write for all conflicting accesses."""
    queue, view = access.queue, access.operand.view
    allocation = group.allocations[view.storage]
    start, stop = allocation.address, allocation.address + allocation.size_bytes
    address_map = builder.address_maps[allocation.memory]
    earlier = [
        other
        for other in address_map.list_accesses(start, stop)
        if (
            access.is_write
            or (other.is_write and other.view and other.view.storage is view.storage)
        )
        and builder.queues[other.counter.queue].group_index != queue.group_index
        and may_overlap(view, other.view)
    ]
    recorded = Access(queue.completion, access.is_write, view, access.get_footprints)
    if access.is_write:
        builder.wait_for_accesses(queue, earlier, group.core_set)
        if math.prod(view.shape) == view.storage.size:
            address_map.overwrite_range(start, stop, [recorded])
        else:
            address_map.add_access(start, stop, recorded)
    else:
        for other in earlier:
            if not builder.is_behind_barrier(other.counter, group.core_set):
                _wait_for_producers(builder, access, other, group.batch_size)
        address_map.add_access(start, stop, recorded)
    if allocation.memory == SHARED:
        builder.record_tensor_use(view.storage, allocation, queue)


def _wait_for_producers(
    builder: ProgramBuilder, access: TensorAccess, write: Access, batch_size: int
) -> None:
    queue, counter = access.queue, write.counter
    written = write.get_footprints() if write.get_footprints and batch_size == 1 else None
    read = access.get_footprints() if written else None
    first: Index
    count: Index
    if batch_size > 1:
        # An instance reads only what those of its own frame have written.
        count = builder.queues[counter.queue].instance.trip_count // batch_size
        first = queue.instance // (queue.instance.trip_count // batch_size) * count
    elif written and read:
        first, count = (make_lookup(each, queue.instance) for each in find_producers(written, read))
    else:
        first, count = 0, builder.queues[counter.queue].instance.trip_count
    builder.wait_for_instances(queue, counter, first, count)
