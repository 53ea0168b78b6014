"""The layer types of a layer list. A function's keyword arguments are that layer's keys."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from dspsim.frontend.builder import ACTIVATIONS, BIAS_DEVIATION, GraphBuilder, Sizes
from dspsim.ir.graph import Shape
from dspsim.ops.base import UnsupportedNodeError


class LayerContext(NamedTuple):
    """The builder, name and inputs of the layer that is being built."""

    builder: GraphBuilder
    name: str
    sources: tuple[str, ...]
    gain: float
    """Scales the weights, to compensate for a following activation."""

    @property
    def x(self) -> str:
        if len(self.sources) != 1:
            raise UnsupportedNodeError(
                f"takes one input, but 'from' names {len(self.sources)}; add or concat them"
            )
        return self.sources[0]

    @property
    def name_and_input(self) -> tuple[str, str]:
        return self.name, self.x


def _build_conv(
    context: LayerContext,
    *,
    channels: int,
    kernel: Sizes,
    stride: Sizes = 1,
    pad: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    bias: bool = True,
) -> str:
    return context.builder.add_conv(
        *context.name_and_input, channels, kernel, stride, pad,
        groups=groups, dilation=dilation, bias=bias, act=None, gain=context.gain,
    )  # fmt: skip


def _build_depthwise(
    context: LayerContext,
    *,
    kernel: Sizes,
    channels: int | None = None,
    stride: Sizes = 1,
    pad: Sizes | str = 0,
    dilation: Sizes = 1,
    bias: bool = True,
) -> str:
    groups = context.builder.get_channel_count(context.x)
    return _build_conv(
        context, channels=channels or groups, kernel=kernel, stride=stride, pad=pad,
        dilation=dilation, groups=groups, bias=bias,
    )  # fmt: skip


def _build_deconv(
    context: LayerContext,
    *,
    channels: int,
    kernel: Sizes,
    stride: Sizes = 1,
    pad: Sizes | str = 0,
    bias: bool = True,
) -> str:
    builder = context.builder
    window = context.builder.make_window_attributes(context.x, kernel, stride, pad)
    input_channels, kernel_shape = builder.get_channel_count(context.x), window["kernel_shape"]
    fan_in = input_channels * max(1, math.prod(kernel_shape) / math.prod(window["strides"]))
    operands = [
        builder.add_weight(
            f"{context.name}.weight",
            (input_channels, channels, *kernel_shape),
            context.gain / fan_in**0.5,
        )
    ]
    if bias:
        operands.append(builder.add_weight(f"{context.name}.bias", (channels,), BIAS_DEVIATION))
    return builder.add_node("ConvTranspose", *context.name_and_input, *operands, **window)


def _build_dense(context: LayerContext, *, channels: int, bias: bool = True) -> str:
    return context.builder.add_dense(
        *context.name_and_input, channels, bias=bias, gain=context.gain
    )


def _build_light(
    context: LayerContext,
    *,
    l: int | None = None,  # noqa: E741
    j: int | None = None,
    p: int | None = None,
    stride: Sizes = 1,
) -> str:
    width = context.builder.get_channel_count(context.x)
    if p not in (None, width):
        raise UnsupportedNodeError(
            f"P must be {width}, its input's channels, not {p}; correct it or omit it"
        )
    if l is None and j is None:
        raise UnsupportedNodeError(
            "needs 'L', its number of 3x3 kernels, or 'J', that of its 1x1 kernels"
        )
    wide = l or (width - (j or 0)) // 3
    return context.builder.add_light_block(
        *context.name_and_input, j or width - 3 * wide, wide, stride
    )


def _build_pool(
    op: str,
    context: LayerContext,
    *,
    kernel: Sizes,
    stride: Sizes | None = None,
    pad: Sizes | str = 0,
    ceil: bool = False,
) -> str:
    return context.builder.add_pool(
        *context.name_and_input, kernel, stride, pad, op=op, ceil_mode=int(ceil)
    )


def _build_unary(op: str, context: LayerContext) -> str:
    return context.builder.add_node(op, *context.name_and_input)


def _build_activation(act: str, context: LayerContext) -> str:
    return context.builder.add_activation(*context.name_and_input, act)


def _build_leaky_relu(context: LayerContext, *, alpha: float = 0.01) -> str:
    return context.builder.add_node("LeakyRelu", *context.name_and_input, alpha=alpha)


def _build_batch_norm(context: LayerContext) -> str:
    shape = (context.builder.get_channel_count(context.x),)
    means = {"weight": 1, "bias": 0, "mean": 0, "variance": 1}
    values = [
        context.builder.add_weight(f"{context.name}.{k}", shape, BIAS_DEVIATION, m)
        for k, m in means.items()
    ]
    return context.builder.add_node("BatchNormalization", *context.name_and_input, *values)


def _build_lrn(context: LayerContext, *, kernel: int = 5) -> str:
    if not isinstance(kernel, int):
        raise UnsupportedNodeError(f"'kernel' must be one number of channels, not {kernel}")
    return context.builder.add_node("LRN", *context.name_and_input, size=kernel)


def _require_multiple_inputs(context: LayerContext) -> tuple[str, ...]:
    if len(context.sources) < 2:
        raise UnsupportedNodeError(
            "needs two inputs or more; name them, as in from: [conv1, conv3]"
        )
    return context.sources


def _build_add(context: LayerContext) -> str:
    return context.builder.add_sum(context.name, *_require_multiple_inputs(context))


def _build_mul(context: LayerContext) -> str:
    if len(_require_multiple_inputs(context)) > 2:
        raise UnsupportedNodeError("takes two inputs; use a layer for each product")
    return context.builder.add_node("Mul", context.name, *context.sources)


def _build_concat(context: LayerContext, *, axis: int = 1) -> str:
    return context.builder.add_node(
        "Concat", context.name, *_require_multiple_inputs(context), axis=axis
    )


def _build_softmax(context: LayerContext, *, axis: int = 1) -> str:
    return context.builder.add_node("Softmax", *context.name_and_input, axis=axis)


def _build_reshape(context: LayerContext, *, shape: Shape) -> str:
    target = context.builder.add_constant(f"{context.name}.shape", np.array(shape, np.int64))
    return context.builder.add_node("Reshape", *context.name_and_input, target)


def _build_upsample(context: LayerContext, *, scale: Sizes = 2, mode: str = "nearest") -> str:
    if mode not in ("nearest", "linear", "bilinear"):
        raise UnsupportedNodeError(f"'mode' must be nearest or linear, not '{mode}'")
    factors = np.array([1, 1, *context.builder.broadcast_sizes(context.x, scale)], np.float32)
    scales = context.builder.add_constant(f"{context.name}.scales", factors)
    return context.builder.add_node(
        "Resize", *context.name_and_input, "", scales, mode=mode.removeprefix("bi")
    )


def _build_input(context: LayerContext, *, shape: Shape | None = None) -> str:
    """Inputs are declared before any layer is built."""
    return context.name


LAYER_BUILDERS: Mapping[str, Callable[..., str]] = {
    "input": _build_input,
    "conv": _build_conv,
    "depthwise": _build_depthwise,
    "deconv": _build_deconv,
    "dense": _build_dense,
    "light": _build_light,
    "maxpool": partial(_build_pool, "MaxPool"),
    "avgpool": partial(_build_pool, "AveragePool"),
    "globalavgpool": partial(_build_unary, "GlobalAveragePool"),
    "globalmaxpool": partial(_build_unary, "GlobalMaxPool"),
    **{act: partial(_build_activation, act) for act in ACTIVATIONS},
    "leakyrelu": _build_leaky_relu,
    "batchnorm": _build_batch_norm,
    "lrn": _build_lrn,
    "add": _build_add,
    "mul": _build_mul,
    "concat": _build_concat,
    "flatten": partial(_build_unary, "Flatten"),
    "reshape": _build_reshape,
    "upsample": _build_upsample,
    "softmax": _build_softmax,
    "dropout": partial(_build_unary, "Identity"),
}
