"""A platform's kernel library, and the measurements that its costs were fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelLibrary:
    name: str
    description: str


@dataclass(frozen=True)
class ValidationRecord:
    source: str
    """What was measured, as in "6 published timings of SGEMM"."""
    median_error: float | None
    p90_error: float | None
    """Both are of rows that were left out of the fit. None if there were too few rows."""
    presets: tuple[str, ...]
    """The chips that were measured. Empty for the user's own."""
    cores: tuple[int, ...]
    precisions: tuple[str, ...]
    has_sparse_rows: bool
    gaps: tuple[str, ...]
    """What no measurement covers, whatever the run."""
    mapping: Mapping[str, object]
    """The mapping options of the measured runs that differ from the defaults."""
    changed_keys: tuple[str, ...]
    """The platform's keys that differ from those of the measured platform."""
