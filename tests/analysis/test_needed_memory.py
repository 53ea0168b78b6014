"""Needed memory, against hand arithmetic and against the mapper's refusal."""

import pytest

import dspsim

LAYERS = [
    {"op": "conv", "channels": 32, "kernel": 3, "pad": 1},
    {"op": "conv", "channels": 16, "kernel": 5, "pad": 2},
    {"op": "conv", "channels": 8, "kernel": 1},
]


def simulate_timing(overrides):
    scenario = {"network": {"input": [1, 8, 16, 16], "layers": LAYERS}, "platform.local.reserve": 0}
    return dspsim.run(scenario, overrides, timing_only=True).to_dict()["runs"][0]


def test_needed_memory_is_independent_of_capacity():
    small, large = (
        simulate_timing({"platform.local.size": size, "platform.shared.size": size})
        for size in ("8 KiB", "1 MiB")
    )
    assert small["peak_bytes"]["local"] < large["peak_bytes"]["local"]
    assert small["needed_bytes"] == large["needed_bytes"]
    assert large["needed_bytes"]["shared"] == 4 * 16 * 16 * (32 + 16)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"dtype": "int8", "compression.sparsity": 0.8},
        {"platform.base": "gap8-dory", "dtype": "int8"},
        {"platform.base": "tda4vm"},
    ],
)
def test_the_needed_local_memory_is_the_least_that_runs(overrides):
    needed_bytes = simulate_timing(overrides)["needed_bytes"]["local"]
    assert simulate_timing(overrides | {"platform.local.size": needed_bytes})["cycles"]
    with pytest.raises(dspsim.InputError, match=f"needs {needed_bytes} bytes of local"):
        simulate_timing(overrides | {"platform.local.size": needed_bytes - 1})
