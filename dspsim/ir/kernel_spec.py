"""What a kernel call computes, as plain data from which every back end derives its code.

A call receives one tile of each operand. ``KernelSpec.input_axes`` and ``output_axes`` transpose
the tiles to *kernel order*, in which axis ``i`` follows loop dimension ``i`` unless a kernel's
parameter class states otherwise. An axis of length 1 broadcasts. Strides are arbitrary.

The kernel yields one *result* for each output. Kernels with reduction dimensions keep it in the
accumulators, which the first call overwrites and later calls update. The last call then runs the
epilogue, the only code that writes the output and that reads the remaining inputs.

Arithmetic is IEEE 754 in the stated type, rounded after every operation (no contraction into fused
multiply-adds); integers wrap. Only the order of floating-point summation is unspecified.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dspsim.ir.graph import Array, HostSubgraph, Shape, Tensor
from dspsim.ir.scalar import ScalarOperation, ScalarQuantization

type KernelName = Literal[
    "elementwise",
    "contraction",
    "pool",
    "reduce",
    "gather",
    "resample",
    "lrn",
    "top_k",
    "grid_sample",
    "host",
]
type ReductionName = Literal[
    "sum",
    "sum_squares",
    "sum_absolute",
    "product",
    "maximum",
    "minimum",
    "sum_exponentials",
    "moments",
    "argmax",
    "argmin",
]


@dataclass(frozen=True)
class ElementwiseParameters:
    """``elementwise`` has no result: the epilogue is the whole computation, a copy included."""


class PhaseWindow(NamedTuple):
    """A phase uses its first ``tap_count`` taps, possibly none, at ``x`` shifted by ``offset``."""

    offset: int
    tap_count: int


@dataclass(frozen=True)
class ContractionParameters:
    """``contraction``: a grouped 3D convolution without padding, or a matrix product.

    The loop dimensions are batch, frames, rows, columns, groups, channels and inputs. Input 0 is
    ``x[batch, frame, row, column, group, input]``, and input 1 is
    ``w[group, frame tap, row tap, column tap, input, channel]``. The result is the sum, over taps
    and inputs, of ``(x[position * stride + tap * dilation] - input_zero_point) * (w - weight zero
    point)``, in the accumulators' type: float32, int32, or int64 for 16-bit or very long sums.

    With ``phase_windows``, three phase dimensions precede the groups in the loops and the output,
    and lead the axes of ``w``. They are the residues of a transposed convolution's output indices.
    """

    strides: Shape = (1, 1, 1)
    dilations: Shape = (1, 1, 1)
    """Both count elements of the tile, which omits the inputs that no window reads."""
    input_zero_point: int = 0
    weight_zero_points: tuple[tuple[int, ...], ...] = ()
    """Indexed by the nest's group and channel. Empty if all are 0."""
    has_centered_weights: bool = False
    """The tile holds ``w - weight zero point``, wrapped to ``w``'s type, as coded weights do."""
    batch_rank: int = 1
    """The number of batch dimensions. The phases of a dilated window are three of them."""
    phase_windows: tuple[tuple[PhaseWindow, ...], ...] = ()
    """Indexed by window axis, then by phase."""


@dataclass(frozen=True)
class PoolParameters:
    """``pool``: the maximum or the sum of each window of input 0, in the accumulators' type.

    The loop dimensions are one or more of batch, three window axes and channels.
    A maximum propagates NaN.
    """

    reduction: Literal["maximum", "sum"]
    window: Shape
    strides: Shape
    dilations: Shape
    """Both count elements of the tile."""


@dataclass(frozen=True)
class ReduceParameters:
    """``reduce``: combine the last ``axis_count`` axes of input 0 into the accumulators.

    Floating-point sums are formed in float64 within a call, added to the accumulator, and then
    rounded to its type. Three reductions have structured accumulators:

    - ``sum_exponentials``: ``peak``, the maximum so far (at least the lowest finite float32), and
      ``total = total * exp(previous peak - peak) + sum(exp(x - peak))``.
    - ``moments``: the float64 sums ``values`` and ``squares``.
    - ``argmax`` and ``argmin`` (one axis): ``value``, and its ``index`` in the whole dimension.
    """

    reduction: ReductionName
    axis_count: int
    quantization: ScalarQuantization | None = None
    """Dequantizes input 0 first."""
    selects_last_index: bool = False
    """Breaks the ties of ``argmax`` and ``argmin`` toward the higher index."""


@dataclass(frozen=True)
class GatherParameters:
    """``gather``: the element of input 0 along the last dimension that input 1 indexes.

    That dimension is a reduction, so a call sees part of it. A negative index has ``axis_size``
    added, and an index that is still out of range is clamped.
    """

    axis_size: int


class ResampleAxis(NamedTuple):
    """The filter along one loop dimension. The tables are indexed by output, then by tap."""

    dimension: int
    stride: int
    offset: int
    divisor: int
    step: int
    """A tile of outputs from ``start`` holds every ``step``-th input, the first of which is
    ``(start * stride + offset) // divisor``."""
    indices: Array
    """Indices in the whole input."""
    weights: Array | None
    """float32. None selects the only tap."""
    is_outside: Array | None
    """Marks the outputs that take ``extrapolation_value`` instead."""


@dataclass(frozen=True, eq=False)
class ResampleParameters:
    """``resample``: filter input 0 along each of ``axes`` in turn, adding taps in order."""

    axes: tuple[ResampleAxis, ...]
    quantization: ScalarQuantization | None = None
    """Dequantizes input 0 first."""
    extrapolation_value: float = 0


@dataclass(frozen=True)
class LrnParameters:
    """``lrn``: ``x / power(bias + scale * sum(x * x), exponent)`` in float32.

    The sum runs in order over ``window`` elements of input 0 along ``dimension``, and the
    numerator is element ``(window - 1) // 2`` of them.
    """

    dimension: int
    window: int
    scale: float
    bias: float
    exponent: float
    quantization: ScalarQuantization | None = None
    """Dequantizes input 0 first."""


@dataclass(frozen=True)
class TopKParameters:
    """``top_k``: the largest or smallest elements of input 0 along the last dimension, sorted.

    That dimension is a reduction, but the output and the accumulators have k elements along it in
    every call. Each is a ``value``, and its ``index`` in the whole dimension. Of equal values, the
    lower index comes first. After the call that ends at index n, min(n, k) elements are defined.
    """

    selects_largest: bool


@dataclass(frozen=True)
class GridSampleParameters:
    """``grid_sample``: ONNX's GridSample in float32.

    The last dimensions are reductions over the spatial axes of input 0, of ``input_sizes``. Input
    ``1 + i`` holds the normalized coordinates along the i-th of them. A call adds
    ``x * (product of the axes' weights)`` for each tap that lies in its tile.
    """

    input_sizes: Shape
    mode: str
    """nearest, linear or cubic."""
    padding_mode: str
    """zeros, border or reflection."""
    aligns_corners: bool
    quantization: ScalarQuantization | None = None
    grid_quantization: ScalarQuantization | None = None
    """These dequantize input 0 and the coordinates first."""


@dataclass(frozen=True)
class HostParameters:
    """``host``: the output of ``subgraph``, in one call that has no loop dimensions.

    The call's inputs are the whole tensors of those ``inputs`` that are not constants.
    """

    subgraph: HostSubgraph
    inputs: tuple[Tensor, ...]
    output_shape: Shape


type KernelParameters = (
    ElementwiseParameters
    | ContractionParameters
    | PoolParameters
    | ReduceParameters
    | GatherParameters
    | ResampleParameters
    | LrnParameters
    | TopKParameters
    | GridSampleParameters
    | HostParameters
)


@dataclass(frozen=True)
class KernelSpec:
    name: KernelName
    parameters: KernelParameters
    epilogue: tuple[ScalarOperation, ...]
    """Runs for each output in the last call. Its ``store`` operations come last."""
    input_axes: tuple[Shape, ...]
    """``tile.transpose(input_axes[i])`` is input ``i`` in kernel order."""
    output_axes: Shape
    """Likewise for the output and the accumulators."""
    is_reproducible: bool = False
    """Set where an integer depends on a float32 result, so that all back ends agree on it.

    A call then sums a contraction's terms in float64 and rounds once, before it updates the
    accumulators, and evaluates every math-library function in float64.
    """
