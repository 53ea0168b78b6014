"""A lowered operator: a nest of loops, and the operand indices that each tile accesses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.graph import Array, Quantization
from dspsim.ir.kernel_spec import KernelSpec
from dspsim.ir.platform import KernelKind, Precision
from dspsim.ir.view import Storage, View

if TYPE_CHECKING:
    from dspsim.codec.coded import CodedWeights

IteratorType = Literal["position", "channel", "sum"]
TileBounds = tuple[tuple[int, int], ...]
"""A start and a stop for each of a nest's dimensions."""


class LoopDimension(NamedTuple):
    """One loop. Positions and channels index the output; a sum is a reduction on one core."""

    name: str
    size: int
    role: IteratorType
    single: bool = False
    """A tile holds only one index, as when 2D kernels take spliced feature maps one at a time."""
    is_merged: bool = False
    """The inner loop vectorizes this channel dimension together with the innermost one."""


class AffineAccess(NamedTuple):
    """Which indices along one axis of an operand a tile needs.

    Index ``i`` of the dimension needs ``window`` indices from ``(i * stride + offset) //
    divisor`` on. Of the range that a tile covers in this way, every ``step``-th is moved.
    Indices outside the operand are padding, which is made on chip. With no dimension, every
    tile needs the same ``window`` indices.
    """

    dim: int | None
    stride: int = 1
    offset: int = 0
    window: int = 1
    step: int = 1
    divisor: int = 1

    def get_indices(self, start: int, stop: int) -> range:
        first = (start * self.stride + self.offset) // self.divisor
        last = ((stop - 1) * self.stride + self.offset) // self.divisor
        return range(first, last + self.window, self.step)

    def get_max_extent(self, extent: Numeric) -> Numeric:
        """The maximum number of indices of a tile of ``extent``, which may be an array."""
        if self.stride == self.step == self.divisor == 1:
            return extent + (self.window - 1) if self.window > 1 else extent
        return (-((1 - extent) * self.stride // self.divisor) + self.window - 1) // self.step + 1


class Operand(NamedTuple):
    """A tensor as a loop nest accesses it. In local memory a tile has the view's axis order."""

    view: View
    axes: tuple[AffineAccess, ...]
    fill: float | None = None
    """The stored value of padding. Set whenever a tile can reach outside the view."""

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(sorted({axis.dim for axis in self.axes if axis.dim is not None}))

    @property
    def is_constant(self) -> bool:
        """Whether it counts among the nest's weights, which DDR holds tile by tile."""
        return self.view.storage.load is not None and self.fill is None

    def transpose(self, order: Sequence[int]) -> Operand:
        return Operand(self.view.transpose(order), tuple([self.axes[a] for a in order]), self.fill)

    def get_indices(self, bounds: TileBounds) -> list[range]:
        return [
            axis.get_indices(*((0, 1) if axis.dim is None else bounds[axis.dim]))
            for axis in self.axes
        ]


class KernelArguments(NamedTuple):
    """The arguments of one kernel call: views of local memory, with arbitrary strides."""

    bounds: TileBounds
    inputs: list[Any]
    """An array for each of the nest's inputs, padding included.

    Weights that do not depend on the reduction, such as a bias, are defined only in the last call.
    Weights whose zeros are skipped are a ``SparseTile``.
    """
    output: Array
    accumulators: Array
    """Shaped like the output; keeps partial sums between calls. May be the output itself."""
    is_first: bool
    is_last: bool
    """Whether the call starts, and whether it ends, the reduction for these outputs."""


@dataclass(frozen=True, eq=False)
class LoopNest:
    """One pass of the cores over the data. Most nodes are one nest; views are none."""

    name: str
    """The node's name, shared by all its nests."""
    op: str
    dims: tuple[LoopDimension, ...]
    """Positions first, then channels, then sums; within a role, outermost in memory first."""
    inputs: tuple[Operand, ...]
    output: Operand
    kernel: KernelSpec
    kind: KernelKind
    precision: Precision
    operations_per_iteration: float = 1
    """Inner-loop operations for each point of the loop nest."""
    epilogue_operations: float = 0
    """Elementwise operations for each output, of the fused epilogue."""
    macs: int = 0
    """As the dense network defines them."""
    accumulator_dtype: np.dtype | None = None
    """The type of partial sums, where the output cannot hold them."""
    step: str = ""
    """Distinguishes the nests of one node."""
    fused: tuple[str, ...] = ()
    weight_index: int | None = None
    """Which input is a matrix or kernel with axes group, frame, row, column, input, output."""
    coded: CodedWeights | None = None
    """Those weights, if they are stored compressed."""


class TensorBinding(NamedTuple):
    """The view and the quantization through which the host accesses a tensor of the graph."""

    view: View
    quant: Quantization | None


@dataclass(frozen=True, eq=False)
class LoopNestGraph:
    """A whole network as loop nests."""

    nests: tuple[LoopNest, ...]
    inputs: Mapping[str, TensorBinding]
    outputs: Mapping[str, TensorBinding]
    tensors: Mapping[str, TensorBinding]
    """Every feature map of the graph that reaches memory."""
    views: tuple[str, ...] = ()
    """The nodes that cost nothing because no data moves."""
    on_chip: frozenset[Storage] = frozenset()
    """The inputs and outputs of a pipeline stage that its caller allocates in shared memory."""

    @property
    def external(self) -> set[Storage]:
        """The storages of the graph's inputs and outputs, which are in DDR."""
        return {binding.view.storage for binding in (*self.inputs.values(), *self.outputs.values())}
