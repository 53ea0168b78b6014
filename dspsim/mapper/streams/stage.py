"""Map loop nests onto a partition of the chip, for a frame or a batch."""

from dataclasses import replace
from typing import NamedTuple

from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.arithmetic import ALIGNMENT_BYTES, align_size
from dspsim.ir.mapping import AddressRange, Allocation, FusionGroup, NestMapping
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes
from dspsim.ir.view import Storage
from dspsim.mapper.network import map_network
from dspsim.mapper.streams.partition import (
    ChipPartition,
    TaskWorkload,
    has_on_chip_contention,
    reduce_platform,
)

_STALL_ERROR = 0.3
"""The simulation seldom falls short of the estimated stalls by more than this fraction."""
_CONTENDED_STALL_ERROR = 0.75
"""The same where the estimate assumes a fixed share of a resource that others may leave idle."""


class Stage(NamedTuple):
    """Groups that run in order on ``units``. Their addresses in DDR start at 0."""

    units: range
    groups: tuple[FusionGroup, ...]
    allocations: dict[Storage, Allocation]
    """Lacks the inputs and outputs, whose addresses differ by frame."""
    group_cycles: list[float]
    """Estimated, with synchronization, while no other stage uses DDR."""
    ddr_bytes: float
    """Estimated, for one launch."""
    synchronization_cycles: float
    """After each group."""

    @property
    def cycles(self) -> float:
        return sum(self.group_cycles)

    @property
    def has_spills(self) -> bool:
        return any(
            allocation.memory == DDR and not s.load for s, allocation in self.allocations.items()
        )

    @property
    def stall_free_cycles(self) -> float:
        """The value of ``cycles`` without transfer stalls."""
        timed = [group for group in self.groups if group.nests[0].nest.kind != "host"]
        return sum(group.estimate.compute_cycles + self.synchronization_cycles for group in timed)

    def estimate_min_cycles(self, platform: Platform) -> float:
        """Return ``cycles`` less the largest expected error."""
        is_contended = self.groups[0].batch_size > 1 or has_on_chip_contention(platform)
        error = _CONTENDED_STALL_ERROR if is_contended else _STALL_ERROR
        return self.cycles - error * (self.cycles - self.stall_free_cycles)


def map_frames(
    workload: TaskWorkload,
    platform: Platform,
    partition: ChipPartition,
    batch_size: int,
    ddr_share: float,
    resident_bytes: int,
) -> Stage:
    """Map one frame with its part of all resources, and then scale its buffers to the batch."""
    nest_graph, options, execute = workload
    frame_bytes = (partition.shared.size_bytes - resident_bytes) // batch_size & -ALIGNMENT_BYTES
    reduced = reduce_platform(
        platform,
        len(partition.units) // batch_size,
        frame_bytes + resident_bytes,
        ddr_share / batch_size,
    )
    is_preloaded = options.resident_weights or not platform.ddr.size_bytes
    options = replace(options, resident_weights=resident_bytes > 0, resident_bytes=resident_bytes)
    if batch_size > 1 and options.weights == "auto" and frame_bytes and not platform.cache:
        options = replace(options, weights="staged")
    mapping = map_network(nest_graph, reduced, options, execute)

    def relocate_address(address: int) -> int:
        return partition.shared.start + address + (batch_size - 1) * min(address, frame_bytes)

    def relocate_weights(mapped: NestMapping) -> NestMapping:
        if (buffer := mapped.weight_buffer) is None:
            return mapped
        buffer = buffer._replace(addresses=AddressRange(*map(relocate_address, buffer.addresses)))
        if buffer.is_preloaded and not is_preloaded:
            buffer = buffer._replace(is_preloaded=False, is_persistent=True)
        return mapped._replace(weight_buffer=buffer)

    external = nest_graph.external
    port_bytes = sum(align_size(storage.size_bytes) for storage in external)
    allocations = {
        storage: Allocation(
            memory,
            relocate_address(address) if memory == SHARED else (address - port_bytes) * batch_size,
            size_bytes * batch_size,
        )
        for storage, (memory, address, size_bytes) in mapping.allocations.items()
        if storage not in external
    }
    assert all(
        allocation.address >= 0 for allocation in allocations.values() if allocation.memory == DDR
    )
    groups = tuple(
        replace(
            group,
            nests=tuple(map(relocate_weights, group.nests)),
            first_unit=partition.units.start + group.first_unit * batch_size,
            workspace=AddressRange(*map(relocate_address, group.workspace)),
            batch_size=batch_size,
        )
        for group in mapping.groups
    )
    wait_cycles = reduced.wait_cycles * (reduced.cluster_count > 1)
    synchronization_cycles = reduced.barrier_cycles if mapping.has_barriers else wait_cycles
    estimates = [_estimate_group(g, reduced, ddr_share, synchronization_cycles) for g in groups]
    cycles, sizes = map(list, zip(*estimates))
    return Stage(partition.units, groups, allocations, cycles, sum(sizes), synchronization_cycles)


def _estimate_group(
    group: FusionGroup, reduced: Platform, ddr_share: float, synchronization_cycles: float
) -> tuple[float, float]:
    """Return the cycles and the DDR bytes of a launch.

    The mapper has charged each frame of a batch for all the weights that they share, and a stage
    for DDR time that other stages may not take.
    """
    if group.nests[0].nest.kind == "host":
        return 0.0, 0.0
    staged_bytes = sum(
        count_weight_bytes(nest)
        for nest, _, buffer, _ in group.nests
        if buffer and not (buffer.is_preloaded or buffer.is_persistent)
    )
    estimate, batch_size = group.estimate, group.batch_size
    frame_bytes = max(0.0, estimate.ddr_bytes - staged_bytes)
    excess_bytes = staged_bytes * (1 - ddr_share / batch_size) + frame_bytes * (1 - ddr_share)
    cycles = estimate.cycles - excess_bytes / reduced.ddr.bytes_per_cycle
    cycles = max(cycles, estimate.compute_cycles) + synchronization_cycles
    return cycles, staged_bytes + frame_bytes * batch_size
