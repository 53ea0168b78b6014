"""Tolerances, and the comparison of one tensor with its reference value."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Graph
from dspsim.passes.masks import find_softmax_operands

type Stage = Literal["input", "passes", "arithmetic", "quantization"]

TOLERANCE = 1e-4
"""The allowed error of a float, relative to the largest magnitude in its channel."""
ROUNDING_FACTOR = 8
"""How many times further from the float64 result than onnxruntime a value may be."""

_MIN_SLICE_SIZE = 16
"""The largest of fewer values is no reliable measure of their scale."""
_MIN_VALUE_SCALE = 0.1
_MIN_SLICE_SCALE = 0.01
"""Lower bounds relative to the part's peak, since cancellation leaves errors of that order."""
_CHUNK_SIZE = 2**15
_INFINITY_OPS = ("Clip", "Max", "Min", "Pad", "Where", "Equal", "Less", "Greater")
"""Operators whose constants may be infinite on purpose."""


class Failure(NamedTuple):
    stage: Stage
    problem: str
    layer: str | None = None


@dataclass(frozen=True)
class Check:
    problem: str | None
    """Why the check failed."""
    max_abs_error: float
    """The maximum absolute error of the outputs against the reference model."""
    max_reference: float
    """The largest magnitude among that model's outputs."""
    rms_error: float
    max_step_error: float | None = None
    """In quantization steps, of any layer against onnxruntime on the same inputs."""
    tensors_checked: int = 0
    """The number of integer tensors that were compared in this way."""
    stage: Stage | None = None
    layer: str | None = None
    """The stage that failed, and the first layer that diverges in it."""
    outputs: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    """``snr_db`` and ``top1_agreement`` by output."""
    layer_snr_db: Mapping[str, float | None] = field(default_factory=dict)
    """Against the float model, for each layer of a converted model."""
    reference: str = "onnxruntime"
    """The runtime that the arithmetic was compared with."""

    @property
    def ok(self) -> bool:
        return self.problem is None

    def to_dict(self) -> dict[str, Any]:
        """JSON has no NaN or infinity, so those figures are null."""
        return {"ok": self.ok} | {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in asdict(self).items()
        }


def iterate_chunks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Yield corresponding float64 chunks of two or more broadcast ``arrays``."""
    yield from np.nditer(
        arrays,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.float64] * len(arrays),
        casting="unsafe",
        buffersize=_CHUNK_SIZE,
    )


def compute_max_magnitude(values: Array) -> float:
    """Return the largest magnitude, or NaN if ``values`` contains one."""
    return abs(float(np.maximum(float(values.max(initial=0)), -float(values.min(initial=0)))))


@np.errstate(all="ignore")
def compute_error_statistics(
    outputs: Mapping[str, Array], expected: Mapping[str, Array]
) -> tuple[float, float, float]:
    """Return the largest error, the largest expected magnitude, and the RMS error."""
    errors, squares = [0.0], 0.0
    for name, reference in expected.items():
        actual = outputs[name] if outputs[name].shape == reference.shape else np.array(np.nan)
        for a, b in iterate_chunks(actual, reference):
            error = np.where(a == b, 0, a - b)
            errors.append(compute_max_magnitude(error))
            # A BLAS dot product would differ in its last digits with the host's thread count.
            squares += float(np.square(error).sum())
    peak = np.max([compute_max_magnitude(array) for array in expected.values()], initial=0)
    count = sum(array.size for array in expected.values())
    return float(np.max(errors)), float(peak), math.sqrt(squares / max(1, count))


def _compute_part_maxima(magnitudes: Array, labels: Array) -> Array:
    """Return, for each element, the maximum over its part. The result has ``labels``'s shape."""
    axes = tuple(axis for axis, size in enumerate(labels.shape) if size == 1)
    maxima = np.zeros(int(labels.max()) + 1, magnitudes.dtype)
    np.maximum.at(maxima, labels, magnitudes.max(axes, keepdims=True))
    result: Array = maxima[labels]
    return result


def _compute_finite_magnitudes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def compute_tolerance(expected: Array, labels: Array) -> Array:
    """Scale ``TOLERANCE`` to each element's part and channel. Any axis may hold the channels."""
    magnitudes = _compute_finite_magnitudes(expected)
    scale = peak = _compute_part_maxima(magnitudes, labels)
    for axis, size in enumerate(expected.shape):
        if expected.size // size >= _MIN_SLICE_SIZE:
            other_axes = tuple(other for other in range(expected.ndim) if other != axis)
            scale = np.minimum(scale, magnitudes.max(other_axes, keepdims=True))
        else:
            scale = np.minimum(scale, np.maximum(magnitudes, _MIN_VALUE_SCALE * peak))
    tolerance: Array = TOLERANCE * np.maximum(scale, _MIN_SLICE_SCALE * peak)
    return tolerance


def compute_rounding_margin(first: Array, second: Array, labels: Array) -> Array:
    """Scale the largest difference, in each part, between two correct evaluations of a tensor."""
    differences = _compute_finite_magnitudes(first - second)
    return ROUNDING_FACTOR * _compute_part_maxima(differences, labels)


def _describe_excess_error(actual: Array, expected: Array, tolerance: Array) -> str | None:
    is_wrong = (actual != expected) & ~(np.abs(actual - expected) <= tolerance)
    if not is_wrong.any():
        return None
    errors = np.where(is_wrong, np.abs(actual - expected), 0)
    index = np.unravel_index(errors.argmax(), errors.shape)
    allowed = np.broadcast_to(tolerance, errors.shape)[index]
    location = list(map(int, index))
    return f"is off by {errors[index]:.3g} at {location}, where {allowed:.3g} is allowed"


@np.errstate(all="ignore")
def is_within_tolerance(actual: Array, expected: Array, labels: Array) -> bool:
    return _describe_excess_error(actual, expected, compute_tolerance(expected, labels)) is None


def compare_values(
    actual: Array,
    expected: Array,
    labels: Array,
    load_exact: Callable[[], Array],
    is_continuous: bool = True,
) -> str | None:
    """Describe how ``actual`` differs from ``expected`` by more than float32 rounding explains.

    ``labels`` numbers the tensor's concatenated parts. ``load_exact`` returns the float64 result.
    Unless ``is_continuous``, a difference between that and ``expected`` is no measure of rounding.
    """
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, but {expected.shape} in the reference"
    if expected.dtype.kind != "f":
        # Integer contractions pass through float32, which holds 24 bits.
        reals = expected.astype(float)
        count = np.count_nonzero(np.abs(actual - reals) > np.abs(reals) / 2**22)
        return f"differs in {count} of {expected.size} values" if count else None
    if is_within_tolerance(actual, expected, labels):
        return None
    exact = load_exact()
    tolerance = compute_tolerance(exact, labels)
    if is_continuous:
        tolerance = tolerance + compute_rounding_margin(expected, exact, labels)
    return _describe_excess_error(actual, exact, tolerance)


def find_non_finite_value(graph: Graph, inputs: Mapping[str, Array]) -> str | None:
    """Name an input or constant with NaN or infinity, which a Relu or a pool could hide."""
    mask_names = find_softmax_operands(graph)

    def is_valid(name: str, array: Array) -> bool:
        is_mask = name in mask_names and array.max(initial=0) < math.inf
        return is_mask or math.isfinite(compute_max_magnitude(array))

    for name, array in inputs.items():
        if array.dtype.kind == "f" and not is_valid(name, array):
            return f"input '{name}' holds NaN or infinity"
    for node in graph.nodes:
        for tensor in (graph.tensors[name] for name in node.inputs if name):
            if not tensor.load or tensor.dtype.kind != "f" or is_valid(tensor.name, tensor.load()):
                continue
            if node.op not in _INFINITY_OPS or np.isnan(tensor.load()).any():
                return f"constant '{tensor.name}' of node '{node.name}' holds NaN or infinity"
    return None
