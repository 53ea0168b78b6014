"""The result of one simulation."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dspsim.analysis.coverage import describe_validation
from dspsim.analysis.geometry import annotate_geometry
from dspsim.analysis.launches import get_frame_end
from dspsim.analysis.layers import (
    LayerResult,
    LayerStatistics,
    aggregate_layer_statistics,
    find_run_bottleneck,
    round_up_cycles,
)
from dspsim.analysis.memory import compute_peak_bytes
from dspsim.analysis.needed_memory import compute_needed_bytes
from dspsim.analysis.nests import compute_lower_bound
from dspsim.analysis.power import summarize_power
from dspsim.analysis.stream import StreamResult
from dspsim.cost.area import compute_area_mm2, compute_area_parts
from dspsim.ir import mapping as mappings
from dspsim.ir.graph import Array
from dspsim.ir.program import Program
from dspsim.ir.trace import Trace
from dspsim.passes.pipeline import LoweredModel
from dspsim.settings import Settings

if TYPE_CHECKING:
    from PIL.Image import Image

    from dspsim.analysis.reference.compare import Check


@dataclass(frozen=True, eq=False)
class Run:
    """The program, its trace and, unless only timing was asked for, its values."""

    settings: Settings
    model: LoweredModel
    mapping: mappings.Mapping
    program: Program
    trace: Trace
    notes: tuple[str, ...] = ()
    outputs: Mapping[str, Array] | None = None
    golden: Mapping[str, Array] = field(default_factory=dict)
    """Every feature map that reaches memory, as stored, if that was asked for."""
    check: Check | None = None
    against_dense: Mapping[str, Any] | None = None
    """The output error that pruning introduces."""
    layer_changes: Mapping[str, float | None] = field(default_factory=dict)
    """The same for each layer, as a relative RMS."""
    prediction: Mapping[str, Any] | None = None
    """Of a traffic run: ``vehicles``, ``queue_length`` and ``congestion``."""
    picture: Image | None = None
    """A traffic run's prediction, drawn on its input. Reports save it as ``traffic.png``."""
    against_baseline: Mapping[str, Any] | None = None
    """``speedup`` and the difference of the ``outputs``, if the scenario has a baseline."""

    if not TYPE_CHECKING:  # a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            """Each field of ``to_dict`` is also an attribute."""
            if name.startswith("_") or hasattr(type(self), name) or name not in self._record:
                return object.__getattribute__(self, name)
            return self._record[name]

    def __dir__(self) -> list[str]:
        return list({*super().__dir__(), *self._record})

    @cached_property
    def _record(self) -> dict[str, Any]:
        return self.to_dict()

    frame_index: int = 0
    """In a stream, ``mapping``, ``program`` and ``trace`` have all frames of all tasks. The cycles,
    the layers and the values are those of this item of ``mapping.frames``."""
    stream: StreamResult | None = None
    task_runs: Mapping[str, Run] = field(default_factory=dict)
    """Each task's own first frame, values and ``stream``."""
    steady_watts: Mapping[str, float] | None = None
    """By component, for the whole chip."""

    @property
    def streams(self) -> dict[str, StreamResult]:
        """The stream results by task name. A single stream has the empty name."""
        runs = self.task_runs or {"": self}
        return {name: run.stream for name, run in runs.items() if run.stream}

    @property
    def tasks(self) -> dict[str, dict[str, Any]] | None:
        return {name: run._describe_task() for name, run in self.task_runs.items()} or None

    @property
    def meets_deadline(self) -> bool | None:
        """None if neither the goal nor any stream has a deadline."""
        deadline = self.settings.deadline_seconds
        if not self.streams:
            return self.seconds <= deadline if deadline else None
        verdicts = {stream["meets_deadline"] for stream in self.streams.values()} - {None}
        return all(verdicts) if verdicts else None

    def _describe_task(self) -> dict[str, Any]:
        return {
            **(self.stream or {}),
            "network": self.model.reference_graph.name,
            "dtype": self.model.precision,
            "cycles": self.cycles,
            "seconds": self.seconds,
            "check": self.check and self.check.to_dict(),
            "prediction": self.prediction,
            "layers": [vars(layer).copy() for layer in self.layers],
        }

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def host_nodes(self) -> list[str]:
        """The nodes that run on the host, untimed."""
        return list(self.model.reference_graph.host_node_names)

    @property
    def cycles(self) -> int:
        return round_up_cycles(get_frame_end(self.trace, self.frame_index))

    @property
    def seconds(self) -> float:
        return self.cycles / self.settings.platform.clock_hz

    @cached_property
    def _statistics(self) -> LayerStatistics:
        statistics = aggregate_layer_statistics(self.mapping, self.trace, self.frame_index)
        annotate_geometry(statistics.layers, self.model.graph)
        for row in statistics.layers:
            row.snr_db = self.check.layer_snr_db.get(row.name) if self.check else None
            if row.compression:
                row.compression["output_change"] = self.layer_changes.get(row.name)
        return statistics

    @property
    def layers(self) -> list[LayerResult]:
        return self._statistics.layers

    @property
    def _own_mapping(self) -> mappings.Mapping:
        """The mapping, with this task's network."""
        frames = self.mapping.frames
        graph = frames[self.frame_index].nest_graph if frames else self.mapping.nest_graph
        return replace(self.mapping, nest_graph=graph)

    @cached_property
    def lower_bound_cycles(self) -> int:
        return round_up_cycles(compute_lower_bound(self._own_mapping, self._statistics.nests))

    def _sum_parts(self, parts: str) -> dict[str, Any]:
        total: Counter[str] = Counter()
        for layer in self.layers:
            total.update(getattr(layer, parts) or {})
        return dict(total)

    def compute_totals(self) -> dict[str, Any]:
        """Return the run's scalar metrics and its bottleneck."""
        layers, cycles = self.layers, self.cycles
        joules = math.fsum(layer.energy_joules for layer in layers)
        watts = joules / self.seconds if cycles else 0.0
        if self.steady_watts:
            watts = math.fsum(self.steady_watts.values())
        peak_cycles = sum(nest.peak_cycles for nest in self._statistics.nests)
        summed = ("macs", "executed_macs", "ddr_read_bytes", "ddr_write_bytes", "weight_bytes")
        return {
            "cycles": cycles,
            "seconds": self.seconds,
            **{name: sum(getattr(layer, name) for layer in layers) for name in summed},
            "utilization": min(1.0, peak_cycles / cycles) if cycles else 0.0,
            "lower_bound_cycles": self.lower_bound_cycles,
            "energy_joules": joules,
            "power_watts": watts,
            "area_mm2": compute_area_mm2(self.settings.platform.power),
            "bottleneck": find_run_bottleneck(layers),
        }

    def to_dict(self) -> dict[str, Any]:
        platform = self.settings.platform
        return {
            "name": self.name,
            "network": self.model.reference_graph.name,
            "platform": platform.name,
            "library": platform.library and platform.library.name,
            "cores": platform.cores,
            "clock_hz": platform.clock_hz,
            "dtype": self.model.precision,
            **self.compute_totals(),
            "stream": self.stream,
            "tasks": self.tasks,
            "meets_deadline": self.meets_deadline,
            "causes": self._sum_parts("causes"),
            "compute_breakdown": self._sum_parts("compute_breakdown"),
            "saved_ddr_bytes": sum(layer.saved_ddr_bytes for layer in self.layers),
            "recomputed_macs": sum(layer.recomputed_macs for layer in self.layers),
            "energy": self._sum_parts("energy"),
            "power": summarize_power(platform, self.steady_watts, 1.0)
            if self.steady_watts
            else summarize_power(platform, self._sum_parts("energy"), self.seconds),
            "area": compute_area_parts(platform.power),
            "peak_bytes": compute_peak_bytes(self.mapping, self.trace),
            "needed_bytes": compute_needed_bytes(self._own_mapping, self.settings),
            "cache": self._sum_parts("cache") or None,
            "compression": self._summarize_compression(),
            "commands": self.trace.commands.command_count,
            "check": self.check and self.check.to_dict(),
            "against_dense": self.against_dense,
            "against_baseline": self.against_baseline,
            "prediction": self.prediction,
            "validation": describe_validation(self.settings, self.model),
            "notes": list(self.notes),
            "host_nodes": self.host_nodes,
            "views": list(self.model.nest_graph.views),
            "layers": [vars(layer).copy() for layer in self.layers],
        }

    def _summarize_compression(self) -> dict[str, Any] | None:
        coded = [layer.compression for layer in self.layers if layer.compression]
        if not coded:
            return None
        return {
            **{name: sum(each[name] for each in coded) for name in ("weights", "nonzeros")},
            "bytes": {
                step: sum(each["bytes"][step] for each in coded) for step in coded[0]["bytes"]
            },
            "estimated": any(each["estimated"] for each in coded),
        }
