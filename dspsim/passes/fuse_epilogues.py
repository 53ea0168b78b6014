"""Fuse elementwise nodes into their producer's epilogue, so that intermediates stay on chip."""

from collections.abc import Mapping, Set
from dataclasses import replace

from dspsim.ir.graph import Graph, Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.registry import OPERATORS
from dspsim.passes.edit import FLOAT, find_consumers
from dspsim.passes.operands import QUANTIZE

MAX_EPILOGUE_LENGTH = 16
"""Enough for a normalization, a decomposed GELU and a residual. It bounds a tile's operands."""


def fuse_epilogues(graph: Graph, fuse_residuals: bool = True) -> Graph:
    """Give each node the longest valid epilogue, preserving the order of the producers."""
    consumers = find_consumers(graph)
    pending = dict(enumerate(graph.nodes))
    available = {
        "",
        *graph.inputs,
        *(name for name, tensor in graph.tensors.items() if tensor.load),
    }
    # Without ``fuse_residuals``, an epilogue reads only constants and its producer's output.
    operands = available if fuse_residuals else available - set(graph.inputs)
    nodes = []
    for index, node in enumerate(graph.nodes):
        if pending.pop(index, None) is None:
            continue
        if OPERATORS[node.op].supports_epilogue and not any(node.outputs[1:]):
            epilogue = _find_epilogue(
                graph.tensors[node.outputs[0]], pending, consumers, operands, graph.tensors
            )
            if epilogue:
                node = replace(
                    node, fused=tuple(pending.pop(consumer_index) for consumer_index in epilogue)
                )
        nodes.append(node)
        available.update(node.results)
    return replace(graph, nodes=tuple(nodes))


def _find_epilogue(
    last: Tensor,
    pending: Mapping[int, Node],
    consumers: Mapping[str, list[int]],
    available: Set[str],
    tensors: Mapping[str, Tensor],
) -> list[int]:
    """Return the longest node sequence after ``last`` whose intermediates are private."""
    intermediates: set[str] = set()
    unfused_consumers: set[int] = set()
    epilogue: list[int] = []
    valid_length = 0
    while len(epilogue) < MAX_EPILOGUE_LENGTH:
        intermediates.add(last.name)
        unfused_consumers.update(consumers[last.name])
        node = pending.get(consumer_index := min(unfused_consumers, default=-1))
        if node is None or not all(
            name in intermediates or name in available for name in node.inputs
        ):
            break
        context = NodeContext(node, tensors)
        if not _can_fuse(context, last, intermediates, bool(epilogue)):
            break
        unfused_consumers.remove(consumer_index)
        epilogue.append(consumer_index)
        last = context.result
        if not unfused_consumers and (last.dtype == FLOAT or last.quant):
            valid_length = len(epilogue)
    return epilogue[:valid_length]


def _can_fuse(
    context: NodeContext, last: Tensor, intermediates: Set[str], is_last_fused: bool
) -> bool:
    node, result = context.node, context.result
    get_function = OPERATORS[node.op].get_function
    if get_function is None or result.shape != last.shape or any(node.outputs[1:]):
        return False
    # A quantized tensor ends the epilogue, unless a clamp at the same scale follows.
    is_clamp = node.op in ("Relu", "Clip") and last.quant and last.quant is result.quant
    # Plain integers and booleans may occur within an epilogue, as in a requantization.
    is_plain = last.dtype == FLOAT or (is_last_fused and last.quant is None)
    if not (is_plain or is_clamp) or node.op == QUANTIZE:
        return False
    return intermediates.isdisjoint(get_function(context).shapes or ())
