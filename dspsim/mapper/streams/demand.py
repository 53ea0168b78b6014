"""The memory and the cycles that a frame needs, estimated without mapping it."""

from dspsim.cost.bounds import bound_kernel
from dspsim.ir.arithmetic import align_size
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import get_resident_buffer_bytes
from dspsim.ir.view import Storage
from dspsim.mapper.allocator import compute_live_ranges
from dspsim.mapper.streams.partition import TaskWorkload

_FUSED_NEST_COUNT = 4
"""Longer fusion groups often recompute too much, or exceed the local memory."""
_FRAGMENTATION_FACTOR = 1.05


def list_storages(nest: LoopNest) -> list[Storage]:
    """Return the storages that ``nest`` accesses as feature maps."""
    return [each.view.storage for each in (*nest.inputs, nest.output) if not each.is_constant]


def list_weight_buffer_bytes(nest_graph: LoopNestGraph) -> list[int]:
    nests = [nest for nest in nest_graph.nests if nest.kind != "host"]
    return [get_resident_buffer_bytes(nest) for nest in nests]


def _list_internal_ranges(nest_graph: LoopNestGraph) -> list[tuple[int, range]]:
    """Return the size and the live range of each feature map that is no input or output."""
    ranges = compute_live_ranges([*map(list_storages, nest_graph.nests)])
    external = nest_graph.external
    return [(align_size(s.size_bytes), each) for s, each in ranges.items() if s not in external]


def _get_hop_bytes(platform: Platform) -> int:
    return 0 if platform.direct else 2 * platform.local.usable_bytes


def compute_working_bytes(nest_graph: LoopNestGraph, platform: Platform) -> int:
    """Return the shared memory in which one frame spills no feature map, without fusion."""
    live_bytes = [0] * len(nest_graph.nests)
    for size_bytes, indices in _list_internal_ranges(nest_graph):
        for index in indices:
            live_bytes[index] += size_bytes
    return max(live_bytes, default=0) + _get_hop_bytes(platform)


def estimate_fused_working_bytes(workload: TaskWorkload, platform: Platform) -> int:
    """Return the same with the fusion groups whose inputs and outputs are smallest."""
    graph = workload.nest_graph
    unfused_bytes = compute_working_bytes(graph, platform)
    if workload.options.fusion != "auto":
        return unfused_bytes
    ranges = _list_internal_ranges(graph)
    crossing: list[set[int]] = [set() for _ in range(len(graph.nests) + 1)]
    for number, (_, indices) in enumerate(ranges):
        for boundary in indices[1:]:
            crossing[boundary].add(number)
    peak_bytes = [0]
    for stop in range(1, len(crossing)):
        peak_bytes.append(
            min(
                max(peak_bytes[start], sum(ranges[n][0] for n in crossing[start] | crossing[stop]))
                for start in range(max(0, stop - _FUSED_NEST_COUNT), stop)
            )
        )
    fused_bytes = int(peak_bytes[-1] * _FRAGMENTATION_FACTOR) + _get_hop_bytes(platform)
    return min(unfused_bytes, fused_bytes)


def compute_demand_bytes(nest_graph: LoopNestGraph, platform: Platform) -> int:
    """Return the shared memory in which all weights stay, and no feature map is spilled."""
    return sum(list_weight_buffer_bytes(nest_graph)) + compute_working_bytes(nest_graph, platform)


def bound_busy_cycles(workload: TaskWorkload, platform: Platform) -> float:
    """Return a lower bound on one frame's kernel cycles, summed over all cores."""
    graph, _, execute = workload
    return sum(
        min(bound.busy_cycles for bound in bound_kernel(nest, platform, execute))
        for nest in graph.nests
        if nest.kind != "host"
    )
