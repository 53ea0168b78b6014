"""Cache keys of loop nests, so that layers and design points can share results."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from dspsim.cost.vector import KernelCostModel
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.platform import Platform


def get_signature(nest: LoopNest) -> Hashable:
    """Equal for nests that have the same candidates, if their workloads are equal too."""
    operands = [
        (each.view.storage.dtype, *each.view[1:3], each.axes, each.is_constant, each.fill is None)
        for each in (*nest.inputs, nest.output)
    ]
    return nest.accumulator_dtype, nest.coded, *operands


def make_cache_key(nest: LoopNest, model: KernelCostModel, platform: Platform) -> Hashable:
    """The parameters of a tile's cost, other than the memories' sizes and ports."""
    cores = (platform.cores, platform.pooled, platform.direct)
    transfers = (platform.dma, platform.staging, platform.ddr.dram, platform.fetch_bytes_per_cycle)
    return model.cache_key, get_signature(nest), cores, transfers


def detach_values(nest: LoopNest) -> LoopNest:
    """The nest without its constants' loaders, so that a cached one keeps no weights alive."""

    def detach_operand(operand: Operand) -> Operand:
        storage = operand.view.storage
        if storage.load is None:
            return operand
        storage = replace(storage, load=lambda: np.empty(0))
        return operand._replace(view=operand.view._replace(storage=storage))

    return replace(nest, inputs=tuple(map(detach_operand, nest.inputs)))
