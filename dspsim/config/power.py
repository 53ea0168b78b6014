"""The keys under ``platform`` that describe its process, voltage, area and power."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, get_args

from pydantic import AfterValidator, Field

from dspsim.config.fields import Area, Clock, Fraction, Process, Section, Volts, Watts
from dspsim.ir.accelerator import Accelerator
from dspsim.ir.platform import KernelKind, MemoryParameters, Precision
from dspsim.ir.power import HardwareResources, MemoryResources, OperatingPoint, PowerParameters

if TYPE_CHECKING:
    from dspsim.config.hardware import PlatformSection

_TAG_BYTES_PER_LINE = 4


class OperatingPointSection(Section):
    clock: Clock
    voltage: Volts


def _sort_points(points: Sequence[OperatingPointSection]) -> tuple[OperatingPointSection, ...]:
    ordered = tuple(sorted(points, key=lambda point: point.clock))
    if any(a.clock == b.clock or a.voltage > b.voltage for a, b in pairwise(ordered)):
        raise ValueError("the clocks should differ, and the voltage not fall as the clock rises")
    return ordered


class AreaSection(Section):
    core: Area | None = Field(default=None, description="Of one core.")
    accelerator: Area | None = Field(default=None, description="Of one accelerator.")
    local: Area | None = Field(default=None, description="Of one local memory.")
    shared: Area | None = None
    dma: Area | None = Field(default=None, description="Of all engines.")
    ddr_interface: Area | None = None


class PowerSection(Section):
    leakage: Watts | None = Field(default=None, description="Of the whole chip.")
    core_idle: Watts | None = Field(default=None, description="Of one core that waits.")
    core_active: Watts | None = Field(default=None, description="Added by a core that computes.")
    accelerator_idle: Watts | None = None
    accelerator_active: Watts | None = None
    interconnect: Watts | None = Field(default=None, description="Clocks of DMA and memory ports.")
    ddr_interface: Watts | None = None
    dram_standby: Watts | None = None
    activity: dict[KernelKind, Annotated[Fraction, Field(le=1)]] = Field(
        default={}, description="By kind of kernel, the fraction of core_active that it draws."
    )


class PhysicalSection(Section):
    """The base of the platform's section."""

    process: Process = 45.0
    operating_points: Annotated[
        tuple[OperatingPointSection, ...], AfterValidator(_sort_points)
    ] = ()
    area: AreaSection = Field(default_factory=AreaSection)
    power: PowerSection = Field(default_factory=PowerSection)
    static_power: Watts | None = Field(
        default=None, description="Replaces `power` with one figure."
    )


def build_power_parameters(
    section: PlatformSection, ddr: MemoryParameters, accelerator: Accelerator | None
) -> PowerParameters:
    """Describe the hardware of ``section``. `stated_figures` adds the figures that it states."""
    clock_hz, local, shared = section.clock, section.local, section.shared
    local_count = 1 if local.pooled else section.cores
    ddr_peak = ddr.bytes_per_cycle / ddr.efficiency
    dma_width, staging_width = (
        pool.bandwidth.get_bytes_per_cycle(clock_hz) for pool in (section.dma, section.staging)
    )
    precisions = get_args(Precision)[::-1]  # the narrowest first
    resources = HardwareResources(
        process_nm=section.process,
        clock_hz=clock_hz,
        operating_points=tuple(
            OperatingPoint(point.clock, point.voltage) for point in section.operating_points
        ),
        operating_point_process_nm=section.process,
        core_count=section.cores,
        macs_per_cycle=tuple(
            (name, each.macs_per_cycle)
            for name in precisions
            if (each := getattr(section.arithmetic, name))
        ),
        accelerator_count=local_count if accelerator else 0,
        accelerator_mac_count=_count_multipliers(accelerator) if accelerator else 0,
        accelerator_precision=next(
            name for name in precisions if not accelerator or name in accelerator.precisions
        ),
        local=MemoryResources(
            local_count,
            local.size,
            section.cores // local_count,
            local.bandwidth.get_bytes_per_cycle(clock_hz),
        ),
        shared=MemoryResources(
            1,
            shared.size,
            shared.banks,
            shared.banks * shared.bank_bandwidth.get_bytes_per_cycle(clock_hz),
            shared.size // shared.line * _TAG_BYTES_PER_LINE if shared.mode == "cache" else 0,
        ),
        dma_engines=(
            (section.dma.engines, dma_width),
            (section.staging.engines, staging_width),
        ),
        ddr_bytes_per_second=ddr_peak * clock_hz if ddr.size_bytes else 0.0,
        ddr_size_bytes=ddr.size_bytes,
    )
    return PowerParameters(resources, activity=tuple(sorted(section.power.activity.items())))


def _count_multipliers(accelerator: Accelerator) -> int:
    """Return the 8-bit MACs that the array completes in one cycle, in its fastest mode."""
    return max(
        math.ceil(
            accelerator.rows
            * accelerator.columns
            * math.prod(kernel.window or ())
            / (kernel.vector_cycles + 8 * kernel.bit_cycles)
        )
        for kernel in accelerator.kernels.values()
    )
