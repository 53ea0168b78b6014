"""Copy tiles of a constant to the addresses at which a program expects them."""

import numpy as np

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_kernel
from dspsim.kernels.native import (
    ADDRESS,
    HEADER_LENGTH,
    ITEM_BYTES,
    RANK,
    call_step,
    get_size,
    get_stride,
)


@compile_kernel
def copy_tiles(copy_address: int, memory: Array, source: Array, steps: Array, rows: Array) -> None:
    """Store tiles of the region ``source`` densely in ``memory``.

    A row holds an address in ``memory``, then a first index and a count for each axis.
    """
    rank, length = source[RANK], len(source)
    regions = np.empty(2 * length, np.int64)
    for row in range(len(rows)):
        for index in range(length):
            regions[index] = regions[length + index] = source[index]
        address, size_bytes = rows[row, 0], source[ITEM_BYTES]
        for axis in range(rank - 1, -1, -1):
            first, count = rows[row, 1 + 2 * axis], rows[row, 2 + 2 * axis]
            if first < 0 or first + (count - 1) * steps[axis] >= get_size(source, axis):
                raise ValueError("a tile is outside its constant")
            index = HEADER_LENGTH + axis
            regions[index] = regions[length + index] = count
            regions[index + rank], size_bytes = size_bytes, size_bytes * count
            regions[length + index + rank] *= steps[axis]
            regions[length + ADDRESS] += first * get_stride(source, axis)
        if address < 0 or address + size_bytes > len(memory):
            raise ValueError("a tile of a constant is outside its memory")
        regions[ADDRESS] = np.int64(memory.ctypes.data) + address
        call_step(copy_address, regions)
