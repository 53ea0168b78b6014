"""ConvTranspose, by the phases of its stride.

Outputs one stride apart use the same taps, so each phase is an ordinary convolution and no zeros
are inserted. One loop nest over the input grid computes all phases, unless the weights cannot be
rearranged or would grow by more than the input traffic saved; then each phase is a nest.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.contraction import (
    Contraction,
    compute_multipliers,
    emit_contraction,
)
from dspsim.ops.conv import check_channels, emit_convolution, split_groups
from dspsim.ops.copies import make_axis_contiguous
from dspsim.ops.deconv_phases import Phase, combine_phases, list_phases
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_broadcast_operand
from dspsim.ops.expression import load_input, make_expression
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.window import WindowAxis, read_window

MAX_PHASE_COUNT = 4096


def _read_geometry(context: NodeContext) -> list[tuple[WindowAxis, int]]:
    """Return each axis's window, whose ``before`` is the leading crop, and its output length."""
    windows, auto_pad = read_window(context, context.get_input(1).shape[2:])
    output_padding = context.get_attribute("output_padding") or (0,) * len(windows)
    output_shape = (context.get_attribute("output_shape") or ())[-len(windows) :]
    if (
        len(output_padding) != len(windows)
        or min(output_padding) < 0
        or len(output_shape) not in (0, len(windows))
    ):
        raise UnsupportedNodeError(
            f"output_padding and output_shape must match its {len(windows)}D input"
        )
    axes = []
    for axis, window in enumerate(windows):
        full_length = (window.size - 1) * window.stride + window.span + output_padding[axis]
        length = full_length - window.before - window.after
        if output_shape or auto_pad.startswith("SAME"):
            # As in onnxruntime, SAME only ever crops.
            length = (
                output_shape[axis]
                if output_shape
                else min(full_length, window.size * window.stride)
            )
            window = window._replace(
                before=(max(0, full_length - length) + (auto_pad != "SAME_UPPER")) // 2
            )
        if length < 1:
            raise UnsupportedNodeError("its pads or output_shape give an empty output")
        axes.append((window, length))
    return axes


def _infer_shapes(context: NodeContext) -> list[Shape]:
    x, w, axes = context.get_input(0).shape, context.get_input(1).shape, _read_geometry(context)
    groups = context.get_attribute("group", 1)
    check_channels(context, w[0], w[1] * groups)
    if math.prod(window.stride for window, _ in axes) > MAX_PHASE_COUNT:
        raise UnsupportedNodeError(
            f"the product of its strides is more than {MAX_PHASE_COUNT:,}, the limit"
        )
    return [(x[0], w[1] * groups, *(length for _, length in axes))]


def _lower_conv_transpose(context: NodeContext, emitter: NestEmitter) -> None:
    x, w, bias = context.get_input(0), context.get_input(1), context.get_optional_input(2)
    groups, target = context.get_attribute("group", 1), emitter.get_output_view(context.result.name)
    geometry = _read_geometry(context)
    geometry = [(WindowAxis(), 1)] * (3 - len(geometry)) + geometry
    shape = (groups, w.shape[0] // groups, w.shape[1], *(window.taps for window, _ in geometry))
    channel_shape = (target.shape[1], *(1,) * (len(target.shape) - 2))
    contraction = Contraction(
        split_groups(make_axis_contiguous(context, emitter, emitter.get_view(x.name), 1), groups),
        emitter.get_view(w.name).split_axes(shape).transpose((0, 3, 4, 5, 1, 2)),
        target,
        lambda view: split_groups(view, groups),
        channel_shape,
        bias=emitter.get_view(bias.name).split_axes(channel_shape) if bias else None,
    )
    axes = list(itertools.starmap(list_phases, geometry))
    if combined := combine_phases(contraction, axes, x, w):
        for part in combined:
            emit_contraction(context, emitter, part)
        return
    for phases in itertools.product(*axes):
        _emit_phase(context, emitter, contraction, phases)


def _emit_phase(
    context: NodeContext, emitter: NestEmitter, contraction: Contraction, phases: Sequence[Phase]
) -> None:
    x, w, target = context.get_input(0), context.get_input(1), contraction.target
    outputs, taps, windows = zip(*phases)
    outputs = outputs[5 - len(target.shape) :]
    step = "phase " + ",".join(str(indices.start) for indices in outputs)
    if all(taps):
        weights = contraction.w.slice_axes(taps, 1)
        phase = replace(
            contraction,
            w=weights,
            transform_view=lambda view: contraction.transform_view(view.slice_axes(outputs, 2)),
            windows=windows,
            step=step,
            macs=x.size * math.prod(weights.shape) // w.shape[0],
        )
        emit_convolution(context, emitter, phase)
        return
    # No tap reaches this phase, so it holds the bias alone.
    bias, float32 = contraction.bias, np.dtype(np.float32)
    # The scales accompany either type of bias, so that the timing does not depend on values.
    scales = compute_multipliers(x, w, contraction.channel_shape) if bias else None
    value = load_input(0, bias.storage.dtype) if bias else make_expression(0, float32)
    if value.dtype.kind != "f":
        value = value.astype(float32) * load_input(1, float32)
    views = [view.broadcast(target.shape).slice_axes(outputs, 2) for view in (bias, scales) if view]
    builder = NestBuilder(
        target,
        list(map(make_broadcast_operand, views)),
        value,
        lambda view: view.slice_axes(outputs, 2),
        epilogue_nodes=context.node.fused,
        step=step,
    )
    emit_nest(context, emitter, builder)


OPERATORS = {
    "ConvTranspose": Operator(_infer_shapes, _lower_conv_transpose, supports_epilogue=True)
}
