"""The shared memory as a cache, which sees the addresses of each transfer as it starts."""

import numpy as np

from dspsim.ir.architecture import DDR, LOCAL, SHARED
from dspsim.ir.commands import CommandSite, CommandTable
from dspsim.ir.expression import Evaluator
from dspsim.ir.graph import Array
from dspsim.ir.platform import Platform
from dspsim.ir.program import Copy
from dspsim.ir.trace import CacheStatistics
from dspsim.kernels.cache import Cache
from dspsim.simulator.interconnect import TransferPhase
from dspsim.simulator.rates import RouteTable


class CacheModel:
    """Counts, by loop nest, the lines that hit and miss and the bytes that DDR moves for them."""

    def __init__(
        self, table: CommandTable, platform: Platform, routes: RouteTable, sizes: Array
    ) -> None:
        assert platform.cache is not None
        geometry = platform.cache
        self._cache = Cache(platform.shared.usable_bytes, geometry.ways, geometry.line_bytes)
        self._table, self._sizes, self._iterations = table, sizes, table.list_iterations()
        self._hit_route = routes.find_route("dma", SHARED, LOCAL)
        self._miss_route = routes.find_route("dma", DDR, SHARED, LOCAL)
        self._eviction_route = routes.find_route("staging", DDR, SHARED)
        self._tables: dict[int, tuple[Array, list[int]]] = {}
        sources = table.program.source_map
        outputs = {port.binding.view.storage for port in table.program.outputs.values()}
        self._output_writers = {
            index for index, source in enumerate(sources) if source.output.view.storage in outputs
        }
        """The host reads outputs from DDR, so their stores bypass the cache."""
        self.statistics = CacheStatistics(*np.zeros((4, len(sources)), np.int64))

    def _tabulate_regions(self, site: CommandSite, copy: Copy) -> tuple[Array, list[int]]:
        """Each iteration's address and shape in DDR, and the strides, with the largest first."""
        region = copy.target if copy.target.memory == DDR else copy.source
        evaluator = Evaluator()
        strides = evaluator.evaluate_all(region.strides_bytes)
        order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        values = evaluator.evaluate_all((region.address, *[region.shape[axis] for axis in order]))
        columns = [np.broadcast_to(value, site.shape).ravel() for value in values]
        return np.stack(columns, axis=1), [strides[axis] for axis in order]

    def list_phases(self, command: int) -> list[TransferPhase]:
        size_bytes = int(self._sizes[command])
        if not size_bytes:
            return []
        index = int(self._table.site_indices[command])
        site = self._table.sites[index]
        copy = site.command
        assert isinstance(copy, Copy)
        item_bytes, is_write = copy.source.dtype.itemsize, copy.target.memory == DDR
        if is_write and copy.source_index in self._output_writers:
            self.statistics.write_bytes[copy.source_index] += size_bytes
            return [(self._miss_route, size_bytes)]
        if index not in self._tables:
            self._tables[index] = self._tabulate_regions(site, copy)
        rows, strides = self._tables[index]
        address, *shape = rows[self._iterations[command]].tolist()
        traffic = self._cache.access_rows(
            address, tuple(shape), tuple(strides), item_bytes, is_write
        )
        for column, amount in zip(self.statistics, traffic):
            column[copy.source_index] += amount
        _, _, filled_bytes, evicted_bytes = traffic
        return [
            (self._hit_route, max(0, size_bytes - filled_bytes)),
            (self._miss_route, filled_bytes),
            (self._eviction_route, evicted_bytes),
        ]
