"""Estimate how layers scale with compute units, and cut them into balanced stages."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload
from dspsim.mapper.streams.residency import map_stage
from dspsim.mapper.streams.stage import Stage

MAX_STAGE_COUNT = 16
_MIN_GAIN = 1.05
"""A stage adds a frame to the latency, so it must be estimated to multiply the rate by this."""
_BISECTION_STEPS = 16


class Segment(NamedTuple):
    """Nests that no stage boundary divides: a layer, or a group that the user has fused."""

    stop: int
    """The index after its last nest."""
    serial_cycles: float
    parallel_cycles: float
    """On one unit. On ``n`` units, the segment takes ``serial_cycles + parallel_cycles / n``."""


def map_probe(
    workload: TaskWorkload, platform: Platform, partition: ChipPartition, unit_count: int
) -> Stage:
    """Map a frame onto ``unit_count`` units without automatic fusion, which is quick."""
    units = partition.units[: max(unit_count, workload.pinned_unit_count)]
    return map_stage(workload.disable_fusion(), platform, partition._replace(units=units))


def profile_segments(graph: LoopNestGraph, stage: Stage) -> list[Segment]:
    """Extrapolate from ``stage``, which is a result of ``map_probe``."""
    unit_count = len(stage.units)
    stops = {nest.name: index + 1 for index, nest in enumerate(graph.nests)}
    segments: list[Segment] = []
    for group, cycles in zip(stage.groups, stage.group_cycles):
        # A group that leaves units idle would not use more of them.
        can_scale = math.prod(group.nests[-1].schedule.split) * 4 > unit_count * 3
        compute_cycles = min(cycles, group.estimate.compute_cycles) * can_scale
        own_stops = [stops[nest.nest.name] for nest in group.nests]
        segment = Segment(max(own_stops), cycles - compute_cycles, compute_cycles * unit_count)
        if segments and min(own_stops) <= segments[-1].stop:
            stop, serial, parallel = segments.pop()
            segment = Segment(max(stop, segment.stop), serial + segment[1], parallel + segment[2])
        segments.append(segment)
    return segments


def estimate_cycles(segments: Sequence[Segment], unit_count: int) -> float:
    return sum(segment.serial_cycles + segment.parallel_cycles / unit_count for segment in segments)


def balance_stages(segments: Sequence[Segment], unit_count: int) -> list[tuple[int, int]]:
    """Return each stage's ``stop`` and its number of units, or nothing if none can be cut."""
    best: list[tuple[int, int]] = []
    best_score = math.inf
    for stage_count in range(2, min(MAX_STAGE_COUNT, unit_count, len(segments)) + 1):
        penalty = _MIN_GAIN**stage_count
        if penalty * estimate_cycles(segments, 1) / unit_count >= best_score:
            break
        edges, counts = _cut_segments(segments, stage_count, unit_count)
        stages = [segments[start:stop] for start, stop in pairwise(edges)]
        while sum(counts) < unit_count:
            counts[int(np.argmax([*map(estimate_cycles, stages, counts)]))] += 1
        if (score := penalty * max(map(estimate_cycles, stages, counts))) < best_score:
            best, best_score = [(stage[-1].stop, n) for stage, n in zip(stages, counts)], score
    return best


def _cut_segments(
    segments: Sequence[Segment], stage_count: int, unit_count: int
) -> tuple[list[int], list[int]]:
    """Bisect for the shortest period that ``unit_count`` units reach with that many stages."""
    _, serial, parallel = np.cumsum([(0, 0, 0), *segments], axis=0).T
    serial, parallel = (each[None, :] - each[:, None] for each in (serial, parallel))
    is_stage = np.triu(np.ones(serial.shape, bool), 1)

    def find_cuts(period: float) -> tuple[list[int], list[int]] | None:
        slack = period - serial
        required_units = np.maximum(1, np.ceil(parallel / np.maximum(slack, 1e-9)))
        required_units = np.where(is_stage & (slack > 0), required_units, np.inf)
        totals: Array = required_units[0]
        choices = []
        for _ in range(stage_count - 1):
            candidates = totals[:, None] + required_units
            choices.append(candidates.argmin(axis=0))
            totals = candidates.min(axis=0)
        if totals[-1] > unit_count:
            return None
        edges = [len(segments)]
        for choice in reversed(choices):
            edges.insert(0, int(choice[edges[0]]))
        edges.insert(0, 0)
        return edges, [int(required_units[start, stop]) for start, stop in pairwise(edges)]

    high = estimate_cycles(segments, 1) + 1
    low, cuts = high / (2 * unit_count), find_cuts(high)
    for _ in range(_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        if feasible_cuts := find_cuts(middle):
            high, cuts = middle, feasible_cuts
        else:
            low = middle
    assert cuts is not None
    return cuts
