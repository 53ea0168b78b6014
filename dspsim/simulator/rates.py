"""Max-min fair sharing of memory ports among transfers."""

from collections.abc import Sequence
from typing import NamedTuple

from dspsim.ir.architecture import Architecture


class Route(NamedTuple):
    """A kind of transfer: the most that its engine moves, and the ports that it crosses."""

    bytes_per_cycle: float
    ports: tuple[int, ...]


class RouteTable:
    """The routes that a program uses. Each memory that is not private has one port."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self._ports = [memory for memory in architecture.memories if not memory.is_private]
        self.capacities = [memory.parameters.bytes_per_cycle for memory in self._ports]
        self.routes: list[Route] = []
        self._indices: dict[tuple[str | None, frozenset[str]], int] = {}

    def find_route(self, engine: str | None, *memories: str) -> int:
        key = (engine, frozenset(memories))
        if key not in self._indices:
            architecture = self._architecture
            limits = [
                e.parameters.bytes_per_cycle for e in architecture.dma_engines if e.name == engine
            ]
            limits += [
                memory.parameters.bytes_per_cycle
                for memory in architecture.memories
                if memory.is_private and memory.name in memories
            ]
            ports = tuple(i for i, memory in enumerate(self._ports) if memory.name in memories)
            self._indices[key] = len(self.routes)
            self.routes.append(Route(min(limits), ports))
        return self._indices[key]


def compute_fair_rates(
    routes: Sequence[Route], flows: Sequence[int], capacities: Sequence[float]
) -> list[float]:
    """The rate of each transfer on each route, with that many ``flows`` on it.

    All rates rise together. Each stops at its engine's limit, or when one of its ports is full.
    """
    rates, remaining = [0.0] * len(routes), list(capacities)
    unsaturated = {route for route, count in enumerate(flows) if count}

    def get_limit(route: int) -> float:
        shares = [
            remaining[port]
            / sum(flows[other] for other in unsaturated if port in routes[other].ports)
            for port in routes[route].ports
        ]
        return min(routes[route].bytes_per_cycle, *shares)

    while unsaturated:
        rate, route = min((get_limit(route), route) for route in unsaturated)
        rates[route] = rate
        unsaturated.remove(route)
        for port in routes[route].ports:
            remaining[port] -= rate * flows[route]
    return rates
