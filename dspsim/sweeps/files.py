"""The files that a point's result depends on."""

import hashlib
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dspsim.config.dependencies import iterate_paths
from dspsim.errors import InputError
from dspsim.settings import Settings


@dataclass(frozen=True)
class FileBundle:
    """A model with its weight files, an input file, or a directory of frames."""

    path: Path
    members: tuple[Path, ...]
    digest: str
    file_stats: tuple[tuple[int, int], ...]

    def verify_unchanged(self) -> None:
        """Raise InputError if a member was modified after it was hashed."""
        if _read_file_stats(self.members) != self.file_stats:
            raise InputError(f"{self.path}: changed during the sweep; run the same command again")


def list_input_paths(settings: Settings) -> list[Path]:
    return list(iterate_paths(settings))


def bundle_files(path: Path) -> FileBundle:
    try:
        members = tuple(_iterate_members(path))
        file_stats = _read_file_stats(members)
        return FileBundle(path, members, _compute_digest(members), file_stats)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from None


def compute_source_digest() -> str:
    """Hash dspsim's source; a version number misses changes to an editable install."""
    package = Path(__file__).parents[1]
    files = {*package.rglob("*.py"), *(package / "kernels").glob("*.py")}
    return _compute_digest(sorted(files))


def _compute_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(repr(path.name).encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read_file_stats(paths: Iterable[Path]) -> tuple[tuple[int, int], ...]:
    stats = [path.stat() for path in paths if path.exists()]
    return tuple((stat.st_size, stat.st_mtime_ns) for stat in stats)


def _iterate_members(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from sorted(member for member in path.iterdir() if member.is_file())
        return
    yield path
    if path.suffix.lower() == ".onnx" and _contains_bytes(path, b"location"):
        from dspsim.frontend.onnx_file import list_weight_files

        yield from list_weight_files(path)


def _contains_bytes(path: Path, pattern: bytes) -> bool:
    """Search the file for ``pattern``, which avoids importing onnx for most models."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(pattern) >= 0
