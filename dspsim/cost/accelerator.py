"""The cycles of a kernel call on a matrix accelerator.

The array holds ``rows`` values of the reduction for each of ``columns`` indices of the stationary
operand. A step loads them, and streams up to ``bank_size`` vectors of the other operand past them.
"""

import math
from collections.abc import Sequence

import numpy as np

from dspsim.cost.vector import KernelCostModel, KernelCounts, KernelCycles
from dspsim.ir.arithmetic import Numeric, divide_up, multiply_all
from dspsim.ir.loop_nest import IteratorType
from dspsim.ir.platform import Platform, Precision
from dspsim.ir.workload import KernelVariant, KernelWorkload

_ELEMENT_BYTES: dict[Precision, int] = {"int8": 1, "int16": 2, "float32": 4}


def is_accelerated(workload: KernelWorkload, platform: Platform) -> bool:
    """Whether the platform's accelerator takes the type, kind and filter size of ``workload``."""
    accelerator = platform.accelerator
    if accelerator is None or workload.precision not in accelerator.precisions:
        return False
    kernel = accelerator.kernels.get(workload.kind)
    if kernel is None or kernel.window is None:
        return kernel is not None
    windows = sorted(
        (access.dim, access.window)
        for access in workload.input_accesses
        if access.dim is not None and workload.dims[access.dim].role == "position"
    )
    height, width = kernel.window
    is_undilated = tuple(window for _, window in windows[-2:]) == kernel.window
    return is_undilated and workload.operations_per_iteration == height * width


class AcceleratorCostModel(KernelCostModel):
    """``get_packed_extent`` counts steps, so ``packing`` is exposed loading and draining.

    The core runs the epilogue while the array works, so ``epilogue`` is only its excess.
    """

    def __init__(
        self, workload: KernelWorkload, variant: KernelVariant, platform: Platform
    ) -> None:
        super().__init__(workload, variant, platform)
        accelerator = platform.accelerator
        assert accelerator is not None
        self._accelerator = accelerator
        self._kernel = kernel = accelerator.kernels[workload.kind]
        width_ratio = _ELEMENT_BYTES[workload.precision] // min(
            _ELEMENT_BYTES[precision] for precision in accelerator.precisions
        )
        rows = divide_up(accelerator.rows, width_ratio)
        self._columns = columns = accelerator.columns
        taps = math.ceil(workload.operations_per_iteration)
        self._step_depth = rows * taps if kernel.window else rows
        self._has_stationary_weights = accelerator.stationary == "weights"
        channels = columns if self._has_stationary_weights else kernel.bank_size
        if workload.kind == "depthwise" and self._has_stationary_weights:
            # The weight matrix is block-diagonal: each channel takes rows of its own.
            channels = min(columns, max(1, self._step_depth // taps))
            self._epilogue_cycles *= channels / columns  # the idle columns have no outputs
        positions = kernel.bank_size if self._has_stationary_weights else columns
        self.block = (positions, channels, rows if kernel.window or taps == 1 else 1)

        vector_cycles = kernel.vector_cycles + kernel.bit_cycles * accelerator.weight_bits
        self.peak_macs_per_cycle = self._step_depth * columns / vector_cycles
        self.efficiency = kernel.efficiency
        if self._has_stationary_weights:
            # The losses are in moving operands and results, of which idle columns have none.
            sizes = [workload.dims[dim].size for dim in self.dims["channel"]]
            padding_ratio = self.get_padded_extent("channel", sizes) / math.prod(sizes)
            self.efficiency = min(1.0, kernel.efficiency * padding_ratio)
        self.packing_cycles = kernel.load_cycles + kernel.drain_cycles
        self.max_core_count = 1 if platform.pooled else platform.cores
        if platform.pooled:
            self._epilogue_cycles /= platform.cores
        geometry = (rows, columns, accelerator.stationary, accelerator.patch_height)
        timing = (accelerator.double_buffered, accelerator.fill_cycles, vector_cycles)
        self.cache_key = (self.cache_key, kernel, geometry, timing, self._epilogue_cycles)

    def get_packed_extent(self, role: IteratorType, extents: Sequence[Numeric]) -> Numeric:
        """The factor that ``dims[role]`` contribute to the number of steps."""
        if role == "sum":
            depth = multiply_all(extents) * self.workload.operations_per_iteration
            return divide_up(depth, self._step_depth)
        if role == "channel":
            return self._count_channel_blocks(extents)
        if self._has_stationary_weights:
            return divide_up(multiply_all(extents), self.block[0])
        return self._count_patches(extents)

    def _count_channel_blocks(self, extents: Sequence[Numeric]) -> Numeric:
        """Groups read different inputs, so only those of a depthwise kernel share a step."""
        is_depthwise = self.workload.kind == "depthwise"
        if not extents or (self.dims["channel"][-1] in self._accesses and not is_depthwise):
            return multiply_all(extents)
        if is_depthwise:
            return divide_up(multiply_all(extents), self.block[1])
        outer, inner = extents[: self._outer_rank], extents[self._outer_rank :]
        return multiply_all([*outer, divide_up(multiply_all(inner), self.block[1])])

    def _count_patches(self, extents: Sequence[Numeric]) -> Numeric:
        """A windowed kernel computes a patch at stride 1, and keeps the outputs that it needs."""
        height = min(self._accelerator.patch_height, self._columns)
        sides = (self._columns // height, height)
        counts = list(extents)
        for offset, (dim, side) in enumerate(zip(reversed(self.dims["position"]), sides), 1):
            access = self._accesses.get(dim)
            stride = max(1, access.stride) if access and self._kernel.window else 1
            counts[-offset] = divide_up(counts[-offset], divide_up(side, stride))
        return multiply_all(counts)

    def get_padded_extent(self, role: IteratorType, extents: Sequence[Numeric]) -> Numeric:
        if role == "sum":
            return self.get_packed_extent(role, extents) * self._step_depth
        if (role == "channel") == self._has_stationary_weights:
            return self.get_packed_extent(role, extents) * self._columns
        return multiply_all(extents)

    def compute_cycle_parts(self, counts: KernelCounts) -> KernelCycles:
        kernel, accelerator, outputs = self._kernel, self._accelerator, counts.output_count
        streaming = outputs * (counts.depth / (self.peak_macs_per_cycle * self.efficiency))
        loading = counts.packed_count * kernel.load_cycles
        bank_count = counts.packed_count * (self._step_depth / np.maximum(counts.depth, 1))
        draining = counts.pass_count * (bank_count * kernel.drain_cycles + outputs / self._columns)
        if accelerator.double_buffered:
            array_cycles = np.maximum(streaming, np.maximum(loading, draining))
        else:
            array_cycles = streaming + loading + draining
        epilogue_cycles = outputs * (counts.is_last * self._epilogue_cycles)
        return KernelCycles(
            counts.call_count * (kernel.call_cycles + accelerator.fill_cycles),
            array_cycles - streaming,
            streaming,
            np.maximum(epilogue_cycles - array_cycles, 0),
        )
