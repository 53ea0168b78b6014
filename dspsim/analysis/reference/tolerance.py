"""How far another implementation of a program may differ from the interpreter's outputs."""

from collections.abc import Mapping

import numpy as np

from dspsim.analysis.reference.compare import (
    compute_rounding_margin,
    compute_tolerance,
)
from dspsim.analysis.run import Run
from dspsim.ir.graph import Array
from dspsim.passes.parts import label_outputs


@np.errstate(all="ignore")
def compute_output_tolerances(
    run: Run, outputs: Mapping[str, Array], reference_outputs: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """Return each element's allowed absolute error. It is 0 for an output stored as integers.

    The distance from ``reference_outputs`` measures the rounding error of a float32 model.
    """
    labels, tolerances = label_outputs(run.model.reference_graph), {}
    for name, values in outputs.items():
        tolerance = tolerances[name] = np.zeros(values.shape)
        if run.program.outputs[name].binding.view.storage.dtype.kind == "f" and values.size:
            tolerance += compute_tolerance(values, labels[name])
            if reference_outputs and run.model.precision == "float32":
                tolerance += compute_rounding_margin(values, reference_outputs[name], labels[name])
    return tolerances
