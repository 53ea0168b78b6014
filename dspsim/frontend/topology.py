"""Build a graph of independent layers, each with its own input, from a SCALE-Sim topology."""

import functools
import math
from pathlib import Path

import numpy as np

from dspsim.errors import InputError
from dspsim.frontend import seeded
from dspsim.frontend.builder import GraphBuilder, make_unique_names
from dspsim.frontend.topology_header import CONV_FIELDS, GEMM_FIELDS
from dspsim.frontend.topology_rows import TopologyRow, read_rows
from dspsim.ir.graph import Array, Graph, Shape, Tensor
from dspsim.ops.base import UnsupportedNodeError

_AXES = ("height", "width")


def _add_weights(builder: GraphBuilder, row: TopologyRow, shape: Shape) -> str:
    """Add seeded weights in which N random weights of every group of M are non-zero.

    Groups restart at each filter, whose last group may be shorter.
    """
    name, (nonzero_count, group_size) = f"{row.name}.weight", row.sparsity
    filter_count, filter_size = shape[0], math.prod(shape[1:])
    if nonzero_count == group_size:
        return builder.add_weight(name, shape, math.sqrt(1 / filter_size))
    group_count, remainder = divmod(filter_size, group_size)
    nonzeros_per_filter = group_count * nonzero_count + min(remainder, nonzero_count)

    @functools.cache
    def load_values() -> Array:
        rng, masks = seeded.make_generator(builder.seed, f"{name}.mask"), []
        for count, size in ((group_count, group_size), (1, remainder)):
            groups = np.broadcast_to(np.arange(size) < nonzero_count, (filter_count, count, size))
            masks.append(rng.permuted(groups, axis=2).reshape(filter_count, count * size))
        values = seeded.sample_normal(builder.seed, name, shape, nonzeros_per_filter**-0.5)
        return np.where(np.hstack(masks).reshape(shape), values, np.float32(0))

    density = nonzeros_per_filter / filter_size
    return builder.declare_tensor(
        Tensor(name, shape, np.dtype(np.float32), load_values, density=density)
    )


def _add_gemm(builder: GraphBuilder, row: TopologyRow) -> str:
    m, n, k = (row.values[field] for field in GEMM_FIELDS)
    x = builder.add_input(f"{row.name}.input", (m * row.values.get("batch", 1), k))
    return builder.add_node("Gemm", row.name, x, _add_weights(builder, row, (n, k)), transB=1)


def _resolve_groups(row: TopologyRow, notes: list[str]) -> tuple[int, int]:
    """Return the group count and the total filter count."""
    channels = row.values["channels"]
    filters = row.values["filters"]
    groups = row.values.get("groups")
    if "DP" not in row.name or channels == 1:
        if groups and (channels % groups or filters % groups):
            raise UnsupportedNodeError(
                f"groups {groups} must divide channels {channels} and filters {filters}"
            )
        return groups or 1, filters
    if groups not in (None, channels):
        raise UnsupportedNodeError(
            f"'DP' in its name means {channels} groups, but groups is {groups}; change one of them"
        )
    if filters % channels:
        return channels, filters * channels
    if filters == channels:
        notes.append(f"'{row.name}' is depthwise, so its {filters} filters are one per channel.")
    elif groups is None:
        raise UnsupportedNodeError(
            f"in a depthwise row, {filters} filters may be in all or for each channel; write "
            f"{filters // channels} if they are in all"
        )
    return channels, filters


def _get_axis_values(row: TopologyRow, field: str, default: int) -> Shape:
    return tuple(
        row.values.get(f"{field} {axis}", row.values.get(field, default)) for axis in _AXES
    )


def _add_conv(builder: GraphBuilder, row: TopologyRow, notes: list[str]) -> str:
    height, width, *kernel_shape, channels = (row.values[field] for field in CONV_FIELDS[:5])
    strides, dilations = (_get_axis_values(row, field, 1) for field in ("stride", "dilation"))
    pads: Shape | str = (
        "SAME_UPPER" if row.has_same_padding else _get_axis_values(row, "padding", 0)
    )
    if not any(pads):
        extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_shape, dilations)]
        if extents[0] > height or extents[1] > width:
            raise UnsupportedNodeError(
                "its filter is larger than its input; include the padding in the input's size, or "
                "add a 'Padding' column"
            )
        # SCALE-Sim rounds the output size up, so the last window may extend past the input.
        pads = (0, 0, (extents[0] - height) % strides[0], (extents[1] - width) % strides[1])
    groups, filters = _resolve_groups(row, notes)
    x = builder.add_input(
        f"{row.name}.input", (row.values.get("batch", 1), channels, height, width)
    )
    weights = _add_weights(builder, row, (filters, channels // groups, *kernel_shape))
    window = builder.make_window_attributes(x, kernel_shape, strides, pads)
    y = builder.add_node("Conv", row.name, x, weights, group=groups, dilations=dilations, **window)
    for axis, size in zip(_AXES, builder.get_shape(y)[2:]):
        if (stated := row.values.get(f"output {axis}", size)) != size:
            raise UnsupportedNodeError(
                f"output {axis} is {stated}, but the other columns give {size}; correct them, or "
                "add a 'Padding' column"
            )
    return y


def read_topology(path: Path, seed: int) -> Graph:
    rows, builder = read_rows(path), GraphBuilder(path.stem, seed)
    outputs, notes = [], ["The layers are independent: each reads its own input from DDR."]
    for row, name in zip(rows, make_unique_names([row.name for row in rows])):
        row = row._replace(name=name)
        try:
            is_gemm = GEMM_FIELDS[0] in row.values
            outputs.append(_add_gemm(builder, row) if is_gemm else _add_conv(builder, row, notes))
        except UnsupportedNodeError as error:
            raise InputError(f"{path}, line {row.line}: layer '{name}': {error}") from None
    return builder.build_graph(*outputs, notes=notes)
