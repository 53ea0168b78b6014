"""MaxPool and AveragePool, natively or as 2D pooling of each frame and then across frames."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ops.base import NodeContext, Operator
from dspsim.ops.copies import make_axis_contiguous
from dspsim.ops.dilation import (
    list_subgrids,
)
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.nest import SPATIAL_DIMENSION_NAMES, emit_nest
from dspsim.ops.numbers import get_accumulator_dtype
from dspsim.ops.pool_step import (
    COLUMNS,
    FRAME_LAYOUTS,
    FRAMES,
    ROWS,
    PoolStage,
    PoolStep,
    build_pool_step,
    extend_to_5d,
    read_pool_windows,
)
from dspsim.ops.reduce import MAXIMUM, MEAN, Reduction, build_reduction
from dspsim.ops.window import WindowAxis, extend_to_3d

MAX_WINDOW_SIZE = 512
"""Windows of more values are pooled an axis at a time, so that they fit a small memory."""


def _infer_shapes(context: NodeContext) -> list[Shape]:
    x = context.get_input(0)
    if context.node.op == "AveragePool" or x.dtype not in (np.int8, np.uint8):
        context.require_real_input()
    return [(*x.shape[:2], *(window.outputs for window in read_pool_windows(context)))]


def _plan_steps(windows: Sequence[WindowAxis], emitter: NestEmitter) -> list[PoolStep]:
    frames, rows, columns = (window.taps for window in windows)
    is_spliced = emitter.options.conv3d == "splice" and frames > 1
    if not is_spliced and frames * rows * columns <= MAX_WINDOW_SIZE:
        return [PoolStep("", (FRAMES, ROWS, COLUMNS))]
    steps = [PoolStep("each frame", (ROWS, COLUMNS))]
    if rows * columns > MAX_WINDOW_SIZE:
        steps = [PoolStep("along rows", (COLUMNS,)), PoolStep("along columns", (ROWS,))]
    if windows[FRAMES] != WindowAxis(windows[FRAMES].size):
        layout_name = emitter.options.pool3d if is_spliced else None
        steps.append(
            PoolStep(
                "across frames",
                (FRAMES,),
                FRAME_LAYOUTS[layout_name or "batch"],
                layout_name == "batch",
            )
        )
    return steps


def _get_axis_order(step: PoolStep) -> Shape:
    return (0, *(2 + axis for axis in step.order), 1)


def _is_window_reduction(windows: Sequence[WindowAxis], emitter: NestEmitter) -> bool:
    """Large windows that neither overlap nor include padding run as tiled reductions."""
    if windows[FRAMES].taps > 1 and emitter.options.conv3d == "splice":
        return False
    return math.prod(s.taps for s in windows) > MAX_WINDOW_SIZE and all(
        not s.before and (s.outputs - 1) * max(s.stride, s.span) + s.span <= s.size and not s.after
        for s in windows
    )


def _reduce_windows(
    context: NodeContext, emitter: NestEmitter, windows: Sequence[WindowAxis], reduction: Reduction
) -> None:
    x = context.get_input(0)
    view = extend_to_5d(emitter.get_view(x.name))
    shape, strides = list(view.shape[:2]), list(view.strides[:2])
    for window, stride in zip(windows, view.strides[2:]):
        shape += [window.outputs, window.taps]
        strides += [window.stride * stride, window.dilation * stride]
    window_view = view._replace(shape=tuple(shape), strides=tuple(strides))
    builder = build_reduction(
        x, window_view, (3, 5, 7), emitter.get_output_view(context.result.name), reduction
    )
    names = (
        "batch",
        "channels",
        *(n for name in SPATIAL_DIMENSION_NAMES for n in (name, f"window_{name}")),
    )
    emit_nest(
        context, emitter, replace(builder, epilogue_nodes=context.node.fused, dimension_names=names)
    )


def _lower_pool(context: NodeContext, emitter: NestEmitter) -> None:
    x = context.get_input(0)
    is_maximum = context.node.op == "MaxPool"
    windows = extend_to_3d(read_pool_windows(context))
    if _is_window_reduction(windows, emitter):
        _reduce_windows(context, emitter, windows, MAXIMUM if is_maximum else MEAN)
        return
    steps = _plan_steps(windows, emitter)
    source = extend_to_5d(make_axis_contiguous(context, emitter, emitter.get_view(x.name), 1))
    # Sums are divided only at the very end, so integer averages round once.
    dtype = x.dtype if is_maximum else get_accumulator_dtype(x)
    for step, next_step in zip(steps, [*steps[1:], None]):
        step_windows = [
            s if a in step.axes else WindowAxis(source.shape[2 + a]) for a, s in enumerate(windows)
        ]
        if next_step:
            shape = (*x.shape[:2], *(window.outputs for window in step_windows))
            name = f"{context.node.name}/{step.name}"
            target = emitter.allocate_temporary(name, shape, dtype, _get_axis_order(next_step))
        else:
            target = emitter.get_output_view(context.result.name)
        stage = PoolStage(step, source, target, dtype, step is steps[0], next_step is None)
        output_shape = extend_to_5d(target).shape[2:]
        is_constrained = context.node.name in emitter.options.layers
        subgrids = [] if is_constrained else list_subgrids(step_windows, output_shape, x.size)
        for axes in subgrids or [()]:
            windows_in_nest = [axis.window for axis in axes] or step_windows
            emit_nest(context, emitter, build_pool_step(context, stage, windows_in_nest, axes))
        source = target


OPERATORS = {
    "MaxPool": Operator(
        _infer_shapes, _lower_pool, supports_epilogue=True, passthrough_input_count=1
    ),
    "AveragePool": Operator(_infer_shapes, _lower_pool, supports_epilogue=True),
}
