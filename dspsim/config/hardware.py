"""The keys under ``platform``, which are also those of a preset file."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from dspsim.config.accelerator import AcceleratorSection
from dspsim.config.fields import (
    Bandwidth,
    Clock,
    Cycles,
    FieldError,
    Integer,
    Seconds,
    Section,
    Size,
    add_short_form,
)
from dspsim.config.kernel_costs import (
    NUMBER_FORM,
    DecodeSection,
    DerivedCosts,
    PrecisionsSection,
    UnitCount,
)
from dspsim.config.libraries import LibrarySection, ValidationSection
from dspsim.config.memories import DdrSection, LocalSection, SharedSection
from dspsim.config.power import PhysicalSection, build_power_parameters
from dspsim.errors import format_choices
from dspsim.ir import platform
from dspsim.ir.library import KernelLibrary
from dspsim.ir.platform import UNLIMITED_RANK, Precision


class EnginePoolSection(Section):
    engines: UnitCount
    bandwidth: Bandwidth = Field(description="Of one engine.")
    setup_cycles: Cycles | None = None
    row_cycles: Cycles | None = None
    max_rank: Annotated[Integer, Field(ge=1, le=UNLIMITED_RANK)] = Field(
        default=UNLIMITED_RANK, description="The dimensions of one descriptor."
    )
    max_pitch: Size | None = Field(default=None, description="A descriptor's largest stride.")
    descriptor_cycles: Cycles | None = Field(
        default=None, description="For each descriptor after the first. By default, setup_cycles."
    )

    def build_engine_parameters(
        self, clock_hz: float, setup_cycles: float, row_cycles: float
    ) -> platform.DmaParameters:
        rate = self.bandwidth.get_bytes_per_cycle(clock_hz)
        max_pitch_bytes = float("inf") if self.max_pitch is None else self.max_pitch
        return platform.DmaParameters(
            self.engines,
            rate,
            setup_cycles,
            row_cycles,
            self.max_rank,
            max_pitch_bytes,
            self.descriptor_cycles,
        )


class DmaSection(EnginePoolSection):
    direct: bool = Field(default=True, description="These engines reach DDR.")


class PlatformSection(PhysicalSection):
    base: str | None = Field(
        default=None, description="The preset or file that the other keys change."
    )
    name: str
    origin: str | None = Field(
        default=None, description="The bundled preset that this was copied from."
    )
    cores: UnitCount
    clock: Clock
    arithmetic: PrecisionsSection = Field(json_schema_extra=NUMBER_FORM)
    accelerator: AcceleratorSection | None = Field(
        default=None, json_schema_extra=add_short_form({"const": "none"})
    )
    default_dtype: Precision | None = Field(
        default=None, description="The type that float models run in unless `dtype` is set."
    )
    decode: DecodeSection = Field(default_factory=DecodeSection)
    local: LocalSection
    shared: SharedSection
    ddr: DdrSection
    dma: DmaSection = Field(description="To and from local memory.")
    staging: EnginePoolSection = Field(description="Between DDR and the shared memory.")
    barrier_cycles: Cycles | None = None
    wait_cycles: Cycles | None = Field(
        default=None, description="A wait for another core. By default, barrier_cycles."
    )
    launches: dict[str, Seconds] = Field(
        default={}, description="The fixed cost of each host call."
    )
    launch: str = Field(default="none", description="The host call to pay for, once per run.")
    mapping: dict[str, Any] = Field(default={}, description="Defaults for the scenario's mapping.")
    library: str = Field(default="auto", description="The kernel library, one of `libraries`.")
    libraries: dict[str, LibrarySection] = Field(
        default={}, description="By name, each library's defaults for the other keys."
    )
    validation: ValidationSection | None = Field(
        default=None, description="The measurements that the costs were fitted to."
    )

    @field_validator("accelerator", mode="before")
    @classmethod
    def _parse_none(cls, value: Any) -> Any:
        return None if value == "none" else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.launch not in ("none", *self.launches):
            remedy = format_choices(self.launch, ["none", *self.launches])
            raise FieldError("launch", f"{self.name} has no host call '{self.launch}'; {remedy}")
        if not self.dma.direct and not self.shared.size:
            raise FieldError(
                "shared.size",
                "is zero, but DDR is reached only through it; raise it or set dma.direct",
                "dma.direct",
            )
        return self

    def _build_engine_pool(
        self, name: str, other_name: str, call_cycles: float, derived: DerivedCosts
    ) -> platform.DmaParameters:
        """Omitted costs are those of the pool ``other_name``, or else follow ``call_cycles``."""
        pool: EnginePoolSection = getattr(self, name)

        def resolve_cost(key: str, cycles: float, source: str) -> float:
            if (other_cycles := getattr(getattr(self, other_name), key)) is not None:
                cycles, source = other_cycles, f"as for {other_name}"
            return float(derived.resolve_cost(f"{name}.{key}", getattr(pool, key), cycles, source))

        setup_cycles = resolve_cost("setup_cycles", call_cycles, "one kernel call")
        row_cycles = resolve_cost("row_cycles", min(1.0, setup_cycles), "a cycle, at most a set-up")
        return pool.build_engine_parameters(self.clock, setup_cycles, row_cycles)

    def build_parameters(self) -> platform.Platform:
        derived = DerivedCosts()
        arithmetic = self.arithmetic.build_precisions(derived)
        fastest = max(arithmetic.values(), key=lambda each: each.macs_per_cycle)
        call_cycles = fastest.kernels["elementwise"].call_cycles
        dma = self._build_engine_pool("dma", "staging", call_cycles, derived)
        barrier_cycles = derived.resolve_cost(
            "barrier_cycles",
            self.barrier_cycles,
            call_cycles + dma.setup_cycles,
            "one kernel call and one DMA set-up",
        )
        library = self.libraries.get(self.library)
        clock_hz, shared = self.clock, self.shared
        is_cache = shared.mode == "cache" and shared.size > 0
        ddr = self.ddr.build_port(clock_hz, derived)
        accelerator = (
            self.accelerator.build_accelerator(arithmetic, derived) if self.accelerator else None
        )
        return platform.Platform(
            name=self.name,
            cores=self.cores,
            clock_hz=clock_hz,
            arithmetic=arithmetic,
            local=self.local.build_memory(self.local.bandwidth.get_bytes_per_cycle(clock_hz)),
            shared=shared.build_memory(
                shared.banks * shared.bank_bandwidth.get_bytes_per_cycle(clock_hz)
            ),
            ddr=ddr,
            dma=dma,
            staging=self._build_engine_pool("staging", "dma", call_cycles, derived),
            pooled=self.local.pooled,
            direct=self.dma.direct or is_cache,
            cache=platform.CacheGeometry(shared.ways, shared.line) if is_cache else None,
            accelerator=accelerator,
            decode=self.decode.build_decode_cost(fastest, derived),
            barrier_cycles=barrier_cycles,
            wait_cycles=derived.resolve_cost(
                "wait_cycles", self.wait_cycles, barrier_cycles, "as for barrier_cycles"
            ),
            launch_cycles=self.launches.get(self.launch, 0.0) * clock_hz,
            power=build_power_parameters(self, ddr, accelerator),
            default_precision=self.default_dtype if self.default_dtype in arithmetic else None,
            library=KernelLibrary(self.library, library.description) if library else None,
            derived_costs=tuple(derived),
        )
