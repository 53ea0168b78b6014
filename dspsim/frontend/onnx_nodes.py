"""Read the live nodes of an ONNX graph: validated, named and topologically sorted."""

import functools
import graphlib
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import onnx
from onnx import helper

from dspsim.errors import format_choices
from dspsim.frontend import limits
from dspsim.frontend.builder import make_unique_names
from dspsim.frontend.contrib_attributes import CONTRIB_ATTRIBUTES
from dspsim.frontend.onnx_export import find_schema
from dspsim.ir.graph import OPSET, Node
from dspsim.kernels.onnx_runtime import MIN_OPSET, iterate_node_inputs
from dspsim.ops.base import UnsupportedNodeError

_STANDARD_DOMAINS = ("", "ai.onnx")
_EARLY_OPERATORS = {"LayerNormalization": 17, "ThresholdedRelu": 10}
"""Operators that onnxruntime accepts in any opset, and the opset that standardized each."""
_ANNOTATION = re.compile(
    r"__.*|_output_shapes|consumed_inputs|(weight|act|output)_size|(weight|bias|input|out|add)_bits"
)
"""Attributes that cannot change a node's values: those that ONNX reserves for tools, and the bit
widths that ZigZag, Stream and DORY record."""


class _OperatorSignature(NamedTuple):
    """The part of an operator's schema that validation needs. onnx copies it on every access."""

    attribute_types: Mapping[str, int]
    required_attributes: tuple[str, ...]
    input_counts: range
    output_counts: range


@functools.cache
def _find_signature(op: str, opset: int) -> _OperatorSignature | None:
    if (schema := find_schema(op, opset)) is None:
        return None
    attributes = schema.attributes
    return _OperatorSignature(
        {name: int(attribute.type) for name, attribute in attributes.items()},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
    )


def get_opset_version(model: onnx.ModelProto) -> int:
    versions = [o.version for o in model.opset_import if o.domain in _STANDARD_DOMAINS]
    opset: int = max(versions, default=OPSET)
    if opset < MIN_OPSET:
        raise UnsupportedNodeError(
            f"its opset {opset} is older than {MIN_OPSET}; export it again, or upgrade it "
            "with onnx.version_converter"
        )
    if opset > onnx.defs.onnx_opset_version():
        raise UnsupportedNodeError(
            f"its opset {opset} is newer than the installed onnx supports; upgrade onnx, or export "
            f"it at opset {OPSET}"
        )
    return opset


def is_annotation(attribute_name: str) -> bool:
    return _ANNOTATION.fullmatch(attribute_name) is not None


def sort_live_nodes(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    """Return the nodes that the outputs depend on, with their indices, in topological order."""
    nodes = list(graph.node)
    outputs = [(name, index) for index, node in enumerate(nodes) for name in node.output if name]
    producers = dict(outputs)
    if len(producers) < len(outputs):
        raise UnsupportedNodeError("two nodes write the same tensor; export the model again")
    dependencies: dict[int, list[int]] = {}
    pending = [producers[info.name] for info in graph.output if info.name in producers]
    while pending:
        if (index := pending.pop()) not in dependencies:
            names = iterate_node_inputs(nodes[index])
            dependencies[index] = [producers[name] for name in names if name in producers]
            pending += dependencies[index]
    order = sorted(dependencies)
    if any(other >= index for index, others in dependencies.items() for other in others):
        try:
            order = list(graphlib.TopologicalSorter(dependencies).static_order())
        except graphlib.CycleError:
            raise UnsupportedNodeError("its nodes form a cycle; export the model again") from None
    return [(index, nodes[index]) for index in order]


def _decode_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode_attribute, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_attribute(attribute: onnx.AttributeProto) -> Any:
    # Most attributes are integer lists, for which onnx's generic accessor is several times slower.
    if attribute.type == onnx.AttributeProto.INTS and not attribute.ref_attr_name:
        return tuple(attribute.ints)
    return _decode_attribute(helper.get_attribute_value(attribute))


def _make_attribute_error(definer: str, name: str, defined_names: Collection[str]) -> ValueError:
    return ValueError(
        f"{definer} defines no attribute '{name:.60}' for it, and ignoring that could change the "
        f"result; {format_choices(name, defined_names, 'remove it')}"
    )


def _validate_contrib_node(proto: onnx.NodeProto, op: str) -> list[onnx.AttributeProto]:
    """Like ``_validate_node``, for an operator without a schema. onnxruntime validates the rest."""
    if (defined_names := CONTRIB_ATTRIBUTES.get(op)) is None:
        return list(proto.attribute)
    attributes = [attribute for attribute in proto.attribute if not is_annotation(attribute.name)]
    for attribute in attributes:
        if attribute.name not in defined_names:
            raise _make_attribute_error("onnxruntime", attribute.name, defined_names)
    return attributes


def _validate_node(
    proto: onnx.NodeProto, signature: _OperatorSignature, opset: int
) -> list[onnx.AttributeProto]:
    """Return the node's attributes, without annotations."""
    types, attributes = signature.attribute_types, {}
    for attribute in proto.attribute:
        if (name := attribute.name) not in types:
            if is_annotation(name):
                continue
            raise _make_attribute_error(f"opset {opset}", name, types)
        if attribute.type != types[name] or name in attributes:
            type_name = onnx.AttributeProto.AttributeType.Name(types[name]).lower()
            raise ValueError(f"attribute '{name}' must be given once, as {type_name}")
        attributes[name] = attribute
    for name in signature.required_attributes:
        if name not in attributes:
            raise ValueError(f"the required attribute '{name}' is missing")
    if len(proto.input) not in signature.input_counts:
        raise ValueError(f"it cannot have {len(proto.input)} inputs")
    if len(proto.output) not in signature.output_counts:
        raise ValueError(f"it cannot have {len(proto.output)} outputs")
    return list(attributes.values())


def _read_node(proto: onnx.NodeProto, name: str, opset: int) -> Node:
    """An operator from another domain is qualified with it, as in ``com.microsoft.QGemm``."""
    op = proto.op_type if proto.domain in _STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"
    opset = max(opset, _EARLY_OPERATORS.get(op, opset))
    signature = _find_signature(op, opset)
    try:
        if not signature and onnx.defs.has(op):
            raise ValueError(f"opset {opset} does not have this operator")
        attributes = (
            _validate_node(proto, signature, opset)
            if signature
            else _validate_contrib_node(proto, op)
        )
        attrs = {a.name: _read_attribute(a) for a in attributes}
    except ValueError as error:
        raise UnsupportedNodeError(f"node '{name}' ({op}) is not valid ONNX: {error}") from None
    for subgraph in (value for value in attrs.values() if type(value) is onnx.GraphProto):
        for inner in subgraph.node:
            _read_node(inner, f"{name}/{inner.name or inner.op_type}", opset)
    return Node(op, name, tuple(proto.input), tuple(proto.output), attrs, opset)


def read_nodes(graph: onnx.GraphProto, opset: int) -> list[Node]:
    """An unnamed node is named after its operator and its index in the file."""
    if len(graph.node) > limits.MAX_NODE_COUNT:
        raise UnsupportedNodeError(
            f"it has more than {limits.MAX_NODE_COUNT:,} nodes, the limit; split the model"
        )
    protos = sort_live_nodes(graph)
    names = make_unique_names([proto.name or f"{proto.op_type}_{index}" for index, proto in protos])
    return [_read_node(proto, name, opset) for (_, proto), name in zip(protos, names)]
