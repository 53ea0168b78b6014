"""Compute a network's values by executing the commands that the simulator times."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dspsim.host import disable_gc, get_processor_count
from dspsim.interpreter.constants import load_constants
from dspsim.interpreter.memory import MemoryState
from dspsim.interpreter.order import iterate_topologically
from dspsim.interpreter.runner import CommandRunner, list_last_commands, partition_calls
from dspsim.interpreter.steps import StepEmitter
from dspsim.ir.commands import CommandTable
from dspsim.ir.graph import Array
from dspsim.ir.program import Program
from dspsim.kernels.copy import copy_array
from dspsim.kernels.quantization import dequantize_values, quantize_into


class Values(NamedTuple):
    outputs: dict[str, Array]
    """Real numbers, in the model's own layout."""
    tensors: dict[str, Array]
    """The feature maps that were asked for, as stored."""


@disable_gc()
def execute_program(
    program: Program,
    inputs: Mapping[str, Array],
    keep: Collection[str] = (),
    progress: Callable[[float], None] | None = None,
    poison: int = 0,
    select_next: Callable[[list[int]], int] | None = None,
    table: CommandTable | None = None,
) -> Values:
    """``select_next`` removes the next command to run from a list of those that are ready.

    ``table`` is the program's, if the caller already has it.
    """
    memory, table = MemoryState(program, poison), table or CommandTable(program)
    _write_inputs(program, inputs, memory)
    bindings = {**{name: port.binding for name, port in program.inputs.items()}, **program.tensors}
    storages = {bindings[name].view.storage for name in keep}
    captured = {
        storage: np.zeros(storage.size_bytes, np.uint8) for storage in storages if not storage.load
    }
    for port in program.inputs.values():
        if port.binding.view.storage in captured:
            port.binding.view.map_onto(captured[port.binding.view.storage])[...] = memory.get_port(
                port
            )
    thread_count = get_processor_count()
    with ThreadPoolExecutor(thread_count) as pool:
        # A nest's first tile creates its lazy weights, which only one thread should do.
        by_nest = [list(each) for _, each in groupby(program.constants, lambda c: c.source_index)]
        loads = pool.map(partial(load_constants, memory), by_nest[::-1])
        emitter = StepEmitter(program, memory, captured)
        for site in table.sites:
            emitter.emit_site(site)
        runner = CommandRunner(table, emitter.assembler, memory.list_memories(), progress)
        list(loads)
    if select_next:
        runner.run_commands(np.fromiter(iterate_topologically(table, select_next), np.int64))
    else:
        runner.run_parallel(partition_calls(table, thread_count))
        runner.run_commands(list_last_commands(table), reports_progress=False)
    outputs = {
        name: dequantize_values(memory.get_port(port).copy(), port.binding.quant)
        for name, port in program.outputs.items()
    }
    views = {name: bindings[name].view for name in keep}
    tensors = {
        name: view.load_values().copy()
        if view.storage.load
        else view.map_onto(captured[view.storage])
        for name, view in views.items()
    }
    return Values(outputs, tensors)


def _write_inputs(program: Program, inputs: Mapping[str, Array], memory: MemoryState) -> None:
    for name, port in program.inputs.items():
        target, quantization = memory.get_port(port), port.binding.quant
        if quantization is None:
            copy_array(target, np.asarray(inputs[name], target.dtype))
        else:
            with np.errstate(all="ignore"):  # the check reports NaN
                quantize_into(
                    target, inputs[name], quantization if inputs[name].dtype.kind == "f" else None
                )
