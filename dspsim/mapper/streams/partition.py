"""A part of a chip: some compute units, and a range of the shared memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dspsim.ir.arithmetic import ALIGNMENT_BYTES
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ir.mapping import AddressRange
from dspsim.ir.platform import DmaParameters, Platform
from dspsim.settings import MappingOptions


class TaskWorkload(NamedTuple):
    """The arguments of ``map_network`` that do not describe the chip."""

    nest_graph: LoopNestGraph
    options: MappingOptions
    execute: str

    def disable_fusion(self) -> TaskWorkload:
        """Groups that the user has named stay fused."""
        is_automatic = self.options.fusion == "auto"
        return self._replace(options=replace(self.options, fusion="none")) if is_automatic else self

    @property
    def pinned_unit_count(self) -> int:
        """The most compute units that a layer's pinned split takes."""
        splits = [math.prod(layer.split.values()) for layer in self.options.layers.values()]
        return max(splits, default=1)


class ChipPartition(NamedTuple):
    units: range
    shared: AddressRange


def has_on_chip_contention(platform: Platform) -> bool:
    """Whether compute units can delay each other at a DMA engine or at the shared memory."""
    unit_count = platform.cluster_count
    peak_rate = unit_count * platform.fetch_bytes_per_cycle
    return platform.dma.engines < unit_count or platform.shared.bytes_per_cycle < peak_rate


def _share_engines(pool: DmaParameters, share: float) -> DmaParameters:
    """A fraction of one engine is a slower engine."""
    speed = min(1.0, pool.engines * share)
    return replace(
        pool,
        engines=max(1, int(pool.engines * share)),
        bytes_per_cycle=pool.bytes_per_cycle * speed,
        setup_cycles=pool.setup_cycles / speed,
        row_cycles=pool.row_cycles / speed,
    )


def reduce_platform(
    platform: Platform, unit_count: int, shared_bytes: int, ddr_share: float
) -> Platform:
    """The chip as the mapper of one partition sees it. Only estimates use its bandwidths."""
    share = unit_count / platform.cluster_count
    ddr = platform.ddr if platform.ddr.size_bytes else platform.shared
    return replace(
        platform,
        cores=platform.cores if platform.pooled else unit_count,
        shared=replace(
            platform.shared,
            size_bytes=shared_bytes,
            reserve_bytes=0,
            bytes_per_cycle=platform.shared.bytes_per_cycle * share,
        ),
        ddr=replace(ddr, bytes_per_cycle=ddr.bytes_per_cycle * ddr_share),
        dma=_share_engines(platform.dma, share),
    )


def divide_memory(memory: AddressRange, demands: Sequence[int]) -> list[AddressRange]:
    """Divide ``memory`` max-min fairly among ``demands``, and any surplus in proportion."""
    sizes, remaining = [0] * len(demands), memory.size_bytes
    for rank, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        # The margin covers fragmentation.
        sizes[index] = min(demands[index] * 9 // 8 + 4096, remaining // (len(demands) - rank))
        remaining -= sizes[index]
    ranges, start = [], memory.start
    for size in sizes:
        stop = start + (size * memory.size_bytes // max(1, sum(sizes)) & -ALIGNMENT_BYTES)
        ranges.append(AddressRange(start, stop))
        start = stop
    return ranges
