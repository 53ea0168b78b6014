"""``dspsim sweep``."""

from typing import Annotated

import typer

import dspsim
from dspsim.cli import options
from dspsim.cli.terminal import print_message, show_progress
from dspsim.errors import InputError


def sweep(
    source: options.Source,
    platform: options.Platform = None,
    sets: options.Sets = None,
    axes: Annotated[
        list[str] | None,
        typer.Option("--axis", metavar="KEY=A,B,...", help="Sweep this key too, or differently."),
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Name the smallest designs that meet this: 33ms, 30fps."),
    ] = None,
    max_area: Annotated[
        str | None, typer.Option(metavar="AREA", help="The chip's area budget, as in 12mm2.")
    ] = None,
    max_power: Annotated[
        str | None, typer.Option(metavar="POWER", help="The budget for mean power, as in 2W.")
    ] = None,
    minimize: Annotated[
        str | None,
        typer.Option(metavar="area|power|energy", help="Find the best design, from few points."),
    ] = None,
    energy: Annotated[
        bool, typer.Option("--energy", help="Add energy to the Pareto front's objectives.")
    ] = False,
    values: Annotated[
        bool,
        typer.Option("--values/--timing-only", help="Compute and check each point's outputs too."),
    ] = False,
    input_path: options.Input = None,
    no_check: options.NoCheck = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Local workers; by default, one per processor.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster.")
    ] = None,
    as_json: options.Json = False,
    out: options.Out = None,
) -> None:
    """Simulate a grid of designs, and show the Pareto-optimal ones."""
    from dspsim.config.dependencies import build_provenance
    from dspsim.config.loading import load_scenario

    if scheduler:
        import logging

        logging.disable()  # Dask logs tracebacks for failures that get a message of our own
    scenario = load_scenario(source, options.parse_override_options(platform, sets, axes))
    provenance = build_provenance("sweep", scenario, input_path)
    directory = options.select_output_directory(
        scenario.name, out, as_json, "sweep.csv", provenance
    )
    try:
        with show_progress() as report_progress:
            result = dspsim.sweep(
                scenario,
                inputs=input_path,
                timing_only=not values,
                check=not no_check,
                deadline=deadline,
                max_area=max_area,
                max_power=max_power,
                minimize=minimize,
                energy=energy,
                jobs=jobs,
                scheduler=scheduler,
                resume=directory,
                progress=report_progress,
            )
            if not result.groups:
                errors = (point.error for point in result.points)
                cause = next(errors, "the sample holds no design with every network; raise it")
                raise InputError(f"no point could be simulated: {cause}")
            if directory:
                report_progress("writing the report", 1)
                result.save(directory)
    except KeyboardInterrupt:
        print_message("Stopped. The same command resumes." if directory else "Stopped.")
        raise
    if as_json:
        options.print_json(result.to_dict())
    else:
        print(result)
    if directory:
        print_message(f"Wrote {directory / 'sweep.csv'} and report.html")
    raise typer.Exit(0 if result.ok else 1)
