"""Write a subcommand's single output file without overwriting a user's file."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from dspsim.errors import InputError

Force = Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")]


def check_output_file(
    out: Path, inputs: Iterable[Path], own_prefix: bytes | None, force: bool
) -> None:
    """Refuse an ``out`` that is one of ``inputs`` or does not start with ``own_prefix``."""
    if not out.exists():
        return
    if not out.is_file() or any(path.exists() and out.samefile(path) for path in inputs):
        description = "an input of this command" if out.is_file() else "not a regular file"
        raise InputError(f"{out}: this is {description}; name another file with --out")
    with out.open("rb") as file:
        if file.read(len(own_prefix or b" ")) not in (own_prefix, b"") and not force:
            raise InputError(f"{out}: this file exists; name another with --out, or add --force")


def write_output_file(out: Path, content: bytes) -> None:
    """Write ``content`` atomically, so that a failure leaves an existing file intact."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".dspsim-", dir=out.parent) as directory:
            temporary_path = Path(directory, out.name)
            temporary_path.write_bytes(content)
            temporary_path.replace(out)
    except OSError as error:
        raise InputError(
            f"{out}: cannot be written ({error.strerror}); name another path with --out"
        ) from None
