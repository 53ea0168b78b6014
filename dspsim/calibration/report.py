"""The files of a validation's report."""

from pathlib import Path

import numpy as np

from dspsim.calibration import text
from dspsim.provenance import Provenance
from dspsim.report import formatting
from dspsim.report.charts import marks as m
from dspsim.report.charts.marks import Axis, Chart, Dots, Line, Mark
from dspsim.report.files import write_csv, write_json
from dspsim.report.output_directory import replace_report
from dspsim.report.page import Part, write_page
from dspsim.report.png import write_png
from dspsim.report.summary_lines import Record
from dspsim.units import TIME

_MAX_ROW_LABELS = 80
_BAND_PERCENT = 10


def save_report(record: Record, directory: Path, provenance: Provenance) -> None:
    charts = [_build_time_chart(record), _build_error_chart(record)] if record["rows"] else []
    sections: dict[str, list[Part]] = {
        "Plots": [*charts],
        "Table": [*text.build_validation_tables(record)],
    }
    with replace_report(directory, provenance) as temporary_directory:
        for name, rows in (("validation", record["rows"]), ("energy", record["energy"]["rows"])):
            if rows:
                write_csv(temporary_directory / f"{name}.csv", rows)
        write_json(temporary_directory / "validation.json", record)
        for chart in charts:
            write_png(temporary_directory, chart)
        heading, summary_lines = text.format_heading(record), text.iterate_summary_lines(record)
        write_page(
            temporary_directory / "report.html", "Validation", heading, summary_lines, sections
        )


def _get_column(record: Record, key: str) -> list[float]:
    return [row[key] for row in record["rows"]]


def _list_predictors(record: Record) -> list[tuple[str, str, str, str, list[str]]]:
    """Each predictor's name, colour, keys of time and error, and each row's tooltip."""
    return [
        (
            *predictor,
            [f"{row['id']}\n{text.format_error(row[predictor[3]])}" for row in record["rows"]],
        )
        for predictor in (
            ("fitted roofline", m.ORANGE, "roofline_seconds", "roofline_error"),
            ("dspsim", m.BLUE, "predicted_seconds", "error"),
        )
    ]


def _build_time_chart(record: Record) -> Chart:
    measured = _get_column(record, "measured_seconds")
    dots = [
        Dots(name, colour, measured, _get_column(record, key), tooltips)
        for name, colour, key, _, tooltips in _list_predictors(record)
    ]
    times = np.concatenate([measured, *(mark.y for mark in dots)])
    span = times.min() / 1.5, times.max() * 1.5
    x, y = (m.build_log_axis(title, *span, TIME) for title in ("measured", "predicted"))
    marks: list[Mark] = [Line("exact", m.GREY, span, span, "thin"), *dots]
    return Chart("validation", "Predicted against measured time", x, y, marks, 420)


def _build_error_chart(record: Record) -> Chart:
    names = [formatting.shorten_name(row["id"], 32) for row in record["rows"]]
    rows = np.arange(len(names)) + 0.5
    dots = [
        Dots(name, colour, np.multiply(_get_column(record, key), 100), rows, tooltips)
        for name, colour, _, key, tooltips in _list_predictors(record)
    ]
    errors = np.concatenate([[-_BAND_PERCENT, _BAND_PERCENT], *(mark.x for mark in dots)])
    margin = np.ptp(errors) / 20
    x = Axis("error in time (%)", (errors.min() - margin, errors.max() + margin))
    edges = np.array([-1, -1, np.nan, 1, 1]) * _BAND_PERCENT
    band = Line(
        f"within {_BAND_PERCENT}%", m.GREY, edges, [0, len(names), 0, 0, len(names)], "dashed"
    )
    y = m.build_row_axis(names, max_tick_count=_MAX_ROW_LABELS)
    height = 18 * min(len(names), _MAX_ROW_LABELS) + 30
    caption = "To the right, the prediction is too slow."
    return Chart("errors", "Error of each row", x, y, [band, *dots], height, caption)
