"""The properties of a chip that determine its area and power."""

from dataclasses import dataclass
from typing import NamedTuple


class OperatingPoint(NamedTuple):
    clock_hz: float
    volts: float


class MemoryResources(NamedTuple):
    instance_count: int
    size_bytes: int
    bank_count: int
    port_bytes: float
    """The bytes per cycle of all the banks of one instance."""
    tag_bytes: int = 0


class HardwareResources(NamedTuple):
    process_nm: float
    clock_hz: float
    operating_points: tuple[OperatingPoint, ...]
    """In order of clock. If empty, a generic curve applies."""
    operating_point_process_nm: float
    """The process for which ``operating_points`` were stated."""
    core_count: int
    macs_per_cycle: tuple[tuple[str, float], ...]
    """One core's peak, by precision."""
    accelerator_count: int
    accelerator_mac_count: int
    """The multipliers of one accelerator."""
    accelerator_precision: str
    """The narrowest that it supports."""
    local: MemoryResources
    shared: MemoryResources
    dma_engines: tuple[tuple[int, float], ...]
    """The count and the bytes per cycle of each kind of engine."""
    ddr_bytes_per_second: float
    """The interface's peak."""
    ddr_size_bytes: int


class StatedFigures(NamedTuple):
    """Areas, energies and powers that one file states, by their key under ``platform``."""

    reference: HardwareResources
    """The hardware as written in that file. The figures are scaled from it to any other."""
    values: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class PowerParameters:
    resources: HardwareResources
    stated: tuple[StatedFigures, ...] = ()
    activity: tuple[tuple[str, float], ...] = ()
    """By kind of kernel, the fraction of a core's active power that it draws. The default is 1."""
