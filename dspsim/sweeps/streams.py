"""The totals that a sweep records for a point's stream or tasks."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dspsim.analysis.run import Run
from dspsim.analysis.stream import StreamResult

_MAX_PERIOD_SECONDS = 1e9
"""Stands for the infinite period of a task that gets no time on its core."""
_LIMITING_DDR_LOAD = 0.5
"""Above this utilization, DDR counts as the cause of the cores' stalls and idle time."""
_STREAM_KEYS = (
    "schedule",
    "frames_per_second",
    "max_frames_per_second",
    "latency_seconds",
    "deadline_seconds",
    "is_overloaded",
    "ddr_bytes_per_frame",
)


def summarize_streams(run: Run, power_watts: float) -> dict[str, Any]:
    """Return the steady state's totals: each task's, and the worst of them. Empty without one."""
    if not (streams := run.streams):
        return {}
    ratios = {name: _compute_deadline_ratio(run.task_runs.get(name, run)) for name in streams}
    critical = max(streams, key=lambda name: (ratios[name], _get_period_seconds(streams[name])))
    results = streams.values()
    totals: dict[str, Any] = {
        "frames_per_second": min(result["frames_per_second"] for result in results),
        "max_frames_per_second": min(result["max_frames_per_second"] for result in results),
        "period_seconds": max(map(_get_period_seconds, results)),
        "latency_seconds": max(result["latency_seconds"] for result in results),
        "is_overloaded": any(result["is_overloaded"] for result in results),
        "deadline_ratio": ratios[critical] or None,
        "energy_per_frame_joules": power_watts
        / sum(result["frames_per_second"] for result in results),
        "bottleneck": _find_steady_bottleneck(run, critical),
    }
    if not run.task_runs:
        return totals | _select_fields(streams[""], "", _STREAM_KEYS)
    for name, result in streams.items():
        totals |= _select_fields(result, f"tasks.{name}.", ("cores", *_STREAM_KEYS))
    return totals | {"critical_task": critical}


def _select_fields(
    result: Mapping[str, object], prefix: str, keys: tuple[str, ...]
) -> dict[str, object]:
    return {prefix + key: result[key] for key in keys}


def _get_period_seconds(result: StreamResult) -> float:
    rate = result["max_frames_per_second"]
    return 1 / rate if rate else _MAX_PERIOD_SECONDS


def _compute_deadline_ratio(run: Run) -> float:
    """Return latency over deadline or the required rate over the highest, if that is more.

    It is 0 without a deadline, and over 1 exactly if the stream misses it.
    """
    result, options = run.stream, run.settings.stream
    if not (result and options) or result["meets_deadline"] is None:
        return 0.0
    latency, period = result["latency_seconds"], _get_period_seconds(result)
    if result["is_overloaded"]:  # its queue, and so its latency, grows without limit
        # auto then takes the highest rate, whose latency says nothing about the nearest design.
        latency = (
            period if options.schedule == "auto" else max(sum(result["stage_seconds"]), period)
        )
    rate = max(options.frames_per_second or 0, options.min_frames_per_second or 0)
    ratio = max(latency / (options.max_latency_seconds or math.inf), period * rate)
    return min(ratio, 1.0) if result["meets_deadline"] else max(ratio, math.nextafter(1, 2))


def _find_steady_bottleneck(run: Run, task: str) -> str:
    """The first frame's bottleneck is often DDR, for weights that later frames find on chip."""
    platform, result = run.settings.platform, run.streams[task]
    keys = [(frame.task, frame.number) for frame in run.mapping.frames]
    causes = Counter[str]()
    for layer in replace(run.task_runs.get(task, run), frame_index=keys.index((task, 1))).layers:
        causes.update(layer.causes)
    # Those idle cycles start at time 0. Only the ones within the frame count.
    del causes["other_cores"]
    stage_cycles = max(result["stage_seconds"], default=0.0) * platform.clock_hz
    causes["other_cores"] = round(stage_cycles - causes.total() + causes["launch"])
    cause = max(causes, key=causes.__getitem__)
    ddr_rate = sum(
        stream["ddr_bytes_per_frame"] * stream["frames_per_second"]
        for name, stream in run.streams.items()
        if name != task
    )
    ddr_rate += result["ddr_bytes_per_frame"] * result["max_frames_per_second"]
    ddr_load = ddr_rate / platform.clock_hz / run.mapping.platform.ddr.bytes_per_cycle
    is_waiting = cause not in ("compute", "decode", "launch")
    return "ddr" if is_waiting and ddr_load > _LIMITING_DDR_LOAD else cause
