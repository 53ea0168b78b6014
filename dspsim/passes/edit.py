"""Graph utilities for the passes: consumers, input replacement and lazy constants."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from dspsim.ir.graph import Array, Graph, Node, Shape, Tensor
from dspsim.kernels.quantization import dequantize_values
from dspsim.ops.numbers import compute_accumulator_bound
from dspsim.ops.registry import OPERATORS

FLOAT = np.dtype(np.float32)
CONTRACTION_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
"""The operators whose inputs are a feature map, weights and an optional bias."""
MAX_INTEGER_BIAS = 2**30
"""The limit of an int32 bias, which reserves half of the accumulator's range for products."""


def find_consumers(graph: Graph) -> dict[str, list[int]]:
    """Map each tensor to its consumers' indices. A graph output has index ``len(graph.nodes)``."""
    consumers = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        for name in dict.fromkeys(node.inputs):
            consumers[name].append(index)
    for name in graph.outputs:
        consumers[name].append(len(graph.nodes))
    return consumers


def replace_inputs(node: Node, names: Mapping[str, str]) -> Node:
    """Return ``node`` with its inputs renamed according to ``names``."""
    inputs = tuple(names.get(name, name) for name in node.inputs)
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name += "'"
    return name


def load_constant(tensor: Tensor) -> Array:
    assert tensor.load is not None
    return tensor.load()


def add_constant(
    tensors: dict[str, Tensor],
    name: str,
    shape: Shape,
    compute: Callable[[], Array],
    sources: Iterable[Tensor] = (),
) -> str:
    """Add a float constant that is computed lazily from ``sources``, and return its name."""
    name = make_unique_name(name, tensors)
    load = cache(lambda: np.array(np.broadcast_to(compute(), shape), FLOAT, order="C"))
    tensors[name] = Tensor(name, shape, FLOAT, load, missing=any(t.missing for t in sources))
    return name


def dequantize_constant(tensor: Tensor) -> Tensor:
    """Return the float32 equivalent of a quantized tensor."""
    load = tensor.load and cache(lambda: dequantize_values(load_constant(tensor), tensor.quant))
    return replace(tensor, dtype=FLOAT, quant=None, load=load)


def bind_constant_input(
    node: Node, index: int, constant: Tensor, tensors: dict[str, Tensor]
) -> Node:
    """Return ``node`` with input ``index`` bound to a private copy of ``constant``."""
    name = make_unique_name(f"{node.name}/{constant.dtype} {index}", tensors)
    tensors[name] = replace(constant, name=name)
    return replace_input(node, index, name)


def get_channel_shape(node: Node, weights: Tensor) -> Shape | None:
    """Return the shape that broadcasts a per-output-channel value against ``weights``, if any."""
    shape = weights.shape
    if node.op == "Conv" or node.attrs.get("transB"):
        axis = 0
    elif node.op != "ConvTranspose":
        if len(shape) != 2:
            return None
        axis = 1
    elif node.attrs.get("group", 1) == 1:
        axis = 1
    elif shape[:2] == (node.attrs["group"], 1):
        axis = 0
    else:
        return None
    return tuple(size if a == axis else 1 for a, size in enumerate(shape))


def has_codebook(weights: Tensor) -> bool:
    """Return whether ``weights`` share a codebook, which per-channel scaling would destroy."""
    return weights.codebook_bits is not None


def find_equivalence_classes(
    names: Iterable[str], links: Iterable[Sequence[str]]
) -> list[list[str]]:
    """Partition ``names`` such that the members of each link are in one class."""
    group = {name: [name] for name in names}
    for link in links:
        members = [name for name in link if name in group]
        for first, second in pairwise(members):
            small, large = sorted((group[first], group[second]), key=len)
            if small is not large:
                large += small
                group.update(dict.fromkeys(small, large))
    return list({id(members): members for members in group.values()}.values())


def find_passthrough_inputs(node: Node) -> tuple[str, ...]:
    """Return the inputs whose values ``node`` only selects or rearranges."""
    return node.inputs[: OPERATORS[node.op].passthrough_input_count]


def make_conversion_node(node: Node, index: int, tensors: dict[str, Tensor]) -> tuple[Node, Node]:
    """Return a node that dequantizes input ``index``, and ``node`` rewired to consume it."""
    source = tensors[node.inputs[index]]
    name = make_unique_name(f"{node.name}/float {index}", tensors)
    tensors[name] = Tensor(name, source.shape, FLOAT)
    conversion = Node("Identity", name, (source.name,), (name,), opset=node.opset)
    return conversion, replace_input(node, index, name)


def replace_input(node: Node, index: int, name: str) -> Node:
    return replace(node, inputs=(*node.inputs[:index], name, *node.inputs[index + 1 :]))


def is_accumulator_bias(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether a contraction's bias is a per-channel constant that needs no scaling."""
    bias, shape = tensors[node.inputs[2]], tensors[node.outputs[0]].shape
    is_unscaled = node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1
    return (
        is_unscaled and bool(bias.load) and bias.shape == (shape[-1 if node.op == "MatMul" else 1],)
    )


def compute_accumulator_scale(node: Node, tensors: Mapping[str, Tensor]) -> Array:
    """Return the scale of a contraction's integer accumulators, per tensor or per channel."""
    x, w = (tensors[name].quant for name in node.inputs[:2])
    assert x and w
    # The weights have absorbed the ratios between the scales of the input's parts.
    scale: Array = ((x.group.scale if x.group and x.scale.ndim else x.scale) * w.scale).ravel()
    return scale


def compute_contraction_bound(node: Node, tensors: Mapping[str, Tensor]) -> int:
    """Bound the magnitude of a contraction's sums of 8-bit products, without loading weights."""
    w, y = tensors[node.inputs[1]], tensors[node.outputs[0]]
    term_count = (
        w.shape[-2:][0]
        if node.op == "MatMul"
        else w.size // y.shape[-1 if node.op == "Gemm" else 1]
    )
    return compute_accumulator_bound(w, term_count)


def get_max_integer_bias(node: Node, tensors: Mapping[str, Tensor]) -> int:
    """Return the magnitude below which a bias cannot overflow the contraction's accumulators."""
    if tensors[node.inputs[0]].dtype.itemsize > 1:
        return MAX_INTEGER_BIAS
    return min(MAX_INTEGER_BIAS, 2**31 - compute_contraction_bound(node, tensors))


def format_names(names: Sequence[str], limit: int = 8) -> str:
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + remainder
