"""Random networks on random chips: right values, in any legal order, from ordered commands."""

from dataclasses import replace

import numpy as np
import pytest

import dspsim
from dspsim.analysis.spans import list_spans
from dspsim.codegen.verify import VerificationError, verify_program
from dspsim.interpreter.execute import execute_program
from dspsim.ir.program import Copy, Loop, Wait
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.programs import (
    find_races,
    make_random_chain,
    make_random_network,
    make_random_picker,
    make_random_platform,
)


def run_random_case(kind, seed, directory):
    rng = np.random.default_rng(seed)
    make_network = make_random_chain if kind == "chain" else make_random_network
    path, inputs = make_network(rng, directory / "model.onnx")
    overrides = make_random_platform(rng)
    if kind == "chain":
        # Slow DDR, and no feature map on chip, make fusion profitable.
        overrides |= {"platform.ddr.bandwidth": "0.1 B/cycle", "mapping.keep_maps": False}
        overrides |= {"mapping.layout": "channels_last", "mapping.partition": "auto"}
        overrides["platform.local.size"] = str(rng.choice(["24 KiB", "48 KiB", "128 KiB"]))
        overrides["platform.shared.size"] = str(rng.choice(["64 KiB", "1 MiB"]))
    run = dspsim.run(path, overrides, inputs, check=False).runs[0]
    return run, inputs, run_onnxruntime(path, inputs)


CASES = [(kind, seed) for kind in ("branches", "chain") for seed in range(30)]


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request, tmp_path_factory):
    return run_random_case(*request.param, tmp_path_factory.mktemp("model"))


def test_outputs_match_onnxruntime(case):
    run, _, expected = case
    assert_close(run.outputs, expected)


def test_any_legal_order_on_poisoned_memory(case):
    run, inputs, expected = case
    values = execute_program(run.program, inputs, poison=0xFF, select_next=make_random_picker(1))
    assert_close(values.outputs, expected)


def test_conflicting_commands_are_ordered(case):
    assert find_races(case[0].program) == []


def test_the_trace_keeps_dependencies(case):
    trace = case[0].trace
    for command in range(trace.commands.command_count):
        assert (trace.end[trace.commands.list_predecessors(command)] <= trace.start[command]).all()


def test_every_cycle_has_one_cause_and_engines_serve_one_transfer(case):
    run = case[0]
    spans, core_count = list_spans(run.trace, run.settings.platform), run.settings.platform.cores
    for lane in np.unique(spans.lane):
        start, end = (column[spans.lane == lane] for column in (spans.start, spans.end))
        assert (start[1:] >= end[:-1] - 1e-3).all()
        if lane < core_count:
            assert [*start, run.trace.cycles] == pytest.approx([0, *end], abs=1e-3)
    assert sum(layer.cycles for layer in run.layers) == run.cycles
    totals, is_core = run.to_dict(), spans.lane < core_count
    by_cause = np.bincount(spans.state[is_core], (spans.end - spans.start)[is_core], 7) / core_count
    assert list(totals["causes"].values()) == pytest.approx(by_cause, abs=len(run.layers) + 1)
    assert sum(totals["compute_breakdown"].values()) == pytest.approx(totals["causes"]["compute"])


def test_bytes_are_conserved_and_bounds_hold(case):
    run, _, expected = case
    platform, totals = run.settings.platform, run.to_dict()
    stored = dict.fromkeys([group.nests[-1].nest for group in run.mapping.groups], 0)
    for site, site_totals in zip(run.trace.commands.sites, run.trace.totals):
        if isinstance(site.command, Copy) and site.command.source.memory == "local":
            stored[run.mapping.nests[site.command.source_index].nest] += site_totals.size_bytes
    assert stored == {nest: np.prod(nest.output.view.shape) * 4 for nest in stored}
    assert totals["ddr_write_bytes"] >= sum(array.nbytes for array in expected.values())
    assert totals["ddr_read_bytes"] >= totals["weight_bytes"]
    moved_bytes = totals["ddr_read_bytes"] + totals["ddr_write_bytes"]
    assert run.cycles >= moved_bytes / platform.ddr.bytes_per_cycle
    assert run.cycles >= totals["lower_bound_cycles"] >= totals["macs"] / (8 * platform.cores)
    for name, peak_bytes in totals["peak_bytes"].items():
        assert peak_bytes <= getattr(platform, name).usable_bytes


def remove_waits(body):
    return tuple(
        instruction._replace(body=remove_waits(instruction.body))
        if isinstance(instruction, Loop)
        else instruction
        for instruction in body
        if not isinstance(instruction, Wait)
    )


@pytest.fixture
def small_case(tmp_path):
    path, inputs = make_random_network(np.random.default_rng(3), tmp_path / "model.onnx")
    overrides = {"platform.local.size": "4 KiB", "platform.cores": 2}
    return dspsim.run(path, overrides, inputs, check=False).runs[0], inputs


def test_a_removed_wait_is_detected(small_case):
    run, inputs = small_case
    queues = list(run.program.queues)
    index = next(index for index, queue in enumerate(queues) if queue.role == "compute")
    queues[index] = queues[index]._replace(body=remove_waits(queues[index].body))
    mutated = replace(run.program, queues=tuple(queues))
    assert find_races(mutated)
    with pytest.raises(AssertionError):
        for seed in range(10):
            values = execute_program(
                mutated, inputs, poison=0xFF, select_next=make_random_picker(seed)
            )
            assert_close(values.outputs, run.outputs)


def test_the_verifier_rejects_an_out_of_bounds_region_and_a_deadlock(small_case):
    program = small_case[0].program
    sizes = {**program.memory_sizes, "local": program.memory_sizes["local"] // 2}
    with pytest.raises(VerificationError, match="leaves memory 'local'"):
        verify_program(replace(program, memory_sizes=sizes))
    last = program.queues[-1]._replace(entry_waits=(Wait(0, 2, 0),))
    with pytest.raises(VerificationError, match="never reaches"):
        verify_program(replace(program, queues=(*program.queues[:-1], last)))
