"""Write a program's constants to memory, tile by tile, as the host does before the launch."""

from collections.abc import Iterable

import numpy as np

from dspsim.codec.coded import CodedWeights
from dspsim.interpreter.memory import MemoryState
from dspsim.ir.expression import list_distinct_tiles
from dspsim.ir.program import ConstantTiles
from dspsim.kernels.copy import get_copy_address
from dspsim.kernels.native import describe_array
from dspsim.kernels.tiles import copy_tiles


def load_constants(memories: MemoryState, constants: Iterable[ConstantTiles]) -> None:
    for tiles in constants:
        _load_constant(memories, tiles)


def _load_constant(memories: MemoryState, tiles: ConstantTiles) -> None:
    memory, source = memories.get_bytes(tiles.memory), tiles.source
    bounds_indices = [each for pair in tiles.bounds for each in pair]
    rows = list_distinct_tiles((tiles.condition, tiles.address, *bounds_indices))
    if isinstance(source, CodedWeights):
        for address, *bounds in rows.tolist():
            spans = [(start, start + extent) for start, extent in zip(bounds[::2], bounds[1::2])]
            data = source.get_tile_stream(*spans) if spans else source.get_tables()
            memory[address : address + len(data)] = data
    else:
        steps = np.array([access.step for access in source.axes], np.int64)
        values = source.view.load_values()
        region = np.array(describe_array(values), np.int64)
        copy_tiles(get_copy_address(), memory, region, steps, rows)
