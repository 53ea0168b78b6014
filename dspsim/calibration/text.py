"""Format a validation and a calibration as text and tables."""

from collections.abc import Iterable, Iterator, Mapping

from dspsim.report import formatting
from dspsim.report.summary_lines import Record
from dspsim.report.tables import Cell, Table, build_cell
from dspsim.report.terminal import format_table, wrap_text
from dspsim.units import ENERGY, POWER


def format_error(error: float) -> str:
    return f"{round(error, 3) + 0:+.1%}" if error < 99 else f"{error + 1:.2g}x"


def format_heading(record: Record) -> str:
    count = len(record["rows"]) + len(record.get("energy", {}).get("rows", ()))
    return f"{formatting.format_count(count, 'measurement')} in {record['source']}"


def iterate_summary_lines(record: Record) -> Iterator[tuple[str, str]]:
    if record["rows"]:
        yield "Simulator", _format_error_summary(record)
        yield "Roofline", _format_error_summary(record["roofline"])
    if record["energy"]["rows"]:
        yield "Energy", _format_error_summary(record["energy"])
    rows = [*record["rows"], *record["energy"]["rows"]]
    if fitted := sum(row["fitted"] for row in rows):
        quantifier = "all" if fitted == len(rows) else f"{fitted} of"
        yield "Note", f"the presets were fitted to {quantifier} these rows; others may miss by more"
    yield from (("Note", note) for note in record["notes"])


def build_validation_tables(record: Record) -> list[Table]:
    columns = {"predicted": "predicted_seconds", "error": "error", "roofline": "roofline_error"}
    note = (
        "Errors are in time: + means that the prediction is too slow. The roofline has a compute "
        "and a DDR efficiency for each platform and library, fitted to these rows, and the same "
        "launch."
    )
    energy_rows = [
        {
            "id": Cell(row["id"]),
            **{
                key: build_cell(row[key], (POWER if row["unit"] == "W" else ENERGY).format_value)
                for key in ("measured", "predicted")
            },
            "error": build_cell(row["error"], format_error),
        }
        for row in record["energy"]["rows"]
    ]
    tables = (
        _build_table("Measurements", record, columns, note),
        Table("Energy and power", energy_rows),
    )
    return [table for table in tables if table.rows]


def format_validation(record: Record) -> str:
    lines = [line for each in build_validation_tables(record) for line in (*format_table(each), "")]
    lines += wrap_text(format_heading(record))
    return "\n".join([*lines, *_format_labelled_lines(iterate_summary_lines(record))])


def format_calibration(record: Record) -> str:
    values = [
        {
            "key": Cell(each["key"].removeprefix("arithmetic.")),
            **{name: build_cell(each[name], "{:g}".format) for name in ("before", "after")},
            "+-": build_cell(each["uncertainty"], "{:.0%}".format),
        }
        for each in record["parameters"]
    ]
    stages = [stage for stage in ("before", "after", "left_out") if record[stage]]
    columns = {stage.replace("_", " "): f"error_{stage}" for stage in stages}
    errors = _build_table("Errors", record, columns)
    figures = [
        (label.capitalize(), _format_error_summary(record[stage]))
        for label, stage in zip(columns, stages)
    ]
    figures += [("Note", note) for note in record["notes"]]
    lines = [*format_table(Table("Parameters", values)), "", *format_table(errors), ""]
    return "\n".join([*lines, *wrap_text(format_heading(record)), *_format_labelled_lines(figures)])


def _build_table(title: str, record: Record, columns: Mapping[str, str], note: str = "") -> Table:
    rows = [
        {
            "id": Cell(row["id"]),
            **{
                name: build_cell(
                    row[key], formatting.format_time if key.endswith("seconds") else format_error
                )
                for name, key in {"measured": "measured_seconds", **columns}.items()
            },
        }
        for row in record["rows"]
    ]
    return Table(title, rows, note=note)


def _format_error_summary(figures: Record) -> str:
    percentages = (
        formatting.format_percentage(figures[f"{key}_error"]) for key in ("median", "p90", "max")
    )
    return "median error {}, 90th percentile {}, worst {}".format(*percentages)


def _format_labelled_lines(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [line for label, text in pairs for line in wrap_text(text, f"  {label:<11}")]
