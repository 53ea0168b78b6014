"""Quantities as data sheets write them: a memory's KB is 1024 bytes, but GB/s is 10^9."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)")
_DECIMAL = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BINARY = {"": 1.0, "Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_FRACTIONAL = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}


@dataclass(frozen=True)
class Unit:
    """One kind of quantity. A bare number is in the base unit."""

    description: str
    example: str
    display_scales: Mapping[str, float]
    """The symbols that ``format_value`` chooses from, smallest first."""
    alias_scales: Mapping[str, float]

    def parse_value(self, value: object) -> float:
        """Return ``value`` in base units. Raise ValueError with the cause and the remedy."""
        number, symbol = split_quantity(value)
        scale = self.get_scale(symbol)
        if scale is None or not math.isfinite(number * scale):
            raise ValueError(
                f"{value!r:.60} is not {self.description}; write it like {self.example}"
            )
        if number < 0:
            raise ValueError(f"{value!r} is negative; write it like {self.example}")
        return float(f"{number * scale:.15g}")  # 10.67 GB/s is exactly 10,670,000,000

    def get_scale(self, symbol: str) -> float | None:
        scales = {"": 1.0, **self.display_scales, **self.alias_scales}
        # Case is ignored only where it is unambiguous: Mb is bits, MJ is not mJ.
        if symbol.islower() or "hz" in symbol.lower():
            scales = {name.lower(): scale for name, scale in scales.items()} | scales
            symbol = symbol.lower()
        return scales.get(symbol)

    def format_value(self, value: float, digits: int = 4) -> str:
        """Format ``value`` with the largest symbol that leaves a number of at least 1."""
        if math.isinf(value):
            return "unlimited"
        candidates = [s for s, scale in self.display_scales.items() if abs(value or 1) >= scale]
        symbol = candidates[-1] if candidates else next(iter(self.display_scales))
        rounded = float(f"{value / self.display_scales[symbol]:.{digits}g}")
        return f"{rounded:.15g} {symbol}"


def split_quantity(value: object) -> tuple[float, str]:
    """Split ``value`` into its number (NaN if there is none) and its symbol."""
    text = (
        unicodedata.normalize("NFKC", str(value)).strip().replace("\N{GREEK SMALL LETTER MU}", "u")
    )
    match = _QUANTITY.fullmatch(text)
    return (float(match[1]), match[2].replace(" ", "")) if match else (math.nan, "")


def _build_symbols(prefixes: Mapping[str, float], base: str) -> dict[str, float]:
    return {prefix + base: scale for prefix, scale in prefixes.items()}


_MEMORY = {prefix[:1]: scale for prefix, scale in _BINARY.items()} | {"k": 2.0**10}

SIZE = Unit(
    "a size",
    "512 KiB or 4 MB",
    _build_symbols(_BINARY, "B"),
    _build_symbols(_MEMORY, "B") | _MEMORY | {"bytes": 1.0},
)
RATE = Unit(
    "a bandwidth",
    "10.67 GB/s, 16 B/cycle or unlimited",
    _build_symbols(_DECIMAL, "B/s"),
    _build_symbols(_BINARY, "B/s") | {"KB/s": 1e3},
)
CLOCK = Unit("a frequency", "1 GHz or 750 MHz", _build_symbols(_DECIMAL, "Hz"), {})
TIME = Unit("a time", "33 ms or 120 us", _build_symbols(_FRACTIONAL, "s"), {})
ENERGY = Unit("an energy", "4.6 pJ", _build_symbols(_FRACTIONAL, "J"), {})
POWER = Unit("a power", "1.5 W or 20 mW", _build_symbols(_FRACTIONAL, "W"), {})
VOLTAGE = Unit("a voltage", "0.8 V or 650 mV", {"mV": 1e-3, "V": 1.0}, {})
AREA = Unit(
    "an area", "12 mm2", {"mm2": 1.0}, {"mm^2": 1.0, "um2": 1e-6, "um^2": 1e-6, "cm2": 100.0}
)
"""In square millimetres."""
PROCESS = Unit("a process node", "22 nm", {"nm": 1.0}, {"um": 1e3})
"""In nanometres."""
FRAME_RATE = Unit("a frame rate", "30 fps", {"fps": 1.0}, {"FPS": 1.0, "Hz": 1.0, "kHz": 1e3})
FRACTION = Unit("a share", "0.9 or 90%", {"%": 0.01}, {})
NUMBER = Unit("a number", "8 or 0.5", {"": 1.0}, {})
PER_CYCLE = Unit("a bandwidth", RATE.example, {"B/cycle": 1.0}, {"bytes/cycle": 1.0})


def find_unit(value: object) -> Unit | None:
    """Return the unit that the symbol of ``value`` belongs to, if any."""
    symbol = split_quantity(value)[1]
    units = (
        SIZE,
        RATE,
        CLOCK,
        TIME,
        ENERGY,
        POWER,
        FRACTION,
        PER_CYCLE,
        VOLTAGE,
        AREA,
        PROCESS,
        FRAME_RATE,
    )
    return next((unit for unit in units if symbol and unit.get_scale(symbol)), None)


def parse_deadline(value: object) -> float:
    """Return the seconds of a time such as 33 ms, or the period of a rate such as 30 fps."""
    symbol = split_quantity(value)[1]
    unit = FRAME_RATE if symbol and FRAME_RATE.get_scale(symbol) else TIME
    try:
        number = unit.parse_value(value)
    except ValueError:
        number = 0.0
    if not number or math.isinf(1 / number):
        raise ValueError(
            f"{value!r:.60} is not a time or a frame rate above zero; write it like 33 ms or 30 fps"
        )
    return number if unit is TIME else 1 / number


def simplify_number(number: float) -> int | float:
    """Convert an integral ``number`` to int, so that it prints without a fraction."""
    return int(number) if number.is_integer() else number
