"""The roofline: each layer's MAC rate against its arithmetic intensity."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from rich.cells import cell_len

from dspsim.analysis.run import Run
from dspsim.report import formatting
from dspsim.report.charts.marks import (
    COLOURS,
    GREY,
    INK,
    Axis,
    Chart,
    Dots,
    Line,
    Mark,
    build_log_axis,
)
from dspsim.report.names import shorten_names

_MAX_LABEL_COUNT = 12


def build_roofline_chart(run: Run, is_single_core: bool) -> Chart | None:
    """None for a network without convolutions or matrix products."""
    platform = run.settings.platform
    layers = [layer for layer in run.layers if layer.executed_macs and layer.cycles]
    if not layers:
        return None
    layers.sort(key=lambda layer: -layer.cycles)
    clock_ghz = platform.clock_hz / 1e9
    speeds = [layer.executed_macs / layer.cycles * clock_ghz for layer in layers]
    peak = max(speed / (layer.utilization or 1) for speed, layer in zip(speeds, layers))
    bandwidth = platform.ddr.bytes_per_cycle * clock_ghz
    ddr_bytes = [layer.ddr_read_bytes + layer.ddr_write_bytes for layer in layers]
    intensities = [layer.executed_macs / size for layer, size in zip(layers, ddr_bytes) if size]
    ridge = peak / bandwidth if math.isfinite(bandwidth) else min(intensities, default=1)
    low, high = min([ridge, *intensities]) / 2.5, max([ridge, *intensities]) * 6
    x = build_log_axis("MAC per byte of DDR traffic", low, high)
    y = build_log_axis("GMAC/s", min(min(speeds) / 2, peak / 4), peak * 1.6)

    roof = (low, ridge, high)
    name = f"roof: {formatting.format_number(peak)} GMAC/s"
    name += f", {formatting.format_number(bandwidth)} GB/s" if math.isfinite(bandwidth) else ""
    slope = Line(name, INK, roof, [min(peak, at * bandwidth) for at in roof])
    marks: list[Mark] = [slope]
    points = [
        (layer.executed_macs / size if size else high / 1.2, speed, layer)
        for layer, size, speed in zip(layers, ddr_bytes, speeds)
    ]
    for cause, colour in COLOURS.items():
        if selected := [point for point in points if point[2].bottleneck == cause]:
            xs, ys, rows = zip(*selected)
            tooltips = [
                f"{row.name}\n{formatting.format_percentage(row.utilization)} of peak"
                for row in rows
            ]
            label = formatting.format_cause(cause, is_single_core)
            marks.append(Dots(f"bottleneck: {label}", colour, xs, ys, tooltips))
    names = shorten_names([layer.name for layer in layers[:_MAX_LABEL_COUNT]], 20)
    labelled = [(a, b, name) for (a, b, _), name in zip(points, names + [""] * len(points))]
    caption = (
        "A dot for each layer with MACs. Weights that arrive during the layer before can lift one "
        "above the slope."
        + ("" if all(ddr_bytes) else " Those without DDR traffic are at the right.")
    )
    return Chart(
        "roofline", "Roofline", x, y, [*_build_labels(x, y, labelled, slope), *marks], 340, caption
    )


def _build_labels(
    x: Axis, y: Axis, points: list[tuple[float, float, str]], roof: Line
) -> list[Mark]:
    """Label the first ``points``, beside each dot or, to avoid overlaps, with a leader line."""

    def to_fraction(axis: Axis, value: float) -> float:
        return math.log(value / axis.span[0]) / math.log(axis.span[1] / axis.span[0])

    # Left, right, bottom and top, as fractions of the axes.
    dots = [(to_fraction(x, a), to_fraction(y, b)) for a, b, _ in points]
    obstacles = [(a - 0.005, a + 0.005, b - 0.012, b + 0.012) for a, b in dots]
    corners = [to_fraction(x, a) for a in roof.x], [to_fraction(y, b) for b in roof.y]
    obstacles += [(a, a, b, b) for a in np.linspace(0, 1, 100) for b in [np.interp(a, *corners)]]
    label_boxes: list[tuple[float, float, float, float]] = []
    labels, leader_points = [], []
    for (a, b, name), (left, dot_y) in sorted(zip(points[:_MAX_LABEL_COUNT], dots), reverse=True):
        right = left + 0.012 + 0.0085 * cell_len(name)
        for offset in (0, 0.06, 0.11, 0.16, 0.21, 0.26, -0.08, -0.13):
            text = (left + 0.007, right, dot_y - offset - 0.022, dot_y - offset + 0.022)
            line = (left, left, min(dot_y, dot_y - offset), max(dot_y, dot_y - offset))
            is_inside = right < 1 and text[2] > 0 and text[3] < 1
            if (
                is_inside
                and not _intersects_any(text, obstacles + label_boxes)
                and not (offset and _intersects_any(line, label_boxes))
            ):
                at = b * (y.span[0] / y.span[1]) ** offset
                labels.append((a, at, name))
                leader_points += [(a, b), (a, at), (math.nan, math.nan)]
                label_boxes.append(text)
                obstacles.append(line)
                break
    xs, ys, names = ([label[part] for label in labels] for part in range(3))
    lines = Line(
        "",
        GREY,
        [a for a, _ in leader_points],
        [b for _, b in leader_points],
        "thin",
        is_optional=True,
    )
    return [lines, Dots("", None, xs, ys, labels=list(map(str, names)), is_optional=True)]


def _intersects_any(box: Sequence[float], others: Iterable[Sequence[float]]) -> bool:
    return any(a < box[1] and box[0] < b and c < box[3] and box[2] < d for a, b, c, d in others)
