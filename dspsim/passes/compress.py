"""Prune a model's weights, in the form in which it stores them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspsim.codec.prune import apply_codebook, mask_smallest, zero_small_weights
from dspsim.errors import InputError, format_choices
from dspsim.ir.graph import Array, Graph, Node, Quantization, Tensor
from dspsim.passes.edit import CONTRACTION_OPS, format_names, load_constant
from dspsim.passes.operands import DEQUANTIZE, read_quantization
from dspsim.settings import Compression, Pruning

MAX_WEIGHTS = 2**30
"""Pruning holds them all in memory, even for timing alone."""
MIN_PRUNED_WEIGHTS = 64
"""Code tables cancel the saving of pruning in a smaller layer, which is often a fixed operator."""


class StoredWeights(NamedTuple):
    """A node's constant weight tensor, and its quantization parameters if it has any."""

    node: Node
    tensor: Tensor
    quant: Quantization | None


def find_stored_weights(graph: Graph) -> list[StoredWeights]:
    """Return the weights of every contraction whose second input is a constant."""
    dequantizers = {node.outputs[0]: node for node in graph.nodes if node.op == DEQUANTIZE}
    stored_weights = []
    for node in graph.nodes:
        if node.op in CONTRACTION_OPS:
            producer = dequantizers.get(node.inputs[1])
            tensor = graph.tensors[producer.inputs[0] if producer else node.inputs[1]]
            quant = read_quantization(producer, graph) if producer and tensor.load else None
            is_codable = tensor.dtype.kind in "fiu" and tensor.dtype.itemsize <= 4
            if tensor.load and tensor.size and is_codable and (quant or not producer):
                stored_weights.append(StoredWeights(node, tensor, quant))
    return stored_weights


def subtract_zero_point(weights: Array, quant: Quantization | None) -> Array:
    """Return ``weights - zero_point``, wrapped to the weights' type. These values are coded."""
    if quant is None or not quant.zero_point.any():
        return weights
    differences: Array = weights - quant.zero_point.astype(weights.dtype)
    return differences


def prune_weights(graph: Graph, compression: Compression | None) -> Graph:
    """Apply pruning and weight sharing, and mark the weights for coding."""
    if compression is None:
        return graph
    stored_weights = find_stored_weights(graph)
    names = [stored.node.name for stored in stored_weights]
    for name in {*compression.layers, *compression.layer_codings}.difference(names):
        remedy = format_choices(name, names, "name a convolution or a dense layer")
        raise InputError(
            f"{graph.name}: compression.layers names '{name}', which is no layer with constant "
            f"weights; {remedy}"
        )
    if not stored_weights:
        note = "The network has no constant weights, so compression changes nothing."
        return replace(graph, notes=(*graph.notes, note))
    if (count := sum(t.size for _, t, _ in stored_weights if not t.missing)) > MAX_WEIGHTS:
        raise InputError(
            f"{graph.name}: {count:,} weights are over the limit of {MAX_WEIGHTS:,} for "
            "compression; use a smaller network, or run it dense"
        )
    tensors, owners = dict(graph.tensors), dict[str, tuple[str, object]]()
    small_layers = []
    for stored in stored_weights:
        name = stored.node.name
        pruning = compression.layers.get(name, compression.pruning)
        coding = compression.layer_codings.get(name, compression.coding)
        owner, options = owners.setdefault(stored.tensor.name, (name, (pruning, coding)))
        if options != (pruning, coding):
            raise InputError(
                f"{graph.name}: layers '{owner}' and '{name}' share their weights; give both the "
                "same settings in compression.layers"
            )
        if is_too_small(stored, compression):
            small_layers.append(name)
        elif owner == name:
            tensor = _prune_tensor(stored, pruning, graph.name)
            tensors[tensor.name] = replace(tensor, density=None) if coding == "dense" else tensor
    notes = (*graph.notes, describe_small_layers(small_layers)) if small_layers else graph.notes
    return replace(graph, tensors=tensors, source=None, notes=notes)


def get_pruning_key(compression: Compression | None) -> Hashable:
    """Return the settings on which ``prune_weights`` depends, as a cache key."""
    return compression and (
        (compression.pruning, *compression.layers.items()),
        (compression.coding == "dense", *compression.layer_codings.items()),
    )


def is_too_small(stored: StoredWeights, compression: Compression) -> bool:
    """Return whether the network-wide ``sparsity`` and ``codebook_bits`` skip these weights."""
    is_relative = compression.pruning.sparsity or compression.pruning.codebook_bits
    is_default = stored.node.name not in compression.layers and not compression.pruning.threshold
    return bool(is_relative and is_default and stored.tensor.size < MIN_PRUNED_WEIGHTS)


def describe_small_layers(names: Sequence[str]) -> str:
    return (
        f"Left whole, since fewer than {MIN_PRUNED_WEIGHTS} weights gain nothing from pruning: "
        f"{format_names(names)}."
    )


def _prune_tensor(stored: StoredWeights, pruning: Pruning, network: str) -> Tensor:
    tensor, quant = stored.tensor, stored.quant
    tensor = replace(tensor, codebook_bits=pruning.codebook_bits or tensor.codebook_bits)
    if tensor.missing:
        if pruning.threshold:
            raise InputError(
                f"{network}: the weights of '{stored.node.name}' are missing, so a threshold "
                "cannot determine their density; set compression.sparsity, "
                "or restore the weight file"
            )
        density = 1.0 if tensor.density is None else tensor.density
        return replace(tensor, density=min(density, 1 - (pruning.sparsity or 0)))

    weights = (
        load_constant(tensor)
        if quant is None
        else load_constant(tensor) - quant.zero_point.astype(int)
    )
    if pruning.threshold or pruning.sparsity:
        magnitudes = np.abs(weights if quant is None else weights.astype(np.float32) * quant.scale)
        if pruning.threshold:
            weights = zero_small_weights(weights, magnitudes < pruning.threshold)
        elif pruning.sparsity:
            weights = zero_small_weights(weights, mask_smallest(magnitudes, pruning.sparsity))
    if pruning.codebook_bits:
        weights = apply_codebook(weights, pruning.codebook_bits)
    density = np.count_nonzero(weights != 0) / weights.size
    if quant is not None:
        limits = np.iinfo(tensor.dtype)
        weights = (weights + quant.zero_point).clip(limits.min, limits.max).astype(tensor.dtype)
    return replace(tensor, load=lambda: weights, density=float(density))
