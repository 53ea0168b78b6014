"""Translate operators that reshape, permute, join or pad tensors."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from dspsim.frontend.tflite.context import Operand, OperatorContext, TranslationFunction
from dspsim.frontend.tflite.translator import get_channels_first_order
from dspsim.ops.base import UnsupportedNodeError


def _translate_reshape(context: OperatorContext) -> None:
    has_shape_input = context.has_input(1) and context.translator.is_defined(
        context.get_input_index(1)
    )
    if has_shape_input and len(context.get_shape(1)) == 1:
        shape = context.get_integers(1)
    else:
        shape = context.options["new_shape"]
    context.write_output(context.add_reshape(context.read_native(), () if shape == (0,) else shape))


def _translate_squeeze(context: OperatorContext) -> None:
    shape = context.get_shape()
    axes = {context.normalize_axis(axis, len(shape)) for axis in context.options["squeeze_dims"]}
    output_shape = [
        size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1)
    ]
    context.write_output(context.add_reshape(context.read_native(), output_shape))


def _insert_axis(context: OperatorContext, position: int, axis: int) -> str:
    shape = context.get_shape(position)
    axis = context.normalize_axis(axis, len(shape) + 1)
    return context.add_reshape(context.read_native(position), (*shape[:axis], 1, *shape[axis:]))


def _translate_expand_dims(context: OperatorContext) -> None:
    context.write_output(_insert_axis(context, 0, context.get_integers(1, 1)[0]))


def _translate_pack(context: OperatorContext) -> None:
    axis, count = context.options["axis"], max(1, len(context.operator.inputs))
    operands = [_insert_axis(context, position, axis) for position in range(count)]
    context.write_output(context.add_node("Concat", *operands, axis=axis))


def _translate_concatenation(context: OperatorContext) -> None:
    rank, count = len(context.get_shape()), len(context.operator.inputs)
    operands = [context.read_channels_first(position, rank).name for position in range(count)]
    order = get_channels_first_order(rank)
    axis = order.index(context.normalize_axis(context.options["axis"], rank))
    context.write_output(context.add_node("Concat", *operands, axis=axis), order)


def _translate_transpose(context: OperatorContext) -> None:
    rank = len(context.get_shape())
    perm = tuple(context.normalize_axis(axis, rank) for axis in context.get_integers(1, rank))
    context.write_output(context.add_node("Transpose", context.read_native(), perm=perm))


def _translate_pad(context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    pads = np.array(context.get_integers(1, 2 * len(order))).reshape(-1, 2)[list(order)]
    if pads.min() < 0:
        raise UnsupportedNodeError("its paddings must not be negative")
    operands: list[Operand] = [x, pads.T.ravel()]
    mode = "reflect" if context.operator.op == "MIRROR_PAD" else "constant"
    if context.options.get("is_symmetric"):
        if pads.max() > 1:
            raise UnsupportedNodeError("SYMMETRIC padding by more than 1 is not supported")
        mode = "edge"
    if context.operator.op == "PADV2" and context.has_input(2):
        fill = context.get_input_tensor(2)
        if not fill.load or math.prod(fill.shape) != 1:
            raise UnsupportedNodeError("its fill value must be one constant")
        value = fill.load().reshape(())
        if fill.quantization:
            value = (value - fill.quantization.zero_points[0]) * fill.quantization.scales[0]
        operands.append(np.asarray(value, context.translator.get_tensor(x).dtype))
    context.write_output(context.add_node("Pad", *operands, mode=mode), order)


def _translate_tile(context: OperatorContext) -> None:
    x, order = context.read_channels_first()
    repeats = np.array(context.get_integers(1, len(order)))[list(order)]
    context.write_output(context.add_node("Tile", x, repeats), order)


def _translate_broadcast(value_position: int, context: OperatorContext) -> None:
    shape = np.array(context.get_integers(1 - value_position))
    context.write_output(context.add_node("Expand", context.read_native(value_position), shape))


def _translate_shape(context: OperatorContext) -> None:
    shape = np.array(context.get_shape()).astype(context.get_output_tensor().dtype)
    context.write_output(context.translator.add_constant(f"{context.name}/shape", shape))


def _translate_blocks(op: str, context: OperatorContext) -> None:
    x, order = context.read_channels_first(rank=4)
    context.write_output(context.add_node(op, x, blocksize=context.options["block_size"]), order)


def _get_block_arguments(context: OperatorContext) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the block shape, and the begin and end of each spatial axis's padding or crop."""
    block = context.get_integers(1, len(context.get_shape()) - 2)
    margins = context.get_integers(2, 2 * len(block))
    if min(block) < 1 or min(margins) < 0:
        raise UnsupportedNodeError(f"block {list(block)} or margins {list(margins)} are invalid")
    return block, margins


def _translate_space_to_batch(context: OperatorContext) -> None:
    block, pads = _get_block_arguments(context)
    (batch, *sizes, channel_count), rank = context.get_shape(), len(block)
    x, order = context.read_channels_first()
    x = context.add_node("Pad", x, np.array((0, 0, *pads[::2], 0, 0, *pads[1::2])))
    x = context.add_node("Transpose", x, perm=tuple(map(order.index, range(rank + 2))))
    counts = [(n + a + b) // step for n, a, b, step in zip(sizes, pads[::2], pads[1::2], block)]
    x = context.add_reshape(x, (batch, *(n for p in zip(counts, block) for n in p), channel_count))
    perm = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    x = context.add_node("Transpose", x, perm=perm)
    context.write_output(context.add_reshape(x, (batch * math.prod(block), *counts, channel_count)))


def _translate_batch_to_space(context: OperatorContext) -> None:
    block, crops = _get_block_arguments(context)
    (batch, *sizes, channel_count), rank = context.get_shape(), len(block)
    batch //= math.prod(block)
    x = context.add_reshape(context.read_native(), (*block, batch, *sizes, channel_count))
    perm = (rank, *(axis for i in range(rank) for axis in (rank + 1 + i, i)), 2 * rank + 1)
    x, ends = context.add_node("Transpose", x, perm=perm), np.multiply(sizes, block)
    x = context.add_reshape(x, (batch, *ends.tolist(), channel_count))
    starts, axes = np.array(crops[::2]), np.arange(1, rank + 1)
    context.write_output(context.add_node("Slice", x, starts, ends - crops[1::2], axes))


TRANSLATIONS: Mapping[str, TranslationFunction] = {
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _translate_pad),
    "BATCH_TO_SPACE_ND": _translate_batch_to_space,
    "BROADCAST_TO": partial(_translate_broadcast, 0),
    "CONCATENATION": _translate_concatenation,
    "DEPTH_TO_SPACE": partial(_translate_blocks, "DepthToSpace"),
    "EXPAND_DIMS": _translate_expand_dims,
    "FILL": partial(_translate_broadcast, 1),
    "PACK": _translate_pack,
    "RESHAPE": _translate_reshape,
    "SHAPE": _translate_shape,
    "SPACE_TO_BATCH_ND": _translate_space_to_batch,
    "SPACE_TO_DEPTH": partial(_translate_blocks, "SpaceToDepth"),
    "SQUEEZE": _translate_squeeze,
    "TILE": _translate_tile,
    "TRANSPOSE": _translate_transpose,
}
