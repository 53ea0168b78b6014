"""From dense weights to coded blocks. Values are handled as their bits."""

import numpy as np
from numba import uint64

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_kernel

_ESCAPE = 255
_SLOTS = 1024


@compile_kernel
def _mark_zeros(positions: Array, marks: Array, offset: int) -> int:
    """Record the zeros before each non-zero, which is its position's difference less one."""
    expected = 0
    for position in positions:
        skip, expected = position - expected, position + 1
        while skip >= _ESCAPE:
            marks[offset], offset, skip = _ESCAPE, offset + 1, skip - _ESCAPE
        marks[uint64(offset)], offset = skip, offset + 1
    return offset


@compile_kernel
def _mark_runs(positions: Array, marks: Array, offset: int) -> int:
    """Record the non-zeros before each zero."""
    expected = run = 0
    for position in positions:
        for _ in range(expected, position):
            marks[offset], offset, run = run, offset + 1, 0
        expected, run = position + 1, run + 1
        if run == _ESCAPE:
            marks[offset], offset, run = run, offset + 1, 0
    marks[offset] = run
    return offset + (run > 0)


@compile_kernel
def find_nonzeros(
    weights: Array,
    mask: int,
    rows: Array,
    width: int,
    counts: Array,
    marks: Array,
    values: Array,
    runs: bool,
) -> int:
    """List the weights that have a bit of ``mask``, block by block. Returns the number of marks.

    ``weights`` has a row for each output. A block is ``width`` columns of the rows from one entry
    of ``rows`` to the next. ``marks`` gets the symbols that give the positions.
    """
    columns, bits = weights.shape[1], weights.dtype.type(mask)
    positions = np.empty(width * (rows[1] - rows[0]), np.int64)
    total = marked = block = 0
    for strip in range(len(rows) - 1):
        for column in range(0, columns, width):
            length, block_values = uint64(min(width, columns - column)), values[total:]
            count = position = uint64(0)
            for row in range(rows[strip], rows[strip + 1]):
                line = weights[row, column:]
                # Every weight is written and only a non-zero is kept, since a branch would miss.
                for i in range(length):
                    value = line[i]
                    positions[count], block_values[count] = position + i, value
                    count += uint64(value & bits != 0)
                position += length
            if runs:
                marked = _mark_runs(positions[:count], marks, marked)
            else:
                marked = _mark_zeros(positions[:count], marks, marked)
            counts[block] = count
            total, block = total + counts[block], block + 1
    return marked


@compile_kernel
def index_values(values: Array, codebook: Array, indices: Array) -> int:
    """Collect the distinct values, none of which is 0. Returns their count, or 0 on overflow."""
    keys, numbers, count = np.zeros(_SLOTS, np.uint32), np.zeros(_SLOTS, np.uint8), 0
    for i in range(len(values)):
        value = values[i]
        slot = (value * 2654435761 >> 22) & (_SLOTS - 1)
        while keys[slot] != value:
            if keys[slot]:
                slot = (slot + 1) & (_SLOTS - 1)
            elif count == len(codebook):
                return 0
            else:
                keys[slot], numbers[slot], codebook[count] = value, count, value
                count += 1
        indices[i] = numbers[slot]
    return count


@compile_kernel
def count_symbols(marks: Array, values: Array, counts: Array) -> None:
    """Add to a row of ``counts`` for the marks, and to one for each byte of the values."""
    for mark in marks:
        counts[0, mark] += 1
    for value in values:
        for plane in range(1, len(counts)):
            counts[plane, uint64(value >> 8 * plane - 8 & 255)] += 1


@compile_kernel
def compute_limited_code_lengths(counts: Array, max_length: int) -> Array:
    """Optimal code lengths for ascending ``counts``, by Larmore and Hirschberg's package-merge."""
    symbols, size = len(counts), 0
    weights = np.zeros((max_length + 1, 2 * symbols), np.int64)
    leaves = np.zeros((max_length + 1, 2 * symbols), np.int64)  # among the first so many of a level
    for level in range(1, max_length + 1):
        # A level merges the symbols with the pairs of the level before.
        pairs, leaf = size // 2, 0
        size = symbols + pairs
        for i in range(size):
            pair = i - leaf
            weight = weights[level - 1, 2 * pair] + weights[level - 1, 2 * pair + 1]
            if pair == pairs or (leaf < symbols and counts[leaf] <= weight):
                weight, leaf = counts[leaf], leaf + 1
            weights[level, i], leaves[level, i + 1] = weight, leaf
    lengths, selected_count = np.zeros(symbols, np.int64), 2 * symbols - 2
    for level in range(max_length, 0, -1):
        for symbol in range(leaves[level, selected_count]):
            lengths[symbol] += 1
        selected_count = 2 * (selected_count - leaves[level, selected_count])
    return lengths


@compile_kernel
def _flush_bits(out: Array, offset: int, pending: int, bits: int) -> tuple[int, int]:
    """Write the last ``bits`` of ``pending``. Returns the next byte and its remaining bit count."""
    word = pending << uint64(1) << (uint64(63) - bits)
    for i in range(8):
        out[offset + uint64(i)] = word >> uint64(56 - 8 * i)
    return offset + (bits >> uint64(3)), bits & uint64(7)


@compile_kernel
def _append_code(pending: int, bits: int, code: int) -> tuple[int, int]:
    length = code & uint64(255)
    return pending << length | code >> uint64(8), bits + length


@compile_kernel
def _write_number(out: Array, offset: int, number: int) -> int:
    while number >= 128:
        out[offset] = number & 127 | 128
        offset, number = offset + 1, number >> 7
    out[offset] = number
    return offset + 1


@compile_kernel
def write_blocks(
    counts: Array,
    marks: Array,
    values: Array,
    codes: Array,
    runs: bool,
    body: Array,
    out: Array,
    sizes: Array,
) -> None:
    """Write blocks of ``counts`` non-zeros, and record their sizes. ``body`` is scratch for one."""
    end, marked, done = 0, uint64(0), uint64(0)
    for block in range(len(counts)):
        offset = pending = bits = value_count = uint64(0)
        last = done + uint64(counts[block])
        while done < last:
            if not value_count:
                mark, marked = marks[marked], marked + uint64(1)
                pending, bits = _append_code(pending, bits, codes[0, mark])
                value_count = uint64(mark) if runs else uint64(mark != _ESCAPE)
            if value_count:
                value = uint64(values[done])
                done = done + uint64(1)
                value_count = value_count - uint64(1)
                for plane in range(1, len(codes)):
                    pending, bits = _append_code(pending, bits, codes[plane, value & uint64(255)])
                    value >>= uint64(8)
            offset, bits = _flush_bits(body, offset, pending, bits)
        start, length = end, np.int64(offset) + (bits > 0)
        end = _write_number(out, end, counts[block])
        if counts[block]:
            end = _write_number(out, end, length)
            target = out[end:]
            for byte in range(length):
                target[byte] = body[byte]
            end += length
        sizes[block] = end - start
