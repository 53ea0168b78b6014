"""The mapper's decisions: fusion groups, their tiling, and where each tensor is allocated."""

from collections.abc import Mapping as MappingType
from dataclasses import dataclass
from typing import NamedTuple

from dspsim.ir.expression import Index
from dspsim.ir.graph import Shape
from dspsim.ir.line_buffer import LineBuffer
from dspsim.ir.loop_nest import LoopNest, LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import BufferSizes, LoopOrder
from dspsim.ir.view import Storage
from dspsim.ir.workload import KernelVariant


class AddressRange(NamedTuple):
    start: int
    stop: int

    @property
    def size_bytes(self) -> int:
        return self.stop - self.start


class Allocation(NamedTuple):
    """Where a storage is. Groups that use equal allocations of a storage share its contents."""

    memory: str
    address: int
    size_bytes: int


def locate_in_batch(
    allocations: MappingType[Storage, Allocation], storage: Storage, index: Index, batch_size: int
) -> tuple[str, Index]:
    """The memory and address for one frame. Frames have equal parts, but share a constant."""
    memory, address, size_bytes = allocations[storage]
    if batch_size == 1 or storage.load:
        return memory, address
    return memory, index * (size_bytes // batch_size) + address


class Estimate(NamedTuple):
    """The mapper's estimate for a group. It ranks candidates, and is never reported as a time."""

    cycles: float
    compute_cycles: float
    ddr_bytes: float
    idle_bytes: float
    """The bytes that later groups could prefetch while this one runs."""


class TilingSchedule(NamedTuple):
    """How one loop nest is partitioned and tiled. Shapes have an entry for each dimension."""

    variant: KernelVariant
    split: Shape
    """The parts that cores compute: of the nest, or of each tile where cores share a unit."""
    alignments: Shape
    """Parts start at multiples of these."""
    tile: Shape
    order: LoopOrder
    depths: Shape
    """The number of buffers of each operand group, or 0 for one in a line buffer."""
    buffer_sizes: BufferSizes
    is_staged: bool
    """Whether the weights pass through the shared memory."""

    @property
    def local_bytes(self) -> int:
        return int(self.buffer_sizes.get_total(self.depths))


class WeightBuffer(NamedTuple):
    """The shared memory through which a loop nest's weights are staged."""

    addresses: AddressRange
    earliest_group: int | None
    """Prefetch starts once this group has fetched its first tile; if None, at the launch.

    If it is the nest's own group, prefetch starts when the previous group has finished.
    """
    prefetched_bytes: int | None = None
    """If set, the rest of the weights are deferred until the previous group has finished."""
    is_preloaded: bool = False
    """The weights are in the shared memory before the launch, and are never in DDR."""
    is_persistent: bool = False
    """The weights fit and nothing overwrites them, so only the nest's first group loads them."""
    fused_sizes: Shape = ()
    """In a fusion group, the bytes for this nest and for each later one, which stay together."""


class NestMapping(NamedTuple):
    nest: LoopNest
    schedule: TilingSchedule
    weight_buffer: WeightBuffer | None
    saved_ddr_bytes: int = 0
    """One write and the reads of its output, if that would be in DDR without fusion."""


class DepthFirstLoops(NamedTuple):
    """The tile loops that the nests of a group share, over the dimensions of the last nest."""

    tile: Shape
    line_buffers: tuple[LineBuffer, ...]
    retained_dim: int | None
    """The dimension along which halos are kept. Along the others they are recomputed."""
    warmup_count: int
    """The iterations along that dimension before the last nest computes its first tile."""
    accumulator_bytes: int
    """The size of the accumulator buffer that the nests share."""

    @property
    def local_bytes(self) -> int:
        return self.accumulator_bytes + sum(
            line_buffer.size_bytes for line_buffer in self.line_buffers
        )


class CoreSet(NamedTuple):
    """Compute units that run a sequence of groups, with their own barriers and prefetch lanes."""

    number: int
    first_unit: int
    unit_count: int
    has_barriers: bool
    """Whether a barrier follows every group, in place of waits for its inputs' producers."""


@dataclass(frozen=True, eq=False)
class FusionGroup:
    """Loop nests that run tile by tile. A nest that is not fused is a group of one."""

    nests: tuple[NestMapping, ...]
    loops: DepthFirstLoops | None
    core_set: CoreSet
    first_unit: int
    allocations: MappingType[Storage, Allocation]
    """Has every storage that the group reads or writes outside local memory."""
    workspace: AddressRange
    """Shared memory for staged weights and, at its end, for tiles between two hops."""
    estimate: Estimate
    frame_index: int = 0
    """Into the mapping's ``frames``, if it has any."""
    batch_size: int = 1
    """The frames that run side by side, each on units of its own, and share staged weights."""

    @property
    def local_bytes(self) -> int:
        shared_bytes = self.loops.local_bytes if self.loops else 0
        return shared_bytes + sum(nest.schedule.local_bytes for nest in self.nests)


class Frame(NamedTuple):
    """One launch in a stream: a frame, or a batch of frames."""

    task: str
    """Empty if the scenario has no tasks."""
    number: int
    """Launch 0 is cold. Launch 1 arrives when launch 0 of every task has finished."""
    batch_size: int
    units: range
    nest_graph: LoopNestGraph
    allocations: MappingType[Storage, Allocation]
    """Has the inputs, the outputs and the constants that are read like feature maps."""
    interval_cycles: float
    """Since the previous arrival of the task."""
    predecessor: int | None
    """The index of the frame that must finish before this one is launched."""


@dataclass(frozen=True, eq=False)
class Mapping:
    nest_graph: LoopNestGraph
    platform: Platform
    groups: tuple[FusionGroup, ...]
    """In an order in which they could run one after another."""
    allocations: MappingType[Storage, Allocation]
    frames: tuple[Frame, ...] = ()
    """Empty for a single inference."""
    fusion_gain_cycles: float = 0.0
    """The estimated time that the fusion groups save."""

    @property
    def has_barriers(self) -> bool:
        return any(group.core_set.has_barriers for group in self.groups)

    @property
    def nests(self) -> list[NestMapping]:
        """In the order of a program's ``source_map``."""
        return [nest for group in self.groups for nest in group.nests]
