"""The compiled command loop, on several threads."""

from dataclasses import replace

import numpy as np
import pytest

import dspsim
from dspsim.interpreter.assembler import Assembler
from dspsim.interpreter.execute import execute_program
from dspsim.interpreter.runner import CommandRunner
from dspsim.ir.expression import Evaluator
from dspsim.ir.program import Copy
from tests.support.programs import make_random_network, make_random_platform


@pytest.fixture(scope="module", params=range(6))
def case(request, tmp_path_factory):
    rng = np.random.default_rng(request.param)
    path, inputs = make_random_network(rng, tmp_path_factory.mktemp("model") / "model.onnx")
    return dspsim.run(path, make_random_platform(rng), timing_only=True).runs[0], inputs


def run_on_threads(table, run_command, thread_count, list_arguments=lambda site: ()):
    """Call ``run_command`` with each command's identifier and evaluated arguments."""
    assembler = Assembler()
    for site in table.sites:
        variables = (*reversed(site.loops), table.program.queues[site.queue].instance)
        command = site.first_id + sum(v * stride for v, stride in zip(variables, site.id_strides))
        arguments = (command, *list_arguments(site))
        assembler.add_python_step(lambda values, unit: run_command(*values), 1, arguments)
        assembler.end_site()
    commands = np.arange(table.command_count)
    runner = CommandRunner(table, assembler, np.zeros((0, 3), np.int64))
    runner.run_parallel([commands[first::thread_count].copy() for first in range(thread_count)])


@pytest.mark.parametrize("thread_count", [2, 5])
def test_each_command_runs_once_after_its_dependencies(case, thread_count):
    table, order = case[0].trace.commands, []
    run_on_threads(table, order.append, thread_count)
    assert sorted(order) == list(range(table.command_count))
    positions = np.argsort(order)
    for command, position in enumerate(positions):
        assert (positions[table.list_predecessors(command)] < position).all()


def test_the_bytecode_evaluates_addresses_as_numpy_does(case):
    table = case[0].trace.commands
    actual, expected = np.zeros((2, table.command_count), np.int64)

    def get_address(site):
        return site.command.source.address if isinstance(site.command, Copy) else -1

    run_on_threads(table, actual.__setitem__, 1, lambda site: [get_address(site)])
    for site in table.sites:
        site.select_rows(expected)[...] = Evaluator().evaluate_index(get_address(site))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6])
def test_an_error_stops_every_thread(case, fraction):
    table = case[0].trace.commands
    failing, order = int(fraction * table.command_count), []

    def run_command(command):
        if command == failing:
            raise ZeroDivisionError
        order.append(command)

    with pytest.raises(ZeroDivisionError):
        run_on_threads(table, run_command, 3)
    assert table.command_count - 1 not in order


def test_a_region_outside_its_memory_raises_an_error(case):
    run, inputs = case
    program = replace(run.program, memory_sizes={**run.program.memory_sizes, "local": 1})
    with pytest.raises(ValueError, match="outside its memory"):
        execute_program(program, inputs)
