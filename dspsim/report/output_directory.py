"""Replace a report atomically, without losing another result or a user's file."""

import hashlib
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from dspsim.errors import InputError
from dspsim.provenance import Provenance, iterate_numbered_names

MANIFEST_NAME = ".dspsim-files"
"""The checksum and name of each file that dspsim wrote. An edited file belongs to the user."""
JOURNAL_NAME = ".dspsim-points"
PREVIOUS_NAME = "previous"
"""The subdirectory that receives the report of another subcommand or source."""
_IDENTITY_PREFIX = "# "
_LOCK_NAME = ".dspsim-lock"
_STAGING_NAME = ".dspsim-draft"


@contextmanager
def replace_report(directory: Path, provenance: Provenance) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the report in ``directory``.

    A report with another ``provenance`` moves to a subdirectory. After an exception the previous
    report is intact. A file lock serializes writers.
    """
    with _translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / _LOCK_NAME):
            staging = directory / _STAGING_NAME
            shutil.rmtree(staging, ignore_errors=True)  # left by a process that was killed
            try:
                for part in (staging, staging / "new", staging / "old"):
                    part.mkdir()
                yield staging / "new"
                _swap_reports(directory, staging, provenance)
            finally:
                shutil.rmtree(staging, ignore_errors=True)


def find_available_directory(preferred: Path, provenance: Provenance) -> Path:
    """Return ``preferred``, or its first numbered sibling, that holds no other result or input."""

    def is_available(directory: Path) -> bool:
        if not directory.is_dir():
            return True
        if any(provenance.reads_file(directory / name) for name in _read_manifest(directory)[1]):
            return False
        if identity := _read_manifest(directory)[0]:
            return identity == provenance.format_identity(directory)
        is_unfinished_sweep = (directory / JOURNAL_NAME).exists()
        return provenance.subcommand == "sweep" or not is_unfinished_sweep

    with _translate_os_errors(preferred):
        candidates = map(preferred.with_name, iterate_numbered_names(preferred.name))
        return next(filter(is_available, candidates))


def check_output_directory(directory: Path, provenance: Provenance, names: Collection[str]) -> None:
    """Raise InputError if ``names`` could not be written to ``directory``."""
    with _translate_os_errors(directory):
        nearest = next(path for path in (directory, *directory.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        if nearest == directory:
            # The run may yet be refused, so a directory without a report gets no lock file.
            lock_path = directory / _LOCK_NAME
            with FileLock(lock_path) if lock_path.exists() else nullcontext():
                _check_replaceable(directory, provenance, names, _list_owned_files(directory))


def holds_other_report(directory: Path, provenance: Provenance) -> bool:
    """Return whether ``directory`` holds a report of another, or of an unknown, provenance."""
    identity, entries = _read_manifest(directory)
    return bool(entries) and identity != provenance.format_identity(directory)


def find_previous_directory(directory: Path) -> Path:
    """Return the subdirectory to which a report of another provenance would move."""
    candidates = (directory / name for name in iterate_numbered_names(PREVIOUS_NAME))
    return next(path for path in candidates if not path.exists(follow_symlinks=False))


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_blocked = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "a file is in the way" if is_blocked else error.strerror or error
        raise InputError(
            f"{directory}: cannot write the report: {cause}; choose another directory with --out"
        ) from None


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(directory: Path) -> tuple[str, dict[str, set[str]]]:
    """Return the report's identity, if recorded, and the valid checksums of each file name."""
    path, identity = directory / MANIFEST_NAME, ""
    checksums: dict[str, set[str]] = {}
    for line in path.read_text("utf-8", "replace").splitlines() if path.exists() else ():
        if line.startswith(_IDENTITY_PREFIX):
            identity = line.removeprefix(_IDENTITY_PREFIX)
        else:
            checksum, _, name = line.partition("  ")
            checksums.setdefault(name, set()).add(checksum)
    return identity, checksums


def _write_manifest(path: Path, identity: str, entries: Iterable[tuple[str, str]]) -> None:
    lines = [f"{checksum}  {name}\n" for name, checksum in sorted(entries)]
    path.write_text(f"{_IDENTITY_PREFIX}{identity}\n" + "".join(lines), "utf-8")


def _list_owned_files(directory: Path) -> dict[str, str]:
    """Return the checksum of each file that still matches the manifest."""
    checksums = _read_manifest(directory)[1]
    listed = (path for path in directory.iterdir() if path.name in checksums)
    current = {
        path.name: _compute_checksum(path)
        for path in listed
        if path.is_file() and not path.is_symlink()
    }
    return {name: checksum for name, checksum in current.items() if checksum in checksums[name]}


def _check_replaceable(
    directory: Path, provenance: Provenance, names: Iterable[str], owned: Collection[str]
) -> None:
    for path in filter(provenance.reads_file, (directory / name for name in sorted(owned))):
        raise InputError(
            f"{path}: this command reads the file, which a new report in {directory} would "
            "remove; choose another directory with --out"
        )
    for path in (directory / name for name in sorted(names) if name not in owned):
        if path.exists(follow_symlinks=False):
            raise InputError(
                f"{path}: dspsim did not write this file, or it was edited since, so it is not "
                "overwritten; move it, or choose another directory with --out"
            )


def _swap_reports(directory: Path, staging: Path, provenance: Provenance) -> None:
    new, old, manifest = staging / "new", staging / "old", directory / MANIFEST_NAME
    checksums = {path.name: _compute_checksum(path) for path in new.iterdir()}
    owned = _list_owned_files(directory)
    _check_replaceable(directory, provenance, checksums, owned)
    if owned and holds_other_report(directory, provenance):
        old = find_previous_directory(directory)
        old.mkdir()
    # The manifest lists both reports during the swap, so that a kill leaves no file unlisted.
    combined, final = staging / "combined", staging / "final"
    _write_manifest(combined, _read_manifest(directory)[0], {*owned.items(), *checksums.items()})
    _write_manifest(final, provenance.format_identity(directory), checksums.items())
    try:
        combined.replace(manifest)
        for name in owned:
            (directory / name).replace(old / name)
        for name in checksums:
            (new / name).replace(directory / name)
    except BaseException:
        for name in checksums:
            if not (new / name).exists():
                (directory / name).unlink()
        for path in list(old.iterdir()):
            path.replace(directory / path.name)
        old.rmdir()
        raise
    final.replace(manifest)
