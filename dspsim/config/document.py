"""The plain values of a scenario, with the source location of each key."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dspsim.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Keys and values, counted after aliases are expanded. Parsing that many takes about a second."""


@dataclass(frozen=True)
class SourceLocation:
    """The file and line, or the command-line option, that defines a key."""

    source: str
    directory: Path = Path()
    """The base directory of relative paths in the value."""
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source


class LocatedMapping(dict[str, Any]):
    """A mapping with its own location and that of each key. Immutable once shared."""

    def __init__(self, location: SourceLocation) -> None:
        self.location = location
        self.locations: dict[str, SourceLocation] = {}
        self.is_expanded = False
        """Whether it is known to hold no dotted key, at any depth."""

    def set_item(self, key: str, value: Any, location: SourceLocation) -> LocatedMapping:
        self[key], self.locations[key] = value, location
        return self

    def copy(self) -> LocatedMapping:
        duplicate = LocatedMapping(self.location)
        duplicate.update(self)
        duplicate.locations.update(self.locations)
        return duplicate


def locate_key(root: LocatedMapping, path: Iterable[str | int]) -> SourceLocation:
    """Return the location of the longest prefix of ``path`` that exists in ``root``."""
    location, value = root.location, root
    for key in path:
        if isinstance(value, LocatedMapping) and key in value:
            location, value = value.locations[str(key)], value[str(key)]
        elif isinstance(value, list) and isinstance(key, int):
            value = value[key]
        elif isinstance(value, LocatedMapping) and value.location.source != location.source:
            return value.location  # the key is missing from a file that this one names
    return location


def iterate_leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, SourceLocation]]:
    """Yield the dotted key and the location of each non-mapping item below ``value``."""
    for key, item in value.items() if isinstance(value, LocatedMapping) else ():
        if isinstance(item, LocatedMapping):
            yield from iterate_leaves(item, f"{prefix}{key}.")
        else:
            yield prefix + key, value.locations[key]


def attach_location(value: Any, location: SourceLocation, depth: int = 0) -> Any:
    """Convert a Python ``value`` to the types of parsed YAML, located at ``location``."""
    if depth > MAX_DEPTH:
        raise InputError(f"{location}: nested more than {MAX_DEPTH} deep; flatten it")
    if isinstance(value, LocatedMapping):
        return value
    if isinstance(value, Mapping):
        mapping = LocatedMapping(location)
        for key, item in value.items():
            mapping.set_item(str(key), attach_location(item, location, depth + 1), location)
        return mapping
    if isinstance(value, list | tuple | range):
        if value[MAX_VALUES:]:
            raise InputError(f"{location}: a list has more than {MAX_VALUES:,} values; use fewer")
        return [attach_location(item, location, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
