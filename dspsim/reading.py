"""Read a user's file within a size limit, and parse CSV in any common dialect."""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dspsim.errors import InputError

MAX_CSV_BYTES = 2**23
_GIT_LFS_PREFIX = b"version https://git-lfs"


def get_file_title(path: Path) -> str:
    """Return the file's stem, as valid text even if its bytes are not UTF-8."""
    return os.fsencode(path.stem).decode(errors="replace")


def is_tflite(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".tflite"


@contextmanager
def open_input_file(path: Path, limit_bytes: int) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: this is not a regular file; name the file itself")
        if (size_bytes := path.stat().st_size) > limit_bytes:
            raise InputError(
                f"{path}: its {size_bytes:,} bytes are over the limit of {limit_bytes:,}; "
                "check that this is the right file"
            )
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def reject_git_lfs_pointer(path: Path, stream: BinaryIO) -> None:
    if stream.read(len(_GIT_LFS_PREFIX)) == _GIT_LFS_PREFIX:
        raise InputError(f"{path}: this is a Git LFS pointer, not the model; run 'git lfs pull'")
    stream.seek(0)


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    with open_input_file(path, limit_bytes) as stream:
        return stream.read()


def read_csv_records(path: Path, neighbor_pattern: str = r"\d") -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells.

    The delimiter is the most frequent one between two characters that match ``neighbor_pattern``.
    """
    try:
        text = read_bytes(path, MAX_CSV_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as CSV UTF-8") from None
    gap = r"[^\w\n,;]{0,20}"
    delimiter = max(
        ",;\t",
        key=lambda d: len(re.findall(neighbor_pattern + gap + d + gap + neighbor_pattern, text)),
    )
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=False
    )
    try:
        for record in reader:
            if any("\n" in cell and re.search(rf"\d\s*{delimiter}\s*\d", cell) for cell in record):
                raise csv.Error("a quoted cell spans other rows")
            yield reader.line_num, [" ".join(cell.replace("\ufeff", "").split()) for cell in record]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from None
