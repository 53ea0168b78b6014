"""Read the rows of a SCALE-Sim topology, in any CSV dialect."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.frontend import limits
from dspsim.frontend.topology_header import (
    COMMENT,
    GEMM_FIELDS,
    ROW_FORMATS,
    ColumnLayout,
    infer_layout,
    is_numeric,
    parse_header,
    parse_integer,
)
from dspsim.reading import read_csv_records

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")


class TopologyRow(NamedTuple):
    line: int
    name: str
    values: Mapping[str, int]
    """By field: all of ``CONV_FIELDS`` or ``GEMM_FIELDS``, and the optional ones that are set."""
    sparsity: tuple[int, int]
    """N and M, where N of every M weights are non-zero."""
    has_same_padding: bool


def _parse_sparsity(cell: str) -> tuple[int, int]:
    # A spreadsheet saves 2:4 as a time of day.
    match = re.fullmatch(r"(\d{1,4}) ?: ?(\d{1,4})(?::00)?(?: AM)?", cell)
    if not match or not 0 < int(match[1]) <= int(match[2]):
        raise ValueError(f"the density '{cell:.40}' must be N:M with 0 < N <= M, as in 2:4")
    return int(match[1]), int(match[2])


def _assign_cells(cells: Sequence[str], layout: ColumnLayout) -> dict[str, str]:
    """Return the non-empty cells by field, and reject values whose meaning is unknown."""
    assigned = {}
    for column, cell in enumerate(cells):
        field = layout.fields[column] if column < len(layout.fields) else None
        if not cell or field == COMMENT:
            continue
        if field == "name" or field in layout.required_fields:
            assigned[field] = cell
            continue
        if cell == "-" or (cell.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cell)):
            continue
        heading = layout.headings[column] if column < len(layout.headings) else ""
        follows_field = 0 < column <= len(layout.fields) and layout.fields[column - 1] not in (
            None,
            COMMENT,
        )
        if field:
            assigned[field] = cell
        elif heading:
            raise ValueError(
                f"the column '{heading:.40}' is unknown or repeated, and ignoring it could change "
                "the layer; remove it, or rename it to 'Comment'"
            )
        elif follows_field and re.match(r"\d+ ?:", cell):
            assigned.setdefault("sparsity", cell)
        elif follows_field and is_numeric(cell):
            raise ValueError(
                f"'{cell:.40}' in column {column + 1} has no heading; add one, such as "
                "'Stride width', 'Batch size' or 'Comment'"
            )
    return assigned


def _parse_row(line: int, cells: Sequence[str], layout: ColumnLayout) -> TopologyRow:
    assigned, values = _assign_cells(cells, layout), {}
    name = assigned.pop("name", "")
    sparsity = _parse_sparsity(assigned.pop("sparsity", "1:1"))
    padding_mode = assigned.get("padding", "").lower()
    if padding_mode in ("same", "valid"):
        del assigned["padding"]
    for field in dict.fromkeys((*layout.required_fields, *assigned)):
        value, minimum = parse_integer(assigned.get(field, "")), int("padding" not in field)
        if value is None or value < minimum:
            description = f"is '{assigned[field]:.40}'" if field in assigned else "is missing"
            raise ValueError(f"{field} {description}; it must be an integer of at least {minimum}")
        values[field] = value
    if name.lower().rstrip(":") in ("total", "totals", "sum"):
        raise ValueError(f"'{name}' may be a sum and not a layer; remove the row, or rename it")
    name = "".join(filter(str.isprintable, name)) or f"line{line}"
    return TopologyRow(line, name, values, sparsity, padding_mode == "same")


def read_rows(path: Path) -> list[TopologyRow]:
    records = [(line, cells) for line, cells in read_csv_records(path) if any(cells)]
    headers: dict[int, ColumnLayout] = {}
    rows: list[TopologyRow] = []
    header, line = None, 0
    try:
        for line, cells in records:
            if layout := parse_header(cells):
                headers[line] = layout
        first_header_line = next(iter(headers), 0)
        for line, cells in records:
            if line in headers:
                header = headers[line]
                continue
            filled = [cell for cell in cells if cell]
            number_count = sum(map(is_numeric, filled[1:]))
            if line < first_header_line:
                is_title = number_count < len(GEMM_FIELDS)
            else:
                is_title = not number_count and (len(filled) == 1 or not rows)
            if is_title or filled[0].startswith("#"):
                continue
            layout = header if headers else infer_layout(cells)
            if layout is None or (
                not header and rows and layout.required_fields[0] not in rows[-1].values
            ):
                raise ValueError(f"this row is ambiguous without a header; {ROW_FORMATS}")
            rows.append(_parse_row(line, cells, layout))
            if len(rows) > limits.MAX_NODE_COUNT:
                raise ValueError(f"the file has over {limits.MAX_NODE_COUNT:,} layers, the limit")
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    if not rows:
        raise InputError(f"{path}: it holds no layers; {ROW_FORMATS}")
    return rows
