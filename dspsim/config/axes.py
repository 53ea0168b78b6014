"""Expand the lists and ranges of a scenario's ``sweep`` into a grid."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dspsim import units
from dspsim.config.document import LocatedMapping, SourceLocation
from dspsim.config.keys import Override
from dspsim.config.loading import Scenario, ScenarioTemplate
from dspsim.errors import InputError, format_choices

MAX_POINTS = 100_000
MAX_AXIS_VALUES = 10_000
MAX_SAMPLED_GRID = 10**18

_RANGE_KEYS = ("from", "to", "step", "times")
_EXAMPLE = "[1, 2, 4], {from: 1, to: 8, step: 1} or {from: 32 KiB, to: 1 MiB, times: 2}"


@dataclass(frozen=True)
class Grid:
    axes: Sequence[Sequence[Override]]
    """For each swept key, the override of each of its values."""
    indices: Sequence[int]
    """The row-major indices of the points to evaluate."""

    def get_coordinates(self, index: int) -> list[int]:
        coordinates = []
        for axis in reversed(self.axes):
            index, coordinate = divmod(index, len(axis))
            coordinates.append(coordinate)
        return coordinates[::-1]

    def get_overrides(self, index: int) -> list[Override]:
        return [
            axis[coordinate] for axis, coordinate in zip(self.axes, self.get_coordinates(index))
        ]

    def find_valid_overrides(
        self, template: ScenarioTemplate, override: Override
    ) -> list[Override]:
        """Return a valid combination that contains ``override``.

        Its validity may depend on another axis, as that of `platform.launch` depends on `platform`.
        """
        other_axes = [axis for axis in self.axes if axis[0].key != override.key]
        candidates = [[], [axis[0] for axis in other_axes], [axis[-1] for axis in other_axes]]
        errors = []
        for context in itertools.chain(
            candidates, ([other] for axis in other_axes for other in axis)
        ):
            try:
                template.build_settings([*context, override])
            except InputError as error:
                errors.append(error)
            else:
                return [*context, override]
        raise errors[0]


def build_grid(scenario: Scenario) -> Grid:
    """Build the scenario's grid. An override of a swept key fixes that axis at one value."""
    fixed = {override.key: override for override in scenario.template.overrides}
    axes = [
        [fixed[key]]
        if key in fixed
        else [Override(key, v, location) for v in _expand_axis(key, spec, location)]
        for key, spec, location in _iterate_axes(scenario.sweep, "")
    ]
    if not axes:
        raise InputError(
            f"{scenario.source}: there is nothing to sweep; add lines such as `sweep: "
            "{platform.cores: [1, 2, 4, 8]}`, or the option --axis platform.cores=1,2,4,8"
        )
    total = math.prod(map(len, axes))
    count = min(total, scenario.sample or total)
    if count > MAX_POINTS or total > MAX_SAMPLED_GRID:
        raise InputError(
            f"{scenario.sweep.location}: sweep: {total:,} points are over the limit of "
            f"{MAX_POINTS:,} (from a grid of 10^18); shorten an axis, or add `sample: 1000`"
        )
    if count == total:
        return Grid(axes, range(total))
    return Grid(axes, sorted(random.Random(scenario.runs[0].seed).sample(range(total), count)))


def _iterate_axes(
    mapping: LocatedMapping, prefix: str
) -> Iterator[tuple[str, Any, SourceLocation]]:
    for key, spec in mapping.items():
        if isinstance(spec, LocatedMapping) and spec and not spec.keys() & set(_RANGE_KEYS):
            yield from _iterate_axes(spec, f"{prefix}{key}.")
        elif spec is not None:
            yield prefix + key, spec, mapping.locations[key]


def _expand_axis(key: str, spec: Any, location: SourceLocation) -> list[Any]:
    try:
        if not spec or not isinstance(spec, list | LocatedMapping):
            raise ValueError(f"should be a list or a range, such as {_EXAMPLE}")
        iterator = spec if isinstance(spec, list) else _iterate_range(spec)
        values = list(itertools.islice(iterator, MAX_AXIS_VALUES + 1))
        if len(values) > MAX_AXIS_VALUES:
            raise ValueError(f"has over {MAX_AXIS_VALUES:,} values, the limit; use a larger step")
    except ValueError as error:
        raise InputError(f"{location}: sweep: {key}: {error}") from None
    return values


def _iterate_range(spec: LocatedMapping) -> Iterator[Any]:
    for key in spec.keys() - set(_RANGE_KEYS):
        raise ValueError(f"unknown key '{key}'; {format_choices(key, _RANGE_KEYS)}")
    if not {"from", "to"} <= spec.keys() or len(spec) != 3:
        raise ValueError(f"a range has from, to, and either step or times, as in {_EXAMPLE}")
    unit = units.find_unit(spec["from"]) or units.find_unit(spec["to"]) or units.NUMBER
    first, last = unit.parse_value(spec["from"]), unit.parse_value(spec["to"])
    step = unit.parse_value(spec.get("step", 0))
    times = units.NUMBER.parse_value(spec.get("times", 1))
    if last < first or first * times + step <= first:
        raise ValueError(
            f"cannot increase from {spec['from']} to {spec['to']}; write it as {_EXAMPLE}"
        )
    for count in itertools.count():
        value = float(f"{first * times**count + step * count:.12g}")  # so that 3 x 0.1 is 0.3
        if value > last * (1 + 1e-11):
            return
        yield (
            units.simplify_number(value)
            if unit is units.NUMBER
            else unit.format_value(value, digits=15)
        )
