"""The candidate splits and tile shapes along the dimensions of one iterator type."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspsim.ir.arithmetic import round_up
from dspsim.ir.graph import Array, Shape

_FULL_SPLIT_COUNT = 3
"""How many splits are tried for all the cores. Each smaller core count gets one."""


class DimensionLimits(NamedTuple):
    """The constraints on partitioning and tiling one dimension."""

    size: int
    alignment: int = 1
    is_strict: bool = False
    """Tiles may not be smaller than the alignment either."""
    halo: int = 0
    parts: int | None = None
    tile: int | None = None
    """These two are given if the user, or the operator, has pinned them."""

    def get_region_extent(self, parts: int) -> int:
        return min(self.size, round_up(-(-self.size // parts), self.alignment))


class TileOptions(NamedTuple):
    """Arrays with a row for each dimension and a column for each option."""

    parts: Array
    region: Array
    tile: Array
    trips: Array


def generate_tile_counts(limit: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, up to and including ``limit``."""
    counts = {base << shift for base in (1, 3) for shift in range(limit.bit_length())}
    return sorted({count for count in counts if count < limit} | {limit})


def list_splits(dims: tuple[DimensionLimits, ...], core_count: int, block: int) -> list[Shape]:
    """For each number of cores that these dimensions might take, the most even splits."""
    if dims and dims[0].parts is not None:
        return [tuple(dim.parts or 1 for dim in dims)]
    partial_splits: list[tuple[Shape, int]] = [((), 1)]
    for dim in dims:
        min_part_counts = {
            dim.get_region_extent(parts): parts for parts in range(min(core_count, dim.size), 0, -1)
        }
        partial_splits = [
            ((*split, parts), used * parts)
            for split, used in partial_splits
            for parts in min_part_counts.values()
            if used * parts <= core_count
        ]

    def rank_split(split: Shape) -> tuple[int, int, int, Shape]:
        regions = [dim.get_region_extent(parts) for dim, parts in zip(dims, split)]
        fetched = math.prod(region + dim.halo for dim, region in zip(dims, regions))
        # Among equals, cut the outer dimensions: their regions have the longest DMA rows.
        return round_up(math.prod(regions), block), math.prod(split), fetched, split[::-1]

    ranked = sorted((rank_split(split), split, used) for split, used in partial_splits)
    selected = [split for _, split, _ in ranked[:_FULL_SPLIT_COUNT]]
    selected += [split for _, split, used in ranked if used in split][:1]
    for budget in {
        *generate_tile_counts(core_count),
        *(core_count // count for count in generate_tile_counts(core_count)),
    }:
        selected.append(next(split for _, split, used in ranked if used <= budget))
    return sorted(set(selected))


def _list_extents(dim: DimensionLimits, region: int, block: int) -> list[int]:
    """Tile extents that cut a region evenly, or that fill the inner loop, largest first."""
    if dim.tile is not None:
        return [min(region, dim.tile)]
    extents = {
        round_up(-(-region // count), dim.alignment) for count in generate_tile_counts(region)
    }
    if not dim.is_strict:
        extents |= {extent for extent in (1, 2, 4, block, 2 * block) if extent < dim.alignment}
    if dim.alignment == 1 and block > 1:
        extents |= {round_up(extent, block) for extent in extents if extent > block // 2}
    return sorted({min(region, extent) for extent in extents}, reverse=True)


def _iterate_tiles(dims: tuple[DimensionLimits, ...], region: Shape, block: int) -> Iterator[Shape]:
    """Shrink the outer dimensions first, for long rows; or all alike, for small halos."""
    extents = [
        # Whole inner dimensions that fill the block leave nothing to gain by rounding this one.
        _list_extents(dim, region[i], block // math.gcd(block, math.prod(region[i + 1 :])))
        for i, dim in enumerate(dims)
    ]
    tile = [choices[0] for choices in extents]
    yield tuple(tile)
    for i, choices in enumerate(extents):
        for tile[i] in choices[1:]:
            yield tuple(tile)
    tile = [choices[0] for choices in extents]
    while any(dim.halo for dim in dims) and (
        free := [i for i, choices in enumerate(extents) if tile[i] > choices[-1]]
    ):
        i = max(free, key=lambda i: tile[i] / (dims[i].halo + 0.01))
        tile[i] = next((e for e in extents[i] if e <= -(-tile[i] // 2)), extents[i][-1])
        yield tuple(tile)


@lru_cache(maxsize=1024)
def list_tile_options(
    dims: tuple[DimensionLimits, ...], core_count: int, block: int, is_pooled: bool
) -> TileOptions:
    """Where local memory is pooled, the cores split each tile and not the nest."""
    rows = []
    for split in list_splits(dims, core_count, block):
        region = tuple(
            dim.get_region_extent(1 if is_pooled else parts) for dim, parts in zip(dims, split)
        )
        rows += [
            (*split, *region, *tile) for tile in dict.fromkeys(_iterate_tiles(dims, region, block))
        ]
    parts, regions, tiles = np.array(rows, np.int64).T.reshape(3, len(dims), len(rows)).copy()
    return TileOptions(parts, regions, tiles, -(-regions // tiles))
