"""The frames of a stream as intervals, on a track for each task and pipeline stage."""

from typing import NamedTuple

from dspsim.analysis.launches import list_group_ends
from dspsim.analysis.memory import get_counter_time, list_group_starts
from dspsim.analysis.run import Run
from dspsim.ir.mapping import CoreSet, Frame
from dspsim.report.activity import LayerInterval


class FrameInterval(NamedTuple):
    label: str
    arrival_cycle: float
    layers: list[LayerInterval]
    """In order, and without overlap on the track."""

    @property
    def start_cycle(self) -> float:
        return self.layers[0].start_cycle

    @property
    def end_cycle(self) -> float:
        return self.layers[-1].end_cycle


def _format_label(frame: Frame) -> str:
    first = frame.number * frame.batch_size
    last = first + frame.batch_size - 1
    return f"frame {first}" if first == last else f"frames {first}-{last}"


def list_frame_tracks(run: Run) -> dict[str, list[FrameInterval]]:
    """Return the tracks by name, or none for a single inference."""
    mapping, trace = run.mapping, run.trace
    if not mapping.frames:
        return {}
    starts, ends = list_group_starts(trace), list_group_ends(mapping, trace)
    tracks: dict[str, dict[CoreSet, dict[int, FrameInterval]]] = {
        f.task: {} for f in mapping.frames
    }
    free_times: dict[CoreSet, float] = {}
    for index, start in starts.items():
        group = mapping.groups[index]
        frame = mapping.frames[group.frame_index]
        track = tracks[frame.task].setdefault(group.core_set, {})
        if frame.number not in track:
            arrival = get_counter_time(trace, run.program.frames[group.frame_index].arrival)
            track[frame.number] = FrameInterval(
                _format_label(frame), arrival * (frame.number > 0), []
            )
        start = max(start, free_times.get(group.core_set, 0.0))
        end = free_times[group.core_set] = max(start, ends[index])
        names = tuple(dict.fromkeys(nest.nest.name for nest in group.nests))
        track[frame.number].layers.append(LayerInterval(start, end, names))
    return {
        f"{task} stage {number}".strip() if len(stages) > 1 else task or "frames": [*track.values()]
        for task, stages in tracks.items()
        for number, track in enumerate(stages.values(), 1)
    }
