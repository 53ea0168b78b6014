"""Read a CSV file of timings, or a per-layer profile of one network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dspsim.calibration import columns
from dspsim.calibration.workloads import MeasuredWorkload, parse_network, parse_workload
from dspsim.config import bundled, platforms
from dspsim.config.document import SourceLocation, iterate_leaves
from dspsim.config.fields import validate_section
from dspsim.config.hardware import PlatformSection
from dspsim.config.yaml_parser import parse_cli_value
from dspsim.errors import InputError, format_choices
from dspsim.reading import read_csv_records
from dspsim.units import ENERGY, POWER, TIME, Unit

PUBLISHED_PATH = Path(__file__).with_name("published.csv")
MAX_ROWS = 10_000

_PLATFORM_OPTION = SourceLocation("--platform")
_DTYPE_ALIASES = {"fp32": "float32", "float": "float32", "i8": "int8", "i16": "int16"}
_MAC_RATES = {"gflops": 1e9 / 2, "mflops": 1e6 / 2, "gops": 1e9 / 2, "gmac/s": 1e9, "mmac/s": 1e6}
"""MACs a second in one of each unit."""
_CYCLE_COUNTS = {"cycles": 1.0, "kcycles": 1e3, "mcycles": 1e6}
_UNITS = ("s", "ms", "us", "ns", "fps", "mac/cycle", *_CYCLE_COUNTS, *_MAC_RATES)


@dataclass(frozen=True)
class Measurement:
    name: str
    location: str
    platform: str
    """A preset's name, or a file's path."""
    overrides: Mapping[str, Any]
    """The scenario keys that the row sets, such as the cores, the clock and the data type."""
    workload: MeasuredWorkload
    value: float
    unit: str
    preset: str
    """The ``preset`` cell, in lower case."""

    def convert_to_seconds(self, macs: int, clock_hz: float) -> float:
        unit = self.unit.lower()
        if unit in _MAC_RATES:
            return macs / (self.value * _MAC_RATES[unit])
        if unit in _CYCLE_COUNTS:
            return self.value * _CYCLE_COUNTS[unit] / clock_hz
        if unit == "mac/cycle":
            return macs / self.value / clock_hz
        return 1 / self.value if unit == "fps" else TIME.parse_value(f"{self.value} {unit}")


class MeasurementFile(NamedTuple):
    rows: list[Measurement]
    """The timings."""
    notes: tuple[str, ...]
    energy_rows: list[Measurement]
    """The energies and the powers."""


def get_energy_unit(symbol: str) -> Unit | None:
    """Return ENERGY or POWER if ``symbol`` belongs to one of them."""
    return next((unit for unit in (ENERGY, POWER) if unit.get_scale(symbol)), None)


def read_measurements(
    path: Path = PUBLISHED_PATH, platform: str | None = None, network: str | None = None
) -> MeasurementFile:
    """``platform`` replaces the ``preset`` column, and ``network`` fills in the ``network`` one.

    With a ``platform``, rows that name the preset of another chip are omitted.
    """
    header: list[str] = []
    records: list[tuple[int, dict[str, str]]] = []
    notes = []
    for line, cells in read_csv_records(path, columns.HEADING_PATTERN):
        location, names = f"{path}, line {line}", columns.normalize_header(cells)
        if not any(cells) or cells[0].startswith("#") or names == header:
            continue
        if not header:
            if columns.is_header(names):
                header = names
                if ignored := columns.check_header(location, header, bool(platform)):
                    notes.append(f"these columns are ignored: {', '.join(ignored)}")
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{location}: has more cells than the header; quote any with a comma")
        if len(records) == MAX_ROWS:
            raise InputError(f"{location}: over the limit of {MAX_ROWS:,} rows; split the file")
        records.append((line, dict.fromkeys(header, "") | dict(zip(header, cells))))
    if not records:
        raise InputError(f"{path}: has no rows under a header with op, shape, measured_value, unit")
    value_column, unit = columns.find_time_column(header) or ("measured_value", "")
    if "shape" not in header:
        # A profiler also lists the total, and nodes that take no time.
        records = [
            (line, cells)
            for line, cells in records
            if cells["layer"].lower() != "total"
            and not re.fullmatch(r"0[.,]?0*", cells[value_column])
        ]
        if not records:
            raise InputError(f"{path}: has no layer with a time above 0")
    has_commas = any(columns.has_decimal_comma(cells[value_column]) for _, cells in records)
    reader = _RowReader(path, platform, network, value_column, unit, has_commas)
    rows = [reader.read_row(line, cells) for line, cells in records]

    if platform and (origin := load_platform_section(platform).origin):
        other_presets = bundled.list_presets().keys() - {origin}
        rows = [row for row in rows if row.preset not in other_presets]
        if not rows:
            raise InputError(
                f"{path}: every row names another preset than {origin}; choose that platform, or "
                "remove the preset column"
            )
        if omitted_count := len(records) - len(rows):
            notes.append(
                f"rows that name another preset than {origin} are left out: {omitted_count}"
            )
    timing_rows = [row for row in rows if not get_energy_unit(row.unit)]
    energy_rows = [row for row in rows if get_energy_unit(row.unit)]
    return MeasurementFile(timing_rows, tuple(notes), energy_rows)


def load_platform_section(platform: str) -> PlatformSection:
    return validate_section(PlatformSection, platforms.resolve_platform(platform, _PLATFORM_OPTION))


def list_input_paths(rows: list[Measurement]) -> set[Path]:
    """Return the platform and model files that simulating ``rows`` reads."""
    paths = {Path(row.workload.network["name"]) for row in rows if "name" in row.workload.network}
    for platform in {row.platform for row in rows}:
        leaves = iterate_leaves(platforms.resolve_platform(platform, _PLATFORM_OPTION))
        paths |= {Path(platform), *(Path(location.source) for _, location in leaves)}
    return {path for path in paths if bundled.is_file(path)}


@dataclass(frozen=True)
class _RowReader:
    path: Path
    platform: str | None
    network: str | None
    value_column: str
    unit: str
    """That of ``value_column``, unless each row has its own."""
    has_decimal_commas: bool

    def read_row(self, line: int, cells: Mapping[str, str]) -> Measurement:
        location, directory = f"{self.path}, line {line}", self.path.parent
        for name in columns.list_required_columns(list(cells), bool(self.platform)):
            if not cells[name]:
                raise InputError(f"{location}: '{name}' is empty; fill it in")
        unit = self.unit or columns.normalize_unit(cells["unit"])
        if unit.lower() not in _UNITS and not get_energy_unit(unit):
            remedy = format_choices(unit, [*_UNITS, "J", "mJ", "uJ", "W", "mW"])
            raise InputError(f"{location}: unknown unit '{unit}'; {remedy}")
        try:
            text = cells[self.value_column]
            value = columns.parse_measured_value(text, unit, self.has_decimal_commas)
        except ValueError as error:
            separator = " " if str(error).startswith("is ") else ": "
            raise InputError(f"{location}: {self.value_column}{separator}{error}") from None
        name = cells.get("id") or cells.get("layer") or f"line {line}"
        try:
            workload = self._read_workload(name, cells)
        except ValueError as error:
            raise InputError(f"{location}: {error}") from None
        preset = cells.get("preset", "")
        is_file = Path(preset).suffix in (".yaml", ".yml")
        platform = self.platform or (str(directory / preset) if is_file else preset.lower())
        overrides = _read_overrides(cells, SourceLocation(location))
        return Measurement(
            name, location, platform, overrides, workload, value, unit, preset.lower()
        )

    def _read_workload(self, name: str, cells: Mapping[str, str]) -> MeasuredWorkload:
        network = None
        if cells.get("network"):
            network = parse_network(cells["network"], self.path.parent)
        elif self.network:
            network = parse_network(self.network, Path())
        # Published tables name the layers of a MobileNet in this way.
        elif match := re.search(r"\bmbv([12])-(\d+)-", name):
            shape = f"net=MobileNetV{match[1]};input=3x{match[2]}x{match[2]}"
            network = parse_network(shape, Path())
        layer = cells.get("layer")
        if "shape" in cells:
            workload = parse_workload(
                cells["op"].lower(), cells["shape"], network, self.path.parent
            )
            is_in_network = network is not None or cells["op"].lower() == "network"
            return workload._replace(layer=layer) if layer and is_in_network else workload
        if network is None:
            raise ValueError("a layer needs its network; pass --network, or add a network column")
        return MeasuredWorkload(network, layer)


def _read_overrides(cells: Mapping[str, str], location: SourceLocation) -> dict[str, Any]:
    dtype, clock_mhz = cells.get("dtype", "").lower(), cells.get("clock_mhz")
    overrides = {
        "platform.cores": cells.get("cores"),
        "platform.clock": f"{clock_mhz} MHz" if clock_mhz else cells.get("clock"),
        "platform.launch": cells.get("launch", "").lower(),
        "platform.library": cells.get("library", "").lower(),
        "compression.sparsity": cells.get("sparsity"),
        "dtype": _DTYPE_ALIASES.get(dtype, dtype),
    }
    return {key: value for key, value in overrides.items() if value} | {
        key: parse_cli_value(text, location)
        for key, text in cells.items()
        if text and columns.is_scenario_key(key)
    }
