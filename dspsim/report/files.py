"""JSON, CSV and array files with escaped names and deterministic bytes."""

import csv
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dspsim.ir.graph import Array
from dspsim.spreadsheets import escape_formula

FORMAT = 1
"""The ``format`` field of the JSON files."""


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", "ascii", newline="\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for every key of any row. No text becomes a formula in a spreadsheet."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_escape_cell, names))
    writer.writerows([_escape_cell(row.get(name)) for name in names] for row in rows)
    text = buffer.getvalue()
    # Without a byte-order mark, Excel reads UTF-8 in the local code page.
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def _escape_cell(cell: Any) -> Any:
    return escape_formula(cell) if isinstance(cell, str) else cell


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Like ``numpy.savez``, which cannot take an array named ``file`` or ``allow_pickle``."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(name.replace("\0", r"\x00") + ".npy")
            with archive.open(entry, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
