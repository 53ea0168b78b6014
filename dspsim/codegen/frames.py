"""Emit the control commands of each frame of a stream: arrival, launch and completion."""

from dspsim.codegen.builder import LAUNCHED, ProgramBuilder
from dspsim.ir.mapping import locate_in_batch
from dspsim.ir.program import CounterValue, FrameMarkers, PortLocation, format_port_name

_ARRIVAL, _LAUNCH, _COMPLETION = _ROLES = range(3)
"""Each task has a control lane for each of these, after the lanes of the barriers."""


class FrameEmitter:
    def __init__(self, builder: ProgramBuilder) -> None:
        self._builder, self._frames = builder, builder.mapping.frames
        groups = builder.mapping.groups
        self._last_groups = {group.frame_index: index for index, group in enumerate(groups)}
        self._first_lane = max((group.core_set.number for group in groups), default=0) + 1
        self._tasks = list(dict.fromkeys(frame.task for frame in self._frames))
        self._arrivals: dict[int, CounterValue] = {}
        self._completions: dict[int, CounterValue] = {}
        self._final_writes: list[dict[int, CounterValue]] = [{} for _ in self._frames]

    def _add_delay(
        self, role: int, group_index: int, cycles: float, counters: list[CounterValue]
    ) -> CounterValue:
        builder = self._builder
        task = self._frames[builder.mapping.groups[group_index].frame_index].task
        lane = self._first_lane + self._tasks.index(task) * len(_ROLES) + role
        source_index = len(builder.source_map) - 1 if role == _COMPLETION else -1
        return builder.add_delay(source_index, group_index, lane, cycles, dict.fromkeys(counters))

    def begin_group(self, group_index: int) -> None:
        """Before a frame's first group, add the counter that all its groups wait for."""
        builder = self._builder
        index = builder.mapping.groups[group_index].frame_index
        if not self._frames or index in self._arrivals:
            return
        frame = self._frames[index]
        if not frame.number:
            self._arrivals[index] = LAUNCHED
            return
        warm_ups = [
            self._completions[other]
            for other, each in enumerate(self._frames)
            if frame.number == 1 and not each.number
        ]
        arrival = self._add_delay(_ARRIVAL, group_index, frame.interval_cycles, warm_ups)
        self._arrivals[index] = builder.releases[index] = arrival
        if frame.predecessor is not None or builder.platform.launch_cycles:
            earlier = [] if frame.predecessor is None else [self._completions[frame.predecessor]]
            builder.releases[index] = self._add_delay(
                _LAUNCH, group_index, builder.platform.launch_cycles, [arrival, *earlier]
            )

    def end_group(self, group_index: int) -> None:
        """After a frame's last group, add the barrier that signals its completion to the host."""
        if not self._frames:
            return
        builder = self._builder
        group = builder.mapping.groups[group_index]
        index, queue = group.frame_index, builder.queues[-1]
        if queue.role != "host":
            completion = builder.core_sets[group.core_set].completion
            count = builder.queues[completion.queue].instance.trip_count
            units = range(group.first_unit, group.first_unit + count)
            self._final_writes[index] |= dict.fromkeys(units, completion)
        if self._last_groups[index] == group_index:
            counters = [builder.releases.get(index, LAUNCHED), *self._final_writes[index].values()]
            cycles = 0.0 if group.core_set.has_barriers else builder.platform.barrier_cycles
            self._completions[index] = self._add_delay(_COMPLETION, group_index, cycles, counters)

    def list_markers(self) -> tuple[FrameMarkers, ...]:
        return tuple(
            FrameMarkers(
                self._arrivals[index],
                self._builder.releases.get(index, LAUNCHED),
                self._completions[index],
            )
            for index in range(len(self._frames))
        )

    def locate_ports(self) -> tuple[dict[str, PortLocation], dict[str, PortLocation]]:
        """Return the inputs and the outputs of all frames."""
        inputs: dict[str, PortLocation] = {}
        outputs: dict[str, PortLocation] = {}
        for frame in self._frames:
            graph, size = frame.nest_graph, frame.batch_size
            for ports, bindings in ((inputs, graph.inputs), (outputs, graph.outputs)):
                for name, binding in bindings.items():
                    storage = binding.view.storage
                    for index in range(size):
                        memory, address = locate_in_batch(frame.allocations, storage, index, size)
                        assert isinstance(address, int)
                        key = format_port_name(frame.task, frame.number * size + index, name)
                        ports[key] = PortLocation(binding, address, memory)
        return inputs, outputs
