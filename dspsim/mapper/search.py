"""Find the fastest schedule for one loop nest."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dspsim.caching import BoundedCache
from dspsim.cost.compute import create_cost_model, list_kernel_variants
from dspsim.cost.vector import KernelCostModel
from dspsim.errors import InputError
from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.mapping import Estimate, TilingSchedule
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes
from dspsim.ir.workload import describe_workload
from dspsim.mapper.candidates import CandidateSet, SearchLimits
from dspsim.mapper.estimate import BatchEstimator, NestContext, compute_idle_bytes
from dspsim.mapper.search_space import SearchSpace
from dspsim.mapper.signature import detach_values, make_cache_key
from dspsim.settings import MappingConstraint, MappingOptions

_MAX_TILE_COUNT_RATIO = 24
_MIN_GAIN = 0.005
"""A search ends with the first batch of candidates that gains less."""
SLACK_PENALTY = 0.03
"""The less busy of cores and ports count a little too, since the two never overlap perfectly."""
TRAFFIC_PENALTY_CYCLES = 1e-6
"""For each DDR byte, so that less traffic breaks a tie even where bandwidth is unlimited."""


class ScheduledNest(NamedTuple):
    schedule: TilingSchedule
    estimate: Estimate
    score: float


def list_stagings(weights: str, platform: Platform) -> tuple[bool, ...]:
    """Whether weights may come directly, or be staged. A cache is estimated as staging."""
    if not platform.shared.size_bytes:
        return (False,)
    if platform.cache or not platform.direct:
        return (True,)
    return (False, True) if weights == "auto" else (weights == "staged",)


def is_channel_split(nest: LoopNest, platform: Platform, options: MappingOptions) -> bool | None:
    """Whether the options ask for a split by channel or by region. None if they allow both."""
    if options.partition not in ("region", "channel"):
        return None
    position_count = math.prod(dim.size for dim in nest.dims if dim.role == "position")
    return options.partition == "channel" or position_count < platform.cores


_CANDIDATE_SETS = BoundedCache[CandidateSet](256)
_MAX_CONTEXT_COUNT = 64
_RESULTS = BoundedCache[BoundedCache[ScheduledNest]](512)
"""By nest and chip, and then by context."""


class NestMapper:
    """Schedules one nest, or several with equal signatures, in any context."""

    def __init__(
        self,
        nest: LoopNest,
        platform: Platform,
        options: MappingOptions,
        constraint: MappingConstraint,
        execute: str,
    ) -> None:
        """``execute`` is ``compression.execute``."""
        self._nest, self._platform, self._constraint = nest, platform, constraint
        workload = describe_workload(nest)
        variants = list_kernel_variants(workload, platform, execute)
        self._models = [create_cost_model(workload, variant, platform) for variant in variants]
        buffers = constraint.buffers or options.buffers
        # Sizes within a factor of two share candidates, which each then filters.
        size_class = 1 << (platform.local.usable_bytes - 1).bit_length()
        self._limits = SearchLimits(
            None if constraint.split else is_channel_split(nest, platform, options),
            (1, 2) if buffers == "auto" else (buffers,),
            (constraint.order,) if constraint.order else ("positions", "channels"),
            size_class,
            _MAX_TILE_COUNT_RATIO,
        )
        self._stagings: tuple[bool, ...] = (False,)
        if any(operand.is_constant for operand in nest.inputs):
            self._stagings = list_stagings(constraint.weights or options.weights, platform)
        pinned = (*constraint.split.items(), None, *constraint.tile.items())
        self._keys = [(make_cache_key(nest, model, platform), pinned) for model in self._models]
        self._private_sets = BoundedCache[CandidateSet](8)
        # Coded weights are too large to keep beyond one design point.
        self._results = BoundedCache[ScheduledNest](_MAX_CONTEXT_COUNT)
        if not nest.coded:
            rates = (platform.shared.bytes_per_cycle, platform.ddr.bytes_per_cycle)
            chip = (platform.local.usable_bytes, platform.cache, *rates)
            key = (*self._keys, self._limits, self._stagings, chip)
            self._results = _RESULTS.get_or_create(key, lambda: self._results)

    def _iterate_candidate_sets(self, limits: SearchLimits) -> Iterator[CandidateSet]:
        """One for each kernel variant. Exhaustive sets are seldom needed twice."""
        is_shared = not self._nest.coded and limits is self._limits
        cache = _CANDIDATE_SETS if is_shared else self._private_sets
        for model, key in zip(self._models, self._keys):
            yield cache.get_or_create((key, limits), partial(self._list_candidates, model, limits))

    def _list_candidates(self, model: KernelCostModel, limits: SearchLimits) -> CandidateSet:
        nest, platform = detach_values(self._nest), self._platform
        space = SearchSpace(nest, model, self._constraint, platform.pooled)
        return CandidateSet(space, limits, platform)

    def find_schedule(self, context: NestContext) -> ScheduledNest:
        return self._results.get_or_create(context, partial(self._search_schedule, context))

    def _search_schedule(self, context: NestContext) -> ScheduledNest:
        search = _Search(self._nest, self._platform, self._stagings, context)
        local_bytes = self._platform.local.usable_bytes
        # The tiles that fit may be much smaller than those that the size class allows.
        exhaustive = self._limits._replace(local_bytes=local_bytes, max_tile_count_ratio=math.inf)
        for limits in (self._limits, exhaustive):
            for candidates in self._iterate_candidate_sets(limits):
                search.visit_candidates(candidates)
            if search.best:
                return search.build_result()
        if search.min_workspace_bytes < math.inf:
            needed_bytes = int(search.min_workspace_bytes)
            raise self._make_error("shared", needed_bytes, context.workspace_bytes)
        if (needed_bytes := self._compute_min_local_bytes()) > local_bytes:
            raise self._make_error("local", needed_bytes, local_bytes)
        raise InputError(
            f"layer '{self._nest.name}' fits {local_bytes} bytes of local memory only in "
            "tiles whose alignment makes its weights exceed their resident buffer; raise "
            "platform.local.size, or set mapping.resident_weights to false"
        )

    def _compute_min_local_bytes(self) -> int:
        """The local memory that the smallest tile of any kernel variant needs."""
        limits = self._limits._replace(local_bytes=0, max_tile_count_ratio=math.inf)
        return min(each.min_local_bytes for each in self._iterate_candidate_sets(limits))

    def _make_error(self, memory: str, needed_bytes: int, free_bytes: int) -> InputError:
        tile, remedy = "smallest", f"raise platform.{memory}.size"
        if self._constraint.tile or self._constraint.split:
            tile, remedy = "pinned", f"pin a smaller tile or {remedy}"
        if memory == "shared" and self._platform.direct:
            remedy += ", or set mapping.weights to direct"
        return InputError(
            f"layer '{self._nest.name}' needs {needed_bytes} bytes of {memory} memory for its "
            f"{tile} tile, but {free_bytes} bytes are free; {remedy}"
        )


class _NestChoice(NamedTuple):
    candidates: CandidateSet
    tiling_index: int
    order_index: int
    buffer_count: int
    is_staged: bool
    estimate: Estimate


class _Search:
    """Estimates candidates in batches, until the rest cannot win or are unlikely to."""

    def __init__(
        self, nest: LoopNest, platform: Platform, stagings: tuple[bool, ...], context: NestContext
    ) -> None:
        self._platform, self._context = platform, context
        self._stagings = (True,) if context.preloaded_bytes else stagings
        is_prefetched = 0 < count_weight_bytes(nest) <= context.prefetched_bytes
        if is_prefetched and platform.shared.bytes_per_cycle >= platform.ddr.bytes_per_cycle:
            self._stagings = self._stagings[-1:]  # fetching them from DDR cannot be faster
        self.best: _NestChoice | None = None
        self._score = self.min_workspace_bytes = math.inf

    def visit_candidates(self, candidates: CandidateSet) -> None:
        local_bytes = self._platform.local.usable_bytes
        for start in candidates.batch_starts:
            previous_score = self._score
            if candidates.get_lower_bound(start) >= previous_score * (1 - _MIN_GAIN * bool(start)):
                return
            estimator = candidates.get_estimator(start)
            fits = estimator.batch[1 + candidates.limits.buffer_counts[0]] <= local_bytes
            if (fits & (estimator.batch.lower_bound < self._score)).any():
                self._rank_batch(candidates, estimator, fits)
            if start and previous_score * (1 - _MIN_GAIN) < self._score:
                return

    def _rank_batch(self, candidates: CandidateSet, estimator: BatchEstimator, fits: Array) -> None:
        platform, context, batch = self._platform, self._context, estimator.batch
        byte_penalty = TRAFFIC_PENALTY_CYCLES + context.ddr_penalty / platform.ddr.bytes_per_cycle
        for is_staged in self._stagings:
            times = estimator.estimate_times(context, is_staged, platform)
            is_feasible = fits
            if not platform.cache and isinstance(times.workspace_bytes, np.ndarray):
                is_feasible = fits & (times.workspace_bytes <= context.workspace_bytes)
                if not is_feasible.any():
                    needed_bytes = times.workspace_bytes[fits].min()
                    self.min_workspace_bytes = min(self.min_workspace_bytes, needed_bytes)
            traffic_cycles = (times.ddr_bytes + 1) * byte_penalty
            for buffer_count in candidates.limits.buffer_counts:
                busy = times.busy_cycles[buffer_count - 1]
                cycles = np.maximum(busy, times.floor_cycles)
                slack = SLACK_PENALTY * np.minimum(busy, times.port_cycles)
                if buffer_count > 1:
                    is_double = batch.double_buffer_bytes <= platform.local.usable_bytes
                    is_feasible = is_feasible & is_double
                scores = (cycles + slack + traffic_cycles) * batch.penalty_factor
                scores = np.where(is_feasible, scores, np.inf)
                i = scores.argmin()
                if scores[i] < self._score:
                    self._score = float(scores[i])
                    moved = (float(times.ddr_bytes[i]), float(times.shared_bytes[i]))
                    idle_bytes = compute_idle_bytes(float(cycles[i]), *moved, is_staged, platform)
                    estimate = Estimate(
                        float(cycles[i]), float(batch.compute_cycles[i]), moved[0], idle_bytes
                    )
                    indices = (int(batch.tiling_index[i]), int(batch.order_index[i]))
                    self.best = _NestChoice(candidates, *indices, buffer_count, is_staged, estimate)

    def build_result(self) -> ScheduledNest:
        assert self.best is not None
        candidates, tiling_index, order_index, buffer_count, is_staged, estimate = self.best
        schedule = candidates.build_schedule(tiling_index, order_index, buffer_count)
        schedule = schedule._replace(is_staged=is_staged and not self._platform.cache)
        return ScheduledNest(schedule, estimate, self._score)
