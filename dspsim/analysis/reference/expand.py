"""Express a lowered graph in standard float ONNX operators, for the reference runtime."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dspsim.ir.graph import LOOKUP_OPERATOR, Array, Graph, Node, Quantization, Tensor
from dspsim.passes.dequantize import find_bias_quantizations
from dspsim.passes.edit import FLOAT, load_constant, make_unique_name, replace_inputs
from dspsim.passes.operands import DEQUANTIZE, QUANTIZE

ROUNDING_OFFSET = "dspsim/rounding offset"
"""A scalar graph input, in quantization steps, that is added before a table's input is rounded."""

_QUANTIZE_OPSET = 10


def expand_fused_nodes(graph: Graph, constant_dtype: type = np.float32) -> Graph:
    """Unfuse every epilogue and replace quantized tensors by floats of the same name.

    Only the roundings at a look-up table's input and output remain. Quantized constants are
    dequantized to ``constant_dtype`` whenever they are loaded.
    """
    tensors = dict(graph.tensors)
    quants = {name: tensor.quant for name, tensor in tensors.items() if tensor.quant}
    for name, quant in (quants | find_bias_quantizations(graph)).items():
        tensor = tensors[name]
        load = tensor.load and partial(_dequantize_constant, tensor, quant, constant_dtype)
        tensors[name] = replace(tensor, dtype=FLOAT, quant=None, load=load)
    tensors[ROUNDING_OFFSET] = Tensor(ROUNDING_OFFSET, (), FLOAT)
    nodes: list[Node] = []
    for node in graph.nodes:
        for part in (replace(node, fused=()), *node.fused):
            if part.op == LOOKUP_OPERATOR:
                nodes += _expand_lookup(part, graph, tensors)
            elif part.op == "MatMul" and len(part.inputs) > 2:
                product = _add_tensor(tensors, f"{part.name}/product", tensors[part.outputs[0]])
                nodes.append(Node("MatMul", product, part.inputs[:2], (product,), {}, part.opset))
                nodes.append(replace(part, op="Add", inputs=(product, part.inputs[2])))
            else:
                nodes.append(part)
    return replace(graph, nodes=tuple(nodes), tensors=tensors, source=None)


def _dequantize_constant(tensor: Tensor, quant: Quantization, dtype: type) -> Array:
    reals: Array = load_constant(tensor).astype(dtype)
    reals -= quant.zero_point
    reals *= quant.scale
    return reals


def _add_tensor(tensors: dict[str, Tensor], name: str, template: Tensor) -> str:
    name = make_unique_name(name, tensors)
    tensors[name] = replace(template, name=name)
    return name


def _expand_lookup(node: Node, graph: Graph, tensors: dict[str, Tensor]) -> Iterator[Node]:
    (source,), (target,) = node.inputs, node.outputs
    rounded = _add_tensor(tensors, f"{node.name}/table input", tensors[source])
    unrounded = _add_tensor(tensors, f"{node.name}/table output", tensors[target])
    yield from _round_tensor(graph.tensors[source], source, rounded, node.opset, tensors)
    *body, last = (replace_inputs(part, {source: rounded}) for part in node.attrs["body"])
    yield from (*body, replace(last, outputs=(unrounded,)))
    yield from _round_tensor(graph.tensors[target], unrounded, target, node.opset, tensors)


def _round_tensor(
    encoding: Tensor, source: str, target: str, opset: int, tensors: dict[str, Tensor]
) -> list[Node]:
    """Return nodes that round the float ``source`` to the values that ``encoding`` can hold."""
    assert encoding.quant
    nodes, opset = [], max(opset, _QUANTIZE_OPSET)

    def add_constant(value: Array) -> str:
        template = Tensor("", (), value.dtype, lambda: value)
        return _add_tensor(tensors, f"{target}/{value.dtype}", template)

    def add_node(op: str, template: Tensor, *inputs: str) -> str:
        name = _add_tensor(tensors, f"{target}/{op}", template)
        nodes.append(Node(op, name, inputs, (name,), opset=opset))
        return name

    scale, zero_point = map(add_constant, (encoding.quant.scale, encoding.quant.zero_point))
    offset = add_node("Mul", tensors[ROUNDING_OFFSET], ROUNDING_OFFSET, scale)
    shifted = add_node("Add", tensors[source], source, offset)
    stored = add_node(QUANTIZE, replace(encoding, quant=None), shifted, scale, zero_point)
    last = Node(DEQUANTIZE, f"{stored}/real", (stored, scale, zero_point), (target,), opset=opset)
    return [*nodes, last]
