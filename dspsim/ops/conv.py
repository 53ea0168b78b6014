"""Conv, in one, two or three dimensions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dspsim.ir.graph import Shape
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.contraction import Contraction, emit_contraction
from dspsim.ops.copies import make_axis_contiguous
from dspsim.ops.dilation import (
    Subgrid,
    format_step,
    list_subgrids,
    view_subgrids,
)
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.window import extend_to_3d, read_window_axes


def split_groups(view: View, groups: int) -> View:
    """View a feature map as batch, frames, rows, columns, groups, channels."""
    (batch, channels, *space), (batch_stride, stride, *strides) = view.shape, view.strides
    unit_axes, group_size = (1,) * (3 - len(space)), channels // groups
    return View(
        view.storage,
        (batch, *unit_axes, *space, groups, group_size),
        (batch_stride, *unit_axes, *strides, stride * group_size, stride),
        view.offset,
    )


def check_channels(context: NodeContext, input_channels: int, output_channels: int) -> None:
    """Check the input and the bias against the weights' channel counts."""
    x = context.get_input(0).shape
    w = context.get_input(1).shape
    bias = context.get_optional_input(2)
    groups = context.get_attribute("group", 1)
    context.require_real_input()
    if groups < 1 or x[1] % groups or output_channels % groups:
        raise UnsupportedNodeError(
            f"{groups} groups must divide its {x[1]} inputs and {output_channels} outputs"
        )
    if input_channels != x[1]:
        raise UnsupportedNodeError(
            f"its weights {w} take {input_channels} channels, but its input is {x}"
        )
    if bias and bias.shape != (output_channels,):
        raise UnsupportedNodeError(
            f"bias shape is {bias.shape}; expected ({output_channels},), one per output channel"
        )


def emit_convolution(context: NodeContext, emitter: NestEmitter, contraction: Contraction) -> None:
    """Emit one loop nest, or one for each subgrid of a dilated window."""
    output_shape = contraction.transform_view(contraction.target).shape[1:4]
    # A constraint in mapping.layers refers to the dimensions of the undivided layer.
    is_constrained = context.node.name in emitter.options.layers
    x, taps = contraction.x, contraction.w.shape[-5:-2]
    is_integer_2d = taps[0] == 1 and x.storage.dtype.kind != "f"
    is_accelerated = is_integer_2d and taps[1:] in emitter.accelerated_windows
    subgrids = list_subgrids(contraction.windows, output_shape, math.prod(x.shape), is_accelerated)
    if is_constrained or not subgrids:
        emit_contraction(context, emitter, contraction)
        return

    def transform_view(axes: Sequence[Subgrid], view: View) -> View:
        return view_subgrids(contraction.transform_view(view), 1, axes, is_input=False)

    counts = [math.prod(a.phase_count * a.outputs.size for a in axes) for axes in subgrids]
    for axes, macs in zip(subgrids, distribute_macs(contraction.macs or 0, counts)):
        part = replace(
            contraction,
            x=view_subgrids(contraction.x, 1, axes, is_input=True),
            transform_view=partial(transform_view, axes),
            windows=tuple(axis.window for axis in axes),
            step=format_step(contraction.step, axes),
            macs=None if contraction.macs is None else macs,
        )
        emit_contraction(context, emitter, part)


def distribute_macs(macs: int, output_counts: Sequence[int]) -> list[int]:
    """Divide ``macs`` among loop nests in proportion to their outputs, preserving the total."""
    totals = list(itertools.accumulate(output_counts, initial=0))
    edges = [macs * total // totals[-1] for total in totals]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def _infer_shapes(context: NodeContext) -> list[Shape]:
    x, w = context.get_input(0).shape, context.get_input(1).shape
    windows = read_window_axes(context, w[2:])
    check_channels(context, w[1] * context.get_attribute("group", 1), w[0])
    return [(x[0], w[0], *(window.outputs for window in windows))]


def _lower_conv(context: NodeContext, emitter: NestEmitter) -> None:
    x, w, bias = context.get_input(0), context.get_input(1), context.get_optional_input(2)
    groups, taps = context.get_attribute("group", 1), w.shape[2:]
    shape = (groups, w.shape[0] // groups, w.shape[1], *(1,) * (3 - len(taps)), *taps)
    channel_shape = (w.shape[0], *(1,) * len(taps))
    contraction = Contraction(
        split_groups(make_axis_contiguous(context, emitter, emitter.get_view(x.name), 1), groups),
        emitter.get_view(w.name).split_axes(shape).transpose((0, 3, 4, 5, 2, 1)),
        emitter.get_output_view(context.result.name),
        lambda view: split_groups(view, groups),
        channel_shape,
        extend_to_3d(read_window_axes(context, taps)),
        emitter.get_view(bias.name).split_axes(channel_shape) if bias else None,
    )
    emit_convolution(context, emitter, contraction)


OPERATORS = {"Conv": Operator(_infer_shapes, _lower_conv, supports_epilogue=True)}
