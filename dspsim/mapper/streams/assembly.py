"""Repeat the groups of each task for its frames, as one mapping."""

from collections.abc import Sequence
from dataclasses import replace

from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.arithmetic import align_size
from dspsim.ir.mapping import Allocation, CoreSet, Frame, FusionGroup, Mapping, NestMapping
from dspsim.ir.platform import Platform
from dspsim.ir.view import Storage
from dspsim.mapper.streams.ordering import GroupKey, TaskTimetable, order_groups
from dspsim.mapper.streams.plans import StreamPlan

type Allocations = dict[Storage, Allocation]


class _ExternalAllocator:
    """Allocates in DDR, or on a chip without it, in the shared memory from ``address`` on."""

    def __init__(self, memory: str, address: int) -> None:
        self._memory, self.address = memory, address

    def allocate_bytes(self, size_bytes: int) -> Allocation:
        self.address += size_bytes
        return Allocation(self._memory, self.address - size_bytes, size_bytes)

    def allocate_frames(self, plan: StreamPlan, launch_count: int) -> list[list[Allocations]]:
        """Return the allocations by launch and stage. Each launch has its own ports."""
        bases = [self._relocate_allocations(stage.allocations) for stage in plan.stages]
        slots = {
            storage: [
                slot._replace(address=slot.address + index * slot.size_bytes)
                if slot.memory == SHARED
                else self.allocate_bytes(slot.size_bytes)
                for index in range(depth)
            ]
            for storage, (slot, depth) in plan.fifos.items()
        }
        graph, launches = plan.workload.nest_graph, []
        ports = [each.view.storage for each in (*graph.inputs.values(), *graph.outputs.values())]
        for number in range(launch_count):
            frame_slots = {storage: slot[number % len(slot)] for storage, slot in slots.items()}
            for storage in dict.fromkeys(ports):
                frame_slots[storage] = self.allocate_bytes(
                    align_size(storage.size_bytes) * plan.batch_size
                )
            launches.append([base | frame_slots for base in bases])
        return launches

    def _relocate_allocations(self, allocations: Allocations) -> Allocations:
        spilled = {
            storage: allocation
            for storage, allocation in allocations.items()
            if allocation.memory == DDR
        }
        region = self.allocate_bytes(max((a + size for _, a, size in spilled.values()), default=0))
        return allocations | {
            storage: Allocation(region.memory, region.address + address, size_bytes)
            for storage, (_, address, size_bytes) in spilled.items()
        }


def assemble_stream(
    tasks: Sequence[TaskTimetable], platform: Platform, shared_stop: int
) -> Mapping:
    """``shared_stop`` is the end of the shared memory that the tasks' plans have divided."""
    allocator = _ExternalAllocator(
        *((DDR, 0) if platform.ddr.size_bytes else (SHARED, shared_stop))
    )
    allocations = [allocator.allocate_frames(task.plan, task.launch_count) for task in tasks]
    frames: list[Frame] = []
    first_frames = []
    for task, launches in zip(tasks, allocations):
        first_frames.append(len(frames))
        plan = task.plan
        # A launch is a blocking call. A pipeline admits as many frames as it has stages.
        is_limited = len(plan.stages) > 1 or platform.launch_cycles > 0
        for number, stages in enumerate(launches):
            has_predecessor = is_limited and number > len(plan.stages)
            frame = Frame(
                task.name,
                number,
                plan.batch_size,
                plan.units,
                plan.workload.nest_graph,
                {storage: each for stage in stages for storage, each in stage.items()},
                task.interval_cycles * (number > 1),
                len(frames) - len(plan.stages) if has_predecessor else None,
            )
            frames.append(frame)
    keys = order_groups(tasks, platform.launch_cycles)
    positions = {key: index for index, key in enumerate(keys)}
    core_sets = _list_core_sets([task.plan for task in tasks])
    groups: list[FusionGroup] = []
    for key in keys:
        plan = tasks[key.task].plan
        units, group = plan.stages[key.stage].units, plan.stages[key.stage].groups[key.group]
        group = replace(
            group,
            nests=tuple(_renumber_prefetch(nest, key, plan, positions) for nest in group.nests),
            core_set=core_sets[units],
            allocations=allocations[key.task][key.number][key.stage],
            frame_index=first_frames[key.task] + key.number,
        )
        groups.append(group)
    graph, first = frames[0].nest_graph, frames[0].allocations
    return Mapping(graph, platform, tuple(groups), first, tuple(frames))


def _list_core_sets(plans: Sequence[StreamPlan]) -> dict[range, CoreSet]:
    """A unit has barriers if any of the tasks that share it does."""
    barriers: dict[range, bool] = {}
    for plan in plans:
        for stage in plan.stages:
            has_barriers = plan.workload.options.synchronization == "barrier"
            barriers[stage.units] = has_barriers or barriers.get(stage.units, False)
    return {
        units: CoreSet(number, units.start, len(units), has_barriers)
        for number, (units, has_barriers) in enumerate(barriers.items())
    }


def _renumber_prefetch(
    mapped: NestMapping, key: GroupKey, plan: StreamPlan, positions: dict[GroupKey, int]
) -> NestMapping:
    """A prefetch that would start with its frame starts during the previous frame's last group."""
    buffer = mapped.weight_buffer
    if buffer is None or buffer.is_preloaded:
        return mapped
    can_prefetch = plan.workload.options.prefetch
    if buffer.earliest_group is None:
        earliest = None if can_prefetch else positions[key]
    elif buffer.earliest_group == 0 and key.number and can_prefetch:
        last = len(plan.stages[key.stage].groups) - 1
        earliest = positions[key._replace(number=key.number - 1, group=last)]
    else:
        earliest = positions[key._replace(group=buffer.earliest_group)]
    return mapped._replace(weight_buffer=buffer._replace(earliest_group=earliest))


def assemble_inference(plan: StreamPlan, platform: Platform, shared_stop: int) -> Mapping:
    """Return the mapping of a single frame that has the tiles of ``plan``."""
    cycles = [cycles for stage in plan.stages for cycles in stage.group_cycles]
    mapping = assemble_stream([TaskTimetable("", plan, 1, 0, 0, cycles)], platform, shared_stop)
    groups = tuple(replace(group, batch_size=1) for group in mapping.groups)
    return replace(mapping, groups=groups, frames=())
