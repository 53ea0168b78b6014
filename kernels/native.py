"""The calling convention of *steps*: compiled functions that take one array of int64 arguments.

Steps are specialized by element type and share one signature, so that compiled code can call them
by address. Their operands are *regions*: a header, then the shape, then the strides in bytes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_kernel, compile_subroutine
from dspsim.kernels.vector import VECTOR_BYTES, VectorBuilder, define_intrinsic

type Step = Callable[[Array], None]

ADDRESS, ITEM_BYTES, RANK, MEMORY, HEADER_LENGTH = range(5)
"""The header of a region. Only the command loop reads ``MEMORY``, to relocate the address."""

_ARGUMENTS = types.int64[::1]


def compile_step(function: Step, *constants: object) -> Step:
    """Compile a closure over ``constants``, under a symbol and a cache file of its own."""
    function.__qualname__ = "_".join([function.__name__, *map(str, constants)])
    step: Any = compile_kernel(function)
    step.compile((_ARGUMENTS,))
    return step  # type: ignore[no-any-return]


@cache
def get_step_address(step: Any) -> int:
    compiled = step.overloads[(_ARGUMENTS,)]
    address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return address


def describe_array(array: Array) -> tuple[int, ...]:
    return (array.ctypes.data, array.itemsize, array.ndim, 0, *array.shape, *array.strides)


@intrinsic  # type: ignore[untyped-decorator]
def call_step(_: Any, address: Any, arguments: Any) -> Any:
    """Call the step at ``address``, and propagate its exception."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention, parameters = context.call_conv, (_ARGUMENTS,)
        pointer_type = convention.get_function_type(types.none, parameters).as_pointer()
        function = builder.inttoptr(values[0], pointer_type)
        status, _ = convention.call_function(builder, function, types.none, parameters, values[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, _ARGUMENTS), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def map_array(_: Any, address: Any, shape: Any, strides: Any, dtype: Any) -> Any:
    """View memory as an array, which does not own it."""
    array_type = types.Array(dtype.dtype, len(shape), "A")

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, element = context.make_array(array_type)(context, builder), dtype.dtype
        element_type = context.get_data_type(element)
        data = builder.inttoptr(values[0], element_type.as_pointer())
        populate_array(array, data, *values[1:3], context.get_abi_sizeof(element_type), None)
        return array._getvalue()

    return array_type(types.int64, shape, strides, dtype), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _make_pointer(_: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate_code


@compile_subroutine
def map_contiguous(address: int | np.int64, count: int, dtype: np.dtype) -> Array:
    array: Array = carray(_make_pointer(address), count, dtype)
    return array


@define_intrinsic
def keep_alive(_: VectorBuilder, *arrays: Any) -> None:
    """Numba frees an array after its last use, and a use of its address does not count."""


@compile_subroutine
def get_region_length(region: Array) -> int:
    return int(HEADER_LENGTH + 2 * region[RANK])


@compile_subroutine
def get_size(region: Array, axis: int) -> int:
    return int(region[HEADER_LENGTH + axis])


@compile_subroutine
def get_stride(region: Array, axis: int) -> int:
    return int(region[HEADER_LENGTH + region[RANK] + axis])


@compile_subroutine
def count_elements(region: Array) -> int:
    count = 1
    for axis in range(region[RANK]):
        count *= get_size(region, axis)
    return count


@compile_subroutine
def is_contiguous(region: Array, first_axis: int) -> bool:
    """Whether the axes from ``first_axis`` on are dense and in C order."""
    expected = region[ITEM_BYTES]
    for axis in range(region[RANK] - 1, first_axis - 1, -1):
        if get_size(region, axis) > 1 and get_stride(region, axis) != expected:
            return False
        expected *= get_size(region, axis)
    return True


@compile_subroutine
def allocate_region(template: Array, item_bytes: int) -> Array:
    """Return a dense region of ``template``'s shape, followed by one readable vector of zeros.

    The returned array also holds the elements, so it must be kept alive while they are in use.
    """
    rank, length = template[RANK], get_region_length(template)
    word_count = count_elements(template) * item_bytes // 8
    region = np.empty(length + word_count + 2 + VECTOR_BYTES // 4, np.int64)
    padding = -(np.int64(region.ctypes.data) + 8 * length) % VECTOR_BYTES
    for index in range(length + padding // 8 + word_count, len(region)):
        region[index] = 0
    region[ADDRESS] = np.int64(region.ctypes.data) + 8 * length + padding
    region[ITEM_BYTES], region[RANK], stride = item_bytes, rank, item_bytes
    for axis in range(rank - 1, -1, -1):
        region[HEADER_LENGTH + axis] = get_size(template, axis)
        region[HEADER_LENGTH + rank + axis] = stride
        stride *= get_size(template, axis)
    return region


@compile_subroutine
def copy_region(copy_address: int, target: Array, source: Array) -> None:
    """Call the copy step. An axis of length 1 in ``source`` is broadcast."""
    length = get_region_length(target)
    arguments = np.empty(2 * length, np.int64)
    for index in range(length):
        arguments[index], arguments[length + index] = target[index], source[index]
    call_step(copy_address, arguments)


@compile_subroutine
def gather_region(copy_address: int, source: Array, template: Array) -> Array:
    """Return a dense copy of ``source``, broadcast to the shape of ``template``."""
    region = allocate_region(template, source[ITEM_BYTES])
    copy_region(copy_address, region, source)
    return region
