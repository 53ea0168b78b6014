"""From coded blocks to weights. Corrupt input causes no out-of-bounds access."""

import numpy as np
from numba import int64, uint64

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_kernel

CORRUPT = -1
_ESCAPE = 255
_PEEK_SHIFT = 64 - 11
_NUMBER_BYTES = 5


@compile_kernel
def _read_number(stream: Array, offset: int) -> tuple[int, int]:
    number = 0
    for i in range(min(_NUMBER_BYTES, len(stream) - offset)):
        number |= (stream[offset + i] & 127) << (7 * i)
        if stream[offset + i] < 128:
            return number, offset + i + 1
    return CORRUPT, offset


@compile_kernel
def _read_header(stream: Array, offset: int) -> tuple[int, int, int]:
    """A block's non-zeros or ``CORRUPT``, and where its codes start and stop."""
    count, offset = _read_number(stream, offset)
    if count <= 0:
        return count, offset, offset
    length, offset = _read_number(stream, offset)
    if length < 0 or length > len(stream) - offset:
        return CORRUPT, offset, offset
    return count, offset, offset + length


@compile_kernel
def count_nonzeros(stream: Array, blocks: int) -> tuple[int, int]:
    """Return the non-zero count in the first blocks' headers, or ``CORRUPT``, and their bytes."""
    total = offset = 0
    for _ in range(blocks):
        count, _, offset = _read_header(stream, offset)
        if count == CORRUPT:
            return CORRUPT, offset
        total += count
    return total, offset


@compile_kernel
def _compute_divmod(number: int, divisor: int, inverse: float) -> tuple[int, int]:
    """Exact for 32-bit numbers, and quicker than the host's integer division."""
    quotient = int((number + 0.5) * inverse)
    return quotient, number - quotient * divisor


@compile_kernel
def read_blocks(
    stream: Array, lookup: Array, runs: bool, rows: Array, width: int, columns: int, entries: Array
) -> bool:
    """Write each non-zero's row, column and value in a row of ``entries``. False if corrupt.

    A row is an output, and its columns are its inputs' taps. A block is ``width`` columns of the
    rows from one entry of ``rows`` to the next.
    """
    offset = total = 0
    for strip in range(len(rows) - 1):
        row = rows[strip]
        for column in range(0, columns, width):
            count, start, offset = _read_header(stream, offset)
            if count == CORRUPT or count > len(entries) - total:
                return False
            length = min(width, columns - column)
            size, inverse = length * (rows[strip + 1] - row), 1 / length
            bit, last = uint64(8 * start), total + count
            position = pending_count = zeros_after = 0
            while total < last:
                # The next 57 bits or more. A function call would add reference counting.
                byte, word, entry = bit >> uint64(3), uint64(0), uint64(0)
                if byte + uint64(8) <= uint64(len(stream)):
                    for i in range(8):
                        word |= uint64(stream[byte + uint64(i)]) << uint64(56 - 8 * i)
                else:
                    for i in range(len(stream) - int64(byte)):
                        word |= uint64(stream[byte + uint64(i)]) << uint64(56 - 8 * i)
                word <<= bit & uint64(7)
                if not pending_count:
                    entry = uint64(lookup[0, word >> uint64(_PEEK_SHIFT)])
                    mark = int64(entry >> uint64(8))
                    bit += entry & uint64(63)
                    if runs:
                        position, pending_count = position + zeros_after, mark
                        zeros_after = int(mark != _ESCAPE)
                    else:
                        position, pending_count = position + mark, int(mark != _ESCAPE)
                    if position + pending_count > size:
                        return False
                    if not pending_count:
                        continue
                value = uint64(0)
                for plane in range(1, len(lookup)):
                    word <<= entry & uint64(63)
                    entry = uint64(lookup[plane, word >> uint64(_PEEK_SHIFT)])
                    value |= entry >> uint64(8) << uint64(8 * plane - 8)
                    bit += entry & uint64(63)
                row_offset, column_offset = _compute_divmod(position, length, inverse)
                n = uint64(total)
                entries[n, 0] = row + row_offset
                entries[n, 1] = column + column_offset
                entries[n, 2] = value
                position, total, pending_count = position + 1, total + 1, pending_count - 1
            if pending_count or (int64(bit) + 7) >> 3 != offset:
                return False
    return True


@compile_kernel
def scatter_entries(entries: Array, out: Array) -> None:
    """Write the entries to a tile whose axes are groups, taps, inputs and outputs."""
    taps, outputs = out.shape[1], out.shape[3]
    per_tap, per_output = 1 / taps, 1 / outputs
    for i in range(len(entries)):
        g, k = _compute_divmod(entries[i, 0], outputs, per_output)
        c, tap = _compute_divmod(entries[i, 1], taps, per_tap)
        out[uint64(g), uint64(tap), uint64(c), uint64(k)] = entries[i, 2]


@compile_kernel
def sort_by_row(entries: Array, starts: Array, columns: Array, values: Array) -> None:
    """Write the entries as one list for each row. ``starts`` has a last item for the end."""
    next_indices = np.zeros(len(starts), np.uint32)
    for i in range(len(entries)):
        next_indices[entries[i, 0] + 1] += 1
    total = 0
    for row in range(len(starts)):
        total += next_indices[row]
        starts[row] = next_indices[row] = total
    for i in range(len(entries)):
        index = next_indices[entries[i, 0]]
        next_indices[entries[i, 0]] = index + 1
        columns[index], values[index] = entries[i, 1], entries[i, 2]
