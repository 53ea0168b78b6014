"""The DMA engines and the memory ports, as one SimPy process."""

import math
from bisect import insort
from collections.abc import Callable, Generator, Sequence
from heapq import heapify, heappop, heappush

from simpy import Environment, Event

from dspsim.ir.graph import Array
from dspsim.simulator.lanes import TIME_ORIGIN, LaneStates
from dspsim.simulator.rates import Route, compute_fair_rates

type TransferPhase = tuple[int, float]
"""A route, and the bytes that stream along it."""
type Request = tuple[float, int]
"""The time at which a transfer arrives at its engine, and its lane."""

_ROUTE_RADIX = 1 << 20
"""The numbers of transfers on all routes are the digits of one integer in this base."""


class Interconnect:
    """A transfer waits for its engine, is set up, and then shares the ports with the others.

    All transfers on a route stream at one rate. A count of the bytes that each has been served
    therefore tells when any of them ends, however many are in flight.
    """

    def __init__(
        self,
        env: Environment,
        lanes: LaneStates,
        routes: Sequence[Route],
        capacities: Sequence[float],
        lane_engines: Sequence[int],
        command_routes: Array,
        service_bytes: Array,
    ) -> None:
        self._env, self._lanes, self._routes, self._capacities = env, lanes, routes, capacities
        self._command_routes, self._service_bytes = command_routes, service_bytes
        self.now = TIME_ORIGIN
        self.engine_queues: list[list[Request]] = [[] for _ in range(max(lane_engines) + 1)]
        """In order of arrival, which may be in the future. The first is scheduled or running."""
        self._lane_queues = [self.engine_queues[engine] for engine in lane_engines]
        self.timers: list[tuple[float, int]] = []
        """A heap of the times at which set-ups end, and their lanes."""
        self.flows: list[list[tuple[float, int]]] = [[] for _ in routes]
        """By route, a heap of the values of ``served`` at which lanes' transfers end."""
        self.served = [TIME_ORIGIN] * len(routes)
        self.list_phases: Callable[[int], list[TransferPhase]] | None = None
        """Of a transfer that is set up, if a cache decides its routes. The last runs first."""
        self.watched_lane, self.checkpoint = 0, math.inf
        self.on_checkpoint: Callable[[], None] = lambda: None
        """Called once the cursor of ``watched_lane`` has reached ``checkpoint``."""

    def submit_transfer(self, lane: int, command: int, time: float) -> None:
        """Request the lane's engine from ``time`` on."""
        queue, lanes = self._lane_queues[lane], self._lanes
        if time < self.now:
            time = self.now
        request = (time, lane)
        if queue:
            if request > queue[0] or queue[0][0] <= self.now:
                insort(queue, request, 1)
                return
            # The transfer that was scheduled has not started, and this one arrives before it.
            self.timers[:] = [timer for timer in self.timers if timer[1] != queue[0][1]]
            heapify(self.timers)
        queue.insert(0, request)
        lanes.start_view[command] = time
        heappush(self.timers, (time + lanes.cycles_view[command], lane))

    def shift_times(self, cycles: float) -> None:
        self.now += cycles
        for entries in (self.timers, *self.engine_queues):
            entries[:] = [(time + cycles, lane) for time, lane in entries]

    def _compute_rates(self, counts: int) -> list[tuple[int, float, list[tuple[float, int]]]]:
        flow_counts = [counts // _ROUTE_RADIX**i % _ROUTE_RADIX for i in range(len(self._routes))]
        rates = compute_fair_rates(self._routes, flow_counts, self._capacities)
        return [(route, rate, self.flows[route]) for route, rate in enumerate(rates) if rate]

    def run_transfers(self) -> Generator[Event]:
        """The loop is written out, since a simulation spends most of its time here."""
        env, lanes, timers, served = self._env, self._lanes, self.timers, self.served
        start, end, cycles = lanes.start_view, lanes.end_view, lanes.cycles_view
        cursors, waiters, ready, signals = lanes.cursors, lanes.waiters, lanes.ready, lanes.signals
        flows, lane_queues, list_phases = self.flows, self._lane_queues, self.list_phases
        command_routes = self._command_routes.data
        service_bytes = self._service_bytes.data.cast("B").cast("d")
        # A route of unlimited bandwidth takes no time, and so has no digit.
        digits = [
            _ROUTE_RADIX**index * (min(limit, *[self._capacities[p] for p in ports]) < math.inf)
            for index, (limit, ports) in enumerate(self._routes)
        ]
        known_rates = {0: self._compute_rates(0)}
        counts, rates, infinity, clock = 0, known_rates[0], math.inf, env.now
        phases: dict[int, list[TransferPhase]] = {}
        streamed: list[int] = []
        while True:
            if ready:
                for signal in ready:
                    signal.callbacks.pop()(signal)
                ready.clear()
                if cursors[self.watched_lane] >= self.checkpoint:
                    self.on_checkpoint()
            now = self.now
            next_time, first_route = timers[0][0] if timers else infinity, -1
            for route, rate, flow in rates:
                finish = now + (flow[0][0] - served[route]) / rate
                if finish <= next_time:
                    next_time, first_route = finish, route
            if next_time == infinity:
                return
            for route, rate, flow in rates:
                amount = (
                    flow[0][0] if route == first_route else served[route] + rate * (next_time - now)
                )
                served[route] = amount
                while flow and flow[0][0] <= amount:
                    streamed.append(heappop(flow)[1])
                    counts -= digits[route]
            self.now = next_time
            if streamed:
                yield env.timeout(next_time - clock)
                clock = next_time
            while streamed or (timers and timers[0][0] <= next_time):
                if streamed:
                    lane, size = streamed.pop(0), 0.0
                    command = cursors[lane]
                else:
                    lane = heappop(timers)[1]
                    command = cursors[lane]
                    route, size = command_routes[command], service_bytes[command]
                    if list_phases:
                        phases[lane] = list_phases(command)
                if list_phases:
                    size, remaining = 0.0, phases[lane]
                    while remaining and not (size and digits[route]):
                        route, size = remaining.pop()
                if size and digits[route]:
                    heappush(flows[route], (served[route] + size, lane))
                    counts += digits[route]
                    continue
                end[command] = next_time
                ready.append(signals[lane])
                if command in waiters:
                    ready += waiters.pop(command)
                queue = lane_queues[lane]
                del queue[0]
                if queue:
                    time, lane = queue[0]
                    command = cursors[lane]
                    start[command] = time = time if time > next_time else next_time
                    heappush(timers, (time + cycles[command], lane))
            if counts not in known_rates:
                known_rates[counts] = self._compute_rates(counts)
            rates = known_rates[counts]
