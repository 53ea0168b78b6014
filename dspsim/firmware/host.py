"""The host's conversions between a model's inputs and outputs and their storage in DDR."""

import math
from typing import NamedTuple

import numpy as np

from dspsim.firmware.epilogues import define_epilogue
from dspsim.firmware.syntax import FLOAT32, Definitions, DType, format_list
from dspsim.ir.graph import Quantization, Shape
from dspsim.ir.program import PortLocation
from dspsim.ir.scalar import ScalarOperation


class HostTensor(NamedTuple):
    """A transfer is an epilogue. Its inputs are the source, and any scales and zero points."""

    name: str
    dtype: DType
    shape: Shape
    address: int
    """The address of the first element in DDR."""
    input_tiles: list[str]
    output_tile: str
    epilogue: str

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.element_count * self.dtype.itemsize

    @property
    def description(self) -> str:
        return f"{self.dtype} [{', '.join(map(str, self.shape))}]"


def _format_tile(address: str, shape: Shape, strides_bytes: Shape) -> str:
    return format_list((address, len(shape), format_list(shape), format_list(strides_bytes)))


def _format_dense_tile(address: str, shape: Shape, dtype: DType) -> str:
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return _format_tile(address, shape, tuple(strides))


def _list_operations(
    source: DType, target: DType, quantization: Quantization | None, is_input: bool
) -> list[ScalarOperation]:
    """Mirror ``Quantization.quantize`` for an input, and ``dequantize`` for an output."""
    operations = [ScalarOperation("load", source, (), (0,))]

    def append_operation(name: str, dtype: DType, operand: ScalarOperation | None = None) -> None:
        previous = len(operations) - 1
        operations.extend([operand] if operand else [])
        operands = (previous, previous + 1) if operand else (previous,)
        operations.append(ScalarOperation(name, dtype, operands, (1, 0) * (name == "quantize")))

    if quantization:
        scale, zero_point = (ScalarOperation("load", FLOAT32, (), (index,)) for index in (1, 2))
        if source != FLOAT32:
            append_operation("cast", FLOAT32)
        if is_input:
            append_operation("divide", FLOAT32, scale)
            append_operation("rint", FLOAT32)
            append_operation("add", FLOAT32, zero_point)
            append_operation("quantize", target)
            for name, limit in zip(("maximum", "minimum"), quantization.limits or ()):
                append_operation(name, target, ScalarOperation("constant", target, (), (limit,)))
        else:
            append_operation("subtract", FLOAT32, zero_point)
            append_operation("multiply", FLOAT32, scale)
    if operations[-1].dtype != target:
        append_operation("cast", target)
    append_operation("store", target)
    return operations


def define_transfer(
    name: str, port: PortLocation, dtype: DType, is_input: bool, definitions: Definitions
) -> HostTensor:
    """``dtype`` is the type of the caller's array."""
    view, quantization = port.binding
    stored_dtype = view.storage.dtype
    address = port.address + view.offset * stored_dtype.itemsize
    stored_tile = _format_tile(
        f"ddr + {address}",
        view.shape,
        tuple(stride * stored_dtype.itemsize for stride in view.strides),
    )
    ends = [(_format_dense_tile("values", view.shape, dtype), dtype), (stored_tile, stored_dtype)]
    (source_tile, source), (target_tile, target) = ends if is_input else ends[::-1]
    tiles = [source_tile]
    if quantization:
        for prefix in ("scale", "zero_point"):
            values = np.asarray(getattr(quantization, prefix), FLOAT32)
            array = definitions.define_array(prefix, values)
            tiles.append(_format_dense_tile(f"(uint8_t *){array}", values.shape, FLOAT32))
    operations = _list_operations(source, target, quantization, is_input)
    epilogue = define_epilogue(operations, (source, FLOAT32, FLOAT32), target, target, definitions)
    return HostTensor(name, dtype, view.shape, address, tiles, target_tile, epilogue)
