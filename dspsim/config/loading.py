"""Load a scenario from a file or a name, and build the settings of each run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dspsim.config import platforms
from dspsim.config.document import (
    LocatedMapping,
    SourceLocation,
    attach_location,
    locate_key,
)
from dspsim.config.fields import validate_section
from dspsim.config.goal import Goal
from dspsim.config.keys import Override, apply_overrides, parse_overrides
from dspsim.config.run_settings import build_run_settings
from dspsim.config.schema import ScenarioSection
from dspsim.config.sources import Source, read_source
from dspsim.config.stated_figures import ReferenceResolver
from dspsim.config.streams import list_task_overrides
from dspsim.errors import InputError, format_choices
from dspsim.ir.platform import Platform, Precision
from dspsim.settings import (
    Settings,
    StreamOptions,
)

type ScenarioSource = Source | Mapping[str, Any] | Scenario

MAPPING_SOURCE = "<scenario>"
"""The ``source`` of a scenario that was given as a Python mapping."""

_SCENARIO_LEVEL_KEYS = ("name", "compare", "baseline", "sweep", "sample", "goal")


@dataclass(frozen=True)
class ScenarioTemplate:
    """A parsed scenario and the user's overrides, to which more overrides can be added."""

    document_mapping: LocatedMapping
    overrides: tuple[Override, ...]

    @cached_property
    def _reference_resolver(self) -> ReferenceResolver:
        return ReferenceResolver(self.document_mapping)

    @cached_property
    def table(self) -> LocatedMapping:
        """The scenario as written, with the overrides and its platform's keys."""
        return self.build_table()

    def build_table(
        self, extra_overrides: Sequence[Override] = (), model_precision: Precision | None = None
    ) -> LocatedMapping:
        for override in extra_overrides:
            if override.key.partition(".")[0] in _SCENARIO_LEVEL_KEYS:
                raise InputError(
                    f"{override.location}: {override.key}: cannot differ by run; remove it"
                )
        table = apply_overrides(self.document_mapping, (*self.overrides, *extra_overrides))
        location = locate_key(table, ["platform"])
        precision = table.get("dtype") or model_precision
        hardware = platforms.resolve_platform(table.get("platform"), location, precision)
        table.set_item("platform", hardware, location)
        if hardware.get("mapping"):
            scenario_overrides = [
                override
                for override in parse_overrides(table)
                if override.key == "mapping" and override.value
            ]
            defaults = Override("mapping", hardware["mapping"], hardware.locations["mapping"])
            table.pop("mapping", None)
            table = apply_overrides(table, [defaults, *scenario_overrides])
        return table

    def build_settings(self, extra_overrides: Sequence[Override] = ()) -> Settings:
        table = self.build_table(extra_overrides)
        document = validate_section(ScenarioSection, table)
        return self.add_library_settings(document, table, extra_overrides)

    def add_library_settings(
        self, document: ScenarioSection, table: LocatedMapping, extra_overrides: Sequence[Override]
    ) -> Settings:
        """Build the settings, and those for each model type that has a library of its own."""
        if not document.network:
            return self._build_task_settings(document, table, extra_overrides)
        by_precision = {}
        for library in () if document.dtype else document.platform.libraries.values():
            for precision in library.default_for:
                other = self.build_table(extra_overrides, precision)
                by_precision[precision] = build_run_settings(
                    validate_section(ScenarioSection, other), other, self._reference_resolver
                )
        return replace(
            build_run_settings(document, table, self._reference_resolver), by_precision=by_precision
        )

    def _build_task_settings(
        self, document: ScenarioSection, table: LocatedMapping, extra_overrides: Sequence[Override]
    ) -> Settings:
        tasks, schedule = {}, document.stream.schedule if document.stream else "auto"
        for name, section in document.tasks.items():
            if section:
                overrides = list_task_overrides(table["tasks"][name], schedule)
                task = self.build_settings([*extra_overrides, *overrides])
                stream = replace(task.stream or StreamOptions(), core_count=section.cores)
                locations = {f"tasks.{name}": str(table["tasks"].locations[name])}
                tasks[name] = replace(
                    task,
                    name=name,
                    stream=stream,
                    key_locations={**task.key_locations, **locations},
                )
        network = next(iter(tasks.values())).network
        return replace(
            build_run_settings(document, table, self._reference_resolver, network), tasks=tasks
        )


@dataclass(frozen=True)
class Scenario:
    name: str
    runs: tuple[Settings, ...]
    """The scenario as written, then each of ``compare``."""
    baseline: str | None
    source: str
    """The file or name that it was loaded from."""
    sweep: LocatedMapping
    """Each axis as it was written."""
    sample: int | None
    goal: Goal
    template: ScenarioTemplate


def load_scenario(source: ScenarioSource, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Load a scenario file, a bundled scenario, a mapping, or a network by name or path."""
    if isinstance(source, Scenario):
        template = replace(
            source.template, overrides=source.template.overrides + _convert_overrides(overrides)
        )
        source = source.source
    else:
        if isinstance(source, Mapping):
            document_mapping = attach_location(
                {"name": "scenario", **source}, SourceLocation(MAPPING_SOURCE)
            )
            source = MAPPING_SOURCE
        else:
            document_mapping = read_source(source)
        template = ScenarioTemplate(
            apply_overrides(
                LocatedMapping(document_mapping.location), parse_overrides(document_mapping)
            ),
            _convert_overrides(overrides),
        )
    table = template.table
    document = validate_section(ScenarioSection, table)
    runs = [template.add_library_settings(document, table, ())]
    for name, entry in (table.get("compare") or {}).items():
        if name == document.name:
            location = locate_key(table, ["compare", name])
            raise InputError(f"{location}: compare: '{name}' is the scenario's own name; rename it")
        if entry is not None:
            runs.append(replace(template.build_settings(parse_overrides(entry)), name=name))
    sweep = table.get("sweep") or LocatedMapping(table.location)
    baseline = _resolve_baseline(document, table, [run.name for run in runs])
    return Scenario(
        document.name,
        tuple(runs),
        baseline,
        os.fspath(source),
        sweep,
        document.sample,
        document.goal.build_goal(),
        template,
    )


def load_platform(source: Source, overrides: Mapping[str, Any] | None = None) -> Platform:
    """Load a preset or a platform file. Override keys may omit the ``platform.`` prefix."""
    keys = {f"platform.{key.removeprefix('platform.')}": v for key, v in (overrides or {}).items()}
    return load_scenario("any", {"platform": source, **keys}).runs[0].platform


def _convert_overrides(overrides: Mapping[str, Any] | None) -> tuple[Override, ...]:
    if overrides is not None and not isinstance(overrides, Mapping):
        raise InputError('overrides: should be a mapping, such as {"platform.cores": 4}')
    return tuple(parse_overrides(attach_location(overrides or {}, SourceLocation("overrides"))))


def _resolve_baseline(
    document: ScenarioSection, table: LocatedMapping, names: Sequence[str]
) -> str | None:
    if document.baseline is None or document.baseline in names:
        return document.baseline
    entries = table.get("compare", {})
    if "compare" in table and (not entries or document.baseline in entries):
        return None  # its run was removed with a null
    remedy = format_choices(document.baseline, names)
    location = table.locations["baseline"]
    raise InputError(f"{location}: baseline: no run is named '{document.baseline}'; {remedy}")
