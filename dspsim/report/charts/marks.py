"""The description of a chart, independent of the library that draws it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dspsim.analysis.spans import Spans
from dspsim.ir.graph import Array
from dspsim.units import NUMBER, Unit

# Okabe and Ito's palette, which stays distinct under each kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = SERIES = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
)
INK, GREY, SILVER, PALE, GRID = "#1f2933", "#a9b0b8", "#cbd2d9", "#e3e7eb", "#e9ecef"
COLOURS = {
    "compute": BLUE,
    "decode": SKY,
    "weights": ORANGE,
    "inputs": GREEN,
    "write_back": PINK,
    "other_cores": GREY,
    "launch": INK,
    "ddr": RED,
}
"""The colour of each cause and bottleneck."""
_MIN_TICK_COUNT = 3

Numbers = Any
"""A sequence or an array."""


@dataclass(frozen=True)
class Axis:
    title: str
    span: tuple[float, float]
    """The values at the left and right, or at the bottom and top."""
    ticks: Mapping[float, str] | None = None
    log: bool = False
    grid: bool = True
    unit: Unit = NUMBER
    """Formats the ticks that the page computes when a logarithmic axis is zoomed."""


@dataclass(frozen=True)
class Boxes:
    name: str
    """The legend entry; there is none if it is empty."""
    colour: str | Sequence[str]
    x: Numbers
    width: Numbers
    y: Numbers
    height: Numbers
    tooltips: Sequence[str] = ()
    labels: Sequence[str] = ()
    """Each is drawn inside its box, if it fits."""


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    x: Numbers
    y: Numbers
    """NaN breaks the line."""
    style: Literal["solid", "thin", "dashed"] = "solid"
    is_optional: bool = False
    """An optional mark is omitted on a narrow screen."""


@dataclass(frozen=True)
class Dots:
    name: str
    colour: str | None
    """With None, only the labels are drawn."""
    x: Numbers
    y: Numbers
    tooltips: Sequence[str] = ()
    labels: Sequence[str] = ()
    """Each is drawn to the right of its dot."""
    size: float = 8
    is_optional: bool = False


@dataclass(frozen=True)
class Steps:
    """A filled step function, stacked on the chart's earlier ``Steps``, which share its edges."""

    name: str
    colour: str
    edges: Array
    values: Array
    """The series' own value between each pair of ``edges``."""


@dataclass(frozen=True)
class Lanes:
    """The activity of cores and DMA engines. Lane ``i`` covers y from ``i`` to ``i + 1``."""

    names: Sequence[str]
    states: Mapping[str, str]
    """The legend entry and colour of each value of ``spans.state``."""
    spans: Spans
    layer_names: Sequence[str]
    cycles: int
    """The length of the x axis."""
    fill: float
    """The fraction of a lane's height that is drawn."""
    is_merged: bool
    """Whether a span stands for several commands."""


Mark = Boxes | Line | Dots


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its PNG file, and the id of its element on the page."""
    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark | Steps | Lanes]
    height_pixels: int = 320
    """The height of the plot area."""
    caption: str = ""
    is_time_series: bool = False
    """Its x axis is the run's time, and zooms together with the run's other time series."""


def select_scale(unit: Unit, largest: float) -> tuple[float, str]:
    """The scale and symbol of ``unit`` for an axis that ends at ``largest``."""
    symbol = unit.format_value(largest).split()[1]
    return unit.display_scales[symbol], symbol


def build_row_axis(names: Sequence[str], max_tick_count: int = 48) -> Axis:
    """Row ``i`` covers ``i`` to ``i + 1``, downwards."""
    step = math.ceil(len(names) / max_tick_count)
    ticks = {row + 0.5: names[row] for row in range(0, len(names), step)}
    return Axis("", (len(names), 0), ticks, grid=False)


def build_log_axis(title: str, low: float, high: float, unit: Unit = NUMBER) -> Axis:
    decades = math.log10(high / low)
    steps: tuple[float, ...]
    steps = (1,) if decades > 3 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 5, 7)
    steps = (1, 1.2, 1.4, 1.7, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8.5) if decades < 0.4 else steps
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = (step * 10.0**power for power in powers for step in steps)
    visible = [value for value in values if low <= value <= high]
    if len(visible) < _MIN_TICK_COUNT:  # a narrow range is almost linear
        step = 10.0 ** math.floor(math.log10((high - low) / _MIN_TICK_COUNT))
        step *= max(n for n in (1, 2, 5) if n == 1 or n * step * _MIN_TICK_COUNT <= high - low)
        visible = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    ticks = {value: unit.format_value(value).strip() for value in visible}
    return Axis(title, (low, high), ticks, log=True, unit=unit)


def is_dark(colour: str) -> bool:
    red, green, blue = bytes.fromhex(colour[1:])
    return 0.299 * red + 0.587 * green + 0.114 * blue < 130
