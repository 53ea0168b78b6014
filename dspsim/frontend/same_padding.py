"""Explicit pads for the cases of ``auto_pad`` in which onnxruntime departs from ONNX.

It ignores a pool's dilations, and crops the input where a stride exceeds the window.
"""

from collections.abc import Mapping
from dataclasses import replace

from dspsim.ir.graph import Node, Tensor
from dspsim.ops.base import NodeContext
from dspsim.ops.window import read_window_axes


def make_pads_explicit(node: Node, tensors: Mapping[str, Tensor]) -> Node:
    """Return ``node`` itself unless onnxruntime may pad it differently from ONNX."""
    is_pool = node.op in ("MaxPool", "AveragePool")
    if not (is_pool or node.op == "Conv") or "SAME" not in node.attrs.get("auto_pad", ""):
        return node
    taps = node.attrs["kernel_shape"] if is_pool else tensors[node.inputs[1]].shape[2:]
    windows = read_window_axes(NodeContext(node, tensors), taps)
    if not any(w.stride > w.span + 1 or (is_pool and w.dilation > 1) for w in windows):
        return node
    attrs = {
        key: value for key, value in node.attrs.items() if key not in ("auto_pad", "ceil_mode")
    }
    pads = (*(w.before for w in windows), *(w.after for w in windows))
    return replace(node, attrs={**attrs, "pads": pads})
