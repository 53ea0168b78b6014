"""Convert a quantized graph to float32."""

from dataclasses import replace

import numpy as np

from dspsim.ir.graph import Array, Graph, Node, Quantization, Tensor
from dspsim.passes.edit import (
    CONTRACTION_OPS,
    FLOAT,
    compute_accumulator_scale,
    dequantize_constant,
    find_passthrough_inputs,
    make_unique_name,
    replace_inputs,
)
from dspsim.passes.fold_qdq import fold_qdq_nodes, has_qdq_nodes
from dspsim.passes.operands import DEQUANTIZE, QUANTIZE
from dspsim.passes.simplify import drop_identities

_CLIP_INPUTS_OPSET = 11


def find_bias_quantizations(graph: Graph) -> dict[str, Quantization]:
    """Return the implicit quantization of each integer bias, which is its accumulators'."""
    zero_point, tensors = np.zeros((), np.int8), graph.tensors
    return {
        node.inputs[2]: Quantization(compute_accumulator_scale(node, tensors), zero_point)
        for node in graph.nodes
        if node.op in CONTRACTION_OPS and any(node.inputs[2:])
        if tensors[node.inputs[2]].dtype != FLOAT and tensors[node.inputs[0]].quant
    }


def dequantize_graph(graph: Graph) -> Graph:
    """Replace every quantized tensor by a float one of the same name, without saturation."""
    tensors = {name: dequantize_constant(t) if t.quant else t for name, t in graph.tensors.items()}
    for name, quant in find_bias_quantizations(graph).items():
        tensors[name] = dequantize_constant(replace(graph.tensors[name], quant=quant))
    return replace(graph, tensors=tensors, source=None)


def convert_to_float(original: Graph) -> Graph:
    """Remove a model's rounding, so that it can run at another precision.

    Saturation is kept as a Clip, because quantizers omit a Relu that saturation makes redundant.
    """
    if not has_qdq_nodes(original):
        return original
    graph = fold_qdq_nodes(drop_identities(original), folds_runtime_scales=False)
    tensors = dict(dequantize_graph(graph).tensors)
    opset = max(node.opset for node in original.nodes)

    def add_scalar(name: str, array: Array) -> str:
        name = make_unique_name(name, tensors)
        tensors[name] = Tensor(name, (), array.dtype, lambda: array)
        return name

    def add_float_tensor(tensor: Tensor, role: str) -> str:
        name = make_unique_name(f"{tensor.name}/{role}", tensors)
        tensors[name] = Tensor(name, tensor.shape, FLOAT)
        return name

    def make_boundary_node(op: str, boundary: Tensor, source: str, target: str) -> Node:
        assert boundary.quant
        scale = add_scalar(f"{boundary.name}/scale", boundary.quant.scale)
        zero_point = add_scalar(
            f"{boundary.name}/zero point", boundary.quant.zero_point.astype(boundary.dtype)
        )
        return Node(
            op, f"{boundary.name}/{op}", (source, scale, zero_point), (target,), opset=opset
        )

    def make_clip_node(tensor: Tensor, source: str, target: str) -> Node:
        assert tensor.quant
        low, high = tensor.quant.dequantize(np.array(tensor.quant.get_limits(tensor.dtype)))
        name = f"{tensor.name}/Clip"
        if opset < _CLIP_INPUTS_OPSET:
            return Node("Clip", name, (source,), (target,), {"min": low, "max": high}, opset)
        bounds = add_scalar(f"{name}/min", np.array(low)), add_scalar(f"{name}/max", np.array(high))
        return Node("Clip", name, (source, *bounds), (target,), opset=opset)

    # The model's integer inputs and outputs stay integers.
    boundaries = [
        graph.tensors[name] for name in dict.fromkeys((*original.inputs, *original.outputs))
    ]
    boundaries = [
        boundary
        for boundary in boundaries
        if boundary.quant and original.tensors[boundary.name].dtype != FLOAT
    ]
    names = {boundary.name: add_float_tensor(boundary, "real") for boundary in boundaries}
    tensors.update({boundary.name: original.tensors[boundary.name] for boundary in boundaries})
    nodes = [
        make_boundary_node(DEQUANTIZE, p, p.name, names[p.name])
        for p in boundaries
        if p.name in original.inputs
    ]
    for node in graph.nodes:
        outputs, clips = [names.get(name, name) for name in node.outputs], []
        sources = {graph.tensors[name].quant for name in find_passthrough_inputs(node)}
        for index, y in enumerate(graph.tensors.get(name) for name in node.outputs):
            if y and y.quant and sources != {y.quant}:
                target, outputs[index] = outputs[index], add_float_tensor(y, "unclipped")
                clips.append(make_clip_node(y, outputs[index], target))
        nodes += [replace(replace_inputs(node, names), outputs=tuple(outputs)), *clips]
    nodes += [
        make_boundary_node(QUANTIZE, p, names[p.name], p.name)
        for p in boundaries
        if p.name not in original.inputs
    ]
    return replace(graph, nodes=tuple(nodes), tensors=tensors, source=None)
