"""Recognize the epilogues of contractions that run in one compiled pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import KernelArguments
from dspsim.ir.scalar import ScalarOperation
from dspsim.kernels.activations import HARD_SWISH, NO_ACTIVATION, SILU
from dspsim.kernels.epilogue import EpilogueFunction, bind_epilogue
from dspsim.kernels.finish import EpilogueConstants, finish_accumulators


class _Matcher:
    """Consumes a chain of operations backwards, from the store to the kernel's result."""

    def __init__(self, operations: Sequence[ScalarOperation], root: int) -> None:
        self.operations = operations
        self.current = operations[root]

    def match_unary(self, name: str) -> ScalarOperation | None:
        if (operation := self.current).name != name:
            return None
        self.current = self.operations[operation.operands[0]]
        return operation

    def match_binary(self, name: str, *operand_names: str) -> ScalarOperation | None:
        """Consume a commutative operation, and return its operand that is off the chain."""
        if self.current.name == name:
            left, right = (self.operations[index] for index in self.current.operands)
            for chain, other in ((left, right), (right, left)):
                if other.name in operand_names:
                    self.current = chain
                    return other
        return None

    def match_bounds(self) -> tuple[float, float]:
        """Consume any maxima and minima with constants, and return the equivalent interval."""
        low, high = -math.inf, math.inf
        while True:
            if bound := self.match_binary("maximum", "constant"):
                low = min(max(bound.parameters[0], low), high)
            elif bound := self.match_binary("minimum", "constant"):
                high = min(max(bound.parameters[0], low), high)
            else:
                return low, high

    def match_constant(self, name: str) -> float | None:
        constant = self.match_binary(name, "constant")
        return constant.parameters[0] if constant else None

    def match_activation(self) -> tuple[int, float, float]:
        """Consume ``x * gate(x)``, and return the activation with its slope and offset."""
        operands = self.current.operands if self.current.name == "multiply" else ()
        for x, gate in zip(operands, reversed(operands)):
            matcher = _Matcher(self.operations, gate)
            activation = matcher.match_gate()
            if activation and matcher.current is self.operations[x]:
                self.current = matcher.current
                return activation
        return NO_ACTIVATION, 0, 0

    def match_gate(self) -> tuple[int, float, float] | None:
        """Consume ``1 / (1 + exp(-x))`` or ``clip(x * slope + offset, 0, 1)``."""
        if self.current.name == "divide":
            numerator, self.current = (self.operations[i] for i in self.current.operands)
            is_reciprocal = numerator.name == "constant" and numerator.parameters[0] == 1
            has_ones = is_reciprocal and self.match_constant("add") == 1
            is_sigmoid = has_ones and self.match_unary("exp") and self.match_unary("negative")
            return (SILU, 0, 0) if is_sigmoid else None
        bounds, offset = self.match_bounds(), self.match_constant("add")
        slope = self.match_constant("multiply")
        is_hard_sigmoid = bounds == (0, 1) and slope is not None and offset is not None
        return (HARD_SWISH, slope or 0, offset or 0) if is_hard_sigmoid else None


class FusedEpilogue(NamedTuple):
    """The arguments of ``finish_accumulators``."""

    constants: Array
    input_indices: tuple[int | None, ...]
    """Of the multipliers, the bias and the residual."""
    output_dtype: np.dtype
    table: Array | None
    """Translates each byte of the output afterwards, for a function of one 8-bit value."""


def _tabulate_suffix(operations: Sequence[ScalarOperation], root: int) -> Array | None:
    """Evaluate the operations after ``root`` for its 256 values, if they depend on nothing else."""
    live_indices = {len(operations) - 1}
    for index in reversed(range(len(operations))):
        if index in live_indices and index != root:
            if operations[index].name in ("result", "load", "index"):
                return None
            live_indices.update(operations[index].operands)
    indices, dtype = sorted(live_indices), operations[root].dtype
    suffix = [
        ScalarOperation("result", dtype)
        if index == root
        else operations[index]._replace(
            operands=tuple(map(indices.index, operations[index].operands))
        )
        for index in indices
    ]
    table = np.empty(256, operations[-1].dtype)
    with np.errstate(all="ignore"):
        tile = KernelArguments((), [], table, table, True, True)
        bind_epilogue(suffix)(tile, np.arange(256, dtype=np.uint8).view(dtype))
    return table


def match_epilogue(operations: Sequence[ScalarOperation]) -> FusedEpilogue | None:
    root, table = operations[-1].operands[0], None
    first = next(
        (i for i, operation in enumerate(operations) if operation.name == "quantize"), root
    )
    if first != root and operations[first].dtype.itemsize == operations[-1].dtype.itemsize == 1:
        table = _tabulate_suffix(operations, first)
    root = root if table is None else first
    matcher, output_dtype = _Matcher(operations, root), operations[root].dtype
    quantize = matcher.match_unary("quantize")
    bounds = matcher.match_bounds()
    residual = matcher.match_binary("add", "load", "dequantize")
    # An integer result must not depend on the math library, and a table computes it anyway.
    has_floats = not quantize and all(operation.dtype == np.float32 for operation in operations)
    activation = matcher.match_activation() if has_floats else (NO_ACTIVATION, 0, 0)
    bias = matcher.match_binary("add", "load")
    multipliers = matcher.match_binary("multiply", "load")
    is_integer = multipliers is not None and matcher.match_unary("cast") is not None
    has_integer_bias = is_integer and bias is None and matcher.current.name == "add"
    if has_integer_bias:
        bias = matcher.match_binary("add", "load", "cast")
    residual_quantization: tuple[float, ...] = (1, 0)
    if residual and residual.name == "dequantize":
        residual_quantization, residual = residual.parameters, operations[residual.operands[0]]
    if bias and bias.name == "cast":
        bias = operations[bias.operands[0]]
    loads = (multipliers, bias, residual)
    if (
        matcher.current.name != "result"
        or any(load and (load.name != "load" or load.field) for load in loads)
        or any(
            operation.dtype.kind == "f" and operation.dtype != np.float32
            for operation in operations
        )
        or (output_dtype.itemsize > 2 if quantize else output_dtype != np.float32)
    ):
        return None
    scalars = (*bounds, *residual_quantization, *(quantize.parameters if quantize else (1, 0)))
    constants = EpilogueConstants._make((*scalars, *activation)).to_array(output_dtype)
    indices = tuple(None if load is None else int(load.parameters[0]) for load in loads)
    return FusedEpilogue(constants, indices, output_dtype, table)


def bind_contraction_epilogue(
    operations: Sequence[ScalarOperation], is_reproducible: bool = False
) -> EpilogueFunction:
    fused = None if is_plain_store(operations) else match_epilogue(operations)
    if fused is None:
        return bind_epilogue(operations, is_reproducible)

    def run_fused(tile: KernelArguments, accumulators: Array) -> None:
        operands = [None if index is None else tile.inputs[index] for index in fused.input_indices]
        multipliers, bias, residual = operands
        output = tile.output if fused.table is None else tile.output.view(fused.output_dtype)
        finish_accumulators(
            accumulators, output, fused.constants, multipliers, bias, residual, fused.table
        )

    return run_fused


def is_plain_store(operations: Sequence[ScalarOperation]) -> bool:
    return [operation.name for operation in operations] == ["result", "store"]
