"""Divide the shared memory among preloaded weights, feature maps and each group's workspace."""

from collections.abc import Container, Mapping, Sequence, Set
from typing import NamedTuple

from dspsim.ir.architecture import SHARED
from dspsim.ir.arithmetic import ALIGNMENT_BYTES, align_size
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.mapping import AddressRange, Allocation
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import count_weight_bytes, get_resident_buffer_bytes, get_weight_buffer_bytes
from dspsim.ir.view import Storage
from dspsim.mapper.allocator import allocate_tensors, compute_live_ranges
from dspsim.settings import MappingConstraint, MappingOptions

_CACHED_MAP_COUNT = 3
"""A layer's input and output share a cache with its weights and a residual."""


class Priorities(NamedTuple):
    """Network-wide priorities, which per-nest scheduling cannot derive."""

    weight_nests: Set[int] = frozenset()
    """The nests whose weights get the shared memory before feature maps do."""
    workspace_divisor: int = 4
    """Otherwise, feature maps leave a group at most the shared memory divided by this."""
    ddr_penalty: float = 0.0
    penalized_count: int = 0
    """The penalty applies to this many nests, from the first on."""


class Placement(NamedTuple):
    allocations: dict[Storage, Allocation]
    storages: list[list[Storage]]
    feature_maps: list[list[AddressRange]]
    """By group: the storages that it transfers, and the shared memory that live ones take."""


class TensorPlacer:
    def __init__(
        self,
        nest_graph: LoopNestGraph,
        nests: Sequence[LoopNest],
        platform: Platform,
        options: MappingOptions,
        constraints: Mapping[LoopNest, MappingConstraint],
    ) -> None:
        self._platform, self._options = platform, options
        self._weight_options = [constraints[nest].weights or options.weights for nest in nests]
        self.weight_bytes = [count_weight_bytes(nest) for nest in nests]
        """By nest, the weight bytes that are read from DDR."""
        self._storages = [
            [each.view.storage for each in (*nest.inputs, nest.output) if not each.is_constant]
            for nest in nests
        ]
        ports = (*nest_graph.inputs.values(), *nest_graph.outputs.values())
        constants = [storage for storages in self._storages for storage in storages if storage.load]
        self.persistent = dict.fromkeys([*[port.view.storage for port in ports], *constants])
        self._on_chip = nest_graph.on_chip
        self._host_storages = {
            storage
            for nest, storages in zip(nests, self._storages)
            if nest.kind == "host"
            for storage in storages
        }
        self.shared_bytes = platform.shared.usable_bytes & -ALIGNMENT_BYTES
        unit_count = 1 if platform.pooled else platform.cores
        self.hop_bytes = 0 if platform.direct else unit_count * platform.local.usable_bytes
        """The buffer size that two-hop transfers can use."""
        self.preloaded: dict[LoopNest, AddressRange] = {}
        if options.resident_weights and not platform.cache:
            self._preload_weights(nests)

    def _preload_weights(self, nests: Sequence[LoopNest]) -> None:
        """Allocate from the top of the shared memory, reserving the feature maps' peak size."""
        live_bytes = [0] * len(nests)
        for storage, indices in compute_live_ranges(self._storages).items():
            for index in indices:
                live_bytes[index] += align_size(storage.size_bytes)
        hop_bytes = min(2 * self.hop_bytes, self.shared_bytes // 4)
        floor_bytes = min(max(live_bytes, default=0) + hop_bytes, self.shared_bytes // 2)
        floor_bytes = max(floor_bytes, self.shared_bytes // 8)
        if self._options.resident_bytes is not None:
            floor_bytes = self.shared_bytes - self._options.resident_bytes
        for index, nest in enumerate(nests):
            stop, size_bytes = self.shared_bytes, get_resident_buffer_bytes(nest)
            if 0 < size_bytes <= stop - floor_bytes:
                self.preloaded[nest] = AddressRange(stop - size_bytes, stop)
                self.shared_bytes -= size_bytes
                self.weight_bytes[index] = 0
        if self._options.resident_bytes is not None:
            self.shared_bytes = floor_bytes

    def is_cached(self, storage: Storage) -> bool:
        """Whether a cache is expected to hold a feature map from its producer to its consumers."""
        is_small = storage.size_bytes * _CACHED_MAP_COUNT <= self.shared_bytes
        return self._platform.cache is not None and is_small and storage not in self.persistent

    def get_buffer_bytes(self, indices: range) -> int:
        """The buffer size for all the weights of a group."""
        return sum([get_weight_buffer_bytes(self.weight_bytes[index]) for index in indices])

    def is_staging_required(self, indices: range) -> bool:
        return self._weight_options[indices[0]] == "staged"

    def _get_reserved_bytes(self, indices: range, priorities: Priorities) -> int:
        """The shared memory that feature maps must leave to a group."""
        shared_bytes, size_bytes = self.shared_bytes, self.get_buffer_bytes(indices)
        weights = self._weight_options[indices[0]]
        if weights == "direct" and self._platform.direct:
            return 0
        if weights == "staged":
            # Weights that fit are loaded once, even if a feature map has to go to DDR for it.
            fits = size_bytes <= get_weight_buffer_bytes(shared_bytes)
            reserved = min(shared_bytes, size_bytes) if fits else shared_bytes // 2
        else:
            limit = shared_bytes // priorities.workspace_divisor
            reserved = min(max(size_bytes, self.hop_bytes // 2), limit)
        if len(indices) > 1 or indices[0] in priorities.weight_nests:
            size_bytes += (len(indices) > 1) * self.hop_bytes // 2
            return max(reserved, min(size_bytes, shared_bytes * 7 // 8))
        return reserved

    def place_tensors(
        self, partition: Sequence[range], internal: Container[Storage], priorities: Priorities
    ) -> Placement:
        """``internal`` has the storages that stay in line buffers."""
        storages = [
            [each for index in indices for each in self._storages[index] if each not in internal]
            for indices in partition
        ]
        live_ranges = compute_live_ranges(storages)
        allocations = allocate_tensors(
            live_ranges,
            self.persistent,
            self._host_storages,
            self.shared_bytes * (self._options.keep_maps and not self._platform.cache),
            [self._get_reserved_bytes(indices, priorities) for indices in partition],
        )
        feature_maps: list[list[AddressRange]] = [[] for _ in partition]
        for storage, (memory, address, size_bytes) in allocations.items():
            for index in live_ranges[storage] if memory == SHARED else ():
                feature_maps[index].append(AddressRange(address, address + size_bytes))
        allocations |= dict.fromkeys(self._on_chip, Allocation(SHARED, 0, 0))
        return Placement(allocations, storages, feature_maps)
