"""The timeline of cores and DMA engines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspsim.analysis.causes import CAUSES
from dspsim.analysis.layers import round_up_cycles
from dspsim.analysis.run import Run
from dspsim.analysis.spans import Spans, count_merged_commands
from dspsim.report import formatting
from dspsim.report.activity import (
    LayerInterval,
    is_single_core_trace,
    list_lane_names,
    list_layer_intervals,
    list_source_names,
)
from dspsim.report.charts.marks import (
    COLOURS,
    PALE,
    SILVER,
    Axis,
    Boxes,
    Chart,
    Lanes,
    select_scale,
)
from dspsim.report.frames import FrameInterval, list_frame_tracks
from dspsim.report.names import shorten_names
from dspsim.units import TIME

_BAND_PIXELS = 24
_MAX_LAYER_BAND_COUNT, _MAX_BAND_BOX_COUNT = 4, 2_000
"""Beyond these, a stream's tracks show their frames without the layers."""
_MIN_TICK_PIXELS = 15
_CAPTION = (
    "Weights, inputs and write-back: a core waits for them, and an engine moves them. Each column "
    "of pixels is divided by the fraction of time, and any activity gets at least one pixel. "
)
_LAYER_NOTE = "On top, +N marks a layer that is fused with N more."
_FRAME_NOTE = "On top are the simulated frames. The first is cold, and arrivals begin at its end."


class _Band(NamedTuple):
    """A row above the lanes, with a label and a tooltip for each interval."""

    name: str
    intervals: Sequence[LayerInterval | FrameInterval]
    labels: list[str]
    tooltips: list[str]


def build_time_axis(run: Run) -> tuple[Axis, float]:
    """The axis, and its units per cycle."""
    seconds = round_up_cycles(run.trace.cycles) / run.settings.platform.clock_hz
    scale, symbol = select_scale(TIME, seconds)
    axis = Axis(f"time ({symbol})", (0, seconds / scale))
    return axis, 1 / run.settings.platform.clock_hz / scale


def build_timeline_chart(run: Run, spans: Spans) -> Chart:
    time_axis, units_per_cycle = build_time_axis(run)
    x_axis = replace(time_axis, grid=False)
    is_used = np.bincount(spans.lane) > 0
    names = [name for name, used in zip(list_lane_names(run), is_used) if used]
    lane_pixels = min(22, max(1, 720 // len(names)))
    fill = (lane_pixels - lane_pixels // 6) / lane_pixels
    lanes = Lanes(
        names,
        {
            formatting.format_cause(cause, is_single_core_trace(run)): COLOURS[cause]
            for cause in CAUSES
        },
        spans._replace(lane=(is_used.cumsum() - 1)[spans.lane]),
        list_source_names(run),
        round_up_cycles(run.trace.cycles),
        fill,
        is_merged=count_merged_commands(run.trace) > 1,
    )
    band_height, tracks = _BAND_PIXELS / lane_pixels, list_frame_tracks(run)
    bands = list(_list_bands(run, tracks))
    tops = [(index - len(bands)) * band_height for index in range(len(bands))]
    boxes = [
        _build_boxes(band, units_per_cycle, top, band_height) for band, top in zip(bands, tops)
    ]
    step = -(-_MIN_TICK_PIXELS // lane_pixels)
    ticks = {lane + fill / 2: names[lane] for lane in range(0, len(names), step)}
    band_ticks = {top + 0.42 * band_height: band.name for top, band in zip(tops, bands)}
    y_axis = Axis("", (len(names), tops[0]), band_ticks | ticks, grid=False)
    height = len(names) * lane_pixels + len(bands) * _BAND_PIXELS
    title, caption = "Cores and DMA engines", _CAPTION + (_FRAME_NOTE if tracks else _LAYER_NOTE)
    return Chart("timeline", title, x_axis, y_axis, [lanes, *boxes], height, caption, True)


def _list_bands(run: Run, tracks: Mapping[str, list[FrameInterval]]) -> Iterator[_Band]:
    clock_hz = run.settings.platform.clock_hz
    if not tracks:
        yield _describe_layers(list_layer_intervals(run), clock_hz)
    for name, frames in zip(shorten_names(list(tracks), 10), tracks.values()):
        yield _describe_frames(name, frames, clock_hz)
        layers = [layer for frame in frames for layer in frame.layers]
        if len(tracks) <= _MAX_LAYER_BAND_COUNT and len(layers) <= _MAX_BAND_BOX_COUNT:
            yield _describe_layers(layers, clock_hz)


def _describe_layers(layers: list[LayerInterval], clock_hz: float) -> _Band:
    labels = [
        name + (f" +{len(layer.names) - 1}" if len(layer.names) > 1 else "")
        for name, layer in zip(shorten_names([x.names[0] for x in layers], 32), layers)
    ]
    tooltips = [
        "\n".join([*names, formatting.format_time((end_cycle - start_cycle) / clock_hz)])
        for start_cycle, end_cycle, names in layers
    ]
    return _Band("layer", layers, labels, tooltips)


def _describe_frames(name: str, frames: list[FrameInterval], clock_hz: float) -> _Band:
    tooltips = [
        f"{frame.label}\narrives at {formatting.format_time(frame.arrival_cycle / clock_hz)}"
        f"\ntakes {formatting.format_time((frame.end_cycle - frame.start_cycle) / clock_hz)}"
        for frame in frames
    ]
    return _Band(name, frames, [frame.label for frame in frames], tooltips)


def _build_boxes(band: _Band, units_per_cycle: float, top: float, height: float) -> Boxes:
    start, end = np.array([(each.start_cycle, each.end_cycle) for each in band.intervals]).T
    return Boxes(
        "",
        [(PALE, SILVER)[index % 2] for index in range(len(start))],
        start * units_per_cycle,
        (end - start) * units_per_cycle,
        np.full(len(start), top),
        np.full(len(start), height * 0.84),
        tooltips=band.tooltips,
        labels=band.labels,
    )
