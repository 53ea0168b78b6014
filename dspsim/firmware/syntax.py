"""C types, literals, identifiers and comments. A user's text never becomes code."""

import math
import re
import textwrap
from collections.abc import Iterable

import numpy as np

type DType = np.dtype[np.generic]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
HALF_FLOAT_NAMES = ("float16", "bfloat16")
"""C11 lacks these types. Only a model's inputs and outputs have them."""
_MAX_IDENTIFIER_LENGTH = 32
_LINE_WIDTH = 100


def get_type_suffix(dtype: DType) -> str:
    """Return ``f32``, ``i8`` and so on, or the fields' suffixes for a structure."""
    if dtype.fields:
        return "_".join(get_type_suffix(field[0]) for field in dtype.fields.values())
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def get_c_type(dtype: DType) -> str:
    if dtype.name in HALF_FLOAT_NAMES:
        return "uint16_t"
    if dtype.names:
        return "".join(name.title() for name in dtype.names) + "_" + get_type_suffix(dtype)
    return {"float32": "float", "float64": "double", "bool": "bool"}.get(dtype.name, f"{dtype}_t")


def format_literal(value: float, dtype: DType) -> str:
    """Format ``value`` so that a C compiler reads exactly the same value of ``dtype``."""
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        return "INT64_MIN" if value == -(2**63) else f"{int(value)}{'u' * (value >= 2**63)}"
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if dtype == FLOAT32 else np.float64(value)
    if math.isfinite(rounded):
        return str(rounded) + "f" * (dtype == FLOAT32)
    return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"


def format_list(items: Iterable[object]) -> str:
    """Format an initializer list, which C does not allow to be empty."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def format_array(name: str, values: Iterable[float], dtype: DType) -> str:
    items = ", ".join(format_literal(value, dtype) for value in values)
    header = f"static const {get_c_type(dtype)} {name}[] = {{"
    if len(header) + len(items) + 2 <= _LINE_WIDTH:
        return f"{header}{items}}};"
    lines = textwrap.wrap(items, _LINE_WIDTH - 4, break_on_hyphens=False)
    return "\n    ".join([header, *lines]) + "\n};"


def make_identifier(text: str) -> str:
    """Reduce ``text`` to the end of an identifier. The caller adds a prefix that is unique."""
    return "_".join(re.findall("[a-z0-9]+", text.lower()))[-_MAX_IDENTIFIER_LENGTH:].strip("_")


def escape_comment(text: str) -> str:
    """Escape what could end or nest a comment, continue its line, or form a trigraph."""
    escaped = text.encode("unicode_escape").decode("ascii")
    return escaped.replace("*", r"\x2a").replace("?", r"\x3f")


def format_string(text: str) -> str:
    """Format a string literal of the UTF-8 bytes of ``text``."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode("utf-8", "backslashreplace")
    )
    return f'"{"".join(characters)}"'


class Definitions:
    """File-scope definitions in the order of first use. Equal ones share a name."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}
        self._pending: list[str] = []

    def _create_name(self, key: object, prefix: str) -> str:
        self._counts[prefix] = self._counts.get(prefix, 0) + 1
        name = self._names[key] = f"{prefix}_{self._counts[prefix]}"
        return name

    def add_definition(self, prefix: str, before_name: str, after_name: str) -> str:
        """Return the name of the definition whose text surrounds that name."""
        key = (before_name, after_name)
        if key not in self._names:
            self._pending.append(before_name + self._create_name(key, prefix) + after_name)
        return self._names[key]

    def define_array(self, prefix: str, values: np.ndarray) -> str:
        key = (values.dtype, values.tobytes())
        if key not in self._names:
            name = self._create_name(key, prefix)
            self._pending.append(format_array(name, values.ravel().tolist(), values.dtype))
        return self._names[key]

    def take_pending(self) -> list[str]:
        """Return the definitions that are new since the previous call."""
        pending, self._pending = self._pending, []
        return pending
