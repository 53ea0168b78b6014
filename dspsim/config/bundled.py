"""The presets and scenarios that come with dspsim."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "presets"


@cache
def list_presets(parts: bool = False) -> Mapping[str, Path]:
    """Map names to paths. ``parts`` includes the shared bases, whose names start with `_`."""
    paths = sorted(PRESETS.glob("*.yaml"))
    return {path.stem: path for path in paths if parts or not path.stem.startswith("_")}


@cache
def list_scenarios() -> Mapping[str, Path]:
    return {path.stem: path for path in sorted((_PACKAGE / "scenarios").glob("*.yaml"))}


@cache
def list_models() -> Mapping[str, Path]:
    """Map the names of the bundled trained networks to their paths."""
    return {path.stem: path for path in (_PACKAGE / "scenarios").glob("*.onnx")}


def is_file(path: Path) -> bool:
    """Return whether ``path`` is a file; false if its name exceeds the length limit."""
    return os.path.isfile(path)  # noqa: PTH113


def read_summary(path: Path) -> str:
    """Return the comment on the first line of a bundled file."""
    return path.read_text("utf-8").partition("\n")[0].lstrip("# ")


def read_bundled_text(path: Path) -> str:
    """Return a bundled file's text, with its bases inlined and its paths absolute."""

    def inline_base(match: re.Match[str]) -> str:
        return read_bundled_text(list_presets(parts=True)[match[1]]).rstrip("\n")

    def make_absolute(match: re.Match[str]) -> str:
        sibling = path.parent / match[0]
        return "'" + str(sibling).replace("'", "''") + "'" if sibling.is_file() else match[0]

    text = re.sub(r"^base: (_[\w-]+).*", inline_base, path.read_text("utf-8"), flags=re.MULTILINE)
    return re.sub(r"(?<=: )[\w./-]+\.(?:onnx|dspw|csv|npy|npz|png|jpg)\b", make_absolute, text)
