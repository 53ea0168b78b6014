"""The ``top_k`` kernel."""

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.kernel_spec import TopKParameters
from dspsim.ir.loop_nest import KernelArguments


def run_top_k(parameters: TopKParameters, tile: KernelArguments) -> Array:
    accumulators, (start, stop) = tile.accumulators, tile.bounds[-1]
    retained = accumulators[..., : min(start, accumulators.shape[-1])]
    new_values = np.broadcast_to(tile.inputs[0], (*accumulators.shape[:-1], stop - start))
    new_indices = np.broadcast_to(np.arange(start, stop), new_values.shape)
    values = np.concatenate((retained["value"], new_values), -1)
    indices = np.concatenate((retained["index"], new_indices), -1)
    # Both keys are reversed for the largest values, since negating a value can overflow.
    order = np.lexsort((-indices if parameters.selects_largest else indices, values))
    order = (order[..., ::-1] if parameters.selects_largest else order)[
        ..., : accumulators.shape[-1]
    ]
    for field, candidates in (("value", values), ("index", indices)):
        accumulators[field][..., : order.shape[-1]] = np.take_along_axis(candidates, order, -1)
    return accumulators
