"""The state of a sweep in progress: its grid, its input files and the points that have finished."""

import hashlib
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dspsim import units
from dspsim.config.axes import build_grid
from dspsim.config.goal import Goal
from dspsim.config.keys import Override
from dspsim.config.loading import Scenario
from dspsim.config.yaml_parser import format_cli_value
from dspsim.errors import InputError
from dspsim.frontend import loading
from dspsim.settings import Settings, StreamOptions
from dspsim.sweeps.commands import rebase_value
from dspsim.sweeps.dispatch import Task
from dspsim.sweeps.evaluator import EvaluationOptions, Outcome
from dspsim.sweeps.files import FileBundle, bundle_files, compute_source_digest, list_input_paths
from dspsim.sweeps.journal import Journal
from dspsim.sweeps.points import Cell, Point, group_points, strip_task_prefix

_SLOWEST_FIRST = ("network", "input", "seed", "compression", "dtype")
"""The keys whose change makes a worker prepare the network again."""
_NAME_KEYS = ("network", "input", "platform", "base", "name", "launch", "library")


class Study:
    def __init__(
        self,
        scenario: Scenario,
        options: EvaluationOptions,
        input_path: Path | None,
        journal_directory: Path | None,
    ) -> None:
        """Validate every value of every axis, and then open the journal."""
        self._template, self._input_path = scenario.template, input_path
        self._grid = grid = build_grid(scenario)
        self._coordinates = list(map(grid.get_coordinates, grid.indices))
        self._fingerprint = _compute_fingerprint(options)
        self.axes = tuple(axis[0].key for axis in grid.axes)
        self.size = len(grid.indices)
        self.network_count = len(group_points(self.axes, self._coordinates, by_network=True))
        self.bundles: dict[Path, FileBundle] = {}
        self.points: dict[int, Point] = {}
        self.notes: set[str] = set()
        self.libraries: set[str] = set()
        self.reused_count = 0
        streams: set[StreamOptions] = set()
        for axis in grid.axes:
            for override in axis:
                settings = self._apply_overrides(
                    grid.find_valid_overrides(self._template, override)
                )
                for path in set(list_input_paths(settings)) - self.bundles.keys():
                    self.bundles[path] = bundle_files(path)
                if settings.tasks and (input_path or options.arrays):
                    name = next(iter(settings.tasks))
                    raise InputError(
                        f"each task has its own input; set tasks.{name}.input, for example"
                    )
                streams |= {each.stream for each in _list_workloads(settings) if each.stream}
                if override is axis[0] or strip_task_prefix(override.key).startswith("network"):
                    _validate_networks(settings)
        self.has_streams = bool(streams)
        self.goal = _add_stream_deadlines(scenario.goal, streams)
        self._journal = Journal(journal_directory)

    def _apply_overrides(self, overrides: Sequence[Override]) -> Settings:
        settings = self._template.build_settings(overrides)
        return replace(settings, input=self._input_path) if self._input_path else settings

    def build_settings(self, index: int) -> Settings:
        return self._apply_overrides(self._grid.get_overrides(self._grid.indices[index]))

    def list_point_indices(self) -> list[int]:
        """Return every point, ordered so that keys that force recompilation change least often."""
        slow_axes = [
            axis
            for prefix in _SLOWEST_FIRST
            for axis, key in enumerate(self.axes)
            if strip_task_prefix(key).startswith(prefix)
        ]
        return sorted(
            range(self.size), key=lambda index: [self._coordinates[index][a] for a in slow_axes]
        )

    def list_designs(self) -> list[tuple[int, ...]]:
        """Return the points of each design that has one for every network."""
        designs = group_points(self.axes, self._coordinates, by_network=False)
        return [design for design in designs if len(design) == self.network_count]

    def prepare_task(self, index: int) -> Task | None:
        """Return the point's task, or record the point if its outcome needs no worker."""
        try:
            settings = self.build_settings(index)
        except InputError as error:
            self._record_point(index, Outcome({}, str(error)), None)
            return None
        digests = [self.bundles[path].digest for path in list_input_paths(settings)]
        key = hashlib.sha256(repr((self._fingerprint, digests, settings)).encode()).hexdigest()
        if outcome := self._journal.get_outcome(key):
            self._record_point(index, outcome, settings)
            self.reused_count += 1
            return None
        return Task(index, key, settings)

    def complete_task(self, task: Task, outcome: Outcome) -> None:
        for path in list_input_paths(task.settings):
            self.bundles[path].verify_unchanged()
        if outcome.is_reproducible:
            self._journal.add_outcome(task.key, outcome)
        self._record_point(task.point_index, outcome, task.settings)

    def _record_point(self, index: int, outcome: Outcome, settings: Settings | None) -> None:
        overrides = self._grid.get_overrides(self._grid.indices[index])
        self.notes.update(outcome.notes)
        self.libraries.update(filter(None, [outcome.library]))
        self.points[index] = Point(
            tuple(map(rebase_value, overrides)),
            tuple(_convert_to_cell(override, settings) for override in overrides),
            {sys.intern(name): total for name, total in outcome.totals.items()},
            outcome.error,
        )


def _list_workloads(settings: Settings) -> list[Settings]:
    return list(settings.tasks.values()) or [settings]


def _add_stream_deadlines(goal: Goal, streams: set[StreamOptions]) -> Goal:
    """``streams`` already have the goal's deadline, where it is the shorter."""
    is_frame_rate = any(stream.min_frames_per_second for stream in streams)
    deadlines = {stream.max_latency_seconds for stream in streams}
    deadlines -= {None, None if is_frame_rate else goal.deadline_seconds}
    return replace(goal, is_frame_rate=is_frame_rate, has_stream_deadlines=bool(deadlines))


def _validate_networks(settings: Settings) -> None:
    """Load the networks whose weights are lazy, which is quick."""
    for each in _list_workloads(settings):
        if each.network.zoo or (each.network.layers and each.network.shapes):
            loading.load_network(each.network, each.seed)


def _compute_fingerprint(options: EvaluationOptions) -> str:
    """Hash all that determines a result, besides the point's own settings and files."""
    context = (compute_source_digest(), np.__version__, options.values, options.check)
    digest = hashlib.sha256(repr(context).encode())
    for name, array in (options.arrays or {}).items():
        digest.update(repr((name, array.shape, array.dtype)).encode() + array.tobytes())
    return digest.hexdigest()


def _convert_to_cell(override: Override, settings: Settings | None) -> Cell:
    """Convert a swept value for a table: a quantity becomes a number in base units."""
    key, value, _ = override
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return units.simplify_number(value) if math.isfinite(value) else "unlimited"
    if isinstance(value, list | dict):
        return format_cli_value(value)
    unit = units.find_unit(value) or units.NUMBER
    try:
        number = unit.parse_value(value)
    except ValueError:
        return str(value)
    if unit is units.PER_CYCLE and settings:
        return units.simplify_number(number * settings.platform.clock_hz)
    is_text = unit is units.PER_CYCLE or key.rpartition(".")[2] in _NAME_KEYS
    return str(value) if is_text else units.simplify_number(number)
