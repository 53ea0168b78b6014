"""Unroll Scan, and a Loop whose trip count is a constant."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from dspsim.frontend import limits, onnx_nodes
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.frontend.host.inlining import iterate_graphs, rename_tensors
from dspsim.ir.graph import Node
from dspsim.kernels.onnx_runtime import iterate_node_inputs
from dspsim.ops.base import UnsupportedNodeError

_MIN_SCAN_OPSET = 9
"""Before this opset, Scan had a batch axis and sequence lengths."""


class _BodyInliner:
    """Add copies of the node's body. What no iteration changes is added once, and shared."""

    def __init__(self, builder: SubgraphBuilder, trip_count: int) -> None:
        self._builder, self._body = builder, builder.context.get_attribute("body")
        if not 0 < trip_count * (len(self._body.node) + 1) <= limits.MAX_NODE_COUNT:
            raise UnsupportedNodeError(
                f"{trip_count:,} iterations do not unroll to between 1 and "
                f"{limits.MAX_NODE_COUNT:,} nodes"
            )
        self._variant_names = {value.name for value in self._body.input}
        for _, proto in onnx_nodes.sort_live_nodes(self._body):
            if not self._variant_names.isdisjoint(iterate_node_inputs(proto)):
                self._variant_names.update(filter(None, proto.output))
        self._local_names: set[str] = set()
        for graph in iterate_graphs(self._body):
            self._local_names.update(value.name for value in (*graph.input, *graph.initializer))
            self._local_names.update(name for proto in graph.node for name in proto.output)
        self._make_name = functools.cache(builder.make_name)
        self._added_outputs: set[tuple[str, ...]] = set()
        for proto in self._body.initializer:
            name = self._make_name(proto.name)
            builder.nodes.append(Node("Constant", name, (), (name,), {"value": proto}))

    def add_iteration(self, index: int, inputs: Sequence[str]) -> list[str]:
        """Return the names of the body's outputs."""
        if len(inputs) != len(self._body.input):
            raise UnsupportedNodeError(
                f"its body has {len(self._body.input)} inputs; expected {len(inputs)}"
            )
        ports = {value.name: name for value, name in zip(self._body.input, inputs)}

        def rename_tensor(name: str) -> str:
            if name in ports or name not in self._local_names:
                return ports.get(name, name)
            return self._make_name(f"step{index}/{name}" if name in self._variant_names else name)

        graph = onnx.GraphProto(node=self._body.node, output=self._body.output)
        rename_tensors(graph, rename_tensor)
        for proto in graph.node:
            proto.name = next(filter(None, proto.output), "")
        for node in onnx_nodes.read_nodes(graph, self._builder.context.node.opset):
            if node.outputs not in self._added_outputs:
                self._added_outputs.add(node.outputs)
                self._builder.nodes.append(node)
        return [value.name for value in graph.output]


def _bind_outputs(
    builder: SubgraphBuilder, states: Sequence[str], scanned: Sequence[Sequence[str]]
) -> None:
    """Bind the final ``states``, then stack the outputs that ``scanned`` lists by iteration."""
    context = builder.context
    for index, state in enumerate(states):
        builder.bind_output(builder.add_node("Identity", f"state{index}", state), index)
    axes = dict(enumerate(context.get_attribute("scan_output_axes", ())))
    directions = dict(enumerate(context.get_attribute("scan_output_directions", ())))
    for index, names in enumerate(zip(*scanned)):
        if builder.is_output_used(len(states) + index):
            axis, ordered = axes.get(index, 0), names[:: -1 if directions.get(index) else 1]
            parts = [builder.add_node("Unsqueeze", f"scan{index}/part", n, [axis]) for n in ordered]
            stacked = builder.add_node("Concat", f"scan{index}", *parts, axis=axis)
            builder.bind_output(stacked, len(states) + index)


def _expand_scan(builder: SubgraphBuilder) -> None:
    context = builder.context
    input_count = len(context.node.inputs)
    state_count = input_count - context.get_attribute("num_scan_inputs")
    if context.node.opset < _MIN_SCAN_OPSET or not 0 <= state_count < input_count:
        raise UnsupportedNodeError(f"expected opset {_MIN_SCAN_OPSET} or later, and a scan input")
    tensors = [context.get_input(index) for index in range(state_count, input_count)]
    declared_axes = context.get_attribute("scan_input_axes") or (0,) * len(tensors)
    directions = context.get_attribute("scan_input_directions") or (0,) * len(tensors)
    axes = [context.normalize_axes([a], len(t.shape))[0] for a, t in zip(declared_axes, tensors)]
    lengths = {tensor.shape[axis] for tensor, axis in zip(tensors, axes)}
    if len(lengths) != 1:
        raise UnsupportedNodeError(f"its scan inputs have different lengths, {sorted(lengths)}")
    (trip_count,) = lengths
    inliner, scanned = _BodyInliner(builder, trip_count), []
    states = list(context.node.inputs[:state_count])
    for step in range(trip_count):
        indices = [np.array(-1 - step if is_reverse else step) for is_reverse in directions]
        elements = [
            builder.add_node("Gather", f"step{step}/input", tensor.name, index, axis=axis)
            for tensor, index, axis in zip(tensors, indices, axes)
        ]
        outputs = inliner.add_iteration(step, [*states, *elements])
        states = outputs[:state_count]
        scanned.append(outputs[state_count:])
    _bind_outputs(builder, states, scanned)


def _is_condition_constant(body: onnx.GraphProto) -> bool:
    """Whether the body returns its own condition input, or a constant true."""
    if len(body.input) < 2 or not body.output:
        return False
    name = body.output[0].name
    constants = {proto.name: proto for proto in body.initializer}
    for _, proto in reversed(onnx_nodes.sort_live_nodes(body)):
        if proto.op_type == "Identity" and name in proto.output:
            name = proto.input[0]
        elif proto.op_type == "Constant" and name in proto.output:
            constants[name] = proto.attribute[0].t
    if name in constants:
        constant = constants[name]
        return all(constant.raw_data or constant.int32_data or [False])
    return bool(name == body.input[1].name)


def _expand_loop(builder: SubgraphBuilder) -> None:
    context = builder.context
    trip_counts = context.get_integer_argument("M", 0)
    is_counted = np.all(context.get_argument("cond", 1, True)) and trip_counts
    if not (is_counted and trip_counts and _is_condition_constant(context.get_attribute("body"))):
        raise UnsupportedNodeError("its trip count depends on a condition")
    inliner, scanned = _BodyInliner(builder, trip_counts[0]), []
    states = list(context.node.inputs[2:])
    condition = builder.add_node("Identity", "condition", np.array(True))
    for step in range(trip_counts[0]):
        counter = builder.add_node("Identity", f"step{step}/counter", np.array(step, np.int64))
        _, *outputs = inliner.add_iteration(step, [counter, condition, *states])
        states = outputs[: len(states)]
        scanned.append(outputs[len(states) :])
    _bind_outputs(builder, states, scanned)


EXPANDERS: Mapping[str, Expander] = {"Scan": _expand_scan, "Loop": _expand_loop}
