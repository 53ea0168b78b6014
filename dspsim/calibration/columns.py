"""The columns of a measurement file: their aliases, and which ones may be ignored."""

import re
from collections.abc import Sequence

from dspsim.errors import InputError
from dspsim.units import NUMBER

_ALIASES = {
    "id": (),
    "preset": (),
    "op": (),
    "shape": (),
    "measured_value": (),
    "unit": (),
    "network": ("model",),
    "layer": ("layer_name", "node", "node_name"),
    "cores": ("num_cores", "n_cores", "ncores", "core_count", "number_of_cores"),
    "clock": ("frequency", "freq"),
    "clock_mhz": ("frequency_mhz", "freq_mhz", "mhz"),
    "dtype": ("precision", "data_type", "datatype"),
    "launch": (),
    "library": (),
    "sparsity": (),
}
_CANONICAL_NAMES = {alias: name for name in _ALIASES for alias in (name, *_ALIASES[name])}
_SCENARIO_KEY = re.compile(r"(platform|mapping|compression|stream)\.[\w.]+")
_TIME_COLUMN = re.compile(r"(?:(?:time|latency|duration)_)?([km]?cycles|[mun]?s)")
_DESCRIPTIVE_COLUMN = re.compile(r"platform|kind|software|data_location|(source|note|comment).*")
_CONFIGURATION_WORDS = re.compile(
    r"clock|clk|freq|hz|core|cpu|dsp|thread|precision|type|format|bit|quant|batch|stride|pad|group"
    r"|dilat|spars|zero|densit|kernel|channel|height|width|size|resolution|input|mem|cache|ddr|tile"
    r"|layout|lib|launch|repe|iter|loop|frame|scale|alpha|unit|^(c?in|c?out|[hwmnk]|[ks][hw])$"
)
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

HEADING_PATTERN = (
    r"(?i:\b(?:id|preset|op|shape|dtype|cores|measured[_ ]value|unit|layer|layer[_ ]name|node"
    r"|(?:time|latency|duration)\w*|[km]?cycles|[mun]?s)\b)"
)


def normalize_header(cells: Sequence[str]) -> list[str]:
    """Return canonical column names. ``Time (us)`` becomes ``time_us``."""
    names = [re.sub(r"[^\w.]+", "_", normalize_unit(cell).lower()).strip("_") for cell in cells]
    aliases = _CANONICAL_NAMES | ({} if "preset" in names else {"platform": "preset"})
    return [aliases.get(name, name) for name in names]


def normalize_unit(text: str) -> str:
    return text.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")


def is_scenario_key(name: str) -> bool:
    return bool(_SCENARIO_KEY.fullmatch(name))


def find_time_column(header: Sequence[str]) -> tuple[str, str] | None:
    """Return the name and unit of a column such as ``cycles`` that replaces ``measured_value``."""
    matches = [match for name in header if (match := _TIME_COLUMN.fullmatch(name))]
    return (matches[0][0], matches[0][1]) if matches and "measured_value" not in header else None


def is_header(names: Sequence[str]) -> bool:
    """Whether ``names`` is a header, and not a title above it."""
    required_count = sum(name in names for name in ("op", "shape", "measured_value", "unit"))
    return required_count + ("layer" in names) + bool(find_time_column(names)) > 1


def list_required_columns(header: Sequence[str], has_platform: bool) -> list[str]:
    time_column = find_time_column(header)
    return [
        *(["layer"] if "layer" in header and "shape" not in header else ["op", "shape"]),
        *([time_column[0]] if time_column else ["measured_value", "unit"]),
        *([] if has_platform else ["preset"]),
    ]


def check_header(location: str, header: Sequence[str], has_platform: bool) -> list[str]:
    """Refuse a header that could be misread, and return the unknown columns, which are ignored."""
    required = list_required_columns(header, has_platform)
    for name in required:
        if header.count(name) != 1:
            remedy = "add it, or pass --platform" if name == "preset" else "correct the header"
            raise InputError(f"{location}: needs one column named '{name}'; {remedy}")
    settings = [name.removesuffix("_mhz") for name in header]
    ignored = []
    for name in filter(None, header):
        if name in _ALIASES or name in required or is_scenario_key(name):
            if settings.count(name.removesuffix("_mhz")) > 1:
                raise InputError(f"{location}: two columns give '{name}'; keep one")
        elif not _DESCRIPTIVE_COLUMN.fullmatch(name):
            if _CONFIGURATION_WORDS.search(name):
                raise InputError(
                    f"{location}: the column '{name}' may change what was measured, but is not "
                    f"read; use one of {', '.join(_ALIASES)} or a scenario key such as "
                    f"platform.local.size, or rename it 'note_{name}' to have it ignored"
                )
            ignored.append(name)
    return ignored


def parse_measured_value(text: str, unit: str, has_decimal_commas: bool) -> float:
    """Raise ValueError for a number such as ``26.500`` whose separator may group thousands."""
    is_ambiguous = "," in text or has_decimal_commas or unit.lower() in ("cycles", "ns")
    if is_ambiguous and _GROUPED_THOUSANDS.fullmatch(text):
        digits, decimal = re.sub("[.,]", "", text), text.replace(",", ".")
        raise ValueError(
            f"'{text}' may mean {digits} or {float(decimal):g} {unit}; write {digits} or {decimal}0"
        )
    if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", text) and not has_decimal_comma(text):
        text = text.replace(",", "")
    value = NUMBER.parse_value(text.replace(",", ".") if has_decimal_comma(text) else text)
    if not 1e-15 <= value <= 1e15:
        raise ValueError(f"is {value:g}; it must be from 1e-15 to 1e15")
    return value


def has_decimal_comma(text: str) -> bool:
    return bool(re.fullmatch(r"\d+,\d+", text))
