"""The pipeline schedule: stages of layers on groups of compute units, joined by FIFOs."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from dspsim.ir.architecture import DDR, SHARED
from dspsim.ir.arithmetic import align_size
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph, TensorBinding
from dspsim.ir.mapping import AddressRange, Allocation
from dspsim.ir.platform import Platform
from dspsim.ir.view import Storage, View
from dspsim.mapper.streams.balance import balance_stages, map_probe, profile_segments
from dspsim.mapper.streams.demand import compute_demand_bytes, list_storages
from dspsim.mapper.streams.partition import ChipPartition, TaskWorkload, divide_memory
from dspsim.mapper.streams.plans import Fifo, StreamPlan
from dspsim.mapper.streams.residency import map_stage
from dspsim.mapper.streams.stage import Stage

_TYPICAL_STAGE_COUNT = 3


def map_stage_probe(workload: TaskWorkload, platform: Platform, partition: ChipPartition) -> Stage:
    """Map a whole frame onto as many units as a typical stage has."""
    return map_probe(workload, platform, partition, len(partition.units) // _TYPICAL_STAGE_COUNT)


def plan_pipeline(
    workload: TaskWorkload,
    platform: Platform,
    partition: ChipPartition,
    get_probe: Callable[[], Stage],
) -> StreamPlan:
    """A network of one layer, or a single unit, gives a pipeline of one stage.

    ``get_probe`` returns the result of ``map_stage_probe``.
    """
    graph, units = workload.nest_graph, partition.units
    cuts = [(len(graph.nests), len(units))]
    if len(units) > 1:
        segments = profile_segments(graph, get_probe())
        cuts = balance_stages(segments, len(units)) or cuts
    stops, unit_counts = zip(*cuts)
    stage_nests = [graph.nests[start:stop] for start, stop in itertools.pairwise((0, *stops))]
    depths = _find_fifo_depths(graph, stage_nests)
    workloads = [_select_nests(workload, nests, depths) for nests in stage_nests]
    demands = [compute_demand_bytes(workload.nest_graph, platform) for workload in workloads]
    start, stop = partition.shared
    on_chip_bytes = max((stop - start) // 4, stop - start - sum(demands))
    on_chip_bytes *= workload.options.keep_maps and not platform.cache
    host_storages = {s for nest in graph.nests if nest.kind == "host" for s in list_storages(nest)}
    fifos = {}
    for storage in sorted(depths, key=lambda each: each.size_bytes):
        slot = Allocation(DDR, 0, align_size(storage.size_bytes))
        size_bytes = slot.size_bytes * depths[storage]
        if size_bytes <= on_chip_bytes and storage not in host_storages:
            stop, on_chip_bytes = stop - size_bytes, on_chip_bytes - size_bytes
            slot = slot._replace(memory=SHARED, address=stop)
        fifos[storage] = Fifo(slot, depths[storage])
    on_chip = frozenset(s for s, fifo in fifos.items() if fifo.first_slot.memory == SHARED)
    workloads = [w._replace(nest_graph=replace(w.nest_graph, on_chip=on_chip)) for w in workloads]
    unit_edges = itertools.accumulate(unit_counts, initial=units.start)
    stages = tuple(
        map_stage(workload, platform, ChipPartition(range(*edges), shared), 1, 1 / len(cuts))
        for workload, edges, shared in zip(
            workloads,
            itertools.pairwise(unit_edges),
            divide_memory(AddressRange(start, stop), demands),
        )
    )
    return StreamPlan("pipeline", workload, stages, 1, fifos)


def _find_fifo_depths(
    graph: LoopNestGraph, stage_nests: Sequence[Sequence[LoopNest]]
) -> dict[Storage, int]:
    """A tensor needs a slot for each stage from its first to its last, which all run at once."""
    first_stages: dict[Storage, int] = {}
    depths, external = {}, graph.external
    for index, nests in enumerate(stage_nests):
        for storage in itertools.chain.from_iterable(map(list_storages, nests)):
            first = first_stages.setdefault(storage, index)
            if first < index and not storage.load and storage not in external:
                depths[storage] = index - first + 1
    return depths


def _select_nests(
    workload: TaskWorkload, nests: tuple[LoopNest, ...], depths: Mapping[Storage, int]
) -> TaskWorkload:
    """Return the workload of one stage, whose ports are the network's and the FIFOs."""
    graph, options, execute = workload
    ports = {
        str(index): TensorBinding(View.make_dense(storage, (storage.size,)), None)
        for index, storage in enumerate(depths)
    }
    names = {nest.name for nest in nests}
    layers = {name: layer for name, layer in options.layers.items() if name in names}
    options = replace(options, layers=layers)
    if not isinstance(options.fusion, str):
        groups = tuple(group for group in options.fusion if not names.isdisjoint(group))
        options = replace(options, fusion=groups or "none")
    inputs = {**{f"fifo {key}": port for key, port in ports.items()}, **graph.inputs}
    return TaskWorkload(replace(graph, nests=nests, inputs=inputs), options, execute)
