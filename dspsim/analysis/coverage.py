"""Describe which parts of a run the measurements of real chips cover."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dspsim.ir.library import ValidationRecord
from dspsim.ir.platform import Platform
from dspsim.passes.pipeline import LoweredModel
from dspsim.settings import MappingOptions, Settings

_MAX_LISTED_KEYS = 3
# Cores and types are reported as gaps, the launch is a choice among measured costs, and no time
# depends on the other keys.
_IGNORED_SUFFIXES = ("cores", "default_dtype", "launch", "energy", "static_power")
_IGNORED_PREFIXES = ("area.", "power.", "process", "operating_points")


def _describe_library(platform: Platform) -> str:
    """Name the kernel library and the error to expect of it, in one sentence."""
    library, record = platform.library, platform.validation
    subject = platform.name
    if library:
        subject = f"library {library.name}" + f" ({library.description})" * bool(
            library.description
        )
    if record is None:
        return f"none: {subject} is fitted to no measurement."
    text = (
        f"{subject[0].upper() + subject[1:] if library else subject} is fitted to {record.source}"
    )
    if record.median_error is None or record.p90_error is None:
        return f"{text}, too few to estimate its error."
    return (
        f"{text}; expect an error of {record.median_error:.0%} (median) to "
        f"{record.p90_error:.0%} (90th percentile)."
    )


def describe_coverage(platform: Platform, model: LoweredModel, is_swept: bool = False) -> str:
    """Add what no measurement covers. ``is_swept`` omits the core count, which a sweep varies."""
    text, record = _describe_library(platform), platform.validation
    if record and is_swept:
        record = replace(record, cores=())
    gaps = list(_iterate_gaps(record, platform, model)) if record else []
    return text + f" Not validated: {', '.join(gaps)}." * bool(gaps)


def describe_validation(settings: Settings, model: LoweredModel) -> str:
    text, record = describe_coverage(settings.platform, model), settings.platform.validation
    if record is None:
        return text
    changed_keys = [
        key
        for key in record.changed_keys
        if not key.endswith(_IGNORED_SUFFIXES) and not key.startswith(_IGNORED_PREFIXES)
    ]
    measured_options = vars(MappingOptions()) | dict(record.mapping)
    changed_keys += [
        f"mapping.{key}"
        for key, value in vars(settings.mapping).items()
        if value != measured_options[key]
    ]
    if changed_keys:
        keys = _format_keys(list(dict.fromkeys(changed_keys)))
        text += f" Parameters outside the validated configuration: {keys}."
    return text


def _iterate_gaps(
    record: ValidationRecord, platform: Platform, model: LoweredModel
) -> Iterator[str]:
    if record.presets and platform.preset not in record.presets:
        yield "this chip"
    yield from record.gaps
    if record.precisions and model.precision not in record.precisions:
        yield model.precision
    if record.cores and platform.cores not in record.cores:
        yield f"{platform.cores} cores" if platform.cores > 1 else "1 core"
    if platform.cache and record.presets:
        yield "cache mode"
    if not record.has_sparse_rows and any(nest.coded for nest in model.nest_graph.nests):
        yield "sparse and decoding costs"


def _format_keys(keys: Sequence[str]) -> str:
    if len(keys) > _MAX_LISTED_KEYS:
        keys = list(dict.fromkeys("".join(key.partition(".kernels")[:2]) for key in keys))
    omitted_count = len(keys) - _MAX_LISTED_KEYS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(keys[:_MAX_LISTED_KEYS]) + suffix
