"""Select the numeric precision of a run."""

from typing import get_args

from dspsim.errors import InputError
from dspsim.ir.graph import HOST_OPERATOR, Graph, Node, Tensor
from dspsim.ir.platform import Platform, Precision
from dspsim.ops.numbers import get_precision
from dspsim.passes.edit import CONTRACTION_OPS, find_passthrough_inputs
from dspsim.passes.operands import QUANTIZE
from dspsim.settings import Settings

WIDEST_FIRST: tuple[Precision, ...] = get_args(Precision)


def list_quantized_tensors(graph: Graph) -> tuple[str, ...]:
    """Return the feature maps that nodes round to integers."""
    return tuple(
        name
        for node in graph.nodes
        for name in node.results
        if name in graph.tensors and _is_rounded(node, graph.tensors[name])
    )


def _is_rounded(node: Node, result: Tensor) -> bool:
    is_interpolated = node.op in ("Resize", "Upsample") and node.attrs.get("mode") in (
        "linear",
        "cubic",
    )
    return bool(
        result.quant or node.op == QUANTIZE or (is_interpolated and result.dtype.kind != "f")
    )


def get_native_precision(graph: Graph) -> Precision:
    """Return the precision of the contractions or, without any, of the quantized tensors."""
    operands = [graph.tensors[node.inputs[0]] for node in graph.nodes if node.op in CONTRACTION_OPS]
    feature_maps = operands or [graph.tensors[name] for name in list_quantized_tensors(graph)]
    precisions = {get_precision(tensor.dtype) for tensor in feature_maps if tensor.quant}
    return min(precisions, key=WIDEST_FIRST.index, default="float32")


def choose_precision(native: Precision, settings: Settings) -> Precision:
    """Return ``settings.dtype``, else ``native`` if supported, else the platform's fastest."""
    platform = settings.platform
    if settings.dtype and settings.dtype not in platform.arithmetic:
        raise InputError(
            f"dtype: the platform '{platform.name}' has no {settings.dtype} arithmetic; "
            f"set dtype to {' or '.join(platform.arithmetic)}, or choose another platform"
        )
    if native == "float32" and platform.default_precision and not settings.dtype:
        return platform.default_precision
    if settings.dtype or native in platform.arithmetic:
        return settings.dtype or native
    return rank_precisions(platform)[0]


def rank_precisions(platform: Platform) -> list[Precision]:
    """Return the platform's precisions, fastest first."""
    arithmetic = platform.arithmetic
    return sorted(arithmetic, key=lambda precision: -arithmetic[precision].macs_per_cycle)


def get_required_precision(node: Node, graph: Graph) -> Precision | None:
    """Return the arithmetic that a layer needs: the narrower of its input's and its result's.

    Returns None for host nodes, data movement and work on indices, which any core can do.
    """
    if node.op == HOST_OPERATOR or (find_passthrough_inputs(node) and not node.fused):
        return None
    inputs = [graph.tensors[name] for name in node.inputs if name]
    if node.op in CONTRACTION_OPS:
        return get_precision(inputs[0].dtype)
    dtypes = [x.dtype for x in inputs if x.load is None and x.dtype.kind != "b"][:1]
    results = (graph.tensors[name].dtype for name in node.results if name)
    dtypes += [dtype for dtype in results if dtype.kind != "b"][:1]
    narrow = [dtype for dtype in dtypes if dtype.itemsize <= 2]
    if narrow:
        return get_precision(min(narrow, key=lambda dtype: dtype.itemsize))
    return "float32" if any(dtype.kind == "f" for dtype in dtypes) else None
