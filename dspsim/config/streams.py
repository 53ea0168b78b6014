"""The keys of a stream of frames, and those by which a task differs from its scenario."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema

from dspsim import units
from dspsim.config.document import LocatedMapping, locate_key
from dspsim.config.fields import Count, Deadline, Rate, Section, parse_rate
from dspsim.config.keys import Override, parse_overrides
from dspsim.errors import InputError
from dspsim.ir.platform import Platform
from dspsim.settings import Schedule, StreamOptions

MAX_TASK_COUNT = 16
_MIN_FRAME_RATE, _MAX_FRAME_RATE = 1e-3, 1e9
_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})


def _parse_frame_rate(value: object) -> float:
    rate = units.FRAME_RATE.parse_value(value)
    if not _MIN_FRAME_RATE <= rate <= _MAX_FRAME_RATE:
        raise ValueError(
            f"{value!r} is not from {_MIN_FRAME_RATE:g} to {_MAX_FRAME_RATE:,.0f} fps; "
            f"write it like {units.FRAME_RATE.example}"
        )
    return rate


def _parse_background_rate(value: object) -> Rate:
    is_zero = units.split_quantity(value)[0] == 0
    return Rate(0.0, per_cycle=False) if is_zero else parse_rate(value)


class TimingSection(Section):
    schedule: Schedule = Field(default="auto", description="How frames share the cores.")
    rate: Annotated[float, PlainValidator(_parse_frame_rate), _NUMBER_OR_TEXT] | None = Field(
        default=None, description="Arrivals, such as 30 fps. By default, back to back."
    )
    deadline: Deadline | None = Field(
        default=None, description="For each frame. By default, one period."
    )


class StreamSection(TimingSection):
    background_ddr: (
        Annotated[Rate, PlainValidator(_parse_background_rate), _NUMBER_OR_TEXT] | None
    ) = Field(default=None, description="Camera, display and host traffic.")

    def build_options(self, platform: Platform, table: LocatedMapping) -> StreamOptions:
        """``table`` is the scenario, for the locations of errors."""
        background = self.background_ddr
        bytes_per_cycle = background.get_bytes_per_cycle(platform.clock_hz) if background else 0.0
        if bytes_per_cycle and not platform.ddr.size_bytes:
            raise InputError(
                f"{locate_key(table, ['stream', 'background_ddr'])}: stream.background_ddr: "
                "platform.ddr.size is 0, so there is no DDR to share; remove one of the two"
            )
        if bytes_per_cycle >= platform.ddr.bytes_per_cycle:
            requested, available = (
                units.RATE.format_value(each * platform.clock_hz)
                for each in (bytes_per_cycle, platform.ddr.bytes_per_cycle)
            )
            raise InputError(
                f"{locate_key(table, ['stream', 'background_ddr'])}: stream.background_ddr: "
                f"{requested} is not below the {available} that DDR sustains; lower it, or "
                "raise platform.ddr.bandwidth"
            )
        stream = StreamOptions(self.schedule, self.rate, self.deadline, bytes_per_cycle)
        return apply_deadline(stream, (table.get("goal") or {}).get("deadline"))


def apply_deadline(stream: StreamOptions, deadline: object) -> StreamOptions:
    """Add a goal's ``deadline`` as written: a time limits the latency, and a rate is a floor."""
    if deadline is None:
        return stream
    seconds, symbol = units.parse_deadline(deadline), units.split_quantity(deadline)[1]
    if symbol and units.FRAME_RATE.get_scale(symbol):
        return replace(stream, min_frames_per_second=1 / seconds)
    return replace(stream, deadline_seconds=min(seconds, stream.deadline_seconds or seconds))


class TaskTimingSection(TimingSection):
    cores: Count | None = Field(default=None, description="By default, the mapper divides them.")


def list_task_overrides(task: LocatedMapping, schedule: Schedule) -> list[Override]:
    """Return the overrides that turn a scenario with tasks into the stream of one of them.

    ``schedule`` is the scenario's default.
    """
    overrides = [Override("tasks", None, task.location)]
    overrides.append(Override("stream.schedule", schedule, task.location))
    for key, value, location in parse_overrides(task):
        if value is not None and key != "cores":
            is_timing = key in TimingSection.model_fields
            overrides.append(Override(f"stream.{key}" if is_timing else key, value, location))
    return overrides
