"""``dspsim.export``."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dspsim.analysis.reference.tolerance import compute_output_tolerances
from dspsim.analysis.run import Run
from dspsim.api import normalize_inputs
from dspsim.apps.traffic.application import select_inputs
from dspsim.config.dependencies import build_provenance
from dspsim.config.loading import Scenario, ScenarioSource, load_scenario
from dspsim.config.yaml_parser import format_cli_value
from dspsim.diagnostics import attach_source_location
from dspsim.driver import CompilationCache, Inputs, simulate_run
from dspsim.errors import InputError
from dspsim.firmware.memory_map import MAX_MEMORY_BYTES, check_memory_size
from dspsim.firmware.project import ProjectDescription, generate_project
from dspsim.interpreter.execute import execute_program
from dspsim.ir.graph import HOST_OPERATOR, Array, Graph
from dspsim.passes.edit import format_names
from dspsim.report.output_directory import check_output_directory, replace_report
from dspsim.settings import Settings

_REQUIRED_FILES = ("Makefile", "README.md", "main.c", "program.c")
"""Some of the files of every project, which are checked for conflicts before any work."""
_PROFILE_KEY = re.compile(
    r"(dtype|(mapping|compression)\.\w+"
    r"|platform\.(cores|clock|library|(local|shared)\.(size|reserve|mode)))(?!\w)"
)


@dataclass(frozen=True)
class ExportResult:
    directory: Path
    file_names: tuple[str, ...]
    run: Run
    """The simulation of the exported program."""

    @property
    def host_nodes(self) -> list[str]:
        """The nodes that follow the firmware's outputs, which its caller must compute."""
        return self.run.host_nodes

    @property
    def ok(self) -> bool:
        """False if the golden outputs disagree with the reference runtime."""
        return self.run.check is None or self.run.check.ok


def export(
    source: ScenarioSource,
    out: str | PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Array] | Array | str | PathLike[str] | None = None,
    check: bool = True,
    progress: Callable[[str, float], None] | None = None,
) -> ExportResult:
    """Write the program of a scenario's first run to the directory ``out``, as a C11 project.

    The other parameters are those of ``dspsim.run``. ``inputs`` become the golden input.

    Raises ``InputError``, before a file is written, for bad input, for a program that cannot be
    exported, and if a file that the user wrote or edited would be overwritten.
    """
    scenario, cache = load_scenario(source, overrides), CompilationCache()
    settings, directory = scenario.runs[0], Path(out).expanduser()
    _refuse_tasks(settings)
    provenance = build_provenance("export", scenario, inputs)
    check_output_directory(directory, provenance, _REQUIRED_FILES)
    selected_inputs = select_inputs(settings, normalize_inputs(inputs))
    with attach_source_location(settings, scenario.source, selected_inputs):
        graph = cache.get_graph(settings, selected_inputs)
        _refuse_inner_host_nodes(graph)
        settings = _select_single_frame(settings, cache, selected_inputs)
        if sum(t.size * t.dtype.itemsize for t in graph.tensors.values()) > MAX_MEMORY_BYTES // 2:
            check_memory_size(simulate_run(settings, cache, selected_inputs).program)
        report = partial(progress, settings.name) if progress else None
        run = simulate_run(settings, cache, selected_inputs, True, check, progress=report)
        check_memory_size(run.program)
    arrays = cache.get_arrays(graph, settings, selected_inputs)
    description = _describe_project(scenario, run, graph, cache, arrays)
    files = generate_project(run.program, run.trace, description)
    with replace_report(directory, provenance) as staging:
        for name, content in files.items():
            (staging / name).write_bytes(content)
    return ExportResult(directory, tuple(sorted(files)), run)


@np.errstate(all="ignore")
def _describe_project(
    scenario: Scenario, run: Run, graph: Graph, cache: CompilationCache, arrays: Mapping[str, Array]
) -> ProjectDescription:
    dtypes = {
        name: graph.declared_dtypes.get(name, graph.tensors[name].dtype)
        for name in (*graph.inputs, *graph.outputs)
    }
    inputs = {name: arrays[name].astype(dtypes[name]) for name in graph.inputs}
    outputs, reference_outputs = run.outputs, None
    if graph.postprocessing or graph.declared_dtypes:
        # The run's outputs follow the host nodes, or come from inputs of a higher precision.
        rounded = {name: array.astype(arrays[name].dtype) for name, array in inputs.items()}
        outputs = execute_program(run.program, rounded).outputs
    if run.check and run.check.ok and not graph.declared_dtypes:
        reference = cache.get_reference(run.model.reference_graph, run.settings, arrays)
        reference_outputs = reference.outputs
    assert outputs is not None
    golden = {name: outputs[name].astype(dtypes[name]) for name in graph.outputs}
    tolerances = compute_output_tolerances(run, outputs, reference_outputs)
    for name in golden.keys() & graph.declared_dtypes.keys():
        # A value within the tolerance may round to the next value of a narrower type.
        spacing = np.abs(np.spacing(golden[name]).astype(np.float64))
        tolerances[name] += np.where(tolerances[name] > 0, spacing, 0)
    return ProjectDescription(
        f"{graph.name} on {run.settings.platform.name}",
        inputs,
        golden,
        {name: tolerances[name] for name in golden},
        run.host_nodes,
        run.cycles,
        _list_profile_settings(scenario),
    )


def _list_profile_settings(scenario: Scenario) -> dict[str, str]:
    """Return the user's values of the keys that ``calibrate`` needs to map the same program."""
    table, keys = scenario.template.build_table(), scenario.runs[0].key_locations
    matches = filter(None, map(_PROFILE_KEY.match, keys))
    values = {match[0]: reduce(getitem, match[0].split("."), table) for match in matches}
    return {key: format_cli_value(value) for key, value in values.items() if value is not None}


def _refuse_tasks(settings: Settings) -> None:
    if settings.tasks:
        raise InputError(
            f"tasks cannot be exported together ({format_names(list(settings.tasks))}); "
            "export each as a scenario's `network`"
        )


def _select_single_frame(settings: Settings, cache: CompilationCache, inputs: Inputs) -> Settings:
    """Under the ``latency`` schedule, each frame of a stream is one inference on all cores."""
    if not settings.platform.ddr.size_bytes:
        raise InputError(
            "platform.ddr.size=0 cannot be exported, since firmware keeps its inputs, outputs and "
            "constants in DDR; state the size of the memory that holds them"
        )
    requested = selected = settings.stream.schedule if settings.stream else "latency"
    if requested == "auto":
        selected = simulate_run(settings, cache, inputs).streams[""]["schedule"]
    if selected != "latency":
        raise InputError(
            f"stream.schedule={requested}{f' selects {selected}, which' * (requested != selected)} "
            "cannot be exported, since firmware runs one frame at a time; set "
            "stream.schedule=latency, or remove `stream`"
        )
    by_precision = {key: replace(each, stream=None) for key, each in settings.by_precision.items()}
    return replace(settings, stream=None, by_precision=by_precision)


def _refuse_inner_host_nodes(graph: Graph) -> None:
    subgraphs = [node.attrs["subgraph"] for node in graph.nodes if node.op == HOST_OPERATOR]
    if names := list(dict.fromkeys(name for subgraph in subgraphs for name in subgraph.node_names)):
        raise InputError(
            f"host nodes that precede layers of the DSP cannot be exported: {format_names(names)}; "
            "cut the model before them with `outputs`"
        )
