"""The scalar operations of an epilogue: a straight-line program in static single assignment form.

Operands already have the type in which an operation computes, since conversions are explicit.

=================  ================================================================================
``result``         The kernel's result, or its ``field``.
``load``           The element of input ``parameters[0]``, or its ``field``.
``index``          The index along loop dimension ``parameters[0]``, counted in the whole nest.
``constant``       ``parameters[0]``, which ``dtype`` represents exactly.
``cast``           A C conversion to ``dtype``; to bool, a comparison with 0.
``dequantize``     ``(float32(a) - zero_point) * scale``; ``parameters`` are scale and zero point.
``quantize``       ``rint(a / scale) + zero_point`` in float32, saturated to ``dtype``. NaN gives
                   the lowest value. ``parameters`` are scale and zero point.
``lookup``         ``parameters[a]``, for an integer ``a`` within the table.
``where``          ``b if a else c``.
``store``          Writes ``a`` to the output, or to its ``field``.
``UFUNC_NAMES``    NumPy's function of that name. ``maximum`` and ``minimum`` propagate NaN,
                   ``rint`` rounds half to even, and ``remainder`` has the divisor's sign.
``LIBM_NAMES``     C's function of that name (``power`` is ``pow``), evaluated in float64 and
                   rounded to ``dtype``, so that quantized outputs do not depend on the math
                   library. An epilogue that stores floats may evaluate it in ``dtype``, unless
                   its kernel ``is_reproducible``.
=================  ================================================================================
"""

from typing import NamedTuple

import numpy as np

UFUNC_NAMES = frozenset(
    {"add", "subtract", "multiply", "divide", "floor_divide", "fmod", "remainder"}
    | {"maximum", "minimum", "negative", "absolute", "sign", "floor", "ceil", "rint", "sqrt"}
    | {"equal", "less", "less_equal", "isnan"}
    | {"logical_and", "logical_or", "logical_xor", "logical_not"}
)
LIBM_NAMES = frozenset({"exp", "expm1", "log", "log1p", "power", "sin", "cos", "tanh", "erf"})


class ScalarQuantization(NamedTuple):
    """``real = (stored - zero_point) * scale``, where ``scale`` is a float32 value."""

    scale: float
    zero_point: int


class ScalarOperation(NamedTuple):
    name: str
    dtype: np.dtype[np.generic]
    """The type of the value that the operation defines."""
    operands: tuple[int, ...] = ()
    """Indices of earlier operations in the epilogue."""
    parameters: tuple[float, ...] = ()
    field: str = ""
    """Selects a member of a structured element."""
