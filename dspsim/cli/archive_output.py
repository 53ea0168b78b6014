"""Choose and write the ``.dspw`` file of `dspsim compress`, without losing another source's."""

import hashlib
from dataclasses import replace
from pathlib import Path

from dspsim.cli.output import check_output_file, write_output_file
from dspsim.cli.terminal import print_message
from dspsim.codec.archive import Archive, parse_archive, serialize_archive
from dspsim.codec.magic import MAGIC
from dspsim.errors import InputError
from dspsim.provenance import Provenance, iterate_numbered_names


def select_archive_path(name: str, out: Path | None, provenance: Provenance, force: bool) -> Path:
    """Return ``out``, or else the first of NAME.dspw, NAME_2.dspw... that is no other source's."""
    for stem in iterate_numbered_names(name):
        path = out or Path(f"{stem}.dspw")
        check_output_file(path, provenance.input_paths, MAGIC, force)
        if out or force or _read_source_id(path) in (None, "", _make_source_id(path, provenance)):
            break
    return path


def write_archive(path: Path, archive: Archive, provenance: Provenance, force: bool) -> int:
    """Write ``archive`` and return its size. A file of another or unknown source is renamed."""
    source_id = _make_source_id(path, provenance)
    content = serialize_archive(replace(archive, source_id=source_id))
    if not force and _read_source_id(path) not in (None, source_id):
        candidates = map(path.with_stem, iterate_numbered_names(f"{path.stem}.previous"))
        previous = next(
            candidate for candidate in candidates if not candidate.exists(follow_symlinks=False)
        )
        write_output_file(previous, path.read_bytes())
        print_message(f"Kept the previous {path} as {previous}")
    write_output_file(path, content)
    return len(content)


def _make_source_id(path: Path, provenance: Provenance) -> str:
    """Hash the source's identity, so that the archive discloses no path."""
    return hashlib.sha256(provenance.format_identity(path.parent).encode()).hexdigest()[:16]


def _read_source_id(path: Path) -> str | None:
    """Return None if there is no file, and an empty string if its source is unknown."""
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return parse_archive(path.read_bytes()).source_id
    except InputError:
        return ""
