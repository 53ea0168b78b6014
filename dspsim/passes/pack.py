"""Prune and encode a network's weights for a ``.dspw`` file."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspsim.codec.archive import Archive, ArchiveEntry, WeightLayout
from dspsim.codec.coded import CodedWeights
from dspsim.codec.encode import encode_weights
from dspsim.errors import InputError
from dspsim.frontend.compressed import strip_weights
from dspsim.ir.graph import Graph, Node, Shape
from dspsim.ir.platform import Precision
from dspsim.passes.compress import (
    StoredWeights,
    find_stored_weights,
    is_too_small,
    prune_weights,
    subtract_zero_point,
)
from dspsim.passes.edit import FLOAT, get_channel_shape, has_codebook, load_constant
from dspsim.passes.weights import quantize_weights
from dspsim.settings import Compression


class PackedWeights(NamedTuple):
    archive: Archive
    layers: dict[str, CodedWeights]
    """Weights that layers share are listed under the first."""
    small_layers: list[str]
    """The layers that stay in the model, neither pruned nor coded."""


def pack_weights(
    graph: Graph, compression: Compression, precision: Precision | None
) -> PackedWeights:
    if compression.coding == "dense":
        raise InputError(f"{graph.name}: a .dspw file is always coded; unset compression.coding")
    precision = precision or graph.precision
    stored_weights = find_stored_weights(prune_weights(graph, compression))
    if not stored_weights:
        raise InputError(
            f"{graph.name}: no convolution or dense layer has constant weights, so there is "
            "nothing to compress; check that this is the right model"
        )
    entries, layers, small_layers = dict[str, ArchiveEntry](), {}, []
    for stored in stored_weights:
        name = stored.node.name
        if is_too_small(stored, compression):
            small_layers.append(name)
        elif stored.tensor.name not in entries:
            huffman = compression.layer_codings.get(name, compression.coding) != "none"
            entry, layers[name] = _encode_entry(stored, precision, huffman, graph.name)
            entries[entry.name] = entry
    archive = Archive(strip_weights(graph, list(entries)), precision, tuple(entries.values()))
    return PackedWeights(archive, layers, small_layers)


def _encode_entry(
    stored: StoredWeights, precision: Precision | None, huffman: bool, network: str
) -> tuple[ArchiveEntry, CodedWeights]:
    node, tensor, quant = stored
    layout, scale, zero_point = _get_weight_layout(node, tensor.shape), None, None
    if tensor.dtype == FLOAT and precision not in (None, "float32"):
        channel_shape = None if has_codebook(tensor) else get_channel_shape(node, tensor)
        tensor = quantize_weights(tensor, channel_shape or (), np.dtype(precision), True, network)
        scale = tensor.quant.scale if tensor.quant else None
    elif quant and quant.zero_point.any():
        zero_point = quant.zero_point.astype(tensor.dtype)
    coded = encode_weights(
        layout.to_canonical(subtract_zero_point(load_constant(tensor), quant)), huffman
    )
    entry = ArchiveEntry(tensor.name, tensor.dtype, layout, tensor.codebook_bits, coded.load())
    return replace(entry, zero_point=zero_point, scale=scale), coded


def _get_weight_layout(node: Node, shape: Shape) -> WeightLayout:
    if node.op in ("Conv", "ConvTranspose"):
        groups, kernel_shape = node.attrs.get("group", 1), (1, 1, *shape[2:])[-3:]
        return WeightLayout(
            (groups, shape[0] // groups, shape[1], *kernel_shape), node.op == "Conv"
        )
    matrix = shape[-2:] if len(shape) > 1 else (*shape, 1)
    return WeightLayout((math.prod(shape[:-2]), *matrix, 1, 1, 1), bool(node.attrs.get("transB")))
