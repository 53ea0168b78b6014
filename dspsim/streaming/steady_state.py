"""Simulate enough launches of all tasks, at once, for their periods to converge."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dspsim.analysis.launches import Launch, measure_launches
from dspsim.analysis.stream import (
    StreamResult,
    TaskSample,
    summarize_streams,
)
from dspsim.codegen.generate import generate_program
from dspsim.errors import InputError
from dspsim.ir import mapping as mappings
from dspsim.ir.architecture import SHARED
from dspsim.ir.platform import Platform
from dspsim.ir.trace import Trace
from dspsim.mapper.streams.assembly import assemble_stream
from dspsim.mapper.streams.plans import StreamPlan
from dspsim.settings import StreamOptions
from dspsim.simulator.machine import simulate_program
from dspsim.streaming.timetables import (
    add_missing_preemption,
    average_group_cycles,
    count_needed_launches,
    find_coverage_end,
    find_max_launch_counts,
    plan_timetables,
)

_MAX_PASS_COUNT = 3


class StreamingPlatform(NamedTuple):
    platform: Platform
    background_bytes_per_cycle: float
    shared_stop: int
    """The end of the shared memory that tasks divide. Without DDR, the ports follow it."""
    fast_forward: bool

    @property
    def available(self) -> Platform:
        """The platform less the background traffic, which has priority at the DDR port."""
        ddr = self.platform.ddr
        rate = ddr.bytes_per_cycle - self.background_bytes_per_cycle
        return replace(self.platform, ddr=replace(ddr, bytes_per_cycle=rate))


class SteadyState(NamedTuple):
    plans: Mapping[str, StreamPlan]
    mapping: mappings.Mapping
    trace: Trace
    results: dict[str, StreamResult]
    truncated_tasks: list[str]
    """Those whose simulated launches end before another task's first steady one does."""


def simulate_steady_state(
    plans: Mapping[str, StreamPlan], streams: Mapping[str, StreamOptions], chip: StreamingPlatform
) -> SteadyState:
    platform = chip.available
    max_counts = find_max_launch_counts(plans, platform, chip.shared_stop)
    tasks = plan_timetables(plans, streams, platform, max_counts)
    has_shared_unit = len({plan.units for plan in plans.values()}) < len(plans)
    for count in range(1, _MAX_PASS_COUNT + 1):
        mapping = assemble_stream(tasks, platform, chip.shared_stop)
        trace = _simulate_mapping(mapping, chip)
        launches: dict[str, list[Launch]] = {name: [] for name in plans}
        for frame, launch in zip(mapping.frames, measure_launches(mapping, trace)):
            launches[frame.task] += [launch] * (frame.number > 0)
        required_counts = count_needed_launches(tasks, launches, is_first_pass=count == 1)
        counts = [min(n, max_counts[task.name]) for task, n in zip(tasks, required_counts)]
        is_enough = counts == [task.launch_count for task in tasks]
        # The first order on a shared unit came from estimates.
        if (is_enough and not (has_shared_unit and count == 1)) or count == _MAX_PASS_COUNT:
            break
        tasks = [
            task._replace(launch_count=n, group_cycles=average_group_cycles(launches[task.name]))
            for task, n in zip(tasks, counts)
        ]
    window_end = min(find_coverage_end(task, launches[task.name]) for task in tasks)
    samples = {}
    for task in tasks:
        name, task_launches = task.name, add_missing_preemption(task, tasks, launches)
        steady = [launch for launch in task_launches if launch.end <= window_end] or task_launches[
            :1
        ]
        if len(tasks) == 1 and count > 1:
            steady = task_launches[len(task_launches) // 2 :]
        samples[name] = TaskSample(plans[name], streams[name], steady)
    truncated = [task.name for task, n in zip(tasks, required_counts) if n > task.launch_count]
    return SteadyState(plans, mapping, trace, summarize_streams(samples, platform), truncated)


def _simulate_mapping(mapping: mappings.Mapping, chip: StreamingPlatform) -> Trace:
    program, usable_bytes = generate_program(mapping), chip.platform.shared.usable_bytes
    if program.memory_sizes[SHARED] > usable_bytes:
        raise InputError(
            f"platform.ddr.size is 0, so weights, feature maps, inputs and outputs need "
            f"{program.memory_sizes[SHARED]} bytes of shared memory, but {usable_bytes} bytes are "
            "there; raise platform.shared.size"
        )
    return simulate_program(program, chip.platform, chip.fast_forward)
