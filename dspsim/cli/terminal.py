"""Messages and progress, on standard error."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from dspsim.errors import escape_control_characters

ProgressCallback = Callable[[str, float], None]

_LOG_INTERVAL_SECONDS = 10
_MIN_GAIN, _MIN_LONG_RUN_GAIN = 0.05, 0.005
"""The fraction of the work over which a rate is measured, before and after _LONG_RUN_SECONDS."""
_LONG_RUN_SECONDS = 60


def print_message(message: str) -> None:
    print(*map(escape_control_characters, message.split("\n")), sep="\n", file=sys.stderr)


class RemainingTimeEstimator:
    """Extrapolate the rate of progress since its first increase, which excludes start-up time."""

    def __init__(self) -> None:
        self._fraction = math.inf
        self._origin: tuple[float, float] | None = None

    def estimate_seconds(self, now: float, fraction: float) -> float | None:
        """Record ``fraction`` at time ``now``. Return None while the rate is unreliable."""
        if fraction < self._fraction:  # the first report, or a new phase
            self._origin = None
        elif fraction > self._fraction and not self._origin:
            self._origin = (now, fraction)
        self._fraction = fraction
        if not self._origin or fraction == 1:
            return None
        elapsed_seconds, gain = now - self._origin[0], fraction - self._origin[1]
        if gain < (_MIN_GAIN if elapsed_seconds < _LONG_RUN_SECONDS else _MIN_LONG_RUN_GAIN):
            return None
        return (1 - fraction) * elapsed_seconds / gain


@contextlib.contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback(label, fraction) that draws a bar, or logs if not on a terminal."""
    estimator, logged_at = RemainingTimeEstimator(), time.monotonic()

    def describe_progress(fraction: float) -> str:
        seconds = estimator.estimate_seconds(time.monotonic(), fraction)
        return f"{fraction:.0%}" + (f", about {math.ceil(seconds):,} s left" if seconds else "")

    def log_progress(label: str, fraction: float) -> None:
        nonlocal logged_at
        status = describe_progress(fraction)
        if time.monotonic() - logged_at >= _LOG_INTERVAL_SECONDS and fraction < 1:
            print_message(f"{label}: {status}")
            logged_at = time.monotonic()

    if not sys.stderr.isatty():
        yield log_progress
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[status]}"),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1, status="")
        yield lambda label, fraction: bar.update(
            task,
            description=escape_control_characters(label),
            completed=fraction,
            status=describe_progress(fraction),
        )
