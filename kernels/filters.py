"""The ``resample`` and ``lrn`` kernels."""

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.kernel_spec import LrnParameters, ResampleParameters
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.epilogue import evaluate_in_float64
from dspsim.kernels.quantization import dequantize_values, make_quantization


def run_resample(parameters: ResampleParameters, tile: KernelArguments) -> Array:
    values = dequantize_values(tile.inputs[0], make_quantization(parameters.quantization))
    for dimension, stride, offset, divisor, step, indices, weights, is_outside in parameters.axes:
        start, stop = tile.bounds[dimension]
        taps = (indices[start:stop].T - (start * stride + offset) // divisor) // step
        filtered = values.take(taps[0], dimension)
        if weights is not None:
            trailing_shape = (1,) * (values.ndim - dimension - 1)
            tap_weights = weights[start:stop].T.reshape(*taps.shape, *trailing_shape)
            filtered *= tap_weights[0]
            for tap, weight in zip(taps[1:], tap_weights[1:]):
                filtered += values.take(tap, dimension) * weight
        if is_outside is not None:
            filtered.swapaxes(0, dimension)[is_outside[start:stop]] = parameters.extrapolation_value
        values = filtered
    return values


def run_lrn(parameters: LrnParameters, is_reproducible: bool, tile: KernelArguments) -> Array:
    quant, dimension = make_quantization(parameters.quantization), parameters.dimension
    values = dequantize_values(tile.inputs[0], quant).swapaxes(0, dimension)
    squares, channel_count = np.square(values), tile.output.shape[dimension]
    total = sum(squares[tap : tap + channel_count] for tap in range(parameters.window))
    base = np.asarray(parameters.bias + parameters.scale * total)
    exponent = np.array(parameters.exponent, np.float32)
    is_portable = is_reproducible or quant
    divisor = evaluate_in_float64(np.power, base, exponent) if is_portable else base**exponent
    normalized: Array = values[(parameters.window - 1) // 2 :][:channel_count] / divisor
    return normalized.swapaxes(0, dimension)
