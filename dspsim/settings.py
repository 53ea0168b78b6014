"""The validated settings of one run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dspsim.ir.platform import Platform, Precision

Coding = Literal["huffman", "none", "dense"]
Schedule = Literal["auto", "latency", "batch", "pipeline"]
LoopOrder = Literal["positions", "channels"]
"""The outermost tile loop of a core. The reduction loop is always innermost."""


@dataclass(frozen=True)
class MappingConstraint:
    """The user's constraints on one layer's tiling. The mapper chooses the unset fields."""

    split: Mapping[str, int] = field(default_factory=dict)
    """Parts along each named dimension. If any is given, the others are not split."""
    tile: Mapping[str, int] = field(default_factory=dict)
    order: LoopOrder | None = None
    buffers: Literal[1, 2] | None = None
    weights: Literal["staged", "direct"] | None = None


@dataclass(frozen=True)
class MappingOptions:
    """A scenario's ``mapping``: the options of the mapper."""

    partition: Literal["auto", "region", "channel", "reduction"] = "auto"
    weights: Literal["auto", "staged", "direct"] = "auto"
    buffers: Literal["auto", 1, 2] = "auto"
    conv3d: Literal["splice", "native"] = "splice"
    pool3d: Literal["batch", "width", "height"] = "batch"
    layout: Literal["channels_last", "planes"] = "channels_last"
    keep_maps: bool = True
    """Keep feature maps in the shared memory between layers where they fit."""
    prefetch: bool = True
    """Prefetch a layer's weights while earlier layers run."""
    fusion: Literal["auto", "none"] | tuple[tuple[str, ...], ...] = "auto"
    """Which layers run tile by tile together: the mapper's choice, none, or groups of names."""
    fuse_residuals: bool = True
    """Whether a node that reads a second feature map can run in its producer's epilogue."""
    synchronization: Literal["dependencies", "barrier"] = "dependencies"
    resident_weights: bool = False
    """Whether weights that fit beside the feature maps are in the shared memory at the launch."""
    resident_bytes: int | None = None
    """The shared memory for those weights, where a stream's mapper decides it."""
    ddr_byte_cycles: float = 0.0
    """The cycles that the mapper may spend to save one byte of DDR traffic, in a stream."""
    split_reductions: bool = True
    """Whether ``partition: auto`` may split a reduction across cores."""
    layers: Mapping[str, MappingConstraint] = field(default_factory=dict)


@dataclass(frozen=True)
class Pruning:
    """At most one of ``threshold`` and ``sparsity`` is set. With neither, nothing is pruned."""

    threshold: float | None = None
    sparsity: float | None = None
    codebook_bits: int | None = None


@dataclass(frozen=True)
class Compression:
    pruning: Pruning = field(default_factory=Pruning)
    layers: Mapping[str, Pruning] = field(default_factory=dict)
    """Replaces ``pruning`` for the named layers."""
    coding: Coding = "huffman"
    """``none`` stops at the position differences. ``dense`` stores the zeros too."""
    execute: Literal["auto", "expand", "skip_zeros"] = "auto"
    layer_codings: Mapping[str, Coding] = field(default_factory=dict)
    """Replaces ``coding`` for the named layers."""


@dataclass(frozen=True)
class QuantizationOptions:
    calibration: Path | None = None
    """The samples on which ranges are measured. By default that is the run's own input."""
    layers: Mapping[str, Precision] = field(default_factory=dict)


@dataclass(frozen=True)
class Preprocess:
    """Image preprocessing: resize, reorder channels, then ``(pixel * scale - mean) / std``."""

    resize: Literal["stretch", "crop", "none"] = "stretch"
    contrast: Literal["none", "local"] = "none"
    channels: Literal["rgb", "bgr"] = "rgb"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class TrafficThresholds:
    """A scenario's ``traffic``: the thresholds for the vehicle count, queue and class."""

    min_score: float = 0.5
    queue_gap: float = 0.5
    """The maximum gap between two vehicles of a queue, in heights of their boxes."""
    queue_offset: float = 1.2
    """The maximum lateral offset between two vehicles of a queue, in widths of their boxes."""
    moderate_vehicles: int = 8
    moderate_queue: int = 3
    congested_vehicles: int = 12
    congested_queue: int = 5


@dataclass(frozen=True)
class NetworkSource:
    """Exactly one of ``zoo``, ``path`` and ``layers`` is set."""

    zoo: str | None = None
    path: Path | None = None
    layers: tuple[Mapping[str, Any], ...] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """A zoo network's own settings, such as ``width`` and ``resolution``."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Input shapes by name. The empty name stands for the only input."""
    outputs: tuple[str, ...] = ()
    """The tensors at which the model is cut. Empty for the model's own outputs."""
    host_nodes: tuple[str, ...] = ()
    """Names of nodes that run on the host, in which ``*`` is a wildcard."""
    location: str = field(default="", compare=False)
    """Where the user named the network, for messages: a file and line, or the name itself."""
    layer_locations: tuple[str, ...] = field(default=(), compare=False)
    """The same for each item of ``layers``."""


@dataclass(frozen=True)
class StreamOptions:
    """A scenario's ``stream``, or the timing of one of its ``tasks``."""

    schedule: Schedule = "auto"
    frames_per_second: float | None = None
    """The rate of arrivals. Without it, frames run back to back."""
    deadline_seconds: float | None = None
    background_bytes_per_cycle: float = 0.0
    """The DDR traffic of other bus masters."""
    core_count: int | None = None
    """A task's core count, if the user has set it."""
    min_frames_per_second: float | None = None
    """The rate that it must be able to sustain, where the goal's deadline is a rate."""

    @property
    def max_latency_seconds(self) -> float | None:
        """The deadline, which is one period by default."""
        rate = self.frames_per_second
        return self.deadline_seconds or (1 / rate if rate else None)


@dataclass(frozen=True)
class Settings:
    name: str
    network: NetworkSource
    platform: Platform
    mapping: MappingOptions = field(default_factory=MappingOptions)
    dtype: Precision | None = None
    quantization: QuantizationOptions = field(default_factory=QuantizationOptions)
    compression: Compression | None = None
    input: Path | None = None
    preprocess: Preprocess = field(default_factory=Preprocess)
    seed: int = 0
    fast_forward: bool = True
    """Whether the simulator may skip whole periods of a loop that has reached a steady state."""
    traffic: TrafficThresholds | None = None
    """Set if the network detects vehicles, and the run should classify the congestion."""
    stream: StreamOptions | None = None
    deadline_seconds: float | None = field(default=None, compare=False, repr=False)
    """The goal's deadline, for a single inference."""
    tasks: Mapping[str, Settings] = field(default_factory=dict)
    """Each is a stream on this chip. ``network`` is then the first task's."""
    by_precision: Mapping[Precision, Settings] = field(default_factory=dict, repr=False)
    """The settings for a model of another type, where that type selects another kernel library."""
    key_locations: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The file and line of each dotted key that the user set."""
