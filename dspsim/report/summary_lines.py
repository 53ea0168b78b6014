"""The summary of a run, as lines with labels."""

from collections.abc import Iterator, Mapping
from typing import Any

from dspsim.analysis.run import Run
from dspsim.report import formatting
from dspsim.report.output_lines import build_compression_lines, build_output_lines, format_failure
from dspsim.report.time_lines import build_stream_lines, build_time_lines
from dspsim.units import AREA, CLOCK, POWER, RATE

Record = Mapping[str, Any]
"""A run or a layer, as ``result.json`` holds it."""

MAX_LISTED = 250_000
"""The most commands of a program whose transfers ``plan.json`` lists by default."""


def format_subtitle(run: Record) -> str:
    chip = (
        f"{formatting.format_count(run['cores'], 'core')} at {CLOCK.format_value(run['clock_hz'])}"
    )
    workloads = (
        f"{each['network']} in {each['dtype']}" for each in (run["tasks"] or {"": run}).values()
    )
    return f"{' and '.join(workloads)} on {run['platform']}, {chip}"


def build_summary_lines(
    result: Run, record: Record, index: int = 0, task: str = ""
) -> Iterator[tuple[str, str]]:
    """The lines of run ``index``. The first run's include the others' failed checks and notes.

    The lines on one frame describe ``task``, by default the slowest.
    """
    runs = record["runs"][index : index + 1] if index else record["runs"]
    run = runs[0]
    if settings := record["differences"][run["name"]]:
        yield "Settings", formatting.format_settings(settings)
    for each in (run["tasks"] or {"": run}).values():
        if prediction := each["prediction"]:
            vehicles = formatting.format_count(prediction["vehicles"], "vehicle")
            queue = f"queue length {prediction['queue_length']}"
            yield "Traffic", f"{vehicles}, {queue}, congestion {prediction['congestion']}"
    yield from build_stream_lines(result.streams)
    task_record = build_task_record(result, run, task)
    yield from _build_frame_lines(result, task_record, task)
    yield from build_compression_lines(task_record)
    if task and (not result.check or result.check.ok):
        yield from build_output_lines(result.task_runs[task], task_record)
    else:  # the run's check names any task that fails
        yield from build_output_lines(result, run)
    for other in runs[1:]:
        if other["check"] and not other["check"]["ok"]:
            yield "Outputs", f"of {other['name']} {format_failure(other['check'])}"
    if run.get("validation"):
        yield "Validation", run["validation"]
    if run["commands"] > MAX_LISTED:
        yield (
            "Note",
            f"with {run['commands']:,} commands, plan.json lists transfers only with --trace",
        )
    listed_notes = set()
    for each in runs:
        for note in each["notes"]:
            if note not in listed_notes:
                listed_notes.add(note)
                yield "Note", note if each is run else f"{each['name']}: {note}"


def build_task_record(result: Run, run: Record, task: str) -> Record:
    """``run``, the record of ``result``, with the figures of the first frame of ``task``."""
    if not task:
        return run
    return result.task_runs[task].to_dict() | {"name": run["name"], "tasks": run["tasks"]}


def _build_frame_lines(result: Run, run: Record, task: str) -> Iterator[tuple[str, str]]:
    platform, seconds, bound = result.settings.platform, run["seconds"], run["lower_bound_cycles"]
    time = f"{formatting.format_time(seconds)} ({run['cycles']:,} cycles)"
    time += _describe_first_frame(result, task) if result.streams else _format_rates(result)
    yield "Time", time + _describe_host_nodes(run["host_nodes"])
    if (deadline := result.settings.deadline_seconds) and not result.streams:
        verdict = "is met" if result.meets_deadline else "is MISSED"
        usage = f"the run takes {formatting.format_percentage(seconds / deadline)} of it"
        yield "Deadline", f"{formatting.format_time(deadline)} {verdict}; {usage}"
    utilization = f"{formatting.format_percentage(run['utilization'])} of peak"
    if bound:
        bound_time = formatting.format_time(bound / platform.clock_hz)
        utilization += (
            f"; {formatting.format_factor(run['cycles'] / bound)} the lower bound of {bound_time}"
        )
    yield "Utilization", utilization
    if seconds:
        yield from build_time_lines(run)
        read, written = run["ddr_read_bytes"], run["ddr_write_bytes"]
        mean = RATE.format_value((read + written) / seconds, 3)
        yield (
            "DDR",
            f"{formatting.format_size(read)} read, {formatting.format_size(written)} written, "
            f"{mean} on average",
        )
    peaks = (
        f"{name} {formatting.format_size(run['peak_bytes'][name])} of "
        f"{formatting.format_size(memory.usable_bytes)}"
        for name, memory in (("local", platform.local), ("shared", platform.shared))
    )
    yield "Peak memory", ", ".join(peaks)
    local, shared = map(formatting.format_size, run["needed_bytes"].values())
    yield "Needs", f"local {local} to run, shared {shared} to spill no feature map"
    if (cache := run["cache"]) and (lines := cache["hits"] + cache["misses"]):
        counts = f"{cache['hits']:,} hits, {cache['misses']:,} misses"
        yield "Cache", f"{formatting.format_percentage(cache['hits'] / lines)} hit rate ({counts})"
    if run["energy_joules"]:
        chip, dram = (
            POWER.format_value(run["power"][key], 3) for key in ("chip_watts", "dram_watts")
        )
        energy = formatting.format_energy(run["energy_joules"])
        area = AREA.format_value(run["area_mm2"], 3)
        yield "Estimates", f"{energy}; chip {chip} and {area}, DRAM {dram}"


def _describe_first_frame(run: Run, task: str) -> str:
    names = (name for name, each in run.task_runs.items() if each.frame_index == run.frame_index)
    slowest_task = next(names, "")
    if task not in ("", slowest_task):
        return f" for the first frame of {task}"
    return " for the first frame" + f" of {slowest_task}, the slowest task" * bool(slowest_task)


def _format_rates(run: Run) -> str:
    if not run.seconds:
        return ""
    shapes = [port.view.shape for port in run.model.nest_graph.inputs.values()]
    match max(shapes, key=len, default=()):
        case (batch, _, frames, _, _):
            rates = {"clips": batch, "frames": batch * frames}
        case (batch, _, _, _):
            rates = {"frames": batch}
        case _:
            rates = {"inferences": 1}
    return "".join(
        f", {formatting.format_number(n / run.seconds)} {noun}/s" for noun, n in rates.items()
    )


def _describe_host_nodes(names: list[str], max_name_count: int = 4) -> str:
    if not names:
        return ""
    listed, omitted_count = ", ".join(names[:max_name_count]), len(names) - max_name_count
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    count = formatting.format_count(len(names), "host node")
    return f"; the time of {count} is not counted: {listed}{suffix}"
