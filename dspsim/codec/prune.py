"""The lossy steps: magnitude pruning and weight sharing."""

import numpy as np

from dspsim.ir.graph import Array

_MAX_ITERATIONS = 100
"""The iteration limit of k-means. Each takes microseconds, since the values are sorted once."""


def mask_smallest(magnitudes: Array, sparsity: float) -> Array:
    """Return a mask of the smallest fraction ``sparsity`` of ``magnitudes``. NaN sorts last."""
    count = round(sparsity * magnitudes.size)
    if count == 0:
        return np.zeros(magnitudes.shape, bool)
    threshold = np.partition(magnitudes, count - 1, axis=None)[count - 1]
    mask: Array = magnitudes < threshold
    # Integer weights have many ties. Selecting them evenly avoids a bias against low channels.
    ties, remaining_count = np.flatnonzero(magnitudes == threshold), count - np.count_nonzero(mask)
    if len(ties):
        mask.flat[ties[np.arange(remaining_count) * len(ties) // remaining_count]] = True
    return mask


def zero_small_weights(weights: Array, mask: Array) -> Array:
    # Multiplying the bits is several times as fast as np.where, and never gives -0.0.
    masked_bits: Array = weights.view(f"u{weights.itemsize}") * ~mask
    return masked_bits.view(weights.dtype)


def apply_codebook(weights: Array, bits: int) -> Array:
    """Return ``weights`` with at most ``2**bits`` distinct non-zero values, found by k-means."""
    indices = np.flatnonzero((weights != 0) & np.isfinite(weights))
    values = weights.take(indices)
    sorted_values = np.sort(values)
    if np.count_nonzero(sorted_values[1:] != sorted_values[:-1]) < 1 << bits:
        return weights
    centroids = _compute_centroids(sorted_values.astype(np.float64), 1 << bits)
    nearest = np.searchsorted((centroids[1:] + centroids[:-1]) / 2, values)
    result = weights.copy()
    result.put(indices, (centroids if weights.dtype.kind == "f" else np.rint(centroids))[nearest])
    return result


def _compute_centroids(sorted_values: Array, count: int) -> Array:
    # Linear initialization keeps centroids for the rare large weights (Han et al., arXiv
    # 1510.00149). It excludes the interval around zero that pruning has emptied.
    split = np.searchsorted(sorted_values, 0)
    gap = sorted_values[split] - sorted_values[split - 1] if 0 < split < len(sorted_values) else 0
    centroids = np.linspace(sorted_values[0], sorted_values[-1] - gap, count)
    centroids[centroids > sorted_values[split - 1]] += gap
    totals = np.concatenate([[0], sorted_values.cumsum()])
    for _ in range(_MAX_ITERATIONS):
        edges = np.searchsorted(
            sorted_values, [-np.inf, *(centroids[1:] + centroids[:-1]) / 2, np.inf]
        )
        sizes, previous = np.diff(edges), centroids
        centroids = np.where(sizes, np.diff(totals[edges]) / np.maximum(sizes, 1), previous)
        if np.array_equal(centroids, previous):
            break
    return centroids
