"""``dspsim.run``."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from dspsim.analysis.output_error import compute_output_error
from dspsim.analysis.run import Run
from dspsim.apps.traffic.application import simulate_application
from dspsim.config.dependencies import build_provenance
from dspsim.config.differences import list_differences
from dspsim.config.loading import ScenarioSource, load_scenario
from dspsim.diagnostics import attach_source_location
from dspsim.driver import Inputs, select_cache
from dspsim.ir.graph import Array
from dspsim.result import Result, compute_period_seconds
from dspsim.sensitivity import simulate_changes


def normalize_inputs(inputs: Mapping[str, Array] | Array | str | PathLike[str] | None) -> Inputs:
    if inputs is None or isinstance(inputs, Mapping):
        return inputs
    return Path(inputs) if isinstance(inputs, str | PathLike) else {"": inputs}


def run(
    source: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Array] | Array | str | PathLike[str] | None = None,
    timing_only: bool = False,
    check: bool = True,
    golden: bool = False,
    advise: bool = False,
    progress: Callable[[str, float], None] | None = None,
) -> Result:
    """Simulate a scenario, a network from the zoo, or a model's file. No file is written.

    ``overrides`` sets scenario keys in dotted form. ``inputs`` are arrays by input name, or a
    file; without them the input is seeded. ``check=False`` skips the reference. ``golden`` keeps
    every layer's output, and ``advise`` also simulates changes to the firmware and the chip.
    ``progress`` is called with what is running and the fraction of all work that is done.

    Raises ``InputError`` for bad input.
    """
    scenario = load_scenario(source, overrides)
    cache = select_cache(scenario.runs, inputs, timing_only)
    converted_inputs = normalize_inputs(inputs)
    step_count = len(scenario.runs) + advise

    def report_progress(index: int, fraction: float) -> None:
        if progress:
            progress(scenario.runs[index].name, (index + fraction) / step_count)

    runs = []
    for index, settings in enumerate(scenario.runs):
        report_progress(index, 0)
        keeps_golden, report_step = golden and not index, partial(report_progress, index)
        with attach_source_location(settings, scenario.source, converted_inputs):
            runs.append(
                simulate_application(
                    settings,
                    cache,
                    converted_inputs,
                    not timing_only,
                    check,
                    keeps_golden,
                    report_step,
                )
            )
    baseline = next((each for each in runs if each.name == scenario.baseline), None)
    if baseline:
        runs = [_compare_with_baseline(each, baseline) for each in runs]
        baseline = next(each for each in runs if each.name == scenario.baseline)
    if advise and progress:
        progress("what would help", len(runs) / step_count)
    advice = simulate_changes(scenario, runs[0], cache, converted_inputs) if advise else None
    provenance = build_provenance("run", scenario, inputs)
    return Result(
        scenario.name,
        tuple(runs),
        baseline,
        advice,
        differences=list_differences(scenario),
        provenance=provenance,
    )


def _compare_with_baseline(candidate: Run, baseline: Run) -> Run:
    seconds, baseline_seconds = map(compute_period_seconds, (candidate, baseline))
    comparison = {
        "speedup": baseline_seconds / seconds if seconds else None,
        "outputs": compute_output_error(candidate.outputs, baseline.outputs),
    }
    return replace(candidate, against_baseline=comparison)
