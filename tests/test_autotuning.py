"""Small networks are simulated on subsets of the chip."""

import math

import pytest

import dspsim
from benchmarks.monotonicity import TOLERANCE, make_random_curve, measure_slowdown
from dspsim import autotuning


# By estimates alone, 47, 211, 217, 280 and 595 are slower on a larger chip. In 555 it has a larger
# cache, in 608 a prefetch could hold the staging engine, and in 5390 a fusion group's estimate is
# too high.
@pytest.mark.parametrize("seed", [*range(4), 47, 211, 217, 280, 555, 595, 608, 5390])
def test_a_larger_chip_is_not_slower(seed):
    assert measure_slowdown(make_random_curve(seed)) <= TOLERANCE


@pytest.mark.parametrize("seed", range(40, 52))
def test_automatic_fusion_is_not_slower_than_none(seed):
    overrides = make_random_curve(seed).overrides
    fused, unfused = (
        dspsim.run("x", overrides | {"mapping.fusion": fusion}, timing_only=True).runs[0].cycles
        for fusion in ("auto", "none")
    )
    assert fused <= 1.01 * unfused


def test_a_deep_network_is_not_slower_with_fusion_that_estimates_favour():
    def make_conv(channels, groups=1, stride=1):
        options = {"groups": groups, "stride": stride} if groups > 1 else {"act": "relu"}
        return {"op": "conv", "channels": channels, "kernel": 3, "pad": "same", **options}

    pool = {"op": "maxpool", "kernel": 3, "stride": 1, "pad": 1}
    layers = [make_conv(16), make_conv(16, 16), make_conv(16, 16, 2), pool | {"stride": 2}]
    layers += [make_conv(96), make_conv(96, 96), pool, make_conv(96, 96), make_conv(96, 96, 2)]
    layers += [make_conv(8), pool, *[make_conv(8, 8)] * 3]
    scenario = {
        "network": {"input": [1, 3, 71, 71], "layers": layers},
        "platform": "66ak2h",
        "platform.local.size": "32 KiB",
        "platform.shared.size": "1 MiB",
        "platform.ddr.bandwidth": "2 GB/s",
    }
    fused, unfused = (
        dspsim.run(scenario | {"mapping.fusion": fusion}, timing_only=True).runs[0].cycles
        for fusion in ("auto", "none")
    )
    assert fused <= 1.01 * unfused


def test_a_mapping_for_fewer_cores_gives_the_right_outputs_on_the_whole_chip(monkeypatch):
    overrides = make_random_curve(217).overrides | {"platform.cores": 8}
    run = dspsim.run("x", overrides).runs[0]
    assert run.check.ok
    assert run.cores == 8
    assert sum(run.causes.values()) == pytest.approx(run.cycles)
    assert max(math.prod(nest.schedule.split) for nest in run.mapping.nests) < 8
    monkeypatch.setattr(autotuning, "_MAX_NEST_COUNT", 0)
    assert dspsim.run("x", overrides, timing_only=True).runs[0].cycles > 1.02 * run.cycles


@pytest.mark.parametrize(
    "other", [{"platform.ddr.bandwidth": "1 GB/s"}, {"platform.dma.setup_cycles": 5}]
)
def test_outcomes_on_another_chip_are_not_reused(other):
    overrides = make_random_curve(217).overrides | {"platform.cores": 8}
    autotuning._OUTCOMES.clear()
    expected = dspsim.run("x", overrides, timing_only=True).runs[0].cycles
    autotuning._OUTCOMES.clear()
    dspsim.run("x", overrides | other, timing_only=True)
    assert dspsim.run("x", overrides, timing_only=True).runs[0].cycles == expected
