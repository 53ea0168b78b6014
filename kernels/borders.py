"""Steps that maintain tiles in local memory: filling their padding, and moving their halos."""

from functools import cache

import numpy as np

from dspsim.ir.graph import Array
from dspsim.kernels.native import (
    ADDRESS,
    HEADER_LENGTH,
    RANK,
    Step,
    compile_step,
    copy_region,
    gather_region,
    get_region_length,
    get_size,
    get_stride,
    keep_alive,
)


@cache
def compile_fill() -> Step:
    """The step takes a region, two margins for each axis, a value's bytes and the copy step."""

    def fill_border(arguments: Array) -> None:
        rank, length, copy_address = arguments[RANK], get_region_length(arguments), arguments[-1]
        margins = arguments[length:-2]
        for index in range(2 * rank):
            if margins[index] > 0:
                break
        else:
            return
        # One row of the value lets the copy move whole rows.
        target, value = arguments[:length].copy(), arguments[:length].copy()
        value[ADDRESS] = np.int64(arguments.ctypes.data) + 8 * (len(arguments) - 2)
        for axis in range(rank):
            value[HEADER_LENGTH + axis] = 1
        template = value.copy()
        template[HEADER_LENGTH + rank - 1] = get_size(target, rank - 1)
        row = gather_region(copy_address, value, template)
        for index in range(2 * rank):
            axis = index // 2
            size = get_size(arguments, axis)
            margin = min(margins[index], size)
            if margin > 0:
                start = (size - margin) * (index % 2)
                target[ADDRESS] = arguments[ADDRESS] + start * get_stride(target, axis)
                target[HEADER_LENGTH + axis] = margin
                copy_region(copy_address, target, row if axis < rank - 1 else value)
                target[HEADER_LENGTH + axis] = size
        keep_alive(row)

    return compile_step(fill_border)


@cache
def compile_move() -> Step:
    """The step takes a target region, a source region that may overlap it, and the copy step."""

    def move_region(arguments: Array) -> None:
        source, copy_address = arguments[get_region_length(arguments) :], arguments[-1]
        copy_region(copy_address, arguments, gather_region(copy_address, source, source))

    return compile_step(move_region)
