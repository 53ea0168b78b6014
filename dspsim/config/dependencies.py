"""The files that a scenario reads."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from dspsim.config import bundled
from dspsim.config.document import iterate_leaves
from dspsim.config.loading import MAPPING_SOURCE, Scenario
from dspsim.ir.platform import Platform
from dspsim.provenance import Provenance, resolve_path


def iterate_paths(value: object) -> Iterator[Path]:
    """Yield every path in ``value``, a tree of dataclasses, mappings and tuples."""
    if isinstance(value, Path):
        yield value
    elif is_dataclass(value) and not isinstance(value, Platform):
        for field in fields(value):
            yield from iterate_paths(getattr(value, field.name))
    elif isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iterate_paths(item)


def replace_paths(value: Any, replacements: Mapping[Path, Path]) -> Any:
    """Return ``value`` with each path that ``iterate_paths`` yields replaced."""
    if isinstance(value, Path):
        return replacements[value]
    if not any(iterate_paths(value)):
        return value
    if isinstance(value, Mapping):
        return {key: replace_paths(item, replacements) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(replace_paths(item, replacements) for item in value)
    items = {field.name: getattr(value, field.name) for field in fields(value)}
    return replace(value, **replace_paths(items, replacements))


def build_provenance(subcommand: str, scenario: Scenario, inputs: object = None) -> Provenance:
    """Describe ``subcommand`` on ``scenario``. Each path in ``inputs`` counts as a read."""
    leaves = iterate_leaves(scenario.template.table)
    paths = set(map(Path, {location.source for _, location in leaves if location.line}))
    paths.update(iterate_paths(scenario.runs))
    input_values = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    paths.update(
        Path(input_value)
        for input_value in input_values
        if isinstance(input_value, str | os.PathLike)
    )
    # A swept path is relative to the file that holds its axis.
    for key, location in iterate_leaves(scenario.sweep):
        if isinstance(values := scenario.sweep.get(key), list):
            candidates = (location.directory / value for value in values if isinstance(value, str))
            paths.update(filter(os.path.exists, candidates))
    source: Path | str = scenario.source
    if source == MAPPING_SOURCE:
        document = repr(scenario.template.document_mapping).encode()
        source = hashlib.sha256(document).hexdigest()
    elif source not in bundled.list_scenarios() and bundled.is_file(resolve_path(source)):
        source = resolve_path(source)
        paths.add(source)
    return Provenance(subcommand, source, frozenset(map(resolve_path, paths)))
