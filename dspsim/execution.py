"""A network that is ready to be mapped, and the execution of its program on one input."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from dspsim.analysis.run import Run
from dspsim.ir.graph import Array, Graph
from dspsim.passes.pipeline import LoweredModel
from dspsim.settings import Settings

if TYPE_CHECKING:
    from dspsim.analysis.reference.model import ReferenceModel


class PreparedNetwork(NamedTuple):
    settings: Settings
    """With the kernel library that the model's type selects."""
    graph: Graph
    model: LoweredModel
    notes: tuple[str, ...]
    arrays: Mapping[str, Array] | None
    """The inputs, unless only timing was asked for."""
    get_reference: Callable[[Graph], ReferenceModel]
    read_clip: Callable[[int], Mapping[str, Array] | None]
    """Returns the inputs of a later frame of a stream, if the input has that many images."""

    @property
    def execute(self) -> str:
        compression = self.settings.compression
        return compression.execute if compression else "auto"


def attach_values(
    run: Run,
    network: PreparedNetwork,
    check: bool,
    golden: bool,
    progress: Callable[[float], None] | None = None,
) -> Run:
    """Execute ``run.program``, and ``check`` its outputs."""
    from dspsim.interpreter.execute import execute_program
    from dspsim.kernels.host import run_postprocessing

    _, graph, model, _, arrays, get_reference, _ = network
    assert arrays is not None
    # An integer run is checked layer by layer.
    bindings = {**model.nest_graph.inputs, **model.nest_graph.tensors}
    keep = bindings if golden else model.quantized_tensors if check else ()
    if check and keep:
        # The reference runs first, so that its memory and the kept tensors are not needed at once.
        _ = get_reference(model.reference_graph).outputs
    table = run.trace.commands if run.trace.commands.program is run.program else None
    outputs, tensors = execute_program(run.program, arrays, keep, progress, table=table)
    run = replace(run, outputs=outputs, golden=tensors if golden else {})
    if graph.postprocessing:
        run = replace(run, outputs=run_postprocessing(graph.postprocessing, arrays, outputs))
    if check:
        from dspsim.analysis.reference.check import check_run

        run = check_run(run, graph, outputs, tensors, get_reference)
    return run
