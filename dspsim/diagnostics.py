"""Relate errors and notes of later stages to the scenario keys that the user set."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from dspsim.cost.accelerator import is_accelerated
from dspsim.cost.process import compute_voltage, list_operating_points
from dspsim.errors import InputError
from dspsim.frontend.inputs import ARRAY_FILES
from dspsim.ir.graph import Graph
from dspsim.ir.loop_nest import LoopNestGraph
from dspsim.ir.platform import Platform
from dspsim.ir.workload import describe_workload
from dspsim.settings import Settings
from dspsim.units import CLOCK


@contextlib.contextmanager
def attach_source_location(settings: Settings, source: str, inputs: object) -> Iterator[None]:
    """Prefix an InputError with the location of a key it names, or with ``source``."""
    try:
        yield
    except InputError as error:
        message, network = str(error), settings.network
        input_label = inputs if isinstance(inputs, Path) else "inputs"
        prefixes = (
            source,
            network.location,
            *network.layer_locations,
            network.path,
            settings.input,
            input_label,
        )
        if message.startswith(tuple(str(prefix) for prefix in prefixes if prefix)):
            raise
        mentioned_keys = re.findall(
            r"\b(?:platform|mapping|quantization|compression|tasks)\.[^\s:;,']+|\bdtype\b", message
        )
        locations = [
            location
            for key in mentioned_keys
            for set_key, location in settings.key_locations.items()
            if set_key.startswith(key)
        ]
        raise InputError(f"{locations[0] if locations else source}: {message}") from None


def list_unused_key_notes(
    settings: Settings, graph: Graph, lowered: LoopNestGraph, inputs: object
) -> tuple[str, ...]:
    """Return a note for each key that the user set but that has no effect."""
    # A copy of a preset sets every key, so only those that differ count.
    keys = {key for key in settings.key_locations if not key.startswith("platform.")}
    keys |= {f"platform.{key}" for key in settings.platform.changed}
    notes: dict[str, str] = {}
    for prefix, reason in _iterate_unused_keys(settings, graph, lowered, inputs):
        if any(f"{key}.".startswith(f"{prefix}.") for key in keys):
            notes.setdefault(prefix, f"{prefix} has no effect: {reason}.")
    return (*notes.values(), *_list_voltage_notes(settings.platform))


def _list_voltage_notes(platform: Platform) -> list[str]:
    resources = platform.power.resources
    highest = list_operating_points(resources)[-1]
    if resources.clock_hz <= highest.clock_hz or not resources.operating_points:
        return []
    return [
        f"A clock of {CLOCK.format_value(resources.clock_hz)} is beyond the highest operating "
        f"point ({CLOCK.format_value(highest.clock_hz, 3)} at {highest.volts:.3g} V), so power "
        f"is extrapolated at {compute_voltage(resources):.3g} V."
    ]


def _iterate_unused_keys(
    settings: Settings, graph: Graph, lowered: LoopNestGraph, inputs: object
) -> Iterator[tuple[str, str]]:
    platform, options = settings.platform, settings.mapping
    operators_3d = {
        node.op for node in graph.nodes if len(graph.tensors[node.outputs[0]].shape) == 5
    }
    has_3d_pool = any(op.endswith("Pool") for op in operators_3d)
    if not has_3d_pool and not any("Conv" in op for op in operators_3d):
        yield "mapping.conv3d", "the network has no 3D convolution or pooling"
    if not has_3d_pool:
        yield "mapping.pool3d", "the network has no 3D pooling"
    if options.conv3d == "native" and options.pool3d != "batch":
        yield "mapping.pool3d", "conv3d is native, so nothing is spliced"
    if not platform.shared.size_bytes:
        for key in ("banks", "bank_bandwidth", "mode", "ways", "line"):
            yield f"platform.shared.{key}", "there is no shared memory"
        for key in ("platform.staging", "mapping.weights", "mapping.keep_maps"):
            yield key, "there is no shared memory"
    if platform.cache:
        yield "mapping.keep_maps", "the cache decides what stays on chip"
        if options.weights == "staged":
            yield "mapping.weights", "the cache decides what stays on chip"
    else:
        for key in ("ways", "line"):
            yield f"platform.shared.{key}", "the shared memory is not a cache"
    if options.weights == "direct" and not platform.direct:
        yield "mapping.weights", "this platform's DDR is reached only through the shared memory"
    if not any(nest.coded for nest in lowered.nests):
        yield "platform.decode", "no weights are compressed"
    for precision in sorted(
        platform.arithmetic.keys() - {nest.precision for nest in lowered.nests}
    ):
        yield f"platform.arithmetic.{precision}", f"no layer runs in {precision}"
    if platform.accelerator and not any(
        is_accelerated(describe_workload(nest), platform) for nest in lowered.nests
    ):
        precisions = " or ".join(platform.accelerator.precisions)
        yield "platform.accelerator", f"no layer is one of its operators in {precisions}"
    if not platform.launch_cycles:
        yield "platform.launches", "platform.launch is none"
    is_array = isinstance(inputs, Path) and inputs.suffix.lower() in ARRAY_FILES
    calibration = settings.quantization.calibration
    # Only the quantizations that dspsim chooses have a group.
    if not any(binding.quant and binding.quant.group for binding in lowered.tensors.values()):
        yield "quantization.calibration", "the run converts nothing to integers"
        calibration = None
    if (is_array or inputs is None) and (not calibration or calibration.suffix in ARRAY_FILES):
        yield "preprocess", "the input is not a picture"
