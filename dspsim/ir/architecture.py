"""A chip as a graph: memories, the DMA engines that link them, and the units that compute."""

from dataclasses import dataclass

from dspsim.ir.platform import CacheGeometry, DmaParameters, MemoryParameters, Platform

DDR, SHARED, LOCAL = "ddr", "shared", "local"
"""The names of the memories into which a platform's keys expand."""


@dataclass(frozen=True)
class Memory:
    name: str
    parameters: MemoryParameters
    is_private: bool = False
    """Each compute unit has its own instance, whose port carries one transfer at a time."""
    cache: CacheGeometry | None = None
    """Set if the memory is not addressable, but caches the transfers to and from DDR."""


@dataclass(frozen=True)
class DmaEngine:
    """A pool of ``parameters.engines`` equal engines."""

    name: str
    parameters: DmaParameters
    routes: tuple[tuple[str, str], ...]
    """The pairs of memories that it copies between, the one farther from the cores first."""


@dataclass(frozen=True)
class ComputeUnit:
    """``instance_count`` equal units, each with an instance of ``memory``."""

    memory: str
    instance_count: int
    core_count: int
    """The cores of one instance, which share each kernel call."""


@dataclass(frozen=True)
class Architecture:
    memories: tuple[Memory, ...]
    dma_engines: tuple[DmaEngine, ...]
    unit: ComputeUnit

    def get_engine_index(self, name: str, lane: int) -> int:
        """The engine that a lane uses, numbered across all pools in their order."""
        first = 0
        for engine in self.dma_engines:
            if engine.name == name:
                return first + lane % engine.parameters.engines
            first += engine.parameters.engines
        raise ValueError(f"no DMA engine is named '{name}'")

    def find_path(self, memory: str) -> tuple[str, ...]:
        """The shortest chain of memories from ``memory`` to that of the compute units."""
        routes = [route for engine in self.dma_engines for route in engine.routes]
        queue: list[tuple[str, ...]] = [(memory,)]
        for path in queue:
            if path[-1] == self.unit.memory:
                return path
            queue += [(*path, target) for source, target in routes if source == path[-1]]
        raise ValueError(f"no DMA route leads from memory '{memory}' to '{self.unit.memory}'")


def expand_platform(platform: Platform) -> Architecture:
    memories = (
        Memory(DDR, platform.ddr),
        Memory(SHARED, platform.shared, cache=platform.cache),
        Memory(LOCAL, platform.local, is_private=True),
    )
    routes = ((SHARED, LOCAL), (DDR, LOCAL)) if platform.direct else ((SHARED, LOCAL),)
    engines = (
        DmaEngine("dma", platform.dma, routes),
        DmaEngine("staging", platform.staging, ((DDR, SHARED),)),
    )
    counts = (1, platform.cores) if platform.pooled else (platform.cores, 1)
    return Architecture(memories, engines, ComputeUnit(LOCAL, *counts))
