"""The cycles of kernel calls and decodes on a vector core."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dspsim.ir.arithmetic import Numeric, multiply_all, round_up
from dspsim.ir.loop_nest import IteratorType
from dspsim.ir.platform import Arithmetic, KernelCost, Platform, Precision
from dspsim.ir.workload import KernelVariant, KernelWorkload

ITERATOR_TYPES: tuple[IteratorType, ...] = ("position", "channel", "sum")


def get_arithmetic(precision: Precision, platform: Platform) -> Arithmetic:
    """A precision that the chip lacks, as for a final float Softmax, costs as its slowest."""
    if precision in platform.arithmetic:
        return platform.arithmetic[precision]
    return min(platform.arithmetic.values(), key=lambda each: each.macs_per_cycle)


def derive_kernel_cost(
    workload: KernelWorkload, skip_zeros: bool, arithmetic: Arithmetic
) -> KernelCost:
    """The library's cost for ``workload``, given its row length and whether zeros are skipped."""
    cost, sparse = arithmetic.kernels[workload.kind], arithmetic.sparse
    if cost.row_block > 1:
        sizes = {dim.name: dim.size for dim in workload.dims if dim.role == "position"}
        # A dilated convolution's rows are split into phases, which the kernel takes together.
        phase_count = sizes.get("column_phases", 1)
        width = next((size for size in reversed(sizes.values()) if size > 1), 1) * phase_count
        utilization = min(1.0, width / cost.row_block)
        utilization = max(utilization, cost.min_row_utilization)
        cost = replace(cost, efficiency=cost.efficiency * utilization)
    if not skip_zeros:
        return cost
    return KernelCost(
        max(cost.call_cycles, sparse.call_cycles),
        max(cost.output_cycles, sparse.output_cycles),
        max(cost.input_cycles, sparse.input_cycles),
        min(cost.efficiency * sparse.relative_efficiency, sparse.efficiency),
        sparse.block or cost.block,
    )


class KernelCounts(NamedTuple):
    """The work of one call, or of all the calls of one core."""

    call_count: Numeric
    packed_count: Numeric
    """The product of ``get_packed_extent`` over the iterator types."""
    output_count: Numeric
    """The product of ``get_padded_extent`` for positions and channels."""
    pass_count: Numeric
    """The number of calls that accumulate into each output."""
    depth: Numeric
    """The operations for each output: ``get_padded_extent`` of the reduction, or its non-zeros."""
    is_last: Numeric = 1
    """Whether the reduction ends, so that the epilogue runs."""


class KernelCycles(NamedTuple):
    """The parts of a kernel's time, which add up to it."""

    call_overhead: Numeric
    packing: Numeric
    inner_loop: Numeric
    epilogue: Numeric


class KernelCostModel:
    """The cost of one kernel variant. Extents and counts may be arrays, which broadcast.

    The mapper sums ``get_padded_extent`` and ``get_packed_extent`` over a core's tiles for each
    iterator type separately, and passes the products to ``compute_cycles``.
    """

    def __init__(
        self, workload: KernelWorkload, variant: KernelVariant, platform: Platform
    ) -> None:
        arithmetic = get_arithmetic(workload.precision, platform)
        self.workload, self.variant = workload, variant
        self._decode = platform.decode
        self._cost = cost = derive_kernel_cost(workload, variant.skip_zeros, arithmetic)
        self.block = cost.block
        """The positions, output channels and summed values that the inner loop takes at once."""
        self.peak_macs_per_cycle = peak = arithmetic.macs_per_cycle
        self.efficiency = cost.efficiency
        """The fraction of ``inner_loop`` that its padded operations would take at peak."""
        self.max_core_count = platform.cores
        """The number of cores that can share one loop nest."""
        self._operation_cycles = 1 / (peak * cost.efficiency)
        elementwise_rate = peak * arithmetic.kernels["elementwise"].efficiency
        self._epilogue_cycles = workload.epilogue_operations / elementwise_rate
        self.dims: dict[IteratorType, list[int]] = {role: [] for role in ITERATOR_TYPES}
        """By iterator type, the indices of the dimensions that are longer than 1."""
        for index, dim in enumerate(workload.dims):
            if dim.size > 1:
                self.dims[dim.role].append(index)
        self._outer_rank = sum(not workload.dims[i].is_merged for i in self.dims["channel"][:-1])
        """The number of leading channel dimensions that vectors do not span."""
        self._accesses = {
            access.dim: access
            for access in workload.input_accesses
            if access.dim is not None and workload.dims[access.dim].size > 1
        }
        self.packing_cycles = cost.input_cycles * math.prod(
            access.get_max_extent(1)
            for access in workload.input_accesses
            if access.dim not in self._accesses
        )
        self.cache_key: Hashable = (
            workload,
            variant,
            cost,
            peak,
            elementwise_rate,
            platform.decode,
        )
        """Equal for models that give equal costs. The mapper caches candidates by it."""

    def get_padded_extent(self, role: IteratorType, extents: Sequence[Numeric]) -> Numeric:
        """The iterations of the inner loop, given a tile's extents along ``dims[role]``.

        Positions are processed in one run, whatever their shape. Vectors do not span groups.
        """
        positions, channels, depth = self.block
        if role == "position":
            return round_up(multiply_all(extents), positions)
        if role == "sum":
            return round_up(multiply_all(extents) * self.workload.operations_per_iteration, depth)
        outer, inner = extents[: self._outer_rank], extents[self._outer_rank :]
        return multiply_all([*outer, round_up(multiply_all(inner), channels)])

    def get_packed_extent(self, role: IteratorType, extents: Sequence[Numeric]) -> Numeric:
        """The factor that ``dims[role]`` contribute to the size of the first input's tile."""
        return multiply_all(
            self._accesses[dim].get_max_extent(extent)
            for dim, extent in zip(self.dims[role], extents)
            if dim in self._accesses
        )

    def count_call(
        self, extents: Sequence[Numeric], is_last: Numeric = 1, nonzero_count: Numeric = None
    ) -> KernelCounts:
        """The work of one call on a tile with an extent for every dimension.

        ``nonzero_count`` is that of the tile's weights. It defaults to the mean density.
        """
        by_role = [(role, [extents[dim] for dim in dims]) for role, dims in self.dims.items()]
        positions, channels, depth = (self.get_padded_extent(*each) for each in by_role)
        packed = 0
        if self.packing_cycles:
            packed = multiply_all(self.get_packed_extent(*each) for each in by_role)
        if self.variant.skip_zeros and nonzero_count is None:
            depth = depth * self.workload.density
        elif self.variant.skip_zeros:
            # The dense kernel's padding remains, so zero skipping gains no more than the density.
            weight_count = self.workload.operations_per_iteration * multiply_all(
                extents[dim] for dim in self.dims["channel"] + self.dims["sum"]
            )
            depth = depth * nonzero_count / (weight_count + (weight_count == 0))
        return KernelCounts(1, packed, positions * channels, 1, depth, is_last)

    def compute_cycle_parts(self, counts: KernelCounts) -> KernelCycles:
        cost, outputs = self._cost, counts.output_count
        finish_cycles = counts.pass_count * cost.output_cycles
        return KernelCycles(
            counts.call_count * cost.call_cycles,
            counts.packed_count * self.packing_cycles,
            outputs * (counts.depth * self._operation_cycles),
            outputs * (finish_cycles + counts.is_last * self._epilogue_cycles),
        )

    def compute_cycles(self, counts: KernelCounts) -> Numeric:
        call_overhead, packing, inner_loop, epilogue = self.compute_cycle_parts(counts)
        return call_overhead + packing + inner_loop + epilogue

    def compute_decode_cycles(self, nonzero_count: Numeric, dense_bytes: Numeric) -> Numeric:
        cost, symbol_count = self._decode, nonzero_count * self.workload.symbols_per_nonzero
        clear_cycles = 0 if self.variant.skip_zeros else dense_bytes * cost.clear_cycles
        return cost.call_cycles + symbol_count * cost.symbol_cycles + clear_cycles
