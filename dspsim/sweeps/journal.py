"""Finished points, appended to a file as they arrive so that a sweep can resume."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from dspsim.errors import InputError
from dspsim.report.output_directory import JOURNAL_NAME
from dspsim.sweeps.evaluator import Outcome


class Journal:
    """Outcomes by the hash of their inputs. Without a directory, nothing is stored."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / JOURNAL_NAME if directory else None
        self._lines: dict[str, str] = {}
        if self._path:
            with self._translate_os_errors():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a+b") as file:
                    file.seek(0)
                    pairs = (line.decode("latin-1").partition(" ") for line in file)
                    self._lines = {key: text for key, _, text in pairs}

    def get_outcome(self, key: str) -> Outcome | None:
        try:
            return Outcome(*json.loads(self._lines.get(key, "")))
        except ValueError, TypeError:  # absent, or truncated by a kill
            return None

    def add_outcome(self, key: str, outcome: Outcome) -> None:
        if self._path:
            # One write in append mode, on a line of its own, is safe beside another sweep.
            with self._translate_os_errors(), self._path.open("ab", buffering=0) as file:
                file.write(f"\n{key} {json.dumps(outcome)}".encode())

    @contextlib.contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{error.filename or self._path}: cannot be written: {error.strerror}; "
                "choose another directory with --out"
            ) from None
