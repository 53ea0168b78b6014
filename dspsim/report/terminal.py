"""A result as plain text that fits the terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len

from dspsim.errors import escape_control_characters
from dspsim.report import formatting
from dspsim.report.names import shorten_names
from dspsim.report.run_tables import MAX_BRIEF_ROWS, build_brief_tables
from dspsim.report.summary_lines import build_summary_lines, format_subtitle
from dspsim.report.tables import Table

if TYPE_CHECKING:
    from dspsim.result import Result

_DEFAULT_SIZE = (80, 40)
"""Columns and lines, if the standard output is not a terminal."""
_PROMPT_LINES = 2
_MIN_WIDTH = 60
_MIN_ROW_COUNT = 3
_LABEL_WIDTH = 13
_MIN_NAME_WIDTH = 10


def print_text(result: Result) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(format_summary(result).encode(encoding, "backslashreplace").decode(encoding))


def format_summary(result: Result) -> str:
    record = result.to_dict()
    lines = wrap_text(f"{result.name}: {format_subtitle(record['runs'][0])}")
    for label, text in build_summary_lines(result.runs[0], record):
        lines += wrap_text(text, f"  {label:<{_LABEL_WIDTH}}")
    free_lines = shutil.get_terminal_size(_DEFAULT_SIZE).lines - _PROMPT_LINES - len(lines)
    for row_count in range(MAX_BRIEF_ROWS, _MIN_ROW_COUNT - 1, -1):
        tables = build_brief_tables(record, row_count)
        table_lines = [line for table in tables for line in ("", *format_table(table))]
        if len(table_lines) <= free_lines:
            return "\n".join(lines + table_lines)
    # Where two tables list layers, only the first keeps its rows.
    table_lines, has_layers = [], False
    for table in tables:
        is_repeated = has_layers and bool(table.weights)
        has_layers |= bool(table.weights)
        table_lines += ["", *(wrap_text(table.note, "  ") if is_repeated else format_table(table))]
    return "\n".join(lines + table_lines)


def wrap_text(text: str, prefix: str = "") -> list[str]:
    text, indent, width = escape_control_characters(text), " " * len(prefix), _get_width()
    # textwrap counts characters, and an East Asian character takes two columns.
    width = max(width // 2, width - cell_len(text) + len(text))
    return textwrap.wrap(
        text, width, initial_indent=prefix, subsequent_indent=indent, break_on_hyphens=False
    )


def format_table(table: Table) -> Iterator[str]:
    """Drop optional columns and shorten the names in the first column until the table fits."""
    widths = {
        name: max(cell_len(name), *(cell_len(row[name].text) for row in table.rows))
        for name in table.rows[0]
    }
    first_column, width = next(iter(widths)), _get_width()
    # Names may take a quarter of the line before any optional column is kept.
    name_width = min(widths.pop(first_column), width // 4)
    optional = {name: widths.pop(name) for name in table.optional_columns if name in widths}
    free_width = width - 2 - sum(column + 2 for column in widths.values()) - name_width
    for name, column in optional.items():
        if column + 2 <= free_width:
            free_width -= column + 2
        else:
            table = table.drop_columns([name])
    rows = [[cell.text for cell in row.values()] for row in table.rows]
    names = shorten_names([row[0] for row in rows], max(_MIN_NAME_WIDTH, name_width + free_width))
    rows = [list(table.rows[0]), *([name, *row[1:]] for name, row in zip(names, rows))]
    rows = [list(map(escape_control_characters, row)) for row in rows]
    if table.title.lower() != f"{first_column}s":  # the header would repeat the title
        yield from wrap_text(table.title)
    is_right_aligned = list(table.is_numeric.values())
    yield from (f"  {line}" for line in formatting.align_values(rows, is_right_aligned))
    yield from wrap_text(table.note, "  ")


def _get_width() -> int:
    return max(_MIN_WIDTH, shutil.get_terminal_size(_DEFAULT_SIZE).columns)
