"""The plans that a task's schedule allows, less those that bounds rule out."""

import math
from contextlib import suppress
from functools import cache, partial

from dspsim.errors import InputError
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.batch import plan_batch
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.pipeline import map_stage_probe, plan_pipeline
from dspsim.mapper.streams.plans import StreamPlan, plan_latency
from dspsim.mapper.streams.ranking import Rank
from dspsim.mapper.streams.residency import bound_ddr_bytes
from dspsim.mapper.streams.stage import Stage
from dspsim.settings import Schedule, StreamOptions

_BOUND_MARGIN = 1.025
"""A schedule is not planned if its compute time alone leaves it less than this gain."""
_RESIDENCY_MARGIN = 0.25
"""The fraction of the shared memory by which a pipeline may hold more weights than one stage."""


class TaskPlanner:
    """Plans each schedule of one task at most once."""

    def __init__(
        self,
        workload: TaskWorkload,
        stream: StreamOptions,
        partition: ChipPartition,
        platform: Platform,
    ) -> None:
        self.stream = stream
        self._workload, self._platform, self._partition = workload, platform, partition
        self._get_probe = cache(partial(map_stage_probe, workload, platform, partition))
        self._has_choice = stream.schedule == "auto" and len(partition.units) > 1
        self._plans: dict[Schedule, StreamPlan] = {}
        self._get_unfused_plan = cache(
            partial(self._create_plan, workload=workload.disable_fusion())
        )

    def _create_plan(self, schedule: Schedule, workload: TaskWorkload) -> StreamPlan:
        if schedule == "batch":
            return plan_batch(workload, self._platform, self._partition, self.stream)
        if schedule == "pipeline":
            return plan_pipeline(workload, self._platform, self._partition, self._get_probe)
        return plan_latency(workload, self._platform, self._partition)

    def _get_plan(self, schedule: Schedule) -> StreamPlan:
        if schedule not in self._plans:
            self._plans[schedule] = self._create_plan(schedule, self._workload)
        return self._plans[schedule]

    def select_smallest_plan(self) -> StreamPlan:
        """Return the plan with the fewest frames in flight, which needs the least memory."""
        return self._get_plan("latency" if self._has_choice else self.stream.schedule)

    def select_first_plan(self) -> StreamPlan:
        """Return the plan to simulate first. Frames that arrive at a rate are late in a batch."""
        if not self._has_choice or self.stream.frames_per_second:
            return self.select_smallest_plan()
        return (self._list_plans({}) or [self.select_smallest_plan()])[0]

    def list_alternatives(self, plan: StreamPlan, rank: Rank) -> list[StreamPlan]:
        """Return the plans that may beat ``plan``, whose simulation reached ``rank``."""
        # No schedule exceeds the rate of arrivals, and none has a shorter latency than this one.
        is_settled = rank.sustains_rate and (self.stream.frames_per_second or rank.is_late)
        if not self._has_choice or (plan.schedule == "latency" and is_settled):
            return []
        return [each for each in self._list_plans({plan.schedule: rank}) if each is not plan]

    def _list_plans(self, simulated: dict[Schedule, Rank]) -> list[StreamPlan]:
        """Ordered by expected rank, the best first."""
        ranked: list[tuple[Rank, StreamPlan]] = []
        for schedule in ("batch", "latency", "pipeline"):
            if ranked and schedule not in self._plans:
                rank, best = max(ranked, key=lambda each: each[0])
                if not (rank.is_late or self._may_exceed_rate(schedule, rank.speed, best)):
                    continue
            with suppress(InputError):  # a part of the memory may be too small
                plan = self._get_plan(schedule)
                if schedule == "latency" or plan.batch_size > 1 or len(plan.stages) > 1:
                    estimate = plan.estimate_rank(self._platform, self.stream)
                    ranked.append((simulated.get(schedule, estimate), plan))
        return [plan for _, plan in sorted(ranked, key=lambda each: each[0], reverse=True)]

    def _may_exceed_rate(self, schedule: Schedule, rate: float, best: StreamPlan) -> bool:
        """The schedules after a batch share no weights, and split layers, which adds work.

        The tests are in order of cost. Most of a plan's host time is the search for fusion groups.
        """
        workload, platform, partition = self._workload, self._platform, self._partition
        period_cycles, unit_count = platform.clock_hz / rate, len(partition.units)
        max_cycles = period_cycles / _BOUND_MARGIN
        ddr_bytes = bound_ddr_bytes(workload, platform, partition.shared.size_bytes)
        if schedule == "pipeline":  # its stages divide the memory otherwise
            ddr_bytes -= partition.shared.size_bytes * _RESIDENCY_MARGIN
        if ddr_bytes / platform.ddr.bytes_per_cycle >= max_cycles:
            return False
        max_work = max_cycles * unit_count
        if best.batch_size == unit_count and best.stages[0].stall_free_cycles >= max_work:
            return False
        with suppress(InputError):  # it may fit only with fusion
            probe = self._get_probe()
            if _estimate_fused_min_cycles(probe, platform) * len(probe.units) >= max_work:
                return False
            if workload.options.fusion == "auto":
                stages = self._get_unfused_plan(schedule).stages
                cycles = max(_estimate_fused_min_cycles(stage, platform) for stage in stages)
                return cycles < period_cycles
        return True


def _estimate_fused_min_cycles(unfused: Stage, platform: Platform) -> float:
    """Fusion can remove the stalls for DDR, since it frees memory for weights too."""
    ddr_cycles = unfused.ddr_bytes / platform.ddr.bytes_per_cycle
    removable_cycles = math.inf if unfused.has_spills else ddr_cycles
    return max(unfused.stall_free_cycles, unfused.estimate_min_cycles(platform) - removable_cycles)
