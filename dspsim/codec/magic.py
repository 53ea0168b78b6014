"""Recognize ``.dspw`` files."""

from pathlib import Path

MAGIC = b"DSPW"


def is_archive(path: Path) -> bool:
    """Return whether ``path`` is a ``.dspw`` file, by its suffix or else its magic number."""
    if path.suffix.lower() == ".dspw":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError, ValueError:
        return False  # the caller's own read reports the error
