"""Local contrast normalization of an image, for ``preprocess.contrast: local``."""

from functools import lru_cache

import numpy as np

from dspsim.ir.graph import Array

_SIGMA_PIXELS = 16
"""Of each of two Gaussian filters: one samples a grid with this pitch, and one interpolates it."""
_OUTPUT_DEVIATION = 56
_NOISE_FLOOR = 4
_RELATIVE_FLOOR = 0.08
"""With ``_NOISE_FLOOR``, this fraction of the local mean limits the gain in flat regions."""


def normalize_contrast(planes: Array) -> Array:
    """Subtract the local mean of each channel and divide by the local standard deviation.

    ``planes`` and the result have shape (..., channels, height, width) and values from 0 to 255.
    """
    mean = _blur_planes(planes)
    detail = planes - mean
    variance = _blur_planes(np.square(detail).mean(axis=-3, keepdims=True))
    floor = _NOISE_FLOOR + _RELATIVE_FLOOR * mean.mean(axis=-3, keepdims=True)
    detail *= _OUTPUT_DEVIATION / np.sqrt(variance + np.square(floor))
    detail += 127.5
    return np.asarray(detail.clip(0, 255, out=detail))


def _blur_planes(planes: Array) -> Array:
    (sample_rows, expand_rows), (sample_columns, expand_columns) = map(
        _build_filters, planes.shape[-2:]
    )
    return np.asarray(expand_rows @ (sample_rows @ planes @ sample_columns.T) @ expand_columns.T)


@lru_cache(maxsize=8)
def _build_filters(length: int) -> tuple[Array, Array]:
    """The downsampling and upsampling matrices for an axis of ``length`` pixels."""
    grid = np.linspace(0, length - 1, length // _SIGMA_PIXELS + 1)
    exponents = -0.5 * ((grid[:, None] - np.arange(length)) / _SIGMA_PIXELS) ** 2
    # The lower limit avoids subnormal numbers, which are slow.
    weights = np.exp(exponents.clip(-20)).astype(np.float32)
    return weights / weights.sum(axis=1, keepdims=True), (weights / weights.sum(axis=0)).T
