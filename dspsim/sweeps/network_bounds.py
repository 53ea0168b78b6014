"""Lower bounds on the work of one frame of a network on a chip, for any mapping."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from dspsim.cost import bounds
from dspsim.cost.power import compute_power_figures
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.ir.view import Storage
from dspsim.ir.workload import describe_workload
from dspsim.settings import Settings

_MAX_CACHED = 1024


class TrafficBound(NamedTuple):
    """Lower bounds on the bytes that one loop nest transfers."""

    ddr_weight_bytes: int
    ddr_feature_map_bytes: int
    local_bytes: int


class FrameWork(NamedTuple):
    """The sequences have an item for each loop nest that runs on the chip."""

    settings: Settings
    nests: Sequence[LoopNest]
    kernels: Sequence[Sequence[bounds.KernelBound]]
    traffic: Sequence[TrafficBound]

    @property
    def local_bytes(self) -> int:
        return sum(each.local_bytes for each in self.traffic)

    def count_ddr_bytes(self, batch_size: int = 1) -> float:
        """A stream's weights may stay on chip, and the frames of a batch share the others."""
        settings, platform = self.settings, self.settings.platform
        if settings.stream and not platform.ddr.size_bytes:
            return 0
        resident_bytes = platform.shared.usable_bytes * settings.mapping.resident_weights
        feature_map_bytes = sum(each.ddr_feature_map_bytes for each in self.traffic)
        if settings.stream:
            resident_bytes = platform.shared.size_bytes
            feature_map_bytes *= not platform.cache  # a cache may never write them back
        weight_bytes = sum(each.ddr_weight_bytes for each in self.traffic)
        return max(0, weight_bytes - resident_bytes) / batch_size + feature_map_bytes

    def list_compute_cycles(self, core_count: int) -> list[float]:
        return [
            min(bound.busy_cycles / min(bound.unit_count, core_count) for bound in variants)
            for variants in self.kernels
        ]

    def bound_cycles(self, platform: Platform, core_count: int, is_serial: bool) -> float:
        """Bound one frame's time on ``core_count`` cores; ``is_serial`` if it has them alone."""
        options, compute_cycles = self.settings.mapping, self.list_compute_cycles(core_count)
        transfer = bounds.bound_transfer_cycles(self.count_ddr_bytes(), self.local_bytes, platform)
        cycles = max(sum(compute_cycles), transfer)
        has_barriers = options.fusion == "none" and options.synchronization == "barrier"
        if not (is_serial and has_barriers and platform.ddr.size_bytes) or platform.cache:
            return cycles
        # Nests run one after another, and only the weights may arrive early.
        has_early_weights = options.prefetch or options.resident_weights or self.settings.stream
        sequential_cycles = len(self.nests) * platform.barrier_cycles
        for nest_cycles, each in zip(compute_cycles, self.traffic):
            ddr_bytes = each.ddr_feature_map_bytes
            ddr_bytes += 0 if has_early_weights else each.ddr_weight_bytes
            transfer = bounds.bound_transfer_cycles(ddr_bytes, each.local_bytes, platform)
            sequential_cycles += max(nest_cycles, transfer)
        return max(cycles, sequential_cycles)

    def bound_dynamic_joules(self, batch_size: int = 1) -> float:
        platform = self.settings.platform
        figures = compute_power_figures(platform.power)
        joules = self.count_ddr_bytes(batch_size) * figures["ddr.byte_energy"]
        joules += self.local_bytes * figures["local.byte_energy"]
        for nest, variants in zip(self.nests, self.kernels):
            joules += min(bounds.bound_kernel_energy(nest, bound, platform) for bound in variants)
        return joules


def _count_operand_bytes(nest: LoopNest) -> tuple[int, ...]:
    return tuple(bounds.count_accessed_bytes(nest, each) for each in (*nest.inputs, nest.output))


class WorkEstimator:
    """Caches the results that the points of a sweep share."""

    def __init__(self) -> None:
        self._kernels: dict[Hashable, list[list[bounds.KernelBound]]] = {}
        self._count_operand_bytes = lru_cache(maxsize=4 * _MAX_CACHED)(_count_operand_bytes)

    def bound_work(self, settings: Settings, graph: LoopNestGraph) -> FrameWork:
        nests = [nest for nest in graph.nests if nest.kind != "host"]
        traffic = self._bound_traffic(nests, graph.external, settings)
        return FrameWork(settings, nests, self._bound_kernels(nests, settings), traffic)

    def _bound_kernels(
        self, nests: Sequence[LoopNest], settings: Settings
    ) -> list[list[bounds.KernelBound]]:
        platform = settings.platform
        execute = settings.compression.execute if settings.compression else "auto"
        costs = repr((platform.arithmetic, platform.accelerator, platform.decode))
        key = (
            tuple(map(describe_workload, nests)),
            costs,
            platform.cores,
            platform.pooled,
            execute,
        )
        if key not in self._kernels:
            if len(self._kernels) >= _MAX_CACHED:
                self._kernels.clear()
            self._kernels[key] = [bounds.bound_kernel(nest, platform, execute) for nest in nests]
        return self._kernels[key]

    def _bound_traffic(
        self, nests: Sequence[LoopNest], external: set[Storage], settings: Settings
    ) -> list[TrafficBound]:
        platform, can_fuse = settings.platform, settings.mapping.fusion != "none"
        seen: set[Storage] = set()
        traffic = []
        for nest in nests:
            storages = (operand.view.storage for operand in (*nest.inputs, nest.output))
            weight_bytes = ddr_bytes = local_bytes = 0
            for storage, size_bytes in dict(zip(storages, self._count_operand_bytes(nest))).items():
                is_first = storage not in seen
                seen.add(storage)
                is_compulsory = is_first and (storage.load is not None or storage in external)
                local_bytes += size_bytes * (is_compulsory or not (can_fuse or storage.load))
                if storage.load:
                    weight_bytes += size_bytes * is_first
                elif can_fuse or platform.cache:
                    ddr_bytes += size_bytes * is_compulsory
                elif is_compulsory or storage.size_bytes > platform.shared.usable_bytes:
                    ddr_bytes += size_bytes
            traffic.append(TrafficBound(weight_bytes, ddr_bytes, local_bytes))
        return traffic
