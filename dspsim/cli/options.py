"""Options that several subcommands share."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dspsim.cli.terminal import print_message
from dspsim.errors import InputError
from dspsim.provenance import Provenance

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A scenario file, a name from `dspsim list`, or an .onnx, .tflite, .dspw or .csv.",
    ),
]
Platform = Annotated[
    str | None,
    typer.Option("--platform", metavar="NAME|FILE", help="Replace the scenario's platform."),
]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a dotted key, as in platform.cores=4."),
]
Input = Annotated[
    Path | None,
    typer.Option("--input", metavar="FILE", help="An array, an image or a directory of frames."),
]
NoCheck = Annotated[bool, typer.Option("--no-check", help="Skip the check of the outputs.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON; write files only with --out.")
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Write here instead of reports/NAME/.")
]


def parse_override_options(
    platform: str | None, sets: Sequence[str] | None, axes: Sequence[str] | None = None
) -> Mapping[str, Any]:
    from dspsim.config.document import LocatedMapping, SourceLocation
    from dspsim.config.yaml_parser import parse_cli_value

    mapping = LocatedMapping(SourceLocation("the command line"))
    if platform is not None:
        mapping.set_item("platform", platform, SourceLocation("--platform"))
    for flag, assignments in (("--set", sets), ("--axis", axes)):
        for assignment in assignments or ():
            key, equals, text = (part.strip() for part in assignment.partition("="))
            if not (key and equals):
                raise InputError(f"{flag} {assignment}: write KEY=VALUE, as in platform.cores=4")
            if flag == "--axis":
                key, text = f"sweep.{key}", text if text.startswith(("[", "{")) else f"[{text}]"
            mapping.pop(key, None)  # the last one given is applied last
            mapping.set_item(
                key,
                parse_cli_value(text, SourceLocation(f"{flag} {key}"), key),
                SourceLocation(flag),
            )
    return mapping


def get_default_directory(name: str) -> Path:
    """Return ``reports/NAME``, with ``name`` reduced to one safe path component."""
    encoding = sys.getfilesystemencoding()
    name = name.encode(encoding, "replace").decode(encoding)
    return Path("reports", re.sub(r"[^\w .()+-]", "_", name)[:60].strip(". ") or "_")


def select_output_directory(
    name: str, out: Path | None, as_json: bool, first_file: str, provenance: Provenance
) -> Path | None:
    """Return the report's directory, if any; refuse an unwritable one before any work."""
    if as_json and out is None:
        return None
    from dspsim.report import output_directory

    directory = out or output_directory.find_available_directory(
        get_default_directory(name), provenance
    )
    output_directory.check_output_directory(directory, provenance, (first_file, "report.html"))
    announce_previous_directory(directory, provenance)
    return directory


def announce_previous_directory(directory: Path, provenance: Provenance) -> None:
    from dspsim.report import output_directory

    if directory.is_dir() and output_directory.holds_other_report(directory, provenance):
        previous = output_directory.find_previous_directory(directory)
        print_message(f"{directory} holds another result, which will be kept in {previous}")


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content, indent=2))
