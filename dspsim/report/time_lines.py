"""The summary's lines that explain a run's time."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from dspsim.analysis.stream import StreamResult
from dspsim.report import formatting
from dspsim.report.formatting import format_count, format_percentage, format_size

_MIN_FRACTION = 5e-4
"""The smallest fraction that is not formatted as 0.0%."""


def build_time_lines(run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """``run`` is a run of ``result.json`` with at least one cycle."""
    cycles, breakdown = run["cycles"], run["compute_breakdown"]
    format_cause = partial(formatting.format_cause, is_single_core=formatting.has_single_core(run))
    verdict = format_cause(run["bottleneck"])
    largest_part = max(breakdown, key=breakdown.__getitem__)
    if run["bottleneck"] == "compute" and largest_part != "macs":
        verdict += f", led by {formatting.COMPUTE_PARTS[largest_part]}"
    causes = {format_cause(name): value for name, value in run["causes"].items()}
    text = f"{verdict} ({_format_fractions(causes, cycles, 3)})"
    core_cycles = sum(layer["cycles"] * (layer["cores"] or run["cores"]) for layer in run["layers"])
    if core_cycles < 0.9 * run["cores"] * cycles:
        text += f"; layers use {core_cycles / cycles:.3g} of {run['cores']} cores on average"
    yield "Bottleneck", text
    parts = {label: breakdown[name] for name, label in formatting.COMPUTE_PARTS.items()}
    if text := _format_fractions(parts, cycles, len(parts)):
        yield "Compute", text
    if groups := group_fused_layers(run):
        layer_count = sum(map(len, groups.values()))
        recomputed = format_percentage(run["recomputed_macs"] / (run["executed_macs"] or 1))
        yield (
            "Fusion",
            f"{format_count(layer_count, 'layer')} in {format_count(len(groups), 'group')}: "
            f"{format_size(run['saved_ddr_bytes'])} less DDR, {recomputed} of MACs recomputed",
        )


def build_stream_lines(streams: Mapping[str, StreamResult]) -> Iterator[tuple[str, str]]:
    """A line for the steady state of each task, or of the only stream, whose name is empty."""
    for name, stream in streams.items():
        rate, max_rate = (
            formatting.format_number(value)
            for value in (stream["frames_per_second"], stream["max_frames_per_second"])
        )
        parts = [
            f"{rate} frames/s" + (f" of a possible {max_rate}" if rate != max_rate else ""),
            f"latency {formatting.format_time(stream['latency_seconds'])}",
            f"{format_size(stream['ddr_bytes_per_frame'])} of DDR a frame",
            f"{stream['schedule']} schedule on {format_count(stream['cores'], 'core')}",
        ]
        text = ", ".join(parts)
        if stream["is_overloaded"]:
            arrival_rate = formatting.format_number(stream["arrival_frames_per_second"] or 0)
            text += f"; OVERLOADED by {arrival_rate} frames/s"
        if stream["deadline_seconds"]:
            missed = f"{stream['missed_deadline_count']} of {stream['frame_count']} frames MISS"
            verdict = "meets" if stream["meets_deadline"] else missed
            text += (
                f"; {verdict} the deadline of {formatting.format_time(stream['deadline_seconds'])}"
            )
        yield ("Task", f"{name}: {text}") if name else ("Stream", text)


def group_fused_layers(run: Mapping[str, Any]) -> dict[int, list[Mapping[str, Any]]]:
    """The layers of each fusion group, by its number."""
    groups: dict[int, list[Mapping[str, Any]]] = {}
    for layer in run["layers"]:
        if layer["fusion_group"] is not None:
            groups.setdefault(layer["fusion_group"], []).append(layer)
    return groups


def _format_fractions(parts: Mapping[str, float], total: float, max_count: int) -> str:
    largest = sorted(parts.items(), key=lambda item: -item[1])[:max_count]
    return ", ".join(
        f"{label} {format_percentage(value / total)}"
        for label, value in largest
        if value / total >= _MIN_FRACTION
    )
