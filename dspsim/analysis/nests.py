"""The bytes and operations of each loop nest, and the lower bound that follows from them."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from dspsim.cost.compute import create_cost_model
from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.mapping import Mapping, NestMapping
from dspsim.ir.program import Call, Copy, Move
from dspsim.ir.tiling import count_weight_bytes, list_operand_groups
from dspsim.ir.trace import BREAKDOWN_PARTS, Trace
from dspsim.ir.view import Storage


@dataclass
class NestStatistics:
    mapped: NestMapping
    group_index: int
    read_bytes: dict[str, int] = field(default_factory=Counter)
    write_bytes: dict[str, int] = field(default_factory=Counter)
    """DMA bytes by memory, like ``read_bytes``."""
    ddr_bytes_by_operand: dict[int, int] = field(default_factory=dict)
    """The DDR bytes of feature maps, by the index of the operand group."""
    executed_macs: int = 0
    recomputed_macs: int = 0
    peak_cycles: float = 0.0
    """The executed MACs at the peak of all the units that can run them."""
    breakdown: Sequence[float] = (0.0,) * len(BREAKDOWN_PARTS)
    weight_bytes: int = 0
    stage_count: int = 0
    cache: dict[str, int] | None = None


def collect_nest_statistics(mapping: Mapping, trace: Trace) -> list[NestStatistics]:
    table = trace.commands
    nests = [
        NestStatistics(nest, i) for i, group in enumerate(mapping.groups) for nest in group.nests
    ]
    for site, totals in zip(table.sites, trace.totals):
        command = site.command
        if type(command) is Copy:
            nest = nests[command.source_index]
            nest.read_bytes[command.source.memory] += totals.size_bytes
            nest.write_bytes[command.target.memory] += totals.size_bytes
            if command.kind != "weights" and DDR in (command.source.memory, command.target.memory):
                nest.ddr_bytes_by_operand[command.buffer_index] = totals.size_bytes
        elif type(command) is Move:
            nest = nests[command.source_index]
            nest.breakdown = _add_part(nest.breakdown, "packing", totals.busy_cycles)
        elif type(command) is Call and command.cost:
            nest = nests[command.source_index]
            nest.breakdown = [a + b for a, b in zip(nest.breakdown, totals.breakdown)]
            if totals.executed_macs:
                model = create_cost_model(*command.cost[:2], mapping.platform)
                nest.executed_macs = (
                    totals.executed_macs // mapping.groups[nest.group_index].batch_size
                )
                nest.peak_cycles = (
                    totals.executed_macs / model.peak_macs_per_cycle / model.max_core_count
                )
                if mapping.groups[nest.group_index].loops:
                    nest.recomputed_macs = max(0, nest.executed_macs - _count_macs(nest.mapped))
    for nest in nests:
        _discount_zero_taps(nest)
    owners: dict[Hashable, int] = {}
    for weights in table.program.weights:
        nest = nests[weights.source_index]
        # Tiles that several nests of a frame share count for the first.
        key = (
            mapping.groups[nest.group_index].frame_index,
            weights.table_address,
            weights.stored_bytes,
        )
        is_owner = owners.setdefault(key, weights.source_index) == weights.source_index
        nest.weight_bytes, nest.stage_count = weights.stored_bytes * is_owner, weights.stage_count
    if trace.cache:
        for nest, (hits, misses, *sizes) in zip(
            nests, zip(*[each.tolist() for each in trace.cache])
        ):
            nest.cache = {"hits": hits, "misses": misses}
            for moved, size_bytes in zip((nest.read_bytes, nest.write_bytes), sizes):
                moved[SHARED], moved[DDR] = moved[DDR], size_bytes
    for nest in nests:
        if (batch_size := mapping.groups[nest.group_index].batch_size) > 1:
            for moved in (nest.read_bytes, nest.write_bytes):
                for memory in moved:
                    moved[memory] //= batch_size  # one frame's share
    return nests


def _discount_zero_taps(nest: NestStatistics) -> None:
    """Count as padding the zeros by which a transposed convolution extends its phases' windows."""
    loop_nest = nest.mapped.nest
    iteration_count = math.prod([dim.size for dim in loop_nest.dims])
    looped_macs = round(iteration_count * loop_nest.operations_per_iteration)
    if not 0 < loop_nest.macs < looped_macs:
        return
    nest.executed_macs = nest.executed_macs * loop_nest.macs // looped_macs
    nest.recomputed_macs = nest.recomputed_macs * loop_nest.macs // looped_macs
    fraction = loop_nest.macs / looped_macs
    nest.peak_cycles *= fraction
    zero_cycles = nest.breakdown[BREAKDOWN_PARTS.index("macs")] * (1 - fraction)
    breakdown = _add_part(nest.breakdown, "macs", -zero_cycles)
    nest.breakdown = _add_part(breakdown, "padding", zero_cycles)


def _add_part(breakdown: Sequence[float], part: str, cycles: float) -> list[float]:
    return [each + cycles * (name == part) for name, each in zip(BREAKDOWN_PARTS, breakdown)]


def _count_macs(mapped: NestMapping) -> int:
    """What the nest executes if each output is computed once."""
    nest = mapped.nest
    if nest.coded and mapped.schedule.variant.skip_zeros:
        return nest.coded.nonzeros * math.prod(d.size for d in nest.dims if d.role == "position")
    return int(math.prod(dim.size for dim in nest.dims) * nest.operations_per_iteration)


def compute_lower_bound(mapping: Mapping, nests: Sequence[NestStatistics]) -> float:
    """The cycles of the necessary MACs at peak, or of the unavoidable DDR bytes at full rate."""
    external, ddr = mapping.nest_graph.external, mapping.platform.ddr
    # A strided layer may read only a part of an input.
    moved: Counter[Storage] = Counter()
    size_bytes, mac_cycles = 0, 0.0
    for each in nests:
        nest, buffer = each.mapped.nest, each.mapped.weight_buffer
        groups = list_operand_groups(nest) if each.ddr_bytes_by_operand else []
        for index, moved_bytes in each.ddr_bytes_by_operand.items():
            moved[groups[index].operands[0].view.storage] += moved_bytes
        if each.weight_bytes and not (buffer and buffer.is_preloaded):
            size_bytes += count_weight_bytes(nest)
        if each.executed_macs:
            mac_cycles += each.peak_cycles * (1 - each.recomputed_macs / each.executed_macs)
    size_bytes += sum(min(storage.size_bytes, moved[storage]) for storage in external)
    return max(mac_cycles, size_bytes * ddr.efficiency / ddr.bytes_per_cycle)
