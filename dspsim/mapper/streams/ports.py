"""Reserve shared memory for the inputs and outputs of frames in flight, on a chip without DDR."""

from collections.abc import Mapping

from dspsim.ir.arithmetic import ALIGNMENT_BYTES, align_size
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.balance import MAX_STAGE_COUNT
from dspsim.mapper.streams.demand import (
    compute_working_bytes,
    estimate_fused_working_bytes,
    list_weight_buffer_bytes,
)
from dspsim.mapper.streams.partition import TaskWorkload
from dspsim.settings import StreamOptions

_MIN_FRAME_COUNT = 3


def find_shared_stop(
    workloads: Mapping[str, TaskWorkload], streams: Mapping[str, StreamOptions], platform: Platform
) -> int:
    """Return the end of the shared memory that tasks divide. The ports and any spills follow it."""
    stop, unit_count = platform.shared.usable_bytes, platform.cluster_count
    if platform.ddr.size_bytes:
        return stop & -ALIGNMENT_BYTES
    graphs = [workload.nest_graph for workload in workloads.values()]
    weight_bytes = sum(sum(list_weight_buffer_bytes(graph)) for graph in graphs)
    port_bytes = sum(align_size(each.size_bytes) for graph in graphs for each in graph.external)
    fused_bytes = sum(estimate_fused_working_bytes(each, platform) for each in workloads.values())
    unfused_bytes = sum(compute_working_bytes(graph, platform) for graph in graphs)
    schedules = {stream.schedule for stream in streams.values()}
    batch_size, frame_count = 1, _MIN_FRAME_COUNT
    if schedules & {"auto", "batch"}:
        # Two batches are simulated, or three small ones.
        capacity = (stop - weight_bytes) // (fused_bytes + _MIN_FRAME_COUNT * port_bytes)
        batch_size = max(1, min(capacity, unit_count))
        frame_count *= batch_size
    if "pipeline" in schedules:
        frame_count = max(frame_count, min(unit_count, MAX_STAGE_COUNT) + 1)
    stop = max(0, stop - frame_count * port_bytes)
    stop -= max(0, stop - weight_bytes - batch_size * unfused_bytes) // 2
    if "batch" in schedules and batch_size < unit_count:  # a larger batch would lack ports
        stop = min(stop, weight_bytes + (batch_size + 1) * max(fused_bytes, ALIGNMENT_BYTES) - 1)
    return stop & -ALIGNMENT_BYTES
