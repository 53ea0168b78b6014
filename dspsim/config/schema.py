"""The keys of a scenario. Those under ``platform`` are in ``hardware``."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from dspsim import settings
from dspsim.config.fields import (
    Count,
    FieldError,
    Fraction,
    Integer,
    Number,
    Section,
    Shape,
    add_short_form,
)
from dspsim.config.goal import GoalSection
from dspsim.config.hardware import PlatformSection
from dspsim.config.streams import MAX_TASK_COUNT, StreamSection, TaskTimingSection
from dspsim.ir.platform import Precision

MAX_RUNS = 64

_TEXT = add_short_form({"type": "string"})


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _wrap_in_mapping(value: Any) -> Any:
    return value if isinstance(value, dict) else {"": value}


def _parse_buffer_depth(value: Any) -> Any:
    return int(value) if value in ("1", "2") else value


def _check_fusion(value: Any) -> Any:
    if value in ("auto", "none"):
        return value
    is_groups = isinstance(value, list) and all(
        isinstance(group, list) and group and all(type(name) in (str, int) for name in group)
        for group in value
    )
    if not is_groups:
        raise ValueError(
            f"should be auto, none or lists of layer names, such as [[conv1, pool1]], "
            f"not {value!r:.60}"
        )
    return value


Shapes = Annotated[
    dict[str, Shape],
    BeforeValidator(_wrap_in_mapping),
    Field(json_schema_extra=add_short_form({"type": ["array", "string"]})),
]
TensorNames = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    Field(json_schema_extra=add_short_form({"type": "string"})),
    BeforeValidator(_wrap_in_list),
]
PerChannel = Annotated[
    tuple[Number, ...],
    Field(min_length=1, json_schema_extra=add_short_form({"type": "number"})),
    BeforeValidator(_wrap_in_list),
]


class NetworkSection(Section):
    """Other keys are a zoo network's own, such as width and resolution."""

    model_config = ConfigDict(extra="allow")

    name: str | None = Field(default=None, min_length=1, description="A zoo network, or a file.")
    layers: list[Any] | None = Field(default=None, min_length=1)
    input: Shapes = Field(default={}, description="The input's shape.")

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {"layers" if isinstance(value, list) else "name": value}
        shapes = [key for key in value if key in ("input", "input_shape", "shape")]
        if len(shapes) > 1:
            raise FieldError(shapes[1], f"means the same as {shapes[0]}; keep only one")
        return {"input" if key in shapes else key: item for key, item in value.items()}


class ConstraintSection(Section):
    split: dict[str, Count] = Field(default={}, description="Parts along each dimension.")
    tile: dict[str, Count] = Field(default={}, description="A tile's extent along each dimension.")
    order: settings.LoopOrder | None = None
    buffers: Annotated[Literal[1, 2], BeforeValidator(_parse_buffer_depth)] | None = None
    weights: Literal["staged", "direct"] | None = None


class MappingSection(Section):
    partition: Literal["auto", "region", "channel", "reduction"] = "auto"
    weights: Literal["auto", "staged", "direct"] = "auto"
    buffers: Annotated[Literal["auto", 1, 2], BeforeValidator(_parse_buffer_depth)] = "auto"
    conv3d: Literal["splice", "native"] = "splice"
    pool3d: Literal["batch", "width", "height"] = "batch"
    layout: Literal["channels_last", "planes"] = Field(
        default="channels_last", description="The axis order of feature maps in memory."
    )
    keep_maps: bool = Field(default=True, description="Keep feature maps on chip between layers.")
    prefetch: bool = Field(default=True, description="Prefetch weights while earlier layers run.")
    fusion: Annotated[
        Literal["auto", "none"] | tuple[tuple[str, ...], ...], BeforeValidator(_check_fusion)
    ] = Field(default="auto", description="auto, none, or lists of layer names.")
    fuse_residuals: bool = Field(
        default=True, description="Run a residual addition in its producer's epilogue."
    )
    synchronization: Literal["dependencies", "barrier"] = "dependencies"
    resident_weights: bool = Field(
        default=False, description="Weights that fit are in the shared memory before the run."
    )
    split_reductions: bool = Field(
        default=True, description="Let partition: auto split a reduction across cores."
    )
    layers: dict[str, ConstraintSection | None] = Field(
        default={}, description="Constraints on the tiling schedule, by layer name."
    )

    def build_options(self) -> settings.MappingOptions:
        constraints = {
            name: settings.MappingConstraint(**dict(constraint))
            for name, constraint in self.layers.items()
            if constraint
        }
        return replace(settings.MappingOptions(**dict(self)), layers=constraints)


class SimulationSection(Section):
    fast_forward: bool = Field(default=True, description="Skip the periods of a steady state.")


class PruningSection(Section):
    threshold: Number | None = Field(default=None, ge=0, description="Zero the weights below this.")
    sparsity: Annotated[Fraction, Field(le=1)] | None = Field(
        default=None, description="The fraction of zeros."
    )
    codebook_bits: Annotated[Integer, Field(ge=1, le=8)] | None = None

    def build_pruning(self) -> settings.Pruning:
        return settings.Pruning(self.threshold, self.sparsity, self.codebook_bits)


class LayerCompressionSection(PruningSection):
    coding: settings.Coding | None = None


class CompressionSection(PruningSection):
    layers: dict[str, LayerCompressionSection | None] = Field(
        default={}, description="Other pruning or coding, by layer name."
    )
    coding: settings.Coding = "huffman"
    execute: Literal["auto", "expand", "skip_zeros"] = "auto"

    def build_compression(self) -> settings.Compression:
        sections = {name: section for name, section in self.layers.items() if section}
        # A layer that sets only its coding keeps the network's pruning.
        layers = {
            n: s.build_pruning() for n, s in sections.items() if s.model_fields_set != {"coding"}
        }
        codings = {name: section.coding for name, section in sections.items() if section.coding}
        return settings.Compression(
            self.build_pruning(), layers, self.coding, self.execute, codings
        )


class LayerQuantizationSection(Section):
    dtype: Precision


class QuantizationSection(Section):
    calibration: str | None = Field(
        default=None, min_length=1, description="Samples for the ranges: images or arrays."
    )
    layers: dict[str, LayerQuantizationSection | None] = Field(
        default={}, description="Another type, by layer name."
    )


class PreprocessSection(Section):
    """An image is resized and ordered, then becomes (pixel * scale - mean) / std."""

    resize: Literal["stretch", "crop", "none"] = "stretch"
    contrast: Literal["none", "local"] = "none"
    channels: Literal["rgb", "bgr"] = "rgb"
    scale: Number = 1 / 255
    mean: PerChannel = (0.0,)
    std: PerChannel = (1.0,)

    @field_validator("std")
    @classmethod
    def _check_positive_std(cls, std: tuple[float, ...]) -> tuple[float, ...]:
        if min(std) <= 0:
            raise ValueError("should be above 0, since pixels are divided by it")
        return std


class TrafficSection(Section):
    """How the vehicles found become a count, a queue and a congestion class."""

    min_score: Annotated[Fraction, Field(le=1)] = settings.TrafficThresholds.min_score
    queue_gap: Annotated[Number, Field(ge=0)] = settings.TrafficThresholds.queue_gap
    queue_offset: Annotated[Number, Field(ge=0)] = settings.TrafficThresholds.queue_offset
    moderate_vehicles: Count = settings.TrafficThresholds.moderate_vehicles
    moderate_queue: Count = settings.TrafficThresholds.moderate_queue
    congested_vehicles: Count = settings.TrafficThresholds.congested_vehicles
    congested_queue: Count = settings.TrafficThresholds.congested_queue


class WorkloadSection(Section):
    """The keys that describe a network and its mapping."""

    network: NetworkSection | None = Field(
        default=None, json_schema_extra=add_short_form({"type": ["string", "array"]})
    )
    input_shape: Shapes = Field(default={}, description="One shape, or shapes by input name.")
    outputs: TensorNames = Field(default=(), description="Cut the model at these tensors.")
    host_nodes: TensorNames = Field(default=(), description="Run these nodes on the host, untimed.")
    input: str | None = Field(
        default=None, description="An array, an image or a directory of frames."
    )
    preprocess: PreprocessSection = Field(default_factory=PreprocessSection)
    seed: Annotated[Integer, Field(ge=0, lt=1 << 32)] = 0
    dtype: Precision | None = None
    quantization: QuantizationSection = Field(default_factory=QuantizationSection)
    mapping: MappingSection = Field(default_factory=MappingSection)
    compression: CompressionSection | None = Field(
        default=None, json_schema_extra=add_short_form({"const": "none"})
    )
    traffic: TrafficSection | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _reject_input_shape(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError("should name a file; for a shape, write input_shape")
        return value

    @field_validator("compression", mode="before")
    @classmethod
    def _parse_no_compression(cls, value: Any) -> Any:
        return None if value == "none" else value


class TaskSection(TaskTimingSection, WorkloadSection):
    """One of several networks. The scenario's keys are its defaults."""

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if not self.network:
            raise FieldError("network", "is missing; add it")
        return self


class ScenarioSection(WorkloadSection):
    """A dspsim scenario."""

    name: str = Field(min_length=1, max_length=200, description="By default, the file's.")
    platform: PlatformSection = Field(json_schema_extra=_TEXT)
    simulation: SimulationSection = Field(default_factory=SimulationSection)
    stream: StreamSection | None = Field(default=None, description="Frames in steady state.")
    tasks: dict[str, TaskSection | None] = Field(
        default={}, max_length=MAX_TASK_COUNT, description="Several networks on one chip, by name."
    )
    compare: dict[str, dict[str, Any] | None] = Field(
        default={},
        max_length=MAX_RUNS,
        description="Further runs by name, each a set of dotted keys.",
    )
    baseline: str | None = Field(
        default=None, description="The run that the others are measured against."
    )
    sweep: dict[str, Any] = Field(default={}, description="For each dotted key, a list or a range.")
    sample: Count | None = Field(default=None, description="Sweep only this many seeded points.")
    goal: GoalSection = Field(default_factory=GoalSection, description="What a sweep looks for.")

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if self.network and any(self.tasks.values()):
            raise FieldError("tasks", "conflicts with network; keep only one", "network")
        if not self.network and not any(self.tasks.values()):
            raise FieldError("network", "is missing; add it")
        return self


def build_json_schema() -> dict[str, Any]:
    """For editors. A platform's keys are all optional there, since its base fills them in."""
    schema = ScenarioSection.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)
        if not section["additionalProperties"]:
            section["patternProperties"] = {rf"^({'|'.join(section['properties'])})\.": {}}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    workloads = [{"required": ["network"]}, {"required": ["tasks"]}]
    return {"$schema": dialect, **schema, "title": "dspsim scenario", "anyOf": workloads}
