"""A point's area, and lower bounds on its time, power and energy, before it is simulated."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dspsim import driver
from dspsim.apps.traffic.application import select_inputs
from dspsim.config.goal import Goal
from dspsim.cost.area import compute_area_mm2
from dspsim.cost.bounds import bound_transfer_cycles
from dspsim.cost.energy import compute_static_energy
from dspsim.ir.platform import Platform
from dspsim.passes.conversion import select_library
from dspsim.settings import Settings, StreamOptions
from dspsim.sweeps.evaluator import EvaluationOptions
from dspsim.sweeps.network_bounds import FrameWork, WorkEstimator

_MARGIN = 0.99
"""Covers fast-forwarding, and zeros that are spread unevenly over padded tiles."""


class PointBounds(NamedTuple):
    """Each field has the name of the total that it bounds."""

    area_mm2: float
    """Exact."""
    latency_seconds: float
    period_seconds: float
    """This and the following hold if the point meets its deadlines."""
    deadline_ratio: float
    power_watts: float
    energy_per_frame_joules: float


class _StreamBounds(NamedTuple):
    latency_seconds: float
    period_seconds: float
    chip_seconds: float
    """The computation of one frame, spread over all cores."""
    batch_size: int
    """The largest that the mapper can choose, and that can meet the deadline."""


def _bound_stream(
    work: FrameWork, stream: StreamOptions, platform: Platform, unit_count: int
) -> _StreamBounds:
    """The stream has at most ``unit_count`` compute units."""
    core_count = unit_count * platform.cores // platform.cluster_count
    is_serial = stream.schedule == "latency" or unit_count == 1
    batch_size = 1 if is_serial or stream.schedule == "pipeline" else unit_count
    if stream.frames_per_second and stream.max_latency_seconds:
        # The first frame of a batch waits for the others to arrive.
        arrival_count = stream.frames_per_second * stream.max_latency_seconds
        batch_size = min(batch_size, max(1, math.ceil(arrival_count - 1e-9)))
    latency = platform.launch_cycles + _MARGIN * work.bound_cycles(platform, core_count, is_serial)
    # Frames side by side can occupy every unit, even with a kernel that only one of them runs.
    unit_cycles = _MARGIN * sum(work.list_compute_cycles(core_count // unit_count))
    transfer = bound_transfer_cycles(work.count_ddr_bytes(batch_size), work.local_bytes, platform)
    period = max(unit_cycles / unit_count, _MARGIN * transfer, platform.launch_cycles / unit_count)
    cycles = (latency, latency if is_serial else period, unit_cycles / platform.cluster_count)
    latency_seconds, period_seconds, chip_seconds = (each / platform.clock_hz for each in cycles)
    return _StreamBounds(latency_seconds, period_seconds, chip_seconds, batch_size)


def _compute_idle_watts(platform: Platform) -> float:
    return sum(compute_static_energy(platform, platform.clock_hz).values())


class BoundEstimator:
    """Bound the points of one sweep."""

    def __init__(self, options: EvaluationOptions, goal: Goal) -> None:
        self._options, self._goal = options, goal
        self._cache, self._work = driver.CompilationCache(), WorkEstimator()
        self._needs_energy = bool(goal.max_power_watts) or goal.objective != "area"

    def bound_point(self, settings: Settings) -> PointBounds:
        cache = self._cache
        if settings.tasks:
            inputs = {name: select_inputs(task, None) for name, task in settings.tasks.items()}
            tasks = driver.prepare_tasks(settings, cache, inputs, values=False).values()
            return self._bound_streams(
                [self._work.bound_work(task.settings, task.model.nest_graph) for task in tasks]
            )
        graph = cache.get_graph(settings, select_inputs(settings, self._options.arrays))
        settings = select_library(graph, settings)
        model = cache.get_model(cache.get_pruned_graph(graph, settings), settings, None)
        work = self._work.bound_work(settings, model.nest_graph)
        return self._bound_streams([work]) if settings.stream else self._bound_inference(work)

    def _bound_inference(self, work: FrameWork) -> PointBounds:
        platform, deadline = work.settings.platform, self._goal.deadline_seconds
        cycles = _MARGIN * work.bound_cycles(platform, platform.cores, is_serial=True)
        seconds = (platform.launch_cycles + cycles) / platform.clock_hz
        joules = work.bound_dynamic_joules() if self._needs_energy else 0.0
        idle_watts = _compute_idle_watts(platform)
        return PointBounds(
            area_mm2=compute_area_mm2(platform.power),
            latency_seconds=seconds,
            period_seconds=seconds,
            deadline_ratio=seconds / (deadline or math.inf),
            power_watts=_MARGIN * (idle_watts + joules / (deadline or math.inf)),
            energy_per_frame_joules=_MARGIN * (idle_watts * seconds + joules),
        )

    def _bound_streams(self, frame_work: Sequence[FrameWork]) -> PointBounds:
        """Bound each stream as if it had all that the others can leave, and then their sum."""
        streams = [work.settings.stream or StreamOptions() for work in frame_work]
        platform = frame_work[0].settings.platform
        ddr_rate = platform.ddr.bytes_per_cycle - streams[0].background_bytes_per_cycle
        available = replace(platform, ddr=replace(platform.ddr, bytes_per_cycle=ddr_rate))
        free_unit_count = platform.cluster_count - sum(stream.core_count or 1 for stream in streams)
        has_shared_unit = free_unit_count < 0

        own_bounds, joules, min_rates, max_rates = [], [], [], []
        ratios: list[float] = []
        compute_load = ddr_load = 0.0
        for work, stream in zip(frame_work, streams):
            unit_count = stream.core_count or 1 + max(0, free_unit_count)
            stream_bounds = _bound_stream(
                work, stream, available, min(unit_count, platform.cluster_count)
            )
            rate, deadline = stream.frames_per_second or 0, stream.max_latency_seconds or math.inf
            min_rate = stream.min_frames_per_second or 0
            own_bounds.append(stream_bounds)
            ratios += (
                stream_bounds.latency_seconds / deadline,
                stream_bounds.period_seconds * max(rate, min_rate),
            )
            # Units of its own are reserved for a task even while it waits for a frame.
            compute_load += stream_bounds.chip_seconds * max(
                rate, 0 if has_shared_unit else 1 / deadline
            )
            ddr_load += (
                rate * work.count_ddr_bytes(stream_bounds.batch_size) / ddr_rate / platform.clock_hz
            )
            joules.append(
                work.bound_dynamic_joules(stream_bounds.batch_size) if self._needs_energy else 0.0
            )
            min_rates.append(rate or min_rate)
            max_rates.append(rate or 1 / max(stream_bounds.period_seconds, 1e-30))

        ratios += [load for load in (compute_load, _MARGIN * ddr_load) if load > 1]
        idle_watts = _compute_idle_watts(platform)
        dynamic_watts = math.sumprod(min_rates, joules)
        frame_joules = max(min(joules), dynamic_watts / sum(max_rates))
        return PointBounds(
            area_mm2=compute_area_mm2(platform.power),
            latency_seconds=max(point_bounds.latency_seconds for point_bounds in own_bounds),
            period_seconds=max(point_bounds.period_seconds for point_bounds in own_bounds),
            deadline_ratio=max(ratios),
            power_watts=_MARGIN * (idle_watts + dynamic_watts),
            energy_per_frame_joules=_MARGIN * (idle_watts / sum(max_rates) + frame_joules),
        )
