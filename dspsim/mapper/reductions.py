"""Decide which reductions to split across cores."""

import itertools
import math
from collections.abc import Callable, Sequence

from dspsim.errors import InputError
from dspsim.ir.arithmetic import round_up
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes, list_operand_groups
from dspsim.mapper.estimate import NestContext
from dspsim.mapper.rfactor import split_reduction
from dspsim.mapper.search import NestMapper
from dspsim.settings import MappingOptions

_OUTPUTS_PER_CORE = 32
"""With this many outputs for each core, a split of the outputs keeps all cores busy."""
_PART_COUNTS = (4, 16, 128)
_MIN_GAIN = 0.01
_MIN_UTILIZATION = 0.9
_MIN_PART_EXTENT = 32
"""With fewer terms for each core, a further nest for the remainder costs more than it gains."""


def split_reductions(
    nests: Sequence[LoopNest],
    platform: Platform,
    options: MappingOptions,
    get_mapper: Callable[[LoopNest], NestMapper],
) -> list[LoopNest]:
    """The nests, with each split one replaced by its partial sums and their addition."""
    is_forced = options.partition == "reduction"
    if platform.cores == 1 or not (
        is_forced or (options.partition == "auto" and options.split_reductions)
    ):
        return list(nests)
    pinned = {*options.layers}
    if isinstance(options.fusion, tuple):
        pinned.update(name for names in options.fusion for name in names)
    is_barrier = options.synchronization == "barrier"
    synchronization_cycles = platform.barrier_cycles if is_barrier else platform.wait_cycles

    def estimate_cycles(sequence: Sequence[LoopNest]) -> float:
        """The sum for two extremes: all operands in DDR, and all on chip."""
        workspace_bytes, cycles = platform.shared.usable_bytes // 2, 0.0
        for nest, is_warm in itertools.product(sequence, (False, workspace_bytes > 0)):
            is_on_chip = [is_warm and not each.is_weights for each in list_operand_groups(nest)]
            prefetched_bytes = min(workspace_bytes, count_weight_bytes(nest)) * is_warm
            context = NestContext(tuple(is_on_chip), workspace_bytes, prefetched_bytes)
            try:
                cycles += get_mapper(nest).find_schedule(context).estimate.cycles
            except InputError:
                return math.inf
            cycles += synchronization_cycles
        return cycles

    result: list[LoopNest] = []
    for nest in nests:
        output_count = math.prod([dim.size for dim in nest.dims if dim.role != "sum"])
        is_narrow = output_count < _OUTPUTS_PER_CORE * platform.cores
        best: Sequence[LoopNest] = [nest]
        if nest.name not in pinned and nest.kind != "host" and (is_forced or is_narrow):
            splits = _list_splits(nest, platform.cores, is_forced)
            limit = math.inf if is_forced or not splits else (1 - _MIN_GAIN) * estimate_cycles(best)
            best = splits[0] if is_forced and splits else best
            for split in splits:
                if _compute_lower_bound(split, platform) < limit and (
                    (cycles := estimate_cycles(split)) < limit
                ):
                    best, limit = split, cycles
        result += best
    return result


def _list_splits(nest: LoopNest, core_count: int, is_forced: bool) -> list[tuple[LoopNest, ...]]:
    """Splits into equal parts, and one with a remainder if those all leave cores idle."""
    # The counts for fewer cores remain candidates for more.
    counts = [core_count, *[count for count in _PART_COUNTS if count <= 16 * core_count]]
    found = (split_reduction(nest, count) for count in counts)
    splits = {_count_parts(split): split for split in found if split}
    is_even = any(n >= _MIN_UTILIZATION * round_up(n, core_count) for n in splits)
    term_count = max([dim.size for dim in nest.dims if dim.role == "sum"], default=0)
    is_long = term_count >= _MIN_PART_EXTENT * core_count
    needs_remainder = not is_even and (is_long or (is_forced and not splits))
    if needs_remainder and (split := split_reduction(nest, core_count, allows_remainder=True)):
        splits.setdefault(_count_parts(split), split)
    return list(splits.values())


def _count_parts(split: Sequence[LoopNest]) -> int:
    return split[-1].dims[-1].size


def _compute_lower_bound(split: Sequence[LoopNest], platform: Platform) -> float:
    """The cycles to write and read the partial sums, and to read the weights, all in DDR."""
    partial_bytes = split[0].output.view.storage.size_bytes
    return (2 * partial_bytes + count_weight_bytes(split[0])) / platform.ddr.bytes_per_cycle
