"""Mark the float32 loop nests whose rounding errors could change an integer."""

from dataclasses import replace

from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.view import Storage

_ROUNDING_NAMES = frozenset({"floor", "ceil", "rint", "sign", "fmod", "remainder", "floor_divide"})


def _is_discontinuous(nest: LoopNest) -> bool:
    """Whether a rounding error in an input or in the result can change an output by a step."""
    return nest.kind != "host" and (
        nest.output.view.storage.dtype.kind in "iub"
        or any(
            operation.name == "quantize"
            or (operation.name in _ROUNDING_NAMES and operation.dtype.kind == "f")
            for operation in nest.kernel.epilogue
        )
    )


def mark_reproducible_nests(nest_graph: LoopNestGraph) -> LoopNestGraph:
    """Set ``is_reproducible`` for each nest that reads floats and reaches a discontinuity."""
    nests = list(nest_graph.nests)
    upstream: set[Storage] = set()
    for index, nest in reversed(list(enumerate(nests))):
        if nest.output.view.storage in upstream or _is_discontinuous(nest):
            upstream.update(operand.view.storage for operand in nest.inputs)
            ends = (*nest.inputs[:1], nest.output)
            if any(operand.view.storage.dtype.kind not in "iub" for operand in ends):
                nests[index] = replace(nest, kernel=replace(nest.kernel, is_reproducible=True))
    return replace(nest_graph, nests=tuple(nests))
