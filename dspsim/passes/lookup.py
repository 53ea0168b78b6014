"""Replace each elementwise function of one 8-bit tensor by a 256-entry table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dspsim.ir.graph import LOOKUP_OPERATOR, Array, Graph, Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.numbers import get_real_dtype
from dspsim.ops.registry import OPERATORS
from dspsim.passes.edit import FLOAT, find_consumers, load_constant
from dspsim.passes.ranges import TensorRange

TABLE_SIZE = 256

_ACTIVATION_OPS = frozenset(
    {"Sigmoid", "HardSigmoid", "Swish", "HardSwish", "Tanh", "Erf", "Gelu", "Mish"}
    | {"Elu", "Selu", "Celu", "Softplus", "Softsign"}
)
"""Their slopes are bounded, so rounding their input to 8 bits loses little. Log's is not."""
_GRID_SIZE = 2049


def _list_variable_inputs(node: Node, tensors: Mapping[str, Tensor]) -> set[str]:
    """Return the inputs that are not scalar constants."""
    operands = (tensors[name] for name in node.inputs if name)
    return {x.name for x in operands if not x.load or x.missing or x.size > 1}


def _get_table_input(node: Node, tensors: Mapping[str, Tensor]) -> str | None:
    """Return the only variable input of an elementwise ``node``, if it is a real feature map."""
    names = _list_variable_inputs(node, tensors) if OPERATORS[node.op].get_function else set()
    if len(names) != 1:
        return None
    x = tensors[names.pop()]
    is_real = get_real_dtype(x) == FLOAT and x.load is None
    return x.name if is_real and x.shape == tensors[node.outputs[0]].shape else None


def _is_activation(body: Sequence[Node], tensors: Mapping[str, Tensor]) -> bool:
    ops = {node.op for node in body}
    # Exporters write HardSwish as x * Clip(x + 3) / 6.
    return not ops.isdisjoint(_ACTIVATION_OPS) or (
        "Clip" in ops
        and any(n.op == "Mul" and len(_list_variable_inputs(n, tensors)) > 1 for n in body)
    )


def find_activations(group: Node, tensors: Mapping[str, Tensor]) -> list[tuple[str, range]]:
    """Find the activation functions in ``(group, *group.fused)``: their inputs and node indices."""
    nodes, activations, start = (group, *group.fused), [], 0
    if not any(node.op in _ACTIVATION_OPS or node.op == "Mul" for node in nodes):
        return []
    while start < len(nodes):
        stop = start
        if x := _get_table_input(nodes[start], tensors):
            produced: set[str] = set()
            for index, node in enumerate(nodes[start:], start):
                if not _list_variable_inputs(node, tensors) <= {x, *produced}:
                    break
                later_inputs = {name for later in nodes[index + 1 :] for name in later.inputs}
                is_real = get_real_dtype(tensors[node.outputs[0]]) == FLOAT
                stop = index + 1 if is_real and produced.isdisjoint(later_inputs) else stop
                produced.add(node.outputs[0])
        if x and _is_activation(nodes[start:stop], tensors):
            activations.append((x, range(start, stop)))
            start = stop
        else:
            start += 1
    return activations


def find_table_tensors(graph: Graph) -> Iterator[str]:
    """Yield the input and the output of each activation that can become a table."""
    for group in graph.nodes:
        for x, indices in find_activations(group, graph.tensors):
            yield from (x, (group, *group.fused)[indices[-1]].outputs[0])


@np.errstate(all="ignore")
def _evaluate_body(
    body: Sequence[Node], x: str, reals: Array, tensors: Mapping[str, Tensor]
) -> Array:
    """Apply ``body`` to the values ``reals`` of ``x``, with every rounding that it has."""
    values = {x: reals}
    for node in body:
        get_function, y = OPERATORS[node.op].get_function, tensors[node.outputs[0]]
        assert get_function is not None
        function = get_function(NodeContext(node, tensors))
        for constant in (tensors[name] for name in function.operands if name not in values):
            stored = load_constant(constant)
            values[constant.name] = (
                constant.quant.dequantize(stored) if constant.quant else stored
            ).ravel()
        reals = function.function(*(values[name] for name in function.operands))
        reals = reals.astype(get_real_dtype(y))
        values[y.name] = reals = (
            y.quant.dequantize(y.quant.quantize(reals, y.dtype)) if y.quant else reals
        )
    return reals


def trim_saturated_range(
    body: Sequence[Node], x: str, measured: TensorRange, tensors: Mapping[str, Tensor]
) -> tuple[float, float]:
    """Return the range of ``x`` without the ends on which ``body`` is constant to half a step."""
    low, high = measured.low, measured.high
    # The second pass resolves a transition that is narrow beside the range.
    for _ in range(2):
        grid = np.linspace(low, high, _GRID_SIZE, dtype=FLOAT)
        values = _evaluate_body(body, x, grid, tensors)
        tolerance = np.ptp(values) / (4 * TABLE_SIZE)
        if not 0 < tolerance < np.inf:
            break
        first = np.argmax(np.abs(values - values[0]) > tolerance) - 1
        last = _GRID_SIZE - np.argmax(np.abs(values - values[-1])[::-1] > tolerance)
        low, high = float(grid[first]), float(grid[last])
    return low, high


def make_lookup_node(
    body: Sequence[Node], x: str, tensors: Mapping[str, Tensor], has_scales: bool = True
) -> Node:
    """Tabulate ``body``, whose input ``x`` and whose output are 8-bit tensors."""
    body = [replace(node, fused=()) for node in body]
    source, target = tensors[x], tensors[body[-1].outputs[0]]
    assert source.quant and target.quant
    table = np.zeros(TABLE_SIZE, target.dtype)
    if has_scales:
        reals = source.quant.dequantize(np.arange(TABLE_SIZE) + np.iinfo(source.dtype).min)
        table = target.quant.quantize(_evaluate_body(body, x, reals, tensors), target.dtype)
    attrs = {"table": tuple(table.tolist()), "body": tuple(body)}
    return Node(LOOKUP_OPERATOR, body[0].name, (x,), (target.name,), attrs, body[0].opset)


def list_source_nodes(group: Node) -> list[Node]:
    """Return the model's nodes that a fused group computes, with each table's body in its place."""
    return [
        source
        for node in (group, *group.fused)
        for source in (node.attrs["body"] if node.op == LOOKUP_OPERATOR else (node,))
    ]


def _is_8_bit(tensor: Tensor) -> bool:
    return tensor.quant is not None and tensor.dtype.itemsize == 1


def tabulate_layers(graph: Graph, has_scales: bool = True) -> Graph:
    """Replace each run of elementwise layers between two 8-bit tensors by one table.

    This changes no value, since the table includes the roundings between those layers.
    """
    tensors, nodes = graph.tensors, dict(enumerate(graph.nodes))
    consumers: Mapping[str, list[int]] = {}
    for index, group in enumerate(graph.nodes):
        x = _get_table_input(group, tensors) if index in nodes else None
        if x is None or not _is_8_bit(tensors[x]):
            continue
        consumers = consumers or find_consumers(graph)
        indices = _find_function_layers(index, x, nodes, consumers, tensors)
        body = [node for i in indices for node in list_source_nodes(nodes[i])]
        if sum(_count_operations(node, tensors) for node in body) > 1:
            for other in indices[1:]:
                del nodes[other]
            nodes[index] = make_lookup_node(body, x, tensors, has_scales)
    return replace(graph, nodes=tuple(nodes.values()))


def _count_operations(node: Node, tensors: Mapping[str, Tensor]) -> float:
    get_function = OPERATORS[node.op].get_function
    assert get_function is not None
    return get_function(NodeContext(node, tensors)).operation_count


def _find_function_layers(
    first: int,
    x: str,
    nodes: Mapping[int, Node],
    consumers: Mapping[str, list[int]],
    tensors: Mapping[str, Tensor],
) -> list[int]:
    """Return the longest run of layers from ``first`` that is a function of ``x`` alone."""
    known, pending, indices, length = {x}, {first}, list[int](), 0
    while (group := nodes.get(index := min(pending, default=-1))) is not None:
        for node in (group, *group.fused):
            is_elementwise = OPERATORS[node.op].get_function and node.op != LOOKUP_OPERATOR
            is_function = is_elementwise and _list_variable_inputs(node, tensors) <= known
            if not is_function or tensors[node.outputs[0]].shape != tensors[x].shape:
                return indices[:length]
            known.add(node.outputs[0])
        indices.append(index)
        pending.remove(index)
        if not pending and _is_8_bit(tensors[group.results[0]]):
            length = len(indices)
        pending.update(consumers[group.results[0]])
    return indices[:length]
