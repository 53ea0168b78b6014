"""Cut a network at the tensors that the scenario key ``outputs`` names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dspsim.errors import InputError, format_choices
from dspsim.ir.graph import Graph


def check_output_names(
    location: str,
    names: Sequence[str],
    tensor_names: Collection[str],
    outputs_by_node: Mapping[str, Sequence[str]],
) -> None:
    """Raise ``InputError`` for the first of ``names`` that is not a tensor."""
    for name in names:
        if name not in tensor_names:
            if outputs_by_node.get(name):
                remedy = f"that is a node, whose output is '{outputs_by_node[name][0]}'"
            else:
                last_names = ", ".join(
                    f"'{tensor_name}'" for tensor_name in list(tensor_names)[-3:]
                )
                remedy = format_choices(name, tensor_names, f"its last tensors are {last_names}")
            raise InputError(f"{location}: outputs: the model has no tensor '{name}'; {remedy}")


def cut_graph(graph: Graph, names: Sequence[str], location: str) -> Graph:
    """Return the part of ``graph`` that computes ``names``, with all of its inputs."""
    computed = dict.fromkeys((*graph.inputs, *(n for node in graph.nodes for n in node.outputs)))
    check_output_names(location, names, computed, {node.name: node.outputs for node in graph.nodes})
    live, nodes = {*names, *graph.inputs}, []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(filter(None, node.outputs)):
            live.update(node.inputs, node.outputs)
            nodes.append(node)
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name in live}
    return replace(graph, nodes=tuple(reversed(nodes)), tensors=tensors, outputs=tuple(names))
