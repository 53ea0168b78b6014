"""Bound a layer's result where a rounding error may cross a discontinuity in its epilogue."""

import numpy as np

from dspsim.analysis.reference.compare import compute_rounding_margin, compute_tolerance
from dspsim.analysis.reference.float64 import evaluate_float64
from dspsim.analysis.reference.segments import (
    InputLoader,
    cut_graph,
    iterate_tensors,
    list_ancestors,
)
from dspsim.ir.graph import HOST_OPERATOR, Array, Graph, Node
from dspsim.ops.registry import OPERATORS
from dspsim.passes.parts import make_uniform_labels

DISCONTINUOUS_OPS = frozenset(
    {"ArgMax", "ArgMin", "Cast", "Ceil", "Floor", "Round", "Sign", "Mod", "QuantizeLinear"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ThresholdedRelu"}
    | {"TopK", HOST_OPERATOR}
)
_RELATIVE_PERTURBATION = 0.1
"""Of the tolerance, since a single layer's rounding error is far below a network's."""


def _is_step_function(node: Node, graph: Graph) -> bool:
    """Return whether a rounding error in an input can change the result by a whole step."""
    if node.op not in DISCONTINUOUS_OPS or node.op == HOST_OPERATOR:
        return False
    inputs = (graph.tensors[name] for name in node.inputs if name and name not in graph.inputs)
    is_float_cast = node.op == "Cast" and graph.tensors[node.outputs[0]].dtype.kind == "f"
    return not is_float_cast and any(x.dtype.kind == "f" and not x.load for x in inputs)


def is_continuous(graph: Graph, name: str) -> bool:
    """Return whether no step function lies between a computed float and the tensor ``name``."""
    return not any(_is_step_function(node, graph) for node in list_ancestors(graph, [name]))


def compute_epilogue_bounds(
    graph: Graph, load_input: InputLoader, name: str
) -> tuple[Array, Array] | None:
    """Return the least and greatest values of ``name`` when its epilogue's input is perturbed.

    ``graph`` is cut at the layer's inputs. Returns None if the epilogue is continuous.
    """
    nodes = list_ancestors(graph, [name])
    heads = (i for i, node in enumerate(nodes) if not OPERATORS[node.op].get_function)
    head_index = max(heads, default=0)
    source = graph.tensors[nodes[head_index].outputs[0]]
    has_step = any(_is_step_function(node, graph) for node in nodes[head_index + 1 :])
    if not has_step or source.dtype.kind != "f":
        return None
    ((_, values),) = iterate_tensors(graph, load_input, [source.name])
    exact = evaluate_float64(graph, load_input, [source.name])[source.name]
    labels = make_uniform_labels(values.shape)
    margin = _RELATIVE_PERTURBATION * compute_tolerance(values, labels)
    margin = margin + compute_rounding_margin(values, exact, labels)
    epilogue, origins = cut_graph(graph, [source.name])

    def evaluate_epilogue(operand: Array) -> Array:
        def load_operand(each: str) -> Array:
            return np.asarray(operand, source.dtype) if each in origins else load_input(each)

        return dict(iterate_tensors(epilogue, load_operand, [name]))[name]

    results = [evaluate_epilogue(values + sign * margin) for sign in (-1, 0, 1)]
    return np.min(results, 0), np.max(results, 0)
