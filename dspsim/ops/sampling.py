"""The input indices and filter weights of each output of a Resize along one axis."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import AffineAccess


class AxisScale(NamedTuple):
    """One axis. The scale is float32, because onnxruntime's rounding decides ties."""

    inputs: int
    outputs: int
    scale: np.float32
    start: float = 0.0
    end: float = 1.0
    """The part of the input that is cropped to."""


def _map_half_pixel(x: Array, s: AxisScale) -> Array:
    return (x + 0.5) / s.scale - 0.5


def _map_symmetric(x: Array, s: AxisScale) -> Array:
    offset = s.inputs / 2 * (1 - s.outputs / (s.scale * s.inputs))
    return (offset + _map_half_pixel(x.astype(np.float64), s)).astype(np.float32)


def _map_cropped(x: Array, s: AxisScale) -> Array:
    if s.outputs == 1:
        return x + (s.start + s.end) / 2 * (s.inputs - 1)
    return s.start * (s.inputs - 1) + x * (s.end - s.start) * (s.inputs - 1) / (s.outputs - 1)


COORDINATES: Mapping[str, Callable[[Array, AxisScale], Array]] = {
    "half_pixel": _map_half_pixel,
    "half_pixel_symmetric": _map_symmetric,
    "pytorch_half_pixel": lambda x, s: _map_half_pixel(x, s) if s.outputs > 1 else x,
    "align_corners": lambda x, s: x * (s.inputs - 1) / max(1, s.outputs - 1),
    "asymmetric": lambda x, s: x / s.scale,
    "tf_half_pixel_for_nn": lambda x, s: (x + 0.5) / s.scale,
    "tf_crop_and_resize": _map_cropped,
}
"""Map output indices to input coordinates."""

_TIE_TOLERANCE = 1e-6
"""As in onnxruntime, a coordinate this close to a half counts as a tie."""

ROUNDINGS: Mapping[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE_TOLERANCE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Samples(NamedTuple):
    indices: Array
    """Outputs by taps, all inside the input."""
    weights: Array | None = None
    """The same, unless there is one tap."""

    def get_access(self, dim: int, slope: Fraction) -> AffineAccess:
        """The narrowest window that holds every output's taps, moving ``slope`` inputs each."""
        stride, divisor = slope.as_integer_ratio()
        coordinates = np.arange(len(self.indices)) * stride
        offset = int(((self.indices[:, 0] + 1) * divisor - 1 - coordinates).min())
        window = int((self.indices[:, -1] - (coordinates + offset) // divisor).max()) + 1
        return AffineAccess(
            dim, stride, offset, window, stride if window == divisor == 1 else 1, divisor
        )


def estimate_slope(coordinates: Array) -> Fraction:
    """Estimate the inputs per output. Any positive value is safe; the exact one fetches least."""
    count = max(1, len(coordinates) - 1)
    exact = Fraction(float(coordinates[-1] - coordinates[0]) / count).limit_denominator(count + 1)
    return max(exact, Fraction(1, count + 1))


def sample_nearest(coordinates: Array, axis_scale: AxisScale, rounding: str) -> Samples:
    indices = ROUNDINGS[rounding](coordinates.astype(np.float64)).astype(np.int64)
    return Samples(indices.clip(0, axis_scale.inputs - 1)[:, None])


def sample_interpolated(
    coordinates: Array,
    axis_scale: AxisScale,
    cubic: float | None,
    antialias: bool,
    exclude_outside: bool,
) -> Samples:
    """Linear, or by Keys's kernel with the coefficient ``cubic``."""
    filter_scale = min(1.0, float(axis_scale.scale)) if antialias else 1.0
    radius = math.ceil((1 if cubic is None else 2) / filter_scale)
    indices = np.floor(coordinates).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(indices - coordinates[:, None]) * filter_scale
    if cubic is None:
        weights = np.maximum(0, 1 - distance)
    else:
        near = ((cubic + 2) * distance - cubic - 3) * distance * distance + 1
        far = cubic * (distance - 1) * (distance - 2) ** 2
        weights = np.select([distance <= 1, distance < 2], [near, far])
    clamped = indices.clip(0, axis_scale.inputs - 1)
    if exclude_outside:
        weights *= clamped == indices
    return Samples(clamped, (weights / weights.sum(1, keepdims=True)).astype(np.float32))
