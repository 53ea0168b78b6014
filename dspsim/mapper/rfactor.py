"""Split a reduction into parallel parts, as Halide's ``rfactor`` does."""

import math
from dataclasses import replace

from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import ContractionParameters, KernelSpec, ReduceParameters, ReductionName
from dspsim.ir.loop_nest import AffineAccess, LoopDimension, LoopNest, Operand
from dspsim.ir.scalar import ScalarOperation
from dspsim.ir.view import Storage, View

_GROUPS, _INPUTS = 4, 6
_COMBINERS: dict[ReductionName, ReductionName] = {
    "sum": "sum",
    "sum_squares": "sum",
    "sum_absolute": "sum",
    "product": "product",
    "maximum": "maximum",
    "minimum": "minimum",
}


def split_reduction(
    nest: LoopNest, part_count: int, allows_remainder: bool = False
) -> tuple[LoopNest, ...] | None:
    """Return the nests that store partial accumulators, and then one that combines them.

    The first has a parallel dimension ``parts``, whose size is the largest divisor of a reduction
    dimension up to ``part_count``. With ``allows_remainder`` it is about ``part_count``, and a
    second nest sums the remaining terms. The last runs the epilogue into the original output.
    Returns None for other kernels, for grouped weights, and if there would be only one part.
    """
    parameters, dims = nest.kernel.parameters, nest.dims
    if isinstance(parameters, ContractionParameters):
        if len(dims) != _INPUTS + 1 or dims[_GROUPS].size > 1:
            return None
        reduction, kernel_input_count = _COMBINERS["sum"], 2
    elif isinstance(parameters, ReduceParameters) and parameters.reduction in _COMBINERS:
        reduction, kernel_input_count = _COMBINERS[parameters.reduction], 1
    else:
        return None
    alignment = nest.coded.block[1] if nest.coded else 1
    extents = {
        index: _find_part_extent(dim.size, part_count, alignment, allows_remainder)
        for index, dim in enumerate(dims)
        if dim.role == "sum"
    }
    split_dim = max(extents, key=lambda index: dims[index].size // extents[index], default=None)
    if split_dim is None or dims[split_dim].size < 2 * extents[split_dim]:
        return None
    size = dims[split_dim].size
    count, remainder = divmod(size, extents[split_dim])
    dtype = nest.accumulator_dtype or nest.output.view.storage.dtype
    shape = (count + (remainder > 0), *(dim.size for dim in dims if dim.role != "sum"))
    partials = View.make_dense(Storage(f"{nest.name}/partial sums", math.prod(shape), dtype), shape)

    def build_partial_nest(terms: range, parts: range, step: str) -> LoopNest:
        sliced = _slice_reduction(nest, split_dim, terms, kernel_input_count)
        sliced = replace(sliced, step=f"{nest.step} {step}".strip())
        if isinstance(parameters, ReduceParameters):
            return _split_reduce(sliced, split_dim, partials.slice(0, parts))
        coded = nest.coded and nest.coded.group_inputs(terms, len(parts))
        return _split_contraction(
            replace(sliced, coded=coded), parameters, partials.slice(0, parts)
        )

    nests = [build_partial_nest(range(size - remainder), range(count), "partial sums")]
    if remainder:
        terms = range(size - remainder, size)
        nests.append(build_partial_nest(terms, range(count, count + 1), "remaining sums"))
    return (*nests, _combine_partials(nest, partials, reduction, kernel_input_count))


def _find_part_extent(size: int, max_count: int, alignment: int, allows_remainder: bool) -> int:
    """Return the terms in each part: at least two, and a multiple of ``alignment`` or all."""
    if allows_remainder:
        return min(size, max(2, alignment, size // max_count // alignment * alignment))
    counts = range(min(max_count, size // 2), 1, -1)
    return size // next((count for count in counts if size % (count * alignment) == 0), 1)


def _slice_reduction(nest: LoopNest, dim: int, terms: range, kernel_input_count: int) -> LoopNest:
    """Restrict the reduction dimension ``dim`` to ``terms``, and drop the epilogue's inputs."""
    inputs = []
    for operand in nest.inputs[:kernel_input_count]:
        axis = [access.dim for access in operand.axes].index(dim)
        inputs.append(operand._replace(view=operand.view.slice(axis, terms)))
    dims, size = list(nest.dims), nest.dims[dim].size
    dims[dim] = dims[dim]._replace(size=len(terms))
    macs = nest.macs * terms.stop // size - nest.macs * terms.start // size
    return replace(nest, dims=tuple(dims), inputs=tuple(inputs), macs=macs)


def _make_operand(view: View, dims: tuple[int | None, ...]) -> Operand:
    accesses = (AffineAccess(dim if size > 1 else None) for dim, size in zip(dims, view.shape))
    return Operand(view, tuple(accesses))


def _divide_axis(view: View, axis: int, parts_axis: int, count: int) -> View:
    """Move ``count`` parts of ``axis`` to ``parts_axis``, which has length 1."""
    shape, strides = list(view.shape), list(view.strides)
    shape[axis] //= count
    shape[parts_axis], strides[parts_axis] = count, shape[axis] * strides[axis]
    return view._replace(shape=tuple(shape), strides=tuple(strides))


def _make_partial_nest(
    nest: LoopNest,
    dims: list[LoopDimension],
    inputs: tuple[Operand, ...],
    output: Operand,
    kernel: KernelSpec,
) -> LoopNest:
    dtype = output.view.storage.dtype
    store_result = (ScalarOperation("result", dtype), ScalarOperation("store", dtype, (0,)))
    return replace(
        nest,
        dims=tuple(dims),
        inputs=inputs,
        output=output,
        kernel=replace(kernel, epilogue=store_result),
        epilogue_operations=0,
        accumulator_dtype=None,
        fused=(),
    )


def _split_contraction(
    nest: LoopNest, parameters: ContractionParameters, partials: View
) -> LoopNest:
    """The parts become the groups of a grouped convolution."""
    count = partials.shape[0]
    dims = list(nest.dims)
    (x, w) = nest.inputs[:2]
    (x_axes, w_axes) = nest.kernel.input_axes[:2]
    dims[_GROUPS] = LoopDimension("parts", count, "channel")
    dims[_INPUTS] = dims[_INPUTS]._replace(size=dims[_INPUTS].size // count)
    inputs = (
        x._replace(view=_divide_axis(x.view, x_axes[5], x_axes[4], count)),
        w._replace(view=_divide_axis(w.view, w_axes[4], w_axes[0], count)),
    )
    output_view = partials.split_axes((*partials.shape[:5], partials.shape[6]))
    kernel = replace(
        nest.kernel,
        parameters=replace(parameters, weight_zero_points=parameters.weight_zero_points * count),
        input_axes=(x_axes, w_axes),
        output_axes=(1, 2, 3, 4, 0, 5),
    )
    output = _make_operand(output_view, (_GROUPS, 0, 1, 2, 3, 5))
    return _make_partial_nest(nest, dims, inputs, output, kernel)


def _split_reduce(nest: LoopNest, split_dim: int, partials: View) -> LoopNest:
    """The parts become the outermost dimension."""
    count, source, source_axes = partials.shape[0], nest.inputs[0], nest.kernel.input_axes[0]
    dims = [LoopDimension("parts", count, "position"), *nest.dims]
    dims[split_dim + 1] = dims[split_dim + 1]._replace(size=nest.dims[split_dim].size // count)
    view = source.view.split_axes((1, *source.view.shape))
    view = _divide_axis(view, source_axes[split_dim] + 1, 0, count)
    shifted_dims = (None if access.dim is None else access.dim + 1 for access in source.axes)
    output_view = partials.split_axes(partials.shape + (1,) * (len(dims) - len(partials.shape)))
    identity = tuple(range(len(dims)))
    input_axes = (0, *(axis + 1 for axis in source_axes))
    kernel = replace(nest.kernel, input_axes=(input_axes,), output_axes=identity)
    inputs = (_make_operand(view, (0, *shifted_dims)),)
    return _make_partial_nest(nest, dims, inputs, _make_operand(output_view, identity), kernel)


def _append_unit_axis(operand: Operand, axes: Shape, rank: int) -> tuple[Operand, Shape]:
    """Give an operand with ``rank`` parallel axes exactly one reduction axis, of length 1."""
    retained = sorted(axes[:rank])
    shape = (*(operand.view.shape[axis] for axis in retained), 1)
    accesses = (*(operand.axes[axis] for axis in retained), AffineAccess(None))
    extended = Operand(operand.view.split_axes(shape), accesses, operand.fill)
    return extended, (*map(retained.index, axes[:rank]), rank)


def _combine_partials(
    nest: LoopNest, partials: View, reduction: ReductionName, kernel_input_count: int
) -> LoopNest:
    """``partials`` replaces the first ``kernel_input_count`` inputs. The epilogue keeps its own."""
    rank, kernel = len(partials.shape) - 1, nest.kernel
    pairs = [*zip(nest.inputs, kernel.input_axes), (nest.output, kernel.output_axes)]
    operands, axes = zip(*(_append_unit_axis(*pair, rank) for pair in pairs[kernel_input_count:]))
    epilogue = tuple(
        operation._replace(parameters=(operation.parameters[0] - kernel_input_count + 1,))
        if operation.name == "load"
        else operation
        for operation in kernel.epilogue
    )
    partial_axes = (*range(1, rank + 1), 0)
    return replace(
        nest,
        dims=(
            *(dim._replace(single=False) for dim in nest.dims[:rank]),
            LoopDimension("parts", partials.shape[0], "sum"),
        ),
        inputs=(_make_operand(partials, (rank, *range(rank))), *operands[:-1]),
        output=operands[-1],
        kernel=replace(
            kernel,
            name="reduce",
            parameters=ReduceParameters(reduction, 1),
            epilogue=epilogue,
            input_axes=(partial_axes, *axes[:-1]),
            output_axes=axes[-1],
        ),
        kind="pool",
        operations_per_iteration=1,
        macs=0,
        step=f"{nest.step} combine".strip(),
        weight_index=None,
        coded=None,
    )
