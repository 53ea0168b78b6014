"""Aggregate a trace into a row for each layer."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dspsim.analysis.causes import CAUSES, COMPUTE, DECODE, CoreActivity
from dspsim.analysis.launches import get_frame_end
from dspsim.analysis.nests import NestStatistics, collect_nest_statistics
from dspsim.cost.energy import (
    COMPONENTS,
    compute_control_energy,
    compute_dynamic_energy,
    compute_static_energy,
)
from dspsim.ir.architecture import DDR, LOCAL, SHARED
from dspsim.ir.commands import LAUNCH
from dspsim.ir.mapping import Mapping, NestMapping
from dspsim.ir.platform import Platform
from dspsim.ir.trace import BREAKDOWN_PARTS, Trace

_SATURATED_FRACTION = 0.8
"""A layer that waits, and keeps DDR this busy, is limited by DDR itself."""
_STALL_CAUSES = ("weights", "inputs", "write_back", "other_cores")


@dataclass
class LayerResult:
    """One node with its epilogue. Its cycles are the mean that cores compute it or wait for it."""

    name: str
    op: str
    cycles: int = 0
    macs: int = 0
    executed_macs: int = 0
    """Fewer than ``macs`` where zeros are skipped, and more where halos are recomputed."""
    utilization: float = 0.0
    split: str = "none"
    cores: int = 0
    weight_stages: int = 0
    weight_bytes: int = 0
    ddr_read_bytes: int = 0
    ddr_write_bytes: int = 0
    bottleneck: str = ""
    """The largest cause, or ``ddr`` where the waits are for its bandwidth."""
    causes: dict[str, float] = field(default_factory=lambda: dict.fromkeys(CAUSES, 0.0))
    """The mean cycles of a core, which add up to ``cycles``."""
    compute_breakdown: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(BREAKDOWN_PARTS, 0.0)
    )
    energy_joules: float = 0.0
    energy: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COMPONENTS, 0.0))
    output_shape: list[int] | None = None
    kernel: list[int] | None = None
    stride: list[int] | None = None
    fused: list[str] = field(default_factory=list)
    unit: str = "vector"
    fusion_group: int | None = None
    """Numbers the groups of several layers, from 1."""
    saved_ddr_bytes: int = 0
    """One write and the reads of its output, if fusion keeps that out of DDR."""
    recomputed_macs: int = 0
    cache: dict[str, int] | None = None
    compression: dict[str, Any] | None = None
    snr_db: float | None = None
    """Of its output against the float model, in a checked run that was converted to integers."""


class LayerStatistics(NamedTuple):
    layers: list[LayerResult]
    nests: list[NestStatistics]


def round_up_cycles(cycles: float) -> int:
    """Round up to an integer, ignoring the simulator's floating-point error."""
    return math.ceil(cycles * (1 - 1e-9) - 2e-3)


def aggregate_layer_statistics(
    mapping: Mapping, trace: Trace, frame_index: int = 0
) -> LayerStatistics:
    """A row for the launch, if it takes time, and one for each node that is not a view.

    In a stream, the rows are for one frame, and means are over the cores of its task.
    """
    platform, nests = mapping.platform, collect_nest_statistics(mapping, trace)
    own_groups = {i for i, group in enumerate(mapping.groups) if group.frame_index == frame_index}
    units, batch_size = None, 1
    if mapping.frames:
        units = mapping.frames[frame_index].units
        batch_size = mapping.frames[frame_index].batch_size
        platform = replace(platform, cores=platform.cores // platform.cluster_count * len(units))
        trace = replace(trace, cycles=get_frame_end(trace, frame_index))
    cause_cycles = (CoreActivity(trace, own_groups, units).sum_cycles() / platform.cores).tolist()
    elapsed = float(trace.end[LAUNCH])
    rows, clock = [], round_up_cycles(elapsed)
    if clock:
        rows.append(LayerResult("launch", "Launch", clock))
        rows[0].causes["launch"] = clock
    nest_indices = [index for index, nest in enumerate(nests) if nest.group_index in own_groups]
    timed = [index for index in nest_indices if nests[index].mapped.nest.kind != "host"]
    rows_by_group: dict[int, list[LayerResult]] = {}
    for name, members in itertools.groupby(timed, lambda index: nests[index].mapped.nest.name):
        indices = list(members)
        main = nests[max(indices, key=lambda index: cause_cycles[index][COMPUTE])]
        causes = [sum(column) for column in zip(*[cause_cycles[index] for index in indices])]
        elapsed = trace.cycles if indices[-1] == timed[-1] else elapsed + sum(causes)
        row = LayerResult(name, main.mapped.nest.op, max(0, round_up_cycles(elapsed) - clock))
        clock += row.cycles
        # Layers end on whole cycles, and their causes are scaled to match.
        scale = row.cycles / (sum(causes) or 1)
        row.causes = {cause: cycles * scale for cause, cycles in zip(CAUSES, causes)}
        row.split = _describe_split([nests[index].mapped for index in indices], main, mapping)
        row.cores = math.prod(_get_split_owner(main, mapping).schedule.split) * batch_size
        row.unit = main.mapped.schedule.variant.unit
        rows_by_group.setdefault(main.group_index, []).append(row)
        for index in indices:
            busy_cycles = (cause_cycles[index][COMPUTE] + cause_cycles[index][DECODE]) / batch_size
            if platform.pooled and nests[index].mapped.schedule.variant.unit == "accelerator":
                busy_cycles /= platform.cores  # one accelerator serves the whole cluster
                row.cores = platform.cores
            _add_nest(row, nests[index], platform, busy_cycles, scale / platform.cores)
        peak_cycles = sum([nests[index].peak_cycles for index in indices])
        row.utilization = min(1.0, peak_cycles / row.cycles) if row.cycles else 0.0
        rows.append(row)
    fused_groups = (group for group in rows_by_group.values() if len(group) > 1)
    for number, group in enumerate(fused_groups, 1):
        for row in group:
            row.fusion_group = number
    for row in rows:
        row.energy |= compute_static_energy(platform, row.cycles / batch_size)
        row.energy_joules = sum(row.energy.values())
        row.bottleneck = _find_bottleneck(row, platform)
    return LayerStatistics(rows, [nests[index] for index in nest_indices])


def _get_split_owner(nest: NestStatistics, mapping: Mapping) -> NestMapping:
    """Fused nests follow the regions of their group's last nest."""
    return nest.mapped if mapping.platform.pooled else mapping.groups[nest.group_index].nests[-1]


def _describe_split(nests: Sequence[NestMapping], main: NestStatistics, mapping: Mapping) -> str:
    if any(dim.name == "parts" for nest in nests for dim in nest.nest.dims):
        return "reduction"
    nest, schedule, *_ = _get_split_owner(main, mapping)
    roles = {dim.role for dim, part_count in zip(nest.dims, schedule.split) if part_count > 1}
    if len(roles) == 2:
        return "mixed"
    has_one_position = all(dim.size == 1 for dim in nest.dims if dim.role == "position")
    return "channel" if "channel" in roles or has_one_position else "region"


def _find_bottleneck(row: LayerResult, platform: Platform) -> str:
    cause = max(row.causes, key=row.causes.__getitem__)
    ddr_cycles = (row.ddr_read_bytes + row.ddr_write_bytes) / platform.ddr.bytes_per_cycle
    is_saturated = ddr_cycles > _SATURATED_FRACTION * row.cycles
    return "ddr" if is_saturated and cause in _STALL_CAUSES else cause


def find_run_bottleneck(layers: Sequence[LayerResult]) -> str:
    """The largest cause, or ``ddr`` if most of it is in layers that DDR limits."""
    totals = {cause: sum([layer.causes[cause] for layer in layers]) for cause in CAUSES}
    cause = max(totals, key=totals.__getitem__)
    ddr_cycles = sum([layer.causes[cause] for layer in layers if layer.bottleneck == "ddr"])
    if cause in _STALL_CAUSES and 2 * ddr_cycles > totals[cause]:
        return "ddr"
    return cause if layers else "none"


def _add_nest(
    row: LayerResult,
    statistics: NestStatistics,
    platform: Platform,
    busy_cycles: float,
    scale: float,
) -> None:
    nest, variant = statistics.mapped.nest, statistics.mapped.schedule.variant
    row.macs += nest.macs
    row.executed_macs += statistics.executed_macs
    row.recomputed_macs += statistics.recomputed_macs
    row.saved_ddr_bytes += statistics.mapped.saved_ddr_bytes
    row.weight_stages = max(row.weight_stages, statistics.stage_count)
    row.weight_bytes += statistics.weight_bytes
    row.ddr_read_bytes += statistics.read_bytes[DDR]
    row.ddr_write_bytes += statistics.write_bytes[DDR]
    row.fused = list(dict.fromkeys((*row.fused, *nest.fused)))
    for part, cycles in zip(BREAKDOWN_PARTS, statistics.breakdown):
        row.compute_breakdown[part] += cycles * scale
    if statistics.cache:
        row.cache = {
            key: count + (row.cache or {}).get(key, 0) for key, count in statistics.cache.items()
        }
    moved_bytes = [
        statistics.read_bytes[m] + statistics.write_bytes[m] for m in (DDR, SHARED, LOCAL)
    ]
    joules = compute_dynamic_energy(nest, variant, platform, statistics.executed_macs, moved_bytes)
    for component, amount in (
        joules | compute_control_energy(nest, variant, platform, busy_cycles)
    ).items():
        row.energy[component] += amount
    if coded := nest.coded:
        before = row.compression or {"weights": 0, "nonzeros": 0, "bytes": {}}
        row.compression = {
            "weights": before["weights"] + math.prod(coded.shape),
            "nonzeros": before["nonzeros"] + coded.nonzeros,
            "bytes": {
                step: n + before["bytes"].get(step, 0) for step, n in coded.step_bytes.items()
            },
            "execute": "skip_zeros" if variant.skip_zeros else "expand",
            "estimated": coded.estimated,
        }
