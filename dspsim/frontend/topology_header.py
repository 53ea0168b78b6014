"""Assign a field to each column of a SCALE-Sim topology, from its header or from a row."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

CONV_FIELDS = ("height", "width", "filter height", "filter width", "channels", "filters", "stride")
GEMM_FIELDS = ("M", "N", "K")
ROW_FORMATS = f"a row is 'name, {', '.join(CONV_FIELDS)}' or 'name, {', '.join(GEMM_FIELDS)}'"
COMMENT = "comment"
"""The field of columns that cannot change a layer: remarks, row numbers and derived counts."""

_HEIGHT, _WIDTH = "(?:height|h|rows?|y)", "(?:width|w|cols?|columns?|x)"
_INPUT, _FILTER = "(?:ifmap|ifm|input|in|image|i)?", "(?:filter|filt|kernel|weight|f|k)"
_OUTPUT = "(?:ofmap|ofm|output|out|o)"
_WINDOW_FIELDS = {"stride": "strides?", "padding": "pad(?:s|ding)?", "dilation": "dilations?"}
_COMMON_HEADINGS = {
    "name": "layers?|(?:layer)?name",
    "sparsity": "(?:sparsity|density).*",
    "batch": "batch(?:size)?",
    COMMENT: "(?:comment|note|remark)s?|description|(?:layer)?(?:no|nr|number|id|idx|index)"
    "|[kmg]?(?:macs?|flops?|ops)|param(?:eter)?s|cycles|e[hw]?",
}
_CONV_HEADINGS = {
    "height": f"{_INPUT}{_HEIGHT}",
    "width": f"{_INPUT}{_WIDTH}",
    "filter height": f"{_FILTER}{_HEIGHT}|r",
    "filter width": f"{_FILTER}{_WIDTH}",
    "channels": f"(?:num|n)?{_INPUT}(?:channels?|ch|c)",
    "filters": "(?:num|n|numberof)?(?:filters?|filt|kernels)|(?:out|output)channels?",
    "groups": "(?:num|n)?groups?",
    "output height": f"{_OUTPUT}{_HEIGHT}",
    "output width": f"{_OUTPUT}{_WIDTH}",
    **_WINDOW_FIELDS,
    **{
        f"{field} {axis}": f"{pattern}{suffix}|{suffix}{pattern}"
        for field, pattern in _WINDOW_FIELDS.items()
        for axis, suffix in (("height", _HEIGHT), ("width", _WIDTH))
    },
    **_COMMON_HEADINGS,
}
_GEMM_HEADINGS = {**{field: field.lower() for field in GEMM_FIELDS}, **_COMMON_HEADINGS}
_MIN_KNOWN_HEADINGS = 3


class ColumnLayout(NamedTuple):
    required_fields: tuple[str, ...]
    fields: tuple[str | None, ...]
    """By column. None where the heading is unknown, repeated or empty."""
    headings: tuple[str, ...] = ()


def parse_integer(cell: str) -> int | None:
    """Thousands may be grouped, but not by points: 1.000 could be one or a thousand.

    An exponent needs a digit for every power of ten, since 1.02E+03 may be a rounded 1024.
    """
    if match := re.fullmatch(r"[0-9]\.([0-9]{1,20})[eE]\+?([0-9]{1,2})", cell):
        is_exact = int(match[2]) <= min(len(match[1]), 11) and float(cell).is_integer()
        return int(float(cell)) if is_exact else None
    match = re.fullmatch(r"\+?([0-9]{1,12}|[0-9]{1,3}(?:[,_ ][0-9]{3}){1,3})(?:\.00?)?", cell)
    return int(re.sub(r"\D", "", match[1])) if match else None


def is_numeric(cell: str) -> bool:
    return bool(re.match(r"[-+.]?\d", cell))


def _match_headings(cells: Sequence[str], patterns: Mapping[str, str]) -> list[str | None]:
    normalized = (
        re.sub(r"\(.*?\)|[^a-z]", "", c.lower()[:100]) if c != "#" else "no" for c in cells
    )
    return [next((f for f, p in patterns.items() if re.fullmatch(p, w)), None) for w in normalized]


def _assign_by_position(fields: list[str | None]) -> None:
    """Give the standard fields to the columns after the name, unless a heading contradicts that.

    Several of SCALE-Sim's own files label both the height and the width 'IFMAP Width'.
    """
    start = fields.index("name") + 1 if "name" in fields else 1
    fields += [None] * (start + len(CONV_FIELDS) - len(fields))
    candidate_fields = fields[start : start + len(CONV_FIELDS)]
    for index, (field, expected) in enumerate(zip(candidate_fields, CONV_FIELDS)):
        is_repeated = (
            index < 4 and field == candidate_fields[index ^ 1] and field == CONV_FIELDS[index ^ 1]
        )
        if field not in (None, expected) and not is_repeated:
            missing = next(name for name in CONV_FIELDS if name not in fields or name == expected)
            raise ValueError(f"no column is recognized as '{missing}'; {ROW_FORMATS}")
    fields[start : start + len(CONV_FIELDS)] = CONV_FIELDS


def parse_header(cells: Sequence[str]) -> ColumnLayout | None:
    """Return the layout that ``cells`` define, or None if they are not a header."""
    if sum(map(bool, cells)) < _MIN_KNOWN_HEADINGS or any(map(is_numeric, cells[1:])):
        return None
    required_fields: tuple[str, ...] = CONV_FIELDS
    fields = _match_headings(cells, _CONV_HEADINGS)
    if "stride" not in fields and {"stride height", "stride width"} <= set(fields):
        fields[fields.index("stride height")] = "stride"
    known_count = len(set(fields).intersection(CONV_FIELDS))
    if known_count < _MIN_KNOWN_HEADINGS:
        required_fields, fields = GEMM_FIELDS, _match_headings(cells, _GEMM_HEADINGS)
        if not set(fields).issuperset(GEMM_FIELDS):
            return None
    elif known_count < len(CONV_FIELDS):
        _assign_by_position(fields)
    if "name" not in fields and fields[0] in (None, COMMENT):
        fields[0] = "name"
    first_columns = {field: column for column, field in reversed(list(enumerate(fields)))}
    unique = (f if f == COMMENT or first_columns[f] == i else None for i, f in enumerate(fields))
    return ColumnLayout(required_fields, tuple(unique), tuple(cells))


def infer_layout(cells: Sequence[str]) -> ColumnLayout | None:
    """Return the layout of a row in a file without a header, or None if it is ambiguous."""
    count = len(list(takewhile(lambda cell: parse_integer(cell) is not None, cells[1:])))
    if count == len(CONV_FIELDS):
        return ColumnLayout(CONV_FIELDS, ("name", *CONV_FIELDS))
    if count == len(GEMM_FIELDS) and all(parse_integer(cell) is None for cell in cells[4:8]):
        return ColumnLayout(GEMM_FIELDS, ("name", *GEMM_FIELDS))
    return None
