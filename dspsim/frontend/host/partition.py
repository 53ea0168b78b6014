"""Collect host nodes, and group them into subgraphs when their outputs are needed.

A tensor that a DSP node reads becomes a ``Host`` node of the graph. What only the model's outputs
need becomes the graph's ``postprocessing``, in which shapes may depend on the data.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dspsim.frontend import limits
from dspsim.frontend.folding import make_constant
from dspsim.frontend.host import policy
from dspsim.frontend.host.inlining import get_standard_opset, inline_model
from dspsim.frontend.host.step import (
    HostStep,
    build_step,
    describe_static_tensor,
    infer_output_types,
    run_trial,
)
from dspsim.frontend.onnx_export import make_value_info
from dspsim.frontend.onnx_file import get_numpy_dtype
from dspsim.ir.graph import HOST_OPERATOR, HostSubgraph, Node, Postprocessing, Tensor
from dspsim.kernels.onnx_runtime import make_model
from dspsim.ops.base import UnsupportedNodeError
from dspsim.ops.registry import OPERATORS


def _has_numeric_elements(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "fiub" and tensor.dtype.isbuiltin == 1 and tensor.size > 0


class HostPartition:
    """``get_tensor`` describes a tensor that has a static shape, in the dtype in which it runs."""

    def __init__(self, get_tensor: Callable[[str], Tensor], float32_dtypes: Sequence[str]) -> None:
        self.domain_versions: dict[str, int] = {}
        """The model's opset imports."""
        self.declared_types: dict[str, onnx.TypeProto] = {}
        """The model's own annotations, which are used where shape inference fails."""
        self.requested_names: set[str] = set()
        """The nodes that the user has assigned to the host."""
        self.types: dict[str, onnx.TypeProto] = {}
        """The type of every output of a host node."""
        self._get_tensor, self._float32_dtypes = get_tensor, float32_dtypes
        self._steps: list[HostStep] = []
        self._producer_indices: dict[str, int] = {}
        """The step of each tensor that exists only on the host."""
        self._dynamic_names: set[str] = set()
        """Tensors that the DSP cannot hold, such as those with a data-dependent shape."""
        self._postprocessing_names: set[str] = set()
        """Tensors downstream of those."""
        self._product_ancestors: set[str] = set()

    def analyze_nodes(self, nodes: Sequence[Node]) -> None:
        policy.update_product_ancestors(self._product_ancestors, nodes)

    def find_host_input(self, node: Node) -> str | None:
        """Return an input that keeps ``node`` on the host, if it has one.

        After a data-dependent shape, work returns to the DSP only if it leads to a product.
        """
        names = self._postprocessing_names
        if names and (
            policy.is_product(node) or not self._product_ancestors.isdisjoint(node.outputs)
        ):
            names = self._dynamic_names
        return next((name for name in node.inputs if name in names), None)

    def describe_host_input(self, name: str) -> str:
        """Name the first host node that made the tensor ``name`` unsuitable for the DSP."""
        origin = next(
            step.node
            for step in self._list_steps([name])
            if not self._postprocessing_names.isdisjoint(step.node.outputs)
        )
        return (
            f"its input depends on node '{origin.name}' ({origin.op}), whose output has a "
            "data-dependent shape or a type that the DSP lacks"
        )

    def add_node(self, node: Node, is_postprocessing: bool = False) -> list[Tensor]:
        """Add a host node, and return those of its outputs that have a static shape."""
        input_names = policy.list_node_inputs(node)
        inputs = {name: self._get_tensor(name) for name in input_names if name not in self.types}
        types = {
            name: self.types[name] if name in self.types else make_value_info(inputs[name]).type
            for name in input_names
        }
        step = build_step(node, types, inputs, self.domain_versions)
        output_types = dict(zip(filter(None, node.outputs), self._infer_types(step)))
        tensors = map(describe_static_tensor, output_types, output_types.values())
        is_window_operator = "kernel_shape" in node.attrs or node.op in ("Resize", "Upsample")
        if is_window_operator and any(t and not t.size for t in tensors):
            raise UnsupportedNodeError("its output is empty; use a larger input")
        is_postprocessing |= not self._postprocessing_names.isdisjoint(input_names)
        self._steps.append(self._cast_outputs(step, output_types))
        self.types |= output_types
        outputs = []
        for name, output_type in output_types.items():
            self._producer_indices[name] = len(self._steps) - 1
            if tensor := describe_static_tensor(name, output_type):
                if not tensor.size and not is_postprocessing:
                    # An empty tensor has no values to compute, and Concat ignores it.
                    outputs.append(make_constant(name, np.empty(tensor.shape, tensor.dtype)))
                    continue
                outputs.append(limits.check_tensor(tensor))
            if not (tensor and _has_numeric_elements(tensor)):
                self._dynamic_names.add(name)
            if is_postprocessing or name in self._dynamic_names:
                self._postprocessing_names.add(name)
        return outputs

    def _infer_types(self, step: HostStep) -> list[onnx.TypeProto]:
        node, inputs = step.node, self._list_trial_inputs(step)
        try:
            types = infer_output_types(step)
        except UnsupportedNodeError as error:
            if inputs is None:
                raise
            # onnxruntime accepts some nodes that onnx rejects, such as PyTorch's STFT of rank 2.
            return run_trial(step, inputs, error)
        names = list(filter(None, node.outputs))
        if node.op == "Loop" and not self._product_ancestors.isdisjoint(names):
            return [self.declared_types.get(name, value) for name, value in zip(names, types)]
        if inputs is None:
            return types
        # onnx has no schemas for onnxruntime's operators, and accepts some invalid nodes that a
        # DSP operator refuses. Zeros are not valid for variable settings, such as a shape.
        is_static = all(map(describe_static_tensor, names, types))
        is_suspect = node.op in OPERATORS and (is_static or all(t.load for t in inputs[1:]))
        needs_trial = is_suspect or node.op.startswith("com.microsoft.")
        return run_trial(step, inputs) if needs_trial else types

    def _list_trial_inputs(self, step: HostStep) -> list[Tensor] | None:
        """Return None if a trial run is impossible, or might take long."""
        if "body" in step.node.attrs or not self._postprocessing_names.isdisjoint(step.inputs):
            return None
        inputs = [self._get_tensor(name) for name in step.inputs]
        is_small = sum(tensor.size for tensor in inputs) <= limits.MAX_SHAPE_INPUT_ELEMENTS
        return inputs if is_small else None

    def _cast_outputs(self, step: HostStep, types: Mapping[str, onnx.TypeProto]) -> HostStep:
        """Cast outputs such as float16 ones to float32, as which all such tensors run."""
        graph = step.model.graph
        proto = graph.node[0]
        for index, name in enumerate(step.node.outputs):
            element_type = name and types[name].tensor_type.elem_type
            if element_type and get_numpy_dtype(element_type).name in self._float32_dtypes:
                types[name].tensor_type.elem_type = to = onnx.TensorProto.FLOAT
                proto.output[index] = f"{name}/uncast"
                graph.node.append(helper.make_node("Cast", [proto.output[index]], [name], to=to))
        return step

    def is_host_only(self, name: str) -> bool:
        return name in self._producer_indices

    def extract_node(self, name: str) -> Node:
        """Return a ``Host`` node that writes the tensor ``name`` to the DSP's memory."""
        producer = self._steps[self._producer_indices[name]].node
        subgraph = self._extract_subgraph([name], needs_input=True)
        del self._producer_indices[name]
        self._postprocessing_names.discard(name)
        is_first_output = name == producer.outputs[0]
        return Node(
            HOST_OPERATOR,
            producer.name if is_first_output else f"{producer.name}/{name}",
            subgraph.inputs,
            (name,),
            {"subgraph": subgraph},
            subgraph.opset,
        )

    def extract_postprocessing(self, model_outputs: Sequence[str]) -> Postprocessing | None:
        outputs = list(filter(self.is_host_only, model_outputs))
        for name in outputs:
            if (kind := self.types[name].WhichOneof("value")) not in ("tensor_type", None):
                raise UnsupportedNodeError(
                    f"output '{name}' has a {kind}; expected a tensor. Set outputs to the tensors "
                    "from which it is built"
                )
        if not outputs:
            return None
        return Postprocessing(self._extract_subgraph(outputs), tuple(model_outputs))

    def _extract_subgraph(self, outputs: Sequence[str], needs_input: bool = False) -> HostSubgraph:
        """Return the host nodes that compute ``outputs`` from constants and the DSP's tensors."""
        steps = self._list_steps(outputs)
        names = dict.fromkeys(name for step in steps for name in step.inputs)
        tensors = [self._get_tensor(name) for name in names if not self.is_host_only(name)]
        inputs = [tensor for tensor in tensors if tensor.load is None]
        if needs_input and not inputs:
            # The passes expect every node to have an input.
            inputs = [tensor for tensor in tensors if _has_numeric_elements(tensor)][:1]
            if not inputs:
                raise UnsupportedNodeError(f"input '{outputs[0]}' depends on no numeric tensor")
        opset = max(get_standard_opset(step.model) for step in steps)

        @functools.cache
        def load_model() -> onnx.ModelProto:
            model = make_model(onnx.GraphProto(name="host"), {"": opset})
            graph = model.graph
            graph.input.extend(map(make_value_info, inputs))
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
            for tensor in tensors:
                if tensor.load and tensor not in inputs:
                    graph.initializer.append(numpy_helper.from_array(tensor.load(), tensor.name))
            for step in steps:
                # A step may also recompute an output that is already an input of the subgraph.
                ports = [*step.inputs, *(name for name in step.node.outputs if name in defined)]
                inline_model(model, step.model, dict(zip(ports, ports)), step.node.name)
            return model

        defined = set(filter(self.is_host_only, (*names, *outputs)))
        return HostSubgraph(
            tuple(step.node.name for step in steps),
            tuple(tensor.name for tensor in inputs),
            tuple(outputs),
            opset,
            load_model,
        )

    def _list_steps(self, outputs: Iterable[str]) -> list[HostStep]:
        indices: set[int] = set()
        pending = list(outputs)
        while pending:
            index = self._producer_indices.get(pending.pop())
            if index is not None and index not in indices:
                indices.add(index)
                pending += self._steps[index].inputs
        return [self._steps[index] for index in sorted(indices)]
