"""Convolution of one tile over its non-zero weights alone."""

import copy
import math
from functools import lru_cache

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import cgutils

from dspsim.ir.graph import Array, Shape
from dspsim.kernels.jit import compile_kernel
from dspsim.kernels.vector import I64, VECTOR_BYTES, Pointer, Value, VectorBuilder, define_intrinsic

_LANES = VECTOR_BYTES
"""The positions whose sums stay in registers: four vectors of 32-bit numbers."""
_INDEX = np.dtype(np.uint32)


def split_lists(
    memory: Array, shape: Shape, dtype: np.dtype, nonzeros: int | None = None
) -> tuple[Array, Array, Array]:
    """Where each output's list starts, then every non-zero's ``input * taps + tap``, and value.

    NumPy refuses lists that reach outside the memory.
    """
    starts = np.ndarray(shape[0] * shape[5] + 1, _INDEX, memory.data)
    count = int(starts[-1]) if nonzeros is None else nonzeros
    columns = np.ndarray(count, _INDEX, memory.data, starts.nbytes)
    return starts, columns, np.ndarray(count, dtype, memory.data, starts.nbytes + columns.nbytes)


class SparseTile:
    """A view of such lists, as weights with axes groups, three of taps, inputs and outputs."""

    def __init__(self, memory: Array, shape: Shape, dtype: np.dtype) -> None:
        starts, self.columns, self.values = split_lists(memory, shape, dtype)
        self.shape = tuple(shape)
        self.spans = np.column_stack([starts[:-1], starts[1:]]).reshape(shape[0], shape[5], 2)

    def __getitem__(self, slices: tuple[slice, ...]) -> SparseTile:
        """Return a slice of the groups and outputs."""
        groups, *inner, outputs = (*slices, *(slice(None),) * (6 - len(slices)))
        if any(
            range(size)[axis_slice] != range(size)
            for size, axis_slice in zip(self.shape[1:], inner)
        ):
            raise IndexError("lists of non-zeros can be cut only along groups and outputs")
        part = copy.copy(self)
        part.spans = np.ascontiguousarray(self.spans[groups, outputs])
        part.shape = (part.spans.shape[0], *self.shape[1:5], part.spans.shape[1])
        return part


@define_intrinsic
def _sum_list(
    vectors: VectorBuilder,
    out: Pointer,
    planes: Pointer,
    offsets: Pointer,
    values: Pointer,
    start: Value,
    stop: Value,
) -> None:
    """Sum ``values[i] * planes[offsets[i]:]`` over a list, at ``_LANES`` positions."""
    builder, vector_type = vectors.builder, ir.VectorType(out.element, _LANES)
    total = cgutils.alloca_once_value(builder, vector_type(None))
    with cgutils.for_range_slice(builder, start, stop, I64(1), I64) as (i, _):
        x = vectors.load_vector(
            vectors.offset_pointer(planes, vectors.load_scalar(offsets, i)), _LANES
        )
        w = vectors.splat_scalar(vectors.load_scalar(values, i), _LANES)
        w = vectors.convert_lanes(w, out.element, values.signed)
        if isinstance(out.element, ir.IntType):
            builder.store(builder.add(builder.mul(x, w), builder.load(total)), total)
        else:
            builder.store(vectors.multiply_add(x, w, builder.load(total)), total)
    vectors.store_vector(out, builder.load(total))


@compile_kernel
def _convolve_lists(
    planes: Array,
    column_offsets: Array,
    frames: Array,
    spans: Array,
    columns: Array,
    values: Array,
    out: Array,
) -> None:
    """``column_offsets`` and ``frames`` are byte offsets from the start of a group's planes."""
    groups, _, outputs, positions = out.shape
    offsets = np.empty(len(columns), np.int64)
    for g in range(groups):
        # The limits keep lists that were never written from reading outside the planes.
        for k in range(outputs):
            for i in range(spans[g, k, 0], min(spans[g, k, 1], len(columns))):
                offsets[i] = column_offsets[min(columns[i], len(column_offsets) - 1)]
        for frame in range(len(frames)):
            for position in range(0, positions, _LANES):
                position_offset = position * out.itemsize
                source = g * planes.strides[0] + frames[frame] + position_offset
                for k in range(outputs):
                    target = g * out.strides[0] + frame * out.strides[1] + k * out.strides[2]
                    start, stop = int64(spans[g, k, 0]), min(spans[g, k, 1], len(columns))
                    _sum_list(
                        (out, target + position_offset),
                        (planes, source),
                        offsets,
                        values,
                        start,
                        stop,
                    )


@lru_cache(maxsize=256)
def _compute_column_offsets(shape: Shape, steps: Shape, strides: Shape, dilations: Shape) -> Array:
    """The bytes to each column's first input, in planes whose axes are ``steps`` apart."""
    column_offsets = np.arange(shape[4]) * steps[0]
    for axis, (taps, stride, dilation) in enumerate(zip(shape[1:4], strides, dilations)):
        shift, phase = np.divmod(np.arange(taps) * dilation, stride)
        column_offsets = np.add.outer(
            column_offsets, phase * steps[1 + axis] + shift * steps[5 + axis]
        )
    return column_offsets.ravel()


def _make_phase_planes(
    x: Array, strides: Shape, x_zero: int, dtype: np.dtype
) -> tuple[Array, Array]:
    """The input by group, channel, three phases of the strides, batch and space.

    Neighbouring outputs then read neighbouring values, whatever the strides. Also gives the same
    memory with a row for each group, and room for the last vector to overrun.
    """
    batch, *space, groups, channels = x.shape
    phases = tuple(map(min, strides, space))
    shape = (channels, *phases, batch, *(-(-size // step) for size, step in zip(space, strides)))
    memory = np.zeros((groups, math.prod(shape) + _LANES), dtype)
    planes = memory[:, :-_LANES].reshape(groups, *shape)
    for phase in np.ndindex(phases):
        part = x[:, *(slice(start, None, step) for start, step in zip(phase, strides))]
        planes[:, :, *phase, *map(slice, part.shape[:4])] = part.transpose(4, 5, 0, 1, 2, 3)
    if x_zero:
        memory -= x_zero
    return planes, memory


def _unwrap_values(tile: SparseTile, w_zero: Array) -> Array:
    """Lists hold ``weight - zero point`` wrapped to the weights' type. This undoes the wrap."""
    zero_points = np.zeros_like(tile.values)
    zeros = np.broadcast_to(w_zero, tile.spans.shape[:2])
    for (start, stop), zero in zip(tile.spans.reshape(-1, 2).tolist(), zeros.flat):
        zero_points[start:stop] = zero
    values: Array = (tile.values + zero_points).astype(np.int32) - zero_points
    return values


def convolve_sparse(
    x: Array,
    tile: SparseTile,
    accumulators: Array,
    strides: Shape,
    dilations: Shape,
    accumulate: bool,
    x_zero: int = 0,
    w_zero: Array | None = None,
) -> None:
    """Write, or add, the valid convolution of ``x - x_zero`` and the tile to ``accumulators``."""
    batch, depth, height, width, groups, outputs = accumulators.shape
    extents = zip(accumulators.shape[1:4], strides, tile.shape[1:4], dilations, x.shape[1:4])
    assert all((n - 1) * stride + (taps - 1) * d < size for n, stride, taps, d, size in extents)
    assert (len(x), *x.shape[4:], outputs) == (batch, groups, *tile.shape[4:])
    assert tile.shape[0] == groups
    planes, memory = _make_phase_planes(x, strides, x_zero, accumulators.dtype)
    steps, row = planes.strides[1:], planes.shape[-1]
    frames = np.add.outer(np.arange(batch) * steps[4], np.arange(depth) * steps[5]).ravel()
    # Rows keep the planes' length, so a frame is one run. The surplus columns are dropped.
    positions = -(-((height - 1) * row + width) // _LANES) * _LANES
    out = np.empty((groups, len(frames), outputs, positions), accumulators.dtype)
    values = tile.values if w_zero is None else _unwrap_values(tile, w_zero)
    column_offsets = _compute_column_offsets(tile.shape, steps, tuple(strides), tuple(dilations))
    _convolve_lists(memory, column_offsets, frames, tile.spans, tile.columns, values, out)

    group, frame, output, column = out.strides
    layout = (depth * frame, frame, row * column, column, group, output)
    results = np.ndarray(accumulators.shape, accumulators.dtype, out.data, 0, layout)
    if accumulate:
        accumulators += results
    else:
        accumulators[...] = results
