"""Estimate a fusion group for all candidate tiles, with halos kept and with halos recomputed."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from dspsim.cost.compute import create_cost_model
from dspsim.cost.dma import compute_staging_cycles
from dspsim.ir.arithmetic import ALIGNMENT_BYTES, Numeric, multiply_all
from dspsim.ir.line_buffer import LineBuffer
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.mapping import DepthFirstLoops, Estimate, TilingSchedule
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import HOP_DEPTH, list_operand_groups
from dspsim.ir.view import Storage
from dspsim.ir.workload import KernelVariant, describe_move
from dspsim.mapper.candidates import compute_penalty_factor
from dspsim.mapper.estimate import compute_idle_bytes
from dspsim.mapper.fused_nest import FusedNest, get_fused_nest, select_candidate
from dspsim.mapper.fusion_geometry import FusionChain
from dspsim.mapper.outer_tilings import list_outer_tilings
from dspsim.mapper.search import SLACK_PENALTY, TRAFFIC_PENALTY_CYCLES, list_stagings
from dspsim.settings import MappingOptions


class GroupContext(NamedTuple):
    is_on_chip: Callable[[Storage], bool]
    workspace_bytes: int
    prefetched_bytes: int
    is_preloaded: Callable[[LoopNest], bool]
    ddr_penalty: float


class ScheduledGroup(NamedTuple):
    schedules: list[TilingSchedule]
    loops: DepthFirstLoops | None
    estimate: Estimate
    score: float


class _Traffic(NamedTuple):
    """Sums over operand groups, for each candidate."""

    first_cycles: Numeric = 0.0
    """The cycles of the transfers that do not overlap with computation."""
    later_cycles: Numeric = 0.0
    staging_cycles: Numeric = 0.0
    ddr_bytes: Numeric = 0.0
    shared_bytes: Numeric = 0.0
    single_buffer_bytes: Numeric = 0
    second_buffer_bytes: Numeric = 0
    workspace_bytes: Numeric = 0


class _GroupChoice(NamedTuple):
    candidate: int
    buffer_count: int
    is_staged: bool
    estimate: Estimate
    score: float


class _Window(NamedTuple):
    extents: list[Numeric]
    size_bytes: Numeric
    move_cycles: Numeric


class FusionEstimator:
    def __init__(
        self,
        chain: FusionChain,
        variants: Mapping[LoopNest, KernelVariant],
        platform: Platform,
        options: MappingOptions,
    ) -> None:
        self.chain = chain
        self._variants = variants
        self._platform = platform
        self._options = options
        self._tilings = list_outer_tilings(chain.nests[-1], platform)
        self._nests: dict[LoopNest, FusedNest] = {}
        self._windows: dict[tuple[Storage, int], _Window] = {}
        self._traffic: dict[tuple[FusedNest, int, bool], np.ndarray] = {}
        self.min_local_bytes = 0
        """What the smallest tile needed in the last search. No longer group can do with less."""

    def _get_nest(self, nest: LoopNest) -> FusedNest:
        if nest not in self._nests:
            ranges, variant = self.chain.ranges[nest], self._variants[nest]
            self._nests[nest] = get_fused_nest(nest, ranges, self._tilings, variant, self._platform)
        return self._nests[nest]

    def _get_window(self, storage: Storage) -> _Window:
        window, tilings = self.chain.windows[storage], self._tilings
        key = (storage, sum(window.margins))
        if key not in self._windows:
            extents = [
                tilings.get_max_extent(each) + 2 * margin
                for each, margin in zip(window.ranges, window.margins)
            ]
            value_count = multiply_all([*extents, window.shape[-1]])
            move_cycles: Numeric = 0.0
            for each, extent, margin in zip(window.ranges, extents, window.margins):
                if each.outer_dim == tilings.retained_dim and margin:
                    move_cycles = np.where(tilings.keeps_halos, np.inf, 0)
                elif each.outer_dim == tilings.retained_dim and each.outer_dim in window.halo_dims:
                    precision = self.chain.nests[-1].precision
                    model = create_cost_model(
                        describe_move(precision), KernelVariant(), self._platform
                    )
                    row_count = np.maximum(1, extent - each.scale * tilings.tile[each.outer_dim])
                    cycles = model.compute_cycles(
                        model.count_call([value_count / extent * row_count])
                    )
                    move_cycles = cycles * tilings.move_count
            size_bytes = value_count * storage.dtype.itemsize + ALIGNMENT_BYTES
            self._windows[key] = _Window(extents, size_bytes, move_cycles)
        return self._windows[key]

    def _get_traffic(self, fused: FusedNest, index: int, is_on_chip: bool) -> np.ndarray:
        """A matrix with a row for each field of ``_Traffic``."""
        key = (fused, index, is_on_chip)
        if key in self._traffic:
            return self._traffic[key]
        platform, tilings = self._platform, self._tilings
        transfer, count, service_bytes = fused.get_transfer(index)
        if is_on_chip:
            service_bytes = transfer.size_bytes
        has_hop = not (is_on_chip or platform.direct)
        port = platform.shared if is_on_chip or has_hop else platform.ddr
        cycles = tilings.turn_count * transfer.setup_cycles + np.maximum(
            transfer.size_bytes * tilings.turn_count / platform.fetch_bytes_per_cycle,
            service_bytes * tilings.unit_count / port.bytes_per_cycle,
        )
        total_bytes = service_bytes * tilings.unit_count * count
        buffer_bytes = fused.sizes.operand_groups[index]
        traffic = _Traffic(
            cycles,
            cycles * (count - 1),
            ddr_bytes=0 if is_on_chip else total_bytes,
            shared_bytes=total_bytes * (is_on_chip + 2 * has_hop),
            single_buffer_bytes=buffer_bytes,
            second_buffer_bytes=buffer_bytes * (count > 1),
        )
        if has_hop:
            hop = compute_staging_cycles(
                tilings.unit_count, service_bytes, transfer.staging_setup_cycles, platform
            )
            workspace_bytes = buffer_bytes * tilings.unit_count * HOP_DEPTH
            traffic = traffic._replace(
                first_cycles=cycles + hop,
                staging_cycles=hop * count,
                workspace_bytes=workspace_bytes,
            )
        matrix = self._traffic[key] = np.empty((len(traffic), len(tilings.step_count)))
        for row, values in zip(matrix, traffic):
            row[:] = values
        return matrix

    def find_best_candidate(self, context: GroupContext) -> _GroupChoice | None:
        """None if the group does not fit the memories."""
        platform, chain, tilings = self._platform, self.chain, self._tilings
        nests = [self._get_nest(nest) for nest in chain.nests]
        loaded = [self._get_nest(nest) for nest in chain.nests if not context.is_preloaded(nest)]
        buffer_bytes = sum(each.weight_buffer_bytes for each in loaded)
        stagings = list_stagings(self._options.weights, platform)
        is_staged = stagings[-1] and (len(stagings) == 1 or buffer_bytes <= context.workspace_bytes)
        matrices = []
        for nest, fused in zip(chain.nests, nests):
            for index, group in enumerate(list_operand_groups(nest)):
                storage = group.operands[0].view.storage
                if group.is_weights:
                    matrices.append(
                        self._get_traffic(fused, index, is_staged or context.is_preloaded(nest))
                    )
                elif storage not in chain.windows:
                    matrices.append(self._get_traffic(fused, index, context.is_on_chip(storage)))
        traffic = _Traffic(*sum(matrices[1:], matrices[0]))
        windows = [self._get_window(storage) for storage in chain.windows]
        compute: Numeric = sum([nest.cycles for nest in nests]) + sum(
            [w.move_cycles for w in windows]
        )
        required_bytes = traffic.single_buffer_bytes + sum([nest.scratch_bytes for nest in nests])
        accumulator_bytes = reduce(np.maximum, [nest.sizes.accumulators for nest in nests])
        required_bytes = (
            required_bytes + sum([window.size_bytes for window in windows]) + accumulator_bytes
        )
        self.min_local_bytes = int(required_bytes.min())
        late_bytes = (
            max(0, sum(each.weight_bytes for each in loaded) - context.prefetched_bytes) * is_staged
        )
        late_cycles = compute_staging_cycles(
            int(late_bytes > 0), late_bytes, platform.staging.setup_cycles, platform
        )
        ddr_bytes, shared_bytes = traffic.ddr_bytes + late_bytes, traffic.shared_bytes + late_bytes
        ports = np.maximum(
            ddr_bytes / platform.ddr.bytes_per_cycle, shared_bytes / platform.shared.bytes_per_cycle
        )
        step_cycles = compute / tilings.step_count
        floor = np.maximum(ports, traffic.staging_cycles) + step_cycles
        factors = compute_penalty_factor(tilings.step_count * tilings.unit_count)
        if not platform.cache:
            workspace_bytes = traffic.workspace_bytes + buffer_bytes * is_staged
            factors = np.where(workspace_bytes > context.workspace_bytes, np.inf, factors)
        byte_penalty = TRAFFIC_PENALTY_CYCLES + context.ddr_penalty / platform.ddr.bytes_per_cycle
        best = None
        for buffer_count in (1, 2) if self._options.buffers == "auto" else (self._options.buffers,):
            busy = compute + traffic.later_cycles
            if buffer_count > 1:
                busy = np.maximum(compute, traffic.later_cycles + step_cycles)
                required_bytes = required_bytes + traffic.second_buffer_bytes
            busy = busy + traffic.first_cycles + late_cycles
            cycles = np.maximum(busy, floor)
            scores = (
                cycles + SLACK_PENALTY * np.minimum(busy, ports) + (ddr_bytes + 1) * byte_penalty
            )
            scores = np.where(
                required_bytes > platform.local.usable_bytes, np.inf, scores * factors
            )
            i = int(scores.argmin())
            if scores[i] < (best[0] if best else math.inf):
                best = (float(scores[i]), i, buffer_count, float(cycles[i]))
        if best is None:
            return None
        score, i, buffer_count, total = best
        moved = (float(ddr_bytes[i]), float(shared_bytes[i]))
        idle_bytes = compute_idle_bytes(total, *moved, is_staged, platform)
        estimate = Estimate(total, float(compute[i]), moved[0], idle_bytes)
        return _GroupChoice(i, buffer_count, is_staged and not platform.cache, estimate, score)

    def build_schedule(self, context: GroupContext) -> ScheduledGroup | None:
        """The schedules and the line buffers of the best candidate, if any fits."""
        candidate = self.find_best_candidate(context)
        if candidate is None:
            return None
        i, buffer_count, is_staged, estimate, score = candidate
        chain, tilings = self.chain, self._tilings
        retained_dim = tilings.retained_dim if tilings.keeps_halos[i] else None
        schedules = [
            self._get_nest(nest).build_schedule(
                i,
                buffer_count,
                is_staged or context.is_preloaded(nest),
                [g.operands[0].view.storage in chain.windows for g in list_operand_groups(nest)],
                nest is chain.nests[-1],
            )
            for nest in chain.nests
        ]
        line_buffers = [
            LineBuffer(
                storage,
                window.shape,
                (
                    *[int(extent[i]) for extent in self._get_window(storage).extents],
                    window.shape[-1],
                ),
                tuple(window.margins),
                window.overhangs,
                window.fill,
                retained_dim in window.halo_dims,
            )
            for storage, window in chain.windows.items()
        ]
        tile = [
            int(tilings.tile[d][i]) if d in tilings.tile else dim.size
            for d, dim in enumerate(chain.nests[-1].dims)
        ]
        nests = [self._get_nest(nest) for nest in chain.nests]
        warmup_count = max(select_candidate(nest.warmup_count, i) for nest in nests)
        accumulator_bytes = max(select_candidate(nest.sizes.accumulators, i) for nest in nests)
        loops = DepthFirstLoops(
            tuple(tile), tuple(line_buffers), retained_dim, warmup_count, accumulator_bytes
        )
        return ScheduledGroup(schedules, loops, estimate, score)
