"""The files of a run's report."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dspsim.analysis.run import Run
from dspsim.analysis.spans import list_spans
from dspsim.report import layer_tables, run_tables
from dspsim.report.charts import causes, memory
from dspsim.report.charts.marks import Chart
from dspsim.report.charts.regions import build_region_charts
from dspsim.report.charts.roofline import build_roofline_chart
from dspsim.report.charts.timeline import build_timeline_chart
from dspsim.report.files import FORMAT, write_arrays, write_csv, write_json
from dspsim.report.formatting import has_single_core
from dspsim.report.output_directory import replace_report
from dspsim.report.page import Part, RunPanels, Summary, write_page
from dspsim.report.plan import write_plan
from dspsim.report.png import write_png
from dspsim.report.summary_lines import (
    Record,
    build_summary_lines,
    build_task_record,
    format_subtitle,
)
from dspsim.report.trace import write_trace

if TYPE_CHECKING:
    from dspsim.result import Result

_PAGE_ONLY_CHARTS = ("local", "compute")


def save_run_report(result: Result, directory: Path, trace: bool = False) -> None:
    """Write the whole report, replacing an earlier one in ``directory``."""
    run, record = result.runs[0], result.to_dict()
    with replace_report(directory, result.provenance) as staging:
        write_json(staging / "result.json", record)
        write_csv(staging / "layers.csv", result.layers)
        write_plan(staging / "plan.json", run, list_all_transfers=trace)
        if result.outputs:
            write_arrays(staging / "outputs.npz", result.outputs)
        if run.golden:
            write_arrays(staging / "golden.npz", run.golden)
            write_json(staging / "golden.json", _describe_golden_tensors(run))
        if trace:
            write_trace(staging / "trace.json", run)
        if run.picture:
            run.picture.save(staging / "traffic.png", compress_level=1)
        panels = {
            f"{run.name}: {task}" if task else run.name: sections
            for index, run in enumerate(result.runs)
            for task, sections in _build_run_panels(run, record, index).items()
        }
        first_panel = next(iter(panels.values()))
        comparison = _build_comparison(record)
        for part in (*comparison, *(p for parts in first_panel.values() for p in parts)):
            chart = part[0] if isinstance(part, list) else part
            if isinstance(chart, Chart) and chart.name not in _PAGE_ONLY_CHARTS:
                write_png(staging, chart)
        sections: dict[str, list[Part]] = {"Summary": [], "Traffic": [], "Overview": comparison}
        for title in first_panel:
            parts_by_run = {name: panel[title] for name, panel in panels.items()}
            if any(parts_by_run.values()):
                sections[title] = [RunPanels(parts_by_run)]
        if table := layer_tables.build_layer_comparison_table(record["runs"]):
            sections["Layers"].append(table)
        subtitle = format_subtitle(record["runs"][0])
        write_page(staging / "report.html", result.name, subtitle, (), sections)


def _build_comparison(record: Record) -> list[Part]:
    tables = [run_tables.build_runs_table(record), run_tables.build_advice_table(record)]
    has_cycles = any(run["cycles"] for run in record["runs"])
    return [*([causes.build_runs_chart(record)] if has_cycles else []), *filter(None, tables)]


def _build_run_panels(run: Run, record: Record, index: int) -> dict[str, dict[str, list[Part]]]:
    """The parts of run ``index`` by section, for each task or under the empty name."""
    run_record = record["runs"][index]
    baseline = None if run.task_runs else run_tables.find_baseline(record, run_record)
    lines = [("Run", format_subtitle(run_record))] * bool(index)
    time_series = _build_time_series(run)
    panels = {}
    for task, task_run in (run.task_runs or {"": run}).items():
        task_record = build_task_record(run, run_record, task)
        sections: dict[str, Sequence[Part | None]] = {
            "Summary": [Summary([*lines, *build_summary_lines(run, record, index, task)])],
            "Traffic": [task_run.picture],
            "Layers": [
                causes.build_layers_chart(task_record, baseline) if task_run.cycles else None,
                layer_tables.build_layers_table(task_record, baseline),
                layer_tables.build_fusion_table(task_record),
            ],
            "Compute": [causes.build_compute_chart(task_record)],
            "Compression": [layer_tables.build_compression_table(record, task_record)],
            "Over time": time_series,
            "Limits": [build_roofline_chart(task_run, has_single_core(run_record))],
            "Regions": [build_region_charts(task_run)],
        }
        panels[task] = {title: list(filter(None, parts)) for title, parts in sections.items()}
    return panels


def _build_time_series(run: Run) -> list[Chart | None]:
    if not run.cycles:  # a network of views alone
        return []
    spans = list_spans(run.trace, run.settings.platform)
    return [
        build_timeline_chart(run, spans),
        memory.build_shared_memory_chart(run),
        memory.build_local_memory_chart(run),
        memory.build_ddr_chart(run, spans),
    ]


def _describe_golden_tensors(run: Run) -> dict[str, Any]:
    if run.task_runs:
        described = {
            task: _describe_golden_tensors(task_run) for task, task_run in run.task_runs.items()
        }
        tensors = {
            f"{task}.{name}": tensor
            for task, each in described.items()
            for name, tensor in each["tensors"].items()
        }
        return {"format": FORMAT, "tensors": tensors}
    nest_graph = run.model.nest_graph
    producers = {nest.output.view.storage: nest.name for nest in nest_graph.nests}
    tensors = {}
    for name, array in run.golden.items():
        view, quantization = nest_graph.tensors.get(name) or nest_graph.inputs[name]
        tensors[name] = {
            "layer": producers.get(view.storage),
            "dtype": array.dtype.name,
            "shape": array.shape,
            "strides_bytes": [stride * array.itemsize for stride in view.strides],
            "scale": quantization and quantization.scale.tolist(),
            "zero_point": quantization and quantization.zero_point.tolist(),
        }
    return {"format": FORMAT, "tensors": tensors}
