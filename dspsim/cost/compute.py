"""Select the cost model of a kernel, for the mapper's estimates and for the simulator."""

from dspsim.cost.accelerator import AcceleratorCostModel, is_accelerated
from dspsim.cost.vector import (
    ITERATOR_TYPES,
    KernelCostModel,
    KernelCounts,
    KernelCycles,
    get_arithmetic,
)
from dspsim.ir.platform import Platform
from dspsim.ir.workload import KernelVariant, KernelWorkload

__all__ = [
    "ITERATOR_TYPES",
    "KernelCostModel",
    "KernelCounts",
    "KernelCycles",
    "create_cost_model",
    "get_arithmetic",
    "list_kernel_variants",
]

_SKIP_ZEROS = {"auto": (False, True), "expand": (False,), "skip_zeros": (True,)}


def list_kernel_variants(
    workload: KernelWorkload, platform: Platform, execute: str
) -> list[KernelVariant]:
    """The implementations that the mapper chooses from. ``execute`` is ``compression.execute``.

    An accelerator multiplies zeros like any other weight, so only a vector core skips them.
    """
    choices = (False,) if workload.density is None else _SKIP_ZEROS[execute]
    variants = [KernelVariant("vector", skip_zeros) for skip_zeros in choices]
    if False in choices and is_accelerated(workload, platform):
        variants.insert(0, KernelVariant("accelerator"))
    return variants


def create_cost_model(
    workload: KernelWorkload, variant: KernelVariant, platform: Platform
) -> KernelCostModel:
    """The cost model of ``variant``, which is one of ``list_kernel_variants``."""
    model_type = AcceleratorCostModel if variant.unit == "accelerator" else KernelCostModel
    return model_type(workload, variant, platform)
