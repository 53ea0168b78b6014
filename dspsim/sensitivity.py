"""``--advise``: changes to the firmware and to the chip, each mapped and simulated."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dspsim.analysis.run import Run
from dspsim.apps.traffic.application import select_inputs
from dspsim.config.document import SourceLocation
from dspsim.config.keys import Override
from dspsim.config.libraries import get_libraries
from dspsim.config.loading import Scenario
from dspsim.driver import CompilationCache, Inputs, simulate_run
from dspsim.errors import InputError
from dspsim.frontend.inputs import ARRAY_FILES
from dspsim.frontend.shapes import IMAGE_CHANNEL_COUNTS, is_channels_last
from dspsim.result import SensitivityResult, compute_period_seconds
from dspsim.units import RATE, SIZE, Unit

_PRECISION_BITS = {"float32": 32, "int16": 16, "int8": 8}
_RESOLUTION_FACTOR = 0.75
_RESOLUTION_KEYS = ("network.resolution", "input_shape")


class _Change(NamedTuple):
    description: str
    key: str
    value: str | int


def simulate_changes(
    scenario: Scenario, run: Run, cache: CompilationCache, inputs: Inputs
) -> tuple[SensitivityResult, ...]:
    """Simulate changes to ``run``, the scenario's first. Sort by time, with failures last."""
    changes = (*_list_firmware_changes(scenario, run), *_list_hardware_changes(run))
    original_seconds, results = compute_period_seconds(run), []
    for change in changes:
        try:
            seconds = _simulate_change(scenario, run, change, cache, inputs)
        except InputError as error:
            results.append(SensitivityResult(*change, None, str(error)))
        else:
            speedup = original_seconds / seconds if seconds else None
            results.append(SensitivityResult(*change, seconds, speedup=speedup))
    return tuple(sorted(results, key=lambda result: (result.seconds is None, result.seconds)))


def _simulate_change(
    scenario: Scenario, run: Run, change: _Change, cache: CompilationCache, inputs: Inputs
) -> float:
    """Raise InputError if the changed scenario cannot be mapped, or its outputs fail the check."""
    override = Override(change.key, change.value, SourceLocation("--set"))
    settings = scenario.template.build_settings([override])
    inputs = None if settings.tasks else select_inputs(settings, inputs)
    is_image = isinstance(inputs, Path) and inputs.suffix.lower() not in ARRAY_FILES
    if change.key in _RESOLUTION_KEYS and not is_image:
        inputs = {}  # an array would fix the original shape
    # Only the type changes the arithmetic; every mapping computes the same values.
    needs_check = change.key == "dtype" and run.check is not None
    changed = simulate_run(settings, cache, inputs, values=needs_check, check=needs_check)
    check = changed.check or run.check
    if check and not check.ok:
        reason = check.problem if needs_check else "so do those of the unchanged run"
        raise InputError(f"not ranked, because its outputs fail: {reason}")
    if run.streams and run.meets_deadline and not changed.meets_deadline:
        raise InputError("not ranked, because frames then miss their deadline")
    return compute_period_seconds(changed)


def _list_firmware_changes(scenario: Scenario, run: Run) -> Iterator[_Change]:
    settings = run.settings
    if settings.mapping.fusion == "auto":
        yield _Change("no fusion", "mapping.fusion", "none")
    else:
        yield _Change("fusion", "mapping.fusion", "auto")
    if settings.mapping.synchronization == "barrier":
        yield _Change("no barriers", "mapping.synchronization", "dependencies")
    for schedule in ("latency", "batch", "pipeline") if settings.stream else ():
        if settings.stream and schedule != settings.stream.schedule:
            yield _Change(f"{schedule} schedule", "stream.schedule", schedule)
    for name in get_libraries(scenario.template.build_table()["platform"]):
        if settings.platform.library and name != settings.platform.library.name:
            yield _Change(f"library {name}", "platform.library", name)
    if settings.tasks:
        return
    # A wider type is of interest only where the outputs fail.
    has_failed = run.check is not None and not run.check.ok
    for precision, bits in _PRECISION_BITS.items():
        is_new = precision in settings.platform.arithmetic and precision != run.model.precision
        if is_new and (has_failed or bits < _PRECISION_BITS.get(run.model.precision, 32)):
            yield _Change(precision, "dtype", precision)
    yield from _list_resolution_changes(run)


def _list_resolution_changes(run: Run) -> Iterator[_Change]:
    """Scale down the height and width of a network's only input, if that is an image or a clip."""
    graph, network = run.model.reference_graph, run.settings.network
    shape = list(graph.tensors[graph.inputs[0]].shape) if len(graph.inputs) == 1 else []
    if len(shape) not in (4, 5):
        return
    has_channels_last = is_channels_last(shape)
    axes = slice(-3, -1) if has_channels_last else slice(-2, None)
    if shape[-1 if has_channels_last else 1] not in IMAGE_CHANNEL_COUNTS or min(shape[axes]) < 32:
        return
    # Strides and skip connections need the original's divisibility, up to 32.
    step = math.gcd(*shape[axes], 32)
    height, width = sizes = [
        max(1, int(n * _RESOLUTION_FACTOR) // step) * step for n in shape[axes]
    ]
    if sizes == shape[axes]:
        return
    shape[axes], description = sizes, f"{height}x{width} input"
    if network.zoo and height == width and not network.shapes:
        yield _Change(description, "network.resolution", height)
    else:
        yield _Change(description, "input_shape", "x".join(map(str, shape)))


def _list_hardware_changes(run: Run) -> Iterator[_Change]:
    platform = run.settings.platform
    rate = platform.ddr.bytes_per_cycle / platform.ddr.efficiency * platform.clock_hz
    if math.isfinite(rate):
        yield _Change("2x DDR bandwidth", "platform.ddr.bandwidth", _format_value(2 * rate, RATE))
    for name, memory in (("local", platform.local), ("shared", platform.shared)):
        if memory.size_bytes:
            size = _format_value(2 * memory.size_bytes, SIZE)
            yield _Change(f"2x {name} memory", f"platform.{name}.size", size)
    yield _Change("2x cores", "platform.cores", 2 * platform.cores)


def _format_value(value: float, unit: Unit) -> str:
    """Format without a space, so that a shell needs no quotes."""
    return unit.format_value(value, digits=12).replace(" ", "")
