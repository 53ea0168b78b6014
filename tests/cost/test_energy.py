"""Energy and power against hand arithmetic."""

import math

import pytest

import dspsim
from dspsim.config.loading import load_platform, load_scenario
from dspsim.cost.power import compute_power_figures
from dspsim.cost.process import compute_voltage

# 4x8x8 inputs to 16 channels: 4,096 MACs on 256 inputs, 64 weights and 1,024 outputs.
POINTWISE = {
    "input": [1, 4, 8, 8],
    "layers": [{"op": "conv", "channels": 16, "kernel": 1, "bias": False}],
}
MAC_COUNT, OUTPUT_COUNT, DDR_BYTES = 4096, 1024, 4 * (256 + 64 + 1024)
ZERO_POWERS = dict.fromkeys(
    ("leakage", "core_idle", "core_active", "interconnect", "ddr_interface", "dram_standby"), 0
)


def simulate_timing(platform, overrides=None, network=POINTWISE):
    scenario = {"network": network, "platform": platform}
    return dspsim.run(scenario, overrides, timing_only=True).to_dict()["runs"][0]


def get_figures(platform, **overrides):
    return compute_power_figures(load_platform(platform, overrides).power)


def test_each_count_is_multiplied_by_its_energy():
    run = simulate_timing(
        {
            "base": "ideal",
            "arithmetic.float32.mac_energy": "3 pJ",
            "local.byte_energy": "5 pJ",
            "ddr.byte_energy": "100 pJ",
            "shared.size": 0,
            "static_power": "2 W",
        }
    )
    # DMA moves each byte once, each MAC loads two values, and each output is stored once.
    local_bytes = DDR_BYTES + 4 * (2 * MAC_COUNT + OUTPUT_COUNT)
    expected = {
        "compute": MAC_COUNT * 3e-12,
        "local": local_bytes * 5e-12,
        "ddr": DDR_BYTES * 100e-12,
        "static": 2 * MAC_COUNT * 1e-9,
    }
    actual = {name: joules for name, joules in run["energy"].items() if joules}
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)
    assert run["power_watts"] == pytest.approx(sum(expected.values()) / (MAC_COUNT * 1e-9))
    assert run["power"]["dram_watts"] == pytest.approx(DDR_BYTES * 100e-12 / (MAC_COUNT * 1e-9))
    assert run["power"]["chip_watts"] + run["power"]["dram_watts"] == pytest.approx(
        run["power_watts"]
    )


def test_staged_weights_are_written_to_and_read_from_the_shared_memory():
    run = simulate_timing(
        {"base": "ideal", "shared.byte_energy": "7 pJ"}, {"mapping.weights": "staged"}
    )
    assert run["energy"]["shared"] == pytest.approx(2 * 4 * 64 * 7e-12, abs=0)


def test_every_core_idles_and_only_a_computing_core_is_active():
    powers = {"leakage": 1, "core_idle": 0.1, "core_active": 0.5, "dram_standby": 0.25}
    platform = {"base": "ideal", "cores": 4, "static_power": None, "power": ZERO_POWERS | powers}
    one_core = {"mapping.layers.conv1.split": {"rows": 1}}
    run, seconds = simulate_timing(platform, one_core), MAC_COUNT * 1e-9
    assert run["seconds"] == pytest.approx(seconds)
    assert run["energy"]["static"] == pytest.approx((1 + 4 * 0.1) * seconds)
    assert run["energy"]["control"] == pytest.approx(0.5 * seconds)
    assert run["energy"]["dram_standby"] == pytest.approx(0.25 * seconds)
    halved = simulate_timing(platform, one_core | {"platform.power.activity.pointwise": "50%"})
    assert halved["energy"]["control"] == pytest.approx(0.25 * seconds)


def test_omitted_energies_are_the_published_ones_at_45_nm(tmp_path):
    path = tmp_path / "chip.yaml"
    path.write_text(
        "cores: 1\nclock: 1 GHz\narithmetic: {int8: 1, float32: 1}\nlocal: {size: 32 KiB}\n"
        "shared: {size: 4 MiB}\nddr: {size: 1 GiB, bandwidth: 1 GB/s}\n"
        "dma: &dma {engines: 1, bandwidth: 1 GB/s}\nstaging: *dma\n"
    )
    figures = get_figures(path)
    assert figures["arithmetic.float32.mac_energy"] * 1e12 == pytest.approx(3.7 + 0.9)
    assert figures["arithmetic.int8.mac_energy"] * 1e12 == pytest.approx(0.2 + 0.1)
    assert figures["ddr.byte_energy"] * 1e12 == pytest.approx(640 / 4)
    assert figures["local.byte_energy"] * 1e12 == pytest.approx(20.3 / 16, rel=0.07)
    assert figures["shared.byte_energy"] * 1e12 == pytest.approx(300 / 16, rel=0.07)
    shrunk = get_figures(path, process="22 nm", clock=1e9 * math.sqrt(45 / 22))
    assert shrunk["shared.byte_energy"] * 1e12 == pytest.approx(75 / 16, rel=0.07)


@pytest.mark.parametrize(
    ("clock", "volts"),
    [("100 MHz", 0.65), ("240 MHz", 0.65), ("305 MHz", 0.725), ("370 MHz", 0.8), ("740 MHz", 1.2)],
)
def test_the_voltage_follows_the_operating_points(clock, volts):
    platform = load_platform("gap9", {"clock": clock})
    assert compute_voltage(platform.power.resources) == pytest.approx(volts)
    nominal, actual = get_figures("gap9"), compute_power_figures(platform.power)
    switching = (volts / 0.8) ** 2
    for key, expected in {
        "local.byte_energy": switching,
        "power.core_active": switching * platform.clock_hz / 370e6,
        "power.leakage": (volts / 0.8) ** 3,
        "ddr.byte_energy": 1,
    }.items():
        assert actual[key] / nominal[key] == pytest.approx(
            expected, rel=0.05 if "leak" in key else 1e-6
        )


def test_a_clock_beyond_the_operating_points_is_named_and_costs_energy():
    slow, fast = (
        simulate_timing({"clock": clock}, network="resnet18") for clock in ("500 MHz", "3 GHz")
    )
    assert fast["energy_joules"] > slow["energy_joules"]
    assert ["extrapolated" in " ".join(run["notes"]) for run in (slow, fast)] == [False, True]


def test_energy_has_a_minimum_over_the_core_count():
    joules = {
        n: simulate_timing({"cores": n}, network="resnet18")["energy_joules"] for n in (1, 8, 64)
    }
    assert joules[8] < joules[1] < 4 * joules[8]
    assert joules[64] >= 0.8 * joules[8]


def test_a_stated_figure_holds_for_the_hardware_as_written_beside_it(tmp_path):
    (tmp_path / "board.yaml").write_text("base: c6678\ncores: 2\nstatic_power: 3 W\nprocess: 22 nm")
    (tmp_path / "s.yaml").write_text(
        "network: resnet18\nplatform: {base: board.yaml, local: {size: 1 MiB, byte_energy: 8 pJ}}\n"
        "compare:\n  larger: {platform.cores: 4, platform.local.size: 4 MiB}\n"
        "  restated: {platform.cores: 4, platform.static_power: 5 W}\n"
    )
    assert get_figures(tmp_path / "board.yaml")["static_power"] == 3
    assert get_figures(tmp_path / "board.yaml", cores=9, static_power=4)["static_power"] == 4
    written, larger, restated = (
        compute_power_figures(run.platform.power) for run in load_scenario(tmp_path / "s.yaml").runs
    )
    assert written["local.byte_energy"] == restated["local.byte_energy"] == 8e-12
    assert larger["local.byte_energy"] * 1e12 == pytest.approx(8 * 4**0.55)
    assert 3 < written["static_power"] < larger["static_power"]
    assert (restated["static_power"], restated["power.core_active"]) == (5, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"process": "22 um"}, "not from 2 nm to 180 nm"),
        ({"operating_points": [{"clock": "1 GHz", "voltage": 800}]}, "like 0.8 V"),
        ({"operating_points": [{"clock": c, "voltage": 2e9 / c} for c in (1e9, 2e9)]}, "not fall"),
        ({"area.core": "3 mm"}, "not an area"),
    ],
)
def test_invalid_figures_are_rejected(overrides, message):
    with pytest.raises(dspsim.InputError, match=message):
        load_platform("c6678", overrides)
