"""The output shape, kernel and stride of each layer."""

from collections.abc import Iterable

from dspsim.analysis.layers import LayerResult
from dspsim.ir.graph import Graph

_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger")


def annotate_geometry(layers: Iterable[LayerResult], graph: Graph) -> None:
    """Set ``output_shape``, ``kernel`` and ``stride`` of the layers that are nodes of ``graph``."""
    nodes = {node.name: node for node in graph.nodes}
    for layer in layers:
        if (node := nodes.get(layer.name)) is None:
            continue
        layer.output_shape = list(map(int, graph.tensors[node.outputs[0]].shape))
        kernel = node.attrs.get("kernel_shape")
        if kernel is None and node.op in _CONVOLUTIONS:
            kernel = graph.tensors[node.inputs[1]].shape[2:]
        if kernel is not None:
            layer.kernel = list(map(int, kernel))
            layer.stride = list(map(int, node.attrs.get("strides") or [1] * len(kernel)))
