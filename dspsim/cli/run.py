"""``dspsim run``."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Annotated

import typer

import dspsim
from dspsim.cli import options
from dspsim.cli.terminal import print_message, show_progress
from dspsim.errors import InputError


def run(
    source: options.Source,
    platform: options.Platform = None,
    sets: options.Sets = None,
    input_path: options.Input = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Say whether the run meets this: 33ms, 30fps."),
    ] = None,
    timing_only: Annotated[
        bool, typer.Option("--timing-only", help="Count cycles, and compute no outputs.")
    ] = False,
    no_check: options.NoCheck = False,
    advise: Annotated[
        bool, typer.Option("--advise", help="Rank changes to the firmware, model and chip.")
    ] = False,
    golden: Annotated[bool, typer.Option("--golden", help="Save every layer's output.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Write trace.json for Perfetto.")] = False,
    as_json: options.Json = False,
    out: options.Out = None,
) -> None:
    """Simulate a scenario or a network, and check its outputs."""
    from dspsim.config.dependencies import build_provenance
    from dspsim.config.goal import parse_goal_options
    from dspsim.config.loading import load_scenario

    if golden and timing_only:
        raise InputError("--golden needs the values that --timing-only skips; drop one of them")
    if (golden or trace) and as_json and not out:
        raise InputError("--golden and --trace write files, which --json needs --out DIR for")
    scenario = load_scenario(source, options.parse_override_options(platform, sets))
    if deadline is not None:
        parse_goal_options(deadline=deadline)
        replaced = {"stream.deadline": None} if scenario.runs[0].stream else {}
        scenario = load_scenario(scenario, {"goal.deadline": deadline, **replaced})
    provenance = build_provenance("run", scenario, input_path)
    directory = options.select_output_directory(
        scenario.name, out, as_json, "result.json", provenance
    )
    # The last of several runs imports nothing itself, and its kernels release the GIL.
    has_idle_time = len(scenario.runs) > 1 and not timing_only
    pending_imports = ["dspsim.report.run"] if directory and has_idle_time else []
    with show_progress() as show_step, ThreadPoolExecutor(1) as pool:

        def report_progress(name: str, fraction: float) -> None:
            show_step(name, fraction)
            if pending_imports and name == scenario.runs[-1].name:
                pool.submit(import_module, pending_imports.pop())

        result = dspsim.run(
            scenario,
            inputs=input_path,
            timing_only=timing_only,
            check=not no_check,
            golden=golden,
            advise=advise,
            progress=report_progress,
        )
        if directory:
            report_progress("writing the report", 1)
            result.save(directory, trace=trace)
    if as_json:
        options.print_json(result.to_dict())
    else:
        from dspsim.report.terminal import print_text

        print_text(result)
    if not sets and scenario.sweep:
        print_message("This is the scenario as written; `dspsim sweep` runs its sweep.")
    if directory:
        print_message(f"Wrote {directory / 'report.html'}")
    raise typer.Exit(0 if result.ok else 1)
