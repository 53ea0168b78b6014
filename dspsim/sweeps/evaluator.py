"""Evaluate one point, in a local worker or on a cluster."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dspsim import driver
from dspsim.analysis.coverage import describe_coverage
from dspsim.analysis.output_error import compute_output_error
from dspsim.analysis.run import Run
from dspsim.apps.traffic.application import select_inputs, simulate_application
from dspsim.errors import InputError
from dspsim.settings import Settings
from dspsim.sweeps.streams import summarize_streams


class Outcome(NamedTuple):
    totals: Mapping[str, Any]
    error: str = ""
    notes: Sequence[str] = ()
    library: str = ""
    """Names the kernel library, its expected error and what that does not cover."""
    is_reproducible: bool = True
    """False if the error comes from the host and not from the design; it is then not journalled."""


@dataclass(frozen=True)
class EvaluationOptions:
    """The options that all points of a sweep share."""

    arrays: Mapping[str, Any] | None
    values: bool
    check: bool


class PointEvaluator:
    """Evaluate points with one cache, so that a worker loads each network once."""

    def __init__(self, options: EvaluationOptions) -> None:
        self._options = options
        self._cache = driver.CompilationCache()

    def __call__(self, settings: Settings) -> Outcome:
        options, platform = self._options, settings.platform
        try:
            run = simulate_application(
                settings, self._cache, options.arrays, options.values, options.check
            )
        except InputError as error:
            return Outcome({}, str(error), is_reproducible=_is_design_error(error))
        except MemoryError:
            return Outcome({}, "the host ran out of memory; lower --jobs", is_reproducible=False)
        onchip_bytes = (
            platform.cluster_count * platform.local.size_bytes + platform.shared.size_bytes
        )
        totals = {**run.compute_totals(), "cores": platform.cores, "onchip_bytes": onchip_bytes}
        runs = list(run.task_runs.values()) or [run]
        totals |= {
            "network": " + ".join(run.model.reference_graph.name for run in runs),
            "platform": platform.name,
            "dtype": " + ".join(dict.fromkeys(run.model.precision for run in runs)),
            **summarize_streams(run, totals["power_watts"]),
        }
        if run.check:
            errors = [error for error in map(self._compute_output_error, runs) if error is not None]
            totals |= {"check_ok": run.check.ok, "output_error": max(errors, default=None)}
        library = describe_coverage(run.settings.platform, run.model, is_swept=True)
        return Outcome(totals, notes=run.notes, library=library)

    def _compute_output_error(self, run: Run) -> float | None:
        """Return the relative RMS error against the unpruned, unquantized model."""
        settings, cache = run.settings, self._cache
        inputs = select_inputs(settings, self._options.arrays)
        graph = cache.get_graph(settings, inputs)
        reference = cache.get_reference(graph, settings, cache.get_arrays(graph, settings, inputs))
        error = compute_output_error(run.outputs, reference.outputs)
        return error["relative_rms"] if error else None


def _is_design_error(error: BaseException) -> bool:
    """Return whether no exception of the system or of a library led to ``error``."""
    is_own = type(error).__module__.startswith("dspsim.")
    return is_own and (error.__context__ is None or _is_design_error(error.__context__))


class WorkerLostError(Exception):
    """The worker exited before it returned an outcome."""


class WorkerPool(Protocol):
    def submit_point(self, settings: Settings) -> Future[Outcome]: ...

    def get_worker_count(self) -> int:
        """Return the number of points that can currently be evaluated at once."""
