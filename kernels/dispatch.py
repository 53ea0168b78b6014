"""Bind a ``KernelSpec`` to its host implementation."""

from collections.abc import Callable
from functools import partial
from typing import assert_never

from dspsim.ir.graph import Array, Shape
from dspsim.ir.kernel_spec import (
    ContractionParameters,
    ElementwiseParameters,
    GatherParameters,
    GridSampleParameters,
    HostParameters,
    KernelSpec,
    LrnParameters,
    PoolParameters,
    ReduceParameters,
    ResampleParameters,
    TopKParameters,
)
from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.contraction import bind_contraction, sum_in_float64
from dspsim.kernels.epilogue import bind_epilogue
from dspsim.kernels.filters import run_lrn, run_resample
from dspsim.kernels.fused_epilogue import bind_contraction_epilogue
from dspsim.kernels.grid_sample import run_grid_sample
from dspsim.kernels.host import run_host_kernel
from dspsim.kernels.pool import pool_windows
from dspsim.kernels.reduce import bind_reduce, run_gather
from dspsim.kernels.top_k import run_top_k


def bind_kernel(spec: KernelSpec) -> Callable[[KernelArguments], None]:
    """Return the function that executes one call. It is reusable and thread-safe."""
    compute_result = _bind_result(spec)
    bind = bind_contraction_epilogue if spec.name == "contraction" else bind_epilogue
    run_epilogue = bind(spec.epilogue, spec.is_reproducible)
    transposed_inputs = [
        (index, axes) for index, axes in enumerate(spec.input_axes) if not _is_identity(axes)
    ]
    output_axes = None if _is_identity(spec.output_axes) else spec.output_axes

    def run_kernel(tile: KernelArguments) -> None:
        if transposed_inputs or output_axes:
            bounds, inputs, output, accumulators, is_first, is_last = tile
            inputs = list(inputs)
            for index, axes in transposed_inputs:
                if inputs[index] is not None:
                    inputs[index] = inputs[index].transpose(axes)
            if output_axes:
                is_shared, output = accumulators is output, output.transpose(output_axes)
                accumulators = output if is_shared else accumulators.transpose(output_axes)
            tile = KernelArguments(bounds, inputs, output, accumulators, is_first, is_last)
        result = compute_result(tile)
        if tile.is_last:
            run_epilogue(tile, result)

    return run_kernel


def _is_identity(axes: Shape) -> bool:
    return axes == tuple(range(len(axes)))


def _bind_result(spec: KernelSpec) -> Callable[[KernelArguments], Array | None]:
    match parameters := spec.parameters:
        case ElementwiseParameters():
            return lambda tile: None
        case ContractionParameters():
            contract = bind_contraction(parameters, spec.input_axes[1])
            return partial(sum_in_float64, contract) if spec.is_reproducible else contract
        case PoolParameters():
            return partial(_run_pool, parameters)
        case ReduceParameters():
            return bind_reduce(parameters, spec.is_reproducible)
        case GatherParameters():
            return partial(run_gather, parameters)
        case ResampleParameters():
            return partial(run_resample, parameters)
        case LrnParameters():
            return partial(run_lrn, parameters, spec.is_reproducible)
        case TopKParameters():
            return partial(run_top_k, parameters)
        case GridSampleParameters():
            return partial(run_grid_sample, parameters)
        case HostParameters():
            return partial(run_host_kernel, parameters)
        case _:
            assert_never(parameters)


def _run_pool(parameters: PoolParameters, tile: KernelArguments) -> Array:
    geometry = parameters.window, parameters.strides, parameters.dilations
    x, accumulators = tile.inputs[0], tile.accumulators
    if x.ndim > 5:
        x, accumulators = (array.reshape(-1, *array.shape[-4:]) for array in (x, accumulators))
    pool_windows(x, accumulators, *geometry, parameters.reduction == "maximum")
    if accumulators is not tile.accumulators:
        tile.accumulators[...] = accumulators.reshape(tile.accumulators.shape)
    return tile.accumulators
