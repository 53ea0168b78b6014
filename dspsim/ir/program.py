"""The one program that is simulated, interpreted and exported.

A program is a sequence of queues. Each queue has one or more instances, which run the same body
and differ in the variable at level 0. Each instance has a counter of its finished commands, and a
``Wait`` on counters is the only synchronization.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from dspsim.ir.architecture import DDR, Architecture
from dspsim.ir.expression import Index, Variable
from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import KernelSpec
from dspsim.ir.loop_nest import Operand, TensorBinding
from dspsim.ir.workload import KernelVariant, KernelWorkload

if TYPE_CHECKING:
    from dspsim.codec.coded import CodedWeights

type OperandKind = Literal["weights", "inputs", "outputs"]
type QueueRole = Literal[
    "control",  # the launch and the barriers
    "host",  # nodes that the host computes
    "prefetch",  # weights from DDR to the shared memory
    "inbound",  # the first hop of feature maps that reach local memory in two
    "fetch",  # to local memory
    "compute",
    "store",  # from local memory
    "outbound",  # the second hop of stored feature maps
]


class Interval(NamedTuple):
    start: Index
    extent: Index


class Region(NamedTuple):
    """A strided array in a memory. In a private memory, it is in that of the instance's unit."""

    memory: str
    address: Index
    shape: tuple[Index, ...]
    strides_bytes: tuple[Index, ...]
    dtype: np.dtype[np.generic]


class Wait(NamedTuple):
    """Block until consecutive instances of a queue have each finished ``value`` commands.

    It has no effect where ``value`` or ``instance_count`` is not positive.
    """

    queue: int
    value: Index
    first_instance: Index
    instance_count: Index = 1
    is_remote: Index = 0
    """Positive where the counters are other cores', which are seen ``wait_cycles`` later."""


class Fill(NamedTuple):
    """Set the border of ``target`` to ``value``. It takes no time, and is not a command."""

    target: Region
    margins: tuple[tuple[Index, Index], ...]
    """For each axis, the number of indices to set at its start and at its end."""
    value: float
    condition: Index = 1


class Copy(NamedTuple):
    """A DMA transfer between regions of one shape, on the engine of its queue."""

    source_index: int
    source: Region
    target: Region
    kind: OperandKind
    buffer_index: int
    """The index of the loop nest's operand group."""
    bounds: tuple[Interval, ...] = ()
    """The tile that it serves, if it serves only one."""
    condition: Index = 1


class CallCost(NamedTuple):
    """The cost model's inputs, other than a call's bounds."""

    workload: KernelWorkload
    variant: KernelVariant
    core_split: Shape = ()
    """The parts along each dimension that the cores of one unit compute, if it has several."""
    alignments: Shape = ()
    """Those parts start at multiples of these."""
    nonzero_count: Index = 0
    """The non-zero count of the tile's weights, if they are coded."""


class Call(NamedTuple):
    """One kernel call on a tile."""

    source_index: int
    kernel: KernelSpec
    bounds: tuple[Interval, ...]
    inputs: tuple[Region, ...]
    output: Region
    accumulators: Region | None
    is_first: Index
    is_last: Index
    """Positive where the call starts, and where it ends, the reduction for its outputs."""
    cost: CallCost | None
    """None on the host."""
    sparse_input: tuple[int, int] | None = None
    """The index of the input that holds lists of non-zeros, and the size of its buffer."""
    condition: Index = 1


class Decode(NamedTuple):
    """Decode a tile of weights: to a dense array, or to lists of non-zeros if zeros are skipped."""

    source_index: int
    tables: Region
    source: Region
    target: Region
    target_bytes: int
    cost: CallCost
    condition: Index = 1


class Move(NamedTuple):
    """The core copies the retained rows of a line buffer to lower addresses. They may overlap."""

    source_index: int
    source: Region
    target: Region
    cost: CallCost
    condition: Index = 1


class Delay(NamedTuple):
    """The fixed cost of the host's launch (``source_index`` is -1) or of a barrier."""

    source_index: int
    cycles: float
    condition: Index = 1


type Command = Copy | Call | Decode | Move | Delay
"""Increments its counter on finishing. It does nothing else unless ``condition`` is positive."""
type Instruction = Command | Wait | Fill | Loop


class Loop(NamedTuple):
    variable: Variable
    body: tuple[Instruction, ...]


class Queue(NamedTuple):
    """Instance ``i`` runs on lane ``first_lane + i`` of the role, after the lane's earlier queues.

    Lane ``n`` of a per-unit role belongs to compute unit ``n``, and a lane with transfers uses
    engine ``n`` modulo the size of the pool.
    """

    role: QueueRole
    group_index: int
    """The index of the fusion group, or -1 for the launch."""
    first_lane: int
    instance: Variable
    entry_waits: tuple[Wait, ...]
    """Before the body. Only these may have an ``instance_count`` that varies, or be remote."""
    body: tuple[Instruction, ...]
    """Each ``Wait`` and ``Fill`` is followed by a command in the same loop."""
    engine: str | None = None

    @property
    def instance_count(self) -> int:
        return self.instance.trip_count


class ConstantTiles(NamedTuple):
    """Tiles of a constant that the host writes to ``memory``, densely, before the launch.

    There is one for each distinct ``address`` at which ``condition`` is positive.
    """

    source_index: int
    memory: str
    source: Operand | CodedWeights
    bounds: tuple[Interval, ...]
    """The first index and the count along each axis of an operand, or along the groups, inputs
    and outputs of coded weights.

    Coded weights without bounds stand for their code tables.
    """
    address: Index
    condition: Index = 1


class SourceEntry(NamedTuple):
    """The loop nest that a ``source_index`` refers to."""

    name: str
    step: str
    group_index: int
    output: Operand


class PortLocation(NamedTuple):
    """A model's input or output."""

    binding: TensorBinding
    address: int
    """The address of its storage."""
    memory: str = DDR


def format_port_name(task: str, frame_number: int, name: str) -> str:
    """The key of one frame's input or output in the program of a stream."""
    return f"{task}[{frame_number}].{name}"


class CounterValue(NamedTuple):
    """The time at which all instances of a queue have finished ``value`` commands."""

    queue: int
    value: int


class FrameMarkers(NamedTuple):
    """The times at which a launch of a stream arrives, may start and has finished."""

    arrival: CounterValue
    release: CounterValue
    completion: CounterValue


class LiveRange(NamedTuple):
    """A buffer in shared memory, from the start of a command until all its users have finished."""

    kind: OperandKind
    """``outputs`` for feature maps, and ``inputs`` for tiles between two hops."""
    size_bytes: int
    first_write: CounterValue
    users: tuple[CounterValue, ...]
    """Empty if it stays until the end."""


class WeightStages(NamedTuple):
    """How a loop nest's weights are laid out and staged."""

    source_index: int
    stored_bytes: int
    table_address: int
    table_bytes: int
    condition: Index
    address: Index
    size_bytes: Index
    bounds: tuple[Interval, ...]
    """These four describe the tiles, with all their operands."""
    prefetch_queue: int | None = None
    stage_count: int = 0
    transfers_per_stage: int = 0


@dataclass(frozen=True, eq=False)
class Program:
    architecture: Architecture
    queues: tuple[Queue, ...]
    """A wait refers to a queue of the same fusion group or of an earlier one."""
    memory_sizes: Mapping[str, int]
    """By memory, the end of the highest buffer."""
    constants: tuple[ConstantTiles, ...]
    inputs: Mapping[str, PortLocation]
    outputs: Mapping[str, PortLocation]
    tensors: Mapping[str, TensorBinding]
    """The model's feature maps by name, including those that stay in line buffers."""
    source_map: tuple[SourceEntry, ...]
    live_ranges: tuple[LiveRange, ...]
    weights: tuple[WeightStages, ...]
    frames: tuple[FrameMarkers, ...] = ()
    """Empty for a single inference."""
