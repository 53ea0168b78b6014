"""Quantize the weights and the bias of a contraction."""

from dataclasses import replace
from functools import cache

import numpy as np

from dspsim.ir.graph import Array, Node, Quantization, Shape, Tensor
from dspsim.passes.edit import (
    FLOAT,
    bind_constant_input,
    compute_accumulator_scale,
    get_channel_shape,
    get_max_integer_bias,
    has_codebook,
    is_accumulator_bias,
    load_constant,
    replace_input,
)
from dspsim.passes.scales import MIN_RANGE_WIDTH, make_non_finite_error

type WeightCache = dict[tuple[Tensor, Shape, np.dtype], str]
"""The name of each quantized constant, so that layers that share weights still share them."""


def quantize_weights(
    source: Tensor,
    channel_shape: Shape,
    dtype: np.dtype,
    has_scales: bool,
    network: str,
    keeps_integers: bool = False,
) -> Tensor:
    """Quantize symmetrically, so that zeros stay zeros, with scales of ``channel_shape``.

    Without ``has_scales`` nothing is loaded. ``keeps_integers`` selects the scale 1.
    """

    def compute_scales() -> Array:
        reals = load_constant(source)
        axes = tuple(axis for axis, size in enumerate(channel_shape) if size == 1)
        reduced_axes = axes if channel_shape else None
        peaks = np.maximum(reals.max(reduced_axes), -reals.min(reduced_axes)).reshape(channel_shape)
        if not np.isfinite(peaks).all():
            raise make_non_finite_error(network, source.name)
        # A channel of zeros still needs a scale fine enough for its bias.
        is_live = peaks > MIN_RANGE_WIDTH
        peaks = np.where(is_live, peaks, min(peaks[is_live], default=1e-3))
        return np.array(peaks / np.iinfo(dtype).max, FLOAT)

    unit_scales = np.ones(channel_shape, FLOAT)
    scales = compute_scales() if has_scales and not keeps_integers else unit_scales

    @cache
    def load_values() -> Array:
        steps = load_constant(source) / (
            scales if has_scales or keeps_integers else compute_scales()
        )
        stored: Array = np.rint(steps, out=steps).astype(dtype)
        return stored

    return replace(
        source, dtype=dtype, load=load_values, quant=Quantization(scales, np.zeros((), dtype))
    )


def _absorb_input_scales(node: Node, weights: Tensor, quant: Quantization) -> Tensor:
    """Scale each input channel's weights, so that the node can read its input at one scale."""
    assert quant.group
    ratios = (quant.scale / quant.group.scale).ravel()
    axis = 1 if node.op == "Conv" or node.attrs.get("transB") else 0
    ratios = ratios.reshape(-1, *(1,) * (len(weights.shape) - axis - 1))
    return replace(weights, load=cache(lambda: load_constant(weights) * ratios))


def quantize_operands(
    node: Node,
    tensors: dict[str, Tensor],
    dtype: np.dtype,
    cached_names: WeightCache,
    has_scales: bool,
    keeps_integers: bool,
    network: str,
) -> Node:
    """Return ``node`` with integer constants as its operands and, if possible, as its bias."""
    input_quant = tensors[node.inputs[0]].quant
    for index in (0, 1):
        source = tensors[node.inputs[index]]
        if not source.load:
            continue
        is_rescaled = index == 1 and input_quant is not None and input_quant.scale.ndim > 0
        if is_rescaled and input_quant:
            source = _absorb_input_scales(node, source, input_quant)
        is_per_channel = index == 1 and not has_codebook(source)
        shape = (get_channel_shape(node, source) or ()) if is_per_channel else ()
        if name := cached_names.get((source, shape, dtype)):
            node = replace_input(node, index, name)
            continue
        is_exact = keeps_integers and not is_rescaled
        weights = quantize_weights(source, shape, dtype, has_scales, network, is_exact)
        node = bind_constant_input(node, index, weights, tensors)
        cached_names[source, shape, dtype] = node.inputs[index]
    if not (has_scales and any(node.inputs[2:]) and is_accumulator_bias(node, tensors)):
        return node
    # A float bias and an integer one both take four bytes, so the timing is the same.
    bias = tensors[node.inputs[2]]
    with np.errstate(all="ignore"):
        scale = compute_accumulator_scale(node, tensors)
        counts = np.rint(load_constant(bias).astype(np.float64) / scale)
    if not (np.abs(counts) < get_max_integer_bias(node, tensors)).all():
        return node
    stored = counts.astype(np.int32)
    integer_bias = replace(bias, dtype=stored.dtype, load=lambda: stored)
    return bind_constant_input(node, 2, integer_bias, tensors)
