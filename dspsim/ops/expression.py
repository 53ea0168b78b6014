"""Symbolic scalars that record NumPy formulas as the operations of an epilogue."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from dspsim.ir.graph import Quantization
from dspsim.ir.scalar import LIBM_NAMES, UFUNC_NAMES, ScalarOperation, ScalarQuantization

_FLOAT32 = np.dtype(np.float32)
_REWRITES: Mapping[str, Callable[..., Any]] = {
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: np.logical_not(np.equal(a, b)),
}


class ScalarExpression(NDArrayOperatorsMixin):
    """A node of a scalar expression. It follows NumPy's type promotion.

    Supports Python's operators, the ufuncs that ``dspsim.ir.scalar`` lists, ``np.where``,
    ``np.clip``, ``astype``, and indexing by field name. A formula written with these evaluates
    arrays and expressions alike.
    """

    __slots__ = ("dtype", "field", "name", "operands", "parameters")

    def __init__(
        self,
        name: str,
        dtype: np.dtype,
        operands: Sequence[ScalarExpression] = (),
        parameters: tuple[float, ...] = (),
        field: str = "",
    ) -> None:
        self.name, self.dtype, self.operands = name, dtype, operands
        self.parameters, self.field = parameters, field

    def __getitem__(self, field: str) -> ScalarExpression:
        return ScalarExpression(self.name, self.dtype[field], (), self.parameters, field)

    def __bool__(self) -> bool:
        raise TypeError("a ScalarExpression has no truth value; use np.where")

    def astype(self, dtype: DTypeLike, copy: bool = False) -> ScalarExpression:
        return self if self.dtype == dtype else ScalarExpression("cast", np.dtype(dtype), (self,))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            return NotImplemented
        if name in _REWRITES:
            return _REWRITES[name](*inputs)
        if name not in UFUNC_NAMES and name not in LIBM_NAMES:
            return NotImplemented
        *input_dtypes, dtype = _resolve_dtypes(ufunc, *map(_get_promotion_type, inputs))
        return ScalarExpression(name, dtype, tuple(map(make_expression, inputs, input_dtypes)))

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function is np.clip:
            return np.minimum(np.maximum(inputs[0], inputs[1]), inputs[2])
        if function is not np.where:
            return NotImplemented
        condition, *branches = inputs
        dtype = np.result_type(*(getattr(branch, "dtype", branch) for branch in branches))
        operands = map(make_expression, (condition, *branches), (np.dtype(bool), dtype, dtype))
        return ScalarExpression("where", dtype, tuple(operands))


def _get_promotion_type(value: Any) -> Any:
    """Python numbers promote weakly, so they are identified by their class."""
    return np.dtype(bool) if type(value) is bool else getattr(value, "dtype", type(value))


@cache
def _resolve_dtypes(ufunc: np.ufunc, *input_types: Any) -> tuple[np.dtype, ...]:
    return ufunc.resolve_dtypes((*input_types, None))


def make_expression(value: Any, dtype: np.dtype) -> ScalarExpression:
    """Convert an expression or a number to ``dtype``."""
    if isinstance(value, ScalarExpression):
        return value.astype(dtype)
    with np.errstate(over="ignore"):
        return ScalarExpression("constant", dtype, (), (np.array(value).astype(dtype).item(),))


def load_input(index: int, dtype: np.dtype, quant: Quantization | None = None) -> Any:
    """The element of the nest's input ``index``, dequantized if ``quant`` is given."""
    return dequantize_expression(ScalarExpression("load", dtype, (), (index,)), quant)


def load_result(dtype: np.dtype, quant: Quantization | None = None) -> Any:
    """The kernel's result, dequantized if ``quant`` is given."""
    return dequantize_expression(ScalarExpression("result", dtype), quant)


def load_index(dimension: int) -> Any:
    return ScalarExpression("index", np.dtype(np.int32), (), (dimension,))


def look_up(table: Sequence[float], index: ScalarExpression, dtype: np.dtype) -> Any:
    return ScalarExpression("lookup", dtype, (index,), tuple(table))


def get_scalar_quantization(quant: Quantization | None) -> ScalarQuantization | None:
    return ScalarQuantization(quant.scale.item(), quant.zero_point.item()) if quant else None


def dequantize_expression(stored: ScalarExpression, quant: Quantization | None) -> Any:
    parameters = get_scalar_quantization(quant)
    return ScalarExpression("dequantize", _FLOAT32, (stored,), parameters) if parameters else stored


def quantize_expression(value: Any, dtype: np.dtype, quant: Quantization | None) -> Any:
    """Convert a real ``value`` to the stored type ``dtype``."""
    parameters = get_scalar_quantization(quant)
    if parameters is None:
        return value.astype(dtype)
    if quant and quant.limits:
        low, high = quant.dequantize(np.array(quant.limits)).tolist()
        value = np.minimum(np.maximum(value, low), high)
    is_round_trip = value.name == "dequantize" and value.parameters == parameters
    if is_round_trip and value.operands[0].dtype == dtype:
        return value.operands[0]
    return ScalarExpression("quantize", dtype, (value.astype(_FLOAT32),), parameters)


def linearize_epilogue(
    value: ScalarExpression | Mapping[str, ScalarExpression], dtype: np.dtype
) -> tuple[ScalarOperation, ...]:
    """List the operations that store ``value``, or a value for each field, in a ``dtype`` output.

    Common subexpressions are listed once.
    """
    operations: dict[ScalarOperation, int] = {}
    indices: dict[int, int] = {}

    def visit_node(node: ScalarExpression) -> int:
        if id(node) not in indices:
            operands = tuple(map(visit_node, node.operands))
            operation = ScalarOperation(
                node.name, node.dtype, operands, node.parameters, node.field
            )
            indices[id(node)] = operations.setdefault(operation, len(operations))
        return indices[id(node)]

    if isinstance(value, ScalarExpression) and not dtype.names:
        fields = {"": value.astype(dtype)}
    else:
        fields = {name: value[name].astype(dtype[name]) for name in dtype.names or ()}
    stores = [
        ScalarOperation("store", node.dtype, (visit_node(node),), (), name)
        for name, node in fields.items()
    ]
    return (*operations, *stores)
