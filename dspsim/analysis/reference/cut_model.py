"""Evaluate a quantized model file piecewise, each piece on the simulated integer tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import onnx

from dspsim.analysis.reference.runtime import run_reference
from dspsim.analysis.reference.segments import SEGMENT_BYTES
from dspsim.frontend.onnx_export import make_value_info
from dspsim.ir.graph import Array, Graph
from dspsim.kernels.onnx_runtime import iterate_node_inputs
from dspsim.passes.edit import FLOAT, make_unique_name


def iterate_cut_model(
    model: onnx.ModelProto,
    graph: Graph,
    inputs: Mapping[str, Array],
    stored: Mapping[str, Array],
    names: Sequence[str],
) -> Iterator[tuple[str, Array]]:
    """Yield the tensors ``names`` of ``model``, whose nodes read ``stored`` in place of their own.

    ``graph`` is the imported ``model``, which is modified.
    """
    cuts = {name: make_unique_name(f"{name}/simulated", graph.tensors) for name in stored}
    for node in model.graph.node:
        node.input[:] = [cuts.get(name, name) for name in node.input]
    model.graph.input.extend(
        make_value_info(replace(graph.tensors[name], name=cut)) for name, cut in cuts.items()
    )
    feeds = {**inputs, **{cut: stored[name] for name, cut in cuts.items()}}
    start = size_bytes = 0
    for end, name in enumerate(names, 1):
        size_bytes += graph.tensors[name].size * FLOAT.itemsize
        if size_bytes >= SEGMENT_BYTES or end == len(names):
            subgraph = _extract_model(model, graph, names[start:end])
            yield from run_reference(graph, feeds, subgraph.SerializeToString()).items()
            start, size_bytes = end, 0


def _extract_model(model: onnx.ModelProto, graph: Graph, outputs: Sequence[str]) -> onnx.ModelProto:
    """Return the part of ``model`` that ``outputs`` depend on. Its nodes may be in any order."""
    source = model.graph
    producers = {name: index for index, node in enumerate(source.node) for name in node.output}
    indices, pending = set[int](), list(outputs)
    for name in pending:
        if name and name in producers and producers[name] not in indices:
            indices.add(producers[name])
            pending += iterate_node_inputs(source.node[producers[name]])
    required = set(pending)
    declared = {info.name: info for info in source.output}
    subgraph = onnx.helper.make_graph(
        [source.node[index] for index in sorted(indices)],
        source.name or "piece",
        [info for info in source.input if info.name in required],
        [declared.get(name) or make_value_info(graph.tensors[name]) for name in outputs],
        [tensor for tensor in source.initializer if tensor.name in required],
        sparse_initializer=[t for t in source.sparse_initializer if t.values.name in required],
    )
    return onnx.helper.make_model(
        subgraph, ir_version=model.ir_version, opset_imports=model.opset_import
    )
