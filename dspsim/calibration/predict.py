"""Simulate the workloads that were measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dspsim.analysis.layers import LayerResult
from dspsim.analysis.run import Run
from dspsim.calibration.measurements import Measurement
from dspsim.config.loading import load_scenario
from dspsim.driver import CompilationCache, simulate_run
from dspsim.errors import InputError, format_choices
from dspsim.frontend.loading import load_network
from dspsim.ir.graph import Graph, Node
from dspsim.ir.loop_nest import LoopNest
from dspsim.settings import Settings

type PlatformOverrides = Mapping[str, Mapping[str, Any]]
"""By platform, the keys to set on it."""
type Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class TimePrediction:
    measurement: Measurement
    run: Run
    layer_name: str | None
    """The layer of ``run`` that was timed, or None for all of it."""
    measured_seconds: float
    seconds: float

    @property
    def error(self) -> float:
        return self.seconds / self.measured_seconds - 1

    @property
    def nests(self) -> list[LoopNest]:
        nests = self.run.model.nest_graph.nests
        return [nest for nest in nests if self.layer_name in (None, nest.name)]


def build_settings(
    row: Measurement, network: Any, platform_overrides: PlatformOverrides | None = None
) -> Settings:
    values = (platform_overrides or {}).get(row.platform, {})
    keys = {f"platform.{key}": value for key, value in values.items()}
    overrides = {"network": network, "platform": row.platform, **keys, **row.overrides}
    return load_scenario("measured", overrides).runs[0]


def predict_rows(
    rows: Sequence[Measurement],
    platform_overrides: PlatformOverrides | None = None,
    cache: CompilationCache | None = None,
    progress: Progress | None = None,
) -> list[TimePrediction]:
    cache = cache or CompilationCache()
    return list(iterate_runs(rows, _build_prediction, platform_overrides, cache, progress))


def iterate_runs[Outcome](
    rows: Sequence[Measurement],
    evaluate: Callable[[Measurement, Run], Outcome],
    platform_overrides: PlatformOverrides | None,
    cache: CompilationCache,
    progress: Progress | None,
) -> Iterator[Outcome]:
    """Yield ``evaluate`` of each row and its run. Consecutive rows of a network share one run."""
    key, run = None, None
    for index, row in enumerate(rows):
        if progress:
            progress(row.name, index / len(rows))
        try:
            if run is None or key != (row.platform, row.overrides, row.workload.network):
                key = (row.platform, row.overrides, row.workload.network)
                settings = build_settings(row, row.workload.network, platform_overrides)
                run = simulate_run(settings, cache)
            yield evaluate(row, run)
        except InputError as error:
            cause = str(error).removeprefix("overrides: ")
            raise InputError(f"{row.location}: {cause}") from None


def select_layers(row: Measurement, run: Run) -> tuple[str | None, list[LayerResult]]:
    """Return the name of the layer that was measured, if it was one, and the measured layers."""
    name = row.workload.layer
    if isinstance(name, dict):
        layer_graph = load_network(build_settings(row, name).network, 0)
        name = _find_matching_node(layer_graph, run.model.reference_graph)
    layers = [layer for layer in run.layers if name in (None, layer.name)]
    if name is not None and not layers:
        remedy = format_choices(
            name, [layer.name for layer in run.layers], "see a run's layers.csv"
        )
        raise InputError(f"the network has no layer '{name}'; {remedy}")
    return name, layers


def _build_prediction(row: Measurement, run: Run) -> TimePrediction:
    clock_hz, (name, layers) = run.settings.platform.clock_hz, select_layers(row, run)
    macs, cycles = sum(layer.macs for layer in layers), sum(layer.cycles for layer in layers)
    measured_seconds = row.convert_to_seconds(macs, clock_hz)
    if not measured_seconds or not cycles:
        raise InputError(f"this has no MACs or no cycles, so {row.unit} is undefined; give a time")
    seconds = cycles / clock_hz
    if run.stream and name is None and row.unit.lower() == "fps":
        seconds = 1 / run.stream["max_frames_per_second"]
    return TimePrediction(row, run, name, measured_seconds, seconds)


def _find_matching_node(layer_graph: Graph, network: Graph) -> str:
    """Return the first node of ``network`` with the operand sizes of ``layer_graph``'s node."""

    def get_sizes(node: Node, graph: Graph) -> list[int]:
        return [graph.tensors[name].size for name in (*node.inputs[:2], node.outputs[0])]

    expected = get_sizes(layer_graph.nodes[0], layer_graph)
    for node in network.nodes:
        if get_sizes(node, network) == expected:
            return node.name
    raise InputError(f"no layer of {network.name} has this shape; correct the shape or the network")
