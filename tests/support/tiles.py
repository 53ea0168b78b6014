"""Run loop nests on random tiles, including legal ones that the mapper rarely chooses."""

import itertools

import numpy as np

from dspsim.ir.loop_nest import KernelArguments
from dspsim.kernels.dispatch import bind_kernel


def make_poisoned_array(shape, dtype):
    return np.full((*shape, dtype.itemsize), 0xFF, np.uint8).view(dtype)[..., 0]


def embed_in_buffer(tile, rng):
    """Return a copy of ``tile`` that may be a window of a larger, poisoned buffer."""
    if rng.random() < 0.5:
        return tile
    margins = rng.integers(0, 2, tile.ndim)
    buffer = make_poisoned_array(tile.shape + 2 * margins, tile.dtype)
    window = buffer[tuple(map(slice, margins, margins + tile.shape))]
    window[...] = tile
    return window


def fetch_tile(operand, values, bounds):
    indices = [np.array(axis_indices) for axis_indices in operand.get_indices(bounds)]
    inside = [(i >= 0) & (i < size) for i, size in zip(indices, values.shape)]
    tile = np.empty([len(i) for i in indices], values.dtype)
    if not all(mask.all() for mask in inside):
        assert operand.fill is not None, "a tile reaches outside an operand that has no fill"
        tile[...] = operand.fill
    tile[np.ix_(*inside)] = values[np.ix_(*(i[mask] for i, mask in zip(indices, inside)))]
    return tile


def partition_dimensions(nest, rng, max_tile_count):
    """Cut each dimension into ranges of a random length, within ``max_tile_count`` tiles."""
    partitions = {}
    for index in rng.permutation(len(nest.dims)):
        dim = nest.dims[index]
        length = rng.choice([1, rng.integers(1, dim.size + 1), dim.size])
        length = 1 if dim.single else int(max(length, -(-dim.size // max_tile_count)))
        partitions[index] = [(i, min(i + length, dim.size)) for i in range(0, dim.size, length)]
        max_tile_count = max(1, max_tile_count // len(partitions[index]))
    return [partitions[index] for index in sorted(partitions)]


def run_nest(nest, get_values, partitions, rng):
    roles = [dim.role for dim in nest.dims]
    assert roles == sorted(roles, key=["position", "channel", "sum"].index)
    assert len({dim.name for dim in nest.dims}) == len(roles)
    for operand in (*nest.inputs, nest.output):
        assert len(operand.dims) == sum(axis.dim is not None for axis in operand.axes)
    parallel_count = len(roles) - roles.count("sum")
    run_kernel = bind_kernel(nest.kernel)
    reduction_tiles = list(itertools.product(*partitions[parallel_count:]))
    sources, target = [get_values(o.view) for o in nest.inputs], get_values(nest.output.view)
    for parallel_bounds in itertools.product(*partitions[:parallel_count]):
        output_indices = nest.output.get_indices(parallel_bounds + reduction_tiles[0])
        output = embed_in_buffer(
            make_poisoned_array(
                [len(axis_indices) for axis_indices in output_indices], target.dtype
            ),
            rng,
        )
        accumulators = (
            output
            if nest.accumulator_dtype is None
            else embed_in_buffer(make_poisoned_array(output.shape, nest.accumulator_dtype), rng)
        )
        for reduction_bounds in reduction_tiles:
            bounds = parallel_bounds + reduction_bounds
            is_last = reduction_bounds is reduction_tiles[-1]
            inputs = [
                make_poisoned_array(fetch_tile(o, v, bounds).shape, v.dtype)
                if o.is_constant and not is_last and all(d < parallel_count for d in o.dims)
                else embed_in_buffer(fetch_tile(o, v, bounds), rng)
                for o, v in zip(nest.inputs, sources)
            ]
            with np.errstate(all="ignore"):
                run_kernel(
                    KernelArguments(
                        bounds,
                        inputs,
                        output,
                        accumulators,
                        reduction_bounds is reduction_tiles[0],
                        is_last,
                    )
                )
        target[np.ix_(*output_indices)] = output


def run_tiles(lowered, inputs, seed=0, max_tile_count=24):
    """The stored outputs of a lowered network, given its stored inputs."""
    rng, memories = np.random.default_rng(seed), {}

    def get_values(view):
        storage = view.storage
        if storage.load:
            return view.load_values()
        if storage not in memories:
            memories[storage] = np.full(storage.size_bytes, 0xFF, np.uint8)
        return view.map_onto(memories[storage])

    for name, binding in lowered.inputs.items():
        get_values(binding.view)[...] = inputs[name]
    for nest in lowered.nests:
        run_nest(nest, get_values, partition_dimensions(nest, rng, max_tile_count), rng)
    return {name: get_values(binding.view) for name, binding in lowered.outputs.items()}
