"""The state of code generation that outlives a fusion group."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from dspsim.codegen.hazards import Access, AddressMap
from dspsim.codegen.queues import QueueBuilder
from dspsim.ir.architecture import DDR, SHARED, expand_platform
from dspsim.ir.expression import (
    Index,
    Variable,
    is_at_least,
    make_lookup,
    make_variable,
    take_maximum,
)
from dspsim.ir.mapping import Allocation, CoreSet, Frame, FusionGroup, Mapping
from dspsim.ir.program import (
    ConstantTiles,
    CounterValue,
    Delay,
    LiveRange,
    QueueRole,
    SourceEntry,
    Wait,
    WeightStages,
)
from dspsim.ir.view import Storage

LAUNCHED = CounterValue(0, 1)


class CoreSetState:
    """The state that earlier groups on a set of compute units pass to the next one."""

    def __init__(self) -> None:
        self.barrier = LAUNCHED
        self.completion = LAUNCHED
        """The completion of the latest group, including its barrier if it has one."""
        self.prefetch = LAUNCHED
        self.ring_address = 0
        """The end of the latest weights in shared memory."""


class ProgramBuilder:
    def __init__(self, mapping: Mapping) -> None:
        self.mapping, self.platform = mapping, mapping.platform
        self.architecture = expand_platform(mapping.platform)
        self.queues: list[QueueBuilder] = []
        self.constants: list[ConstantTiles] = []
        self.source_map: list[SourceEntry] = []
        self.live_ranges: list[LiveRange] = []
        self.weights: list[WeightStages] = []
        self.address_maps: dict[str, AddressMap] = defaultdict(AddressMap)
        self.core_sets: dict[CoreSet, CoreSetState] = defaultdict(CoreSetState)
        self.group_starts: list[CounterValue] = []
        """By group, when its first tile has been fetched."""
        self.unit_releases = [LAUNCHED] * self.architecture.unit.instance_count
        """By compute unit, when the latest group has stored its last tile from local memory."""
        self.final_writes = list(self.unit_releases)
        """The same, once that tile has made its last hop."""
        self.releases: dict[int, CounterValue] = {}
        """By frame, what its groups wait for, unless that is the first launch."""
        self.tensor_live_ranges: list[LiveRange] = []
        self._live_indices: dict[tuple[Storage, Allocation, int], int] = {}
        self.weight_addresses: dict[Hashable, int] = {}
        self.persistent_prefetches: dict[Hashable, int] = {}
        self.memory_sizes = {DDR: 0, SHARED: 0}
        owners: tuple[Mapping | Frame | FusionGroup, ...] = (
            mapping,
            *mapping.frames,
            *mapping.groups,
        )
        for group_allocations in {
            id(owner.allocations): owner.allocations for owner in owners
        }.values():
            for memory, address, size_bytes in group_allocations.values():
                self.reserve_memory(memory, address + size_bytes)
        self.add_delay(-1, -1, 0, mapping.platform.launch_cycles, ())

    def reserve_memory(self, memory: str, stop: int) -> None:
        if stop > self.memory_sizes.get(memory, 0):
            self.memory_sizes[memory] = stop

    def record_tensor_use(
        self, storage: Storage, allocation: Allocation, queue: QueueBuilder
    ) -> None:
        """A feature map is live from its first write, until the last of its users."""
        frame_index = self.mapping.groups[queue.group_index].frame_index
        ranges, key = self.tensor_live_ranges, (storage, allocation, frame_index)
        index = self._live_indices.get(key)
        if index is None:
            index = self._live_indices[key] = len(ranges)
            ranges.append(
                LiveRange("outputs", allocation.size_bytes, CounterValue(queue.index, 0), ())
            )
        ranges[index] = ranges[index]._replace(users=(*ranges[index].users, queue.completion))

    def add_queue(
        self,
        role: QueueRole,
        group_index: int,
        first_lane: int,
        instance: Variable,
        engine: str | None = None,
    ) -> QueueBuilder:
        index = len(self.queues)
        self.queues.append(QueueBuilder(index, role, group_index, first_lane, instance, engine))
        return self.queues[-1]

    def add_delay(
        self,
        source_index: int,
        group_index: int,
        lane: int,
        cycles: float,
        counters: Iterable[CounterValue],
    ) -> CounterValue:
        """Add the launch or a barrier, which starts when all ``counters`` are reached."""
        queue = self.add_queue("control", group_index, lane, make_variable(0, 1, "instance"))
        queue.entry_waits += map(self.make_wait, counters)
        queue.add_command((), Delay(source_index, cycles))
        queue.lay_out()
        return queue.completion

    def make_wait(self, counter: CounterValue) -> Wait:
        return Wait(*counter, 0, self.queues[counter.queue].instance.trip_count)

    def wait_for_release(self, queue: QueueBuilder) -> None:
        """Make ``queue`` start after the launch of its group's frame."""
        if release := self.releases.get(self.mapping.groups[queue.group_index].frame_index):
            queue.entry_waits.append(self.make_wait(release))

    def is_behind_barrier(self, counter: CounterValue, core_set: CoreSet) -> bool:
        """Whether the latest barrier of ``core_set`` implies that ``counter`` was reached."""
        queue = self.queues[counter.queue]
        if not core_set.has_barriers or queue.role == "host":
            return False
        return self.mapping.groups[queue.group_index].core_set == core_set

    def wait_for_accesses(
        self, queue: QueueBuilder, accesses: Iterable[Access], core_set: CoreSet
    ) -> None:
        """Make every instance of ``queue`` start after all instances of each access."""
        values: dict[int, int] = {}
        for access in accesses:
            index, value = access.counter
            if not self.is_behind_barrier(access.counter, core_set):
                values[index] = max(value, values.get(index, 0))
        for index, value in values.items():
            self.wait_for_instances(
                queue, CounterValue(index, value), 0, self.queues[index].instance.trip_count
            )

    def wait_for_instances(
        self, queue: QueueBuilder, counter: CounterValue, first: Index, count: Index
    ) -> None:
        """The wait is remote unless it is for the instance on the waiter's own unit."""
        other = self.queues[counter.queue]
        is_remote: Index
        if "host" in (queue.role, other.role):
            is_remote = 0
        elif isinstance(count, int) and count > 1:
            is_remote = 1
        else:
            distance = first + (other.first_lane - queue.first_lane) - queue.instance
            is_remote = take_maximum(distance * distance, is_at_least(count, 2))
        queue.entry_waits.append(Wait(*counter, first, count, is_remote))

    def wait_for_local_memory(self, queue: QueueBuilder) -> None:
        """Make each instance start when the previous group on its unit has left local memory."""
        instance = queue.instance
        releases = self.unit_releases[queue.first_lane : queue.first_lane + instance.trip_count]
        for counter in dict.fromkeys(releases):
            count = make_lookup([int(release == counter) for release in releases], instance)
            first = instance + (queue.first_lane - self.queues[counter.queue].first_lane)
            queue.entry_waits.append(Wait(*counter, 0 if counter == LAUNCHED else first, count))
