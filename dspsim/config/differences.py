"""The scenario keys whose values distinguish the runs of a scenario."""

from collections.abc import Iterator, Mapping
from typing import Any

from dspsim.config.document import LocatedMapping
from dspsim.config.fields import validate_section
from dspsim.config.keys import parse_overrides
from dspsim.config.loading import Scenario
from dspsim.config.schema import ScenarioSection
from dspsim.config.yaml_parser import format_cli_value


def list_differences(scenario: Scenario) -> dict[str, dict[str, str]]:
    """For each run, its value of every key that ``compare`` sets and on which the runs differ."""
    if len(scenario.runs) == 1:
        return {scenario.name: {}}
    template = scenario.template
    entries: Mapping[str, LocatedMapping] = template.build_table()["compare"]
    keys = dict.fromkeys(key for entry in entries.values() for key in _iterate_keys(entry or {}))
    values = {}
    for index, run in enumerate(scenario.runs):
        table = template.build_table(parse_overrides(entries[run.name]) if index else ())
        defaults = validate_section(ScenarioSection, table).model_dump(warnings=False)
        sources = ({"platform": run.platform.name}, table, defaults)
        values[run.name] = {key: _format_value(sources, key) for key in keys}
    differing = [key for key in keys if len({run[key] for run in values.values()}) > 1]
    return {name: {key: run[key] for key in differing} for name, run in values.items()}


def _iterate_keys(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield from _iterate_keys(value, f"{prefix}{key}.")
        else:
            yield "platform" if prefix + key == "platform.base" else prefix + key


def _format_value(sources: tuple[Mapping[str, Any], ...], key: str) -> str:
    """Format the value of the dotted ``key`` in the first of ``sources`` that has it."""
    value = next((value for source in sources for value in _find_values(source, key)), None)
    if isinstance(value, Mapping) and value.keys() == {"name"}:
        value = value["name"]
    return "none" if value is None else format_cli_value(value).replace('"', "")


def _find_values(mapping: Mapping[str, Any], key: str) -> Iterator[Any]:
    """A layer name in ``key`` may itself contain dots."""
    for name, value in mapping.items():
        if name == key:
            yield value
        elif isinstance(value, Mapping) and key.startswith(f"{name}."):
            yield from _find_values(value, key.removeprefix(f"{name}."))
