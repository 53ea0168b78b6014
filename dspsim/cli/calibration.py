"""``dspsim validate`` and ``dspsim calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

import dspsim
from dspsim.cli import options
from dspsim.cli.output import Force, check_output_file, write_output_file
from dspsim.cli.terminal import print_message, show_progress

_FILE = "MEASUREMENTS.csv"

Network = Annotated[
    str | None,
    typer.Option(metavar="NAME|FILE", help="The network whose layers a per-layer profile names."),
]


def validate(
    measurements: Annotated[
        Path | None, typer.Argument(metavar=_FILE, help="Instead of the published timings.")
    ] = None,
    platform: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Simulate on this, not the rows' preset."),
    ] = None,
    network: Network = None,
    as_json: options.Json = False,
    out: options.Out = None,
) -> None:
    """Compare simulated times with measurements of real chips."""
    from dspsim.calibration.validation import build_validation_provenance

    provenance = build_validation_provenance(measurements, platform)
    directory = options.select_output_directory(
        "validate", out, as_json, "validation.csv", provenance
    )
    with show_progress() as report:
        result = dspsim.validate(measurements, platform, report, network=network)
        if directory:
            report("writing the report", 1)
            result.save(directory)
    if as_json:
        options.print_json(result.to_dict())
    else:
        print(result)
    if directory:
        print_message(f"Wrote {directory / 'report.html'}")


def calibrate(
    measurements: Annotated[Path, typer.Argument(metavar=_FILE, help="Timings of your board.")],
    platform: Annotated[str, typer.Option(metavar="NAME|FILE", help="The platform to start from.")],
    keys: Annotated[
        list[str] | None,
        typer.Option("--fit", metavar="KEY", help="Fit only such costs, as in ddr.efficiency."),
    ] = None,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="FILE", help="The platform file to write.")
    ] = Path("board.yaml"),
    network: Network = None,
    force: Force = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the fit as JSON.")] = False,
) -> None:
    """Fit a platform to your own timings, for use with --platform."""
    from dspsim.calibration.measurements import list_input_paths, read_measurements

    # An earlier fit may have been edited since, so it is kept like any other file.
    rows = read_measurements(measurements, platform, network).rows
    inputs = [measurements, *list_input_paths(rows)]
    check_output_file(out, inputs, None, force)
    with show_progress() as report:
        result = dspsim.calibrate(measurements, platform, keys or (), report, network=network)
    if as_json:
        options.print_json(result.to_dict())
    else:
        print(result)
    check_output_file(out, inputs, None, force)
    write_output_file(out, result.to_yaml(out.parent).encode())
    print_message(f"Wrote {out}; pass it to --platform")
