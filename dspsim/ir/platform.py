"""A chip and its kernel library, in cycles and bytes. Presets fill these in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from dspsim.ir.accelerator import Accelerator
from dspsim.ir.dram import DramChannel
from dspsim.ir.library import KernelLibrary, ValidationRecord
from dspsim.ir.power import PowerParameters

Precision = Literal["float32", "int16", "int8"]

KernelKind = Literal[
    "conv",  # a convolution with more than one tap
    "pointwise",  # a 1x1 convolution or a matrix product
    "matvec",  # a matrix product with one row, which cannot reuse its weights
    "depthwise",
    "pool",  # pooling and reductions
    "elementwise",  # also copies, and the epilogue of any other kind
    "host",  # runs on the host processor, so it has no kernel cost
]
KERNEL_KINDS: tuple[KernelKind, ...] = tuple(
    kind for kind in get_args(KernelKind) if kind != "host"
)
"""The kinds that run on a core."""

UNLIMITED_RANK = 64
"""More dimensions than any tensor has."""


@dataclass(frozen=True)
class KernelCost:
    """The cost of one call of a vector kernel."""

    call_cycles: float = 0.0
    output_cycles: float = 0.0
    """To load, finish and store one accumulator."""
    input_cycles: float = 0.0
    """To pack one value of the input tile, padding included, for the inner loop."""
    efficiency: float = 1.0
    """The fraction of the core's peak that the inner loop reaches."""
    block: tuple[int, int, int] = (1, 1, 1)
    """Positions, output channels and summed values that the inner loop takes at once."""
    row_block: int = 1
    """The output columns that the inner loop needs to reach ``efficiency``."""
    min_row_utilization: float = 0.0
    """The fraction of ``efficiency`` that a fallback kernel reaches on any narrower row."""


@dataclass(frozen=True)
class SparseCost:
    """A zero-skipping kernel, relative to the dense kernel that it replaces.

    It is never cheaper for each non-zero weight, so the other fields can only raise its cost.
    """

    relative_efficiency: float = 1.0
    efficiency: float = 1.0
    call_cycles: float = 0.0
    output_cycles: float = 0.0
    input_cycles: float = 0.0
    block: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class Arithmetic:
    """A vector core's peak and kernels at one precision."""

    macs_per_cycle: float
    kernels: Mapping[KernelKind, KernelCost]
    sparse: SparseCost = SparseCost()


@dataclass(frozen=True)
class DecodeCost:
    """The cost of decoding one tile of coded weights."""

    call_cycles: float = 0.0
    symbol_cycles: float = 0.0
    """To read one symbol: a position difference, or one byte of a value."""
    clear_cycles: float = 0.0
    """To zero one byte of a dense tile."""


@dataclass(frozen=True)
class MemoryParameters:
    size_bytes: int
    reserve_bytes: int = 0
    """Reserved for code and stack."""
    bytes_per_cycle: float = float("inf")
    """Shared by all transfers in flight: the DDR port, or the sum of the banks."""
    efficiency: float = 1.0
    """The fraction of the data sheet's bandwidth that ``bytes_per_cycle`` is."""
    dram: DramChannel | None = None

    @property
    def usable_bytes(self) -> int:
        return self.size_bytes - self.reserve_bytes


@dataclass(frozen=True)
class CacheGeometry:
    """The shared memory's geometry when it is a write-back LRU cache in front of DDR."""

    ways: int
    line_bytes: int


@dataclass(frozen=True)
class DmaParameters:
    """A pool of equal DMA engines, each of which serves one transfer at a time."""

    engines: int
    bytes_per_cycle: float
    setup_cycles: float = 0.0
    row_cycles: float = 0.0
    """For each contiguous run of a strided transfer after the first."""
    max_rank: int = UNLIMITED_RANK
    """The dimensions of one descriptor, the contiguous run included."""
    max_pitch_bytes: float = float("inf")
    """The largest stride that a descriptor can encode."""
    descriptor_cycles: float | None = None
    """For each descriptor of a transfer after the first, if that differs from ``setup_cycles``."""


class DerivedCost(NamedTuple):
    """A cost that a platform omits, and the value that it takes."""

    key: str
    value: object
    source: str


@dataclass(frozen=True)
class Platform:
    name: str
    cores: int
    clock_hz: float
    arithmetic: Mapping[Precision, Arithmetic]
    local: MemoryParameters
    shared: MemoryParameters
    ddr: MemoryParameters
    dma: DmaParameters
    """Moves data to and from local memory."""
    staging: DmaParameters
    """Moves data between DDR and the shared memory."""
    pooled: bool = False
    """All cores work in one local memory, instead of each in its own."""
    direct: bool = True
    """``dma`` reaches DDR. Otherwise all that lies in DDR takes two hops."""
    cache: CacheGeometry | None = None
    accelerator: Accelerator | None = None
    decode: DecodeCost = field(default_factory=DecodeCost)
    barrier_cycles: float = 0.0
    """To synchronise the cores and set up the next layer."""
    wait_cycles: float = 0.0
    """The latency of a wait on another core's counter."""
    launch_cycles: float = 0.0
    """The host call's fixed cost, paid once per run."""
    power: PowerParameters = field(kw_only=True)
    preset: str | None = None
    """The bundled preset that this platform came from, if any."""
    changed: tuple[str, ...] = ()
    """The dotted keys in which it differs from that preset."""
    default_precision: Precision | None = None
    """The type that a float model is converted to unless ``dtype`` is set."""
    library: KernelLibrary | None = None
    validation: ValidationRecord | None = field(default=None, compare=False)
    derived_costs: tuple[DerivedCost, ...] = field(default=(), compare=False, repr=False)

    @property
    def fetch_bytes_per_cycle(self) -> float:
        """A local memory has one engine at a time, so its port carries one transfer at a time."""
        return min(self.dma.bytes_per_cycle, self.local.bytes_per_cycle)

    @property
    def cluster_count(self) -> int:
        """The number of local memories. The cores that share one are a cluster."""
        return 1 if self.pooled else self.cores
