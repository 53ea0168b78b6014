"""Normalizations and pools that are defined by a norm."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.ops.base import UnsupportedNodeError


def add_rms_normalization(
    builder: SubgraphBuilder, x: str, scale: str, axis: int, default_epsilon: float = 1e-5
) -> str:
    """Normalize ``x``, which has the first input's shape, over the axes from ``axis`` on.

    ONNX's function body stores the squares, which costs a pass and loses integer precision.
    """
    shape = builder.context.get_input(0).shape
    axes = range(axis, len(shape))
    epsilon = builder.context.get_attribute("epsilon", default_epsilon)
    total = builder.add_node("ReduceSumSquare", "statistics", x, axes)
    mean = builder.add_node("Mul", "mean", total, 1 / max(1, math.prod(shape[axis:])))
    rms = builder.add_node("Sqrt", "rms", builder.add_node("Add", "epsilon", mean, epsilon))
    return builder.add_node("Mul", "scale", builder.add_node("Div", "normalize", x, rms), scale)


def _expand_rms_normalization(builder: SubgraphBuilder) -> None:
    context = builder.context
    context.require_real_input()
    if builder.is_output_used(1):
        raise UnsupportedNodeError("the training output inv_std_var is not supported")
    x, scale = context.get_input(0).name, context.get_input(1).name
    builder.bind_output(add_rms_normalization(builder, x, scale, context.get_axis(-1)))


def _add_norm(builder: SubgraphBuilder, axes: Sequence[int]) -> str:
    context = builder.context
    context.require_real_input()
    x, order = context.get_input(0).name, context.get_attribute("p", 2)
    if order not in (1, 2):
        raise UnsupportedNodeError(f"p is {order}; expected 1 or 2")
    return builder.add_node(f"ReduceL{int(order)}", "norm", x, axes)


def _expand_lp_normalization(builder: SubgraphBuilder) -> None:
    norm = _add_norm(builder, [builder.context.get_axis(-1)])
    # A zero vector normalizes to zeros.
    divisor = builder.add_node("Max", "divisor", norm, float(np.finfo(np.float32).tiny))
    builder.bind_output(
        builder.add_node("Div", "normalize", builder.context.get_input(0).name, divisor)
    )


def _expand_global_lp_pool(builder: SubgraphBuilder) -> None:
    shape = builder.context.get_input(0).shape
    if len(shape) < 3:
        raise UnsupportedNodeError(f"input shape is {shape}; expected at least 3 axes")
    builder.bind_output(_add_norm(builder, range(2, len(shape))))


EXPANDERS: Mapping[str, Expander] = {
    "RMSNormalization": _expand_rms_normalization,
    # onnxruntime's optimizer writes this one in the standard domain.
    "SimplifiedLayerNormalization": _expand_rms_normalization,
    "LpNormalization": _expand_lp_normalization,
    "GlobalLpPool": _expand_global_lp_pool,
}
