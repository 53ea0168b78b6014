"""Aggregate intervals and step functions into equal bins of time."""

import numpy as np

from dspsim.analysis.spans import Spans
from dspsim.ir.graph import Array


def integrate_intervals(
    start: Array, end: Array, rate: Array, group: Array | int, shape: tuple[int, int]
) -> Array:
    """Integrate ``rate`` over each interval, by ``group`` and bin.

    ``start`` and ``end`` are in bins. ``shape`` is the number of groups and of bins.
    """
    group_count, bin_count = shape
    differences = np.zeros(group_count * (bin_count + 2))
    for position, weight in ((start.clip(0, bin_count), rate), (end.clip(0, bin_count), -rate)):
        floor = position.astype(np.int64)
        index, late_part = floor + group * (bin_count + 2), weight * (position - floor)
        differences += np.bincount(index, weight - late_part, len(differences))
        differences += np.bincount(index + 1, late_part, len(differences))
    return np.asarray(differences.reshape(group_count, -1).cumsum(axis=1)[:, :bin_count].clip(0))


def compute_occupancy(spans: Spans, cycles: int, shape: tuple[int, int, int]) -> Array:
    """The fraction of each bin that each lane spends in each state, as (lane, state, bin)."""
    lane_count, state_count, bin_count = shape
    start, end = spans.start * (bin_count / cycles), spans.end * (bin_count / cycles)
    group = spans.lane.astype(np.int64) * state_count + spans.state
    grouped_shape = (lane_count * state_count, bin_count)
    occupancy = integrate_intervals(start, end, np.ones(len(start)), group, grouped_shape)
    # The cumulative sum leaves rounding errors in empty bins.
    return np.where(occupancy > 1e-7, occupancy, 0).reshape(shape)


def rasterize_states(occupancy: Array, row_count: int) -> Array:
    """The state at the centre of each pixel, or -1, as (lane, row, bin).

    States stack from the bottom in reverse order. In five rows or more, each gets at least one.
    """
    heights = (occupancy * row_count).astype(np.float32)
    if row_count >= 5:
        heights = np.where(heights > 0, heights.clip(1), 0)
    heights /= (heights.sum(axis=1, keepdims=True) / row_count).clip(1)
    tops = heights[:, ::-1].cumsum(axis=1)[:, ::-1]
    centres = row_count - 0.5 - np.arange(row_count, dtype=np.float32)[:, None]
    return np.asarray((tops[:, :, None] > centres).sum(axis=1, dtype=np.int8) - 1)


def select_peak_steps(edges: Array, values: Array, bin_count: int) -> Array:
    """The indices of a step function's minimum, maximum and last value in each bin."""
    if len(values) <= bin_count:
        return np.arange(len(values))
    bins = edges[:-1] * bin_count // edges[-1]
    first = np.unique(bins, return_index=True)[1]
    last = np.append(first[1:], len(values)) - 1
    order = np.lexsort((values, bins))
    return np.unique([[0] * len(first), order[first], order[last], last])
