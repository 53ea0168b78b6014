"""The static memory map, and the images of the constants in it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.firmware.host import HostTensor
from dspsim.firmware.queues import ProgramTranslator
from dspsim.interpreter.constants import load_constants
from dspsim.interpreter.memory import MemoryState
from dspsim.ir.architecture import DDR, LOCAL, SHARED
from dspsim.ir.expression import list_distinct_tiles
from dspsim.ir.program import Program
from dspsim.ir.trace import Trace

MAX_MEMORY_BYTES = 2**30
"""Static arrays, with an image of the same size, must fit the default code model's 2 GiB."""


class MemoryImage(NamedTuple):
    address: int
    content: bytes


def check_memory_size(program: Program) -> None:
    sizes, unit_count = program.memory_sizes, program.architecture.unit.instance_count
    total_bytes = sizes[DDR] + sizes[SHARED] + sizes.get(LOCAL, 0) * unit_count
    ports = (*program.inputs.values(), *program.outputs.values())
    # main.c has a buffer for the largest input or output, which may be of floats.
    total_bytes += 4 * max(math.prod(port.binding.view.shape) for port in ports)
    if total_bytes > MAX_MEMORY_BYTES:
        raise InputError(
            f"the program uses {total_bytes:,} bytes of memory, over the limit of "
            f"{MAX_MEMORY_BYTES:,} for an export; use a narrower dtype or a smaller input"
        )


def build_images(program: Program) -> dict[str, MemoryImage]:
    """Each image extends from a memory's first constant to its end."""
    memories = MemoryState(program)
    load_constants(memories, program.constants)
    starts = {memory: program.memory_sizes[memory] for memory in (DDR, SHARED)}
    for tiles in program.constants:
        addresses = list_distinct_tiles((tiles.condition, tiles.address))
        starts[tiles.memory] = int(addresses.min(initial=starts[tiles.memory]))
    return {
        memory: MemoryImage(start, memories.get_bytes(memory)[start:].tobytes())
        for memory, start in starts.items()
    }


def list_macros(
    program: Program,
    trace: Trace,
    translator: ProgramTranslator,
    images: Mapping[str, MemoryImage],
    inputs: Sequence[HostTensor],
    outputs: Sequence[HostTensor],
) -> dict[str, dict[str, object]]:
    """Return the definitions of ``memory_map.h``, by the comment on their section."""
    architecture = program.architecture
    lanes = translator.list_lanes()
    tensors = [*inputs, *outputs]
    memories: dict[str, object] = {}
    for memory in architecture.memories:
        size_bytes = program.memory_sizes.get(memory.name, 0)
        usable = memory.parameters.usable_bytes
        memories[f"{memory.name.upper()}_BYTES"] = f"{size_bytes} /* of {usable} usable */"
    return {
        "The bytes in use in each memory. Each core has its own local memory.": memories,
        "The addresses and sizes of ddr.bin and shared.bin": {
            f"{memory.upper()}_IMAGE_{name}": value
            for memory, image in images.items()
            for name, value in (("ADDRESS", image.address), ("BYTES", len(image.content)))
        },
        "Where the inputs and outputs are stored in DDR. host.c has their layouts.": {
            f"{prefix}_{index}_ADDRESS": tensor.address
            for prefix, members in (("INPUT", inputs), ("OUTPUT", outputs))
            for index, tensor in enumerate(members)
        },
        "What the port provides": {
            "CORE_COUNT": architecture.unit.instance_count,
            "ENGINE_COUNT": sum(pool.parameters.engines for pool in architecture.dma_engines),
            "COUNTER_COUNT": translator.counter_count,
        },
        "The model's inputs and outputs": {
            "INPUT_COUNT": len(inputs),
            "INPUT_BYTES": sum(tensor.size_bytes for tensor in inputs),
            "OUTPUT_COUNT": len(outputs),
            "OUTPUT_BYTES": sum(tensor.size_bytes for tensor in outputs),
            "OUTPUT_ELEMENT_COUNT": sum(tensor.element_count for tensor in outputs),
            "MAX_TENSOR_BYTES": max(1, *(tensor.size_bytes for tensor in tensors)),
        },
        "The sizes of the runtime's arrays": {
            "LAYER_COUNT": len(translator.layer_names),
            "GROUP_COUNT": 1 + max(queue.group_index for queue in program.queues),
            "QUEUE_COUNT": len(program.queues),
            "LANE_COUNT": len(lanes),
            "MAX_CORE_LANE_COUNT": max(Counter(core for core, _, _ in lanes).values()),
            "MAX_RANK": max(
                translator.commands.max_rank, *(len(tensor.shape) for tensor in tensors)
            ),
            "MAX_INPUT_COUNT": max(3, translator.commands.max_input_count),
        },
        "The transfers of the simulated inference": {
            "SIMULATED_DESCRIPTOR_COUNT": f"{sum(t.descriptor_count for t in trace.totals)}ull",
            "SIMULATED_DMA_BYTES": f"{sum(t.size_bytes for t in trace.totals)}ull",
        },
    }
