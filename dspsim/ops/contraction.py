"""The loop nest of every convolution and matrix product, native or spliced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Shape, Tensor
from dspsim.ir.kernel_spec import ContractionParameters, KernelSpec, PhaseWindow
from dspsim.ir.loop_nest import AffineAccess, LoopDimension, LoopNest, Operand
from dspsim.ir.platform import KernelKind
from dspsim.ir.view import Storage, View
from dspsim.ops.base import NodeContext
from dspsim.ops.dilation import (
    PHASE_DIMENSION_NAMES,
)
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import ViewTransform, build_epilogue, make_broadcast_operand
from dspsim.ops.expression import linearize_epilogue, load_input, load_result
from dspsim.ops.nest import SPATIAL_DIMENSION_NAMES
from dspsim.ops.numbers import get_contraction_accumulator_dtype, get_precision, get_zero_point
from dspsim.ops.window import WindowAxis, get_tile_steps

_MAX_FETCHED_STEP = 4


class OutputPhases(NamedTuple):
    """The phases of a transposed convolution that one loop nest computes."""

    windows: tuple[tuple[PhaseWindow, ...], ...]
    dilations: Shape
    is_merged: bool
    """Whether all phases have one window, so that they act as additional output channels."""


@dataclass(frozen=True)
class Contraction:
    """A node's first two inputs as a grouped 3D convolution."""

    x: View
    """Batch (one or four axes), frames, rows, columns, groups, inputs."""
    w: View
    """Phases (none or three axes), groups, three axes of taps, inputs, channels."""
    target: View
    """The node's output."""
    transform_view: ViewTransform
    """Reshapes ``target`` to batch, frames, rows, columns, phases, groups, channels."""
    channel_shape: Shape
    """The shape in which one value for each channel broadcasts against the node's output."""
    windows: tuple[WindowAxis, ...] = (WindowAxis(),) * 3
    bias: View | None = None
    """Broadcasts against the node's output. If integer, it has the accumulators' scale."""
    alpha: float = 1.0
    beta: float = 1.0
    """Factors of the product and of the bias."""
    step: str = ""
    macs: int | None = None
    """As the network defines them, where that is not the size of the loops."""
    phases: OutputPhases | None = None

    @property
    def batch_rank(self) -> int:
        return len(self.x.shape) - 5


def emit_contraction(context: NodeContext, emitter: NestEmitter, contraction: Contraction) -> None:
    x, w, node = context.get_input(0), context.get_input(1), context.node
    contraction = _keep_rows_contiguous(contraction)
    output = make_broadcast_operand(contraction.transform_view(contraction.target))
    is_spliced = emitter.options.conv3d == "splice" and contraction.w.shape[-5] > 1
    dims = _make_dimensions(contraction, output.view.shape, is_spliced)
    identity = tuple(range(len(output.axes)))
    operands = [
        _make_input_operand(contraction, get_zero_point(x), is_spliced),
        # Coded blocks keep one order of taps however the layer runs.
        _make_weight_operand(contraction, is_spliced and w.density is None),
    ]
    for view in (contraction.bias, compute_multipliers(x, w, contraction.channel_shape)):
        if view:
            broadcast = contraction.transform_view(view.broadcast(contraction.target.shape))
            operands.append((make_broadcast_operand(broadcast), identity))
    term_count = math.prod(contraction.w.shape[-5:-1])
    accumulator_dtype = get_contraction_accumulator_dtype(x, w, term_count)
    value = _scale_accumulator(x, contraction, accumulator_dtype)
    epilogue = build_epilogue(
        context, emitter, contraction.transform_view, node.fused, value, len(operands)
    )
    inputs, input_axes = zip(*operands, *zip(epilogue.inputs, epilogue.input_axes))
    output, output_axes = _transpose_operand(
        output, output.view.order if len(identity) > 6 else identity
    )
    output_dtype = output.view.storage.dtype
    kernel = KernelSpec(
        "contraction",
        _make_parameters(x, w, contraction, is_spliced),
        linearize_epilogue(epilogue.value, output_dtype),
        input_axes,
        output_axes,
    )
    tap_count, macs = _count_taps(contraction), contraction.macs
    emitter.add_nest(
        LoopNest(
            node.name,
            node.op,
            dims,
            inputs,
            output,
            kernel,
            _select_kernel_kind(dims, tap_count),
            get_precision(x.dtype),
            operations_per_iteration=tap_count,
            epilogue_operations=epilogue.operation_count,
            macs=int(math.prod(dim.size for dim in dims) * tap_count) if macs is None else macs,
            accumulator_dtype=None if accumulator_dtype == output_dtype else accumulator_dtype,
            step=contraction.step,
            fused=tuple(fused.name for fused in node.fused),
            weight_index=1 if inputs[1].is_constant and not contraction.phases else None,
        )
    )


def _keep_rows_contiguous(contraction: Contraction) -> Contraction:
    """Skipping a few values along the innermost axis would make a DMA run of every value."""
    *outer, columns = contraction.windows
    if 1 < columns.step <= _MAX_FETCHED_STEP and contraction.x.strides[-3] == 1:
        return replace(contraction, windows=(*outer, columns._replace(is_contiguous=True)))
    return contraction


def _make_dimensions(
    contraction: Contraction, output_shape: Shape, is_spliced: bool
) -> tuple[LoopDimension, ...]:
    phases, sizes = contraction.phases, iter(output_shape)
    batch_names = ("batch", *PHASE_DIMENSION_NAMES)[: contraction.batch_rank]
    dims = [
        LoopDimension(name, next(sizes), "position", is_spliced and name == "frames")
        for name in (*batch_names, *SPATIAL_DIMENSION_NAMES)
    ]
    if phases:
        dims += [
            LoopDimension(name, next(sizes), "channel", is_merged=phases.is_merged)
            for name in PHASE_DIMENSION_NAMES
        ]
    dims += [LoopDimension(name, next(sizes), "channel") for name in ("groups", "channels")]
    return (*dims, LoopDimension("inputs", contraction.w.shape[-2], "sum"))


def _transpose_operand(operand: Operand, order: Sequence[int]) -> tuple[Operand, Shape]:
    """Also return the transposition that restores the kernel order."""
    if (order := tuple(order)) == tuple(range(len(order))):
        return operand, order
    return operand.transpose(order), tuple(map(order.index, range(len(order))))


def _splice_frames(order: Sequence[int], frame_axis: int, input_axis: int) -> list[int]:
    """Splicing concatenates a run of frames along the inputs, within each group."""
    spliced = [axis for axis in order if axis != frame_axis]
    spliced.insert(spliced.index(input_axis), frame_axis)
    return spliced


def _make_input_operand(
    contraction: Contraction, zero_point: int, is_spliced: bool
) -> tuple[Operand, Shape]:
    frames, x = contraction.batch_rank, contraction.x
    groups = frames + (6 if contraction.phases else 3)
    windows = [window.get_access(dim) for dim, window in enumerate(contraction.windows, frames)]
    order: Sequence[int] = range(len(x.shape))
    if frames > 1:
        # Phases are interleaved in memory, so each follows the index within the phase.
        order = (0, 4, 1, 5, 2, 6, 3, 7, 8)
    if is_spliced:
        windows[0] = windows[0]._replace(step=contraction.windows[0].dilation)
        order = _splice_frames(order, frames, len(x.shape) - 1)
    accesses = (*map(AffineAccess, range(frames)), *windows)
    operand = Operand(x, (*accesses, AffineAccess(groups), AffineAccess(groups + 2)), zero_point)
    return _transpose_operand(operand, order)


def _make_weight_operand(contraction: Contraction, is_spliced: bool) -> tuple[Operand, Shape]:
    w, first_channel = contraction.w, contraction.batch_rank + 3
    phase_rank = len(w.shape) - 6
    groups = first_channel + phase_rank
    accesses = (
        *map(AffineAccess, range(first_channel, groups + 1)),
        *(AffineAccess(None, window=size) for size in w.shape[-5:-2]),
        AffineAccess(groups + 2),
        AffineAccess(groups + 1),
    )
    order: Sequence[int] = range(len(w.shape))
    if contraction.phases and contraction.phases.is_merged:
        order = (3, 4, 5, 6, 7, 0, 1, 2, 8)
    if is_spliced:
        order = _splice_frames(order, phase_rank + 1, phase_rank + 4)
    return _transpose_operand(Operand(w, accesses), order)


def _count_taps(contraction: Contraction) -> float:
    """The taps of one output, averaged over the phases."""
    if not contraction.phases:
        return math.prod(contraction.w.shape[1:4])
    axes = contraction.phases.windows
    return max(
        1,
        math.prod(
            sum(phase_window.tap_count for phase_window in axis) / len(axis) for axis in axes
        ),
    )


def _select_kernel_kind(dims: Sequence[LoopDimension], tap_count: float) -> KernelKind:
    groups, channels, inputs = (dim.size for dim in dims[-3:])
    if inputs == 1 and (groups > 1 or channels == 1):
        return "depthwise"
    if tap_count > 1:
        return "conv"
    has_positions = any(dim.size > 1 and dim.role == "position" for dim in dims)
    return "pointwise" if has_positions else "matvec"


def compute_multipliers(x: Tensor, w: Tensor, channel_shape: Shape) -> View | None:
    """Return the scale of each output channel's integer accumulator."""
    if x.quant is None or w.quant is None:
        return None
    count = math.prod(channel_shape)
    x_scale, w_scale = x.quant.scale, w.quant.scale
    load = cache(lambda: np.resize(x_scale * w_scale, count).astype(np.float32))
    storage = Storage(f"{w.name}/scale", count, np.dtype(np.float32), load)
    return View.make_dense(storage, channel_shape)


def _make_parameters(
    x: Tensor, w: Tensor, contraction: Contraction, is_spliced: bool
) -> ContractionParameters:
    strides, dilations = get_tile_steps(contraction.windows)
    if is_spliced:
        strides, dilations = (1, *strides[1:]), (1, *dilations[1:])
    phases = contraction.phases
    zero_points: tuple[Shape, ...] = ()
    if w.quant and np.count_nonzero(w.quant.zero_point):
        shape = contraction.w.shape[-6], contraction.w.shape[-1]
        zero_points = tuple(map(tuple, np.resize(w.quant.zero_point, shape).tolist()))
    return ContractionParameters(
        strides,
        phases.dilations if phases else dilations,
        get_zero_point(x),
        zero_points,
        has_centered_weights=bool(zero_points) and w.density is not None,
        batch_rank=contraction.batch_rank,
        phase_windows=phases.windows if phases else (),
    )


def _scale_accumulator(x: Tensor, contraction: Contraction, dtype: np.dtype) -> Any:
    """The real value of an accumulator plus its bias. The bias and the multipliers follow ``w``."""
    value = load_result(dtype)
    bias = load_input(2, contraction.bias.storage.dtype) if contraction.bias else None
    if x.quant:
        if bias is not None and bias.dtype.kind != "f":
            value, bias = value + bias.astype(value.dtype), None
        value = value.astype(np.float32) * load_input(
            3 if contraction.bias else 2, np.dtype(np.float32)
        )
    if contraction.alpha != 1:
        value = value * contraction.alpha
    if bias is not None:
        bias = bias.astype(np.float32)
        value = value + (bias if contraction.beta == 1 else bias * contraction.beta)
    return value
