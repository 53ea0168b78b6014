"""Reductions along whole axes. A tile may hold any part of those axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Shape, Tensor
from dspsim.ir.kernel_spec import ReduceParameters, ReductionName
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.costs import DIVISION, EXPONENTIAL
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_aligned_operand
from dspsim.ops.expression import get_scalar_quantization, load_result
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.numbers import get_real_dtype


class Reduction(NamedTuple):
    name: ReductionName
    finish: Callable[[Any, int], Any] = lambda accumulator, count: accumulator
    """The final value, given the accumulator's ``ScalarExpression`` and the reduction's length."""
    operations_per_value: float = 1
    finish_operations: float = 0
    """Operations of ``finish``."""
    accumulator_dtype: np.dtype | None = None
    """The type of the partial results, if not that of the values."""
    result_dtype: np.dtype | None = None
    """The type of the final statistics, if not ``accumulator_dtype``."""
    selects_last_index: bool = False


EXPONENTIALS = Reduction(
    "sum_exponentials",
    operations_per_value=EXPONENTIAL + 3,
    accumulator_dtype=np.dtype([("peak", "f4"), ("total", "f4")]),
)
MEAN = Reduction("sum", lambda accumulator, count: accumulator / count, finish_operations=1)
MAXIMUM = Reduction("maximum")


def get_reduced_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def build_reduction(
    x: Tensor, source: View, axes: Shape, target: View, reduction: Reduction
) -> NestBuilder:
    """Build the nest that reduces ``source``, a view of ``x``, along ``axes``."""
    source = source.split_axes(source.shape or (1,))
    count = math.prod(source.shape[axis] for axis in axes)
    dtype = (
        get_real_dtype(x) if reduction.accumulator_dtype is None else reduction.accumulator_dtype
    )
    quantization, accumulator = get_scalar_quantization(x.quant), load_result(dtype)
    if quantization and reduction.name == "sum":
        # Sums of the centered integers are exact, so the scale is applied last.
        accumulator = accumulator * quantization.scale
        quantization = quantization._replace(scale=1.0)
    return NestBuilder(
        target,
        [make_aligned_operand(source)],
        reduction.finish(accumulator, count),
        lambda view: view.split_axes(get_reduced_shape(source.shape, axes)),
        {axis: source.shape[axis] for axis in source.order if axis in axes},
        dtype,
        "pool",
        reduction.operations_per_value,
        reduction.finish_operations,
        order=source.order,
        kernel_name="reduce",
        parameters=ReduceParameters(
            reduction.name, len(axes), quantization, reduction.selects_last_index
        ),
    )


def _lower_reduction(
    context: NodeContext, emitter: NestEmitter, axes: Shape, reduction: Reduction
) -> None:
    """Reduce the first input to the node's result."""
    x, y = context.get_input(0), context.result
    source = emitter.get_view(x.name)
    output_axes = [a for a in range(len(x.shape)) if a not in axes or len(y.shape) == len(x.shape)]
    target = emitter.get_output_view(
        y.name, [output_axes.index(a) for a in source.order if a in output_axes]
    )
    emit_nest(
        context,
        emitter,
        replace(
            build_reduction(x, source, axes, target, reduction), epilogue_nodes=context.node.fused
        ),
    )


def _make_operator(
    axes: Callable[[NodeContext], Shape], reduction: Callable[[NodeContext], Reduction]
) -> Operator:
    def infer_shapes(context: NodeContext) -> list[Shape]:
        x, reduced_axes = context.get_input(0), axes(context)
        if reduction(context).name == "sum_exponentials":
            context.require_real_input()
        if context.get_attribute("keepdims", 1):
            return [get_reduced_shape(x.shape, reduced_axes)]
        return [tuple(size for axis, size in enumerate(x.shape) if axis not in reduced_axes)]

    return Operator(
        infer_shapes,
        lambda context, emitter: _lower_reduction(
            context, emitter, axes(context), reduction(context)
        ),
        supports_epilogue=True,
    )


def _read_listed_axes(context: NodeContext) -> Shape:
    default_axes = (
        ()
        if context.get_attribute("noop_with_empty_axes")
        else range(len(context.get_input(0).shape))
    )
    return context.normalize_axes(context.get_integer_argument("axes", 1) or default_axes)


def _get_spatial_axes(context: NodeContext) -> Shape:
    shape = context.get_input(0).shape
    if len(shape) < 3:
        raise UnsupportedNodeError(
            f"needs batch, channels and at least 1 more axis, but its input is {shape}"
        )
    return tuple(range(2, len(shape)))


def _make_arg_reduction(context: NodeContext) -> Reduction:
    """ArgMax or ArgMin."""
    dtype = np.dtype([("value", get_real_dtype(context.get_input(0))), ("index", "i4")], align=True)
    return Reduction(
        "argmax" if context.node.op == "ArgMax" else "argmin",
        lambda accumulator, count: accumulator["index"],
        2,
        accumulator_dtype=dtype,
        selects_last_index=bool(context.get_attribute("select_last_index")),
    )


_REDUCTIONS = {
    "Sum": Reduction("sum"),
    "Mean": MEAN,
    "Max": MAXIMUM,
    "Min": Reduction("minimum"),
    "Prod": Reduction("product"),
    "SumSquare": Reduction("sum_squares", operations_per_value=2),
    "L1": Reduction("sum_absolute", operations_per_value=2),
    "L2": Reduction("sum_squares", lambda accumulator, count: np.sqrt(accumulator), 2, DIVISION),
    "LogSum": Reduction(
        "sum", lambda accumulator, count: np.log(accumulator), finish_operations=EXPONENTIAL
    ),
    "LogSumExp": EXPONENTIALS._replace(
        finish=lambda accumulator, count: accumulator["peak"] + np.log(accumulator["total"]),
        finish_operations=EXPONENTIAL + 1,
    ),
}
_ARG_OPERATOR = replace(
    _make_operator(lambda context: (context.get_axis(0),), _make_arg_reduction),
    infer_dtype=lambda context: np.dtype(np.int64),
)

OPERATORS = {
    **dict.fromkeys(
        (f"Reduce{name}" for name in _REDUCTIONS),
        _make_operator(
            _read_listed_axes, lambda context: _REDUCTIONS[context.node.op.removeprefix("Reduce")]
        ),
    ),
    "GlobalAveragePool": _make_operator(_get_spatial_axes, lambda context: MEAN),
    "GlobalMaxPool": _make_operator(_get_spatial_axes, lambda context: MAXIMUM),
    "ArgMax": _ARG_OPERATOR,
    "ArgMin": _ARG_OPERATOR,
}
