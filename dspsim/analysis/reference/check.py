"""Attach the output check, and the effect of pruning, to a run."""

from collections.abc import Callable
from dataclasses import replace

from dspsim.analysis.output_error import compute_output_error
from dspsim.analysis.reference.floats import Arrays
from dspsim.analysis.reference.model import ReferenceModel
from dspsim.analysis.run import Run
from dspsim.interpreter.execute import execute_program
from dspsim.ir.graph import Graph


def check_run(
    run: Run,
    dense_graph: Graph,
    outputs: Arrays,
    tensors: Arrays,
    get_reference: Callable[[Graph], ReferenceModel],
) -> Run:
    """Check the DSP's ``outputs``. ``tensors`` holds at least ``run.model.quantized_tensors``."""
    reference = get_reference(run.model.reference_graph)
    check = reference.check_outputs(
        run.model,
        outputs,
        tensors,
        lambda names: execute_program(run.program, reference.inputs, names).tensors,
    )
    if reference.graph is dense_graph:
        return replace(run, check=check)
    return replace(
        run,
        check=check,
        against_dense=compute_output_error(reference.outputs, get_reference(dense_graph).outputs),
        layer_changes=reference.measure_changes_from(dense_graph),
    )
