"""Simulate a scenario's stream or its tasks, as one run."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from dspsim.analysis.layers import aggregate_layer_statistics
from dspsim.analysis.run import Run
from dspsim.cost.energy import compute_static_energy
from dspsim.errors import InputError, name_task
from dspsim.execution import PreparedNetwork
from dspsim.host import disable_gc
from dspsim.ir.mapping import AddressRange
from dspsim.mapper.pinned_groups import resolve_pinned_groups
from dspsim.mapper.streams.candidates import TaskPlanner
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.ports import find_shared_stop
from dspsim.mapper.streams.tasks import divide_chip
from dspsim.settings import Settings, StreamOptions
from dspsim.streaming.libraries import merge_platforms
from dspsim.streaming.selection import select_schedules
from dspsim.streaming.steady_state import SteadyState, StreamingPlatform


def simulate_streams(
    settings: Settings,
    networks: Mapping[str, PreparedNetwork],
    check: bool,
    golden: bool,
    progress: Callable[[float], None] | None,
) -> Run:
    """``networks`` has each task by name, or the one stream under the empty name."""
    for name, each in networks.items():
        if all(nest.kind == "host" for nest in each.model.nest_graph.nests):
            key = f"tasks.{name}" if name else "stream"
            raise InputError(f"{key}: no layer runs on the chip, so it has no rate; remove the key")
    platform = merge_platforms(networks)
    streams = {
        name: network.settings.stream or StreamOptions() for name, network in networks.items()
    }
    workloads = {name: _build_workload(name, network) for name, network in networks.items()}
    background = settings.stream.background_bytes_per_cycle if settings.stream else 0.0
    shared_stop = find_shared_stop(workloads, streams, platform)
    chip = StreamingPlatform(platform, background, shared_stop, settings.fast_forward)
    full_chip = ChipPartition(range(platform.cluster_count), AddressRange(0, shared_stop))
    with disable_gc():
        partitions = {"": full_chip}
        if settings.tasks:
            partitions = divide_chip(workloads, streams, chip.available, full_chip)
        planners = {
            name: TaskPlanner(workloads[name], streams[name], partitions[name], chip.available)
            for name in networks
        }
        state = select_schedules(planners, chip)
        watts = _compute_steady_power(state)
    cold_frames = {f.task: index for index, f in enumerate(state.mapping.frames) if not f.number}
    runs = {
        name: Run(
            network.settings,
            network.model,
            state.mapping,
            state.trace.commands.program,
            state.trace,
            network.notes,
            frame_index=cold_frames[name],
            stream=state.results[name],
            steady_watts=watts,
        )
        for name, network in networks.items()
    }
    if any(network.arrays is not None for network in networks.values()):
        from dspsim.streaming.values import execute_frames

        runs = execute_frames(runs, networks, state, chip, check, golden, progress)
    return _merge_tasks(settings, runs, state) if settings.tasks else runs[""]


def _build_workload(name: str, network: PreparedNetwork) -> TaskWorkload:
    """Pinned groups are made consecutive first, since a pipeline cuts the order of nests."""
    with name_task(name):
        nest_graph, options = resolve_pinned_groups(
            network.model.nest_graph, network.settings.mapping
        )
    return TaskWorkload(nest_graph, options, network.execute)


def _compute_steady_power(state: SteadyState) -> dict[str, float]:
    """Return watts by component: each task's energy for a frame at its rate, and the idle chip."""
    platform, watts = state.mapping.platform, Counter[str]()
    for index, frame in enumerate(state.mapping.frames):
        if frame.number == 1:
            rate = state.results[frame.task]["frames_per_second"]
            for layer in aggregate_layer_statistics(state.mapping, state.trace, index).layers:
                watts.update({part: joules * rate for part, joules in layer.energy.items()})
    return {**watts, **compute_static_energy(platform, platform.clock_hz)}


def _merge_tasks(settings: Settings, runs: Mapping[str, Run], state: SteadyState) -> Run:
    """Return the run of the task whose first frame is slowest, with the values of all tasks."""
    slowest = max(runs.values(), key=lambda run: run.cycles)
    notes = [f"{name}: {note}" for name, run in runs.items() for note in run.notes]
    notes += [
        f"Task {name} has too many frames to simulate throughout a frame of the slowest task, so "
        "its contention for DDR and DMA is underestimated."
        for name in state.truncated_tasks
    ]
    notes += [
        f"Task {name} runs the kernel library {library.name} ({library.description})."
        for name, run in runs.items()
        if (library := run.settings.platform.library)
        and library != slowest.settings.platform.library
    ]
    check = slowest.check
    for name, run in reversed(list(runs.items())):
        if run.check and not run.check.ok:
            check = replace(run.check, problem=f"task {name}: {run.check.problem}")
    outputs = {
        f"{n}.{key}": each for n, run in runs.items() for key, each in (run.outputs or {}).items()
    }
    return replace(
        slowest,
        settings=replace(
            settings, platform=slowest.settings.platform, mapping=slowest.settings.mapping
        ),
        notes=tuple(notes),
        outputs=None if slowest.outputs is None else outputs,
        golden={f"{n}.{key}": each for n, run in runs.items() for key, each in run.golden.items()},
        check=check,
        stream=slowest.stream if settings.stream else None,
        task_runs=runs,
    )
