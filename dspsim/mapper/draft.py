"""Schedule a network's groups in order, for one partition of its nests into groups."""

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.ir.architecture import SHARED
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.mapping import AddressRange, Allocation, Estimate, TilingSchedule
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import BufferSizes, list_operand_groups
from dspsim.ir.view import Storage
from dspsim.ir.workload import KernelVariant, describe_workload
from dspsim.mapper.constraints import match_constraints
from dspsim.mapper.estimate import NestContext, compute_idle_bytes
from dspsim.mapper.fusion_estimate import FusionEstimator, GroupContext, ScheduledGroup
from dspsim.mapper.pinned_groups import format_group
from dspsim.mapper.placement import Placement, Priorities, TensorPlacer
from dspsim.mapper.prefetch import LOOK_BACK, list_workspaces
from dspsim.mapper.reductions import split_reductions
from dspsim.mapper.search import NestMapper
from dspsim.mapper.signature import get_signature
from dspsim.settings import MappingOptions

_HOST_SCHEDULE = TilingSchedule(
    KernelVariant(), (), (), (), "positions", (), BufferSizes((), 0, 0, 0), False
)


class NestGroup(NamedTuple):
    indices: range
    estimator: FusionEstimator | None = None
    """Set if there are several nests."""


class DraftGroup(NamedTuple):
    indices: range
    scheduled: ScheduledGroup
    workspace: AddressRange
    weight_buffer_bytes: int
    prefetched_bytes: int
    deferred_bytes: int
    """Weight bytes that have buffer space before the group starts, but no DDR time."""
    prefetchable_bytes: int
    """The bytes that could be prefetched by then, if the group had more weights."""
    wasted_bytes: float
    """The DDR traffic beyond moving everything once."""
    is_exclusive: bool
    """Whether its feature maps need the one staging engine, which a prefetch would hold."""


class Draft(NamedTuple):
    partition: Sequence[NestGroup]
    priorities: Priorities
    allocations: dict[Storage, Allocation]
    groups: list[DraftGroup]
    cycles: float
    """Estimated, with the penalty of ``MappingOptions.ddr_byte_cycles``."""


class _WorkspaceChoice(NamedTuple):
    scheduled: ScheduledGroup
    workspace: AddressRange
    free_early_bytes: int
    free_bytes: int
    prefetched_bytes: int


class DraftMapper:
    """Makes drafts for one network and chip, which share their searches."""

    def __init__(
        self, nest_graph: LoopNestGraph, platform: Platform, options: MappingOptions, execute: str
    ) -> None:
        self.nest_graph, self.platform, self.options = nest_graph, platform, options
        self._execute, ddr_rate = execute, platform.ddr.bytes_per_cycle
        self._traffic_penalty = options.ddr_byte_cycles * ddr_rate if ddr_rate < math.inf else 0
        self.constraints = match_constraints(nest_graph.nests, options.layers, platform)
        self._nest_mappers: dict[Hashable, NestMapper] = {}
        self._by_nest: dict[LoopNest, NestMapper] = {}
        self.nests = split_reductions(nest_graph.nests, platform, options, self.get_nest_mapper)
        self.placer = TensorPlacer(nest_graph, self.nests, platform, options, self.constraints)
        self.has_barriers = options.synchronization == "barrier"
        is_remote = not platform.pooled and platform.cores > 1
        self.synchronization_cycles = (
            platform.barrier_cycles if self.has_barriers else platform.wait_cycles * is_remote
        )
        self.synchronization_bytes = 0.0
        """The bytes that can be prefetched during synchronization."""
        if self.synchronization_cycles:
            self.synchronization_bytes = compute_idle_bytes(
                self.synchronization_cycles, 0, 0, False, platform
            )

    def get_nest_mapper(self, nest: LoopNest) -> NestMapper:
        if nest not in self._by_nest:
            constraint = self.constraints[nest]
            key = (describe_workload(nest), get_signature(nest), id(constraint))
            if key not in self._nest_mappers:
                arguments = (self.platform, self.options, constraint, self._execute)
                self._nest_mappers[key] = NestMapper(nest, *arguments)
            self._by_nest[nest] = self._nest_mappers[key]
        return self._by_nest[nest]

    def make_group_context(
        self,
        allocations: Mapping[Storage, Allocation],
        workspace_bytes: int,
        prefetched_bytes: int,
        ddr_penalty: float,
    ) -> GroupContext:
        return GroupContext(
            lambda storage: allocations[storage].memory == SHARED or self.placer.is_cached(storage),
            workspace_bytes,
            prefetched_bytes,
            self.placer.preloaded.__contains__,
            ddr_penalty + self._traffic_penalty,
        )

    def place_tensors(self, partition: Sequence[NestGroup], priorities: Priorities) -> Placement:
        internal = {s for _, estimator in partition if estimator for s in estimator.chain.windows}
        return self.placer.place_tensors(
            [group.indices for group in partition], internal, priorities
        )

    def make_draft(
        self, partition: Sequence[NestGroup], priorities: Priorities, placement: Placement
    ) -> Draft:
        placer, (allocations, storages, feature_maps) = self.placer, placement
        groups: list[DraftGroup] = []
        held_bytes = 0  # the previous group's weights, which stay until it ends
        idle_bytes = 0.0  # unused DDR capacity so far, in bytes
        for index, (indices, estimator) in enumerate(partition):
            size = placer.get_buffer_bytes(indices)
            spilled = [each for each in storages[index] if allocations[each].memory != SHARED]
            hop_bytes = placer.hop_bytes if spilled else 0
            recent = feature_maps[max(0, index - LOOK_BACK * self.options.prefetch) : index + 1]
            workspaces = list_workspaces(size + hop_bytes, recent, placer.shared_bytes)
            if estimator or placer.is_staging_required(indices):
                del workspaces[1:]
            penalty = priorities.ddr_penalty * (indices.start < priorities.penalized_count)
            choices: list[_WorkspaceChoice] = []
            for workspace, free_early in workspaces:
                free_bytes = 0 if self.platform.cache else max(0, free_early - held_bytes)
                prefetched = min(size, int(min(free_bytes, idle_bytes)))
                if prefetched < size:
                    # Seven significant bits are enough, and let equal nests share a search.
                    prefetched &= -1 << max(0, prefetched.bit_length() - 7)
                usable = workspace.size_bytes if hop_bytes else min(workspace.size_bytes, 2 * size)
                context = self.make_group_context(allocations, usable, prefetched, penalty)
                with suppress(InputError) if choices else nullcontext():
                    scheduled = self._schedule_group(indices, estimator, context)
                    choices.append(
                        _WorkspaceChoice(scheduled, workspace, free_early, free_bytes, prefetched)
                    )
            best = min(choices, key=lambda each: each.scheduled.score)
            scheduled, workspace, free_early, free_bytes, prefetched = best
            prefetchable = int(min(free_bytes, idle_bytes))
            is_staged = any([schedule.is_staged for schedule in scheduled.schedules])
            prefetched *= is_staged
            deferred = min(size, free_bytes) - min(size, prefetchable)
            compulsory_bytes = sum([storage.size_bytes for storage in spilled]) + size - prefetched
            wasted = max(0, scheduled.estimate.ddr_bytes - compulsory_bytes)
            amounts = (size, prefetched, deferred, prefetchable, wasted)
            is_exclusive = hop_bytes > 0 and self.platform.staging.engines == 1
            groups.append(DraftGroup(indices, scheduled, workspace, *amounts, is_exclusive))
            # A ring of several stages drains as the group ends, and does not delay the next one.
            held_bytes = size if is_staged and size <= workspace.size_bytes else 0
            idle_bytes = max(0, min(idle_bytes, free_early) - is_staged * size)
            idle_bytes += scheduled.estimate.idle_bytes + self.synchronization_bytes
            idle_bytes *= not is_exclusive
        cycles = sum([g.scheduled.estimate.cycles + self.synchronization_cycles for g in groups])
        cycles += self.options.ddr_byte_cycles * sum(
            [g.scheduled.estimate.ddr_bytes for g in groups]
        )
        return Draft(partition, priorities, allocations, groups, cycles)

    def _schedule_group(
        self, indices: range, estimator: FusionEstimator | None, context: GroupContext
    ) -> ScheduledGroup:
        nest = self.nests[indices[0]]
        if estimator:
            if scheduled := estimator.build_schedule(context):
                return scheduled
            raise self._make_group_error(indices, estimator, context)
        if nest.kind == "host":
            return ScheduledGroup([_HOST_SCHEDULE], None, Estimate(0, 0, 0, 0), 0)
        is_on_chip = [
            not each.is_weights and context.is_on_chip(each.operands[0].view.storage)
            for each in list_operand_groups(nest)
        ]
        preloaded_bytes = self.placer.preloaded.get(nest, AddressRange(0, 0)).size_bytes
        schedule, estimate, score = self.get_nest_mapper(nest).find_schedule(
            NestContext(tuple(is_on_chip), *context[1:3], preloaded_bytes, context.ddr_penalty)
        )
        return ScheduledGroup([schedule], None, estimate, score)

    def _make_group_error(
        self, indices: range, estimator: FusionEstimator, context: GroupContext
    ) -> InputError:
        label = format_group(list(dict.fromkeys(self.nests[index].name for index in indices)))
        needed_bytes, local_bytes = estimator.min_local_bytes, self.platform.local.usable_bytes
        if needed_bytes > local_bytes:
            return InputError(
                f"{label} needs {needed_bytes} bytes of local memory for its smallest tile, but "
                f"{local_bytes} bytes are free; raise platform.local.size, or fuse fewer layers"
            )
        if estimator.find_best_candidate(context._replace(workspace_bytes=sys.maxsize)) is None:
            return InputError(
                f"{label} cannot be double-buffered in {local_bytes} bytes of local memory; raise "
                "platform.local.size, or set mapping.buffers to auto"
            )
        return InputError(
            f"{label} needs its {self.placer.get_buffer_bytes(indices)} bytes of weights and its "
            f"staged tiles in the shared memory at once, but {context.workspace_bytes} bytes are "
            "free; raise platform.shared.size, or fuse fewer layers"
        )
