"""Maxima and sums over windows."""

import numpy as np
from numba.core import cgutils

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.geometry import check_window_bounds, compute_offsets, scale_strides
from dspsim.kernels.jit import compile_kernel
from dspsim.kernels.vector import I64, VECTOR_BYTES, Pointer, Value, VectorBuilder, define_intrinsic

_LANES = VECTOR_BYTES // 4


def pool_windows(
    x: Array, out: Array, window: Shape, strides: Shape, dilations: Shape, is_maximum: bool
) -> None:
    """Reduce the windows of a padded ``x`` to ``out``; both are batch, three axes, channels.

    A maximum is NaN if its window holds one. A sum is made in the type of ``out``.
    """
    contiguous = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    _pool_contiguous(np.ascontiguousarray(x), contiguous, window, strides, dilations, is_maximum)
    if contiguous is not out:
        out[...] = contiguous


@compile_kernel
def _pool_contiguous(
    x: Array, out: Array, window: Shape, strides: Shape, dilations: Shape, is_maximum: bool
) -> None:
    channels = out.shape[4]
    if x.shape[4] != channels:
        raise ValueError("the input and the output differ in channels")
    check_window_bounds(x.shape[:4], out.shape[:4], window, strides, dilations)
    positions = compute_offsets(out.shape[:4], scale_strides(x.strides[:4], strides))
    steps = compute_offsets(
        (1, window[0], window[1], window[2]), scale_strides(x.strides[:4], dilations)
    )
    for index in range(len(positions)):
        for channel in range(0, channels, _LANES):
            source = x, positions[index] + channel * x.itemsize
            target = out, (index * channels + channel) * out.itemsize
            _reduce_window(source, steps, len(steps), target, channels - channel, is_maximum)


@define_intrinsic
def _reduce_window(
    vectors: VectorBuilder,
    x: Pointer,
    steps: Pointer,
    taps: Value,
    out: Pointer,
    remaining: Value,
    is_maximum: Value,
) -> None:
    """One window of one vector of channels."""
    builder = vectors.builder

    def select_maximum(a: Value, b: Value) -> Value:
        if out.integer:
            compare = builder.icmp_signed if out.signed else builder.icmp_unsigned
            return builder.select(compare(">", a, b), a, b)
        keep = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(keep, a, b)

    for count in vectors.branch_on_remainder(remaining, _LANES):

        def load_tap(index: Value, count: Value | None = count) -> Value:
            values = vectors.load_vector(
                vectors.offset_pointer(x, vectors.load_scalar(steps, index)), _LANES, count
            )
            return vectors.convert_lanes(values, out.element, x.signed)

        total = cgutils.alloca_once_value(builder, load_tap(I64(0)))
        for combine, is_selected in (
            (select_maximum, is_maximum),
            (vectors.add_vectors, builder.not_(is_maximum)),
        ):
            with builder.if_then(is_selected), vectors.emit_loop(I64(1), taps) as index:
                builder.store(combine(builder.load(total), load_tap(index)), total)
        vectors.store_vector(out, builder.load(total), count)
