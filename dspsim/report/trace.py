"""``trace.json``, in Chrome's trace-event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dspsim.analysis.causes import CAUSES
from dspsim.analysis.memory import compute_local_occupancy, compute_shared_occupancy
from dspsim.analysis.run import Run
from dspsim.analysis.spans import list_spans
from dspsim.report import activity, formatting
from dspsim.report.frames import list_frame_tracks

_LAYER_TRACK = 1
"""The first track above the lanes: that of the layers, or of the first task."""


def write_trace(path: Path, run: Run) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write('{"displayTimeUnit": "ns", "traceEvents": [\n')
        file.writelines(f"{event},\n" for event in _generate_events(run))
        file.write(_format_event("M", "process_name", 0, args={"name": run.name}) + "\n]}\n")


def _format_event(phase: str, name: str, track: int, **fields: Any) -> str:
    return json.dumps({"ph": phase, "name": name, "pid": 1, "tid": track, **fields})


def _generate_events(run: Run) -> Iterator[str]:
    platform = run.settings.platform
    spans = list_spans(run.trace, platform)

    def to_microseconds(cycles: Any) -> Any:
        """Rounded to Perfetto's nanoseconds, so that neighbours cannot come to overlap."""
        return np.round(np.multiply(cycles, 1e6 / platform.clock_hz), 3).tolist()

    frame_tracks = list_frame_tracks(run)
    top_names = list(frame_tracks) or ["layers"]
    first_lane_track = _LAYER_TRACK + len(top_names)
    for track, name in enumerate([*top_names, *activity.list_lane_names(run)], _LAYER_TRACK):
        yield _format_event("M", "thread_name", track, args={"name": name})
        yield _format_event("M", "thread_sort_index", track, args={"sort_index": track})

    def format_interval(name: str, category: str, track: int, *cycles: float) -> str:
        start, end = to_microseconds(cycles)
        return _format_event("X", name, track, cat=category, ts=start, dur=round(end - start, 3))

    for layer in [] if frame_tracks else activity.list_layer_intervals(run):
        yield format_interval(" + ".join(layer.names), "layer", _LAYER_TRACK, *layer[:2])
    for track, frames in enumerate(frame_tracks.values(), _LAYER_TRACK):
        for frame in frames:
            yield format_interval(frame.label, "frame", track, frame.start_cycle, frame.end_cycle)
            for layer in frame.layers:
                yield format_interval(" + ".join(layer.names), "layer", track, *layer[:2])

    # These are most of the file, and json.dumps would take four times as long over them.
    layers = list(map(json.dumps, activity.list_source_names(run)))
    # trace.json keeps the event name of format 1, except where no other core exists.
    is_single_core, names = activity.is_single_core_trace(run), dict(formatting.CAUSES)
    if platform.cores > 1:
        names["other_cores"] = "waiting for other cores"
    elif is_single_core:
        names["other_cores"] = formatting.SETUP
    columns = (spans.lane, spans.state, spans.layer, spans.size_bytes)
    rows = zip(
        *(column.tolist() for column in columns),
        to_microseconds(spans.start),
        to_microseconds(spans.end),
    )
    for lane, state, index, size_bytes, start, end in rows:
        cause = CAUSES[state]
        if lane >= platform.cores:
            name = formatting.format_cause(cause, is_single_core)
            kind, extra = "transfer", f',"bytes":{size_bytes}'
        else:
            name, kind, extra = names[cause], cause if state < 2 else "wait", ""
        yield (
            f'{{"ph":"X","name":"{name}","cat":"{kind}","pid":1,"tid":{first_lane_track + lane},'
            f'"ts":{start},"dur":{end - start:.3f},"args":{{"layer":{layers[index]}{extra}}}}}'
        )

    counters = {"local memory": compute_local_occupancy(run.mapping, run.trace)}
    if not platform.cache:
        counters["shared memory"] = compute_shared_occupancy(run.trace)
    for name, (cycles, sizes) in counters.items():
        for timestamp, size_bytes in dict(zip(to_microseconds(cycles), sizes.tolist())).items():
            yield _format_event("C", name, 0, ts=timestamp, args={"bytes": size_bytes})
