"""The tables that compare runs, and the selection of tables for the summary."""

from itertools import takewhile

from dspsim.report.formatting import (
    format_cause,
    format_energy,
    format_factor,
    format_number,
    format_percentage,
    format_settings,
    format_size,
    format_time,
    has_single_core,
)
from dspsim.report.layer_tables import build_compression_table, build_layers_table
from dspsim.report.summary_lines import Record
from dspsim.report.tables import Cell, Table, build_cell

MAX_BRIEF_ROWS = 10


def build_brief_tables(result: Record, row_count: int = MAX_BRIEF_ROWS) -> list[Table]:
    """The summary's tables, with ``row_count`` layers. Up to twice as many are listed whole."""
    runs = result["runs"]
    compressed_run = next((run for run in runs if run["compression"]), runs[0])
    compression = build_compression_table(result, compressed_run)
    layers = build_layers_table(runs[0], find_baseline(result, runs[0]))
    is_whole = not compression and row_count == MAX_BRIEF_ROWS
    if is_whole and len(runs[0]["layers"]) <= 2 * row_count:
        row_count *= 2
    tables = (build_runs_table(result), layers, compression, build_advice_table(result))
    return [table.truncate_rows(row_count) for table in tables if table]


def find_baseline(result: Record, run: Record) -> Record | None:
    """None if there is no baseline, or ``run`` is the baseline."""
    others = (other for other in result["runs"] if other is not run)
    return next((other for other in others if other["name"] == result["baseline"]), None)


def build_runs_table(result: Record) -> Table | None:
    runs, baseline, differences = result["runs"], result["baseline"], result["differences"]
    if len(runs) == 1:
        return None
    time_column = "first frame" if any(run["stream"] or run["tasks"] for run in runs) else "time"
    rows, first_settings = [], differences[runs[0]["name"]]
    for run in runs:
        comparison, check = run["against_baseline"] or {}, run["check"]
        difference = (comparison.get("outputs") or {}).get("max_abs_difference")
        stream = run["stream"] or {}
        settings = {
            key: value
            for key, value in differences[run["name"]].items()
            if run is runs[0] or value != first_settings[key]
        }
        if run is not runs[0]:  # a changed key says more than the whole section that holds it
            sections = {key.partition(".")[0] for key in settings if "." in key}
            settings = {k: v for k, v in settings.items() if k not in sections or v[:1] != "{"}
        row = {
            "run": Cell(run["name"]),
            time_column: build_cell(run["seconds"], format_time),
            "frames/s": build_cell(stream.get("max_frames_per_second"), format_number),
            "latency": build_cell(stream.get("latency_seconds"), format_time),
            "speed-up": build_cell(comparison.get("speedup"), format_factor),
            "util.": build_cell(run["utilization"], format_percentage),
            "DDR": build_cell(run["ddr_read_bytes"] + run["ddr_write_bytes"], format_size),
            "weights": build_cell(run["weight_bytes"], format_size),
            "energy (estimate)": build_cell(run["energy_joules"], format_energy),
            "bottleneck": Cell(format_cause(run["bottleneck"], has_single_core(run))),
            "check": Cell("-" if not check else "ok" if check["ok"] else "FAILED"),
            "max diff.": build_cell(difference, "{:.2g}".format),
            "settings": Cell(format_settings(settings) or "-"),
        }
        rows.append(row)
    title = f"Runs, against the baseline '{baseline}'" if baseline else "Runs"
    optional = ("util.", "DDR", "bottleneck", "settings", "weights", "energy (estimate)")
    return Table(title, rows, optional).drop_empty_columns()


def build_advice_table(result: Record) -> Table | None:
    advice, run = result["advice"] or (), result["runs"][0]
    time_column = "period" if run["stream"] or run["tasks"] else "time"
    rows = [
        {
            "change": Cell(entry["change"]),
            time_column: build_cell(entry["seconds"], format_time),
            "speed-up": build_cell(entry["speedup"], format_factor),
            "option": Cell(entry["option"]),
        }
        for entry in advice
    ]
    changes_by_error: dict[str, list[str]] = {}
    for entry in advice:
        changes_by_error.setdefault(entry["error"], []).append(entry["change"])
    is_unchecked = not run["check"] and any(entry["key"] == "dtype" for entry in advice)
    notes = ["No outputs were checked, so another type may be unusable."] * is_unchecked
    notes += [
        f"{', '.join(names)}: {_shorten_error(error)}."
        for error, names in changes_by_error.items()
        if error
    ]
    return (
        Table("What would help, as simulated", rows, (time_column,), note=" ".join(notes))
        if rows
        else None
    )


def _shorten_error(error: str) -> str:
    """Of a refusal that lists several causes, keep the heading, one cause and its nodes."""
    heading, *lines = error.splitlines()
    details = takewhile(lambda line: line.startswith(" "), lines[1:])
    parts = (line.removeprefix("- ").strip() for line in (heading, *lines[:1], *details))
    return " ".join(parts).rstrip(".:")
