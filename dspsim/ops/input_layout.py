"""Choose the memory layout in which the host writes each graph input."""

from collections import defaultdict
from collections.abc import Callable

from dspsim.ir.graph import Graph, Node, Shape

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def choose_input_orders(
    graph: Graph, get_default_order: Callable[[int], Shape]
) -> dict[str, Shape]:
    """Return the axis order of each input that is only transposed or reshaped.

    A channels-last input that is transposed for a convolution, as in a TFLite model, is stored so
    that the transposed view has the default order for its rank, and needs no copy.
    """
    consumers: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for name in node.inputs:
            consumers[name].append(node)
    orders = {}
    for name in graph.inputs:
        rank, candidates = len(graph.tensors[name].shape), set()
        pending, default = list(consumers[name]), get_default_order(rank)
        while pending:
            node = pending.pop()
            if node.op == "Identity":
                pending += consumers[node.outputs[0]]
            elif node.op == "Transpose":
                perm = node.attrs.get("perm") or range(rank)[::-1]
                candidates.add(tuple(perm[axis] % rank for axis in default))
            else:
                candidates.add(tuple(range(rank)) if node.op in _RESHAPES else default)
        if len(candidates) == 1:
            orders[name] = candidates.pop()
    return orders
