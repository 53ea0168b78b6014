"""Pad. A constant border is made on chip; any other is copied from the rows that it repeats."""

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.copies import bind_output, emit_copy
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import load_input
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.numbers import is_same_encoding

MODES = ("constant", "reflect", "edge", "wrap")


def _read_borders(context: NodeContext) -> list[tuple[int, range, int]]:
    """For each axis: the leading padding, the range after cropping, and the trailing padding."""
    shape, pads = context.get_input(0).shape, context.get_integer_argument("pads", 1) or ()
    axes = context.normalize_axes(context.get_integer_argument("axes", 3) or range(len(shape)))
    if len(pads) != 2 * len(axes):
        raise UnsupportedNodeError(
            f"pads {list(pads)} must have two amounts for each of {len(axes)} axes"
        )
    borders = [(0, range(size), 0) for size in shape]
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        retained = range(max(0, -before), shape[axis] + min(0, after))
        borders[axis] = max(0, before), retained, max(0, after)
    return borders


def _read_fill_value(context: NodeContext) -> float:
    value: float = np.ravel(context.get_argument("value", 2, 0)).sum().item()
    return value


def _infer_shapes(context: NodeContext) -> list[Shape]:
    mode, borders = context.get_choice("mode", MODES), _read_borders(context)
    _read_fill_value(context)
    for before, retained, after in borders:
        if not retained:
            raise UnsupportedNodeError("its negative pads crop the whole input")
        if mode in ("reflect", "wrap") and max(before, after) > len(retained) - (mode == "reflect"):
            raise UnsupportedNodeError(
                f"cannot {mode} {max(before, after)} values from an axis of {len(retained)}"
            )
    return [tuple(before + len(retained) + after for before, retained, after in borders)]


def _lower_pad(context: NodeContext, emitter: NestEmitter) -> None:
    borders = _read_borders(context)
    source = emitter.get_view(context.get_input(0).name).slice_axes(
        [retained for _, retained, _ in borders]
    )
    if source.shape == context.result.shape:
        bind_output(context, emitter, source)
        return
    target = emitter.get_output_view(context.result.name, source.order)
    interior = [range(before, before + len(retained)) for before, retained, _ in borders]
    (_emit_constant_pad if context.get_choice("mode", MODES) == "constant" else _emit_copied_pad)(
        context, emitter, source, target, interior
    )


def _emit_constant_pad(
    context: NodeContext, emitter: NestEmitter, source: View, target: View, interior: list[range]
) -> None:
    x, y = context.get_input(0), context.result
    if not is_same_encoding(x, y):
        # The border's value may lie outside the range of the input's integers.
        converted = emitter.allocate_temporary(
            f"{context.node.name}/copy", source.shape, y.dtype, source.order
        )
        emit_copy(context, emitter, source, converted, (x, y))
        source = converted
    fill = np.array(_read_fill_value(context))
    fill = y.quant.quantize(fill, y.dtype) if y.quant else fill.astype(y.dtype)
    axes = tuple(
        AffineAccess(axis, offset=-retained.start) for axis, retained in enumerate(interior)
    )
    padded = Operand(source, axes, fill.item())
    emit_nest(context, emitter, NestBuilder(target, [padded], load_input(0, y.dtype)))


def _emit_copied_pad(
    context: NodeContext, emitter: NestEmitter, source: View, target: View, interior: list[range]
) -> None:
    """Copy the middle, then grow it an axis at a time, which also makes the corners."""
    mode, conversion = context.get_attribute("mode"), (context.get_input(0), context.result)
    emit_copy(context, emitter, source, target.slice_axes(interior), conversion, "middle")
    for axis, retained in enumerate(interior):
        padded_view = target.slice_axes(
            [*map(range, target.shape[: axis + 1]), *interior[axis + 1 :]]
        )
        before, after = range(retained.start), range(retained.stop, target.shape[axis])
        source_ranges = {
            "edge": (retained[:1], retained[-1:]),
            "reflect": (retained[1 : len(before) + 1][::-1], retained[::-1][1 : len(after) + 1]),
            "wrap": (retained[len(retained) - len(before) :], retained[: len(after)]),
        }[mode]
        for side, border, source_range in zip(("before", "after"), (before, after), source_ranges):
            if border:
                step = f"{side} axis {axis}"
                emit_copy(
                    context,
                    emitter,
                    padded_view.slice(axis, source_range),
                    padded_view.slice(axis, border),
                    step=step,
                )


OPERATORS = {"Pad": Operator(_infer_shapes, _lower_pad)}
