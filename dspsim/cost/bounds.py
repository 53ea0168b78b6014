"""Lower bounds on the cycles and the energy of any mapping of one loop nest."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dspsim.cost.compute import create_cost_model, list_kernel_variants
from dspsim.cost.energy import compute_control_energy, compute_dynamic_energy
from dspsim.ir.loop_nest import LoopNest, Operand
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import get_coded_operand
from dspsim.ir.workload import KernelVariant, describe_workload


class KernelBound(NamedTuple):
    variant: KernelVariant
    busy_cycles: float
    """The sum over all units."""
    unit_count: int
    """The units that can share it."""


def count_accessed_bytes(nest: LoopNest, operand: Operand) -> int:
    """Bound the distinct bytes of ``operand`` that ``nest`` reads or writes."""
    if nest.coded and operand is get_coded_operand(nest):
        return nest.coded.size_bytes
    view, count = operand.view, 1
    for access, extent, stride in zip(operand.axes, view.shape, view.strides):
        size = 1 if access.dim is None else nest.dims[access.dim].size
        if access.stride == access.divisor == access.step == 1:
            windows: Iterable[range] = [access.get_indices(0, size)]
        else:
            windows = (access.get_indices(index, index + 1) for index in range(size))
        indices = {index for window in windows for index in window if 0 <= index < extent}
        count *= len(indices) if stride else min(1, len(indices))
    return min(count * view.storage.dtype.itemsize, view.storage.size_bytes)


def bound_kernel(nest: LoopNest, platform: Platform, execute: str) -> list[KernelBound]:
    """Cost ``nest`` as one call of each variant. Tiling only adds calls, padding and halos."""
    workload, bounds = describe_workload(nest), []
    sizes = [dim.size for dim in nest.dims]
    accesses = [
        (access, access.dim) for access in workload.input_accesses if access.dim is not None
    ]
    # Small tiles skip the inputs between two windows, where the stride exceeds the window.
    packed_fraction = math.prod(
        min(1, sizes[dim] * each.get_max_extent(1) / each.get_max_extent(sizes[dim]))
        for each, dim in accesses
    )
    for variant in list_kernel_variants(workload, platform, execute):
        model = create_cost_model(workload, variant, platform)
        counts = model.count_call(sizes)
        counts = counts._replace(packed_count=counts.packed_count * packed_fraction)
        cycles = float(model.compute_cycles(counts))
        if nest.coded:
            cycles += model.compute_decode_cycles(nest.coded.nonzeros, 0)
        bounds.append(KernelBound(variant, cycles, model.max_core_count))
    return bounds


def bound_transfer_cycles(ddr_bytes: float, local_bytes: float, platform: Platform) -> float:
    """Bound the time to move ``ddr_bytes`` through DDR and ``local_bytes`` through local memory."""
    ddr_rate = platform.ddr.bytes_per_cycle
    if not platform.direct:
        ddr_rate = min(ddr_rate, platform.staging.engines * platform.staging.bytes_per_cycle)
    local_rate = min(platform.dma.engines, platform.cluster_count) * platform.fetch_bytes_per_cycle
    return max(ddr_bytes / ddr_rate, local_bytes / local_rate)


def bound_kernel_energy(nest: LoopNest, bound: KernelBound, platform: Platform) -> float:
    """Bound the joules of a variant's operations, operand loads and control."""
    density = describe_workload(nest).density if bound.variant.skip_zeros else 1
    macs = int(nest.macs * (density or 0))
    dynamic = compute_dynamic_energy(nest, bound.variant, platform, macs, (0, 0, 0))
    busy_cycles = bound.busy_cycles / platform.cores
    control = compute_control_energy(nest, bound.variant, platform, busy_cycles)
    return sum(dynamic.values()) + sum(control.values())
