"""Softmax and the normalizations: one loop nest computes statistics, another applies them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dspsim.ir.graph import Array, Shape, Tensor
from dspsim.ir.view import View
from dspsim.ops.base import ElementwiseFunction, NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.costs import DIVISION, EXPONENTIAL
from dspsim.ops.elementwise import make_elementwise_operator
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_broadcast_operand
from dspsim.ops.expression import (
    load_input,
    quantize_expression,
)
from dspsim.ops.lrn import lower_lrn, read_lrn_size
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.reduce import EXPONENTIALS, Reduction, build_reduction, get_reduced_shape


def _emit_normalization(
    context: NodeContext,
    emitter: NestEmitter,
    shape: Shape,
    axes: Shape,
    reduction: Reduction,
    function: Callable[..., Any],
    operation_count: float,
    parameters: Sequence[Shape] = (),
) -> View:
    """View the input as ``shape``, reduce ``axes``, and apply ``function(x, statistics, ...)``.

    ``parameters`` are the shapes in which the node's other inputs broadcast against ``shape``.
    Returns the statistics.
    """
    x = context.get_input(0)
    source = emitter.get_view(x.name).split_axes(shape)
    name = f"{context.node.name}/statistics"
    dtype = reduction.result_dtype or reduction.accumulator_dtype
    assert dtype is not None
    statistics = emitter.allocate_temporary(
        name, get_reduced_shape(shape, axes), dtype, source.order
    )
    emit_nest(
        context,
        emitter,
        replace(build_reduction(x, source, axes, statistics, reduction), step="statistics"),
    )
    parameter_tensors = [context.get_input(index + 1) for index in range(len(parameters))]
    views = [
        source,
        statistics,
        *(emitter.get_view(t.name).split_axes(s) for t, s in zip(parameter_tensors, parameters)),
    ]
    quants = [x.quant, None, *(tensor.quant for tensor in parameter_tensors)]
    dtypes = [view.storage.dtype for view in views]
    apply = NestBuilder(
        emitter.get_output_view(context.result.name, emitter.get_view(x.name).order),
        [make_broadcast_operand(view.broadcast(shape)) for view in views],
        function(*map(load_input, range(len(views)), dtypes, quants)),
        lambda view: view.split_axes(shape),
        operations_per_iteration=operation_count,
        epilogue_nodes=context.node.fused,
        step="apply",
    )
    emit_nest(context, emitter, apply)
    return statistics


def _get_softmax_axes(context: NodeContext) -> Shape:
    if context.node.opset >= 13:
        return (context.get_axis(-1),)
    return tuple(range(context.get_axis(1), len(context.get_input(0).shape)))


def _lower_softmax(context: NodeContext, emitter: NestEmitter) -> None:
    def compute_softmax(x: Array, accumulator: Array) -> Array:
        x = x - accumulator["peak"]
        values: Array = (
            x - np.log(accumulator["total"]) if is_logarithmic else np.exp(x) / accumulator["total"]
        )
        return values

    is_logarithmic, shape = context.node.op == "LogSoftmax", context.get_input(0).shape
    operation_count = 2 if is_logarithmic else EXPONENTIAL + 2
    _emit_normalization(
        context,
        emitter,
        shape,
        _get_softmax_axes(context),
        EXPONENTIALS,
        compute_softmax,
        operation_count,
    )


_MOMENTS = np.dtype([("values", "f8"), ("squares", "f8")])
_STATISTICS = np.dtype([("mean", "f4"), ("factor", "f4")])


def _get_group_geometry(context: NodeContext) -> tuple[Shape, Shape, list[Shape]]:
    """The input's shape with a group axis, the axes of one group, and the parameters' shapes."""
    op, shape = context.node.op, context.get_input(0).shape
    parameter_shapes = [
        context.get_input(1).shape,
        *([bias.shape] if (bias := context.get_optional_input(2)) else []),
    ]
    if op == "LayerNormalization":
        for parameter_shape in parameter_shapes:
            if len(parameter_shape) > len(shape) or any(
                n not in (1, m) for n, m in zip(parameter_shape[::-1], shape[::-1])
            ):
                raise UnsupportedNodeError(
                    f"its scale or bias {parameter_shape} does not broadcast to its input {shape}"
                )
        return shape, tuple(range(context.get_axis(-1), len(shape))), parameter_shapes
    if len(shape) < 2:
        raise UnsupportedNodeError(f"needs batch and channels, but its input is {shape}")
    batch, channels, *spatial_shape = shape
    ones, groups = (1,) * len(spatial_shape), context.get_attribute("num_groups", channels)
    if groups < 1 or channels % groups:
        raise UnsupportedNodeError(f"{groups} groups must divide its {channels} channels")
    if any(parameter_shape not in ((channels,), (groups,)) for parameter_shape in parameter_shapes):
        raise UnsupportedNodeError(
            f"its scale and bias {parameter_shapes} must match its {channels} channels"
        )
    if groups == channels:
        return shape, tuple(range(2, len(shape))), [(channels, *ones) for _ in parameter_shapes]
    grouped_shape = (batch, groups, channels // groups, *spatial_shape)
    return (
        grouped_shape,
        tuple(range(2, len(grouped_shape))),
        [(groups, n // groups, *ones) for (n,) in parameter_shapes],
    )


def _lower_standardization(context: NodeContext, emitter: NestEmitter) -> None:
    shape, axes, parameters = _get_group_geometry(context)

    def compute_statistics(accumulator: Array, count: int) -> dict[str, Array]:
        mean = accumulator["values"] / count
        variance = np.maximum(accumulator["squares"] / count - mean * mean, 0)
        return {
            "mean": mean,
            "factor": 1 / np.sqrt(variance + context.get_attribute("epsilon", 1e-5)),
        }

    def standardize_values(
        x: Array, statistics: Array, scale: Array, bias: Array | float = 0.0
    ) -> Array:
        values: Array = (x - statistics["mean"]) * statistics["factor"] * scale + bias
        return values

    reduction = Reduction("moments", compute_statistics, 2, DIVISION + 4, _MOMENTS, _STATISTICS)
    statistics = _emit_normalization(
        context, emitter, shape, axes, reduction, standardize_values, 3, parameters
    )
    for index, field in enumerate(("mean", "factor"), 1):
        if output := context.get_output(index):
            _emit_statistic_output(context, emitter, statistics, field, output)


def _emit_statistic_output(
    context: NodeContext, emitter: NestEmitter, statistics: View, field: str, output: Tensor
) -> None:
    value = quantize_expression(load_input(0, _STATISTICS)[field], output.dtype, output.quant)
    emit_nest(
        context,
        emitter,
        NestBuilder(
            emitter.get_output_view(output.name),
            [make_broadcast_operand(statistics)],
            value,
            step=field,
        ),
    )


def _infer_standardization_shapes(context: NodeContext) -> list[Shape]:
    context.require_real_input()
    shape, axes, _ = _get_group_geometry(context)
    optional_count = 2 if context.node.op == "LayerNormalization" else 0
    return [context.get_input(0).shape, *[get_reduced_shape(shape, axes)] * optional_count]


def _get_batch_norm_function(context: NodeContext) -> ElementwiseFunction:
    shape, epsilon = context.get_input(0).shape, context.get_attribute("epsilon", 1e-5)
    if context.get_attribute("training_mode"):
        raise UnsupportedNodeError("it is in training mode; export the model for inference")
    parameters = [context.get_input(index) for index in range(1, 5)]
    expected = (shape[1:2] if context.get_attribute("spatial", 1) else shape[1:]) or (1,)
    if any(parameter.shape != expected for parameter in parameters):
        raise UnsupportedNodeError(
            f"its scale, bias, mean and variance must each have the shape {expected}"
        )

    def normalize_values(
        x: Array, scale: Array, bias: Array, mean: Array, variance: Array
    ) -> Array:
        values: Array = (x - mean) * (scale / np.sqrt(variance + epsilon)) + bias
        return values

    parameter_shape = (*expected, *(1,) * (len(shape) - 1 - len(expected)))
    return ElementwiseFunction(
        normalize_values, context.node.inputs, 2, {p.name: parameter_shape for p in parameters}
    )


def _make_operator(
    check: Callable[[NodeContext], object], lower: Callable[[NodeContext, NestEmitter], None]
) -> Operator:
    def infer_shapes(context: NodeContext) -> list[Shape]:
        context.require_real_input()
        check(context)
        return [context.get_input(0).shape]

    return Operator(infer_shapes, lower, supports_epilogue=True)


OPERATORS = {
    "BatchNormalization": make_elementwise_operator(_get_batch_norm_function),
    "LRN": _make_operator(read_lrn_size, lower_lrn),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _make_operator(_get_softmax_axes, _lower_softmax)),
    **dict.fromkeys(
        ("InstanceNormalization", "GroupNormalization", "LayerNormalization"),
        Operator(_infer_standardization_shapes, _lower_standardization, supports_epilogue=True),
    ),
}
