"""One run from settings to result: graph, loop nests, mapping, program, trace and values."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dspsim import diagnostics
from dspsim.analysis.run import Run
from dspsim.autotuning import simulate_best_mapping
from dspsim.caching import BoundedCache
from dspsim.errors import InputError, name_task
from dspsim.execution import PreparedNetwork, attach_values
from dspsim.frontend.inputs import get_input_shapes, read_inputs, read_later_clip
from dspsim.frontend.loading import load_network
from dspsim.host import disable_gc
from dspsim.ir.graph import Array, Graph
from dspsim.passes.compress import get_pruning_key, prune_weights
from dspsim.passes.conversion import select_library
from dspsim.passes.pipeline import (
    LoweredModel,
    get_lowering_key,
    lower_model,
    needs_ranges,
    select_weight_storage,
)
from dspsim.settings import Settings
from dspsim.streaming.runs import simulate_streams

if TYPE_CHECKING:
    from dspsim.analysis.reference.model import ReferenceModel

InputGenerator = Callable[[Graph, Settings], Mapping[str, Array] | None]
"""Returns the inputs for a loaded graph, or None for seeded ones."""
Inputs = Mapping[str, Array] | Path | InputGenerator | None

_LARGE_BYTES = 2**30
"""A network with more values than this is mapped before any of them is created."""
_MIN_FILE_AGE_SECONDS = 2
"""A younger file could change again without a change of its time stamps."""


class CompilationCache:
    """Cache a network's graph, inputs, loop nests and reference outputs across its runs.

    Arrays that are given as inputs must be the same for all its runs.
    """

    def __init__(self) -> None:
        # Each kind of item is bounded, so that a long sweep's memory stays flat.
        self._caches: dict[str, BoundedCache[Any]] = defaultdict(lambda: BoundedCache(8))

    def _get_or_create[Item](self, kind: str, key: Hashable, create: Callable[[], Item]) -> Item:
        item: Item = self._caches[kind].get_or_create(key, create)
        return item

    def get_graph(self, settings: Settings, inputs: Inputs) -> Graph:
        def load_graph() -> Graph:
            shapes = get_input_shapes(None if callable(inputs) else inputs)
            return load_network(settings.network, settings.seed, shapes)

        origin = None if isinstance(inputs, Mapping) else inputs
        return self._get_or_create(
            "graph", (repr(settings.network), settings.seed, origin), load_graph
        )

    def get_pruned_graph(self, graph: Graph, settings: Settings) -> Graph:
        key = (graph, get_pruning_key(settings.compression))
        return self._get_or_create(
            "pruned", key, lambda: prune_weights(graph, settings.compression)
        )

    def get_arrays(self, graph: Graph, settings: Settings, inputs: Inputs) -> Mapping[str, Array]:
        def read_arrays() -> Mapping[str, Array]:
            resolved_inputs = inputs(graph, settings) if callable(inputs) else inputs
            return read_inputs(graph, resolved_inputs, settings.preprocess, settings.seed)

        return self._get_or_create("arrays", (graph, settings.preprocess), read_arrays)

    def get_model(
        self, graph: Graph, settings: Settings, arrays: Mapping[str, Array] | None
    ) -> LoweredModel:
        ranges, ranges_key = None, None
        if arrays is not None and needs_ranges(graph, settings):
            from dspsim.analysis.reference.ranges import calibrate_model

            samples = (settings.preprocess, settings.quantization.calibration)
            ranges_key = (graph, samples, settings.mapping.fuse_residuals)
            ranges = self._get_or_create(
                "ranges", ranges_key, lambda: calibrate_model(graph, settings, arrays)
            )
        key = (graph, get_lowering_key(settings), ranges_key)
        model = self._get_or_create("model", key, lambda: lower_model(graph, settings, ranges))
        return select_weight_storage(model, settings)

    def get_reference(
        self, graph: Graph, settings: Settings, arrays: Mapping[str, Array]
    ) -> ReferenceModel:
        from dspsim.analysis.reference.model import ReferenceModel

        key = (graph, settings.preprocess)
        return self._get_or_create("reference", key, lambda: ReferenceModel(graph, arrays))


_TIMING_CACHES = BoundedCache[CompilationCache](2)


def select_cache(runs: Sequence[Settings], inputs: object, timing_only: bool) -> CompilationCache:
    """Calls that time a dense network share its loop nests, while its file stays unchanged."""
    settings = runs[0]
    has_data = inputs is not None or any(run.input or run.compression or run.tasks for run in runs)
    if has_data or not timing_only or any(run.network != settings.network for run in runs):
        return CompilationCache()
    file_stats = []
    if path := settings.network.path:
        try:
            # The directory changes when an external weight file is added or removed.
            file_stats = [
                (s.st_ctime, s.st_mtime_ns, s.st_size, s.st_ino)
                for s in (path.stat(), path.parent.stat())
            ]
        except OSError:
            return CompilationCache()  # loading reports the cause
        if file_stats[0][0] > time.time() - _MIN_FILE_AGE_SECONDS:
            return CompilationCache()
    return _TIMING_CACHES.get_or_create((repr(settings.network), *file_stats), CompilationCache)


def _prepare_network(
    settings: Settings, cache: CompilationCache, inputs: Inputs, values: bool
) -> PreparedNetwork:
    graph = cache.get_graph(settings, inputs)
    settings = select_library(graph, settings)
    if values and sum(t.size * t.dtype.itemsize for t in graph.tensors.values()) > _LARGE_BYTES:
        simulate_run(replace(settings, stream=None), cache, inputs)
    arrays = cache.get_arrays(graph, settings, inputs) if values else None
    model = cache.get_model(cache.get_pruned_graph(graph, settings), settings, arrays)
    notes = (
        *model.notes,
        *diagnostics.list_unused_key_notes(settings, graph, model.nest_graph, inputs),
    )
    get_reference = partial(cache.get_reference, settings=settings, arrays=arrays or {})
    read_clip = partial(read_later_clip, graph, inputs, settings.preprocess)
    return PreparedNetwork(settings, graph, model, notes, arrays, get_reference, read_clip)


def prepare_tasks(
    settings: Settings, cache: CompilationCache, task_inputs: Mapping[str, Inputs], values: bool
) -> dict[str, PreparedNetwork]:
    networks = {}
    for name, task in settings.tasks.items():
        with name_task(name):
            networks[name] = _prepare_network(
                task, cache, task_inputs.get(name, task.input), values
            )
    return networks


def simulate_run(
    settings: Settings,
    cache: CompilationCache | None = None,
    inputs: Inputs = None,
    values: bool = False,
    check: bool = False,
    golden: bool = False,
    progress: Callable[[float], None] | None = None,
    task_inputs: Mapping[str, Inputs] | None = None,
) -> Run:
    """Time the network; with ``values`` also execute the program, and ``check`` its outputs."""
    cache = cache or CompilationCache()
    if settings.tasks:
        if inputs is not None:
            name = next(iter(settings.tasks))
            raise InputError(f"each task has its own input; set tasks.{name}.input, for example")
        networks = prepare_tasks(settings, cache, task_inputs or {}, values)
        return simulate_streams(settings, networks, check, golden, progress)
    network = _prepare_network(
        settings, cache, settings.input if inputs is None else inputs, values
    )
    settings, model = network.settings, network.model
    if settings.stream:
        return simulate_streams(settings, {"": network}, check, golden, progress)
    with ThreadPoolExecutor(1) as pool:
        if values and settings.network.path is None:
            # Drawing seeded weights releases the GIL, so it overlaps mapping and Numba's import.
            pool.submit(_load_constants, network.graph)
        with disable_gc():
            mapping, trace = simulate_best_mapping(model.nest_graph, settings, network.execute)
        run = Run(settings, model, mapping, trace.commands.program, trace, network.notes)
        return attach_values(run, network, check, golden, progress) if values else run


def _load_constants(graph: Graph) -> None:
    for tensor in graph.tensors.values():
        if tensor.load:
            tensor.load()
