"""The cycles of a kernel call on one tile, which the cores of a compute unit may share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspsim.cost.vector import KernelCostModel
from dspsim.ir.arithmetic import Numeric, multiply_all
from dspsim.ir.program import CallCost
from dspsim.ir.tiling import get_part_start


class CallCosts(NamedTuple):
    """For a unit, ``cycles`` is the slowest core's time, and the rest are sums over its cores."""

    cycles: Numeric
    mac_count: Numeric
    macs: Numeric
    padding: Numeric
    inefficiency: Numeric
    packing: Numeric
    epilogue: Numeric
    call_overhead: Numeric


def split_among_cores(cost: CallCost, extents: Sequence[Numeric]) -> list[Numeric]:
    """Each core's extents, along a new first axis."""
    rank = max(np.ndim(extent) for extent in extents)
    core_count = inner_count = math.prod(cost.core_split)
    cores = np.arange(core_count).reshape((-1,) + (1,) * rank)
    shares = []
    for extent, part_count, alignment in zip(extents, cost.core_split, cost.alignments):
        if part_count > 1:
            inner_count //= part_count
            part = cores // inner_count % part_count
            edges = [get_part_start(extent, part_count, alignment, p) for p in (part, part + 1)]
            extent = edges[1] - edges[0]
        shares.append(extent)
    return shares


def compute_call_costs(model: KernelCostModel, cost: CallCost, *arguments: Numeric) -> CallCosts:
    """The costs of a whole unit, for the arguments of ``compute_core_costs``."""
    costs = compute_core_costs(model, cost, *arguments)
    if math.prod(cost.core_split) == 1:
        return costs
    return CallCosts(costs.cycles.max(axis=0), *[cost.sum(axis=0) for cost in costs[1:]])


def compute_core_costs(
    model: KernelCostModel,
    cost: CallCost,
    condition: Numeric,
    is_last: Numeric,
    nonzero_count: Numeric,
    *extents: Numeric,
) -> CallCosts:
    """Arguments may be arrays, which broadcast. A call costs nothing unless ``condition > 0``.

    Where several cores share the call, they are along a new first axis.
    """
    if math.prod(cost.core_split) > 1:
        others = (condition, is_last, nonzero_count)
        zeros = np.zeros((1,) * max(map(np.ndim, others)), np.int64)
        shares = split_among_cores(cost, [extent + zeros for extent in extents])
        for share, part_count in zip(shares, cost.core_split):
            if part_count > 1:
                condition = np.minimum(condition, share)
        # Non-zeros are taken to be spread evenly over the tile's output channels.
        for dim in model.dims["channel"] if cost.variant.skip_zeros else ():
            nonzero_count = nonzero_count * shares[dim] / np.maximum(extents[dim], 1)
        extents = tuple(shares)
    costs = _compute_parts(model, cost, is_last, nonzero_count, extents)
    if type(condition) is not int:
        is_active = condition > 0
        costs = CallCosts(*[cost * is_active for cost in costs])
    return costs


def _compute_parts(
    model: KernelCostModel,
    cost: CallCost,
    is_last: Numeric,
    nonzero_count: Numeric,
    extents: Sequence[Numeric],
) -> CallCosts:
    skip_zeros, workload = cost.variant.skip_zeros, cost.workload
    counts = model.count_call(extents, is_last, nonzero_count if skip_zeros else None)
    call_overhead, packing, inner_loop, epilogue = model.compute_cycle_parts(counts)
    if skip_zeros:
        operations = multiply_all([nonzero_count, *[extents[d] for d in model.dims["position"]]])
    else:
        operations = multiply_all([workload.operations_per_iteration, *extents])
    useful_cycles = operations / model.peak_macs_per_cycle
    padded_cycles = inner_loop * model.efficiency
    cycles = call_overhead + packing + inner_loop + epilogue
    padding, inefficiency = padded_cycles - useful_cycles, inner_loop - padded_cycles
    if not workload.has_macs:
        # Pooling and elementwise work is no MAC, and counts with the epilogues.
        operations, useful_cycles, epilogue = 0, 0, epilogue + useful_cycles
    return CallCosts(
        cycles, operations, useful_cycles, padding, inefficiency, packing, epilogue, call_overhead
    )
