"""The cost of every execution of every command, as columns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dspsim.cost.compute import create_cost_model
from dspsim.cost.dma import compute_setup_cycles, legalize_transfer
from dspsim.cost.dram import compute_service_bytes
from dspsim.cost.tiles import compute_call_costs
from dspsim.ir.architecture import DDR
from dspsim.ir.arithmetic import Numeric, multiply_all
from dspsim.ir.commands import CommandSite, CommandTable
from dspsim.ir.expression import Evaluator
from dspsim.ir.graph import Array
from dspsim.ir.platform import DmaParameters, Platform
from dspsim.ir.program import Call, Copy, Decode, Delay, Move
from dspsim.ir.trace import SiteTotals
from dspsim.simulator.iterations import apply_to_iterations, sum_iterations


class CommandCosts(NamedTuple):
    cycles: Array
    """For a transfer, its set-up time."""
    service_bytes: Array
    """What a transfer streams, with DRAM's overheads as further bytes."""
    totals: list[SiteTotals]


def compute_command_costs(table: CommandTable, platform: Platform) -> CommandCosts:
    costs = CommandCosts(np.zeros(table.command_count), np.zeros(table.command_count), [])
    engines = {engine.name: engine.parameters for engine in table.program.architecture.dma_engines}
    evaluator, group_index = Evaluator(), -1
    for site in table.sites:
        queue, command = table.program.queues[site.queue], site.command
        if queue.group_index != group_index:
            evaluator, group_index = Evaluator(), queue.group_index
        if type(command) is Copy:
            assert queue.engine is not None
            totals = _cost_copy(site, command, evaluator, engines[queue.engine], platform, costs)
        elif type(command) is Call:
            totals = _cost_call(site, command, evaluator, platform, costs)
        else:
            assert isinstance(command, Decode | Move | Delay)
            cycles = _compute_cycles(command, evaluator, platform)
            site.select_rows(costs.cycles)[...] = cycles = cycles * (
                evaluator.evaluate_index(command.condition) > 0
            )
            total = sum_iterations(cycles, site.shape)
            totals = SiteTotals(cycles=total, busy_cycles=total)
        costs.totals.append(totals)
    return costs


def _cost_copy(
    site: CommandSite,
    copy: Copy,
    evaluator: Evaluator,
    dma: DmaParameters,
    platform: Platform,
    costs: CommandCosts,
) -> SiteTotals:
    is_write = copy.target.memory == DDR
    remote, local = (
        (copy.target, copy.source) if copy.kind == "outputs" else (copy.source, copy.target)
    )
    axes = [axis for axis, extent in enumerate(remote.shape) if extent != 1]
    indices = [
        each[a] for each in (remote.shape, remote.strides_bytes, local.strides_bytes) for a in axes
    ]

    is_dram = remote.memory == DDR and not platform.cache

    def measure_copy(condition: Numeric, *values: Numeric) -> Sequence[Numeric]:
        shape, remote_strides, local_strides = (
            values[i * len(axes) :][: len(axes)] for i in range(3)
        )
        geometry = legalize_transfer(
            shape, (remote_strides, local_strides), remote.dtype.itemsize, dma
        )
        size_bytes = geometry.size_bytes * (condition > 0)
        is_active, service_bytes = size_bytes > 0, size_bytes
        if is_dram:
            service_bytes = compute_service_bytes(
                platform.ddr, size_bytes, geometry.run_count, geometry.pitch_bytes, is_write
            )
        setup_cycles = compute_setup_cycles(geometry, dma) * is_active
        return setup_cycles, service_bytes, size_bytes, geometry.descriptor_count * is_active

    key = (remote.dtype.itemsize, dma, is_dram and platform.ddr.dram, is_write)
    results = apply_to_iterations(
        measure_copy, key, (copy.condition, *indices), site.shape, evaluator
    )
    site.select_rows(costs.cycles)[...] = results.expand_result(0)
    site.select_rows(costs.service_bytes)[...] = results.expand_result(1)
    _, service_bytes, size_bytes, descriptor_count = results.totals
    return SiteTotals(round(size_bytes), round(descriptor_count), service_bytes=service_bytes)


def _cost_call(
    site: CommandSite, call: Call, evaluator: Evaluator, platform: Platform, costs: CommandCosts
) -> SiteTotals:
    if call.cost is None:
        return SiteTotals()
    model = create_cost_model(call.cost.workload, call.cost.variant, platform)
    extents = [extent for _, extent in call.bounds]
    nonzero_count = call.cost.nonzero_count if call.cost.variant.skip_zeros else 0
    indices = (call.condition, call.is_last, nonzero_count, *extents)
    function, key = partial(compute_call_costs, model, call.cost), (model.cache_key, call.cost[2:4])
    results = apply_to_iterations(function, key, indices, site.shape, evaluator)
    site.select_rows(costs.cycles)[...] = results.expand_result(0)
    cycles, mac_count, *breakdown = results.totals
    if call.cost.variant.unit == "accelerator" and platform.pooled:
        # The cluster computes while its one accelerator does.
        breakdown = [each * platform.cores for each in breakdown]
    return SiteTotals(0, 0, cycles, sum(breakdown), round(mac_count), tuple(breakdown))


def _compute_cycles(
    command: Decode | Move | Delay, evaluator: Evaluator, platform: Platform
) -> Numeric:
    if isinstance(command, Delay):
        return command.cycles
    model = create_cost_model(command.cost.workload, command.cost.variant, platform)
    value_count = multiply_all(evaluator.evaluate_all(command.target.shape))
    if isinstance(command, Move):
        return model.compute_cycles(model.count_call([value_count]))
    nonzero_count = evaluator.evaluate_index(command.cost.nonzero_count)
    return model.compute_decode_cycles(nonzero_count, value_count * command.target.dtype.itemsize)
