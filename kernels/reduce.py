"""The ``reduce`` and ``gather`` kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dspsim.ir.graph import Array, Shape
from dspsim.ir.kernel_spec import GatherParameters, ReduceParameters
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.epilogue import evaluate_in_float64
from dspsim.kernels.quantization import dequantize_values, make_quantization


def bind_reduce(
    parameters: ReduceParameters, is_reproducible: bool
) -> Callable[[KernelArguments], Array]:
    quant = make_quantization(parameters.quantization)
    axes = tuple(range(-parameters.axis_count, 0))
    accumulators: dict[str, Callable[[Array, Shape, KernelArguments], None]] = {
        "sum": partial(_fold_values, np.add, None),
        "sum_squares": partial(_fold_values, np.add, np.square),
        "sum_absolute": partial(_fold_values, np.add, np.absolute),
        "product": partial(_fold_values, np.multiply, None),
        "maximum": partial(_fold_values, np.maximum, None),
        "minimum": partial(_fold_values, np.minimum, None),
        "sum_exponentials": partial(
            _add_exponentials,
            partial(evaluate_in_float64, np.exp) if quant or is_reproducible else np.exp,
        ),
        "moments": _add_moments,
        "argmax": partial(_update_extremum, parameters),
        "argmin": partial(_update_extremum, parameters),
    }
    accumulate = accumulators[parameters.reduction]

    def run_reduce(tile: KernelArguments) -> Array:
        accumulate(dequantize_values(tile.inputs[0], quant), axes, tile)
        return tile.accumulators

    return run_reduce


def _fold_values(
    combine: np.ufunc, transform: np.ufunc | None, values: Array, axes: Shape, tile: KernelArguments
) -> None:
    # NumPy sums pairwise only along the contiguous axis, so long sums need float64.
    is_float_sum = combine is np.add and values.dtype.kind == "f"
    dtype = np.float64 if is_float_sum else tile.accumulators.dtype
    folded = combine.reduce(transform(values) if transform else values, axes, dtype, keepdims=True)
    tile.accumulators[...] = folded if tile.is_first else combine(tile.accumulators, folded)


def _add_exponentials(
    exp: Callable[[Array], Array], values: Array, axes: Shape, tile: KernelArguments
) -> None:
    """Keep the total relative to the running maximum, so that it cannot overflow."""
    accumulators = tile.accumulators
    peak = values.max(axes, keepdims=True, initial=np.finfo(np.float32).min)
    previous_total = 0
    if not tile.is_first:
        peak = np.maximum(peak, accumulators["peak"])
        previous_total = accumulators["total"] * exp(accumulators["peak"] - peak)
    accumulators["total"] = previous_total + exp(values - peak).sum(axes, np.float64, keepdims=True)
    accumulators["peak"] = peak


def _add_moments(values: Array, axes: Shape, tile: KernelArguments) -> None:
    """Use float64, because the variance is a small difference of large sums."""
    values = values.astype(np.float64)
    for field, terms in (("values", values), ("squares", values * values)):
        previous_total = 0 if tile.is_first else tile.accumulators[field]
        tile.accumulators[field] = previous_total + terms.sum(axes, keepdims=True)


def _update_extremum(
    parameters: ReduceParameters, values: Array, axes: Shape, tile: KernelArguments
) -> None:
    is_maximum, is_reversed = parameters.reduction == "argmax", parameters.selects_last_index
    compare = ((np.less, np.less_equal), (np.greater, np.greater_equal))[is_maximum][is_reversed]
    accumulators, (start, stop) = tile.accumulators, tile.bounds[-1]
    values = values[..., ::-1] if is_reversed else values
    index = (np.argmax if is_maximum else np.argmin)(values, -1, keepdims=True)
    extremum = np.take_along_axis(values, index, -1)
    mask = tile.is_first or compare(extremum, accumulators["value"])
    np.copyto(accumulators["value"], extremum, where=mask)
    np.copyto(accumulators["index"], stop - 1 - index if is_reversed else start + index, where=mask)


def run_gather(parameters: GatherParameters, tile: KernelArguments) -> Array:
    (values, indices), (start, stop) = tile.inputs[:2], tile.bounds[-1]
    indices = indices.astype(np.int64)
    indices = np.where(indices < 0, indices + parameters.axis_size, indices) - start
    selected = np.take_along_axis(values, indices.clip(0, stop - start - 1), -1)
    np.copyto(tile.accumulators, selected, where=tile.is_first or indices >= 0)
    return tile.accumulators
