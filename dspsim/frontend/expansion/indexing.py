"""Operators that select or replace elements at constant indices."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from dspsim.frontend import limits
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.ir.graph import Array, Shape
from dspsim.ops.base import NodeContext, UnsupportedNodeError

_SCATTER_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_MAX_SCATTER_PASS_COUNT = 16
"""A reduction takes one pass over the data for each repetition of an index."""


def _load_indices(context: NodeContext) -> Array:
    indices = context.get_input(1)
    if indices.load is None or indices.missing:
        raise UnsupportedNodeError("'indices' is computed at run time, and must be a constant")
    if not (indices.shape and 0 < indices.size <= limits.MAX_SHAPE_INPUT_ELEMENTS):
        raise UnsupportedNodeError(
            f"indices shape is {indices.shape}; expected at least 1 axis, and 1 to "
            f"{limits.MAX_SHAPE_INPUT_ELEMENTS:,} elements"
        )
    return indices.load()


def _flatten_indices(coordinates: Sequence[Array], shape: Shape) -> Array:
    """Convert an array of indices for each axis of ``shape`` to one vector of flat indices."""
    if len(coordinates) != len(shape) or math.prod(shape) > limits.MAX_SHAPE_INPUT_ELEMENTS:
        raise UnsupportedNodeError(
            f"it indexes {len(coordinates)} axes of {shape}; expected existing axes with at most "
            f"{limits.MAX_SHAPE_INPUT_ELEMENTS:,} positions"
        )
    for indices, size in zip(coordinates, shape):
        if indices.dtype.kind != "i" or indices.min() < -size or indices.max() >= size:
            raise UnsupportedNodeError(f"indices must be integers within the shape {shape}")
    return np.ravel(np.ravel_multi_index(tuple(coordinates), shape, mode="wrap"))


def _load_index_tuples(context: NodeContext, batch_rank: int = 0) -> tuple[Array, Shape]:
    """Return the index tuples as flat indices into the leading axes, and those axes' sizes."""
    indices = _load_indices(context)
    batch_coordinates = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    coordinates = (*batch_coordinates, *np.unstack(indices, axis=-1))
    indexed_shape = context.get_input(0).shape[: len(coordinates)]
    return _flatten_indices(coordinates, indexed_shape), indexed_shape


def _find_block(flat_indices: Array, shape: Shape) -> list[range] | None:
    """Return the ranges of the dense block that ``flat_indices`` enumerate in C order, if any."""
    coordinates = np.unravel_index(flat_indices, shape)
    ranges = [range(int(values.min()), int(values.max()) + 1) for values in coordinates]
    is_dense = math.prod(map(len, ranges)) == len(flat_indices)
    return ranges if is_dense and (np.diff(flat_indices) > 0).all() else None


def _add_block_update(builder: SubgraphBuilder, block: list[range], reduction: str | None) -> str:
    """Concatenate the updates with the slices of the data around ``block``, axis by axis."""
    data, updates = builder.context.get_input(0), builder.context.get_input(2)
    axes = [axis for axis, indices in enumerate(block) if len(indices) < data.shape[axis]]
    slabs = [data.name]
    for axis in axes:
        slabs.append(
            builder.add_slice("slab", slabs[-1], axis, block[axis].start, block[axis].stop)
        )
    shape = [*map(len, block), *data.shape[len(block) :]]
    y = builder.add_node("Reshape", "updates", updates.name, shape)
    if reduction:
        y = builder.add_node(reduction, "reduction", slabs[-1], y)
    for axis, slab in reversed(list(zip(axes, slabs))):
        start, stop, size = block[axis].start, block[axis].stop, data.shape[axis]
        before = [builder.add_slice("before", slab, axis, 0, start)] if start else []
        after = [builder.add_slice("after", slab, axis, stop, size)] if stop < size else []
        y = builder.add_node("Concat", "concat", *before, y, *after, axis=axis)
    return y


def _add_masked_updates(
    builder: SubgraphBuilder, flat_indices: Array, indexed_shape: Shape, reduction: str | None
) -> str:
    """Gather an update for every position, and select it where an index refers to the position."""
    data, updates = builder.context.get_input(0), builder.context.get_input(2)
    slice_shape = data.shape[len(indexed_shape) :]
    rows = builder.add_node("Reshape", "updates", updates.name, [-1, *slice_shape])
    y, pending_rows = data.name, np.arange(len(flat_indices))[::-1]
    for _ in range(_MAX_SCATTER_PASS_COUNT):
        positions, first = np.unique(flat_indices[pending_rows], return_index=True)
        source_rows = np.full(math.prod(indexed_shape), -1, np.int32)
        source_rows[positions] = pending_rows[first]
        mask = (source_rows >= 0).reshape(*indexed_shape, *(1,) * len(slice_shape))
        values = builder.add_node("Gather", "gather", rows, source_rows.reshape(indexed_shape))
        if reduction:
            values = builder.add_node(reduction, "reduction", y, values)
        y = builder.add_node("Where", "select", mask, values, y)
        pending_rows = np.delete(pending_rows, first)
        if not (reduction and len(pending_rows)):
            return y
    raise UnsupportedNodeError(f"an index is repeated more than {_MAX_SCATTER_PASS_COUNT} times")


def _add_scatter(
    builder: SubgraphBuilder, flat_indices: Array, indexed_shape: Shape, updates_shape: Shape
) -> None:
    context = builder.context
    if (shape := context.get_input(2).shape) != updates_shape:
        raise UnsupportedNodeError(f"updates shape is {shape}; expected {updates_shape}")
    reduction = _SCATTER_REDUCTIONS.get(
        context.get_choice("reduction", ("none", *_SCATTER_REDUCTIONS))
    )
    if block := _find_block(flat_indices, indexed_shape):
        builder.bind_output(_add_block_update(builder, block, reduction))
    else:
        builder.bind_output(_add_masked_updates(builder, flat_indices, indexed_shape, reduction))


def _expand_scatter_nd(builder: SubgraphBuilder) -> None:
    data, indices = builder.context.get_input(0), builder.context.get_input(1)
    flat_indices, indexed_shape = _load_index_tuples(builder.context)
    updates_shape = (*indices.shape[:-1], *data.shape[len(indexed_shape) :])
    _add_scatter(builder, flat_indices, indexed_shape, updates_shape)


def _expand_scatter_elements(builder: SubgraphBuilder) -> None:
    context = builder.context
    shape, indices, axis = context.get_input(0).shape, _load_indices(context), context.get_axis(0)
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis : axis + 1] = [indices]
    _add_scatter(builder, _flatten_indices(coordinates, shape), shape, indices.shape)


def has_empty_part(context: NodeContext) -> bool:
    """Whether a Split has constant part sizes, of which one is 0."""
    sizes = context.get_optional_input(1)
    if sizes and (sizes.load is None or sizes.missing):
        return False
    return 0 in (context.get_integer_argument("split", 1) or ())


def expand_split(builder: SubgraphBuilder) -> None:
    """Expand a Split into Slices, so that an empty part does not keep the others off the DSP."""
    context = builder.context
    x, axis = context.get_input(0), context.get_axis(0)
    sizes = context.get_integer_argument("split", 1) or ()
    if len(sizes) != len(context.node.outputs) or sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise UnsupportedNodeError(f"cannot split {x.shape[axis]} values into {list(sizes)}")
    for index, bounds in enumerate(itertools.pairwise((0, *itertools.accumulate(sizes)))):
        builder.bind_output(builder.add_slice(f"part{index}", x.name, axis, *bounds), index)


def _expand_gather_nd(builder: SubgraphBuilder) -> None:
    context = builder.context
    flat_indices, indexed_shape = _load_index_tuples(
        context, context.get_attribute("batch_dims", 0)
    )
    data = context.get_input(0)
    rows = builder.add_node("Reshape", "rows", data.name, [-1, *data.shape[len(indexed_shape) :]])
    indices = flat_indices.reshape(context.get_input(1).shape[:-1])
    builder.bind_output(builder.add_node("Gather", "gather", rows, indices))


def _expand_trilu(builder: SubgraphBuilder) -> None:
    context = builder.context
    x, (offset, *_) = context.get_input(0), context.get_integer_argument("k", 1) or (0,)
    if len(x.shape) < 2 or not 0 < math.prod(x.shape[-2:]) <= limits.MAX_SHAPE_INPUT_ELEMENTS:
        raise UnsupportedNodeError(
            f"input shape is {x.shape}; expected matrices of 1 to "
            f"{limits.MAX_SHAPE_INPUT_ELEMENTS:,} elements"
        )
    select_triangle = np.triu if context.get_attribute("upper", 1) else np.tril
    mask = select_triangle(np.ones(x.shape[-2:], bool), offset)
    builder.bind_output(builder.add_node("Where", "select", mask, x.name, np.zeros((), x.dtype)))


EXPANDERS: Mapping[str, Expander] = {
    "ScatterND": _expand_scatter_nd,
    "ScatterElements": _expand_scatter_elements,
    "GatherND": _expand_gather_nd,
    "Trilu": _expand_trilu,
}
