"""Map and simulate a network, and try a small one on subsets of the chip as well.

The mapper ranks by estimates. In a deep network their errors average out, but in a few layers they
could make a larger chip slower. A mapping for fewer cores or less memory also runs on the whole
chip, so the simulator chooses among such mappings.
"""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dspsim.caching import BoundedCache
from dspsim.codegen.generate import generate_program
from dspsim.errors import InputError
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ir.mapping import Mapping
from dspsim.ir.platform import MemoryParameters
from dspsim.ir.trace import Trace
from dspsim.mapper.network import map_network
from dspsim.settings import Settings
from dspsim.simulator.machine import simulate_program

_MAX_NEST_COUNT = 10
_COMMAND_BUDGET = 40_000
"""For all the simulations of one search."""
_MIN_GAIN = 0.005
_MIN_STALL_FRACTION = 0.015
"""A mapping that stalls less is kept."""
_MAX_LOSS = 0.05
"""A resource is not reduced further once that has cost this fraction of the time."""
_ESTIMATE_ERROR = 0.1
"""Of the sum over a deep network's fusion groups."""
_FUSION_BIAS = 1.3
"""Covers the error of a short fusion group's estimate."""
_CORE_COUNTS = (*range(1, 9), 12, 16, 24, 32, 48, 64)
_MIN_LOCAL_BYTES = 1 << 13
_MIN_SHARED_BYTES = 1 << 14


class Simulation(NamedTuple):
    mapping: Mapping
    trace: Trace


class _Subset(NamedTuple):
    """The hardware resources available to the mapper."""

    core_count: int
    local: MemoryParameters
    shared: MemoryParameters
    may_fuse: bool
    fusion_bias: float = 1.0


class _Outcome(NamedTuple):
    cycles: float = math.inf
    command_count: int = 0
    local_bytes: int = 0
    has_fusion: bool = False
    has_stalls: bool = False


_OUTCOMES: WeakKeyDictionary[LoopNestGraph, BoundedCache[_Outcome]] = WeakKeyDictionary()
"""The points of a sweep are subsets of each other."""


def simulate_best_mapping(
    nest_graph: LoopNestGraph, settings: Settings, execute: str
) -> Simulation:
    """``execute`` is ``compression.execute``."""
    platform, options = settings.platform, settings.mapping
    full_chip = _Subset(platform.cores, platform.local, platform.shared, True)
    tuner = _Tuner(nest_graph, settings, execute)
    simulation = tuner.simulate_subset(full_chip)
    best, unfused = full_chip, full_chip._replace(may_fuse=False)
    if (
        len(nest_graph.nests) <= _MAX_NEST_COUNT
        and simulation.trace.commands.command_count <= _COMMAND_BUDGET // 2
    ):
        best = tuner.search_subsets(full_chip)
        if options.fusion == "auto" and tuner.has_fused:
            best = tuner.choose_faster(best, tuner.search_subsets(unfused))
    elif options.fusion == "auto" and _may_lose_by_fusion(simulation):
        best = tuner.choose_faster(best, unfused)
    return tuner.simulate_subset(best)


def _may_lose_by_fusion(simulation: Simulation) -> bool:
    """Whether the error of the fusion groups' estimates could outweigh their gain."""
    mapping, trace = simulation
    fused_cycles = sum(group.estimate.cycles for group in mapping.groups if group.loops)
    loss_cycles = _ESTIMATE_ERROR * fused_cycles - mapping.fusion_gain_cycles
    return loss_cycles > _MIN_GAIN * trace.cycles


def _has_stalls(mapping: Mapping, cycles: float) -> bool:
    platform, estimates = mapping.platform, [group.estimate for group in mapping.groups]
    ddr_cycles = sum(estimate.ddr_bytes for estimate in estimates) / platform.ddr.bytes_per_cycle
    busy_cycles = max(ddr_cycles, sum(estimate.compute_cycles for estimate in estimates))
    barrier_count = len(estimates) if mapping.has_barriers else 1
    busy_cycles += platform.launch_cycles + barrier_count * platform.barrier_cycles
    return busy_cycles < (1 - _MIN_STALL_FRACTION) * cycles


class _Tuner:
    def __init__(self, nest_graph: LoopNestGraph, settings: Settings, execute: str) -> None:
        self._nest_graph, self._settings, self._execute = nest_graph, settings, execute
        self._simulations: dict[_Subset, Simulation] = {}
        self.has_fused = False
        """Whether any mapping so far has a fusion group."""

    def simulate_subset(self, subset: _Subset) -> Simulation:
        if subset not in self._simulations:
            platform, options = self._settings.platform, self._settings.mapping
            mapping = map_network(
                self._nest_graph,
                replace(
                    platform, cores=subset.core_count, local=subset.local, shared=subset.shared
                ),
                options if subset.may_fuse else replace(options, fusion="none"),
                self._execute,
                subset.fusion_bias,
            )
            mapping = replace(mapping, platform=platform)
            trace = simulate_program(
                generate_program(mapping), platform, self._settings.fast_forward
            )
            self._simulations[subset] = Simulation(mapping, trace)
        return self._simulations[subset]

    @cached_property
    def _cache_key(self) -> str:
        """The inputs of an outcome, other than the network and the subset."""
        platform, options = self._settings.platform, self._settings.mapping
        names = {each.name for each in fields(platform) if each.compare}
        names -= {"power", "changed", "local"}
        # Spare cores matter only in a cluster, and spare shared memory only as a cache.
        names -= set() if platform.pooled else {"cores"}
        names -= set() if platform.cache else {"shared"}
        values = [getattr(platform, name) for name in sorted(names)]
        return repr((values, options, self._execute, self._settings.fast_forward))

    def get_outcome(self, subset: _Subset) -> _Outcome:
        def measure_outcome() -> _Outcome:
            try:
                mapping, trace = self.simulate_subset(subset)
            except InputError:
                return _Outcome()
            return _Outcome(
                trace.cycles,
                trace.commands.command_count,
                max((group.local_bytes for group in mapping.groups), default=0),
                any(group.loops for group in mapping.groups),
                _has_stalls(mapping, trace.cycles),
            )

        outcomes = _OUTCOMES.setdefault(self._nest_graph, BoundedCache(1 << 14))
        outcome = outcomes.get_or_create((self._cache_key, subset), measure_outcome)
        self.has_fused |= outcome.has_fusion
        return outcome

    def get_cycles(self, subset: _Subset) -> float:
        return self.get_outcome(subset).cycles

    def choose_faster(self, incumbent: _Subset, other: _Subset) -> _Subset:
        is_faster = self.get_cycles(other) < (1 - _MIN_GAIN) * self.get_cycles(incumbent)
        return other if is_faster else incumbent

    def search_subsets(self, start: _Subset, command_budget: int = _COMMAND_BUDGET) -> _Subset:
        """Reduce one resource at a time, while the cycle count decreases."""
        best, axes = start, self._list_reductions(start)
        # Round-robin over the axes, so that each gets a part of the budget.
        while axes and command_budget > 0:
            subset, *remaining = axes.pop(0)
            best = self.choose_faster(best, subset)
            cycles, command_count, *_ = self.get_outcome(subset)
            command_budget -= command_count
            if remaining and cycles <= (1 + _MAX_LOSS) * self.get_cycles(start):
                axes.append(remaining)
        return start if best == start else self.search_subsets(best, command_budget)

    def _list_reductions(self, start: _Subset) -> list[list[_Subset]]:
        """For each resource, subsets of decreasing size, omitting underutilized ones."""
        options, outcome = self._settings.mapping, self.get_outcome(start)
        if options.layers or not outcome.has_stalls:
            return []
        # The methods of a fixed partition and of staged weights are defined by the whole chip.
        max_core_count = start.core_count if options.partition == "auto" else 0
        core_counts = [count for count in reversed(_CORE_COUNTS) if count < max_core_count]
        local_memories = _iterate_halves(start.local, _MIN_LOCAL_BYTES, 2 * outcome.local_bytes)
        nests = self._nest_graph.nests
        storages = {each.view.storage for nest in nests for each in (*nest.inputs, nest.output)}
        max_bytes = 0 if options.weights == "staged" else 2 * sum(s.size_bytes for s in storages)
        shared_memories = _iterate_halves(start.shared, _MIN_SHARED_BYTES, max_bytes)
        may_fuse_more = options.fusion == "auto" and start.may_fuse and start.fusion_bias == 1
        axes = [
            [start._replace(fusion_bias=_FUSION_BIAS)] if may_fuse_more else [],
            [start._replace(core_count=count) for count in core_counts],
            [start._replace(local=memory) for memory in local_memories],
            [start._replace(shared=memory) for memory in shared_memories],
        ]
        return [subsets for subsets in axes if subsets]


def _iterate_halves(
    memory: MemoryParameters, min_size_bytes: int, max_usable_bytes: int
) -> Iterator[MemoryParameters]:
    """Smaller memories whose sizes are powers of two, with the same fraction reserved."""
    size_bytes = 1 << (memory.size_bytes - 1).bit_length()
    while (size_bytes := size_bytes // 2) >= min_size_bytes:
        reserve_bytes = round(memory.reserve_bytes * size_bytes / memory.size_bytes)
        if size_bytes - reserve_bytes <= max_usable_bytes:
            yield replace(memory, size_bytes=size_bytes, reserve_bytes=reserve_bytes)
