"""The properties of a kernel that determine its cost, apart from the size of its tile."""

import math
from typing import Literal, NamedTuple

from dspsim.ir.loop_nest import AffineAccess, LoopDimension, LoopNest
from dspsim.ir.platform import KernelKind, Precision


class KernelVariant(NamedTuple):
    """One implementation of a loop nest in a platform's kernel library."""

    unit: Literal["vector", "accelerator"] = "vector"
    skip_zeros: bool = False


class KernelWorkload(NamedTuple):
    """A loop nest without its tensors. Loop nests with equal workloads have equal costs."""

    op: str
    kind: KernelKind
    precision: Precision
    dims: tuple[LoopDimension, ...]
    input_accesses: tuple[AffineAccess, ...]
    """The accesses of the first input, which the kernel packs."""
    operations_per_iteration: float
    epilogue_operations: float
    has_macs: bool
    density: float | None = None
    """The fraction of non-zero weights, if the weights are coded."""
    symbols_per_nonzero: float = 0.0


def describe_workload(nest: LoopNest) -> KernelWorkload:
    coded = nest.coded
    return KernelWorkload(
        nest.op,
        nest.kind,
        nest.precision,
        nest.dims,
        nest.inputs[0].axes if nest.inputs else (),
        nest.operations_per_iteration,
        nest.epilogue_operations,
        nest.macs > 0,
        coded.nonzeros / math.prod(coded.shape) if coded else None,
        coded.symbols_per_nonzero if coded else 0.0,
    )


def describe_move(precision: Precision) -> KernelWorkload:
    """A copy within local memory by the core, along one dimension of any length."""
    values = LoopDimension("values", 2**62, "position")
    return KernelWorkload("Move", "elementwise", precision, (values,), (), 1, 0, False)
