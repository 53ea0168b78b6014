"""The batch schedule: a frame for each group of compute units, sharing weight transfers."""

import math
from itertools import dropwhile

from dspsim.ir.platform import Platform
from dspsim.mapper.streams.demand import bound_busy_cycles
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.plans import StreamPlan, compute_batch_latency
from dspsim.mapper.streams.residency import bound_ddr_bytes, count_resident_frames, map_stage
from dspsim.settings import StreamOptions

_MIN_GAIN = 1.03
"""A smaller batch must be estimated to be this many times as fast."""
_MAX_RESIDENT_UNIT_COUNT = 4
"""A frame gets at most this many units in order to stay on chip."""
_MAX_RESIDENT_OVERHEAD = 1.15
"""A smaller batch that stays on chip is preferred within this factor of the lower bound."""


def plan_batch(
    workload: TaskWorkload, platform: Platform, partition: ChipPartition, stream: StreamOptions
) -> StreamPlan:
    """Give each frame more units while that is faster, or until it meets the deadline."""
    unit_count, plans = len(partition.units), {}

    def plan_size(size: int) -> StreamPlan:
        if size not in plans:
            stage = map_stage(workload, platform, partition, size)
            plans[size] = StreamPlan("batch", workload, (stage,), size, {})
        return plans[size]

    largest = unit_count // workload.pinned_unit_count
    all_sizes = [size for size in range(largest, 1, -1) if unit_count % size == 0] or [1]
    resident_count = count_resident_frames(workload, platform, partition.shared.size_bytes)
    if not platform.ddr.size_bytes:
        all_sizes = [size for size in all_sizes if size <= resident_count]
        all_sizes = [*dropwhile(lambda size: plan_size(size).stages[0].has_spills, all_sizes)] or [
            1
        ]
    if stream.schedule == "batch" and stream.frames_per_second and all_sizes[-1] > 1:
        all_sizes.append(1)  # a frame may be unable to wait for the next one
    if len(all_sizes) == 1:
        return plan_size(all_sizes[0])
    frame_cycles = bound_busy_cycles(workload, platform) / unit_count
    sizes = [
        size
        for size in all_sizes
        if compute_batch_latency(size, size * frame_cycles, platform, stream)
        <= (stream.max_latency_seconds or math.inf)
    ] or all_sizes[-1:]

    for size in sizes:
        if unit_count // _MAX_RESIDENT_UNIT_COUNT <= size <= resident_count and not platform.cache:
            plan = plan_size(size)
            if plan.estimate_period_cycles(platform) > _MAX_RESIDENT_OVERHEAD * size * frame_cycles:
                break
            if (
                plan.estimate_rank(platform, stream).meets_deadline
                and not plan.stages[0].has_spills
            ):
                return plan

    best = plan_size(sizes[0])
    if not best.estimate_rank(platform, stream).sustains_rate:
        sizes = all_sizes
        best = plan_size(sizes[0])
    for size in sizes[1:]:
        rank, (stage,) = best.estimate_rank(platform, stream), best.stages
        has_stalls = stage.stall_free_cycles * _MIN_GAIN**2 < stage.cycles
        min_bytes = bound_ddr_bytes(workload, platform, partition.shared.size_bytes, size)
        can_save_traffic = stage.has_spills or min_bytes < stage.ddr_bytes / best.batch_size
        if not (rank.is_late or (has_stalls and can_save_traffic)):
            break
        if plan_size(size).estimate_rank(platform, stream, 1 / _MIN_GAIN) > rank:
            best = plan_size(size)
        elif not rank.is_late:
            break
    return best
