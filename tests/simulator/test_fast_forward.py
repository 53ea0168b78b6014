"""Fast-forwarding gives the times of the full simulation."""

import numpy as np
import pytest

import dspsim
from dspsim.simulator.machine import simulate_program


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    layers = [
        {
            "op": "conv",
            "channels": int(rng.choice([8, 16, 48])),
            "kernel": int(rng.choice([1, 3])),
            "stride": int(rng.choice([1, 1, 2])),
            "pad": "same",
        }
        for _ in range(3)
    ]
    return {
        "network": {"input": [1, 16, *rng.integers(48, 128, 2).tolist()], "layers": layers},
        "platform": str(rng.choice(["c6678", "am572x", "gap8-dory"])),
        "platform.cores": int(rng.choice([1, 2, 3, 4, 8])),
        "platform.local.size": str(rng.choice(["6 KiB", "12 KiB"])),
        "platform.shared.size": str(rng.choice(["32 KiB", "512 KiB"])),
    }


def test_every_command_keeps_its_times():
    skipped_count = command_count = 0
    for seed in range(16):
        run = dspsim.run("any", make_random_case(seed), timing_only=True).runs[0]
        full = simulate_program(run.program, run.settings.platform, fast_forward=False)
        np.testing.assert_allclose(run.trace.start, full.start, rtol=0, atol=0.01)
        np.testing.assert_allclose(run.trace.end, full.end, rtol=0, atol=0.01)
        assert full.skipped_count == 0
        skipped_count += run.trace.skipped_count
        command_count += run.trace.commands.command_count
    assert skipped_count > command_count / 4


def test_the_scenario_key_disables_fast_forwarding():
    overrides = make_random_case(0) | {"platform": "gap8-dory"}
    fast, full = (
        dspsim.run("any", overrides | {"simulation.fast_forward": value}, timing_only=True).runs[0]
        for value in (True, False)
    )
    assert fast.trace.skipped_count > 0 == full.trace.skipped_count
    assert [row.cycles for row in fast.layers] == pytest.approx(
        [row.cycles for row in full.layers], abs=1
    )


def test_simulated_command_count_grows_sublinearly_with_the_image():
    def count_simulated(height):
        layer = {"op": "conv", "channels": 32, "kernel": 3, "pad": 1}
        network = {"input": [1, 32, height, 512], "layers": [layer]}
        overrides = {"network": network, "platform": "gap8-dory", "platform.ddr.size": "1 GiB"}
        trace = dspsim.run("any", overrides, timing_only=True).runs[0].trace
        return trace.commands.command_count - trace.skipped_count

    assert count_simulated(4096) < 2 * count_simulated(128)


def test_1024_cores_share_a_layer():
    layer = {"op": "conv", "channels": 4, "kernel": 1}
    overrides = {"network": {"input": [1, 4, 64, 64], "layers": [layer]}, "platform": "ideal"}
    run = dspsim.run("any", overrides | {"platform.cores": 1024}, timing_only=True).runs[0]
    assert run.cycles == 64 * 64 * 4 * 4 // 1024
