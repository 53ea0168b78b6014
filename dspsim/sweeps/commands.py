"""Build the `dspsim run` command that reproduces one point of a sweep."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dspsim.config import bundled
from dspsim.config.document import LocatedMapping
from dspsim.config.keys import Override, parse_overrides
from dspsim.config.loading import MAPPING_SOURCE, Scenario
from dspsim.config.yaml_parser import format_cli_value
from dspsim.sweeps.points import strip_task_prefix

_PATH_KEYS = (
    "network",
    "network.name",
    "input",
    "platform",
    "platform.base",
    "quantization.calibration",
)


@dataclass(frozen=True)
class RunCommand:
    source: str
    overrides: Mapping[str, Any]
    input: str | None

    def format_command(self, point: Mapping[str, Any]) -> str:
        fixed_overrides = {key: value for key, value in self.overrides.items() if key not in point}
        arguments = ["dspsim", "run", f"./{self.source}" if self.source[0] == "-" else self.source]
        for key, value in {**fixed_overrides, **point}.items():
            arguments += ["--set", f"{key}={format_cli_value(value)}"]
        return shlex.join(arguments + (["--input", self.input] if self.input else []))


def build_run_command(scenario: Scenario, input_path: Path | None, has_streams: bool) -> RunCommand:
    """A stream's schedule depends on the goal's deadline, so its command keeps that."""
    source, template = scenario.source, scenario.template
    inlined = []
    if source == MAPPING_SOURCE:  # it has no file, so the command sets each of its keys
        source, inlined = "scenario", parse_overrides(template.document_mapping)
    overrides = {
        override.key: rebase_value(override)
        for override in (*inlined, *template.overrides)
        if override.key.partition(".")[0] not in ("sweep", "sample", "goal")
    }
    if inlined and scenario.runs[0].tasks:
        overrides["network"] = None  # the placeholder source names one
    if has_streams and (deadline := (template.table.get("goal") or {}).get("deadline")):
        overrides["goal.deadline"] = deadline
    if len(scenario.runs) > 1:
        overrides["compare"] = None
    return RunCommand(source, overrides, str(input_path) if input_path else None)


def rebase_value(override: Override) -> Any:
    """Return the value of ``override``, with paths relative to the working directory."""
    key, value, location = override
    if isinstance(value, LocatedMapping):
        return {k: rebase_value(Override(f"{key}.{k}", v, location)) for k, v in value.items()}
    key = strip_task_prefix(key)
    if key in _PATH_KEYS and isinstance(value, str) and value not in bundled.list_presets():
        path = location.directory / value
        return str(path) if key == "input" or os.path.exists(path) else value  # noqa: PTH110
    return value
