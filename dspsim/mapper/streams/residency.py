"""Choose the weights that stay in shared memory from one frame to the next."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from dspsim.errors import InputError
from dspsim.ir.arithmetic import ALIGNMENT_BYTES, align_size
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes
from dspsim.mapper.streams.demand import (
    bound_busy_cycles,
    compute_working_bytes,
    estimate_fused_working_bytes,
    list_storages,
    list_weight_buffer_bytes,
)
from dspsim.mapper.streams.inputs import copy_inputs
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.stage import Stage, map_frames

_MIN_GAIN = 1.02
"""A mapping with fewer resident weights must be estimated to be this many times as fast."""
_PORT_TIME_FRACTION = 0.02
"""Spills that cost no time still cost energy and bandwidth. With all weights resident, saving as
many bytes as the inputs and outputs have may lengthen a frame by this much."""
_MAX_TRAFFIC_RATIO = 1.6
"""Above this ratio of estimated DDR bytes to the inputs and outputs, the inputs are copied."""
_MAX_COPY_SLOWDOWN = 1.05
_SPILL_BYTE_CYCLES = 1.0
"""Without DDR, a spill may not fit at all, so fusion must avoid it at almost any cost."""
_MIN_DDR_LOAD = 0.1
"""A mapping that uses DDR, or stalls, for less of its time is not compared with another."""


def map_stage(
    workload: TaskWorkload,
    platform: Platform,
    partition: ChipPartition,
    batch_size: int = 1,
    ddr_share: float = 1.0,
) -> Stage:
    """``ddr_share`` is the fraction of the bandwidth that the stage can expect."""
    graph, shared_bytes = workload.nest_graph, partition.shared.size_bytes
    budgets = _list_resident_budgets(workload, platform, shared_bytes, batch_size)
    unit_count = len(partition.units) // batch_size

    def map_budget(resident_bytes: int) -> Stage:
        is_resident = resident_bytes >= sum(list_weight_buffer_bytes(graph))
        stage_workload = (
            _penalize_traffic(workload, platform, unit_count) if is_resident else workload
        )
        arguments = (platform, partition, batch_size, ddr_share, resident_bytes)
        stage = map_frames(stage_workload, *arguments)
        if stage.has_spills and not platform.ddr.size_bytes:
            options = replace(workload.options, ddr_byte_cycles=_SPILL_BYTE_CYCLES)
            return map_frames(workload._replace(options=options), *arguments)
        if unit_count > 1 and _has_shared_inputs(stage, stage_workload):
            with suppress(InputError):
                other = map_frames(
                    stage_workload._replace(nest_graph=copy_inputs(graph)), *arguments
                )
                is_reduced = other.ddr_bytes < stage.ddr_bytes and not other.has_spills
                if is_reduced and other.cycles <= _MAX_COPY_SLOWDOWN * stage.cycles:
                    return other
        return stage

    try:
        return _select_budget(map_budget, budgets, platform, ddr_share)
    except InputError as error:
        context = (
            f" (this frame or stage has {unit_count} of the {platform.cores} cores, and "
            f"{shared_bytes // batch_size} bytes of the shared memory)"
        )
        raise InputError(f"{error}{context * (unit_count < platform.cluster_count)}") from None


def _has_shared_inputs(stage: Stage, workload: TaskWorkload) -> bool:
    """Whether the DDR traffic of a resident stage is mostly inputs that several units read."""
    graph, options, _ = workload
    if not options.ddr_byte_cycles or options.fusion != "auto" or options.layers:
        return False
    accessed = {storage for nest in graph.nests for storage in list_storages(nest)}
    ports = accessed & (graph.external - graph.on_chip)
    max_bytes = _MAX_TRAFFIC_RATIO * stage.groups[0].batch_size * sum(s.size_bytes for s in ports)
    has_input = not ports <= {nest.output.view.storage for nest in graph.nests}
    return has_input and not stage.has_spills and stage.ddr_bytes > max_bytes


def _penalize_traffic(workload: TaskWorkload, platform: Platform, unit_count: int) -> TaskWorkload:
    graph = workload.nest_graph
    port_bytes = sum(storage.size_bytes for storage in graph.external - graph.on_chip)
    if not (port_bytes and platform.ddr.size_bytes):
        return workload
    core_count = unit_count * platform.cores // platform.cluster_count
    cycles = _PORT_TIME_FRACTION * bound_busy_cycles(workload, platform) / core_count
    return workload._replace(options=replace(workload.options, ddr_byte_cycles=cycles / port_bytes))


def _select_budget(
    map_budget: Callable[[int], Stage], budgets: Sequence[int], platform: Platform, ddr_share: float
) -> Stage:
    """If no budget can be mapped, no weight is resident."""
    best, best_cycles, errors = None, math.inf, []
    ddr_rate = platform.ddr.bytes_per_cycle * ddr_share
    for resident_bytes in dict.fromkeys([*budgets, 0] if platform.ddr.size_bytes else budgets):
        if best and resident_bytes not in budgets:
            break
        try:
            stage = map_budget(resident_bytes)
        except InputError as error:
            errors.append(error)
            continue
        cycles = max(stage.cycles, stage.ddr_bytes / ddr_rate)
        if cycles * _MIN_GAIN < best_cycles:
            best, best_cycles = stage, cycles
        avoidable_cycles = min(cycles - stage.stall_free_cycles, stage.ddr_bytes / ddr_rate)
        if avoidable_cycles <= _MIN_DDR_LOAD * cycles:
            break
    if best is None:
        raise errors[-1]
    return best


def _fill_budget(sizes: Sequence[int], limit_bytes: int) -> int:
    total = 0
    for size in sizes:
        total += size * (total + size <= limit_bytes)
    # A split reduction keeps its bias in a buffer of its own.
    return total and min(align_size(total + 2048), limit_bytes & -ALIGNMENT_BYTES)


def count_resident_frames(workload: TaskWorkload, platform: Platform, shared_bytes: int) -> int:
    """Return how many frames can keep their feature maps on chip beside all the weights."""
    free_bytes = shared_bytes - sum(list_weight_buffer_bytes(workload.nest_graph))
    return max(0, free_bytes // max(1, estimate_fused_working_bytes(workload, platform)))


def bound_ddr_bytes(
    workload: TaskWorkload, platform: Platform, shared_bytes: int, batch_size: int = 1
) -> float:
    """Return the traffic of a frame that no fusion removes: the weights that are not resident."""
    if platform.cache:
        return 0.0
    resident_bytes = _list_resident_budgets(workload, platform, shared_bytes, batch_size)[0]
    weight_bytes = sum(map(count_weight_bytes, workload.nest_graph.nests))
    return max(0, weight_bytes - resident_bytes) / batch_size


def _list_resident_budgets(
    workload: TaskWorkload, platform: Platform, shared_bytes: int, batch_size: int
) -> list[int]:
    """Return the sizes to try for the region of resident weights, the largest first."""
    sizes = list_weight_buffer_bytes(workload.nest_graph)
    if not platform.ddr.size_bytes:
        if sum(sizes) > shared_bytes:
            raise InputError(
                f"platform.ddr.size is 0, so {sum(sizes)} bytes of weights must stay in the shared "
                f"memory, where they have {shared_bytes} bytes; raise platform.shared.size"
            )
        return [_fill_budget(sizes, shared_bytes)]
    if platform.cache or (workload.options.weights == "direct" and platform.direct):
        return [0]
    working_bytes = batch_size * compute_working_bytes(workload.nest_graph, platform)
    if sum(sizes) + working_bytes <= shared_bytes:
        return [_fill_budget(sizes, shared_bytes - working_bytes)]
    # A batch shares its weights, so its feature maps have priority in the memory.
    max_reserved_bytes = shared_bytes if batch_size > 1 else shared_bytes // 2
    reserved_bytes = min(working_bytes + shared_bytes // 8, max_reserved_bytes)
    partial = _fill_budget(sizes, shared_bytes - reserved_bytes)
    full_budget = _fill_budget(sizes, shared_bytes * 15 // 16)
    if full_budget >= sum(sizes) and (
        batch_size == 1 or batch_size <= count_resident_frames(workload, platform, shared_bytes)
    ):
        return [full_budget, partial]
    return [partial] if batch_size > 1 else [partial, 0]
