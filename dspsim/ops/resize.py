"""Resize, and the older Upsample."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Quantization, Shape
from dspsim.ir.kernel_spec import ResampleAxis, ResampleParameters
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import get_scalar_quantization, load_result
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.sampling import (
    COORDINATES,
    ROUNDINGS,
    AxisScale,
    Samples,
    estimate_slope,
    sample_interpolated,
    sample_nearest,
)

MAX_TAP_COUNT = 16
"""Wider filters run an axis at a time, which is less work and fits a small memory."""

MAX_AXIS_SIZE = 1 << 22
"""Of those that change, since each has a table of its taps."""


def _is_legacy_opset(context: NodeContext) -> bool:
    return context.node.op == "Upsample" or context.node.opset < 11


def _is_cropping(context: NodeContext) -> bool:
    return _read_modes(context)[1] == "tf_crop_and_resize"


def _read_axis_scales(context: NodeContext) -> list[AxisScale]:
    shape = context.get_input(0).shape
    axes = context.normalize_axes(context.get_attribute("axes") or range(len(shape)))
    sizes = context.get_integer_argument("sizes", 3)
    factors = np.ravel(
        sizes or context.get_argument("scales", 1 if _is_legacy_opset(context) else 2, ())
    )
    if len(factors) != len(axes) or not ((factors > 0) & (factors < 2**31)).all():
        raise UnsupportedNodeError(
            f"needs a positive scale or size for each of {len(axes)} axes, not {factors}"
        )
    inputs, scales = np.array([shape[a] for a in axes], np.float32), factors.astype(np.float32)
    policy = context.get_choice(
        "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller")
    )
    outputs = factors if sizes else np.floor(scales * inputs)
    if sizes:
        scales /= inputs
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            outputs = np.floor(scales * inputs + 0.5)
    axis_scales = [AxisScale(size, size, np.float32(1)) for size in shape]
    roi = (_is_cropping(context) and context.get_argument("roi", 1)) or [0] * len(axes) + [1] * len(
        axes
    )
    if np.shape(roi) != (2 * len(axes),) or not np.isfinite(roi).all():
        raise UnsupportedNodeError(f"roi must have a start and an end for each of {len(axes)} axes")
    for axis, length, scale, start, end in zip(axes, outputs, scales, roi, roi[len(axes) :]):
        if (scale != 1 or (start, end) != (0, 1)) and max(length, shape[axis]) > MAX_AXIS_SIZE:
            raise UnsupportedNodeError(
                f"it resizes an axis of more than {MAX_AXIS_SIZE:,} values, the limit"
            )
        axis_scales[axis] = AxisScale(shape[axis], int(length), scale, start, end)
    return axis_scales


def _read_modes(context: NodeContext) -> tuple[str, str, str]:
    return (
        context.get_choice("mode", ("nearest", "linear", "cubic")),
        "asymmetric"
        if _is_legacy_opset(context)
        else context.get_choice("coordinate_transformation_mode", [*COORDINATES]),
        context.get_choice("nearest_mode", [*ROUNDINGS]),
    )


def _infer_shapes(context: NodeContext) -> list[Shape]:
    # onnxruntime's quantizer leaves a Resize on the 8-bit integers themselves.
    mode, dtype = _read_modes(context)[0], context.get_input(0).dtype
    if mode != "nearest" and dtype.name not in ("int8", "uint8"):
        context.require_real_input()
    return [tuple(axis_scale.outputs for axis_scale in _read_axis_scales(context))]


def _compute_samples(context: NodeContext, coordinates: Array, axis_scale: AxisScale) -> Samples:
    mode, _, rounding = _read_modes(context)
    if mode == "nearest":
        if _is_legacy_opset(context):
            rounding = "ceil" if axis_scale.scale < 1 else "floor"
        return sample_nearest(coordinates, axis_scale, rounding)
    cubic = context.get_attribute("cubic_coeff_a", -0.75) if mode == "cubic" else None
    flags = (bool(context.get_attribute(name)) for name in ("antialias", "exclude_outside"))
    return sample_interpolated(coordinates, axis_scale, cubic, *flags)


class _AxisTable(NamedTuple):
    access: AffineAccess
    samples: Samples
    is_outside: Array | None
    """The outputs whose cropped coordinates are outside the input."""


def _compute_tables(context: NodeContext) -> dict[int, _AxisTable]:
    tables, unchanged = {}, context.get_input(0).shape == context.result.shape
    for axis, axis_scale in enumerate(_read_axis_scales(context)):
        # As in onnxruntime, scales too near 1 to change the shape change nothing.
        if (axis_scale.scale != 1 and not unchanged) or (axis_scale.start, axis_scale.end) != (
            0,
            1,
        ):
            outputs = np.arange(axis_scale.outputs, dtype=np.float32)
            coordinates = COORDINATES[_read_modes(context)[1]](outputs, axis_scale)
            samples = _compute_samples(context, coordinates, axis_scale)
            is_outside = (
                (coordinates < 0) | (coordinates > axis_scale.inputs - 1)
                if _is_cropping(context)
                else None
            )
            tables[axis] = _AxisTable(
                samples.get_access(axis, estimate_slope(coordinates)), samples, is_outside
            )
    return tables


def _count_taps(tables: Mapping[int, _AxisTable]) -> int:
    return math.prod(table.samples.indices.shape[1] for table in tables.values())


def _lower_resize(context: NodeContext, emitter: NestEmitter) -> None:
    x, y, tables = context.get_input(0), context.result, _compute_tables(context)
    source, quant, order = emitter.get_view(x.name), x.quant, emitter.get_view(x.name).order
    if quant is None and x.dtype.kind != "f" and _read_modes(context)[0] != "nearest":
        quant = Quantization(np.ones((), np.float32), np.zeros((), x.dtype))
    while _count_taps(tables) > MAX_TAP_COUNT and len(tables) > 1:
        axis, table = tables.popitem()
        shape = (*source.shape[:axis], y.shape[axis], *source.shape[axis + 1 :])
        step = f"along axis {axis}"
        target = emitter.allocate_temporary(
            f"{context.node.name}/{step}", shape, np.dtype(np.float32), order
        )
        emit_nest(
            context,
            emitter,
            replace(_build_resample(context, source, quant, target, {axis: table}), step=step),
        )
        source, quant = target, None
    builder = _build_resample(
        context, source, quant, emitter.get_output_view(y.name, order), tables
    )
    if y.quant is None and y.dtype.itemsize == 1 and _read_modes(context)[0] == "cubic":
        limits = np.iinfo(y.dtype)
        value: Any = builder.value
        builder = replace(builder, value=np.clip(value, limits.min, limits.max))
    emit_nest(context, emitter, replace(builder, epilogue_nodes=context.node.fused))


def _build_resample(
    context: NodeContext,
    source: View,
    quant: Quantization | None,
    target: View,
    tables: Mapping[int, _AxisTable],
) -> NestBuilder:
    order, dtype = target.order, source.storage.dtype
    filters = tuple(
        ResampleAxis(
            order.index(axis),
            access.stride,
            access.offset,
            access.divisor,
            access.step,
            *samples,
            is_outside,
        )
        for axis, (access, samples, is_outside) in tables.items()
    )
    if all(each.weights is None and each.is_outside is None for each in filters):
        # Selecting values commutes with dequantization, which the epilogue can then often omit.
        value, quant = load_result(dtype, quant), None
    else:
        value = load_result(np.dtype(np.float32) if quant else dtype)
    axes = tuple(tables[a].access if a in tables else AffineAccess(a) for a in range(len(order)))
    return NestBuilder(
        target,
        [Operand(source, axes, 0)],
        value,
        operations_per_iteration=_count_taps(tables),
        order=order,
        kernel_name="resample",
        parameters=ResampleParameters(
            filters, get_scalar_quantization(quant), context.get_attribute("extrapolation_value", 0)
        ),
    )


OPERATORS = dict.fromkeys(
    ("Resize", "Upsample"), Operator(_infer_shapes, _lower_resize, supports_epilogue=True)
)
