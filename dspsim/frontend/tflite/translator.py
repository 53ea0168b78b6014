"""Emit the ONNX nodes of TFLite operators, converting layouts and quantization.

TFLite tensors are channels-last, and dspsim's operators are channels-first. Each tensor is held in
one of the two axis orders, and a Transpose is emitted where an operator needs the other. dspsim
stores channels last in memory, so these Transposes are views and cost nothing.

Quantized tensors are read through DequantizeLinear and written through QuantizeLinear, which
lowering folds back into integer kernels.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dspsim.frontend import limits
from dspsim.frontend.folding import make_constant
from dspsim.frontend.node_importer import NodeImporter
from dspsim.frontend.tflite.model import TfliteModel, TfliteQuantization, TfliteTensor
from dspsim.ir.graph import Array, Node, Shape, Tensor
from dspsim.ops.base import UnsupportedNodeError

type AxisOrder = tuple[int, ...]
"""For each axis of an ONNX tensor, the axis of the TFLite tensor that it is."""


def get_native_order(rank: int) -> AxisOrder:
    return tuple(range(rank))


def get_channels_first_order(rank: int) -> AxisOrder:
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else get_native_order(rank)


class Value(NamedTuple):
    """The ONNX tensor that holds a TFLite tensor, in that tensor's dtype."""

    name: str
    order: AxisOrder


class Translator:
    """Tensors of the model are identified by their indices, and ONNX tensors by their names."""

    def __init__(self, model: TfliteModel, importer: NodeImporter) -> None:
        self.model, self.importer = model, importer
        self.values: dict[int, Value] = {}
        self.constants = {i: tensor for i, tensor in enumerate(model.tensors) if tensor.load}
        """The file's constants, also under the outputs of DEQUANTIZE and DENSIFY."""
        self._real_names: dict[tuple[int, AxisOrder], str] = {}
        self._name_counts = {n: 1 for t in model.tensors for n in (t.name, t.channels_first_name)}

    def make_name(self, name: str) -> str:
        while name in self._name_counts:
            self._name_counts[name] += 1
            name = f"{name}_{self._name_counts[name]}"
        self._name_counts[name] = 1
        return name

    def get_tensor(self, name: str) -> Tensor:
        if name not in self.importer.known_tensors:
            raise UnsupportedNodeError("its shape depends on the values of the model's input")
        return self.importer.known_tensors[name]

    def is_defined(self, index: int) -> bool:
        return index in self.constants or index in self.values

    def get_shape(self, index: int) -> Shape:
        """Return the tensor's shape in TFLite's axis order."""
        if not self.is_defined(index):
            name = self.model.tensors[index].name
            raise UnsupportedNodeError(f"tensor '{name:.80}' has no data, and no earlier producer")
        if index in self.constants:
            return self.constants[index].shape
        name, order = self.values[index]
        return tuple(size for _, size in sorted(zip(order, self.get_tensor(name).shape)))

    def add_constant(self, name: str, values: Array) -> str:
        name = self.make_name(name)
        self.importer.known_tensors[name] = make_constant(name, values)
        return name

    def import_node(self, node: Node) -> None:
        importer = self.importer
        importer.consumed_names.update(node.outputs)
        importer.import_node(node)
        if importer.unsupported:
            (_, reason), *_ = importer.unsupported
            importer.unsupported.clear()
            raise UnsupportedNodeError(reason)

    def add_node(
        self,
        op: str,
        prefix: str,
        inputs: Sequence[str],
        attrs: Mapping[str, Any],
        output: str = "",
    ) -> str:
        name = self.make_name(f"{prefix}/{op}")
        self.import_node(Node(op, name, tuple(inputs), (output or name,), attrs))
        return output or name

    def transpose_value(self, value: Value, order: AxisOrder, output: str = "") -> str:
        if value.order == order and output in ("", value.name):
            return value.name
        perm = tuple(map(value.order.index, order))
        return self.add_node("Transpose", value.name, [value.name], {"perm": perm}, output)

    def add_quantization(
        self, name: str, quantization: TfliteQuantization, dtype: np.dtype[Any]
    ) -> list[str]:
        """Add the scale and the zero point of the tensor ``name`` as constants."""
        scales, zero_points, _ = quantization
        if not np.array_equal(zero_points.astype(dtype), zero_points):
            raise UnsupportedNodeError(f"a zero point is outside the range of {dtype}")
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise UnsupportedNodeError("a scale is negative, infinite or NaN")
        shape = scales.shape if scales.size > 1 else ()
        return [
            self.add_constant(f"{name}/scale", scales.reshape(shape).copy()),
            self.add_constant(f"{name}/zero_point", zero_points.astype(dtype).reshape(shape)),
        ]

    def import_constant(self, tensor: TfliteTensor, order: AxisOrder) -> str:
        """Add a constant's real values in ``order``, with leading axes if that has more axes."""
        load, added_rank = tensor.load, len(order) - len(tensor.shape)
        assert load is not None
        shape = (1,) * added_rank + tensor.shape
        dtype = np.dtype(np.float32) if tensor.dtype.kind == "f" else tensor.dtype
        name = self.make_name(f"{tensor.name}/constant")
        load_permuted = functools.cache(
            lambda: load().reshape(shape).transpose(order).astype(dtype, order="C")
        )
        constant = Tensor(name, tuple(shape[axis] for axis in order), dtype, load_permuted)
        self.importer.known_tensors[name] = limits.check_tensor(constant)
        if not (quantization := tensor.quantization):
            return name
        attrs = {}
        if quantization.scales.size > 1:
            if not 0 <= quantization.axis < len(tensor.shape):
                raise UnsupportedNodeError(f"quantized_dimension {quantization.axis} is no axis")
            attrs["axis"] = order.index(quantization.axis + added_rank)
        parameters = self.add_quantization(name, quantization, dtype)
        return self.add_node("DequantizeLinear", name, [name, *parameters], attrs)

    def read_tensor(self, index: int, order: AxisOrder) -> str:
        """Return the tensor's real values in ``order``, with leading axes if that has more axes."""
        if (index, order) not in self._real_names:
            self._real_names[index, order] = self._convert_tensor(index, order)
        return self._real_names[index, order]

    def _convert_tensor(self, index: int, order: AxisOrder) -> str:
        if index in self.constants:
            return self.import_constant(self.constants[index], order)
        value, shape, tensor = self.values[index], self.get_shape(index), self.model.tensors[index]
        if added_rank := len(order) - len(shape):
            native = self.read_tensor(index, get_native_order(len(shape)))
            target = self.add_constant(f"{native}/shape", np.array((1,) * added_rank + shape))
            name = self.add_node("Reshape", native, [native, target], {})
            return self.transpose_value(Value(name, get_native_order(len(order))), order)
        name = self.transpose_value(value, order)
        if not tensor.quantization:
            return name
        parameters = self._add_activation_quantization(tensor)
        return self.add_node("DequantizeLinear", name, [name, *parameters], {})

    def _add_activation_quantization(self, tensor: TfliteTensor) -> list[str]:
        assert tensor.quantization
        if tensor.quantization.scales.size > 1:
            raise UnsupportedNodeError("activations with a scale per channel are not supported")
        return self.add_quantization(tensor.name, tensor.quantization, tensor.dtype)

    def round_values(self, name: str, tensor: TfliteTensor) -> str:
        """Return the real values ``name``, rounded to the encoding of ``tensor``."""
        if not tensor.quantization:
            return name
        parameters = self._add_activation_quantization(tensor)
        integers = self.add_node("QuantizeLinear", name, [name, *parameters], {})
        return self.add_node("DequantizeLinear", name, [integers, *parameters], {})

    def write_tensor(self, index: int, value: Value, prefix: str) -> None:
        """Define a tensor from its real values. ``prefix`` names the nodes that this adds."""
        tensor, rank = self.model.tensors[index], len(value.order)
        order, name = get_native_order(rank), tensor.name
        if value.order != order:
            order, name = get_channels_first_order(rank), tensor.channels_first_name
        if value.order != order:
            value = Value(self.round_values(value.name, tensor), value.order)
        source = self.transpose_value(value, order)
        if tensor.quantization:
            parameters = self._add_activation_quantization(tensor)
            self.add_node("QuantizeLinear", prefix, [source, *parameters], {}, name)
        else:
            self.add_node("Identity", prefix, [source], {}, name)
        if (dtype := self.get_tensor(name).dtype) != tensor.dtype:
            raise UnsupportedNodeError(f"its output is declared as {tensor.dtype}, but is {dtype}")
        self.values[index] = Value(name, order)

    def export_tensor(self, index: int) -> str:
        """Define the tensor with the file's name, axis order and dtype, and return that name."""
        tensor = self.model.tensors[index]
        if not self.importer.is_defined(tensor.name):
            order = get_native_order(len(self.get_shape(index)))
            if index in self.constants:
                value = Value(self.read_tensor(index, order), order)
                self.write_tensor(index, value, tensor.name)
            else:
                self.transpose_value(self.values[index], order, tensor.name)
        return tensor.name
