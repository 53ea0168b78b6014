"""Build a graph layer by layer, with seeded weights."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dspsim.frontend import limits, seeded
from dspsim.ir.graph import Array, Graph, Node, Shape, Tensor
from dspsim.ops import registry
from dspsim.ops.base import UnsupportedNodeError

Sizes = int | Sequence[int]
"""One value per spatial axis, or a single value for all of them."""

BIAS_DEVIATION = 0.05

ACTIVATIONS = {
    "relu": "Relu",
    "relu6": "Clip",
    "leakyrelu": "LeakyRelu",
    "sigmoid": "Sigmoid",
    "hardsigmoid": "HardSigmoid",
    "hardswish": "HardSwish",
    "tanh": "Tanh",
    "gelu": "Gelu",
    "silu": "Sigmoid",
}


def make_unique_names(names: Sequence[str]) -> Iterator[str]:
    """Yield ``names``, with a numeric suffix on each duplicate."""
    used_names, counts = set(names), dict[str, int]()
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in used_names:
                counts[name] += 1
            name = f"{name}_{counts[name]}"
            used_names.add(name)
        yield name


class GraphBuilder:
    """Each ``add_*`` method takes the layer's name and input, and returns its output's name.

    An invalid layer raises ``UnsupportedNodeError``.
    """

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.inputs: list[str] = []

    def build_graph(self, *outputs: str, notes: Sequence[str] = ()) -> Graph:
        nodes, inputs = tuple(self.nodes), tuple(self.inputs)
        return Graph(self.name, nodes, self.tensors, inputs, outputs, tuple(notes))

    def get_shape(self, x: str) -> Shape:
        return self.tensors[x].shape

    def get_channel_count(self, x: str) -> int:
        if len(self.get_shape(x)) < 2:
            raise UnsupportedNodeError(
                f"needs a batch and channels, but its input is {self.get_shape(x)}"
            )
        return self.get_shape(x)[1]

    def declare_tensor(self, tensor: Tensor) -> str:
        if tensor.name in self.tensors:
            raise UnsupportedNodeError(
                f"the name '{tensor.name}' is already in use; give each layer a unique name"
            )
        self.tensors[tensor.name] = limits.check_tensor(tensor)
        return tensor.name

    def add_input(self, name: str, shape: Shape) -> str:
        self.inputs.append(name)
        return self.declare_tensor(Tensor(name, shape, np.dtype(np.float32)))

    def add_constant(self, name: str, values: Array) -> str:
        return self.declare_tensor(Tensor(name, values.shape, values.dtype, lambda: values))

    def add_weight(self, name: str, shape: Shape, deviation: float, mean: float = 0.0) -> str:
        return self.declare_tensor(
            seeded.make_seeded_constant(self.seed, name, shape, deviation, mean)
        )

    def add_node(self, op: str, name: str, *inputs: str, **attrs: Any) -> str:
        if len(self.nodes) == limits.MAX_NODE_COUNT:
            raise UnsupportedNodeError(
                f"the network is over the limit of {limits.MAX_NODE_COUNT:,} nodes"
            )
        node = Node(op, name, inputs, (name,), attrs)
        self.declare_tensor(*registry.infer_outputs(node, self.tensors))
        self.nodes.append(node)
        return name

    def add_parameters(
        self, name: str, shape: Shape, bias: bool, act: str | None, gain: float = 1.0
    ) -> list[str]:
        """Add weights and bias with He initialization, which preserves activation variance."""
        deviation = gain * math.sqrt((2 if act else 1) / max(1, math.prod(shape[1:])))
        weight = self.add_weight(f"{name}.weight", shape, deviation)
        if not bias:
            return [weight]
        return [weight, self.add_weight(f"{name}.bias", shape[:1], BIAS_DEVIATION)]

    def broadcast_sizes(self, x: str, sizes: Sizes) -> Shape:
        return (sizes,) * (len(self.get_shape(x)) - 2) if isinstance(sizes, int) else tuple(sizes)

    def make_window_attributes(
        self, x: str, kernel: Sizes, stride: Sizes, pad: Sizes | str
    ) -> dict[str, Any]:
        """``pad`` is symmetric, or lists all begins and then all ends, or is an ``auto_pad``."""
        attrs = {
            "kernel_shape": self.broadcast_sizes(x, kernel),
            "strides": self.broadcast_sizes(x, stride),
        }
        if isinstance(pad, str):
            return {**attrs, "auto_pad": pad}
        pads = self.broadcast_sizes(x, pad)
        return {**attrs, "pads": pads * 2 if len(pads) == len(self.get_shape(x)) - 2 else pads}

    def add_activation(self, name: str, x: str, act: str) -> str:
        if act == "silu":
            return self.add_node("Mul", name, x, self.add_node(ACTIVATIONS[act], f"{name}.gate", x))
        clip_range = {"min": 0, "max": 6} if act == "relu6" else {}
        bounds = [
            self.add_constant(f"{name}.{k}", np.array(v, np.float32)) for k, v in clip_range.items()
        ]
        return self.add_node(ACTIVATIONS[act], name, x, *bounds)

    def apply_activation(self, x: str, act: str | None) -> str:
        return self.add_activation(f"{x}.{act}", x, act) if act else x

    def add_conv(
        self,
        name: str,
        x: str,
        channels: int,
        kernel: Sizes,
        stride: Sizes = 1,
        pad: Sizes | str | None = None,
        *,
        groups: int = 1,
        dilation: Sizes = 1,
        bias: bool = True,
        act: str | None = "relu",
        gain: float = 1.0,
    ) -> str:
        """``pad`` defaults to ``kernel // 2`` on both sides."""
        kernel_shape = self.broadcast_sizes(x, kernel)
        attrs = self.make_window_attributes(
            x, kernel_shape, stride, [n // 2 for n in kernel_shape] if pad is None else pad
        )
        shape = (channels, self.get_channel_count(x) // groups, *kernel_shape)
        operands = self.add_parameters(name, shape, bias, act, gain)
        attrs.update(group=groups, dilations=self.broadcast_sizes(x, dilation))
        return self.apply_activation(self.add_node("Conv", name, x, *operands, **attrs), act)

    def add_dense(
        self,
        name: str,
        x: str,
        channels: int,
        *,
        bias: bool = True,
        act: str | None = None,
        gain: float = 1.0,
    ) -> str:
        if len(self.get_shape(x)) != 2:
            x = self.add_node("Flatten", f"{name}.flatten", x)
        operands = self.add_parameters(name, (channels, self.get_channel_count(x)), bias, act, gain)
        return self.apply_activation(self.add_node("Gemm", name, x, *operands, transB=1), act)

    def add_pool(
        self,
        name: str,
        x: str,
        kernel: Sizes,
        stride: Sizes | None = None,
        pad: Sizes | str = 0,
        *,
        op: str = "MaxPool",
        **attrs: Any,
    ) -> str:
        window = self.make_window_attributes(x, kernel, kernel if stride is None else stride, pad)
        return self.add_node(op, name, x, **window, **attrs)

    def add_sum(self, name: str, *operands: str, act: str | None = None) -> str:
        return self.apply_activation(
            self.add_node("Add" if len(operands) == 2 else "Sum", name, *operands), act
        )

    def add_expand_block(self, name: str, x: str, narrow: int, wide: int, stride: Sizes = 1) -> str:
        """Concatenate a 1x1 convolution of ``narrow`` channels and a 3x3 one of ``wide``."""
        pointwise = self.add_conv(f"{name}.1x1", x, narrow, 1, stride)
        spatial = self.add_conv(f"{name}.3x3", x, wide, 3, stride)
        return self.add_node("Concat", name, pointwise, spatial, axis=1)

    def add_light_block(self, name: str, x: str, narrow: int, wide: int, stride: Sizes = 1) -> str:
        """Add P 1x1 kernels, then J (``narrow``) 1x1 and L (``wide``) 3x3 kernels in parallel."""
        width = self.get_channel_count(x)
        if min(narrow, wide) < 1 or width != narrow + 3 * wide:
            max_wide = (width - 1) // 3
            remedy = (
                f"take L from 1 to {max_wide} and J = {width} - 3*L"
                if max_wide
                else "widen its input"
            )
            raise UnsupportedNodeError(
                f"a light layer needs P = J + 3*L with J, L >= 1, but P = {width} (its input's "
                f"channels), J = {narrow} and L = {wide}; {remedy}"
            )
        return self.add_expand_block(
            name, self.add_conv(f"{name}.mix", x, width, 1), narrow, wide, stride
        )
