"""Draw a chart with Matplotlib."""

import textwrap
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image
from rich.cells import cell_len

from dspsim.analysis.spans import Spans
from dspsim.errors import escape_control_characters
from dspsim.ir.graph import Array
from dspsim.report.binning import compute_occupancy, rasterize_states
from dspsim.report.charts.marks import (
    GREY,
    GRID,
    INK,
    Axis,
    Boxes,
    Chart,
    Dots,
    Lanes,
    Line,
    Mark,
    Steps,
    is_dark,
)

# Sizes are in the page's pixels, a hundred to the inch.
_WIDTH_PIXELS = 960
_CHARACTER_PIXELS = 7.3
_LINE_PIXELS = 17
_DPI = 130
_LANES_PER_BATCH = 64
_FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 8.5,
    "text.hinting": "no_hinting",  # hinting takes most of the time of drawing text
    "text.color": INK,
}


def write_png(directory: Path, chart: Chart) -> None:
    installed = fontManager.get_font_names()
    fonts = {"font.family": [name for name in _FONTS if name in installed]}
    with matplotlib.style.context(["default", _STYLE | fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas: Any = FigureCanvasAgg(build_figure(chart))
        canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(directory / f"{chart.name}.png", compress_level=2, dpi=(_DPI, _DPI))


def build_figure(chart: Chart) -> Figure:
    # Margins are computed here, since a layout engine would draw everything twice.
    longest = max(map(cell_len, (chart.y.ticks or {0: "0000"}).values()))
    left = 22 + _CHARACTER_PIXELS * longest + 22 * bool(chart.y.title)
    width = _WIDTH_PIXELS - left - 24
    names = [name for mark in chart.marks for name in _list_legend_entries(mark)]
    entries = [46 + _CHARACTER_PIXELS * cell_len(name) for name in names]
    columns = (
        len(names)
        if sum(entries) < _WIDTH_PIXELS - 24
        else int((_WIDTH_PIXELS - 24) // max(entries))
    )
    caption = textwrap.wrap(escape_control_characters(chart.caption), 140)
    bottom = 56 + _LINE_PIXELS * len(caption)
    height = bottom + chart.height_pixels + 42 + 20 * -(-len(names) // max(1, columns))

    figure = Figure((_WIDTH_PIXELS / 100, height / 100), _DPI)
    axes = figure.add_axes(
        (left / _WIDTH_PIXELS, bottom / height, width / _WIDTH_PIXELS, chart.height_pixels / height)
    )
    _draw_axes(axes, chart, (width, chart.height_pixels), left)
    pixels = (width / np.ptp(chart.x.span), chart.height_pixels / np.ptp(chart.y.span))
    handles: list[Artist] = []
    stacked = np.zeros(1)
    for zorder, mark in enumerate(chart.marks, 2):
        match mark:
            case Lanes():
                handles += _draw_lanes(axes, mark, chart, round(width * _DPI / 100))
                continue
            case Boxes():
                artist = _draw_boxes(axes, mark, pixels)
            case Steps():
                artist = _draw_steps(axes, mark, stacked)
                stacked = stacked + mark.values
            case Line():
                artist = _draw_line(axes, mark)
            case Dots():
                artist = _draw_dots(axes, mark)
        artist.set_zorder(zorder)
        handles += [artist] * bool(mark.name)
    for text in axes.texts:
        text.set_zorder(len(chart.marks) + 2)
    figure.text(12 / _WIDTH_PIXELS, 1 - 24 / height, chart.title, size=11, weight="bold")
    figure.text(
        12 / _WIDTH_PIXELS, 8 / height, "\n".join(caption), size=8, color="#52606d", va="bottom"
    )
    if handles:
        corner = (2 / _WIDTH_PIXELS, 1 - 26 / height)
        figure.legend(
            handles,
            names,
            loc="upper left",
            bbox_to_anchor=corner,
            ncols=columns,
            frameon=False,
            columnspacing=1.2,
            handlelength=1.6,
            handletextpad=0.5,
        )
    return figure


def _draw_axes(axes: Axes, chart: Chart, size: tuple[float, float], left_pixels: float) -> None:
    """Draw the frame, ticks and grid directly: Matplotlib's tick objects are slow to create."""
    axes.set_axis_off()
    scales = {"xscale": "log"} if chart.x.log else {}
    scales |= {"yscale": "log"} if chart.y.log else {}
    axes.set(**scales, xlim=chart.x.span, ylim=chart.y.span)
    x_pixel, y_pixel = 1 / size[0], 1 / size[1]
    frame, grid = [[(0.0, 1.0), (0.0, 0.0), (1.0, 0.0)]], []
    draw_text = partial(axes.text, transform=axes.transAxes)
    for x, label in _list_ticks(chart.x, 10):
        frame.append([(x, 0), (x, -5 * y_pixel)])
        grid += [[(x, 0.0), (x, 1.0)]] * chart.x.grid
        draw_text(x, -19 * y_pixel, label, ha="center")
    for y, label in _list_ticks(chart.y, min(8, chart.height_pixels // 24)):
        frame.append([(0, y), (-5 * x_pixel, y)])
        grid += [[(0.0, y), (1.0, y)]] * chart.y.grid
        draw_text(-9 * x_pixel, y, label, ha="right", va="center_baseline")
    draw_text(0.5, -38 * y_pixel, chart.x.title, ha="center")
    title_x = (12 - left_pixels) * x_pixel
    draw_text(title_x, 0.5, chart.y.title, va="center", rotation="vertical")
    for segments, colour in ((grid, GRID), (frame, GREY)):
        style: dict[str, Any] = {"color": colour, "linewidth": 0.8, "clip_on": False, "zorder": 1}
        axes.add_collection(LineCollection(segments, transform=axes.transAxes, **style), False)


def _list_ticks(axis: Axis, max_interval_count: int) -> list[tuple[float, str]]:
    """Each tick's position, as a fraction of the axis, and its label."""
    ticks = axis.ticks
    if ticks is None:
        values = MaxNLocator(max_interval_count, steps=[1, 2, 5, 10]).tick_values(*axis.span)
        ticks = {value: f"{value + 0:.10g}" for value in values}
    start, end, *positions = (np.log if axis.log else np.array)([*axis.span, *ticks])
    fractions = ((position - start) / (end - start) for position in positions)
    return [(at, label) for at, label in zip(fractions, ticks.values()) if -1e-9 <= at <= 1 + 1e-9]


def _draw_boxes(axes: Axes, boxes: Boxes, pixels: tuple[float, float]) -> Any:
    x, y, width, height = map(np.asarray, (boxes.x, boxes.y, boxes.width, boxes.height))
    corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
    for index, label in enumerate(boxes.labels):
        lines = label.split("\n")
        box_width, box_height = width[index] * pixels[0], height[index] * pixels[1]
        if box_width > _CHARACTER_PIXELS * max(map(cell_len, lines)) and box_height > 11 * len(
            lines
        ):
            text_colour = "white" if is_dark(boxes.colour[index]) else INK
            centre = corners[::2, :, index].mean(axis=0)
            axes.text(
                centre[0],
                centre[1],
                label,
                ha="center",
                va="center_baseline" if len(lines) == 1 else "center",
                color=text_colour,
                size=8,
                bbox={"facecolor": boxes.colour[index], "linewidth": 0, "pad": 0.5},
            )
    polygons: Any = corners.transpose(2, 0, 1)
    artist = PolyCollection(polygons, facecolors=boxes.colour, linewidths=0, antialiaseds=False)
    return axes.add_collection(artist, autolim=False)


def _draw_line(axes: Axes, line: Line) -> Any:
    width, dashes = 0.7 if line.style == "thin" else 1.5, "--" if line.style == "dashed" else "-"
    return axes.plot(line.x, line.y, color=line.colour, linewidth=width, linestyle=dashes)[0]


def _draw_dots(axes: Axes, dots: Dots) -> Any:
    for x, y, label in zip(dots.x, dots.y, dots.labels):
        axes.annotate(
            label, (x, y), (5, 0), textcoords="offset points", va="center_baseline", size=8
        )
    marker, size = "o" if dots.colour else "", dots.size * 0.8
    return axes.plot(
        dots.x, dots.y, ls="", marker=marker, color=dots.colour, ms=size, mec="white", mew=0.5
    )[0]


def _list_legend_entries(mark: Mark | Steps | Lanes) -> list[str]:
    if isinstance(mark, Lanes):
        counts = np.bincount(mark.spans.state[mark.spans.end > mark.spans.start])
        return [name for name, count in zip(mark.states, counts) if count]
    return [mark.name] if mark.name else []


def _draw_steps(axes: Axes, steps: Steps, base: Array) -> Any:
    x, bottom = steps.edges.repeat(2)[1:-1], np.broadcast_to(base, steps.values.shape).repeat(2)
    return axes.fill_between(x, bottom, bottom + steps.values.repeat(2), color=steps.colour, lw=0)


def _draw_lanes(axes: Axes, lanes: Lanes, chart: Chart, column_count: int) -> list[Artist]:
    """Divide each column of pixels by state, as the page does. Return the legend's handles."""
    lane_count = len(lanes.names)
    lane_rows = round(chart.height_pixels / np.ptp(chart.y.span))
    filled_rows = round(lane_rows * lanes.fill)
    states = np.full((lane_count, lane_rows, column_count), -1, np.int8)
    for first in range(0, lane_count, _LANES_PER_BATCH):
        batch = states[first : first + _LANES_PER_BATCH, :filled_rows]
        rows = slice(*lanes.spans.lane.searchsorted((first, first + len(batch))))
        spans = Spans(*(column[rows] for column in lanes.spans))
        shape = (len(batch), len(lanes.states), column_count)
        occupancy = compute_occupancy(spans._replace(lane=spans.lane - first), lanes.cycles, shape)
        batch[...] = rasterize_states(occupancy, filled_rows)
    # The last colour, for state -1, is the background.
    palette = np.array([to_rgb(colour) for colour in (*lanes.states.values(), "white")]) * 255
    image = palette.round().astype(np.uint8)[states.reshape(-1, column_count)]
    extent = (*chart.x.span, lane_count, 0)
    axes.imshow(image, extent=extent, aspect="auto", interpolation="nearest", zorder=2)
    axes.set_ylim(chart.y.span)
    return [Patch(color=lanes.states[name]) for name in _list_legend_entries(lanes)]
