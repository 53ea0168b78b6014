"""The view of one TFLite operator that its translation function gets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dspsim.frontend.tflite import schema
from dspsim.frontend.tflite.model import MAX_RANK, TfliteOperator, TfliteTensor
from dspsim.frontend.tflite.translator import (
    AxisOrder,
    Translator,
    Value,
    get_channels_first_order,
    get_native_order,
)
from dspsim.ir.graph import Array, Node, Shape
from dspsim.ops.base import UnsupportedNodeError

CLIP_RANGES = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_MAX_ARGUMENT_ELEMENTS = 4096

type Operand = str | Array | np.generic
"""The name of an ONNX tensor, or the values of a new constant."""
type TranslationFunction = Callable[[OperatorContext], None]


class OperatorContext:
    """Inputs and outputs are identified by their positions in the operator's lists."""

    def __init__(self, translator: Translator, operator: TfliteOperator, name: str) -> None:
        self.translator, self.operator, self.name = translator, operator, name
        self.options = operator.options
        self._has_main_node = False

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def get_input_index(self, position: int) -> int:
        if not self.has_input(position):
            raise UnsupportedNodeError(f"input {position} is missing")
        return self.operator.inputs[position]

    def get_input_tensor(self, position: int) -> TfliteTensor:
        index = self.get_input_index(position)
        return self.translator.constants.get(index) or self.translator.model.tensors[index]

    def get_output_tensor(self, position: int = 0) -> TfliteTensor:
        return self.translator.model.tensors[self.operator.outputs[position]]

    def get_shape(self, position: int = 0, rank: int | None = None) -> Shape:
        """Return an input's shape in TFLite's axis order, which must have ``rank`` if given."""
        shape = self.translator.get_shape(self.get_input_index(position))
        if rank not in (None, len(shape)):
            raise UnsupportedNodeError(f"input {position} has {len(shape)} axes; expected {rank}")
        return shape

    def normalize_axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise UnsupportedNodeError(f"axis {axis} is out of range for {rank} axes")
        return axis % rank

    def get_integers(self, position: int, count: int | None = None) -> tuple[int, ...]:
        """Return a constant input's values, of which there must be ``count`` if given."""
        tensor = self.translator.get_tensor(self.read_native(position))
        if tensor.load is None:
            raise UnsupportedNodeError(f"input {position} is computed, and must be a constant")
        if tensor.dtype.kind != "i" or tensor.size > _MAX_ARGUMENT_ELEMENTS:
            raise UnsupportedNodeError(f"input {position} must be a short list of integers")
        if count not in (None, tensor.size):
            raise UnsupportedNodeError(
                f"input {position} has {tensor.size} values; expected {count}"
            )
        return tuple(tensor.load().ravel().tolist())

    def read_input(self, position: int, order: AxisOrder) -> str:
        """Return an input's real values, with its axes in ``order``."""
        if (rank := len(self.get_shape(position))) > len(order):
            raise UnsupportedNodeError(f"input {position} has {rank} axes; expected {len(order)}")
        return self.translator.read_tensor(self.get_input_index(position), order)

    def read_native(self, position: int = 0) -> str:
        return self.read_input(position, get_native_order(len(self.get_shape(position))))

    def read_channels_first(self, position: int = 0, rank: int | None = None) -> Value:
        order = get_channels_first_order(len(self.get_shape(position, rank)))
        return Value(self.read_input(position, order), order)

    def _name_operands(self, operands: Sequence[Operand]) -> tuple[str, ...]:
        return tuple(
            operand
            if isinstance(operand, str)
            else self.translator.add_constant(f"{self.name}/operand", np.asarray(operand))
            for operand in operands
        )

    def make_node(
        self, op: str, operands: Sequence[Operand], attrs: dict[str, Any], output_count: int = 1
    ) -> Node:
        outputs = tuple(self.translator.make_name(f"{self.name}/{op}") for _ in range(output_count))
        return Node(op, outputs[0], self._name_operands(operands), outputs, attrs)

    def add_node(self, op: str, *operands: Operand, **attrs: Any) -> str:
        """Add a node and return its output. The first such node takes the operator's name."""
        node = self.make_node(op, operands, attrs)
        if not self._has_main_node:
            node, self._has_main_node = Node(op, self.name, node.inputs, node.outputs, attrs), True
        self.translator.import_node(node)
        return node.outputs[0]

    def add_reshape(self, name: str, shape: Sequence[int]) -> str:
        if len(shape) > MAX_RANK or 0 in shape:
            raise UnsupportedNodeError(f"shape {list(shape[:MAX_RANK])} is empty or too long")
        if self.translator.get_tensor(name).shape == tuple(shape):
            return name
        node = self.make_node("Reshape", [name, np.array(shape, np.int64)], {})
        self.translator.import_node(node)
        return node.outputs[0]

    def add_activation(self, name: str, activation: str) -> str:
        if activation == "RELU":
            return self.add_node("Relu", name)
        if activation not in CLIP_RANGES:
            raise UnsupportedNodeError(f"the fused activation {activation} is not supported")
        dtype = self.translator.get_tensor(name).dtype
        return self.add_node("Clip", name, *np.array(CLIP_RANGES[activation]).astype(dtype))

    def write_output(
        self,
        name: str,
        order: AxisOrder | None = None,
        position: int = 0,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Apply the fused activation and define an output, reshaped to ``shape`` if given.

        ``order`` defaults to TFLite's.
        """
        if code := self.options.get("activation"):
            is_known = 0 < code < len(schema.ACTIVATIONS)
            name = self.add_activation(name, schema.ACTIVATIONS[code] if is_known else str(code))
        if shape is not None:
            # Quantizing first lets the producer write integers, and the Reshape be a view.
            name = self.add_reshape(
                self.translator.round_values(name, self.get_output_tensor(position)), shape
            )
        if order is None:
            order = get_native_order(len(self.translator.get_tensor(name).shape))
        self.translator.write_tensor(self.operator.outputs[position], Value(name, order), self.name)
