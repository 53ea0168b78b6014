"""A stream's mapping under any schedule, and the latency schedule."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dspsim.ir.mapping import Allocation
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes
from dspsim.ir.view import Storage
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.ranking import Rank, compute_rank
from dspsim.mapper.streams.residency import map_stage
from dspsim.mapper.streams.stage import Stage
from dspsim.settings import Schedule, StreamOptions

_MAX_COMPUTE_ERROR = 1.005
"""The largest expected ratio of estimated to simulated cycles, where nothing stalls."""


def compute_period_cycles(stage_cycles: Sequence[float], platform: Platform) -> float:
    """Return the shortest time between launches on units of their own.

    The host's call blocks, and a pipeline has one call in flight for each stage.
    """
    blocking_cycles = (sum(stage_cycles) + platform.launch_cycles) / len(stage_cycles)
    return max(*stage_cycles, blocking_cycles, platform.launch_cycles, 1.0)


class Fifo(NamedTuple):
    """A tensor that crosses stages. Frame ``n`` uses slot ``n`` modulo ``depth``."""

    first_slot: Allocation
    """In DDR, its address is still to be assigned."""
    depth: int


class StreamPlan(NamedTuple):
    schedule: Schedule
    workload: TaskWorkload
    stages: tuple[Stage, ...]
    batch_size: int
    fifos: Mapping[Storage, Fifo]

    @property
    def units(self) -> range:
        return range(self.stages[0].units.start, self.stages[-1].units.stop)

    def _compute_period_cycles(self, stage_cycles: Sequence[float], platform: Platform) -> float:
        ddr_cycles = sum(stage.ddr_bytes for stage in self.stages) / platform.ddr.bytes_per_cycle
        return max(ddr_cycles, compute_period_cycles(stage_cycles, platform))

    def estimate_period_cycles(self, platform: Platform) -> float:
        return self._compute_period_cycles([stage.cycles for stage in self.stages], platform)

    @property
    def resident_weight_bytes(self) -> int:
        return sum(
            count_weight_bytes(nest)
            for stage in self.stages
            for group in stage.groups
            for nest, _, buffer, *_ in group.nests
            if buffer and (buffer.is_persistent or buffer.is_preloaded)
        )

    def estimate_rank(self, platform: Platform, stream: StreamOptions, gain: float = 1.0) -> Rank:
        """Rank the plan as if it were ``gain`` times as fast as estimated."""
        return self._rank_cycles([stage.cycles for stage in self.stages], platform, stream, gain)

    def estimate_max_rank(self, platform: Platform, stream: StreamOptions) -> Rank:
        """Return the best rank that a simulation is expected to reach."""
        cycles = [stage.estimate_min_cycles(platform) for stage in self.stages]
        return self._rank_cycles(cycles, platform, stream, _MAX_COMPUTE_ERROR)

    def _rank_cycles(
        self, stage_cycles: Sequence[float], platform: Platform, stream: StreamOptions, gain: float
    ) -> Rank:
        rate = self.batch_size * platform.clock_hz
        rate /= self._compute_period_cycles(stage_cycles, platform)
        cycles = platform.launch_cycles + sum(stage_cycles)
        latency_seconds = compute_batch_latency(self.batch_size, cycles / gain, platform, stream)
        return compute_rank(stream, rate * gain, latency_seconds)


def compute_batch_latency(
    batch_size: int, cycles: float, platform: Platform, stream: StreamOptions
) -> float:
    """Return the seconds of a batch's first frame, which waits for the others to arrive."""
    return (batch_size - 1) / (stream.frames_per_second or math.inf) + cycles / platform.clock_hz


def plan_latency(
    workload: TaskWorkload, platform: Platform, partition: ChipPartition
) -> StreamPlan:
    return StreamPlan("latency", workload, (map_stage(workload, platform, partition),), 1, {})
