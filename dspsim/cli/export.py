"""``dspsim export``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import dspsim
from dspsim.cli import options
from dspsim.cli.terminal import print_message, show_progress


def export(
    source: options.Source,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The project's directory.")],
    platform: options.Platform = None,
    sets: options.Sets = None,
    input_path: options.Input = None,
    no_check: options.NoCheck = False,
) -> None:
    """Write the simulated program as C firmware, with golden data."""
    from dspsim.config.dependencies import build_provenance
    from dspsim.config.loading import load_scenario
    from dspsim.passes.edit import format_names

    scenario = load_scenario(source, options.parse_override_options(platform, sets))
    options.announce_previous_directory(out, build_provenance("export", scenario, input_path))
    with show_progress() as report_progress:
        result = dspsim.export(
            scenario, out, inputs=input_path, check=not no_check, progress=report_progress
        )
    run = result.run
    for note in run.notes:
        print_message(note)
    if len(scenario.runs) > 1:
        print_message(f"Of the scenario's {len(scenario.runs)} runs, this is '{run.name}'.")
    if result.host_nodes:
        names = format_names(result.host_nodes)
        print_message(f"The caller must compute these host nodes from the outputs: {names}.")
    if run.check and run.check.problem:
        print_message(f"The golden outputs DISAGREE with the reference: {run.check.problem}")
    print_message(
        f"Wrote {result.directory}: {run.model.precision}, {run.cycles:,} simulated cycles. "
        f"Build and check it with: make -C {shlex.quote(str(result.directory))} check"
    )
    raise typer.Exit(0 if result.ok else 1)
