"""Collect loop nests, and track the view of each tensor of the graph."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence

import numpy as np

from dspsim.ir.graph import Graph, Shape
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph, TensorBinding
from dspsim.ir.view import Storage, View
from dspsim.ops.base import NodeContext, Operator
from dspsim.ops.channels_first import transpose_to_memory_order
from dspsim.ops.input_layout import choose_input_orders
from dspsim.settings import MappingOptions


def get_channels_last_order(rank: int) -> Shape:
    """Return the axis order in which kernels expect a feature map."""
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


class NestEmitter:
    """The state that each operator's ``lower`` updates."""

    def __init__(
        self,
        graph: Graph,
        options: MappingOptions,
        operators: Mapping[str, Operator],
        accelerated_windows: Container[Shape] = (),
    ) -> None:
        self.graph = graph
        self.options = options
        self.operators = operators
        self.accelerated_windows = accelerated_windows
        self.assigned_views: dict[str, View] = {}
        """The views of tensors that are produced inside another tensor's storage."""
        self.weight_use_counts = Counter(
            n.inputs[1] for n in graph.nodes if n.op in ("Gemm", "MatMul")
        )
        self.staged_weights: dict[View, View] = {}
        """The on-chip copy of each constant that many matrix products share."""
        self._views: dict[str, View] = {}
        self._nests: list[LoopNest] = []

    def get_view(self, name: str) -> View:
        """Return the view of a constant, a graph input or an earlier node's output."""
        if name not in self._views:
            tensor = self.graph.tensors[name]
            if tensor.load is None:
                self.bind_view(name, self.allocate_temporary(name, tensor.shape, tensor.dtype))
            else:
                storage = Storage(name, tensor.size, tensor.dtype, tensor.load)
                self.bind_view(name, View.make_dense(storage, tensor.shape))
        return self._views[name]

    def get_output_view(self, name: str, order: Sequence[int] | None = None) -> View:
        """Return the tensor's assigned view, or else a new storage with axes in ``order``."""
        if name not in self._views:
            tensor, assigned_view = self.graph.tensors[name], self.assigned_views.get(name)
            self.bind_view(
                name,
                assigned_view or self.allocate_temporary(name, tensor.shape, tensor.dtype, order),
            )
        return self._views[name]

    def bind_view(self, name: str, view: View) -> None:
        self._views[name] = view

    def allocate_temporary(
        self, name: str, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None
    ) -> View:
        storage = Storage(name, math.prod(shape), dtype)
        order = self.get_default_order(len(shape)) if order is None else order
        return View.make_dense(storage, shape, order)

    def get_default_order(self, rank: int) -> Shape:
        is_channels_last = self.options.layout == "channels_last"
        return get_channels_last_order(rank) if is_channels_last else tuple(range(rank))

    def add_nest(self, nest: LoopNest) -> None:
        self._nests.append(
            transpose_to_memory_order(nest) if self.options.layout == "planes" else nest
        )

    def lower_nodes(self) -> LoopNestGraph:
        """Turn every node of the graph into loop nests or views."""
        graph = self.graph
        contexts = [
            (self.operators[node.op], NodeContext(node, graph.tensors)) for node in graph.nodes
        ]
        for name, order in choose_input_orders(graph, self.get_default_order).items():
            tensor = graph.tensors[name]
            self.bind_view(name, self.allocate_temporary(name, tensor.shape, tensor.dtype, order))
        for operator, context in reversed(contexts):
            if operator.assign_views:
                operator.assign_views(context, self)
        view_nodes = []
        for operator, context in contexts:
            nest_count = len(self._nests)
            operator.lower(context, self)
            if len(self._nests) == nest_count:
                view_nodes.append(context.node.name)
        feature_maps = [
            name for node in graph.nodes for name in node.results if name in self._views
        ]
        inputs, outputs, tensors = (
            {name: TensorBinding(self.get_view(name), graph.tensors[name].quant) for name in names}
            for names in (graph.inputs, graph.outputs, feature_maps)
        )
        return LoopNestGraph(tuple(self._nests), inputs, outputs, tensors, tuple(view_nodes))
