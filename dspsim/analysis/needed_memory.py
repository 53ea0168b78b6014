"""The memory that a network needs. Unlike the peak use, it does not grow with the capacity."""

import itertools

from dspsim.cost.compute import list_kernel_variants
from dspsim.ir.arithmetic import align_size
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.mapping import Mapping
from dspsim.ir.tiling import (
    compute_buffer_sizes,
    get_block_dims,
    get_coded_operand,
    list_operand_groups,
)
from dspsim.ir.workload import describe_workload
from dspsim.mapper.allocator import compute_live_ranges
from dspsim.settings import Settings


def _compute_min_local_bytes(nest: LoopNest, settings: Settings) -> int:
    """Return the single buffers of one iteration, or of one block of coded weights."""
    groups, tile, choices = list_operand_groups(nest), [1] * len(nest.dims), {False}
    if nest.coded and (operand := get_coded_operand(nest)):
        for dim, extent in zip(get_block_dims(operand), nest.coded.block):
            tile[dim] = min(extent, nest.dims[dim].size)
        execute = settings.compression.execute if settings.compression else "auto"
        variants = list_kernel_variants(describe_workload(nest), settings.platform, execute)
        choices = {variant.skip_zeros for variant in variants}
    return min(
        int(compute_buffer_sizes(nest, groups, tile, skip_zeros).get_total([1] * len(groups)))
        for skip_zeros in choices
    )


def compute_needed_bytes(mapping: Mapping, settings: Settings) -> dict[str, int]:
    """Return the `local` bytes to run at all, and the `shared` bytes to spill no feature map.

    The second is the most that is live between loop nests at once, without fusion.
    """
    graph = mapping.nest_graph
    nests, external = [nest for nest in graph.nests if nest.kind != "host"], graph.external
    storages = [[each.view.storage for each in (*nest.inputs, nest.output)] for nest in nests]
    changes = [0] * (len(nests) + 1)
    for storage, indices in compute_live_ranges(storages).items():
        if storage.load is None and storage not in external:
            changes[indices.start] += align_size(storage.size_bytes)
            changes[indices.stop] -= align_size(storage.size_bytes)
    return {
        "local": max((_compute_min_local_bytes(nest, settings) for nest in nests), default=0),
        "shared": max(itertools.accumulate(changes)),
    }
