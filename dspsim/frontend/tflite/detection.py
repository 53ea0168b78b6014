"""Translate SSD's custom post-processing operator to ONNX nodes that run on the host."""

import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flatbuffers import flexbuffers
from onnx import TensorProto

from dspsim.frontend.tflite.context import Operand, OperatorContext, TranslationFunction
from dspsim.frontend.tflite.translator import Value
from dspsim.ops.base import UnsupportedNodeError

_MAX_DETECTION_COUNT = 2**20
_MAX_OPTION_BYTES = 2**12


class _Options(NamedTuple):
    """Named as in the file."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False


def _read_options(content: bytes) -> _Options:
    values: dict[str, Any] = {}
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        for name, value_type in _Options.__annotations__.items():
            try:
                entry = entries[name]
            except KeyError:
                continue
            values[name] = value_type(entry.AsInt if entry.IsBool else entry.AsFloat)
        options = _Options(**values)
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error) as error:
        raise UnsupportedNodeError(f"its options cannot be read ({error})") from None
    counts = (
        options.max_detections,
        options.max_classes_per_detection,
        options.detections_per_class,
    )
    if (
        min(counts) < 1
        or max(math.prod(counts[:2]), counts[2]) > _MAX_DETECTION_COUNT
        or options.max_classes_per_detection > options.num_classes
        or not 0 < options.nms_iou_threshold <= 1
        or not all(abs(value) < 1e30 for value in options)
    ):
        raise UnsupportedNodeError("its detection counts, thresholds or scales are out of range")
    return options


class _HostBuilder(NamedTuple):
    context: OperatorContext

    def add_nodes(self, op: str, count: int, *operands: Operand, **attrs: Any) -> tuple[str, ...]:
        """Add a host node with ``count`` outputs, and return those."""
        node = self.context.make_node(op, operands, attrs, count)
        self.context.translator.importer.append_host_node(node)
        return node.outputs

    def add_node(self, op: str, *operands: Operand, **attrs: Any) -> str:
        return self.add_nodes(op, 1, *operands, **attrs)[0]

    def add_slice(self, name: str, axis: int, start: int, stop: int) -> str:
        return self.add_node("Slice", name, *np.array([[start], [stop], [axis]]))

    def read_input(self, position: int) -> str:
        """The DSP's output keeps the file's dtype, and the host dequantizes it."""
        translator, tensor = self.context.translator, self.context.get_input_tensor(position)
        if tensor.load:
            name = translator.add_constant(tensor.name, np.array(tensor.load()))
        else:
            name = translator.export_tensor(self.context.get_input_index(position))
        if not tensor.quantization:
            return self.add_node("Cast", name, to=TensorProto.FLOAT)
        parameters = translator.add_quantization(name, tensor.quantization, tensor.dtype)
        return self.add_node("DequantizeLinear", name, *parameters)

    def write_output(self, position: int, name: str, shape: tuple[int, ...]) -> None:
        """Flatten the tensor ``name``, append zeros and reshape it to ``shape``."""
        size, output = math.prod(shape), self.context.get_output_tensor(position).name
        name = self.add_node("Cast", name, to=TensorProto.FLOAT)
        name = self.add_node("Reshape", name, np.array([-1]))
        name = self.add_node("Concat", name, np.zeros(size, np.float32), axis=0)
        node = self.context.make_node(
            "Reshape", [self.add_slice(name, 0, 0, size), np.array(shape)], {}
        )
        translator = self.context.translator
        translator.importer.append_host_node(replace(node, outputs=(output,)))
        index = self.context.operator.outputs[position]
        translator.values[index] = Value(output, tuple(range(len(shape))))


def _decode_boxes(builder: _HostBuilder, options: _Options) -> str:
    """Convert offsets from anchors (y, x, h, w) to corners (ymin, xmin, ymax, xmax)."""
    add_node, anchors = builder.add_node, builder.read_input(2)
    scales = (options.y_scale, options.x_scale, options.h_scale, options.w_scale)
    offsets = add_node(
        "Div", builder.add_slice(builder.read_input(0), 2, 0, 4), np.array(scales, np.float32)
    )
    anchor_sizes = builder.add_slice(anchors, 1, 2, 4)
    shifts = add_node("Mul", builder.add_slice(offsets, 2, 0, 2), anchor_sizes)
    centers = add_node("Add", shifts, builder.add_slice(anchors, 1, 0, 2))
    sizes = add_node("Mul", add_node("Exp", builder.add_slice(offsets, 2, 2, 4)), anchor_sizes)
    half_sizes = add_node("Mul", sizes, np.float32(0.5))
    corners = add_node("Sub", centers, half_sizes), add_node("Add", centers, half_sizes)
    return add_node("Concat", *corners, axis=2)


def _translate_detection(context: OperatorContext) -> None:
    options = _read_options(context.operator.custom_options[:_MAX_OPTION_BYTES].tobytes())
    box_shape, score_shape = context.get_shape(0, 3), context.get_shape(1, 3)
    background_count = score_shape[2] - options.num_classes
    if (
        {box_shape[:2], score_shape[:2]} != {(1, box_shape[1])}
        or context.get_shape(2, 2) != (box_shape[1], 4)
        or box_shape[2] < 4
        or background_count not in (0, 1)
        or len(context.operator.outputs) != 4
    ):
        raise UnsupportedNodeError(
            "expected boxes [1, N, 4], scores [1, N, classes], anchors [N, 4] and 4 outputs"
        )
    builder = _HostBuilder(context)
    add_node, boxes = builder.add_node, _decode_boxes(builder, options)
    scores = builder.add_slice(builder.read_input(1), 2, background_count, score_shape[2])

    def suppress_overlaps(scores_by_class: str, max_count: int) -> str:
        # TFLite keeps a score that equals the threshold, and ONNX does not.
        min_score = np.nextafter(
            np.array([options.nms_score_threshold], np.float32), np.float32(-np.inf)
        )
        thresholds = np.array([options.nms_iou_threshold], np.float32), min_score
        operands = boxes, scores_by_class, np.array([max_count]), *thresholds
        return add_node("NonMaxSuppression", *operands)

    if options.use_regular_nms:
        scores = add_node("Transpose", scores, perm=(0, 2, 1))
        selected = suppress_overlaps(scores, options.detections_per_class)
        scores = add_node("GatherND", scores, selected)
        count = add_node("Min", add_node("Shape", scores), np.array([options.max_detections]))
        scores, ranking = builder.add_nodes("TopK", 2, scores, count)
        selected = add_node("Gather", selected, ranking)
        classes, indices = (add_node("Gather", selected, np.int64(i), axis=1) for i in (1, 2))
        boxes = add_node("Gather", boxes, indices, axis=1)
    else:
        class_count = options.max_classes_per_detection
        scores, classes = builder.add_nodes("TopK", 2, scores, np.array([class_count]))
        best_scores = add_node("Transpose", builder.add_slice(scores, 2, 0, 1), perm=(0, 2, 1))
        selected = suppress_overlaps(best_scores, options.max_detections)
        indices = add_node("Gather", selected, np.int64(2), axis=1)
        count = add_node("Shape", indices)
        boxes, classes, scores = (
            add_node("Gather", each, indices, axis=1) for each in (boxes, classes, scores)
        )
        boxes = add_node("Tile", boxes, np.array([1, 1, class_count]))
    size = options.max_detections * options.max_classes_per_detection
    shapes = (1, size, 4), (1, size), (1, size), (1,)
    for position, (name, shape) in enumerate(zip((boxes, classes, scores, count), shapes)):
        builder.write_output(position, name, shape)


TRANSLATIONS: Mapping[str, TranslationFunction] = {
    "custom TFLite_Detection_PostProcess": _translate_detection
}
