"""The registry of supported operators, and their shape inference and lowering."""

from collections.abc import Container, Mapping, Set
from dataclasses import replace

from dspsim.ir.graph import Graph, Node, Shape, Tensor
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ops import (
    arithmetic,
    concat,
    conv,
    deconv,
    gather_elements,
    grid_sample,
    host,
    layout,
    lookup,
    matmul,
    normalize,
    pad,
    pool,
    quantize,
    reduce,
    resize,
    select,
    top_k,
)
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.settings import MappingOptions

_FAMILIES = (
    arithmetic,
    concat,
    conv,
    deconv,
    gather_elements,
    grid_sample,
    host,
    layout,
    lookup,
    matmul,
    normalize,
    pad,
    pool,
    quantize,
    reduce,
    resize,
    select,
    top_k,
)
OPERATORS: Mapping[str, Operator] = {
    name: operator for family in _FAMILIES for name, operator in family.OPERATORS.items()
}


def drop_unused_outputs(node: Node, used_names: Set[str]) -> Node:
    """Drop the optional outputs that have no consumer, such as Dropout's mask."""
    if node.op not in OPERATORS or node.op == "Split":
        return node
    last = max(
        (index for index, name in enumerate(node.outputs) if name and name in used_names), default=0
    )
    return replace(node, outputs=node.outputs[: last + 1])


def infer_outputs(node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """Return the node's outputs, or raise ``UnsupportedNodeError``."""
    if node.op not in OPERATORS:
        raise UnsupportedNodeError("this operator is not supported")
    operator, context = OPERATORS[node.op], NodeContext(node, tensors)
    shapes = operator.infer_shapes(context)
    for tensor in (context.get_input(0), *(tensors[name] for name in node.inputs if name)):
        if tensor.dtype.kind not in "fiub":
            raise UnsupportedNodeError(f"'{tensor.name}' is {tensor.dtype}, which is not supported")
    checked_shapes = shapes if node.op == "Concat" else (*shapes, context.get_input(0).shape)
    if empty_shapes := [shape for shape in checked_shapes if 0 in shape]:
        raise UnsupportedNodeError(f"a tensor of shape {empty_shapes[0]} holds no values")
    dtype = operator.infer_dtype(context) if operator.infer_dtype else context.get_input(0).dtype
    if extra_outputs := [name for name in node.outputs[len(shapes) :] if name]:
        raise UnsupportedNodeError(
            f"its optional output '{extra_outputs[0]}' is not supported, and is read"
        )
    dtypes = (
        dtype,
        *(dtype if operator.optional_output_dtype is None else operator.optional_output_dtype,)
        * len(shapes),
    )
    return [Tensor(*output) for output in zip(node.outputs, shapes, dtypes) if output[0]]


def lower_graph(
    graph: Graph, options: MappingOptions, accelerated_windows: Container[Shape] = ()
) -> LoopNestGraph:
    """Describe each node as loops over tiles; 3D nodes are spliced to 2D if ``options`` say so.

    ``accelerated_windows`` are the filter sizes that an accelerator takes only without dilation.
    """
    return NestEmitter(graph, options, OPERATORS, accelerated_windows).lower_nodes()
