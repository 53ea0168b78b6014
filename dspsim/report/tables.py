"""A table, independent of whether the terminal, the page or a notebook lays it out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """The sort key of a number. Text has none."""


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[dict[str, Cell]]
    """Cells by column name. All rows have the same columns."""
    optional_columns: tuple[str, ...] = ()
    """The columns that a terminal drops, from the last to the first, until the table fits."""
    weights: Sequence[float] = ()
    """The importance of each row, if the table may be truncated."""
    note: str = ""

    @property
    def is_numeric(self) -> dict[str, bool]:
        """Whether each column holds numbers."""
        return {
            name: any(row[name].value is not None for row in self.rows) for name in self.rows[0]
        }

    def drop_columns(self, names: Collection[str]) -> Table:
        rows = [{k: cell for k, cell in row.items() if k not in names} for row in self.rows]
        return replace(self, rows=rows)

    def drop_empty_columns(self) -> Table:
        names = [name for name in self.rows[0] if all(r[name].text == "-" for r in self.rows)]
        return self.drop_columns(names)

    def truncate_rows(self, row_count: int) -> Table:
        """Keep the ``row_count`` rows with the largest weights."""
        if len(self.weights) <= row_count:
            return self
        indices = sorted(range(len(self.rows)), key=lambda i: -self.weights[i])[:row_count]
        title = f"{self.title}: the {row_count} heaviest of {len(self.rows):,}"
        return replace(self, title=title, rows=[self.rows[index] for index in indices])


def build_cell(value: float | None, formatter: Callable[[Any], str] = "{:,.0f}".format) -> Cell:
    return Cell("-") if value is None else Cell(formatter(value), value)
