"""The names of a run's lanes, and the intervals of its layers."""

from itertools import groupby
from typing import NamedTuple

from dspsim.analysis.run import Run


class LayerInterval(NamedTuple):
    start_cycle: float
    end_cycle: float
    names: tuple[str, ...]
    """One layer, or those of a fusion group."""


def list_lane_names(run: Run) -> list[str]:
    """The name for each value of ``Spans.lane``."""
    platform = run.settings.platform
    counts = {"core": platform.cores, "DMA": platform.dma.engines}
    counts["staging"] = platform.staging.engines
    return [f"{unit} {index}" for unit, count in counts.items() for index in range(count)]


def is_single_core_trace(run: Run) -> bool:
    """Whether the trace has one core and one frame, so that the core is never without work."""
    return run.settings.platform.cores == 1 and not run.streams


def list_source_names(run: Run) -> list[str]:
    """The layer name for each value of ``Spans.layer``. Index -1 is the launch."""
    return [*(source.name for source in run.program.source_map), "launch"]


def list_layer_intervals(run: Run) -> list[LayerInterval]:
    """Consecutive intervals as long as the layers' cycles, which are means over the cores."""
    intervals, start = [], 0
    for _, group in groupby(run.layers, lambda layer: layer.fusion_group or layer.name):
        layers = list(group)
        end = start + sum(layer.cycles for layer in layers)
        intervals.append(LayerInterval(start, end, tuple(layer.name for layer in layers)))
        start = end
    return intervals
