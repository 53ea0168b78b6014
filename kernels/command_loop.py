"""The compiled loop that evaluates commands' arguments and runs their steps in dependency order."""

from typing import Any, NamedTuple

import numpy as np

from dspsim.ir.graph import Array
from dspsim.kernels.jit import compile_kernel, compile_subroutine
from dspsim.kernels.native import (
    ADDRESS,
    ITEM_BYTES,
    MEMORY,
    RANK,
    call_step,
    count_elements,
    get_region_length,
    get_size,
    get_stride,
)
from dspsim.kernels.vector import I64, Pointer, Value, VectorBuilder, define_intrinsic

CONSTANT, VARIABLE, LOOKUP, ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, MODULO, MINIMUM, MAXIMUM = range(
    10
)
"""Opcodes. From ``ADD`` on, both operands are registers."""
PYTHON_STEP = 0
"""In place of an address, marks a step that the caller runs. It is the last of its site."""
FINISHED, SUSPENDED, BLOCKED = -1, -2, -3
"""Why ``run_commands`` returned, if not for the index of a Python step."""

_PENDING, _CLAIMED, _DONE = range(3)
_MAX_ELEMENT_COUNT, _MAX_SPIN_COUNT = 4_000_000, 4_000
"""The loop returns after so many operand elements or polls, so that signals are handled."""


class Bytecode(NamedTuple):
    """int64 arrays. A site's rows in a table end where those of the next site start."""

    nodes: Array
    """Opcode and two operands. Node ``i`` defines register ``i``, from earlier registers."""
    tables: Array
    """The concatenated tables of lookups."""
    sites: Array
    """First argument, first patch, first step, and first entry of ``site_nodes``."""
    site_nodes: Array
    """The nodes that each site needs, in ascending order."""
    arguments: Array
    """The constant arguments of steps."""
    patches: Array
    """An index in a site's arguments, and the register that it takes."""
    steps: Array
    """Address, region count, and the range of its site's arguments. A condition precedes those."""
    memories: Array
    """Host address, size in bytes, and the distance between the instances of two units."""


class Dependencies(NamedTuple):
    """The columns of a ``CommandTable``."""

    site_indices: Array
    waits: Array
    sites: Array
    """Queue, first command, and the command stride of the variable at each level, or 0."""
    queues: Array
    """First command, instance count, first unit, the range of its ``entries``, and its spans."""
    entries: Array
    """The first command and the count of each wait before a queue starts, by wait and instance."""
    states: Array


@compile_kernel
def link_sites(nodes: Array, sites: Array, patches: Array, site_nodes: Array) -> int:
    """Fill ``site_nodes`` as far as it fits, and return the length that it needs."""
    is_needed, count = np.zeros(len(nodes), np.bool_), 0
    for site in range(len(sites) - 1):
        low, high = len(nodes), -1
        for patch in range(sites[site, 1], sites[site + 1, 1]):
            node = patches[patch, 1]
            is_needed[node], low, high = True, min(low, node), max(high, node)
        node = high
        while node >= low:
            if is_needed[node] and nodes[node, 0] >= LOOKUP:
                for column in range(1 if nodes[node, 0] > LOOKUP else 2, 3):
                    operand = nodes[node, column]
                    if nodes[operand, 0] != CONSTANT:
                        is_needed[operand], low = True, min(low, operand)
            node -= 1
        for node in range(low, high + 1):
            if is_needed[node] and count < len(site_nodes):
                site_nodes[count] = node
            count += is_needed[node]
            is_needed[node] = False
        sites[site + 1, 3] = count
    return count


@compile_subroutine
def _evaluate_node(opcode: int, left: int, right: int) -> int:
    if opcode == ADD:
        return left + right
    if opcode == SUBTRACT:
        return left - right
    if opcode == MULTIPLY:
        return left * right
    if opcode == FLOOR_DIVIDE:
        return left // right
    if opcode == MODULO:
        return left % right
    return min(left, right) if opcode == MINIMUM else max(left, right)


@compile_subroutine
def _relocate_region(region: Array, memories: Array, unit: int) -> bool:
    """Check the region against its memory, and make its address the host's. False if empty."""
    start, memory = region[ADDRESS], region[MEMORY]
    stop = start + region[ITEM_BYTES]
    for axis in range(region[RANK]):
        if get_size(region, axis) < 1:
            return False
        distance = (get_size(region, axis) - 1) * get_stride(region, axis)
        start, stop = start + min(distance, 0), stop + max(distance, 0)
    if start < 0 or stop > memories[memory, 1]:
        raise ValueError("a command accesses a region outside its memory")
    region[ADDRESS] += memories[memory, 0] + unit * memories[memory, 2]
    return True


@compile_subroutine
def _run_site(
    code: Bytecode, site: int, variables: Array, unit: int, registers: Array, arguments: Array
) -> tuple[int, int]:
    """Run the site's steps. Returns a Python step that is due (or -1), and an element count."""
    element_count = 1
    nodes, sites, steps = code.nodes, code.sites, code.steps
    for index in range(sites[site, 3], sites[site + 1, 3]):
        node = code.site_nodes[index]
        opcode, left, right = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        if opcode == VARIABLE:
            registers[node] = variables[left]
        elif opcode == LOOKUP:
            registers[node] = code.tables[left + registers[right]]
        else:
            registers[node] = _evaluate_node(opcode, registers[left], registers[right])
    for index in range(sites[site + 1, 0] - sites[site, 0]):
        arguments[index] = code.arguments[sites[site, 0] + index]
    for index in range(sites[site, 1], sites[site + 1, 1]):
        arguments[code.patches[index, 0]] = registers[code.patches[index, 1]]
    for step in range(sites[site, 2], sites[site + 1, 2]):
        offset = steps[step, 2]
        is_enabled = arguments[offset - 1] > 0
        if is_enabled and steps[step, 0] == PYTHON_STEP:
            return step, element_count
        for _ in range(steps[step, 1]):
            is_enabled = is_enabled and _relocate_region(arguments[offset:], code.memories, unit)
            element_count += count_elements(arguments[offset:]) if is_enabled else 0
            offset += get_region_length(arguments[offset:])
        if is_enabled:
            call_step(steps[step, 0], arguments[steps[step, 2] : steps[step, 3]])
    return -1, element_count


def _get_state_pointer(vectors: VectorBuilder, states: Pointer, command: Value) -> Any:
    return vectors.builder.bitcast(
        vectors.index_pointer(states, command).address, states.element.as_pointer()
    )


@define_intrinsic
def _claim_command(
    vectors: VectorBuilder, states: Pointer, command: Value, previous: Pointer
) -> None:
    """Atomically change a pending command to claimed, and write its old state to ``previous``."""
    pending, claimed = states.element(_PENDING), states.element(_CLAIMED)
    pair = vectors.builder.cmpxchg(
        _get_state_pointer(vectors, states, command), pending, claimed, "acq_rel", "acquire"
    )
    vectors.builder.fence("acquire")
    state = vectors.builder.zext(vectors.builder.extract_value(pair, 0), I64)
    vectors.builder.store(state, vectors.builder.bitcast(previous.address, I64.as_pointer()))


@define_intrinsic
def _finish_command(vectors: VectorBuilder, states: Pointer, command: Value) -> None:
    vectors.builder.store_atomic(
        states.element(_DONE), _get_state_pointer(vectors, states, command), "release", 1
    )


@compile_subroutine
def _find_unfinished(states: Array, first: int, count: int) -> int:
    """A stale state only causes a retry, and the fence of the claim orders the memory accesses."""
    for command in range(first, first + count):
        if states[command] != _DONE:
            return command
    return -1


@compile_subroutine
def _find_predecessor(graph: Dependencies, queue: int, command: int) -> int:
    """Return an unfinished command that ``command`` waits for, or -1."""
    queues, states = graph.queues, graph.states
    position, instance_count = command - queues[queue, 0], queues[queue, 1]
    if position >= instance_count:
        if states[command - instance_count] != _DONE:
            return int(command - instance_count)
    else:
        for entry in range(queues[queue, 3] + position, queues[queue, 4], instance_count):
            unfinished = _find_unfinished(states, graph.entries[0, entry], graph.entries[1, entry])
            if unfinished >= 0:
                return unfinished
    for column in range(len(graph.waits)):
        first = graph.waits[column, command]
        if first:
            unfinished = _find_unfinished(states, first, queues[queue, 5 + column])
            if unfinished >= 0:
                return unfinished
    return -1


@compile_kernel
def run_commands(
    code: Bytecode,
    graph: Dependencies,
    targets: Array,
    cursor: Array,
    stack: Array,
    registers: Array,
    arguments: Array,
) -> int:
    """Run ``targets`` in order, each after its predecessors, unless another thread has done so.

    The last four arrays are the calling thread's. ``cursor`` holds the index of the next target,
    the depth of ``stack``, a command whose Python step was returned (or -1), and that one's unit.
    """
    states, sites = graph.states, graph.sites
    variables, previous = np.empty(sites.shape[1], np.int64), np.empty(1, np.int64)
    if cursor[2] >= 0:
        _finish_command(states, cursor[2])
        cursor[2] = -1
    total_count = spin_count = 0
    while total_count < _MAX_ELEMENT_COUNT and spin_count < _MAX_SPIN_COUNT:
        if cursor[1] == 0:
            if cursor[0] == len(targets):
                return FINISHED
            stack[0], cursor[0], cursor[1] = targets[cursor[0]], cursor[0] + 1, 1
        command = int(stack[cursor[1] - 1])
        site = int(graph.site_indices[command])
        queue = sites[site, 0]
        predecessor = _find_predecessor(graph, queue, command)
        if predecessor >= 0:
            if cursor[1] == len(stack):
                raise ValueError("the commands wait for each other in a cycle")
            stack[cursor[1]] = predecessor
            cursor[1] += 1
            continue
        _claim_command(states, command, previous)
        if previous[0] == _CLAIMED:
            spin_count += 1
            continue
        cursor[1] -= 1
        if previous[0] == _DONE:
            continue
        remainder = command - sites[site, 1]
        for level in range(1, sites.shape[1] - 2):
            stride = sites[site, 2 + level]
            if stride:
                variables[level], remainder = divmod(remainder, stride)
        variables[0], unit = remainder, graph.queues[queue, 2] + remainder
        step, element_count = _run_site(code, site, variables, unit, registers, arguments)
        if step >= 0:
            cursor[2], cursor[3] = command, unit
            return step
        _finish_command(states, command)
        total_count, spin_count = total_count + element_count, 0
    return BLOCKED if spin_count else SUSPENDED
