"""Translate operators that select parts of a tensor."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from dspsim.frontend.tflite.context import OperatorContext, TranslationFunction
from dspsim.frontend.tflite.translator import Value, get_native_order
from dspsim.ops.base import UnsupportedNodeError

_BEFORE_START = np.iinfo(np.int64).min
"""The end of an ONNX Slice with a negative step that includes index 0."""


def _write_slice(
    context: OperatorContext,
    ranges: Sequence[range],
    shape: Sequence[int] | None = None,
    input_position: int = 0,
    output_position: int = 0,
) -> None:
    """Write the part of an input that ``ranges`` select, reshaped to ``shape`` if given."""
    x, order = context.read_channels_first(input_position)
    if not ranges:
        raise UnsupportedNodeError("a scalar cannot be sliced")
    permuted = [ranges[axis] for axis in order]
    starts, steps = np.array([r.start for r in permuted]), np.array([r.step for r in permuted])
    ends = np.array([r.stop if r.stop >= 0 else _BEFORE_START for r in permuted])
    y = context.add_node("Slice", x, starts, ends, np.arange(len(order)), steps)
    if shape is None or list(shape) == list(map(len, ranges)):
        context.write_output(y, order, output_position)
    else:
        y = context.translator.transpose_value(Value(y, order), get_native_order(len(order)))
        context.write_output(context.add_reshape(y, shape), None, output_position)


def _translate_slice(context: OperatorContext) -> None:
    shape = context.get_shape()
    begins, sizes = (context.get_integers(position, len(shape)) for position in (1, 2))
    ranges = [range(b, n if size == -1 else b + size) for b, size, n in zip(begins, sizes, shape)]
    if not all(0 <= r.start < r.stop <= size for r, size in zip(ranges, shape)):
        raise UnsupportedNodeError(f"begin {list(begins)} and size {list(sizes)} exceed {shape}")
    _write_slice(context, ranges)


def _translate_strided_slice(context: OperatorContext) -> None:
    """The masks have one bit for each entry of an index expression such as ``x[..., None, 2:]``."""
    shape, begins, options = context.get_shape(), context.get_integers(1), context.options
    ends, steps = (context.get_integers(position, len(begins)) for position in (2, 3))
    ranges: list[range] = []
    output_shape: list[int] = []

    def append_full_axes(stop: int) -> None:
        output_shape.extend(shape[len(ranges) : stop])
        ranges.extend(map(range, shape[len(ranges) : stop]))

    def has_bit(mask: str, entry: int) -> bool:
        return bool(options[f"{mask}_mask"] >> entry & 1)

    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps)):
        if has_bit("ellipsis", entry):
            later_count = sum(not has_bit("new_axis", e) for e in range(entry + 1, len(begins)))
            append_full_axes(max(0, len(shape) - later_count))
        elif has_bit("new_axis", entry):
            output_shape.append(1)
        elif len(ranges) == len(shape) or not step:
            raise UnsupportedNodeError(f"it has a stride of 0, or more indices than {shape} axes")
        else:
            start = None if has_bit("begin", entry) else begin
            stop = None if has_bit("end", entry) else end + begin * options["offset"]
            indices = range(shape[len(ranges)])
            if has_bit("shrink_axis", entry):
                ranges.append(indices[start:][:1])
            else:
                ranges.append(indices[start:stop:step])
                output_shape.append(len(ranges[-1]))
    append_full_axes(len(shape))
    if not all(ranges):
        raise UnsupportedNodeError("its output is empty")
    _write_slice(context, ranges, output_shape)


def _translate_split(context: OperatorContext) -> None:
    """Translate SPLIT, SPLIT_V and UNPACK to one Slice for each output."""
    op, count = context.operator.op, len(context.operator.outputs)
    position = int(op == "SPLIT")
    shape = context.get_shape(position)
    if op == "UNPACK":
        axis = context.normalize_axis(context.options["axis"], len(shape))
        sizes, output_shape = [1] * count, (*shape[:axis], *shape[axis + 1 :])
    else:
        axis = context.normalize_axis(context.get_integers(2 - 2 * position, 1)[0], len(shape))
        split_sizes = (
            (shape[axis] // count,) * count if op == "SPLIT" else context.get_integers(1, count)
        )
        sizes = [shape[axis] - sum(split_sizes) - 1 if size == -1 else size for size in split_sizes]
        output_shape = None
    if sum(sizes) != shape[axis] or min(sizes) < 1:
        raise UnsupportedNodeError(f"axis {axis} of {shape} does not split into its outputs")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    for output_position, (start, stop) in enumerate(bounds):
        ranges = [range(start, stop) if a == axis else range(size) for a, size in enumerate(shape)]
        _write_slice(context, ranges, output_shape, position, output_position)


def _translate_gather(context: OperatorContext) -> None:
    if context.options["batch_dims"]:
        raise UnsupportedNodeError("batch_dims other than 0 are not supported")
    if len(context.get_shape(1)) == 1:
        x, order = context.read_channels_first()
        axis = order.index(context.normalize_axis(context.options["axis"], len(order)))
        context.write_output(
            context.add_node("Gather", x, context.read_native(1), axis=axis), order
        )
    else:
        operands = context.read_native(0), context.read_native(1)
        context.write_output(context.add_node("Gather", *operands, axis=context.options["axis"]))


TRANSLATIONS: Mapping[str, TranslationFunction] = {
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _translate_split),
    "GATHER": _translate_gather,
    "SLICE": _translate_slice,
    "STRIDED_SLICE": _translate_strided_slice,
}
