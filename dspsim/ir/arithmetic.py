"""Integer arithmetic that applies alike to one number and to an array of candidates or tiles."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

# NumPy's stubs cannot express "a number, or an array that broadcasts", so the alias is opaque.
type Numeric = Any

ALIGNMENT_BYTES = 8


def align_size(size_bytes: Numeric) -> Numeric:
    return (size_bytes + (ALIGNMENT_BYTES - 1)) & -ALIGNMENT_BYTES


def divide_up(value: Numeric, divisor: Numeric) -> Numeric:
    return -(-value // divisor)


def round_up(value: Numeric, multiple: int) -> Numeric:
    return -(-value // multiple) * multiple


def multiply_all(factors: Iterable[Numeric]) -> Numeric:
    """Multiply the scalars first, since most are 1 and each array product takes time."""
    scalar, arrays = 1, []
    for factor in factors:
        if isinstance(factor, np.ndarray):
            arrays.append(factor)
        else:
            scalar *= factor
    first = arrays.pop() if arrays and scalar == 1 else scalar
    return math.prod(arrays, start=first)
