"""The keys under ``platform.local``, ``platform.shared`` and ``platform.ddr``."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from dspsim.config.dram_parts import DRAM_PARTS
from dspsim.config.fields import (
    Bandwidth,
    FieldError,
    Joules,
    Reserve,
    Section,
    Size,
    SizeOrFraction,
)
from dspsim.config.kernel_costs import (
    DerivedCosts,
    Efficiency,
    UnitCount,
)
from dspsim.cost.dram import compute_stream_efficiency
from dspsim.errors import format_choices
from dspsim.ir import platform
from dspsim.ir.dram import DramChannel
from dspsim.units import RATE, SIZE


class MemorySection(Section):
    size: Size
    reserve: Reserve = Field(
        default_factory=SizeOrFraction, description="For code and stack: a size or a percentage."
    )
    byte_energy: Joules | None = None

    @model_validator(mode="after")
    def _check_reserve(self) -> Self:
        if not self.size and not isinstance(self, SharedSection | DdrSection):
            raise FieldError("size", "is zero; only the shared memory or DDR can be left out")
        if self.size and self.reserve.compute_bytes(self.size) >= self.size:
            raise FieldError(
                "size",
                f"{SIZE.format_value(self.size)} does not exceed the reserve of "
                f"{SIZE.format_value(self.reserve.compute_bytes(self.size))}; "
                "raise it or lower the reserve",
                "reserve",
            )
        return self

    def build_memory(
        self, bytes_per_cycle: float, efficiency: float = 1.0
    ) -> platform.MemoryParameters:
        reserve_bytes = min(self.size, self.reserve.compute_bytes(self.size))
        rate = bytes_per_cycle * efficiency
        return platform.MemoryParameters(self.size, reserve_bytes, rate, efficiency)


class LocalSection(MemorySection):
    bandwidth: Bandwidth = Field(default="unlimited", validate_default=True)
    pooled: bool = Field(default=False, description="One local memory for all cores.")


class SharedSection(MemorySection):
    banks: UnitCount = 1
    bank_bandwidth: Bandwidth = Field(default="unlimited", validate_default=True)
    mode: Literal["scratchpad", "cache"] = "scratchpad"
    ways: UnitCount = 8
    line: Size = 128

    @model_validator(mode="after")
    def _check_cache_geometry(self) -> Self:
        if self.line < 4 or self.line.bit_count() != 1:
            raise FieldError("line", f"should be a power of two from 4 B, not {self.line} B")
        usable_bytes = self.size - self.reserve.compute_bytes(self.size)
        if self.mode == "cache" and self.size and usable_bytes < self.ways * self.line:
            requirement = f"its reserve and one set of {self.ways} ways of {self.line} B"
            remedy = "raise it, or lower ways or line"
            raise FieldError("size", f"is less than {requirement}; {remedy}", "ways", "line")
        return self


class DdrSection(MemorySection):
    part: str = Field(default="none", description="The DRAM part, such as DDR3-1333.")
    bus_bits: Literal[8, 16, 32, 64, 128] = Field(default=32, description="Of one channel.")
    channels: UnitCount = 1
    bandwidth: Bandwidth | None = Field(
        default=None, description="The peak. By default, that of the part on all channels."
    )
    efficiency: Efficiency | None = Field(
        default=None, description="The fraction of the peak that a long linear read reaches."
    )

    @model_validator(mode="after")
    def _check_part(self) -> Self:
        if self.part not in ("none", *DRAM_PARTS):
            remedy = format_choices(self.part, ["none", *DRAM_PARTS])
            raise FieldError("part", f"unknown DRAM part '{self.part}'; {remedy}")
        if self.part == "none" and self.bandwidth is None:
            raise FieldError("bandwidth", "is missing; add it, or name a ddr.part", "part")
        return self

    def build_port(self, clock_hz: float, derived: DerivedCosts) -> platform.MemoryParameters:
        if self.part == "none":
            assert self.bandwidth is not None
            return self.build_memory(
                self.bandwidth.get_bytes_per_cycle(clock_hz), self.efficiency or 1.0
            )
        channel = DramChannel(self.part, DRAM_PARTS[self.part], self.bus_bits // 8)
        if self.bandwidth is None:
            rate = self.channels * channel.bytes_per_clock * 1e9 / channel.timing.clock_period_ns
            derived.append(
                platform.DerivedCost("ddr.bandwidth", RATE.format_value(rate), self.part)
            )
            peak = rate / clock_hz
        else:
            peak = self.bandwidth.get_bytes_per_cycle(clock_hz)
        source = f"the refresh and row activations of {self.part}"
        efficiency = derived.resolve_cost(
            "ddr.efficiency", self.efficiency, compute_stream_efficiency(channel), source
        )
        return replace(self.build_memory(peak, efficiency), dram=channel)
