"""Identify the command that produced a result, so that no other command replaces it."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Provenance:
    subcommand: str
    source: Path | str
    """The resolved path of the source file, or the name of a source that is not a user's file."""
    input_paths: frozenset[Path] = frozenset()
    """The resolved paths of the files and directories that the command reads."""

    def format_identity(self, directory: Path) -> str:
        """Identify the subcommand and the source, for a result stored in ``directory``.

        The path is relative, so that the identity survives moving the whole project.
        """
        if isinstance(self.source, str):
            return f"{self.subcommand} name {self.source!a}"
        return f"{self.subcommand} file {os.path.relpath(self.source, resolve_path(directory))!a}"

    def reads_file(self, path: Path) -> bool:
        resolved = resolve_path(path)
        return resolved in self.input_paths or resolved.parent in self.input_paths


def resolve_path(path: Path | str) -> Path:
    """Return the absolute path without symbolic links, whether or not it exists."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def iterate_numbered_names(name: str) -> Iterator[str]:
    """Yield ``name``, ``name_2``, ``name_3`` and so on."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))
