"""Translate convolutions, matrix products, pooling and resizing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dspsim.frontend.tflite import schema
from dspsim.frontend.tflite.context import OperatorContext, TranslationFunction
from dspsim.frontend.tflite.model import TfliteQuantization
from dspsim.frontend.tflite.translator import AxisOrder, get_native_order
from dspsim.ops.base import UnsupportedNodeError


def _get_spatial_options(context: OperatorContext, prefix: str, rank: int) -> tuple[int, ...]:
    values = tuple(context.options.get(f"{prefix}_{axis}", 1) for axis in "dhw"[-rank:])
    if min(values) < 1:
        raise UnsupportedNodeError(f"{prefix} {list(values)} must be positive")
    return values


def _compute_window(
    context: OperatorContext, input_sizes: Sequence[int], kernel_shape: Sequence[int]
) -> dict[str, Any]:
    """Return ONNX's window attributes. SAME puts an odd padding element at the end."""
    strides, dilations = (
        _get_spatial_options(context, prefix, len(kernel_shape))
        for prefix in ("stride", "dilation")
    )
    if (padding := context.options["padding"]) not in (schema.PADDING_SAME, schema.PADDING_VALID):
        raise UnsupportedNodeError(f"padding {padding} is neither SAME nor VALID")
    totals = [
        max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
        * (padding == schema.PADDING_SAME)
        for size, kernel, stride, dilation in zip(input_sizes, kernel_shape, strides, dilations)
    ]
    pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    attrs = {"kernel_shape": tuple(kernel_shape), "strides": strides, "pads": pads}
    return attrs | {"dilations": dilations} if max(dilations) > 1 else attrs


def _read_bias(context: OperatorContext, input_position: int, position: int) -> list[str]:
    """As in LiteRT, an integer bias has the scale of the accumulator, whatever the file states."""
    if not context.has_input(position):
        return []
    context.get_shape(position, rank=1)
    bias = context.get_input_tensor(position)
    x, weights = (context.get_input_tensor(each).quantization for each in (input_position, 1))
    if not (x and weights and bias.load and bias.dtype.kind == "i"):
        return [context.read_native(position)]
    values = bias.load()
    with np.errstate(all="ignore"):
        scales = x.scales[0] * weights.scales
    if not np.array_equal(values, int32_values := values.astype(np.int32)):
        raise UnsupportedNodeError("its bias exceeds 32 bits")
    quantization = TfliteQuantization(scales, np.zeros(scales.shape, np.int64), 0)
    bias = replace(
        bias, dtype=int32_values.dtype, quantization=quantization, load=lambda: int32_values
    )
    return [context.translator.import_constant(bias, (0,))]


def _translate_conv(weight_order: AxisOrder, context: OperatorContext) -> None:
    """``weight_order`` gives the weights' output channel, input channel and spatial axes."""
    rank = len(weight_order)
    _, *sizes, channel_count = context.get_shape(0, rank)
    _, group_size, *kernel_shape = (context.get_shape(1, rank)[axis] for axis in weight_order)
    x, order = context.read_channels_first()
    operands = [x, context.read_input(1, weight_order), *_read_bias(context, 0, 2)]
    attrs = _compute_window(context, sizes, kernel_shape)
    y = context.add_node("Conv", *operands, group=max(1, channel_count // group_size), **attrs)
    context.write_output(y, order)


def _translate_transpose_conv(context: OperatorContext) -> None:
    """The padding is that of the forward convolution from the requested output shape."""
    output_sizes = context.get_integers(0, 4)[1:3]
    input_sizes, kernel_shape = context.get_shape(2, 4)[1:3], context.get_shape(1, 4)[1:3]
    attrs = _compute_window(context, output_sizes, kernel_shape)
    begins = attrs["pads"][:2]
    ends = [
        (size - 1) * stride + kernel - begin - output_size
        for size, stride, kernel, begin, output_size in zip(
            input_sizes, attrs["strides"], kernel_shape, begins, output_sizes
        )
    ]
    attrs["pads"] = (*begins, *(max(0, end) for end in ends))
    attrs["output_padding"] = tuple(max(0, -end) for end in ends)
    x, order = context.read_channels_first(2)
    operands = [x, context.read_input(1, (3, 0, 1, 2)), *_read_bias(context, 2, 3)]
    context.write_output(context.add_node("ConvTranspose", *operands, **attrs), order)


def _translate_fully_connected(context: OperatorContext) -> None:
    if context.options["weights_format"]:
        raise UnsupportedNodeError("shuffled weights are not supported")
    shape, (output_count, input_count) = context.get_shape(), context.get_shape(1, 2)
    x = context.add_reshape(context.read_native(), (math.prod(shape) // input_count, input_count))
    y = context.add_node("Gemm", x, context.read_native(1), *_read_bias(context, 0, 2), transB=1)
    if not context.options["keep_num_dims"] or len(shape) == 2:
        context.write_output(y)
    else:
        context.write_output(y, shape=(*shape[:-1], output_count))


def _translate_batch_matmul(context: OperatorContext) -> None:
    operands = []
    for position, option in enumerate(("adj_x", "adj_y")):
        order = get_native_order(max(2, len(context.get_shape(position))))
        swapped = (*order[:-2], order[-1], order[-2])
        operands.append(context.read_input(position, swapped if context.options[option] else order))
    context.write_output(context.add_node("MatMul", *operands))


def _translate_pool(op: str, context: OperatorContext) -> None:
    x, order = context.read_channels_first(rank=4)
    kernel_shape = _get_spatial_options(context, "filter", 2)
    attrs = _compute_window(context, context.get_shape()[1:3], kernel_shape)
    context.write_output(context.add_node(op, x, **attrs), order)


def _translate_resize(mode: str, context: OperatorContext) -> None:
    align_corners, half_pixel = (
        context.options[k] for k in ("align_corners", "half_pixel_centers")
    )
    if align_corners and half_pixel:
        raise UnsupportedNodeError("align_corners and half_pixel_centers exclude each other")
    x, order = context.read_channels_first(rank=4)
    batch, _, _, channel_count = context.get_shape()
    sizes = np.array((batch, channel_count, *context.get_integers(1, 2)), np.int64)
    transform = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    attrs = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attrs["nearest_mode"] = "floor" if transform == "asymmetric" else "round_prefer_ceil"
    context.write_output(context.add_node("Resize", x, "", "", sizes, **attrs), order)


TRANSLATIONS: Mapping[str, TranslationFunction] = {
    "CONV_2D": partial(_translate_conv, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_translate_conv, (3, 0, 1, 2)),
    "CONV_3D": partial(_translate_conv, (4, 3, 0, 1, 2)),
    "TRANSPOSE_CONV": _translate_transpose_conv,
    "FULLY_CONNECTED": _translate_fully_connected,
    "BATCH_MATMUL": _translate_batch_matmul,
    "AVERAGE_POOL_2D": partial(_translate_pool, "AveragePool"),
    "MAX_POOL_2D": partial(_translate_pool, "MaxPool"),
    "RESIZE_BILINEAR": partial(_translate_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_translate_resize, "nearest"),
}
