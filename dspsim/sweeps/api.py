"""``dspsim.sweep``."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from dspsim.config.dependencies import build_provenance
from dspsim.config.goal import parse_goal_options
from dspsim.config.loading import ScenarioSource, load_scenario
from dspsim.config.sources import Source
from dspsim.errors import InputError
from dspsim.frontend.inputs import get_input_arrays
from dspsim.host import get_processor_count
from dspsim.ir.graph import Array
from dspsim.sweeps.bounds import BoundEstimator
from dspsim.sweeps.commands import build_run_command
from dspsim.sweeps.dispatch import evaluate_tasks
from dspsim.sweeps.evaluator import EvaluationOptions, WorkerPool
from dspsim.sweeps.local import LocalPool
from dspsim.sweeps.minimize import MinimumSearch
from dspsim.sweeps.result import SweepResult
from dspsim.sweeps.study import Study

MAX_JOBS = 1024
_SPECULATIVE_FRACTION = 0.02
"""The most points of a grid that a search has in flight, and so may simulate needlessly."""

type ProgressCallback = Callable[[str, float], None]


def sweep(
    source: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Array] | Array | Source | None = None,
    timing_only: bool = True,
    check: bool = True,
    *,
    deadline: str | float | None = None,
    max_area: str | float | None = None,
    max_power: str | float | None = None,
    minimize: str | None = None,
    energy: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: Source | None = None,
    progress: ProgressCallback | None = None,
) -> SweepResult:
    """Map and simulate the points of a scenario's ``sweep``.

    ``deadline``, ``max_area`` and ``max_power`` are in seconds, mm2 and watts, or text such as
    ``"30 fps"``. ``minimize`` is ``"area"``, ``"power"`` or ``"energy"``; it simulates only the
    points that lower bounds do not rule out. These four replace the scenario's ``goal``.
    Of a stream or a task, a time limits the latency and a rate must be sustainable.
    ``energy`` adds energy to the Pareto front's objectives. ``scheduler`` is a Dask scheduler's
    address; without one, ``jobs`` local processes work, by default one for each processor. Nothing
    is written unless ``resume`` names a directory, which then holds the journal of finished points.
    """
    limits = {"deadline": deadline, "max_area": max_area, "max_power": max_power}
    goal_options = {**limits, "minimize": minimize}
    parse_goal_options(**goal_options)
    if jobs is not None and not (isinstance(jobs, int) and 1 <= jobs <= MAX_JOBS):
        raise InputError(f"--jobs: should be a whole number from 1 to {MAX_JOBS}, not {jobs!r}")
    scenario = load_scenario(source, overrides)
    if goal_overrides := {
        f"goal.{key}": value for key, value in goal_options.items() if value is not None
    }:
        scenario = load_scenario(scenario, goal_overrides)
    if isinstance(inputs, str | os.PathLike):
        input_path, arrays = Path(inputs), None
    else:
        input_path, arrays = None, None if inputs is None else get_input_arrays(inputs)
    options = EvaluationOptions(arrays, values=not timing_only, check=check and not timing_only)
    study = Study(scenario, options, input_path, None if resume is None else Path(resume))
    goal = study.goal
    progress = progress or (lambda label, fraction: None)
    best_indices: tuple[int, ...] = ()
    with _open_pool(options, study, jobs, scheduler) as pool:
        if goal.objective:
            search = MinimumSearch(study, goal, BoundEstimator(options, goal), progress)
            best_indices = _evaluate_candidates(pool, study, search, progress)
        else:
            _evaluate_grid(pool, study, progress)
    indices = sorted(study.points)
    return SweepResult(
        name=scenario.name,
        axes=study.axes,
        points=tuple(study.points[index] for index in indices),
        point_count=study.size,
        network_count=study.network_count,
        goal=goal,
        best_design=tuple(map(indices.index, best_indices)),
        energy=energy,
        reused=study.reused_count,
        notes=tuple(sorted(study.notes)),
        libraries=tuple(sorted(study.libraries)),
        run_command=build_run_command(scenario, input_path, study.has_streams),
        provenance=build_provenance("sweep", scenario, inputs),
    )


def _evaluate_grid(pool: WorkerPool, study: Study, progress: ProgressCallback) -> None:
    tasks = filter(None, map(study.prepare_task, study.list_point_indices()))
    for task, outcome in evaluate_tasks(pool, lambda: next(tasks, None), study.size):
        study.complete_task(task, outcome)
        progress(f"{len(study.points):,} of {study.size:,} points", len(study.points) / study.size)


def _evaluate_candidates(
    pool: WorkerPool, study: Study, search: MinimumSearch, progress: ProgressCallback
) -> tuple[int, ...]:
    max_in_flight = max(1, int(_SPECULATIVE_FRACTION * study.size))
    for task, outcome in evaluate_tasks(pool, search.take_task, max_in_flight):
        study.complete_task(task, outcome)
        search.record_point(task.point_index, study.points[task.point_index])
        progress(f"points simulated: {len(study.points):,}", search.completed_fraction)
    return search.best_point_indices


def _open_pool(
    options: EvaluationOptions, study: Study, jobs: int | None, scheduler: str | None
) -> AbstractContextManager[WorkerPool]:
    if scheduler is None:
        return LocalPool(options, jobs or get_processor_count())
    try:
        from dspsim.sweeps.cluster import connect_cluster
    except ModuleNotFoundError as error:
        raise InputError(
            f'--scheduler: needs Dask, but {error.name} is missing; run pip install ".[cluster]"'
        ) from None
    return connect_cluster(scheduler, options, study.bundles)
