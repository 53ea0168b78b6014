"""The candidate regions and tiles of a fusion group."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dspsim.ir.arithmetic import divide_up
from dspsim.ir.graph import Array
from dspsim.ir.loop_nest import LoopDimension, LoopNest
from dspsim.ir.platform import Platform
from dspsim.mapper.fusion_geometry import AffineRange
from dspsim.mapper.tile_options import DimensionLimits, list_tile_options


@dataclass(frozen=True, eq=False)
class OuterTilings:
    """The candidate regions and tiles of a group's last nest, by its spatial dimensions."""

    parts: dict[int, Array]
    region: dict[int, Array]
    tile: dict[int, Array]
    trips: dict[int, Array]
    retained_dim: int
    keeps_halos: Array
    step_count: Array
    move_count: Array
    """The steps that begin by moving retained rows."""
    unit_count: Array
    turn_count: Array

    def get_max_extent(self, indices: AffineRange) -> Array:
        keeps_halos = self.keeps_halos if indices.outer_dim == self.retained_dim else False
        extent: Array = np.floor(
            indices.get_extent(self.tile[indices.outer_dim], keeps_halos) + 1e-6
        )
        return extent


def list_outer_tilings(last: LoopNest, platform: Platform) -> OuterTilings:
    unit_count = 1 if platform.pooled else platform.cores
    return _list_outer_tilings(last.dims, unit_count, platform.dma.engines)


@lru_cache(maxsize=256)
def _list_outer_tilings(
    dims: tuple[LoopDimension, ...], unit_count: int, engine_count: int
) -> OuterTilings:
    spatial = [i for i, dim in enumerate(dims) if dim.role == "position" and dim.size > 1]
    limits = [
        DimensionLimits(
            dims[i].size, halo=2 * (dims[i].name != "batch"), tile=1 if dims[i].single else None
        )
        for i in spatial
    ]
    options = list_tile_options(tuple(limits), unit_count, 1, False)
    used = options.parts.prod(axis=0)
    recomputing = np.flatnonzero(4 * used > used.max())
    retained = max(0, len(spatial) - 2)
    retaining = recomputing[options.trips[retained, recomputing] > 1]
    columns = np.concatenate([recomputing, retaining])
    keeps_halos = np.arange(len(columns)) >= len(recomputing)
    parts, region, tile, trips = (dict(zip(spatial, each[:, columns])) for each in options)
    step_count, used = options.trips.prod(axis=0)[columns], used[columns]
    move_count = keeps_halos * step_count * (1 - 1 / trips[spatial[retained]])
    turn_count = divide_up(used, engine_count)
    return OuterTilings(
        parts,
        region,
        tile,
        trips,
        spatial[retained],
        keeps_halos,
        step_count,
        move_count,
        used,
        turn_count,
    )
