"""Kernel libraries: named sets of defaults for a platform's keys.

A library gives the costs and the mapping of one software stack. Platform keys take precedence.
"""

from collections.abc import Mapping
from typing import Annotated

from pydantic import ConfigDict, Field

from dspsim.config.document import LocatedMapping
from dspsim.config.fields import Count, Fraction, Section
from dspsim.config.keys import apply_overrides, parse_overrides
from dspsim.errors import InputError, format_choices
from dspsim.ir.library import ValidationRecord
from dspsim.ir.platform import Precision

_METADATA_KEYS = ("description", "default_for")


class LibrarySection(Section):
    """Other keys are a platform's."""

    model_config = ConfigDict(extra="allow")

    description: str = ""
    default_for: tuple[Precision, ...] = Field(
        default=(), description="The types for which `library: auto` selects it."
    )


class ValidationSection(Section):
    source: str = Field(description="What was measured.")
    median_error: Annotated[Fraction, Field(ge=0)] | None = None
    p90_error: Annotated[Fraction, Field(ge=0)] | None = None
    presets: tuple[str, ...] = ()
    cores: tuple[Count, ...] = ()
    dtypes: tuple[Precision, ...] = ()
    sparse: bool = False
    gaps: tuple[str, ...] = ()

    def build_validation(
        self, mapping: Mapping[str, object], changed_keys: tuple[str, ...]
    ) -> ValidationRecord:
        return ValidationRecord(
            self.source,
            self.median_error,
            self.p90_error,
            self.presets,
            self.cores,
            self.dtypes,
            self.sparse,
            self.gaps,
            mapping,
            changed_keys,
        )


def get_libraries(table: LocatedMapping) -> dict[str, LocatedMapping]:
    """Malformed entries are left for the schema to refuse."""
    return _get_sections(table.get("libraries"))


def _get_sections(value: object) -> dict[str, LocatedMapping]:
    items = value.items() if isinstance(value, LocatedMapping) else ()
    return {name: item for name, item in items if isinstance(item, LocatedMapping)}


def apply_library(table: LocatedMapping, precision: object) -> LocatedMapping:
    """Return ``table`` over the library that it selects for ``precision``, named in `library`."""
    libraries, name = get_libraries(table), str(table.get("library") or "auto")
    location = table.locations.get("library", table.location)
    if name != "auto" and name not in libraries:
        raise InputError(
            f"{location}: platform.library: {table.get('name')} has no library '{name}'; "
            f"{format_choices(name, ['auto', *libraries])}"
        )
    if not libraries:
        return table
    first_name = next(iter(libraries))
    if name == "auto":
        matches = (
            name
            for name, library in libraries.items()
            if isinstance(library.get("default_for"), list) and precision in library["default_for"]
        )
        name = next(matches, first_name)
    defaults = libraries[name].copy()
    for key in (*_METADATA_KEYS, *(["validation"] if "validation" in table else [])):
        defaults.pop(key, None)

    # A type for which this library has no kernels takes those of the first library.
    kernels = _get_sections(libraries[first_name].get("arithmetic"))
    kernels |= _get_sections(defaults.pop("arithmetic", None))
    if isinstance(peaks := table.get("arithmetic"), LocatedMapping):
        arithmetic = LocatedMapping(peaks.location)
        for key in kernels.keys() & peaks.keys():
            arithmetic.set_item(key, kernels[key], peaks.locations[key])
        defaults.set_item("arithmetic", arithmetic, table.locations["arithmetic"])

    defaults.location = table.location
    merged = apply_overrides(defaults, parse_overrides(table), ("platform",))
    return merged.set_item("library", name, location)
