"""The statistics that calibration measures for each float tensor."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array

_MIN_CHANNEL_DENSITY = 0.25
"""A channel with a lower fraction of non-zeros is nearly dead, not on a smaller scale."""


class ChannelStatistics(NamedTuple):
    """The largest magnitude and the fraction of non-zeros at each index of one axis."""

    peaks: Array
    densities: Array


class TensorRange(NamedTuple):
    low: float
    high: float
    unmasked_low: float
    """The lowest value that is not an attention mask's."""
    softmax_cutoff: float
    """For a Softmax's input: values ``d`` below this have a total probability under ``exp(-d)``."""
    is_integral: bool
    channels: tuple[ChannelStatistics, ...]

    @property
    def width(self) -> float:
        """The width of the range once it includes 0."""
        return max(self.high, 0) - min(self.low, 0)

    def merge_range(self, other: TensorRange) -> TensorRange:
        """Combine the ranges of two samples. NaN propagates."""
        return TensorRange(
            float(np.minimum(self.low, other.low)),
            float(np.maximum(self.high, other.high)),
            min(self.unmasked_low, other.unmasked_low),
            min(self.softmax_cutoff, other.softmax_cutoff),
            self.is_integral and other.is_integral,
            tuple(
                ChannelStatistics(*map(np.maximum, first, second))
                for first, second in zip(self.channels, other.channels)
            ),
        )

    def has_narrow_channel(self, relative_peak: float) -> bool:
        """Return whether a channel is non-zero but below ``relative_peak * width``."""
        return any(
            ((peaks < relative_peak * self.width) & (densities > _MIN_CHANNEL_DENSITY)).any()
            for peaks, densities in self.channels
        )


type Ranges = Mapping[str, TensorRange]
