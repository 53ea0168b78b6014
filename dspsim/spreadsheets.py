"""Keep the text of a CSV field from becoming a formula in a spreadsheet."""

import re

_CELL_START = "(^|;)"
"""Where the list separator is a semicolon, a spreadsheet starts a new cell after each."""


def escape_formula(text: str) -> str:
    return re.sub(rf"{_CELL_START}(?=\s*[-+=@])", r"\1'", text)


def unescape_formula(text: str) -> str:
    return re.sub(f"{_CELL_START}'", r"\1", text)
