"""The Pareto front."""

from collections.abc import Mapping, Sequence

import numpy as np

NEAR_TIE = 0.05
"""The relative difference below which two costs count as equal."""


def find_pareto_front(costs: Mapping[int, Sequence[float]], tolerance: float = 0.0) -> list[int]:
    """Return the keys of the non-dominated ``costs``, in lexical order of cost.

    A key is left out if an earlier one exceeds none of its costs by more than ``tolerance``.
    """
    keys = np.array(sorted(costs, key=lambda key: (*costs[key], key)), int)
    rows = np.array([costs[key] for key in keys], float)
    front = []
    while len(keys):
        # In lexical order, only an earlier row can dominate a later one.
        front.append(int(keys[0]))
        is_distinct = (rows * (1 + tolerance) < rows[0]).any(axis=1)
        keys, rows = keys[is_distinct], rows[is_distinct]
    return front
