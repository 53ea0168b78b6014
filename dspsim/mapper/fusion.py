"""Choose the boundaries of fusion groups, by dynamic programming over the sequence of nests."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.mapping import Estimate
from dspsim.ir.platform import Platform
from dspsim.ir.view import Storage
from dspsim.ir.workload import KernelVariant
from dspsim.mapper.fusion_estimate import FusionEstimator, GroupContext
from dspsim.mapper.fusion_geometry import FusionChain, FusionError
from dspsim.mapper.pinned_groups import format_group
from dspsim.mapper.search import TRAFFIC_PENALTY_CYCLES
from dspsim.settings import MappingOptions

_MAX_NEST_COUNT = 12
_DDR_PENALTY = 0.15
"""Among groups that are faster than their nests alone, DDR's time counts by this fraction."""
_MAX_COMPUTE_RATIO = 1.15
"""A group whose kernels take this much longer than its unfused nests is not extended."""


class UnfusedNest(NamedTuple):
    """The cost of a nest without fusion."""

    estimate: Estimate
    is_promising: bool
    """Whether fusing it with its consumers might save time or DDR traffic."""
    is_critical: bool
    """Whether its stalls matter so much that fusing it with its producers is worth trying too."""
    is_pinned: bool
    at_risk_bytes: int
    """The size of its output, if that is on chip but may be spilled once others are fused."""


def _may_gain(nests: Sequence[UnfusedNest]) -> bool:
    producers = nests[:-1]
    return any([e.is_promising for e in producers]) or (
        bool(producers) and any([e.is_critical for e in nests])
    )


class FusionPlanner:
    def __init__(
        self,
        nests: Sequence[LoopNest],
        external: Set[Storage],
        variants: Mapping[LoopNest, KernelVariant],
        platform: Platform,
        options: MappingOptions,
    ) -> None:
        self._nests, self._external, self._variants = nests, external, variants
        self._platform, self._options = platform, options
        counts: dict[Storage, list[int]] = {}
        for nest in nests:
            counts.setdefault(nest.output.view.storage, [0, 0])[0] += 1
            for operand in nest.inputs:
                counts.setdefault(operand.view.storage, [0, 0])[1] += 1
        self._user_counts = {storage: (count[0], count[1]) for storage, count in counts.items()}

    def _start_group(self, last: int) -> FusionEstimator:
        chain = FusionChain(self._nests[last], self._user_counts, self._external)
        if not chain.ranges[self._nests[last]]:
            raise FusionError(f"'{self._nests[last].name}' has no spatial dimension")
        return FusionEstimator(chain, self._variants, self._platform, self._options)

    def build_group(self, indices: range) -> FusionEstimator:
        estimator = self._start_group(indices[-1])
        for index in reversed(indices[:-1]):
            estimator.chain.prepend_nest(self._nests[index])
        if not estimator.chain.is_complete:
            raise FusionError("a feature map within it is also written by a layer outside it")
        return estimator

    def find_pinned_groups(self, groups: Sequence[Sequence[str]]) -> list[range]:
        """The partition of the nests, for the groups of ``resolve_pinned_groups``."""
        starts: dict[int, range] = {}
        for names in groups:
            indices = [index for index, nest in enumerate(self._nests) if nest.name in names]
            starts[indices[0]] = group = range(indices[0], indices[-1] + 1)
            try:
                if len(group) > 1:
                    self.build_group(group)
            except FusionError as error:
                is_planar = self._options.layout == "planes"
                remedy = "; set mapping.layout to channels_last" * is_planar
                raise InputError(
                    f"{format_group(names)} cannot be fused: {error}{remedy}"
                ) from None
        partition: list[range] = []
        while (start := partition[-1].stop if partition else 0) < len(self._nests):
            partition.append(starts.get(start, range(start, start + 1)))
        return partition

    def choose_groups(
        self,
        unfused: Sequence[UnfusedNest],
        get_context: Callable[[range], GroupContext],
        synchronization_cycles: float,
    ) -> list[range]:
        """The partition of the nests with the lowest total of time and penalized DDR traffic."""
        byte_penalty = TRAFFIC_PENALTY_CYCLES + _DDR_PENALTY / self._platform.ddr.bytes_per_cycle
        byte_penalty += self._options.ddr_byte_cycles
        totals, group_starts = [0.0], []
        for last, unfused_nest in enumerate(unfused):
            choices = [(last, unfused_nest.estimate)]
            first = last
            while first and last - first < _MAX_NEST_COUNT - 1 and not unfused[first - 1].is_pinned:
                first -= 1
            if not unfused_nest.is_pinned and _may_gain(unfused[first : last + 1]):
                choices += self._estimate_groups(range(first, last + 1), unfused, get_context)
            total, first = min(
                (totals[start] + each.cycles + each.ddr_bytes * byte_penalty, start)
                for start, each in choices
            )
            total += 2 * unfused_nest.at_risk_bytes * self._options.ddr_byte_cycles
            totals.append(total + synchronization_cycles)
            group_starts.append(first)
        partition, stop = [], len(unfused)
        while stop:
            partition.append(range(group_starts[stop - 1], stop))
            stop = group_starts[stop - 1]
        return partition[::-1]

    def _penalize_traffic(self, estimate: Estimate) -> float:
        return estimate.cycles + estimate.ddr_bytes * self._options.ddr_byte_cycles

    def _estimate_groups(
        self,
        longest: range,
        unfused: Sequence[UnfusedNest],
        get_context: Callable[[range], GroupContext],
    ) -> list[tuple[int, Estimate]]:
        """The first nest and the estimate of each feasible group that ends as ``longest`` does."""
        estimates: list[tuple[int, Estimate]] = []
        try:
            estimator = self._start_group(longest[-1])
            for first in reversed(longest[:-1]):
                estimator.chain.prepend_nest(self._nests[first])
                group = range(first, longest.stop)
                if estimator.chain.is_complete and _may_gain(unfused[first : longest.stop]):
                    candidate = estimator.find_best_candidate(get_context(group))
                    alone_cycles = sum(unfused[index].estimate.cycles for index in group)
                    if candidate and self._penalize_traffic(candidate.estimate) <= (1 + 1e-9) * sum(
                        [self._penalize_traffic(unfused[index].estimate) for index in group]
                    ):
                        estimates.append((first, candidate.estimate))
                    if estimator.min_local_bytes > 2 * self._platform.local.usable_bytes or (
                        candidate
                        and candidate.estimate.compute_cycles > _MAX_COMPUTE_RATIO * alone_cycles
                    ):
                        break
        except FusionError:
            pass
        return estimates
