"""Keep the large negative values of attention masks out of quantization ranges."""

import math

from dspsim.ir.graph import Graph
from dspsim.passes.edit import find_consumers, find_passthrough_inputs
from dspsim.passes.ranges import Ranges

MASK_THRESHOLD = -900.0
"""Below this a value may be a mask's. Exporters write -1e4, -1e9, the lowest float or -inf."""

_MASK_OPS = ("Add", "Sub", "Mul", "Div", "Sum", "Where", "Max", "Min", "Clip", "Cast", "Neg")
"""Operators through which a mask reaches a Softmax."""
_LOWEST_MASK = -1e30
_MIN_MASK_DEPTH = 256.0
"""How far below the other values a mask stays, so that it survives a later scaling by 1/16."""
_MIN_EXCESS = 30.0
"""A Softmax's input that extends this far below the relevant values holds a mask."""


def find_softmax_operands(graph: Graph) -> dict[str, str | None]:
    """Return the tensors that may hold a mask, because they reach a Softmax elementwise.

    A tensor whose values arrive there unchanged maps to that Softmax's input, any other to None.
    """
    operands: dict[str, str | None] = {}
    for group in reversed(graph.nodes):
        for node in (*reversed(group.fused), group):
            if node.op in ("Softmax", "LogSoftmax"):
                operands[node.inputs[0]] = node.inputs[0] if node.op == "Softmax" else None
            elif node.outputs[0] in operands:
                moved = find_passthrough_inputs(node)
                for name in moved or (node.inputs if node.op in _MASK_OPS else ()):
                    operands.setdefault(name, operands[node.outputs[0]] if moved else None)
    return operands


def exclude_masks(graph: Graph, ranges: Ranges, level_count: int) -> tuple[Ranges, set[str]]:
    """Raise the low end of each masked range, so that masked values saturate.

    Also returns the tensors that need 16 bits, since they hold a mask beside other values.
    """
    operands, adjusted, wide_names = find_softmax_operands(graph), dict(ranges), set()
    consumers = find_consumers(graph) if operands else {}
    for name, softmax_input in operands.items():
        if (measured := ranges.get(name)) is None or not measured.high < math.inf:
            continue
        unmasked_low = min(measured.unmasked_low, 0)
        # A mask is separated from the other values by a wide gap.
        is_masked = measured.low < MASK_THRESHOLD < -4 * max(measured.high, -unmasked_low)
        cutoff = ranges.get(softmax_input or name, measured).softmax_cutoff
        low = cutoff - math.log(level_count)
        if math.isfinite(low) and (is_masked or len(consumers[name]) == 1):
            if measured.low < low - _MIN_EXCESS:
                adjusted[name] = measured._replace(low=low)
        elif is_masked and unmasked_low == 0 >= measured.high:
            adjusted[name] = measured._replace(low=max(measured.low, _LOWEST_MASK), high=0)
        elif is_masked:
            depth = max(_MIN_MASK_DEPTH, 4 * (measured.high - unmasked_low))
            adjusted[name] = measured._replace(low=unmasked_low - depth)
            wide_names.add(name)
    return adjusted, wide_names
