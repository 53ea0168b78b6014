"""The SimPy model of the chip, which gives each command a start and an end."""

import numpy as np
import simpy

from dspsim.ir.commands import CommandTable
from dspsim.ir.platform import Platform
from dspsim.ir.program import Copy, Program
from dspsim.ir.trace import Trace
from dspsim.simulator.costs import compute_command_costs
from dspsim.simulator.fast_forward import FastForwarder
from dspsim.simulator.interconnect import Interconnect
from dspsim.simulator.lanes import PENDING, TIME_ORIGIN, LaneStates
from dspsim.simulator.rates import RouteTable


def simulate_program(
    program: Program,
    platform: Platform,
    fast_forward: bool = True,
    environment_type: type[simpy.Environment] = simpy.Environment,
) -> Trace:
    table = CommandTable(program)
    costs = compute_command_costs(table, platform)
    env = environment_type(TIME_ORIGIN)
    lanes = LaneStates(env, table, costs.cycles, platform.wait_cycles)
    routes = RouteTable(program.architecture)
    site_routes = [
        routes.find_route(
            program.queues[site.queue].engine,
            site.command.source.memory,
            site.command.target.memory,
        )
        if type(site.command) is Copy
        else 0
        for site in table.sites
    ]
    first_queues = [(program.queues[segment[0][0]], segment[0][1]) for segment in lanes.segments]
    lane_engines = [
        program.architecture.get_engine_index(queue.engine, queue.first_lane + instance)
        if queue.engine
        else 0
        for queue, instance in first_queues
    ]
    command_routes = np.array(site_routes, np.int8)[table.site_indices]
    cache = None
    if platform.cache:
        from dspsim.simulator.cache import CacheModel  # loads Numba

        cache = CacheModel(table, platform, routes, costs.service_bytes)
    interconnect = Interconnect(
        env,
        lanes,
        routes.routes,
        routes.capacities,
        lane_engines,
        command_routes,
        costs.service_bytes,
    )
    for lane, (queue, _) in enumerate(first_queues):
        env.process(lanes.run_lane(lane, interconnect.submit_transfer if queue.engine else None))
    forwarder = None
    if cache:
        interconnect.list_phases = cache.list_phases
    elif fast_forward:
        forwarder = FastForwarder(lanes, interconnect, (costs.cycles, costs.service_bytes))
    env.process(interconnect.run_transfers())
    env.run()
    cycles = float(lanes.end.max())
    # SimPy returns quietly from a deadlock.
    assert cycles < PENDING, "some commands never ran"
    lanes.start -= TIME_ORIGIN
    lanes.end -= TIME_ORIGIN
    cycles -= TIME_ORIGIN
    return Trace(
        table,
        lanes.start,
        lanes.end,
        lanes.entry_times,
        costs.totals,
        cache.statistics if cache else None,
        cycles,
        forwarder.skipped_count if forwarder else 0,
    )
