"""Activations, arithmetic, comparisons and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Tensor
from dspsim.ops.base import ElementwiseFunction, NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.costs import DIVISION, EXPONENTIAL, SIGMOID
from dspsim.ops.elementwise import make_elementwise_operator
from dspsim.ops.expression import ScalarExpression
from dspsim.ops.numbers import ELEMENT_TYPES


def _make_operator(
    function: Callable[..., Any],
    operation_count: float = 1,
    inputs: int = 1,
    dtype: Callable[[NodeContext], np.dtype] | None = None,
    **defaults: Any,
) -> Operator:
    """``function`` takes the inputs, and then by name the attributes that have ``defaults``."""

    def get_function(context: NodeContext) -> ElementwiseFunction:
        attrs = {name: context.get_attribute(name, default) for name, default in defaults.items()}
        operands = tuple(context.get_input(index).name for index in range(inputs))
        if dtype is None and context.get_input(0).dtype == bool:
            raise UnsupportedNodeError("its input is bool, but must be numeric; insert a Cast")
        return ElementwiseFunction(functools.partial(function, **attrs), operands, operation_count)

    return make_elementwise_operator(get_function, dtype)


def _make_predicate(function: Callable[..., Any], inputs: int = 2) -> Operator:
    return _make_operator(function, 1, inputs, lambda context: np.dtype(bool))


def _make_variadic(ufunc: np.ufunc, is_mean: bool = False) -> Operator:
    def combine_values(*values: Array) -> Array:
        total: Array = functools.reduce(ufunc, values)
        return total / len(values) if is_mean else total

    def get_function(context: NodeContext) -> ElementwiseFunction:
        operands = tuple(
            context.get_input(index).name for index in range(len(context.node.inputs) or 1)
        )
        return ElementwiseFunction(combine_values, operands, max(1, len(operands) - 1 + is_mean))

    return make_elementwise_operator(get_function)


def _compute_sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _compute_hard_sigmoid(x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _compute_softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _compute_elu(x: Array, alpha: float, gamma: float = 1.0) -> Any:
    return gamma * (np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))


def _compute_leaky_relu(x: Array, alpha: Any) -> Any:
    return np.where(x < 0, x * alpha, x)


def _compute_erf(x: Array | ScalarExpression) -> Any:
    if isinstance(x, ScalarExpression):
        return (
            ScalarExpression("erf", x.dtype, (x,))
            if x.dtype.kind == "f"
            else _compute_erf(x.astype(float))
        )
    from scipy.special import erf

    return erf(x).astype(x.dtype, copy=False)


def _compute_gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + _compute_erf(x / math.sqrt(2)))


def _detect_infinity(x: Array, detect_negative: int, detect_positive: int) -> Any:
    is_negative = np.logical_and(np.equal(x, -math.inf), bool(detect_negative))
    return np.logical_or(is_negative, np.logical_and(np.equal(x, math.inf), bool(detect_positive)))


def _divide_values(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _is_constant_scalar(tensor: Tensor) -> bool:
    return tensor.load is not None and not tensor.missing and not tensor.shape


def _get_power_function(context: NodeContext) -> ElementwiseFunction:
    def compute_power(a: Array, b: Array) -> Array:
        values: Array = np.power(a, b.astype(a.dtype if a.dtype.kind == "f" else np.float64))
        return values.astype(a.dtype, copy=False)

    base, exponent = context.get_input(0), context.get_input(1)
    if _is_constant_scalar(exponent) and context.get_argument("exponent", 1) == 2:
        return ElementwiseFunction(np.square, (base.name,))
    return ElementwiseFunction(compute_power, (base.name, exponent.name), 2 * EXPONENTIAL + 1)


def _get_relu_function(context: NodeContext) -> ElementwiseFunction:
    return ElementwiseFunction(lambda x: np.maximum(x, 0), (context.get_input(0).name,))


def _get_clip_function(context: NodeContext) -> ElementwiseFunction:
    """Constant bounds are part of the code; others are operands."""
    operands, bounds = [context.get_input(0).name], []
    for index, (name, ufunc) in enumerate((("min", np.maximum), ("max", np.minimum)), 1):
        tensor = context.get_optional_input(index)
        if tensor and not _is_constant_scalar(tensor):
            operands.append(tensor.name)
            bounds.append((ufunc, None))
        elif (bound := context.get_argument(name, index)) is not None:
            bounds.append((ufunc, bound))

    def clip_values(x: Array, *runtime_bounds: Array) -> Array:
        remaining_bounds = iter(runtime_bounds)
        for ufunc, bound in bounds:
            x = ufunc(x, next(remaining_bounds) if bound is None else bound)
        return x

    return ElementwiseFunction(clip_values, tuple(operands), max(1, len(bounds)))


def _get_cast_dtype(context: NodeContext) -> np.dtype:
    if (element_type := context.get_attribute("to")) not in ELEMENT_TYPES:
        raise UnsupportedNodeError(
            f"type {element_type} is not a float of 16 to 64 bits, an integer or bool"
        )
    return ELEMENT_TYPES[element_type]


def _get_cast_function(context: NodeContext) -> ElementwiseFunction:
    dtype = _get_cast_dtype(context)
    return ElementwiseFunction(lambda x: x.astype(dtype), (context.get_input(0).name,))


OPERATORS = {
    "Relu": make_elementwise_operator(_get_relu_function),
    "LeakyRelu": _make_operator(_compute_leaky_relu, 2, alpha=0.01),
    "PRelu": _make_operator(_compute_leaky_relu, 2, inputs=2),
    "ThresholdedRelu": _make_operator(lambda x, alpha: np.where(x > alpha, x, 0), 2, alpha=1.0),
    "Clip": make_elementwise_operator(_get_clip_function),
    "Sigmoid": _make_operator(_compute_sigmoid, SIGMOID),
    "HardSigmoid": _make_operator(_compute_hard_sigmoid, 3, alpha=0.2, beta=0.5),
    "Swish": _make_operator(
        lambda x, alpha: x * _compute_sigmoid(alpha * x), SIGMOID + 1, alpha=1.0
    ),
    "HardSwish": _make_operator(lambda x: x * _compute_hard_sigmoid(x), 4),
    "Tanh": _make_operator(np.tanh, SIGMOID),
    "Erf": _make_operator(_compute_erf, SIGMOID),
    "Gelu": _make_operator(_compute_gelu, SIGMOID + 3, approximate="none"),
    "Elu": _make_operator(_compute_elu, EXPONENTIAL + 3, alpha=1.0),
    "Selu": _make_operator(
        _compute_elu, EXPONENTIAL + 4, alpha=1.6732632423543772, gamma=1.0507009873554805
    ),
    "Celu": _make_operator(
        lambda x, alpha: _compute_elu(x / alpha, 1.0, alpha), EXPONENTIAL + 4, alpha=1.0
    ),
    "Softplus": _make_operator(_compute_softplus, 2 * EXPONENTIAL + 1),
    "Softsign": _make_operator(lambda x: x / (1 + np.abs(x)), DIVISION + 2),
    "Mish": _make_operator(lambda x: x * np.tanh(_compute_softplus(x)), SIGMOID + 3),
    "Exp": _make_operator(np.exp, EXPONENTIAL),
    "Log": _make_operator(np.log, EXPONENTIAL),
    "Sin": _make_operator(np.sin, EXPONENTIAL),
    "Cos": _make_operator(np.cos, EXPONENTIAL),
    "Expm1": _make_operator(np.expm1, EXPONENTIAL),
    "Log1p": _make_operator(np.log1p, EXPONENTIAL),
    "Tan": _make_operator(lambda x: np.sin(x) / np.cos(x), 2 * EXPONENTIAL + DIVISION),
    "Sinh": _make_operator(lambda x: (np.expm1(x) - np.expm1(-x)) * 0.5, 2 * EXPONENTIAL + 2),
    "Cosh": _make_operator(lambda x: (np.exp(x) + np.exp(-x)) * 0.5, 2 * EXPONENTIAL + 2),
    "Sqrt": _make_operator(np.sqrt, DIVISION),
    "Reciprocal": _make_operator(np.reciprocal, DIVISION),
    "Neg": _make_operator(np.negative),
    "Abs": _make_operator(np.abs),
    "Sign": _make_operator(np.sign),
    "Floor": _make_operator(np.floor),
    "Ceil": _make_operator(np.ceil),
    "Round": _make_operator(np.rint),
    "Add": _make_operator(np.add, inputs=2),
    "Sub": _make_operator(np.subtract, inputs=2),
    "Mul": _make_operator(np.multiply, inputs=2),
    "Div": _make_operator(_divide_values, DIVISION, 2),
    "Mod": _make_operator(
        lambda a, b, fmod: (np.fmod if fmod else np.mod)(a, b), DIVISION + 2, 2, fmod=0
    ),
    "Pow": make_elementwise_operator(_get_power_function),
    "Sum": _make_variadic(np.add),
    "Mean": _make_variadic(np.add, is_mean=True),
    "Max": _make_variadic(np.maximum),
    "Min": _make_variadic(np.minimum),
    "Equal": _make_predicate(np.equal),
    "Less": _make_predicate(np.less),
    "LessOrEqual": _make_predicate(np.less_equal),
    "Greater": _make_predicate(np.greater),
    "GreaterOrEqual": _make_predicate(np.greater_equal),
    "And": _make_predicate(np.logical_and),
    "Or": _make_predicate(np.logical_or),
    "Xor": _make_predicate(np.logical_xor),
    "Not": _make_predicate(np.logical_not, 1),
    "IsNaN": _make_predicate(np.isnan, 1),
    "IsInf": _make_operator(
        _detect_infinity, 2, 1, lambda context: np.dtype(bool), detect_negative=1, detect_positive=1
    ),
    "Where": _make_operator(np.where, 1, 3, lambda context: context.get_input(1).dtype),
    "Cast": make_elementwise_operator(_get_cast_function, _get_cast_dtype),
}
