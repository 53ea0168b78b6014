"""The JEDEC timings of a DRAM part, and the geometry of one channel built from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DramTiming:
    """Timings in DRAM clock cycles, under their data-sheet names."""

    clock_period_ns: float
    burst: int
    """The clock cycles for which one read or write command occupies the data bus."""
    cl: int
    t_rcd: int
    t_rp: int
    t_ras: int
    t_wr: int
    t_wtr: int
    t_rfc: int
    t_refi: int
    column_count: int = 1024
    """The bus words in one row."""

    @property
    def t_rc(self) -> int:
        return self.t_ras + self.t_rp


@dataclass(frozen=True)
class DramChannel:
    part: str
    timing: DramTiming
    bus_bytes: int

    @property
    def bytes_per_clock(self) -> int:
        return 2 * self.bus_bytes

    @property
    def burst_bytes(self) -> int:
        return self.timing.burst * self.bytes_per_clock

    @property
    def row_bytes(self) -> int:
        return self.timing.column_count * self.bus_bytes
