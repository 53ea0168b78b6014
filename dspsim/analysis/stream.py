"""The steady state of each stream: its rate, its latency and the deadlines that it misses.

A few launches are simulated. They give the shortest period, and queueing follows in closed form.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypedDict

from dspsim.analysis.launches import Launch
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.plans import StreamPlan, compute_period_cycles
from dspsim.settings import Schedule, StreamOptions

HORIZON_FRAME_COUNT = 100
"""The latency of an overloaded stream has no bound, so it is given for this many frames."""
_TOLERANCE = 1 + 1e-7


class StreamResult(TypedDict):
    schedule: Schedule
    frames_per_second: float
    latency_seconds: float
    """The worst among ``frame_count`` frames, from arrival, or from the start if back to back."""
    ddr_bytes_per_frame: int
    missed_deadline_count: int
    frame_count: int
    max_frames_per_second: float
    """The highest sustainable rate, while other tasks keep their rates."""
    arrival_frames_per_second: float | None
    deadline_seconds: float | None
    is_overloaded: bool
    meets_deadline: bool | None
    cores: int
    first_core: int
    batch_size: int
    stage_cores: list[int]
    stage_seconds: list[float]
    resident_weight_bytes: int


class TaskSample(NamedTuple):
    """The simulated launches of one task after the cold one."""

    plan: StreamPlan
    stream: StreamOptions
    launches: Sequence[Launch]


def compute_interval_cycles(plan: StreamPlan, stream: StreamOptions, platform: Platform) -> float:
    """Return the time between the arrivals of launches, or 0 if they run back to back."""
    return plan.batch_size * platform.clock_hz / (stream.frames_per_second or math.inf)


def summarize_streams(
    samples: Mapping[str, TaskSample], platform: Platform
) -> dict[str, StreamResult]:
    """``platform`` has only the DDR bandwidth that the background traffic leaves."""
    # A single stream's launches differ by fill and drain; the slowest is the steady state.
    combine = max if len(samples) == 1 else fmean
    stage_cycles = {
        name: [
            combine(column) for column in zip(*[launch.stage_cycles for launch in sample.launches])
        ]
        for name, sample in samples.items()
    }
    intervals = {name: compute_interval_cycles(*s[:2], platform) for name, s in samples.items()}
    periods = {}
    for name, sample in samples.items():
        neighbors = [other for other, s in samples.items() if s.plan.units == sample.plan.units]
        periods[name] = compute_period_cycles(stage_cycles[name], platform)
        if len(samples) == 1 and len(sample.plan.stages) > 1:
            # While a pipeline fills, its first stages take more than their steady share of DDR.
            span_cycles = sample.launches[-1].end - sample.launches[0].start
            periods[name] = min(periods[name], span_cycles / len(sample.launches))
        if len(neighbors) > 1:
            busy_cycles = {other: sum(stage_cycles[other]) for other in neighbors}
            periods[name] = max(periods[name], _share_unit(name, busy_cycles, intervals))
    ddr_cycles = {
        name: fmean(launch.ddr_service_bytes for launch in sample.launches)
        / platform.ddr.bytes_per_cycle
        for name, sample in samples.items()
    }
    periods = _share_ddr(periods, intervals, ddr_cycles)
    return {
        name: _summarize_stream(sample, stage_cycles[name], periods[name], platform)
        for name, sample in samples.items()
    }


def _share_ddr(
    periods: Mapping[str, float], intervals: Mapping[str, float], ddr_cycles: Mapping[str, float]
) -> dict[str, float]:
    """Return ``periods``, lengthened until DDR can serve all tasks.

    A few launches can underestimate the contention. Tasks that saturate DDR bear the correction.
    """
    periods = {name: max(periods[name], ddr_cycles[name]) for name in periods}
    actual = {name: max(periods[name], intervals[name]) for name in periods}
    loads = {name: ddr_cycles[name] / actual[name] for name in periods if ddr_cycles[name]}
    if sum(loads.values()) <= _TOLERANCE:
        return periods
    sustained = {name: load for name, load in loads.items() if periods[name] <= intervals[name]}
    if sum(sustained.values()) >= 1:
        sustained = {name: load for name, load in sustained.items() if load < 1 / len(loads)}
    sustained_load = sum(sustained.values())
    factor = (sum(loads.values()) - sustained_load) / (1 - sustained_load)
    return periods | {name: actual[name] * factor for name in loads if name not in sustained}


def _share_unit(
    name: str, busy_cycles: Mapping[str, float], intervals: Mapping[str, float]
) -> float:
    """Return the shortest period of task ``name`` on a unit that runs the earliest deadline.

    Under permanent overload, that policy stretches every period by the total load.
    """
    loads = {task: busy_cycles[task] / intervals[task] for task in busy_cycles if intervals[task]}
    load = sum(loads.values())
    if name in loads:
        return intervals[name] * load if load >= 1 else busy_cycles[name] / (1 - load + loads[name])
    return (
        busy_cycles[name] * (len(busy_cycles) - len(loads)) / (1 - load) if load < 1 else math.inf
    )


def _list_latencies(
    sample: TaskSample, period_cycles: float, interval_cycles: float
) -> list[float]:
    """Return the cycles of each frame of the horizon. A frame waits for its batch to fill."""
    launches, batch_size = sample.launches, sample.plan.batch_size
    if interval_cycles:
        measured = [launch.end - launch.arrival for launch in launches]
    else:
        stage_count = len(sample.plan.stages)
        full_cycles = stage_count * period_cycles if stage_count > 1 else 0.0
        measured = [max(launch.end - launch.start, full_cycles) for launch in launches]
    growth = period_cycles - interval_cycles
    is_overloaded = 0 < interval_cycles * _TOLERANCE < period_cycles
    latencies = []
    for frame in range(max(HORIZON_FRAME_COUNT, 2 * batch_size)):
        number, position = divmod(frame, batch_size)
        cycles = (
            measured[0] + number * growth if is_overloaded else measured[number % len(measured)]
        )
        latencies.append(cycles + interval_cycles * (batch_size - 1 - position) / batch_size)
    return latencies


def _summarize_stream(
    sample: TaskSample, stage_cycles: Sequence[float], period_cycles: float, platform: Platform
) -> StreamResult:
    (plan, stream, launches), clock_hz = sample, platform.clock_hz
    interval_cycles = compute_interval_cycles(plan, stream, platform)
    latencies = [
        each / clock_hz for each in _list_latencies(sample, period_cycles, interval_cycles)
    ]
    rate, deadline = stream.frames_per_second, stream.max_latency_seconds
    max_rate = plan.batch_size * clock_hz / period_cycles
    is_overloaded = rate > max_rate * _TOLERANCE if rate else not max_rate
    missed_count = sum(latency > deadline * _TOLERANCE for latency in latencies) if deadline else 0
    required_rate = stream.min_frames_per_second
    if required_rate and required_rate > max_rate * _TOLERANCE:
        missed_count = len(latencies)
    core_count = platform.cores // platform.cluster_count
    return StreamResult(
        schedule=plan.schedule,
        frames_per_second=max_rate if is_overloaded else rate or max_rate,
        latency_seconds=max(latencies),
        ddr_bytes_per_frame=round(fmean(launch.ddr_bytes for launch in launches) / plan.batch_size),
        missed_deadline_count=missed_count,
        frame_count=len(latencies),
        max_frames_per_second=max_rate,
        arrival_frames_per_second=rate,
        deadline_seconds=deadline,
        is_overloaded=is_overloaded,
        meets_deadline=not (is_overloaded or missed_count) if deadline or required_rate else None,
        cores=len(plan.units) * core_count,
        first_core=plan.units.start * core_count,
        batch_size=plan.batch_size,
        stage_cores=[len(stage.units) * core_count for stage in plan.stages],
        stage_seconds=[cycles / clock_hz for cycles in stage_cycles],
        resident_weight_bytes=plan.resident_weight_bytes,
    )
