"""The usage of the memories and of the DDR port, over time."""

import math
from dataclasses import replace

import numpy as np

from dspsim.analysis import memory
from dspsim.analysis.run import Run
from dspsim.analysis.spans import Spans
from dspsim.ir.graph import Array
from dspsim.report import formatting
from dspsim.report.binning import integrate_intervals, select_peak_steps
from dspsim.report.charts import marks
from dspsim.report.charts.marks import Axis, Boxes, Chart, Line, Steps, select_scale
from dspsim.report.charts.timeline import build_time_axis
from dspsim.report.names import shorten_names
from dspsim.units import RATE, SIZE

_MAX_STEP_COUNT = 20_000
_MAX_STAGE_COUNT = 1_000
_DDR_BIN_COUNT = 1_000

type _StepFunction = tuple[Array, Array]
"""The cycles at which a value changes, and the value from each on."""


def build_shared_memory_chart(run: Run) -> Chart | None:
    """None if the shared memory is a cache or is absent."""
    platform = run.settings.platform
    if platform.cache or not platform.shared.usable_bytes:
        return None
    totals = {
        ("feature maps", marks.BLUE): memory.compute_shared_occupancy(run.trace, "outputs"),
        ("weights and tiles in transit", marks.ORANGE): memory.compute_shared_occupancy(run.trace),
    }
    usable_bytes = platform.shared.usable_bytes
    chart = _build_usage_chart(run, "memory", "Shared memory", usable_bytes, totals, 220)
    return _add_stage_band(chart, run)


def build_local_memory_chart(run: Run) -> Chart:
    platform = run.settings.platform
    title = "Local memory" + ("" if platform.pooled else " of a core")
    totals = {("tile buffers", marks.SKY): memory.compute_local_occupancy(run.mapping, run.trace)}
    return _build_usage_chart(run, "local", title, platform.local.usable_bytes, totals, 120)


def _get_trace_seconds(run: Run) -> float:
    return run.trace.cycles / run.settings.platform.clock_hz


def _add_stage_band(chart: Chart, run: Run) -> Chart:
    stages = sorted(memory.list_stage_spans(run.trace), key=lambda stage: stage[0])
    if not stages:
        return chart
    stride = math.ceil(len(stages) / _MAX_STAGE_COUNT)
    start, layer_end, names, numbers = zip(*stages[::stride])
    end = np.minimum([*start[1:], run.trace.cycles], layer_end if stride == 1 else run.trace.cycles)
    units_per_cycle, top = build_time_axis(run)[1], chart.y.span[1]
    band = Boxes(
        "weight stages",
        [(marks.GREY, marks.SILVER)[index % 2] for index in range(len(start))],
        np.multiply(start, units_per_cycle),
        (end - start) * units_per_cycle,
        np.full(len(start), top),
        np.full(len(start), top * 0.1),
        tooltips=[f"{name}, stage {number}" for name, number in zip(names, numbers)],
        labels=list(map("{} {}".format, shorten_names(names, 20), numbers)),
    )
    content = "one weight stage" if stride == 1 else f"{stride} weight stages"
    return replace(
        chart,
        marks=[*chart.marks, band],
        y=replace(chart.y, span=(0, top * 1.1)),
        caption=f"Each box on top is {content}. A layer's first may be prefetched earlier.",
    )


def _build_usage_chart(
    run: Run,
    name: str,
    title: str,
    usable_bytes: int,
    totals: dict[tuple[str, str], _StepFunction],
    height_pixels: int,
) -> Chart:
    """``totals`` holds, by label and colour, the bytes of each series plus those before it."""
    x_axis, units_per_cycle = build_time_axis(run)
    scale, symbol = select_scale(SIZE, usable_bytes)
    changes = np.concatenate([[0, run.trace.cycles], *(cycles for cycles, _ in totals.values())])
    edges = np.unique(changes.clip(0, run.trace.cycles))
    stacked = np.array(
        [
            np.append(0, sizes)[cycles.searchsorted(edges[:-1], "right")]
            for cycles, sizes in totals.values()
        ]
    )
    indices = select_peak_steps(edges, stacked[-1], _MAX_STEP_COUNT)
    edges = np.append(edges[indices], run.trace.cycles) * units_per_cycle
    values = np.diff(stacked[:, indices], axis=0, prepend=0) / scale
    series = [Steps(label, colour, edges, row) for (label, colour), row in zip(totals, values)]
    label = f"usable: {formatting.format_size(usable_bytes)}"
    limit = Line(label, marks.RED, x_axis.span, [usable_bytes / scale] * 2, "dashed")
    y_axis = Axis(symbol, (0, usable_bytes / scale * 1.08))
    return Chart(name, title, x_axis, y_axis, [*series, limit], height_pixels, is_time_series=True)


def build_ddr_chart(run: Run, spans: Spans) -> Chart:
    platform, x_axis = run.settings.platform, build_time_axis(run)[0]
    if platform.cache:
        rows = [(layer.cycles, layer.ddr_read_bytes, layer.ddr_write_bytes) for layer in run.layers]
        cycles, *byte_counts = np.array(rows, float).T
        flows = [(cycles.cumsum() - cycles, cycles.cumsum(), sizes) for sizes in byte_counts]
    else:
        masks = (spans.ddr == direction for direction in (1, 2))
        flows = [(spans.start[mask], spans.end[mask], spans.size_bytes[mask]) for mask in masks]
    read, written = (_compute_bandwidth(run, *flow) for flow in flows)
    limit = platform.ddr.bytes_per_cycle * platform.clock_hz
    top = max((read + written).max(), limit if math.isfinite(limit) else 1)
    scale, symbol = select_scale(RATE, top)
    edges = np.linspace(*x_axis.span, _DDR_BIN_COUNT + 1)
    series: list[Steps | Line] = [
        Steps("read", marks.BLUE, edges, read / scale),
        Steps("written", marks.PINK, edges, written / scale),
    ]
    if math.isfinite(limit):
        label = f"attainable: {RATE.format_value(limit, 3)}"
        series.append(Line(label, marks.RED, x_axis.span, [limit / scale] * 2, "dashed"))
    caption = (
        f"Means over {formatting.format_time(_get_trace_seconds(run) / _DDR_BIN_COUNT, 2)}, "
        "with each byte "
        f"spread over its {'layer' if platform.cache else 'transfer'}."
    )
    if top > 1.02 * limit:
        caption += " That can overshoot where long transfers overlap."
    y_axis = Axis(symbol, (0, top / scale * 1.08))
    return Chart("ddr", "DDR bandwidth", x_axis, y_axis, series, 150, caption, is_time_series=True)


def _compute_bandwidth(run: Run, start: Array, end: Array, size_bytes: Array) -> Array:
    """The mean bytes per second in each bin."""
    bins_per_cycle = _DDR_BIN_COUNT / run.trace.cycles
    length = np.maximum((end - start) * bins_per_cycle, 1e-4)
    first = np.minimum(start * bins_per_cycle, _DDR_BIN_COUNT - length)
    shape = (1, _DDR_BIN_COUNT)
    (byte_counts,) = integrate_intervals(first, first + length, size_bytes / length, 0, shape)
    return np.asarray(byte_counts.round(2) * _DDR_BIN_COUNT / _get_trace_seconds(run))
