"""Select the expansion of a node."""

from collections.abc import Mapping

from dspsim.frontend.expansion import (
    affine_grid,
    contrib,
    einsum,
    functions,
    indexing,
    loops,
    normalization,
    recurrent,
)
from dspsim.frontend.expansion.builder import Expander
from dspsim.ir.graph import Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.registry import OPERATORS

EXPANDERS: Mapping[str, Expander] = {
    op: expander
    for module in (affine_grid, contrib, einsum, indexing, loops, normalization, recurrent)
    for op, expander in module.EXPANDERS.items()
}


def find_expander(node: Node, tensors: Mapping[str, Tensor]) -> Expander | None:
    """Return None if the operator has a kernel, or has neither an expansion nor a function body."""
    if node.op == "Split" and indexing.has_empty_part(NodeContext(node, tensors)):
        return indexing.expand_split
    if node.op in OPERATORS:
        return None
    if node.op in EXPANDERS:
        return EXPANDERS[node.op]
    return functions.expand_function if functions.has_function_body(node) else None
