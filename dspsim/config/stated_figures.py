"""Pair each stated area, energy and power with the hardware that it was stated for.

A figure holds for the platform as written in the file that states it. When a later file, an
override or a sweep changes the hardware, the cost models scale the figure from there.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import get_args

from dspsim.config import bundled
from dspsim.config.document import LocatedMapping, SourceLocation, locate_key
from dspsim.config.fields import validate_section
from dspsim.config.hardware import PlatformSection
from dspsim.config.platforms import resolve_platform
from dspsim.config.power import AreaSection, PowerSection
from dspsim.errors import InputError
from dspsim.ir.platform import Precision
from dspsim.ir.power import HardwareResources, PowerParameters, StatedFigures

_FIGURE_KEYS = (
    *(f"area.{key}" for key in AreaSection.model_fields),
    *(f"power.{key}" for key in PowerSection.model_fields if key != "activity"),
    *(f"arithmetic.{precision}.mac_energy" for precision in get_args(Precision)),
    *(f"{memory}.byte_energy" for memory in ("local", "shared", "ddr")),
    "accelerator.mac_energy",
    "static_power",
)

type _Reference = tuple[LocatedMapping, HardwareResources]


class ReferenceResolver:
    """Resolve the platform as written in each file of one scenario, once."""

    def __init__(self, document: LocatedMapping) -> None:
        self._document = document
        self._references: dict[str, _Reference | None] = {}

    def add_stated_figures(
        self, parameters: PowerParameters, section: PlatformSection, table: LocatedMapping
    ) -> PowerParameters:
        """Add the figures of ``section``, which was read from ``table``, to ``parameters``."""
        groups: dict[HardwareResources, list[tuple[str, float]]] = {}
        for key, value in _iterate_figures(section):
            reference = self._find_reference(key, table) or (table, parameters.resources)
            groups.setdefault(self._locate_points(*reference), []).append((key, value))
        return replace(
            parameters,
            resources=self._locate_points(table, parameters.resources),
            stated=tuple(StatedFigures(each, tuple(values)) for each, values in groups.items()),
        )

    def _locate_points(
        self, table: LocatedMapping, resources: HardwareResources
    ) -> HardwareResources:
        """Record the process for which the operating points were stated."""
        reference = resources.operating_points and self._find_reference("operating_points", table)
        if not reference:
            return resources
        return resources._replace(operating_point_process_nm=reference[1].process_nm)

    def _find_reference(self, key: str, table: LocatedMapping) -> _Reference | None:
        """Return None if ``key`` was set by an override, and so describes ``table`` itself."""
        location = locate_key(table, key.split("."))
        if location.directory == bundled.PRESETS:
            origin = str(table.get("origin"))
            return _resolve_preset(origin) if origin in bundled.list_presets() else None
        if location.source not in self._references:
            self._references[location.source] = self._resolve_source(location)
        reference = self._references[location.source]
        # An entry of `compare` or `sweep` is in the scenario's file, but not in its platform.
        if reference and _get_value(reference[0], key) == _get_value(table, key):
            return reference if locate_key(reference[0], key.split(".")) == location else None
        return None

    def _resolve_source(self, location: SourceLocation) -> _Reference | None:
        try:
            if location.source == self._document.location.source:
                written = self._document.get("platform")
                return _resolve_reference(written, locate_key(self._document, ["platform"]))
            return (
                _resolve_reference(location.source, SourceLocation("")) if location.line else None
            )
        except InputError:  # the file is complete only with the keys that are applied to it
            return None


def _get_value(table: object, key: str) -> object:
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table


def _iterate_figures(section: PlatformSection) -> Iterator[tuple[str, float]]:
    for key in _FIGURE_KEYS:
        value: object = section
        for part in key.split("."):
            value = getattr(value, part, None)
        if isinstance(value, float):
            yield key, value


def _resolve_reference(value: object, location: SourceLocation) -> _Reference:
    table = resolve_platform(value, location)
    return table, validate_section(PlatformSection, table).build_parameters().power.resources


@cache
def _resolve_preset(name: str) -> _Reference:
    return _resolve_reference(name, SourceLocation(name))
