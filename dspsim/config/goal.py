"""A sweep's goal: its deadline, its budgets and the objective to minimize."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from dspsim.config.document import SourceLocation, attach_location
from dspsim.config.fields import Area, Deadline, Section, Watts, validate_section
from dspsim.errors import InputError

Objective = Literal["area", "power", "energy"]


@dataclass(frozen=True)
class Goal:
    deadline_seconds: float | None = None
    max_area_mm2: float | None = None
    max_power_watts: float | None = None
    objective: Objective | None = None
    is_frame_rate: bool = False
    """The deadline is a rate that streams must sustain, and no limit on their latency."""
    has_stream_deadlines: bool = False
    """A stream or a task has a deadline of its own."""

    @property
    def has_deadline(self) -> bool:
        return bool(self.deadline_seconds) or self.has_stream_deadlines

    @property
    def has_limits(self) -> bool:
        return any((self.has_deadline, self.max_area_mm2, self.max_power_watts))

    def compute_budget_excess(self, area_mm2: float, power_watts: float) -> float:
        """Return the largest ratio of a figure to its budget. It is at most 1 if both are met."""
        pairs = ((area_mm2, self.max_area_mm2), (power_watts, self.max_power_watts))
        return max((figure / limit for figure, limit in pairs if limit), default=0.0)


class GoalSection(Section):
    deadline: Deadline | None = Field(default=None, description="Such as 33 ms or 30 fps.")
    max_area: Annotated[Area, Field(gt=0)] | None = None
    max_power: Annotated[Watts, Field(gt=0)] | None = None
    minimize: Objective | None = None

    def build_goal(self) -> Goal:
        return Goal(self.deadline, self.max_area, self.max_power, self.minimize)


def parse_goal_options(**options: object) -> Goal:
    """Parse the keys of a goal that were given as options. Errors name the command-line option."""
    try:
        return validate_section(
            GoalSection, attach_location(options, SourceLocation(""))
        ).build_goal()
    except InputError as error:
        key, _, cause = str(error).removeprefix(": ").partition(": ")
        raise InputError(f"--{key.replace('_', '-')}: {cause}") from None
