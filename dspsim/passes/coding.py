"""Encode the pruned weights of lowered loop nests."""

from dataclasses import replace
from functools import cache

import numpy as np

from dspsim.codec.coded import CodedWeights
from dspsim.cost.compute import create_cost_model, list_kernel_variants
from dspsim.ir.graph import Graph, Tensor
from dspsim.ir.kernel_spec import ContractionParameters
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.ir.view import View
from dspsim.ir.workload import KernelVariant, describe_workload
from dspsim.passes.compress import subtract_zero_point
from dspsim.passes.edit import load_constant
from dspsim.settings import Compression


def code_weights(
    nest_graph: LoopNestGraph, graph: Graph, compression: Compression | None
) -> LoopNestGraph:
    """Encode the weights that are marked as pruned. ``graph`` is the one that was lowered."""
    compression, encode_tensor = compression or Compression(), cache(_encode_tensor)

    def attach_coded_weights(nest: LoopNest) -> LoopNest:
        if nest.weight_index is None:
            return nest
        view = nest.inputs[nest.weight_index].view
        tensor = graph.tensors.get(view.storage.name)
        if tensor is None or tensor.density is None:
            return nest
        huffman = compression.layer_codings.get(nest.name, compression.coding) == "huffman"
        return replace(nest, coded=encode_tensor(view, tensor, huffman))

    return replace(nest_graph, nests=tuple(map(attach_coded_weights, nest_graph.nests)))


def _encode_tensor(view: View, tensor: Tensor, huffman: bool) -> CodedWeights:
    from dspsim.codec.encode import encode_weights
    from dspsim.codec.estimate import estimate_coded_weights

    if tensor.missing:
        assert tensor.density is not None and tensor.load is not None
        settings = (tensor.density, tensor.codebook_bits, huffman)
        return estimate_coded_weights(view.shape, tensor.dtype, *settings, tensor.load)
    weights = np.ascontiguousarray(subtract_zero_point(load_constant(tensor), tensor.quant))
    return encode_weights(view.map_onto(weights), huffman)


def _is_coding_unprofitable(nest: LoopNest, platform: Platform) -> bool:
    """Return whether the coded weights are larger, and the layer slower even if it skips zeros."""
    coded = nest.coded
    if coded is None or coded.size_bytes < coded.dense_bytes:
        return False
    workload, extents = describe_workload(nest), [dim.size for dim in nest.dims]
    sparse = create_cost_model(workload, KernelVariant("vector", skip_zeros=True), platform)
    sparse_cycles = sparse.compute_cycles(sparse.count_call(extents))
    sparse_cycles += sparse.compute_decode_cycles(coded.nonzeros, coded.dense_bytes)
    variants = list_kernel_variants(workload, platform, "expand")
    dense = (create_cost_model(workload, variant, platform) for variant in variants)
    return any(model.compute_cycles(model.count_call(extents)) <= sparse_cycles for model in dense)


def drop_unprofitable_coding(
    nest_graph: LoopNestGraph, platform: Platform
) -> tuple[LoopNestGraph, list[str]]:
    """Keep dense the weights that coding would make larger and slower. Also names their layers."""
    nests, names = list(nest_graph.nests), []
    for index, nest in enumerate(nests):
        if _is_coding_unprofitable(nest, platform):
            assert isinstance(nest.kernel.parameters, ContractionParameters)
            parameters = replace(nest.kernel.parameters, has_centered_weights=False)
            kernel = replace(nest.kernel, parameters=parameters)
            nests[index] = replace(nest, coded=None, kernel=kernel)
            names.append(nest.name)
    return replace(nest_graph, nests=tuple(nests)), list(dict.fromkeys(names))
