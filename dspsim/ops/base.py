"""The interface that each operator implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Node, Shape, Tensor
from dspsim.ops.numbers import get_real_dtype

if TYPE_CHECKING:
    from dspsim.ops.emitter import NestEmitter


class UnsupportedNodeError(Exception):
    """A node cannot run. The message gives the reason; the caller adds the node's location."""


@dataclass(frozen=True)
class NodeContext:
    """A node together with the tensors that it names."""

    node: Node
    tensors: Mapping[str, Tensor]

    def get_optional_input(self, index: int) -> Tensor | None:
        inputs = self.node.inputs
        return self.tensors[inputs[index]] if index < len(inputs) and inputs[index] else None

    def get_input(self, index: int) -> Tensor:
        tensor = self.get_optional_input(index)
        if tensor is None:
            raise UnsupportedNodeError(f"input {index + 1} is missing")
        return tensor

    @property
    def result(self) -> Tensor:
        """The first output as it is stored, after any fused epilogue."""
        return self.tensors[self.node.results[0]]

    def get_output(self, index: int) -> Tensor | None:
        outputs = self.node.outputs
        return self.tensors[outputs[index]] if index < len(outputs) and outputs[index] else None

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def get_argument(self, name: str, index: int, default: Any = None) -> Any:
        """Return attribute ``name`` (older opsets) or constant input ``index`` (newer ones)."""
        tensor = self.get_optional_input(index)
        if tensor is None:
            return self.get_attribute(name, default)
        if tensor.load is None:
            raise UnsupportedNodeError(f"'{name}' is computed at run time, and must be a constant")
        return (tensor.quant.dequantize(tensor.load()) if tensor.quant else tensor.load()).tolist()

    def get_integer_argument(self, name: str, index: int) -> Shape | None:
        """Return an argument that is a list of integers, or None if it is absent."""
        values = self.get_argument(name, index)
        if values is None:
            return None
        integers = tuple(np.ravel(values).tolist())
        if not all(isinstance(value, int) for value in integers):
            raise UnsupportedNodeError(f"'{name}' must hold integers")
        return integers

    def normalize_axes(self, axes: Sequence[int], rank: int | None = None) -> Shape:
        """Make ``axes`` non-negative. ``rank`` defaults to that of the first input."""
        rank = len(self.get_input(0).shape) if rank is None else rank
        normalized = tuple(axis % rank for axis in axes if -rank <= axis < rank)
        if len(set(normalized)) < len(axes):
            raise UnsupportedNodeError(
                f"axes {list(axes)} must be distinct, and in range for rank {rank}"
            )
        return normalized

    def get_axis(self, default: int) -> int:
        return self.normalize_axes([self.get_attribute("axis", default)])[0]

    def require_real_input(self, index: int = 0) -> None:
        tensor = self.get_input(index)
        if get_real_dtype(tensor) != np.float32:
            raise UnsupportedNodeError(
                f"'{tensor.name}' is {tensor.dtype}, and must be float32 or quantized"
            )

    def get_choice(self, name: str, choices: Sequence[str]) -> str:
        """Return an attribute that must be in ``choices``. The first is the default."""
        value: str = self.get_attribute(name) or choices[0]
        if value not in choices:
            raise UnsupportedNodeError(
                f"{name} '{value}' is not supported; use {' or '.join(choices)}"
            )
        return value


class ElementwiseFunction(NamedTuple):
    """An elementwise operator's arithmetic on real values, with NumPy's broadcasting."""

    function: Callable[..., Any]
    """Takes an array, or else a ``ScalarExpression``, for each operand."""
    operands: tuple[str, ...]
    operation_count: float = 1
    """The cost of one output, in additions."""
    shapes: Mapping[str, Shape] | None = None
    """Operands that are reshaped before they broadcast, such as a value for each channel."""


@dataclass(frozen=True)
class Operator:
    """The shape inference and the lowering of one ONNX operator."""

    infer_shapes: Callable[[NodeContext], list[Shape]]
    """The outputs' shapes. Raises ``UnsupportedNodeError`` if ``lower`` cannot run."""
    lower: Callable[[NodeContext, NestEmitter], None]
    """Emits the loop nests that compute the outputs, or binds the outputs to views."""
    infer_dtype: Callable[[NodeContext], np.dtype] | None = None
    """The outputs' type, where it is not the first input's."""
    get_function: Callable[[NodeContext], ElementwiseFunction] | None = None
    """Set for elementwise operators, which can be fused into another node's epilogue."""
    supports_epilogue: bool = False
    """Whether ``lower`` emits ``node.fused`` as an epilogue."""
    optional_output_dtype: np.dtype | None = None
    """The type of the outputs after the first, where it differs."""
    passthrough_input_count: int | None = 0
    """The number of leading inputs (None for all) whose values the outputs hold unchanged.

    Those inputs and the outputs can share one quantization.
    """
    assign_views: Callable[[NodeContext, NestEmitter], None] | None = None
    """Runs before lowering, in reverse order, to assign inputs to slices of the output."""
