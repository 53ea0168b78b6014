"""The files of a sweep's report."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dspsim.report import formatting, sweep_findings
from dspsim.report.charts.sweeps import build_sweep_charts
from dspsim.report.files import write_csv, write_json
from dspsim.report.output_directory import replace_report
from dspsim.report.page import Part, write_page
from dspsim.report.png import write_png
from dspsim.report.sweep_findings import Finding
from dspsim.report.tables import Cell, Table, build_cell

if TYPE_CHECKING:
    from dspsim.sweeps.result import SweepResult

_MAX_ROWS = 2_000
_MAX_FINDINGS = 12
_MAX_REMARKS = 5


def save_sweep_report(result: SweepResult, directory: Path) -> None:
    """Write the whole report, replacing an earlier one."""
    findings = list(islice(sweep_findings.iterate_findings(result), _MAX_FINDINGS))
    charts = list(build_sweep_charts(result, findings))
    listings = [(finding.title.partition(". ")[0], finding.point_indices) for finding in findings]
    if not result.goal.objective:
        listings.append(("Pareto front", list(result.front)))
    title = "Simulated points" if result.goal.objective else "All points"
    listings.append((title, list(range(len(result.points)))))
    tables = [_build_table(result, title, indices) for title, indices in listings if indices]
    sections: dict[str, list[Part]] = {"Plots": [*charts], "Designs": [*tables]}
    subtitle = (
        f"{sweep_findings.describe_subject(result)}; {sweep_findings.describe_counts(result)}"
    )
    with replace_report(directory, result.provenance) as staging:
        write_csv(staging / "sweep.csv", result.rows())
        write_json(staging / "sweep.json", result.to_dict())
        for chart in charts:
            write_png(staging, chart)
        summary_lines = _iterate_summary_lines(result, findings)
        write_page(staging / "report.html", result.name, subtitle, summary_lines, sections)


def _iterate_summary_lines(
    result: SweepResult, findings: Sequence[Finding]
) -> Iterator[tuple[str, str]]:
    yield "Axes", ", ".join(result.axes)
    for finding in findings:
        points = [
            ", ".join(
                f"{name} {cell.text}"
                for name, cell in sweep_findings.build_point_cells(result, index).items()
                if cell.text != "-"
            )
            for design in finding.designs[:1]
            for index in design
        ]
        suffix = f"; and {len(finding.designs) - 1} more" * (len(finding.designs) > 1)
        yield "Result", ": ".join(filter(None, [finding.title, "; ".join(points)])) + suffix
    for design in findings[0].designs[:1] if findings else ():
        yield from (("In full", result.command(index)) for index in design)
    if not result.goal.objective:
        yield "Pareto front", formatting.format_count(len(result.front), "design")
    yield from sweep_findings.iterate_remarks(result, _MAX_REMARKS)


def _build_table(result: SweepResult, title: str, indices: Sequence[int]) -> Table:
    has_output_errors = any("output_error" in point.totals for point in result.points)
    rows = []
    for index in indices[:_MAX_ROWS]:
        totals = result.points[index].totals
        row = sweep_findings.build_point_cells(result, index)
        if not has_output_errors:
            del row["output error"]
        row["on chip"] = build_cell(totals.get("onchip_bytes"), formatting.format_size)
        row["util."] = build_cell(totals.get("utilization"), formatting.format_percentage)
        rows.append(row | {"in full": Cell(result.command(index))})
    note = f"The first {len(rows):,} of {len(indices):,}; sweep.csv has them all."
    return Table(title, rows, note=note if len(rows) < len(indices) else "")
