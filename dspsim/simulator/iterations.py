"""Evaluate an elementwise function of index expressions for all iterations of a command."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dspsim.caching import BoundedCache
from dspsim.ir.arithmetic import Numeric
from dspsim.ir.expression import Evaluator, Index
from dspsim.ir.graph import Array, Shape

_MIN_COMPRESSED_SIZE = 1024
"""Fewer iterations are quicker to evaluate directly."""


class IterationResults(NamedTuple):
    """A function's results for one representative of each run of equal iterations."""

    values: Sequence[Numeric]
    run_lengths: dict[int, Array]
    """By axis, counted from the last."""
    totals: list[float]
    """Of each result, over all iterations."""

    def expand_result(self, index: int) -> Numeric:
        """One result for every iteration."""
        values = self.values[index]
        for axis, lengths in self.run_lengths.items():
            if _varies_along(values, axis):
                values = np.repeat(values, lengths, axis)
        return values


_RESULTS = BoundedCache[IterationResults](1024)


def apply_to_iterations(
    function: Callable[..., Sequence[Numeric]],
    key: Hashable,
    indices: tuple[Index, ...],
    shape: Shape,
    evaluator: Evaluator,
) -> IterationResults:
    """``key`` identifies ``function``. Equal layers, and similar design points, share results."""
    return _RESULTS.get_or_create(
        (key, indices, shape),
        lambda: _apply_to_runs(function, evaluator.evaluate_all(indices), shape),
    )


def sum_iterations(values: Numeric, shape: Shape) -> float:
    """The sum of values that broadcast to ``shape``."""
    if isinstance(values, np.ndarray):
        return float(np.add.reduce(values, None)) * (math.prod(shape) // values.size)
    return float(values * math.prod(shape))


def _varies_along(values: Numeric, axis: int) -> bool:
    return isinstance(values, np.ndarray) and values.ndim >= -axis and values.shape[axis] > 1


def _apply_to_runs(
    function: Callable[..., Sequence[Numeric]], arguments: list[Numeric], shape: Shape
) -> IterationResults:
    if (
        max(np.size(argument) for argument in arguments) < 2
        or math.prod(shape) < _MIN_COMPRESSED_SIZE
    ):
        results = function(*arguments)
        return IterationResults(results, {}, [sum_iterations(result, shape) for result in results])
    run_lengths, weights = {}, np.ones(())
    for axis, size in enumerate(shape, -len(shape)):
        is_new = np.zeros(size, bool)
        is_new[0] = True
        for values in arguments:
            if _varies_along(values, axis):
                changes = np.diff(values, axis=axis).swapaxes(axis, 0)
                is_new[1:] |= changes.reshape(size - 1, -1).any(axis=1)
        run_starts = np.flatnonzero(is_new)
        run_lengths[axis] = np.diff(run_starts, append=size)
        weights = np.multiply.outer(weights, run_lengths[axis])
        arguments = [
            argument.take(run_starts, axis) if _varies_along(argument, axis) else argument
            for argument in arguments
        ]
    results = function(*arguments)
    return IterationResults(
        results, run_lengths, [float((result * weights).sum()) for result in results]
    )
