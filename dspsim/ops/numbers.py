"""Element types and encodings of tensors."""

import numpy as np

from dspsim.ir.graph import Tensor
from dspsim.ir.platform import Precision

ELEMENT_TYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13), map(np.dtype, "fBbHhiq?edIQ")))
"""By their numbers in ONNX's TensorProto."""


def get_precision(dtype: np.dtype) -> Precision:
    """Select the precision whose costs apply. Wide integers cost as much as floats."""
    if dtype.kind in "iub" and dtype.itemsize <= 2:
        return "int8" if dtype.itemsize == 1 else "int16"
    return "float32"


def get_zero_point(tensor: Tensor) -> int:
    """Return the stored value that represents 0."""
    return 0 if tensor.quant is None else int(tensor.quant.zero_point)


def is_same_encoding(a: Tensor, b: Tensor) -> bool:
    """Whether copying the bytes of ``a`` to ``b`` preserves the values."""
    if a.quant is None or b.quant is None or a.quant is b.quant:
        return a.dtype == b.dtype and a.quant is b.quant
    if a.quant.group or b.quant.group:
        return a.quant.group is b.quant.group
    return (
        a.dtype == b.dtype
        and b.quant.limits in (None, a.quant.limits)
        and np.array_equal(a.quant.scale, b.quant.scale)
        and np.array_equal(a.quant.zero_point, b.quant.zero_point)
    )


def get_real_dtype(tensor: Tensor) -> np.dtype:
    return tensor.dtype if tensor.quant is None else np.dtype(np.float32)


def get_accumulator_dtype(tensor: Tensor) -> np.dtype:
    """Return the type that accumulates the tensor's stored values, or of their products."""
    return np.dtype(np.float32 if tensor.quant is None else f"i{4 * tensor.dtype.itemsize}")


def compute_accumulator_bound(w: Tensor, term_count: int) -> int:
    """Bound a sum of ``term_count`` products of 8-bit values and ``w``, without loading ``w``."""
    is_signed_constant = w.load is not None and w.dtype.kind == "i"
    is_symmetric = is_signed_constant and w.quant and not np.count_nonzero(w.quant.zero_point)
    return term_count * 255 * (128 if is_symmetric else 255)


def get_contraction_accumulator_dtype(x: Tensor, w: Tensor, term_count: int) -> np.dtype:
    """Widen the accumulators to 64 bits if 32 could overflow."""
    can_overflow = x.quant is not None and compute_accumulator_bound(w, term_count) >= 2**31
    return np.dtype(np.int64) if can_overflow else get_accumulator_dtype(x)
