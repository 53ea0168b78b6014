"""``dspsim list``, ``show`` and ``schema``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dspsim.cli.options import print_json
from dspsim.errors import InputError, format_choices


def list_names() -> None:
    """List the bundled scenarios, platforms and networks."""
    import textwrap

    from dspsim.config import bundled
    from dspsim.frontend.zoo import registry

    for title, paths in (
        ("Scenarios", bundled.list_scenarios()),
        ("Platforms", bundled.list_presets()),
    ):
        print(f"{title}:")
        for name, path in paths.items():
            prefix = f"  {name} ".ljust(28)
            print(
                textwrap.fill(prefix + bundled.read_summary(path), 79, subsequent_indent=" " * 28)
            )
        print()
    print("Kernel libraries, for platform.library:")
    for (name, description), presets in _group_presets_by_library().items():
        entry = f"  {name} ".ljust(28) + f"{description}; on {', '.join(presets)}"
        print(textwrap.fill(entry, 79, subsequent_indent=" " * 28))
    print()
    print("Networks:", *registry.NAMES, sep="\n  ")


def _group_presets_by_library() -> dict[tuple[str, str], list[str]]:
    from dspsim.config import bundled, libraries, platforms
    from dspsim.config.document import SourceLocation

    groups: dict[tuple[str, str], list[str]] = {}
    for preset in bundled.list_presets():
        table = platforms.resolve_platform(preset, SourceLocation(preset))
        for name, library in libraries.get_libraries(table).items():
            groups.setdefault((name, library["description"]), []).append(preset)
    return groups


def _format_library(library: str) -> str | None:
    """Return a platform file that selects ``library``, or None if no preset has it."""
    groups = {text: p for (name, text), p in _group_presets_by_library().items() if name == library}
    if not groups:
        return None
    comments = "".join(f"# {text}; on {', '.join(presets)}\n" for text, presets in groups.items())
    return f"{comments}base: {next(iter(groups.values()))[0]}\nlibrary: {library}"


def _format_derived_costs(platform: str) -> str:
    from dspsim.config.loading import load_platform

    lines = [
        f"#   {key}: {value:{'.4g' if isinstance(value, float) else ''}} ({source})\n"
        for key, value, source in load_platform(platform).derived_costs
    ]
    heading = "# The costs that are not stated, and the values derived for them:\n"
    return "".join([heading, *lines] if lines else [])


def show(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="From `dspsim list`, or a platform file.")
    ],
) -> None:
    """Print a preset or a scenario, to save and edit, and the costs that a platform derives."""
    from dspsim.config import bundled
    from dspsim.frontend.zoo import registry

    paths = {**bundled.list_presets(), **bundled.list_scenarios()}
    if name in paths:
        print(bundled.read_bundled_text(paths[name]), end="")
        if name in bundled.list_presets():
            print(_format_derived_costs(name), end="")
    elif bundled.is_file(Path(name)):
        base = json.dumps(str(Path(name).absolute()), ensure_ascii=False)
        print(f"base: {base}\n{_format_derived_costs(name)}", end="")
    elif network := registry.find_zoo_network(name):
        print(f"network: {network}\nplatform: c6678")
    elif library := _format_library(name):
        print(library)
    else:
        raise InputError(
            f"nothing is named '{name}'; {format_choices(name, [*paths, *registry.NAMES])}"
        )


def schema() -> None:
    """Print the JSON schema of scenarios, for editor completion."""
    from dspsim.config.schema import build_json_schema

    print_json(build_json_schema())
