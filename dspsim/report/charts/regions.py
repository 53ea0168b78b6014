"""The partition of a layer's output into regions and tiles."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dspsim.analysis.run import Run
from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import TileBounds
from dspsim.ir.mapping import NestMapping
from dspsim.ir.tiling import partition_tile
from dspsim.report import formatting
from dspsim.report.charts.marks import RED, Axis, Boxes, Chart, Line, Mark

_MAX_LAYER_COUNT = 30
_MAX_TILE_EDGE_COUNT = 150
_IMAGE_DIMENSIONS = ("rows", "columns")
_FILL_COLOURS = ("#99c7e0", "#f5d999", "#99d8c7", "#ebc9dc")


def build_region_charts(run: Run) -> list[Chart]:
    """Charts of the slowest layers, first those that are partitioned by rows or columns."""

    def get_rank(mapped: NestMapping) -> tuple[bool, bool, float]:
        splits = zip(mapped.nest.dims, mapped.schedule.split)
        image = any(dim.name in _IMAGE_DIMENSIONS and parts > 1 for dim, parts in splits)
        return not mapped.nest.macs, not image, -cycles[mapped.nest]

    cycles = {
        group.nests[-1].nest: group.estimate.cycles
        for group in run.mapping.groups
        if group.frame_index == run.frame_index
    }
    candidates = [
        nest
        for nest in run.mapping.nests
        if nest.nest in cycles and len(_list_output_dimensions(nest)) > 1
    ]
    pooled = run.settings.platform.pooled
    return [
        _build_chart(candidate, pooled)
        for candidate in sorted(candidates, key=get_rank)[:_MAX_LAYER_COUNT]
    ]


def _list_output_dimensions(mapped: NestMapping) -> list[int]:
    return [index for index, dim in enumerate(mapped.nest.dims) if dim.role != "sum"]


def _build_chart(mapped: NestMapping, pooled: bool) -> Chart:
    dims, schedule = mapped.nest.dims, mapped.schedule

    def get_priority(d: int) -> tuple[bool, ...]:
        return schedule.split[d] > 1, dims[d].size > 1, dims[d].name in _IMAGE_DIMENSIONS

    y_dim, x_dim = sorted(sorted(_list_output_dimensions(mapped), key=get_priority)[-2:])
    # Cores that pool their memory divide each tile, and not the layer.
    bounds = tuple(
        (0, min(dim.size, t) if pooled else dim.size) for dim, t in zip(dims, schedule.tile)
    )
    cores: dict[TileBounds, list[int]] = defaultdict(list)
    for core, box in enumerate(
        partition_tile(tuple(n for _, n in bounds), schedule.split, schedule.alignments)
    ):
        if all(start < stop for start, stop in box):
            cores[box[x_dim], box[y_dim]].append(core)
    (left, right), (top, bottom) = np.array(list(cores)).transpose(1, 2, 0)
    column, row = (np.unique(edges, return_inverse=True)[1] for edges in (left, top))
    colours = [_FILL_COLOURS[a % 2 + 2 * (b % 2)] for a, b in zip(column, row)]
    tooltips = [
        f"{_format_cores(core_indices)}\n{dims[y_dim].name} {y0} to {y1 - 1}\n"
        f"{dims[x_dim].name} {x0} to {x1 - 1}"
        for ((x0, x1), (y0, y1)), core_indices in cores.items()
    ]
    labels = [_format_cores(core_indices) for core_indices in cores.values()]
    marks: list[Mark] = [
        Boxes("", colours, left, right - left, top, bottom - top, tooltips, labels)
    ]
    width, height = bounds[x_dim][1], bounds[y_dim][1]
    xs = _list_tile_edges(left, right, schedule.tile[x_dim])
    ys = _list_tile_edges(top, bottom, schedule.tile[y_dim])
    if has_tile_edges := 0 < len(xs) + len(ys) <= _MAX_TILE_EDGE_COUNT:
        lines = [((x, 0), (x, height)) for x in xs] + [((0, y), (width, y)) for y in ys]
        points = np.array([point for line in lines for point in (*line, (math.nan, math.nan))])
        marks.append(Line("", "#ffffff", points[:, 0], points[:, 1], "thin"))
    middle, core_indices = list(cores.items())[len(cores) // 2]
    (x0, x1), (y0, y1) = halo = tuple(_compute_input_extent(mapped, (x_dim, y_dim), middle))
    if halo != middle and len(cores) > 1:
        name = f"input of {_format_cores(core_indices)}, with its halo"
        marks.append(Line(name, RED, [x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], "dashed"))
    split = " x ".join(f"{dim.name} by {n}" for dim, n in zip(dims, schedule.split) if n > 1)
    tile = ", ".join(f"{dim.name} {n}" for dim, n in zip(dims, schedule.tile) if dim.size > 1)
    name = f"{mapped.nest.name} {mapped.nest.step}".strip()
    subject = f"{'One tile' if pooled else 'Regions'} of {formatting.shorten_name(name, 40)}"
    x = _build_axis(dims[x_dim].name, width, (-0.01 * width, 1.01 * width))
    y = _build_axis(dims[y_dim].name, height, (1.01 * height, -0.01 * height))
    caption = (
        f"A tile: {tile or 'one value'}." + " White lines separate the tiles." * has_tile_edges
    )
    return Chart("regions", f"{subject}: {split or 'one core'}", x, y, marks, 380, caption)


def _build_axis(name: str, size: int, span: tuple[float, float]) -> Axis:
    step = 2 ** max(0, math.ceil(math.log2(size / 12)))
    return Axis(name, span, {at: str(at) for at in range(0, size + 1, step)}, grid=False)


def _format_cores(cores: list[int]) -> str:
    if len(cores) == 1:
        return f"core {cores[0]}"
    return "cores " + ", ".join(
        map(str, cores if len(cores) < 4 else [*cores[:2], "..", cores[-1]])
    )


def _list_tile_edges(starts: Array, stops: Array, tile: int) -> set[int]:
    return {edge for start, stop in zip(starts, stops) for edge in range(start + tile, stop, tile)}


def _compute_input_extent(
    mapped: NestMapping, dimensions: tuple[int, int], box: TileBounds
) -> Iterator[tuple[float, float]]:
    """The input that a region reads, on the output's scale."""
    axes = {axis.dim: axis for axis in mapped.nest.inputs[0].axes}
    for dim, (start, stop) in zip(dimensions, box):
        axis = axes.get(dim)
        if axis is None or axis.window == 1:
            yield start, stop
        else:
            read, scale = axis.get_indices(start, stop), axis.divisor / axis.stride
            yield max(0, read.start * scale), min(mapped.nest.dims[dim].size, read.stop * scale)
