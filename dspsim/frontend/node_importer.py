"""Import ONNX nodes: each is folded, expanded, given to the DSP or the host, or refused."""

import functools
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from dspsim.frontend import folding, limits, onnx_file, onnx_nodes, quantized
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.frontend.expansion.functions import simplify_node
from dspsim.frontend.expansion.registry import EXPANDERS, find_expander
from dspsim.frontend.host.partition import HostPartition
from dspsim.frontend.host.policy import (
    NO_KERNEL_REASON,
    check_host_policy,
    has_container_type,
    list_node_inputs,
)
from dspsim.frontend.onnx_export import get_element_type
from dspsim.ir.graph import Node, Postprocessing, Tensor
from dspsim.kernels.onnx_runtime import iterate_consumed_names
from dspsim.ops import registry
from dspsim.ops.base import NodeContext, UnsupportedNodeError


class NodeImporter:
    """Import nodes in topological order, continuing after an unsupported one to report them all."""

    def __init__(
        self, path: Path, constants: Mapping[str, Tensor], float32_dtypes: Sequence[str]
    ) -> None:
        self.path, self.float32_dtypes = path, float32_dtypes
        self.known_tensors = dict(constants)
        """Every tensor defined so far. Constants have the dtype that the file declares."""
        self.tensors: dict[str, Tensor] = {}
        """The tensors that the imported graph references."""
        self.nodes: list[Node] = []
        self.unresolved: dict[str, bool] = {}
        """Tensors downstream of an unsupported node, and whether each would be a constant."""
        self.unsupported: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.consumed_names: set[str] = set()
        self.converted_dtypes: set[str] = set()
        self.host = HostPartition(self.get_tensor, float32_dtypes)

    def convert_to_float32(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == np.float32 or tensor.dtype.name not in self.float32_dtypes:
            return tensor
        self.converted_dtypes.add(tensor.dtype.name)
        load = tensor.load
        load_float32 = load and functools.cache(lambda: load().astype(np.float32))
        return replace(tensor, dtype=np.dtype(np.float32), load=load_float32)

    def get_tensor(self, name: str) -> Tensor:
        """Describe a tensor in the dtype in which it runs."""
        return self.tensors.get(name) or self.convert_to_float32(self.known_tensors[name])

    def is_defined(self, name: str) -> bool:
        return name in self.known_tensors or name in self.unresolved or name in self.host.types

    def is_constant(self, name: str) -> bool:
        tensor = self.known_tensors.get(name)
        return tensor.load is not None if tensor else self.unresolved.get(name, False)

    def import_nodes(self, nodes: Sequence[Node], graph: onnx.GraphProto) -> None:
        self.consumed_names.update(iterate_consumed_names(graph))
        self.host.analyze_nodes(nodes)
        for node in nodes:
            for part in quantized.rewrite_integer_node(node, self.known_tensors):
                self.import_node(part)

    def inline_branch(self, node: Node) -> None:
        """Inline an If with a constant condition, which is how PyTorch exports squeeze."""
        condition = self.known_tensors[node.inputs[0]].load
        graph = node.attrs["then_branch" if condition and condition().all() else "else_branch"]
        self.known_tensors.update(onnx_file.read_constants(graph, self.path))
        nodes = onnx_nodes.read_nodes(graph, node.opset) + [
            Node("Identity", name, (info.name,), (name,), opset=node.opset)
            for info, name in zip(graph.output, node.outputs)
        ]
        self.import_nodes(
            [replace(inner, name=f"{node.name}/{inner.name}") for inner in nodes], graph
        )

    def import_node(self, node: Node, allow_folding: bool = True) -> None:
        inputs = list_node_inputs(node)
        for name in inputs:
            if not self.is_defined(name):
                raise UnsupportedNodeError(
                    f"node '{node.name}' reads '{name}', which no node produces"
                )
        if any(name in self.tensors for name in node.outputs):
            raise UnsupportedNodeError(
                f"node '{node.name}' writes a tensor that exists; export the model again"
            )
        if node.op == "If" and inputs[0] in self.known_tensors and self.is_constant(inputs[0]):
            self.inline_branch(node)
            return
        if node.op == "CastLike" and node.inputs[1] in self.known_tensors:
            to = get_element_type(self.known_tensors[node.inputs[1]])
            attrs = {**node.attrs, "to": to}
            node, inputs = replace(node, op="Cast", inputs=node.inputs[:1], attrs=attrs), inputs[:1]
        if node.op in folding.SHAPE_OPERATORS:
            is_foldable = inputs[0] in self.known_tensors or inputs[0] in self.unresolved
        else:
            is_foldable = allow_folding and all(map(self.is_constant, inputs))
            is_foldable = is_foldable and folding.can_fold(node, self.known_tensors)
            is_foldable = is_foldable and not has_container_type(node)
        outputs: list[Tensor] = []
        try:
            if not self.unresolved.keys().isdisjoint(inputs):
                if not (is_foldable or node.op in registry.OPERATORS or find_expander(node, {})):
                    check_host_policy(
                        node, NO_KERNEL_REASON, node.name in self.host.requested_names
                    )
            else:
                outputs = self.fold_node(node) if is_foldable else self.partition_node(node)
        except UnsupportedNodeError as reason:
            self.record_unsupported(node, str(reason))
            if not is_foldable and all(name in self.known_tensors for name in inputs):
                outputs = self.infer_unsupported_outputs(node)
        self.known_tensors.update({tensor.name: tensor for tensor in outputs})
        self.unresolved.update(
            {name: is_foldable for name in node.outputs if not self.is_defined(name)}
        )

    def fold_node(self, node: Node) -> list[Tensor]:
        value = node.attrs.get("value")
        if node.op == "Constant" and isinstance(value, onnx.TensorProto):
            return [onnx_file.read_constant(value, node.outputs[0], self.path)]
        return folding.fold_constant_node(node, self.known_tensors, str(self.path))

    def partition_node(self, node: Node) -> list[Tensor]:
        """Assign a node to the DSP, expanded if necessary, or else to the host."""
        if node.name in self.host.requested_names:
            check_host_policy(node, NO_KERNEL_REASON, allows_product=True)
            return self.host.add_node(node)
        try:
            if name := self.host.find_host_input(node):
                raise UnsupportedNodeError(self.host.describe_host_input(name))
            expander = find_expander(node, self.known_tensors)
            if expander is None:
                return self.append_node(registry.drop_unused_outputs(node, self.consumed_names))
            builder = self.expand_node(node, expander)
        except UnsupportedNodeError as error:
            check_host_policy(node, str(error))
            try:
                return self.host.add_node(node)
            except UnsupportedNodeError:
                has_kernel = node.op in registry.OPERATORS and not self.host.find_host_input(node)
                if has_kernel or node.op in EXPANDERS.keys() - {"Loop"}:
                    raise error from None
                raise
        self.known_tensors.update(builder.constants)
        self.consumed_names.update(name for part in builder.nodes for name in part.inputs)
        self.host.analyze_nodes(builder.nodes)
        for part in builder.nodes:
            allow_folding = part.name not in builder.unfoldable_names
            self.import_node(simplify_node(part, self.known_tensors), allow_folding)
        return []

    def expand_node(self, node: Node, expander: Expander) -> SubgraphBuilder:
        tensors = {name: self.get_tensor(name) for name in node.inputs if name}
        inputs = list(node.inputs)
        for index, name in enumerate(node.inputs):
            if name and tensors[name].dtype != self.known_tensors[name].dtype:
                # Constant folding must see the converted dtype too.
                inputs[index] = alias = f"{node.name}/float32 input {index}"
                self.known_tensors[alias] = tensors[alias] = replace(tensors[name], name=alias)
        outputs = tuple(name if name in self.consumed_names else "" for name in node.outputs)
        if node.op in EXPANDERS and any(outputs):
            node = replace(node, outputs=outputs)
        context = NodeContext(replace(node, inputs=tuple(inputs)), tensors)
        builder = SubgraphBuilder(context, self.consumed_names)
        expander(builder)
        return builder

    def append_node(self, node: Node) -> list[Tensor]:
        if node.op == "Cast":
            dtype = onnx_file.get_numpy_dtype(node.attrs.get("to", 0))
            to = get_element_type(self.convert_to_float32(Tensor(node.name, (), dtype)))
            node = replace(node, attrs={**node.attrs, "to": to})
        inputs = {name: self.get_tensor(name) for name in node.inputs if name}
        outputs = [limits.check_tensor(t) for t in registry.infer_outputs(node, inputs)]
        variable_inputs = (name for name, tensor in inputs.items() if tensor.load is None)
        for name in filter(self.host.is_host_only, variable_inputs):
            self.nodes.append(self.host.extract_node(name))
            self.tensors.update({each: self.get_tensor(each) for each in self.nodes[-1].inputs})
        self.tensors.update(inputs | {tensor.name: tensor for tensor in outputs})
        self.nodes.append(node)
        return outputs

    def append_host_node(self, node: Node) -> None:
        """Run ``node`` on the host, and likewise every node downstream of it."""
        outputs = self.host.add_node(node, is_postprocessing=True)
        self.known_tensors.update({tensor.name: tensor for tensor in outputs})

    def bind_outputs(
        self, model_outputs: Sequence[str], model_inputs: Container[str]
    ) -> tuple[tuple[str, ...], Postprocessing | None]:
        """Return the DSP's outputs, and the host nodes that compute the other ``model_outputs``."""
        for name in model_outputs:
            if not self.is_defined(name):
                raise UnsupportedNodeError(
                    f"no node produces its output '{name}'; export the model again"
                )
        outputs = [name for name in model_outputs if not self.host.is_host_only(name)]
        postprocessing = self.host.extract_postprocessing(model_outputs)
        if postprocessing:
            outputs += (name for name in postprocessing.subgraph.inputs if name not in model_inputs)
        self.tensors.update({name: self.get_tensor(name) for name in outputs})
        return tuple(dict.fromkeys(outputs)), postprocessing

    def record_unsupported(self, node: Node, reason: str) -> None:
        self.unsupported[node.op, quantized.find_unsupported_reason(node) or reason].append(
            node.name
        )

    def infer_unsupported_outputs(self, node: Node) -> list[Tensor]:
        """Infer an unsupported node's outputs with onnx, so that its consumers are validated."""
        try:
            return folding.infer_onnx_outputs(node, self.known_tensors) or []
        except UnsupportedNodeError:
            return []
