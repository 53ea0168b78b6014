"""Timing against closed formulas."""

import math

import numpy as np
import pytest
import simpy
from onnx.helper import make_node

import dspsim
from dspsim.simulator.machine import simulate_program
from dspsim.simulator.rates import Route, compute_fair_rates
from tests.support.onnx_models import save_model


@pytest.fixture
def simulate_conv(tmp_path):
    """A 1x1 convolution of 16 x 16 pixels from 4 channels to 2: 4096 bytes in, 32 of weights,
    2048 out and 2048 MACs, on an ideal core."""
    inputs, weights = {"x": np.ones((1, 4, 16, 16), "f")}, {"w": np.ones((2, 4, 1, 1), "f")}
    nodes = [make_node("Conv", ["x", "w"], ["y"], name="conv")]
    path = save_model(tmp_path / "m.onnx", nodes, inputs, weights)

    def run_conv(rows=16, split=1, buffers=2, weights="direct", **platform):
        tile = {"rows": rows, "columns": 16, "channels": 2, "inputs": 4}
        constraint = {
            "tile": tile,
            "split": {"rows": split},
            "buffers": buffers,
            "weights": weights,
        }
        overrides = {f"platform.{key.replace('__', '.')}": v for key, v in platform.items()}
        overrides |= {"platform": "ideal", "mapping.layers": {"conv": constraint}}
        return dspsim.run(path, overrides, timing_only=True).to_dict()["runs"][0]

    return run_conv


@pytest.mark.parametrize("rows", [16, 5, 1])
def test_without_limits_only_macs_count(simulate_conv, rows):
    run = simulate_conv(rows)
    assert run["cycles"] == run["causes"]["compute"] == run["lower_bound_cycles"] == 2048
    assert run["utilization"] == 1


def test_one_buffer_adds_transfers_to_compute(simulate_conv):
    # The store of one tile and the fetch of the next share the engine, so they add up too.
    run = simulate_conv(4, buffers=1, dma__bandwidth="4 B/cycle", dma__setup_cycles=10)
    assert run["cycles"] == 2048 + (4096 + 32 + 2048) / 4 + 10 * (4 + 1 + 4)


def test_two_buffers_leave_only_fill_and_drain(simulate_conv):
    run = simulate_conv(4, ddr__bandwidth="8 B/cycle")
    assert run["cycles"] == (1024 + 32) / 8 + 2048 + 512 / 8
    assert run["causes"] | {"compute": 2048, "inputs": 128, "weights": 4} == run["causes"]
    assert run["causes"]["write_back"] == 64


def test_slow_ddr_is_never_idle(simulate_conv):
    run = simulate_conv(1, ddr__bandwidth="0.5 B/cycle")
    assert run["cycles"] == pytest.approx((4096 + 32 + 2048) * 2, abs=128)
    assert run["bottleneck"] == "ddr"


def test_cores_share_the_ddr_port(simulate_conv):
    run = simulate_conv(split=4, cores=4, ddr__bandwidth="8 B/cycle")
    assert run["cycles"] == (4096 + 4 * 32) / 8 + 2048 / 4 + 2048 / 8
    assert run["ddr_read_bytes"] == 4096 + 4 * 32


def test_staged_weights_are_prefetched_once_for_all_cores(simulate_conv):
    run = simulate_conv(split=4, cores=4, weights="staged")
    assert run["ddr_read_bytes"] == 4096 + 32
    assert run["layers"][0]["weight_stages"] == 1


def test_each_bank_adds_bandwidth(simulate_conv):
    shared = {"weights": "staged", "split": 4, "cores": 4, "shared__bank_bandwidth": "0.5 B/cycle"}
    for banks in (1, 2):
        assert simulate_conv(shared__banks=banks, **shared)["cycles"] == 512 + 5 * 32 / (
            0.5 * banks
        )


def test_an_engine_serves_one_transfer_at_a_time(simulate_conv):
    slow = {"split": 2, "cores": 2, "dma__setup_cycles": 100}
    assert simulate_conv(dma__engines=2, **slow)["cycles"] == 200 + 1024 + 100
    assert simulate_conv(dma__engines=1, **slow)["cycles"] == 400 + 1024 + 100


def test_kernel_costs_round_up_to_the_block(simulate_conv):
    kernel = {"call_cycles": 7, "output_cycles": 3, "efficiency": 0.5, "block": [32, 8, 1]}
    arithmetic = {"macs_per_cycle": 4, "kernels": {"pointwise": kernel}}
    # Tiles of 80, 80, 80 and 16 pixels run as 96, 96, 96 and 32; 2 channels run as 8.
    assert simulate_conv(5, arithmetic__float32=arithmetic)["cycles"] == 4 * 7 + 320 * 8 * (
        3 + 4 / 2
    )


def test_uneven_regions_wait_for_the_largest(simulate_conv):
    run = simulate_conv(split=3, cores=4)
    assert run["cycles"] == 6 * 16 * 8
    assert run["causes"]["other_cores"] == 6 * 16 * 8 - 2048 / 4


def test_strided_rows_cost_time(tmp_path):
    nodes = [make_node("Conv", ["x", "w"], ["y"], strides=[2, 1])]
    x, w = np.ones((1, 1, 8, 4), "f"), np.ones((1, 1, 1, 1), "f")
    path = save_model(tmp_path / "m.onnx", nodes, {"x": x}, {"w": w})
    overrides = {"platform": "ideal", "platform.dma.row_cycles": 100, "mapping.buffers": 1}
    name = dspsim.run(path, timing_only=True).runs[0].layers[0].name
    overrides["mapping.layers"] = {name: {"tile": {"rows": 4, "columns": 4}}}
    assert dspsim.run(path, overrides, timing_only=True).runs[0].cycles == 3 * 100 + 16


def test_the_launch_is_charged_once_and_to_no_layer():
    plain, launched = (
        dspsim.run("alexnet", {"platform.launch": launch}, timing_only=True).runs[0]
        for launch in ("none", "blas")
    )
    launch = launched.layers[0]
    assert launch.cycles == math.ceil(launched.settings.platform.launch_cycles) > 0
    assert [layer.cycles for layer in launched.layers[1:]] == pytest.approx(
        [layer.cycles for layer in plain.layers], abs=1
    )


@pytest.mark.parametrize(
    ("flows", "capacities", "rates"),
    [
        ((1, 0, 0), (10, 10), (4, 0, 0)),
        ((5, 0, 0), (10, 10), (2, 0, 0)),
        ((1, 0, 1), (10, 100), (4, 0, 6)),
        ((1, 3, 1), (5, 8), (3, 2, 2)),
        ((0, 2, 1), (math.inf, math.inf), (0, 4, 16)),
    ],
)
def test_rates_are_max_min_fair(flows, capacities, rates):
    routes = (Route(4, (0,)), Route(4, (1,)), Route(16, (0, 1)))
    assert compute_fair_rates(routes, flows, capacities) == pytest.approx(rates)


def test_command_and_event_counts_are_bounded():
    events = []

    class CountingEnvironment(simpy.Environment):
        def step(self):
            events.append(self.now)
            super().step()

    run = dspsim.run("resnet18", timing_only=True).runs[0]
    trace = simulate_program(run.program, run.settings.platform, False, CountingEnvironment)
    assert 0 < len(events) < trace.commands.command_count < 8000


@pytest.mark.parametrize(("cache_bytes", "spilled_bytes"), [(1024, 2048), (16384, 0)])
def test_each_cache_miss_and_dirty_eviction_costs_ddr_time(cache_bytes, spilled_bytes):
    # 4096 bytes in, a feature map of 2048 between the layers, 2048 out, and a line of weights each.
    layers = [
        {"op": "conv", "name": name, "channels": 2, "kernel": 1, "bias": False} for name in "ab"
    ]
    constraint = {"tile": {"rows": 16, "columns": 16, "channels": 2, "inputs": 4}, "buffers": 1}
    shared = {"mode": "cache", "size": cache_bytes, "ways": cache_bytes // 32, "line": 32}
    overrides = {
        "network": {"input": [1, 4, 16, 16], "layers": layers},
        "platform": {"base": "ideal", "shared": shared, "ddr.bandwidth": "4 B/cycle"},
        "mapping.layers": {"a": constraint, "b": constraint},
    }
    run = dspsim.run("x", overrides, timing_only=True).runs[0]
    read_bytes, write_bytes = 4096 + 2 * 32 + spilled_bytes, 2048 + spilled_bytes
    assert (run.ddr_read_bytes, run.ddr_write_bytes) == (read_bytes, write_bytes)
    assert run.cycles == 2048 + 1024 + (read_bytes + write_bytes) / 4
