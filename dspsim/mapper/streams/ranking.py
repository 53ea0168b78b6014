"""Order a stream's outcomes: sustain the rate, then meet the deadline, then be fast."""

import math
from typing import NamedTuple

from dspsim.settings import StreamOptions


class Rank(NamedTuple):
    """Greater is better."""

    sustains_rate: bool
    meets_deadline: bool
    speed: float
    """The rate, or the inverse of the latency where only the deadline is missed."""

    @property
    def is_late(self) -> bool:
        return self.sustains_rate and not self.meets_deadline


def compute_rank(stream: StreamOptions, max_rate: float, latency_seconds: float) -> Rank:
    rate, deadline = stream.frames_per_second, stream.max_latency_seconds or math.inf
    if max_rate < max(rate or 0.0, stream.min_frames_per_second or 0.0):
        return Rank(False, False, max_rate)
    if latency_seconds > deadline:
        return Rank(True, False, 1 / latency_seconds)
    return Rank(True, True, rate or max_rate)
