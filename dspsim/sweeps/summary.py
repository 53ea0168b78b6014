"""A sweep's findings, as text for the terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import islice

from dspsim.errors import escape_control_characters
from dspsim.report import sweep_findings
from dspsim.report.formatting import align_values
from dspsim.sweeps.result import SweepResult

MAX_ROWS = 12
MAX_FINDINGS = 6
MAX_REMARKS = 3


def format_sweep_summary(result: SweepResult) -> str:
    return "\n".join(
        escape_control_characters(line)
        for text in _iterate_paragraphs(result)
        for line in text.split("\n")
    )


def _iterate_paragraphs(result: SweepResult) -> Iterator[str]:
    subject = sweep_findings.describe_subject(result)
    counts = sweep_findings.describe_counts(result)
    yield _wrap_text(f"{result.name}: {subject}; {counts}")
    if result.front and not result.goal.objective:
        yield f"\nPareto front over {sweep_findings.describe_objectives(result)}:"
        last = len(result.front) - 1
        ranks = sorted({round(row * last / (MAX_ROWS - 1)) for row in range(MAX_ROWS)})
        yield from _format_table(result, [result.front[rank] for rank in ranks], last + 1)
    if tradeoffs := _list_error_tradeoffs(result):
        yield "\nOutputs against speed:"
        yield from _format_table(result, tradeoffs[:MAX_ROWS], len(tradeoffs))
    for finding in islice(sweep_findings.iterate_findings(result), MAX_FINDINGS):
        yield "\n" + _wrap_text(finding.title + (":" if finding.designs else "."))
        if indices := finding.point_indices:
            yield from _format_table(result, indices[:MAX_ROWS], len(indices))
            yield "In full:" if len(finding.designs) == 1 else "The first, in full:"
            yield from (f"  {result.command(index)}" for index in finding.designs[0][:MAX_ROWS])
    yield ""
    for label, text in sweep_findings.iterate_remarks(result, MAX_REMARKS):
        yield _wrap_text(f"{label}: {text}")


def _list_error_tradeoffs(result: SweepResult) -> list[int]:
    """Return the fastest point for each distinct output error, if there are several."""
    fastest: dict[float, int] = {}
    simulated = [index for group in result.groups for index in group]
    for index in sorted(simulated, key=result.get_time):
        if (error := result.points[index].totals.get("output_error")) is not None:
            fastest.setdefault(float(f"{error:.3g}"), index)
    return [fastest[error] for error in sorted(fastest)] if len(fastest) > 1 else []


def _format_table(result: SweepResult, indices: Sequence[int], total_count: int) -> Iterator[str]:
    rows = [sweep_findings.build_point_cells(result, index) for index in indices]
    names = [name for name in rows[0] if any(row[name].text != "-" for row in rows)]
    if not result.energy and result.goal.objective != "energy":
        names = [name for name in names if name != "energy"]
    if {"schedule", "stream.schedule"} <= set(names) and all(
        row["schedule"].text == row["stream.schedule"].text for row in rows
    ):
        names.remove("schedule")
    lines = [names, *([row[name].text[:32] for name in names] for row in rows)]
    yield from (f"  {line}" for line in align_values(lines, [True] * len(names)))
    if len(indices) < total_count:
        yield f"  and {total_count - len(indices):,} more, in sweep.json"


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, 79, break_long_words=False, break_on_hyphens=False)
