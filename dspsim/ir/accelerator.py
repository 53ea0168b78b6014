"""A matrix accelerator: an array of multipliers that holds one operand and streams the other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from dspsim.ir.platform import KernelKind, Precision


@dataclass(frozen=True)
class ArrayKernel:
    """The cost of one kind of kernel on an accelerator.

    A *step* loads the stationary operand and streams up to ``bank_size`` vectors past it. After
    the last step of a reduction, the bank of accumulators drains.
    """

    call_cycles: float
    efficiency: float
    bank_size: int
    load_cycles: float
    """For each step."""
    vector_cycles: float
    """For each streamed vector."""
    bit_cycles: float
    """For each streamed vector and each bit of its weights, on a bit-serial array."""
    drain_cycles: float
    """For each bank, in addition to one cycle for each of its vectors."""
    window: tuple[int, int] | None
    """The only filter size that it takes, all of whose taps share one step."""


@dataclass(frozen=True)
class Accelerator:
    """A matrix unit in each local memory: one for each core, or one for a pooled cluster."""

    rows: int
    """The values of the reduction in one step."""
    columns: int
    """Output channels if weights are stationary, and positions if inputs are."""
    stationary: Literal["weights", "inputs"]
    patch_height: int
    """With stationary inputs, the rows of the patch of positions that the columns cover."""
    double_buffered: bool
    """Whether loading and draining overlap with streaming."""
    fill_cycles: float
    """To fill and empty the pipeline, once for each call."""
    weight_bits: int
    precisions: tuple[Precision, ...]
    """A type that is n times as wide as the narrowest has 1/n of the rows."""
    kernels: Mapping[KernelKind, ArrayKernel]
