"""The simulated memories as byte arrays."""

import numpy as np

from dspsim.ir.expression import Index
from dspsim.ir.graph import Array, Shape
from dspsim.ir.program import PortLocation, Program, Region
from dspsim.kernels.native import HEADER_LENGTH

_ALIGNMENT_BYTES = 64


class MemoryState:
    """No memory is larger than the modelled one, and a region outside it raises an error."""

    def __init__(self, program: Program, poison: int = 0) -> None:
        """Every byte that nothing has written holds ``poison``."""
        self._indices: dict[str, int] = {}
        self._arrays: list[Array] = []
        """For each memory, a row of bytes for each instance."""
        architecture = program.architecture
        for memory in architecture.memories:
            size_bytes = min(
                program.memory_sizes.get(memory.name, 0), memory.parameters.usable_bytes
            )
            count = architecture.unit.instance_count if memory.is_private else 1
            self._indices[memory.name] = self.add_memory(_allocate_rows(count, size_bytes, poison))

    def add_memory(self, rows: Array) -> int:
        """Make a two-dimensional byte array of the host addressable, and return its index."""
        self._arrays.append(rows)
        return len(self._arrays) - 1

    def list_memories(self) -> Array:
        """The ``memories`` of a ``Bytecode``."""
        return np.array(
            [(a.ctypes.data, a.shape[1], a.strides[0] * (len(a) > 1)) for a in self._arrays],
            np.int64,
        )

    def get_bytes(self, name: str) -> Array:
        shared: Array = self._arrays[self._indices[name]][0]
        return shared

    def get_port(self, port: PortLocation) -> Array:
        return port.binding.view.map_onto(self.get_bytes(port.memory), port.address)

    def encode_region(self, region: Region, axes: Shape | None = None) -> list[Index]:
        """Return ``region``, transposed by ``axes``, as arguments of a step."""
        memory, address, shape, strides, dtype = region
        header = [address, dtype.itemsize, len(shape), self._indices[memory]]
        if axes is None:
            return [*header, *shape, *strides]
        return header + [shape[axis] for axis in axes] + [strides[axis] for axis in axes]

    def decode_region(
        self, arguments: list[int], offset: int, unit: int, dtype: np.dtype[np.generic]
    ) -> Array:
        """Map the evaluated region at ``arguments[offset]``. NumPy checks its bounds."""
        address, _, rank, memory = arguments[offset : (start := offset + HEADER_LENGTH)]
        rows, middle = self._arrays[memory], start + rank
        shape, strides = arguments[start:middle], arguments[middle : middle + rank]
        return np.ndarray(shape, dtype, rows[unit if len(rows) > 1 else 0], address, strides)


def _allocate_rows(count: int, size_bytes: int, poison: int) -> Array:
    """Rows start at multiples of a cache line. Zeroed pages cost nothing until they are touched."""
    pitch = size_bytes + -size_bytes % _ALIGNMENT_BYTES
    length = count * pitch + _ALIGNMENT_BYTES
    buffer = np.full(length, poison, np.uint8) if poison else np.zeros(length, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES
    return buffer[start : start + count * pitch].reshape(count, pitch)[:, :size_bytes]
