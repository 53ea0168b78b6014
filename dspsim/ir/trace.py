"""The result of simulating a program."""

from dataclasses import dataclass
from typing import NamedTuple

from dspsim.ir.commands import CommandTable
from dspsim.ir.graph import Array


class CacheStatistics(NamedTuple):
    """Columns with a row for each loop nest. Hits and misses count lines."""

    hits: Array
    misses: Array
    read_bytes: Array
    write_bytes: Array


class SiteTotals(NamedTuple):
    """The sums over all executions of one command site."""

    size_bytes: int = 0
    descriptor_count: int = 0
    cycles: float = 0.0
    """The cycles for which compute units are occupied."""
    busy_cycles: float = 0.0
    """Summed over the cores."""
    executed_macs: int = 0
    breakdown: tuple[float, ...] = ()
    """The parts of a kernel call's ``busy_cycles``, in the order of ``BREAKDOWN_PARTS``."""
    service_bytes: float = 0.0
    """``size_bytes`` with DRAM's overheads as further bytes."""


BREAKDOWN_PARTS = ("macs", "padding", "inefficiency", "packing", "epilogue", "call_overhead")


@dataclass(frozen=True, eq=False)
class Trace:
    """Times in cycles, indexed by the identifiers of ``commands``."""

    commands: CommandTable
    start: Array
    """A transfer starts when its engine begins to set it up."""
    end: Array
    entry_times: list[list[float]]
    """By queue and instance, when the entry waits and the lane's previous queue had finished."""
    totals: list[SiteTotals]
    cache: CacheStatistics | None
    cycles: float
    skipped_count: int
    """The commands whose times come from fast-forwarding."""
