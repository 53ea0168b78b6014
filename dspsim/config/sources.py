"""Read the keys of a source: a scenario file, a bundled scenario or a network."""

import os
import re
from pathlib import Path

from dspsim.codec.magic import is_archive
from dspsim.config import bundled
from dspsim.config.document import (
    LocatedMapping,
    SourceLocation,
)
from dspsim.config.yaml_parser import read_yaml
from dspsim.errors import InputError
from dspsim.reading import get_file_title

Source = str | os.PathLike[str]
_NETWORK_SUFFIXES = (".onnx", ".tflite", ".dspw", ".csv")
_UNSUPPORTED_SUFFIXES = (
    ".pt",
    ".pth",
    ".pb",
    ".h5",
    ".keras",
    ".npy",
    ".npz",
    ".jpg",
    ".png",
)


def read_source(source: Source) -> LocatedMapping:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"the source should be a name, a path or a mapping, not {type(source).__name__}"
        )
    name = os.fspath(source)
    path, location = Path(os.path.expanduser(name)), SourceLocation(name)  # noqa: PTH111
    if name in bundled.list_scenarios():
        path = bundled.list_scenarios()[name]
    elif path.suffix.lower() in _NETWORK_SUFFIXES or not (is_path(name) or bundled.is_file(path)):
        title = get_file_title(path) if is_path(name) else name
        return (
            LocatedMapping(location)
            .set_item("name", title, location)
            .set_item("network", name, location)
        )
    elif is_archive(path):
        network = str(path.absolute())
        return (
            LocatedMapping(location)
            .set_item("name", get_file_title(path), location)
            .set_item("network", network, location)
        )
    elif path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{name}: dspsim reads scenarios and {', '.join(_NETWORK_SUFFIXES)} networks; export a "
            "model as ONNX, and give an input with --input"
        )
    table = read_yaml(path)
    if not table.keys() & {"network", "tasks"} and table.keys() & {"base", "origin", "arithmetic"}:
        raise InputError(
            f"{name}: this is a platform; name a network or a scenario, and give this file with "
            "--platform"
        )
    return (
        table
        if table.get("name") is not None
        else table.copy().set_item("name", get_file_title(path), location)
    )


def is_path(name: str) -> bool:
    """Return whether ``name`` is a path. A dot before a digit (SqueezeNet1.1) is no suffix."""
    return not name or re.search(r"[/\\]|\.(\D|$)", name) is not None
