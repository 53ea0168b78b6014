"""One loop nest of a pool, which covers some or all axes of its window."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import PoolParameters
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.dilation import (
    PHASE_DIMENSION_NAMES,
    Subgrid,
    format_step,
    view_subgrids,
)
from dspsim.ops.expression import load_index, load_result, look_up
from dspsim.ops.nest import SPATIAL_DIMENSION_NAMES, NestBuilder
from dspsim.ops.numbers import get_zero_point
from dspsim.ops.window import WindowAxis, extend_to_3d, get_tile_steps, read_window_axes

FRAMES, ROWS, COLUMNS = range(3)

FRAME_LAYOUTS = {
    "batch": (FRAMES, ROWS, COLUMNS),  # whole frames are consecutive
    "height": (ROWS, FRAMES, COLUMNS),  # the same row of successive frames is adjacent
    "width": (ROWS, COLUMNS, FRAMES),  # the same pixel of successive frames is adjacent
}
"""The memory order of the pooled feature maps for the step across frames.

Frames stay an axis of their own, so no window can reach into another pixel's frames.
"""


class PoolStep(NamedTuple):
    name: str
    axes: Shape
    """The axes that it pools."""
    order: Shape = FRAME_LAYOUTS["batch"]
    """Of its input in memory, and of its tiles."""
    is_single_frame: bool = False
    """A call computes one frame, since a 2D kernel cannot slide along the batch axis."""


def read_pool_windows(context: NodeContext) -> tuple[WindowAxis, ...]:
    return read_window_axes(context, context.get_attribute("kernel_shape", ()))


def extend_to_5d(view: View) -> View:
    return view.split_axes((*view.shape[:2], *(1,) * (5 - len(view.shape)), *view.shape[2:]))


class PoolStage(NamedTuple):
    step: PoolStep
    source: View
    target: View
    accumulator_dtype: np.dtype
    is_first: bool
    is_last: bool


def build_pool_step(
    context: NodeContext,
    stage: PoolStage,
    windows: Sequence[WindowAxis],
    subgrids: Sequence[Subgrid],
) -> NestBuilder:
    """``subgrids`` is empty unless a dilated window is decomposed."""
    x, is_maximum = context.get_input(0), context.node.op == "MaxPool"
    step, source, target, dtype, is_first, is_last = stage
    frames = 2 + len(subgrids)
    layout = (0, *range(2, frames), *(frames + axis for axis in step.order), 1)

    def transform_view(view: View) -> View:
        return view_subgrids(extend_to_5d(view), 2, subgrids, is_input=False)

    ordered = [windows[axis] for axis in step.order]
    window_shape, (strides, dilations) = tuple(s.taps for s in ordered), get_tile_steps(ordered)
    fill: float = get_zero_point(x) if is_first else 0
    if is_maximum:
        fill = float(np.finfo(dtype).min) if dtype.kind == "f" else np.iinfo(dtype).min
    value = load_result(dtype, x.quant if is_maximum and is_last else None)
    if fill and not is_maximum:
        value = value - fill * math.prod(window_shape)
    if is_last and not is_maximum:
        value = value.astype(np.float32) / _make_divisor(context, layout, subgrids)
        value = value if x.quant is None else value * x.quant.scale
    axes = (
        *map(AffineAccess, range(frames)),
        *(window.get_access(dim) for dim, window in enumerate(windows, frames)),
    )
    return NestBuilder(
        target,
        [Operand(view_subgrids(source, 2, subgrids, is_input=True), axes, fill)],
        value,
        transform_view,
        accumulator_dtype=dtype,
        kind="pool",
        operations_per_iteration=math.prod(window_shape),
        epilogue_operations=1 if is_last and not is_maximum else 0,
        epilogue_nodes=context.node.fused if is_last else None,
        step=format_step(step.name, subgrids) if subgrids else step.name,
        dimension_names=(
            "batch",
            "channels",
            *PHASE_DIMENSION_NAMES[: len(subgrids)],
            *SPATIAL_DIMENSION_NAMES,
        ),
        order=layout,
        single_index_axis=frames + FRAMES if step.is_single_frame else None,
        kernel_name="pool",
        parameters=PoolParameters(
            "maximum" if is_maximum else "sum", window_shape, strides, dilations
        ),
    )


def _make_divisor(context: NodeContext, layout: Shape, subgrids: Sequence[Subgrid]) -> Any:
    """The number of taps of an output's window that count toward its average."""
    constant, factors = 1, []
    for axis, window in enumerate(extend_to_3d(read_pool_windows(context)), 2):
        low, high = window.before, window.before + window.size
        if context.get_attribute("count_include_pad"):
            low, high = 0, high + window.after
        if not low and (window.outputs - 1) * window.stride + window.span <= high:
            constant *= window.taps
            continue
        starts = np.arange(window.outputs) * window.stride
        below = [
            np.clip(-((starts - end) // window.dilation), 0, window.taps) for end in (low, high)
        ]
        counts = np.maximum(below[1] - below[0], 1).tolist()
        index = load_index(layout.index(axis + len(subgrids)))
        if subgrids:
            outputs = subgrids[axis - 2].outputs
            index = index * outputs.step + load_index(layout.index(axis)) + outputs.start
        factors.append(look_up(counts, index, np.dtype(np.float32)))
    return functools.reduce(np.multiply, factors, constant)
