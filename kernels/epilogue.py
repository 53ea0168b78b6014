"""Evaluate an epilogue on a tile, one NumPy call for each scalar operation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Quantization
from dspsim.ir.loop_nest import KernelArguments
from dspsim.ir.scalar import LIBM_NAMES, ScalarOperation

type EpilogueFunction = Callable[[KernelArguments, Any], None]
"""Takes the tile in kernel order and the kernel's result."""


def evaluate_in_float64(ufunc: np.ufunc, *operands: Array) -> Array:
    """Evaluate a math-library function so that the rounded value is the same in any library."""
    values: Array = ufunc(*operands, dtype=np.float64).astype(operands[0].dtype)
    return values


def bind_epilogue(
    operations: Sequence[ScalarOperation], is_reproducible: bool = False
) -> EpilogueFunction:
    is_portable = is_reproducible or operations[-1].dtype.kind != "f"
    sources, steps, stores = [], [], []
    initial_values: list[Any] = [None] * len(operations)
    for index, operation in enumerate(operations):
        if operation.name == "constant":
            initial_values[index] = operation.dtype.type(operation.parameters[0])
        elif operation.name == "store":
            stores.append((operation.field, operation.operands[0]))
        elif operation.operands:
            steps.append((index, _bind_operation(operation, is_portable), operation.operands))
        else:
            sources.append((index, operation))

    def run_epilogue(tile: KernelArguments, result: Any) -> None:
        values = initial_values.copy()
        for index, operation in sources:
            values[index] = _read_source(operation, tile, result)
        for index, function, operands in steps:
            values[index] = function(*[values[operand] for operand in operands])
        for field, index in stores:
            if values[index] is not tile.output:
                (tile.output[field] if field else tile.output)[...] = values[index]

    return run_epilogue


def _read_source(operation: ScalarOperation, tile: KernelArguments, result: Any) -> Any:
    if operation.name == "index":
        dimension = int(operation.parameters[0])
        indices = np.arange(*tile.bounds[dimension], dtype=operation.dtype)
        return indices.reshape(-1, *(1,) * (tile.output.ndim - dimension - 1))
    values = result if operation.name == "result" else tile.inputs[int(operation.parameters[0])]
    return values[operation.field] if operation.field else values


def _bind_operation(operation: ScalarOperation, is_portable: bool) -> Callable[..., Any]:
    name, dtype = operation.name, operation.dtype
    if name in ("quantize", "dequantize"):
        quant = Quantization(*(np.array(value, np.float32) for value in operation.parameters))
        return partial(quant.quantize, dtype=dtype) if name == "quantize" else quant.dequantize
    if name == "cast":
        return lambda values: values.astype(dtype)
    if name == "lookup":
        return partial(np.array(operation.parameters, dtype).take, mode="clip")
    if name == "erf":
        from scipy.special import erf

        return partial(evaluate_in_float64, erf)
    function: np.ufunc = getattr(np, name)
    if is_portable and name in LIBM_NAMES and dtype.kind == "f":
        return partial(evaluate_in_float64, function)
    return function
