"""Operators that give values another shape or order. Most are views, which cost nothing."""

import math
from collections.abc import Callable

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.copies import bind_output
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import make_expression
from dspsim.ops.nest import NestBuilder, emit_nest


def _make_layout_operator(
    shape: Callable[[NodeContext], Shape],
    transform_view: Callable[[NodeContext, View], View] = lambda context, x: x,
) -> Operator:
    """The operator whose output, in C order, is the transformed input in C order."""
    return Operator(
        lambda context: [shape(context)],
        lambda context, emitter: bind_output(
            context, emitter, transform_view(context, emitter.get_view(context.get_input(0).name))
        ),
        passthrough_input_count=1,
    )


def _infer_dropout_shapes(context: NodeContext) -> list[Shape]:
    if context.get_argument("training_mode", 2) and context.get_argument("ratio", 1, 0.5):
        raise UnsupportedNodeError("it is in training mode; export the model for inference")
    return [context.get_input(0).shape] * (2 if context.node.opset >= 10 else 1)


def _lower_dropout(context: NodeContext, emitter: NestEmitter) -> None:
    bind_output(context, emitter, emitter.get_view(context.get_input(0).name))
    if mask := context.get_output(1):
        true = make_expression(1, mask.dtype)
        builder = NestBuilder(emitter.get_output_view(mask.name), (), true, step="mask")
        emit_nest(context, emitter, builder)


def _infer_reshape(context: NodeContext) -> Shape:
    x, requested = context.get_input(0), context.get_integer_argument("shape", 1) or ()
    shape = list(requested)
    if not context.get_attribute("allowzero"):
        shape[: len(x.shape)] = [size or old for size, old in zip(requested, x.shape)]
    if shape.count(-1) == 1 and all(shape):
        shape[shape.index(-1)] = x.size // -math.prod(shape)
    if math.prod(shape) != x.size or min(shape, default=1) < 1:
        raise UnsupportedNodeError(f"cannot reshape {x.shape} to {requested}")
    return tuple(shape)


def _infer_flatten(context: NodeContext) -> Shape:
    shape = context.get_input(0).shape
    axis = len(shape) if context.get_attribute("axis", 1) == len(shape) else context.get_axis(1)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def _infer_squeeze(context: NodeContext) -> Shape:
    shape = context.get_input(0).shape
    axes = context.normalize_axes(
        context.get_integer_argument("axes", 1) or [a for a, n in enumerate(shape) if n == 1]
    )
    if any(shape[axis] != 1 for axis in axes):
        raise UnsupportedNodeError(f"axes {list(axes)} of {shape} do not all have length 1")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _infer_unsqueeze(context: NodeContext) -> Shape:
    shape, axes = list(context.get_input(0).shape), context.get_integer_argument("axes", 1) or ()
    for axis in sorted(context.normalize_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return tuple(shape)


def _read_permutation(context: NodeContext) -> Shape:
    rank = len(context.get_input(0).shape)
    order = context.normalize_axes(context.get_attribute("perm") or range(rank)[::-1])
    if len(order) != rank:
        raise UnsupportedNodeError(f"perm {list(order)} must name each of its input's {rank} axes")
    return order


def _infer_expand(context: NodeContext) -> Shape:
    shape, requested = context.get_input(0).shape, context.get_integer_argument("shape", 1) or ()
    try:
        return np.broadcast_shapes(shape, requested)
    except ValueError:
        raise UnsupportedNodeError(f"cannot expand {shape} to {requested}") from None


def _read_repeats(context: NodeContext) -> list[tuple[int, int]]:
    shape, repeats = context.get_input(0).shape, context.get_integer_argument("repeats", 1) or ()
    if len(repeats) != len(shape):
        raise UnsupportedNodeError(
            f"repeats {list(repeats)} must have a count for each axis of {shape}"
        )
    return list(zip(repeats, shape))


def _view_tile(context: NodeContext, x: View) -> View:
    unsqueezed = x.split_axes([n for size in x.shape for n in (1, size)])
    return unsqueezed.broadcast(tuple(n for pair in _read_repeats(context) for n in pair))


def _read_block_attributes(context: NodeContext) -> tuple[int, bool]:
    """Return ``blocksize``, and whether the mode is CRD (the channel index is outermost)."""
    shape, block_size = context.get_input(0).shape, context.get_attribute("blocksize", 0)
    if len(shape) != 4 or block_size < 1:
        raise UnsupportedNodeError(
            f"needs a positive blocksize and an input with 4 axes, not {shape}"
        )
    return block_size, context.get_choice("mode", ("DCR", "CRD")) == "CRD"


def _infer_depth_to_space(context: NodeContext) -> Shape:
    block_size = _read_block_attributes(context)[0]
    (batch, channels, rows, columns) = context.get_input(0).shape
    if channels % block_size**2:
        raise UnsupportedNodeError(
            f"{channels} channels are not divisible into blocks of {block_size}x{block_size}"
        )
    return batch, channels // block_size**2, rows * block_size, columns * block_size


def _view_depth_to_space(context: NodeContext, x: View) -> View:
    (block_size, is_crd) = _read_block_attributes(context)
    (batch, channels, *spatial_shape) = x.shape
    if is_crd:
        x = x.split_axes((batch, channels // block_size**2, block_size, block_size, *spatial_shape))
        return x.transpose((0, 1, 4, 2, 5, 3))
    return x.split_axes(
        (batch, block_size, block_size, channels // block_size**2, *spatial_shape)
    ).transpose((0, 3, 4, 1, 5, 2))


def _infer_space_to_depth(context: NodeContext) -> Shape:
    block_size = _read_block_attributes(context)[0]
    (batch, channels, rows, columns) = context.get_input(0).shape
    if rows % block_size or columns % block_size:
        raise UnsupportedNodeError(
            f"{rows}x{columns} pixels are not divisible into blocks of {block_size}x{block_size}"
        )
    return batch, channels * block_size**2, rows // block_size, columns // block_size


def _view_space_to_depth(context: NodeContext, x: View) -> View:
    (block_size, is_crd) = _read_block_attributes(context)
    (batch, channels, rows, columns) = x.shape
    x = x.split_axes(
        (batch, channels, rows // block_size, block_size, columns // block_size, block_size)
    )
    return x.transpose((0, 1, 3, 5, 2, 4) if is_crd else (0, 3, 5, 1, 2, 4))


OPERATORS = {
    "Identity": _make_layout_operator(lambda context: context.get_input(0).shape),
    "Dropout": Operator(
        _infer_dropout_shapes,
        _lower_dropout,
        optional_output_dtype=np.dtype(bool),
        passthrough_input_count=1,
    ),
    "Reshape": _make_layout_operator(_infer_reshape),
    "Flatten": _make_layout_operator(_infer_flatten),
    "Squeeze": _make_layout_operator(_infer_squeeze),
    "Unsqueeze": _make_layout_operator(_infer_unsqueeze),
    "Transpose": _make_layout_operator(
        lambda context: tuple(
            context.get_input(0).shape[axis] for axis in _read_permutation(context)
        ),
        lambda context, x: x.transpose(_read_permutation(context)),
    ),
    "Expand": _make_layout_operator(
        _infer_expand, lambda context, x: x.broadcast(context.result.shape)
    ),
    "Tile": _make_layout_operator(
        lambda context: tuple(n * size for n, size in _read_repeats(context)), _view_tile
    ),
    "DepthToSpace": _make_layout_operator(_infer_depth_to_space, _view_depth_to_space),
    "SpaceToDepth": _make_layout_operator(_infer_space_to_depth, _view_space_to_depth),
}
