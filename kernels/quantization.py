"""Conversions between stored integers and real values. This module does not import Numba."""

import numpy as np

from dspsim.ir.graph import Array, Quantization
from dspsim.ir.scalar import ScalarQuantization


def dequantize_values(stored: Array, quant: Quantization | None) -> Array:
    return stored if quant is None else quant.dequantize(stored)


def quantize_into(target: Array, values: Array, quant: Quantization | None) -> None:
    """Write real ``values`` to ``target``, quantized if ``quant`` is given."""
    if quant is not None:
        values = quant.quantize(values, target.dtype)
    if values is not target:
        np.copyto(target, values, casting="unsafe")


def make_quantization(scalars: ScalarQuantization | None) -> Quantization | None:
    return scalars and Quantization(*(np.array(value, np.float32) for value in scalars))
