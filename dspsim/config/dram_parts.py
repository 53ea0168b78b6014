"""The DRAM parts that ``ddr.part`` names.

The timings are Ramulator's transcription of JEDEC (github.com/CMU-SAFARI/ramulator at
214f63584521): DDR3-1066F, DDR3-1333H, DDR3-1600K and LPDDR4-3200.
"""

import math
from dataclasses import replace

from dspsim.ir.dram import DramTiming

_LPDDR4_3200 = DramTiming(0.625, 8, 32, 29, 27, 68, 28, 16, 288, 6247)


def _scale_speed_grade(timing: DramTiming, clock_period_ns: float) -> DramTiming:
    """Scale to another clock: every timing except the burst keeps its nanoseconds."""
    ratio = timing.clock_period_ns / clock_period_ns
    names = ("cl", "t_rcd", "t_rp", "t_ras", "t_wr", "t_wtr", "t_rfc", "t_refi")
    clocks = {name: math.ceil(getattr(timing, name) * ratio) for name in names}
    return replace(timing, clock_period_ns=clock_period_ns, **clocks)


DRAM_PARTS = {
    "DDR3-1066": DramTiming(1.875, 4, 7, 7, 7, 20, 8, 4, 139, 4160),
    "DDR3-1333": DramTiming(1.5, 4, 9, 9, 9, 24, 10, 5, 174, 5200),
    "DDR3-1600": DramTiming(1.25, 4, 11, 11, 11, 28, 12, 6, 208, 6240),
    "LPDDR4-2666": _scale_speed_grade(_LPDDR4_3200, 2000 / 2666),
    "LPDDR4-3200": _LPDDR4_3200,
    "LPDDR4-3733": _scale_speed_grade(_LPDDR4_3200, 2000 / 3733),
    "LPDDR4-4266": _scale_speed_grade(_LPDDR4_3200, 2000 / 4266),
}
