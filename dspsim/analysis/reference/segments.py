"""Evaluate a graph's intermediate tensors in onnxruntime, in bounded memory."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from dspsim.analysis.reference.runtime import run_reference
from dspsim.ir.graph import Array, Graph, Node
from dspsim.passes.edit import make_unique_name, replace_inputs

type InputLoader = Callable[[str], Array]
"""Returns the value of a graph input. It is called whenever a segment needs that input."""

SEGMENT_BYTES = 2**24
"""A segment ends once its requested tensors reach this size."""


def iterate_tensors(
    graph: Graph, load_input: InputLoader, names: Collection[str]
) -> Iterator[tuple[str, Array]]:
    """Yield the node outputs ``names`` in graph order. ``graph`` has no fused nodes.

    Each segment of nodes runs in its own session, and only live tensors pass between segments.
    """
    requested, nodes = set(names), list_ancestors(graph, names)
    last_use = {name: index for index, node in enumerate(nodes) for name in node.inputs}
    live: dict[str, Array] = {}
    start = size_bytes = 0
    for end, node in enumerate(nodes, 1):
        tensors = (graph.tensors[name] for name in node.outputs if name in requested)
        size_bytes += sum(tensor.size * tensor.dtype.itemsize for tensor in tensors)
        if size_bytes < SEGMENT_BYTES and end < len(nodes):
            continue
        segment = nodes[start:end]
        produced = [name for member in segment for name in member.outputs if name]
        outputs = [name for name in produced if name in requested or last_use.get(name, 0) >= end]
        live |= _run_segment(graph, segment, outputs, live, load_input)
        results = [(name, live[name]) for name in reversed(outputs) if name in requested]
        live = {name: array for name, array in live.items() if last_use.get(name, 0) >= end}
        while results:
            yield results.pop()
        start, size_bytes = end, 0


def _run_segment(
    graph: Graph,
    nodes: Sequence[Node],
    outputs: Sequence[str],
    live: dict[str, Array],
    load_input: InputLoader,
) -> dict[str, Array]:
    produced = {name for node in nodes for name in node.outputs}
    consumed = dict.fromkeys(name for node in nodes for name in node.inputs if name)
    feeds = {
        name: live[name] if name in live else load_input(name)
        for name in consumed
        if name not in produced and graph.tensors[name].load is None
    }
    segment = Graph(graph.name, tuple(nodes), graph.tensors, tuple(feeds), tuple(outputs))
    return run_reference(segment, feeds)


def list_ancestors(graph: Graph, names: Collection[str]) -> list[Node]:
    """Return the nodes on which the tensors ``names`` depend, in graph order."""
    required, nodes = set(names), []
    for node in reversed(graph.nodes):
        if not required.isdisjoint(node.results):
            nodes.append(node)
            required.update(name for part in (node, *node.fused) for name in part.inputs if name)
    return nodes[::-1]


def cut_graph(graph: Graph, names: Collection[str]) -> tuple[Graph, dict[str, str]]:
    """Make the consumers of each tensor in ``names`` read a new graph input instead.

    Also returns the original tensor's name for each new input.
    """
    tensors = dict(graph.tensors)
    cuts = {name: make_unique_name(f"{name}/simulated", tensors) for name in names}
    tensors.update({cut: replace(tensors[name], name=cut) for name, cut in cuts.items()})
    nodes = tuple(replace_inputs(node, cuts) for node in graph.nodes)
    inputs = (*graph.inputs, *cuts.values())
    origins = {cut: name for name, cut in cuts.items()}
    return Graph(graph.name, nodes, tensors, inputs, graph.outputs), origins
