"""Resolve a platform from a preset or a file, its bases and its kernel library."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dspsim.config import bundled
from dspsim.config.document import LocatedMapping, SourceLocation
from dspsim.config.fields import Section, validate_section
from dspsim.config.hardware import PlatformSection
from dspsim.config.keys import apply_overrides, parse_overrides
from dspsim.config.libraries import apply_library, get_libraries
from dspsim.config.yaml_parser import read_yaml
from dspsim.errors import InputError, format_choices
from dspsim.ir.platform import Platform

DEFAULT_PRESET = "c6678"
MAX_BASES = 8

_METADATA_KEYS = ("base", "name", "origin", "library", "libraries", "validation")
_REQUIRED_KEYS = {
    "cores": "4",
    "clock": "800 MHz",
    "arithmetic": "{int8: 64}",
    "local.size": "256 KiB",
    "shared.size": "2 MiB",
    "ddr.size": "1 GiB",
    "ddr.bandwidth": "6.4 GB/s",
    "dma.engines": "4",
    "dma.bandwidth": "16 B/cycle",
    "staging.engines": "1",
    "staging.bandwidth": "16 B/cycle",
}
"""Each with an example value."""


def resolve_platform(
    value: Any, location: SourceLocation, precision: object = None
) -> LocatedMapping:
    """Return a scenario's ``platform`` with the keys of its bases and its library filled in."""
    table = value if isinstance(value, LocatedMapping) else LocatedMapping(location)
    if not table.get("base"):
        base = DEFAULT_PRESET if table is value else value or DEFAULT_PRESET
        table = table.copy().set_item("base", base, location)
    resolved = apply_library(_merge_with_base(table, 0), precision)
    _check_required_keys(resolved)
    return resolved


def _merge_with_base(table: LocatedMapping, depth: int) -> LocatedMapping:
    base = LocatedMapping(table.location)
    if table.get("base") is not None:
        location = table.locations["base"]
        if depth > MAX_BASES:
            raise InputError(
                f"{location}: base: the chain exceeds {MAX_BASES} files; check for a loop"
            )
        base = _load_base(str(table["base"]), location, depth + 1)
    merged = _merge_tables(base, table)
    if not depth or "name" not in merged:
        merged.location = base.location
    return merged


def _merge_tables(base: LocatedMapping, table: LocatedMapping) -> LocatedMapping:
    """Apply ``table`` to ``base``. A new DRAM configuration replaces an inherited bandwidth."""
    merged = apply_overrides(base, parse_overrides(table), ("platform",))
    old, new = base.get("ddr"), merged.get("ddr")
    if isinstance(old, LocatedMapping) and isinstance(new, LocatedMapping):
        is_changed = any(old.get(key) != new.get(key) for key in ("part", "bus_bits", "channels"))
        is_inherited = old.get("bandwidth") == new.get("bandwidth")
        if is_changed and is_inherited and new.get("part") not in (None, "none"):
            ddr = new.copy()
            ddr.pop("bandwidth", None)
            merged.set_item("ddr", ddr, merged.locations["ddr"])
    return merged


def _load_base(name: str, location: SourceLocation, depth: int) -> LocatedMapping:
    if name in bundled.list_presets(parts=True):
        return _load_preset(name)
    path = location.directory / Path(name).expanduser()
    if not bundled.is_file(path):
        remedy = format_choices(name, bundled.list_presets())
        raise InputError(f"{location}: platform: '{name}' is neither a preset nor a file; {remedy}")
    table = read_yaml(path)
    if "name" not in table:
        table = table.copy().set_item("name", path.stem, table.location)
    if table.get("base") is None and str(table.get("origin")) in bundled.list_presets():
        return _merge_tables(_load_origin_defaults(table), table)
    return _merge_with_base(table, depth)


def _load_origin_defaults(table: LocatedMapping) -> LocatedMapping:
    """The defaults of a stored copy of a preset, which has only the types that it lists."""
    defaults = _load_preset(table["origin"]).copy()
    defaults.location = table.location
    if "arithmetic" in table:
        defaults.pop("arithmetic")
        # A copy from before libraries existed lists the kernels of its preset's only library.
        if "libraries" not in table and defaults.get("library") == "auto":
            defaults.set_item("library", next(iter(get_libraries(defaults))), table.location)
    return defaults


@cache
def _load_preset(name: str) -> LocatedMapping:
    return _merge_with_base(read_yaml(bundled.list_presets(parts=True)[name]), 1)


def _check_required_keys(table: LocatedMapping) -> None:
    def is_missing(key: str) -> bool:
        section, _, name = key.rpartition(".")
        parent = (table.get(section) or {}) if section else table
        if not isinstance(parent, dict) or (key == "ddr.bandwidth" and parent.get("part")):
            return False
        return parent.get(name) is None

    missing = [f"{key}: {example}" for key, example in _REQUIRED_KEYS.items() if is_missing(key)]
    # The schema reports the other cases, with a line number: one key, a null and a misspelt key.
    is_known = table.keys() <= PlatformSection.model_fields.keys()
    if len(missing) > 1 and is_known and table.location.directory != bundled.PRESETS:
        lines = "".join(f"\n  {line}" for line in missing)
        raise InputError(
            f"{table.location.source}: the platform lacks {len(missing)} keys; name a preset in "
            f"`base`, or add these with your chip's values:{lines}"
        )


def _flatten_keys(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if not isinstance(value, Section | dict):
        yield key, value
        return
    for name, item in (value if isinstance(value, dict) else vars(value)).items():
        if key or name not in _METADATA_KEYS:
            yield from _flatten_keys(item, f"{key}.{name}" if key else name)


def _list_changed_keys(section: PlatformSection, baseline: PlatformSection) -> tuple[str, ...]:
    names = [name for name, value in vars(section).items() if value != getattr(baseline, name)]
    actual, expected = (
        dict(_flatten_keys({name: getattr(each, name) for name in names}))
        for each in (section, baseline)
    )
    return tuple(sorted(key for key in actual | expected if actual.get(key) != expected.get(key)))


def _build_baseline(table: LocatedMapping, library: str) -> PlatformSection:
    if library in get_libraries(table):
        table = table.copy().set_item("library", library, table.location)
    return validate_section(PlatformSection, apply_library(table, None))


@cache
def _build_preset_baseline(name: str, library: str) -> PlatformSection:
    return _build_baseline(_load_preset(name), library)


def build_platform(section: PlatformSection, table: Mapping[str, Any]) -> Platform:
    """Build ``section``, which was read from ``table``, and record what the user changed."""
    platform, baseline = section.build_parameters(), section
    if section.origin in bundled.list_presets():
        baseline = _build_preset_baseline(section.origin, section.library)
        changed_keys = _list_changed_keys(section, baseline)
        platform = replace(platform, preset=section.origin, changed=changed_keys)
    if section.validation is None:
        return platform
    # The measurements of a calibrated platform hold for the file that cites them.
    source = table["validation"].locations["source"].source
    is_calibrated = not section.validation.presets and bundled.is_file(Path(source))
    if is_calibrated and "network" not in read_yaml(Path(source)):
        baseline = _build_baseline(_load_base(source, SourceLocation(source), 1), section.library)
    changed_keys = _list_changed_keys(section, baseline)
    return replace(
        platform, validation=section.validation.build_validation(baseline.mapping, changed_keys)
    )
