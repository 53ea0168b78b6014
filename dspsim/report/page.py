"""``report.html``, and the summary that a notebook shows."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL.Image import Image

from dspsim.errors import escape_control_characters
from dspsim.report.charts.marks import Chart
from dspsim.report.interactive import serialize_chart
from dspsim.report.run_tables import build_brief_tables
from dspsim.report.summary_lines import build_summary_lines, format_subtitle
from dspsim.report.tables import Table

if TYPE_CHECKING:
    from dspsim.result import Result


@dataclass(frozen=True)
class Summary:
    lines: Iterable[tuple[str, str]]


@dataclass(frozen=True)
class RunPanels:
    """The parts of each run, by name. The page shows those of the selected run."""

    parts: Mapping[str, Sequence[Part]]


Part = Table | Chart | Sequence[Chart] | Image | Summary | RunPanels
"""For a sequence of charts, the page shows a selector."""


def write_page(
    path: Path,
    title: str,
    subtitle: str,
    summary: Iterable[tuple[str, str]],
    sections: dict[str, list[Part]],
) -> None:
    from plotly.offline import get_plotlyjs

    page = _render_template(
        "page.html.j2",
        title=title,
        subtitle=subtitle,
        summary=list(summary),
        sections={name: list(map(_convert_part, ps)) for name, ps in sections.items() if ps},
        plotly=get_plotlyjs(),
    )
    path.write_text(page, "utf-8", newline="\n")


def render_notebook_summary(result: Result) -> str:
    """HTML without scripts or style sheets, which a notebook would strip."""
    record = result.to_dict()
    return _render_template(
        "fragment.html.j2",
        title=f"{result.name}: {format_subtitle(record['runs'][0])}",
        summary=build_summary_lines(result.runs[0], record),
        tables=build_brief_tables(record),
    )


def _convert_part(part: Part) -> dict[str, Any]:
    match part:
        case Table():
            return {"table": part}
        case Summary():
            return {"summary": part.lines}
        case RunPanels():
            return {"runs": {name: list(map(_convert_part, ps)) for name, ps in part.parts.items()}}
        case Image():
            part.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
            return {"picture": base64.b64encode(buffer.getvalue()).decode()}
    charts = [part] if isinstance(part, Chart) else part
    return {"charts": charts, "data": list(map(serialize_chart, charts))}


def _render_template(template: str, **content: Any) -> str:
    loader = PackageLoader("dspsim.report", "assets")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = escape_control_characters
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    # Scripts and styles are inserted verbatim, without being parsed as templates.
    environment.globals["read_asset"] = lambda name: loader.get_source(environment, name)[0]
    return environment.get_template(template).render(content)
