"""Collect the nodes and constants that replace one node."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import numpy as np

from dspsim.frontend.folding import make_constant
from dspsim.ir.graph import OPSET, Array, Node, Tensor
from dspsim.ops.base import NodeContext

type NodeInput = str | float | Array | Sequence[int]
"""A tensor name, or a constant: a float is float32, and a sequence of integers is int64."""


class SubgraphBuilder:
    """Name each new node and its output tensor ``<node name>/<label>``."""

    def __init__(self, context: NodeContext, reserved_names: Container[str]) -> None:
        self.context = context
        self.nodes: list[Node] = []
        self.constants: dict[str, Tensor] = {}
        self.unfoldable_names: set[str] = set()
        """The nodes that run on the DSP even if all their inputs are constants."""
        self._reserved_names = reserved_names
        self._names: set[str] = set()

    def make_name(self, label: str) -> str:
        base_name = name = f"{self.context.node.name}/{label}"
        suffix = 1
        while name in self._names or name in self._reserved_names:
            suffix += 1
            name = f"{base_name}_{suffix}"
        self._names.add(name)
        return name

    def add_node(self, op: str, label: str, *inputs: NodeInput, **attrs: object) -> str:
        """Append a node of opset ``OPSET``, and return the name of its output."""
        name = self.make_name(label)
        input_names = tuple(
            value if isinstance(value, str) else self._add_constant(f"{label}/input{index}", value)
            for index, value in enumerate(inputs)
        )
        self.nodes.append(Node(op, name, input_names, (name,), attrs, OPSET))
        return name

    def add_slice(self, label: str, source: str, axis: int, start: int, stop: int) -> str:
        return self.add_node("Slice", label, source, [start], [stop], [axis])

    def add_transpose(self, label: str, source: str, permutation: Sequence[int]) -> str:
        if list(permutation) == sorted(permutation):
            return source
        return self.add_node("Transpose", label, source, perm=tuple(permutation))

    def inherit_node_name(self) -> None:
        """Give the last node the expanded node's name, which scenario keys may refer to."""
        self.nodes[-1] = replace(self.nodes[-1], name=self.context.node.name)

    def is_output_used(self, index: int) -> bool:
        return any(self.context.node.outputs[index : index + 1])

    def bind_output(self, source: str, index: int = 0) -> None:
        """Define the expanded node's output ``index`` as the tensor ``source``.

        If the last node produces ``source``, its output is renamed, and ``source`` is undefined.
        """
        if not self.is_output_used(index):
            return
        if not self.nodes or self.nodes[-1].outputs != (source,):
            self.add_node("Identity", f"output{index}", source)
        self.nodes[-1] = replace(self.nodes[-1], outputs=(self.context.node.outputs[index],))

    def _add_constant(self, label: str, value: float | Array | Sequence[int]) -> str:
        if not isinstance(value, np.ndarray):
            value = np.array(value, np.int64 if isinstance(value, Sequence) else np.float32)
        name = self.make_name(label)
        self.constants[name] = make_constant(name, value)
        return name


type Expander = Callable[[SubgraphBuilder], None]
"""Adds the subgraph of ``builder.context.node``, or raises ``UnsupportedNodeError``."""
