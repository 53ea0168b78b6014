"""The phases of a transposed convolution, and loop nests that compute them together."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dspsim.ir.arithmetic import round_up
from dspsim.ir.graph import Array, Tensor
from dspsim.ir.kernel_spec import PhaseWindow
from dspsim.ir.view import Storage, View
from dspsim.ops.contraction import Contraction, OutputPhases
from dspsim.ops.conv import distribute_macs
from dspsim.ops.dilation import MIN_PERIOD
from dspsim.ops.window import WindowAxis

CHANNEL_BLOCK = 8
"""The output channels that a typical inner loop takes at once. Fewer leave its lanes idle."""


class Phase(NamedTuple):
    """The outputs along one axis that have one residue modulo the stride."""

    outputs: range
    taps: range
    """In ascending order of the inputs that they multiply. May be empty."""
    window: WindowAxis


class _Segment(NamedTuple):
    """Along one axis: indices of the input grid, at each of which the first phases exist."""

    positions: range
    phase_count: int
    stride: int


def list_phases(window: WindowAxis, length: int) -> list[Phase]:
    stride, dilation = window.stride, window.dilation
    divisor, phases = math.gcd(stride, dilation), []
    for first in range(min(stride, length)):
        position = first + window.before
        matches = (t for t in range(window.taps)[::-1] if (position - t * dilation) % stride == 0)
        last_tap = next(matches, -1)
        taps = range(last_tap, -1, -stride // divisor)
        before = (last_tap * dilation - position) // stride
        phase_window = WindowAxis(window.size, len(taps), 1, dilation // divisor, before)
        phases.append(Phase(range(first, length, stride), taps, phase_window))
    return phases


def _unite_windows(phases: Sequence[Phase]) -> WindowAxis:
    """Return the undilated window that covers the window of every phase."""
    windows = [phase.window for phase in phases if phase.taps]
    before = max(window.before for window in windows)
    span = max(window.span - window.before for window in windows) + before
    return WindowAxis(windows[0].size, span, before=before)


def _list_segments(phases: Sequence[Phase]) -> list[_Segment]:
    """If the stride does not divide the output length, the last position lacks some phases."""
    count, stride = len(phases[-1].outputs), phases[0].outputs.step
    remainder = sum(len(phase.outputs) > count for phase in phases)
    segments = [
        _Segment(range(count), len(phases), stride),
        _Segment(range(count, count + 1), remainder, stride),
    ]
    return segments if remainder else segments[:1]


def combine_phases(
    contraction: Contraction, axes: Sequence[Sequence[Phase]], x: Tensor, w: Tensor
) -> list[Contraction]:
    """Return contractions that each compute all phases, or nothing if that does not apply."""
    phase_count, dilations = math.prod(map(len, axes)), [axis[0].window.dilation for axis in axes]
    tap_count = math.prod(sum(len(phase.taps) for phase in axis) for axis in axes)
    is_dense_constant = w.load is not None and w.density is None
    if not is_dense_constant or phase_count == 1 or not tap_count or max(dilations) >= MIN_PERIOD:
        return []
    unions = list(map(_unite_windows, axes))
    groups, *_, inputs, channels = contraction.w.shape
    # Merging multiplies the zeros that extend each phase's taps to the union, but fills the lanes.
    merged_work = round_up(phase_count * channels, CHANNEL_BLOCK) * math.prod(
        u.taps for u in unions
    )
    is_merged = groups == 1 and merged_work <= round_up(channels, CHANNEL_BLOCK) * tap_count
    windows = tuple(
        tuple(
            PhaseWindow(0, union.taps)
            if is_merged
            else PhaseWindow(
                union.before - phase.window.before if phase.taps else 0, len(phase.taps)
            )
            for phase in axis
        )
        for axis, union in zip(axes, unions)
    )
    tap_shape = (max(window.tap_count for window in axis) for axis in windows)
    shape = (*map(len, axes), groups, *tap_shape, inputs, channels)
    if not is_merged and math.prod(shape) - w.size > (phase_count - 1) * x.size:
        return []

    @cache
    def load_weights() -> Array:
        zero_point = np.resize(w.quant.zero_point if w.quant else 0, (groups, 1, 1, 1, 1, channels))
        source, weights = contraction.w.load_values(), np.empty(shape, w.dtype)
        weights[...] = zero_point
        for phases in itertools.product(*axes):
            if all(phase.taps for phase in phases):
                index = tuple(phase.outputs.start for phase in phases)
                slots = (_get_tap_slice(*each, is_merged) for each in zip(phases, unions))
                frames, rows, columns = np.ix_(*(phase.taps for phase in phases))
                weights[index][(slice(None), *slots)] = source[:, frames, rows, columns]
        return weights

    weights = View.make_dense(
        Storage(f"{w.name}/phases", math.prod(shape), w.dtype, load_weights), shape
    )
    parts = list(itertools.product(*map(_list_segments, axes)))
    counts = [math.prod(len(each.positions) * each.phase_count for each in part) for part in parts]
    return [
        replace(
            contraction,
            w=weights.slice_axes([range(segment.phase_count) for segment in part]),
            transform_view=partial(_view_phases, contraction, part),
            windows=tuple(
                union._replace(before=union.before - segment.positions.start)
                for union, segment in zip(unions, part)
            ),
            step=f"edge {index}" if index else "",
            macs=macs,
            phases=OutputPhases(
                tuple(axis[: segment.phase_count] for axis, segment in zip(windows, part)),
                (1, 1, 1) if is_merged else tuple(dilations),
                is_merged,
            ),
        )
        for index, (part, macs) in enumerate(
            zip(parts, distribute_macs(x.size * channels * tap_count, counts))
        )
    ]


def _get_tap_slice(phase: Phase, union: WindowAxis, is_merged: bool) -> slice:
    """Return where the taps of ``phase`` are stored in the rearranged weights."""
    if not is_merged:
        return slice(len(phase.taps))
    offset = union.before - phase.window.before
    return slice(offset, offset + phase.window.span, phase.window.dilation)


def _view_phases(contraction: Contraction, segments: Sequence[_Segment], view: View) -> View:
    """View the output as batch, three positions, three phases, groups and channels."""
    view = contraction.transform_view(view)
    pairs = list(zip(segments, view.strides[1:4]))
    shape = (
        *(len(segment.positions) for segment in segments),
        *(segment.phase_count for segment in segments),
    )
    strides = (*(each.stride * stride for each, stride in pairs), *view.strides[1:4])
    return View(
        view.storage,
        (view.shape[0], *shape, *view.shape[4:]),
        (view.strides[0], *strides, *view.strides[4:]),
        view.offset + sum(each.positions.start * each.stride * stride for each, stride in pairs),
    )
