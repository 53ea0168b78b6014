"""Serialize a chart as JSON for the page's scripts."""

import base64
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dspsim.analysis.spans import Spans
from dspsim.errors import escape_control_characters
from dspsim.ir.graph import Array
from dspsim.report.binning import compute_occupancy
from dspsim.report.charts.marks import Axis, Chart, Lanes, Mark, Steps

MAX_SPAN_COUNT = 1_000_000
"""A timeline with more spans is stored as the fractions of time in bins."""
_MAX_BINNED_COUNT = 400_000
_MIN_BIN_COUNT = 400

type Json = dict[str, Any]


def serialize_chart(chart: Chart) -> Json:
    return {
        "x": _serialize_axis(chart.x),
        "y": _serialize_axis(chart.y),
        "marks": [_serialize_mark(mark) for mark in chart.marks],
        "height": chart.height_pixels,
        "caption": escape_control_characters(chart.caption),
        "is_time_series": chart.is_time_series,
    }


def _serialize_axis(axis: Axis) -> Json:
    ticks = axis.ticks
    return {
        "title": escape_control_characters(axis.title),
        "span": list(map(float, axis.span)),
        "ticks": None
        if ticks is None
        else list(zip(map(float, ticks), _escape_texts(ticks.values()))),
        "log": axis.log,
        "grid": axis.grid,
        "scales": list(axis.unit.display_scales.items()),
    }


def _serialize_mark(mark: Mark | Steps | Lanes) -> Json:
    if isinstance(mark, Lanes):
        return _serialize_lanes(mark)
    fields: Json = vars(mark) | {"kind": type(mark).__name__, "name": _escape_texts([mark.name])[0]}
    for name in fields.keys() & {"tooltips", "labels"}:
        fields[name] = _escape_texts(fields[name])
    for name in fields.keys() & {"x", "y", "width", "height"}:
        numbers = np.asarray(fields[name], float).tolist()
        fields[name] = [float(f"{n:.10g}") if math.isfinite(n) else None for n in numbers]
    if isinstance(mark, Steps):
        fields["columns"] = {
            "edges": _compress_column(fields.pop("edges")),
            "values": _compress_column(fields.pop("values").astype(np.float32)),
        }
    return fields


def _serialize_lanes(lanes: Lanes) -> Json:
    """Times are whole cycles, stored as the gap before each span and its duration."""
    spans, bin_count = lanes.spans, 0
    if lanes.is_merged or len(spans.lane) > MAX_SPAN_COUNT:
        bin_count = max(_MIN_BIN_COUNT, _MAX_BINNED_COUNT // (3 * len(lanes.names)))
        spans = _bin_spans(lanes, bin_count)
    start, end = np.rint(spans.start), np.rint(spans.end)
    mask = end > start
    lane, start, end = spans.lane[mask], start[mask], end[mask]
    previous_end = np.append(0, end[:-1]) * (np.diff(lane, prepend=-1) == 0)
    columns = {
        "gap": start - previous_end,
        "duration": end - start,
        **{name: getattr(spans, name)[mask] for name in ("state", "layer", "size_bytes", "ddr")},
    }
    return {
        "kind": "Lanes",
        "names": lanes.names,
        "counts": np.bincount(lane, minlength=len(lanes.names)).tolist(),
        "states": list(lanes.states.items()),
        "layer_names": _escape_texts(lanes.layer_names),
        "cycles": lanes.cycles,
        "fill": lanes.fill,
        "bin_count": bin_count,
        "columns": {name: _compress_column(_narrow_integers(c)) for name, c in columns.items()},
    }


def _bin_spans(lanes: Lanes, bin_count: int) -> Spans:
    """One span for each state in each bin, as long as that state's total there."""
    shape = (len(lanes.names), len(lanes.states), bin_count)
    occupancy = compute_occupancy(lanes.spans, lanes.cycles, shape).transpose(0, 2, 1)
    lane, bin_index, state = indices = np.nonzero(occupancy)
    end = (bin_index + occupancy.cumsum(axis=2)[indices]) * (lanes.cycles / bin_count)
    start = end - occupancy[indices] * (lanes.cycles / bin_count)
    zeros = np.zeros(len(lane), np.int8)
    return lanes.spans._replace(
        lane=lane, state=state, layer=zeros, start=start, end=end, size_bytes=zeros, ddr=zeros
    )


def _narrow_integers(column: Array) -> Array:
    largest = np.abs(column).max(initial=0)
    dtypes = (dtype for dtype in (np.int8, np.int16, np.int32) if largest <= np.iinfo(dtype).max)
    return column.astype(next(dtypes, np.float64))


def _compress_column(column: Array) -> Json:
    data = zlib.compress(column.tobytes(), 1)
    return {"dtype": column.dtype.name, "deflate": base64.b64encode(data).decode()}


def _escape_texts(texts: Iterable[str]) -> list[str]:
    """Escape control characters other than line breaks."""
    return ["\n".join(map(escape_control_characters, text.split("\n"))) for text in texts]
