"""Strided copies: DMA transfers and changes of layout."""

from functools import cache

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_subroutine
from dspsim.kernels.native import (
    ADDRESS,
    ITEM_BYTES,
    RANK,
    Step,
    compile_step,
    describe_array,
    get_region_length,
    get_size,
    get_step_address,
    get_stride,
)
from dspsim.kernels.vector import I64, Pointer, Value, VectorBuilder, define_intrinsic

# NumPy is as fast on few items, and memcpy is faster on long rows.
_MIN_ITEM_COUNT, _LONG_ROW_BYTES = 4096, 384
# Transposing works on square blocks, and completes a strip of source rows while it is cached.
_BLOCK_SIZE, _STRIP_BYTES = 8, 2048
_WIDEST_MOVE_BYTES = 32
# The columns of a table of axes.
_SIZE, _WRITTEN, _READ = range(3)


def copy_array(destination: Array, source: Array) -> None:
    """Copy between arrays of one shape and type that do not overlap."""
    is_compatible = source.shape == destination.shape and source.dtype == destination.dtype
    if source.size > _MIN_ITEM_COUNT and is_compatible and destination.flags.writeable:
        compile_copy()(np.array(describe_array(destination) + describe_array(source), np.int64))
    else:
        destination[...] = source


@cache
def get_copy_address() -> int:
    return get_step_address(compile_copy())


@cache
def compile_copy() -> Step:
    """The step takes a target and a source region, whose axes of length 1 are broadcast."""

    def copy_regions(arguments: Array) -> None:
        target, source = arguments, arguments[get_region_length(arguments) :]
        # Two spare rows stand for missing axes.
        axes = np.zeros((target[RANK] + 2, 3), np.int64)
        rank = _sort_axes(target, source, axes)
        if rank < 0:
            return
        row_bytes, first = target[ITEM_BYTES], 0
        if rank and axes[0, _WRITTEN] == axes[0, _READ] == row_bytes:
            row_bytes, first = row_bytes * axes[0, _SIZE], 1
        addresses, axes = (target[ADDRESS], source[ADDRESS]), axes[first:]
        rank -= first
        if rank > 1 and row_bytes <= 8 and row_bytes & (row_bytes - 1) == 0:
            # Move the axes that are contiguous in the target first, then those in the source.
            middle = _select_contiguous_axes(axes[:rank], 0, _WRITTEN, row_bytes, _BLOCK_SIZE)
            stop = _select_contiguous_axes(axes[:rank], middle, _READ, row_bytes, 1 << 62)
            if min(_count_rows(axes[:middle]), _count_rows(axes[middle:stop])) >= _BLOCK_SIZE:
                _copy_transposed(
                    *addresses, row_bytes, axes[stop:rank], axes[:middle], axes[middle:stop]
                )
                return
        axes[rank, _SIZE] = 1
        if rank == 0:
            axes[1, _SIZE] = 1
        if axes[0, _SIZE] < min(_BLOCK_SIZE, axes[1, _SIZE]) and row_bytes < _LONG_ROW_BYTES:
            _swap_axes(axes, 0, 1)
        _copy_rows(*addresses, row_bytes, axes[2:rank], axes[1], axes[0])

    return compile_step(copy_regions)


@compile_subroutine
def _swap_axes(axes: Array, a: int, b: int) -> None:
    for column in range(3):
        axes[a, column], axes[b, column] = axes[b, column], axes[a, column]


@compile_subroutine
def _count_rows(axes: Array) -> int:
    count = 1
    for axis in range(len(axes)):
        count *= axes[axis, _SIZE]
    return count


@compile_subroutine
def _sort_axes(target: Array, source: Array, axes: Array) -> int:
    """List the axes by ascending target stride, merging where possible. Returns -1 if empty."""
    count = 0
    for axis in range(target[RANK]):
        size, source_size = get_size(target, axis), get_size(source, axis)
        if size < 1:
            return -1
        if source_size != size and source_size != 1:
            raise ValueError("the shapes of the source and the destination differ")
        if size > 1:
            axes[count, _SIZE], axes[count, _WRITTEN] = size, get_stride(target, axis)
            axes[count, _READ] = get_stride(source, axis) if source_size > 1 else 0
            for index in range(count, 0, -1):
                if abs(axes[index, _WRITTEN]) < abs(axes[index - 1, _WRITTEN]):
                    _swap_axes(axes, index, index - 1)
            count += 1
    rank = min(count, 1)
    for axis in range(1, count):
        size, written, read = axes[rank - 1, _SIZE], axes[rank - 1, _WRITTEN], axes[rank - 1, _READ]
        if axes[axis, _WRITTEN] == size * written and axes[axis, _READ] == size * read:
            axes[rank - 1, _SIZE] *= axes[axis, _SIZE]
        else:
            _swap_axes(axes, rank, axis)
            rank += 1
    return rank


@compile_subroutine
def _select_contiguous_axes(
    axes: Array, start: int, column: int, item_bytes: int, limit: int
) -> int:
    """Move axes that are contiguous in ``column`` to ``start``, until they hold ``limit`` items.

    Returns the index after them.
    """
    item_count, axis = 1, start
    while axis < len(axes) and item_count < limit:
        if axes[axis, column] == item_count * item_bytes:
            item_count *= axes[axis, _SIZE]
            _swap_axes(axes, start, axis)
            start = axis = start + 1
        else:
            axis += 1
    return start


@compile_subroutine
def _compute_offsets(axes: Array) -> Array:
    """Return each index's offset in the destination and in the source, the first axis fastest."""
    table = np.empty((2, _count_rows(axes)), np.int64)
    for side in range(2):
        table[side, 0], filled_count = 0, 1
        for axis in range(len(axes)):
            step = axes[axis, side + 1]
            for index in range(1, axes[axis, 0]):
                for i in range(filled_count):
                    table[side, np.uint64(index * filled_count + i)] = table[side, i] + index * step
            filled_count *= axes[axis, 0]
    return table


def _make_pointer(vectors: VectorBuilder, address: Value, item_bytes: int) -> Pointer:
    raw = vectors.builder.inttoptr(address, ir.IntType(8).as_pointer())
    return Pointer(raw, ir.IntType(8 * item_bytes), False)


@define_intrinsic
def _transpose_block(
    vectors: VectorBuilder,
    target_address: Value,
    columns: Pointer,
    source_address: Value,
    rows: Pointer,
    item_bytes: Value,
) -> None:
    """Load ``rows`` from the source, transpose them, and store ``columns`` in the target."""
    builder, half = vectors.builder, _BLOCK_SIZE // 2
    interleavings = [
        [start + i // 2 + i % 2 * _BLOCK_SIZE for i in range(_BLOCK_SIZE)] for start in (0, half)
    ]
    for size in (4, 1, 2, 8):
        with builder.if_then(builder.icmp_signed("==", item_bytes, I64(size))):
            source = _make_pointer(vectors, source_address, size)
            target = _make_pointer(vectors, target_address, size)
            lines = [
                vectors.load_vector(
                    vectors.offset_pointer(source, vectors.load_scalar(rows, i)), _BLOCK_SIZE
                )
                for i in range(_BLOCK_SIZE)
            ]
            for _ in range(half.bit_length()):
                lines = [
                    vectors.shuffle_lanes(a, b, z)
                    for a, b in zip(lines, lines[half:])
                    for z in interleavings
                ]
            for i, line in enumerate(lines):
                vectors.store_vector(
                    vectors.offset_pointer(target, vectors.load_scalar(columns, i)), line
                )


@compile_subroutine
def _copy_transposed(
    target_address: int,
    source_address: int,
    item_bytes: int,
    outer: Array,
    target_axes: Array,
    source_axes: Array,
) -> None:
    """``target_axes`` are contiguous in the destination, and ``source_axes`` in the source."""
    starts = _compute_offsets(outer)
    rows = _compute_offsets(target_axes)
    columns = _compute_offsets(source_axes)
    height, width, strip = rows.shape[1], columns.shape[1], _STRIP_BYTES // item_bytes
    for start in range(starts.shape[1]):
        for first in range(0, width, strip):
            for top in range(0, height, _BLOCK_SIZE):
                # The last block overlaps the previous one, so that none is partial.
                row = min(top, height - _BLOCK_SIZE)
                for left in range(first, min(first + strip, width), _BLOCK_SIZE):
                    column = min(left, width - _BLOCK_SIZE)
                    _transpose_block(
                        target_address + starts[0, start] + row * item_bytes,
                        (columns, 8 * column),
                        source_address + starts[1, start] + column * item_bytes,
                        (rows, 8 * (height + row)),
                        item_bytes,
                    )


@define_intrinsic
def _copy_row_range(
    vectors: VectorBuilder,
    target_address: Value,
    source_address: Value,
    count: Value,
    written: Value,
    read: Value,
    row_bytes: Value,
) -> None:
    """Cover each row with the widest moves that fit it; the last may overlap the one before."""
    builder = vectors.builder
    is_long = builder.icmp_signed(">=", row_bytes, I64(_LONG_ROW_BYTES + _WIDEST_MOVE_BYTES))
    with builder.if_then(is_long), vectors.emit_loop(I64(0), count) as row:
        target = vectors.offset_pointer(
            _make_pointer(vectors, target_address, 1), builder.mul(row, written)
        )
        source = vectors.offset_pointer(
            _make_pointer(vectors, source_address, 1), builder.mul(row, read)
        )
        cgutils.raw_memcpy(builder, target.address, source.address, row_bytes, 1)
    for size in (1 << power for power in range(_WIDEST_MOVE_BYTES.bit_length())):
        widest, last = size == _WIDEST_MOVE_BYTES, builder.sub(row_bytes, I64(size))
        with (
            builder.if_then(
                builder.icmp_unsigned("<", last, I64(_LONG_ROW_BYTES if widest else size))
            ),
            vectors.emit_loop(I64(0), count) as row,
        ):
            target = vectors.offset_pointer(
                _make_pointer(vectors, target_address, 1), builder.mul(row, written)
            )
            source = vectors.offset_pointer(
                _make_pointer(vectors, source_address, 1), builder.mul(row, read)
            )
            if widest:
                with vectors.emit_loop(I64(0), last, size) as offset:
                    vectors.store_vector(
                        vectors.offset_pointer(target, offset),
                        vectors.load_vector(vectors.offset_pointer(source, offset), size),
                    )
            else:
                vectors.store_vector(target, vectors.load_vector(source, size))
            vectors.store_vector(
                vectors.offset_pointer(target, last),
                vectors.load_vector(vectors.offset_pointer(source, last), size),
            )


@compile_subroutine
def _copy_rows(
    target_address: int,
    source_address: int,
    row_bytes: int,
    outer: Array,
    middle: Array,
    inner: Array,
) -> None:
    starts = _compute_offsets(outer)
    for start in range(starts.shape[1]):
        for i in range(middle[0]):
            target = target_address + starts[0, start] + i * middle[1]
            source = source_address + starts[1, start] + i * middle[2]
            _copy_row_range(target, source, inner[0], inner[1], inner[2], row_bytes)
