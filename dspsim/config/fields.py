"""Field types of the scenario schema, and the conversion of pydantic errors to InputError."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from dspsim import units
from dspsim.config import bundled
from dspsim.config.document import LocatedMapping, locate_key
from dspsim.errors import InputError, format_choices

MAX_SIZE_BYTES = 1 << 40

_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
_ERROR_MESSAGES = {
    "missing": "is missing; add it",
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "tuple_type": "should be a list",
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number",
    "float_type": "should be a number",
    "bool_parsing": "should be true or false",
    "string_type": "should be text",
    "string_unicode": "should be a name in UTF-8",
}


class FieldError(ValueError):
    """An invalid ``key`` of a section, possibly in combination with ``conflicting_keys``."""

    def __init__(self, key: str, message: str, *conflicting_keys: str) -> None:
        super().__init__(message)
        self.key, self.conflicting_keys = key, conflicting_keys


class Section(BaseModel):
    """A mapping with fixed keys. A null value is equivalent to an absent key."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        """Expand a short form of the section to its mapping."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        value = cls.expand_short_form(value)
        if not isinstance(value, dict):
            return value
        fields = cls.model_fields
        for key in value:
            if key not in fields and cls.model_config["extra"] == "forbid":
                nested_keys = [
                    candidate
                    for candidate in _iterate_dotted_keys(cls)
                    if candidate.endswith(f".{key}")
                ]
                remedy = (
                    f"did you mean '{nested_keys[0]}'?"
                    if nested_keys
                    else format_choices(key, fields)
                )
                raise FieldError(key, f"unknown key; {remedy}")
        return {key: item for key, item in value.items() if item is not None}


def _iterate_dotted_keys(section: type[Section]) -> Iterator[str]:
    """Yield the dotted keys of ``section`` and of its nested sections."""
    for name, field in section.model_fields.items():
        yield name
        for field_type in (field.annotation, *get_args(field.annotation)[:1]):
            if isinstance(field_type, type) and issubclass(field_type, Section):
                yield from (f"{name}.{key}" for key in _iterate_dotted_keys(field_type))


def validate_section[S: Section](section: type[S], mapping: LocatedMapping) -> S:
    """Validate ``mapping`` as ``section``; raise InputError at its first error."""
    try:
        return section.model_validate(mapping)
    except ValidationError as errors:
        error = errors.errors()[0]
    path, cause = [key for key in error["loc"] if key != "[key]"], error.get("ctx", {}).get("error")
    location = locate_key(mapping, path)
    if isinstance(cause, FieldError):
        # Prefer a location in the user's file to one in a bundled preset.
        locations = [
            locate_key(mapping, [*path, *key.split(".")])
            for key in (cause.key, *cause.conflicting_keys)
        ]
        location = min(locations, key=lambda candidate: candidate.directory == bundled.PRESETS)
        path.append(cause.key)
    elif cause is None:
        cause = _ERROR_MESSAGES.get(error["type"]) or re.sub(r"^\w+ should", "should", error["msg"])
        if error["type"] != "missing":
            cause += f", not {error['input']!r:.60}"
    raise InputError(f"{location}: {'.'.join(map(str, path))}: {cause}")


@dataclass(frozen=True)
class Rate:
    """A bandwidth, which scales with the clock only if it was given per cycle."""

    amount: float
    per_cycle: bool

    def get_bytes_per_cycle(self, clock_hz: float) -> float:
        return self.amount if self.per_cycle else self.amount / clock_hz


@dataclass(frozen=True)
class SizeOrFraction:
    """A size in bytes, or a fraction of a memory's size."""

    size_bytes: int = 0
    fraction: float = 0.0

    def compute_bytes(self, total_bytes: int) -> int:
        return self.size_bytes + round(self.fraction * total_bytes)


def parse_rate(value: object) -> Rate:
    if value in ("unlimited", math.inf):
        return Rate(math.inf, per_cycle=True)
    per_cycle = units.find_unit(value) is units.PER_CYCLE
    amount = (units.PER_CYCLE if per_cycle else units.RATE).parse_value(value)
    if amount < (1e-6 if per_cycle else 1e3):
        raise ValueError(
            f"{value!r} is below the minimum bandwidth; write it like {units.RATE.example}"
        )
    return Rate(amount, per_cycle)


def _parse_size(value: object) -> int:
    size = units.SIZE.parse_value(value)
    if size > MAX_SIZE_BYTES:
        raise ValueError(
            f"{value!r} is over the limit of {units.SIZE.format_value(MAX_SIZE_BYTES)}"
        )
    if size % 1 and not units.split_quantity(value)[1]:
        raise ValueError(f"{value!r} is not a whole number of bytes; add a unit, such as MiB or %")
    return round(size)


def _parse_size_or_fraction(value: object) -> SizeOrFraction:
    if units.find_unit(value) is units.FRACTION:
        return SizeOrFraction(fraction=units.FRACTION.parse_value(value))
    return SizeOrFraction(_parse_size(value))


def _parse_clock(value: object) -> float:
    clock_hz = units.CLOCK.parse_value(value)
    if not 1e4 <= clock_hz <= 1e12:
        raise ValueError(f"{value!r} is not from 10 kHz to 1 THz; write it like 750 MHz")
    return clock_hz


def _make_range_parser(unit: units.Unit, low: float, high: float) -> PlainValidator:
    def parse_quantity(value: object) -> float:
        number = unit.parse_value(value)
        if not low <= number <= high:
            raise ValueError(
                f"{value!r} is not from {unit.format_value(low)} to {unit.format_value(high)}; "
                f"write it like {unit.example}"
            )
        return number

    return PlainValidator(parse_quantity)


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _split_shape(value: object) -> object:
    return re.split(r"\s*[x,]\s*", value.strip()) if isinstance(value, str) else value


def add_short_form(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    """Return a hook that adds ``schema`` as an alternative to a key's JSON schema."""

    def extend_schema(key_schema: dict[str, Any]) -> None:
        long_form = {
            key: key_schema.pop(key)
            for key in list(key_schema)
            if key not in ("description", "default")
        }
        key_schema["anyOf"] = [long_form, schema]

    return extend_schema


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Number = Annotated[float, BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=1, le=1 << 31), BeforeValidator(_reject_boolean)]
Cycles = Annotated[float, Field(ge=0, le=1e12), BeforeValidator(_reject_boolean)]
Shape = Annotated[
    tuple[Count, ...], Field(min_length=1, max_length=8), BeforeValidator(_split_shape)
]
Fraction = Annotated[float, BeforeValidator(units.FRACTION.parse_value), _NUMBER_OR_TEXT]
Size = Annotated[int, PlainValidator(_parse_size), _NUMBER_OR_TEXT]
Reserve = Annotated[SizeOrFraction, PlainValidator(_parse_size_or_fraction), _NUMBER_OR_TEXT]
Bandwidth = Annotated[Rate, PlainValidator(parse_rate), _NUMBER_OR_TEXT]
Clock = Annotated[float, PlainValidator(_parse_clock), _NUMBER_OR_TEXT]
Seconds = Annotated[float, PlainValidator(units.TIME.parse_value), _NUMBER_OR_TEXT]
Joules = Annotated[float, PlainValidator(units.ENERGY.parse_value), _NUMBER_OR_TEXT]
Watts = Annotated[float, PlainValidator(units.POWER.parse_value), _NUMBER_OR_TEXT]
Area = Annotated[float, PlainValidator(units.AREA.parse_value), _NUMBER_OR_TEXT]
Volts = Annotated[float, _make_range_parser(units.VOLTAGE, 0.1, 5), _NUMBER_OR_TEXT]
Process = Annotated[float, _make_range_parser(units.PROCESS, 2, 180), _NUMBER_OR_TEXT]
Deadline = Annotated[float, PlainValidator(units.parse_deadline), _NUMBER_OR_TEXT]
