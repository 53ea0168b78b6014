"""Each DRAM timing, against clock counts worked out from the JEDEC tables."""

from dataclasses import replace

import numpy as np
import pytest

import dspsim
from dspsim.config.loading import load_platform
from dspsim.cost.dram import compute_service_bytes

# DDR3-1333H on 64 bits: 16 B a clock, bursts of 64 B, rows of 8 KiB.
CL, T_RCD, T_RP, T_RAS, T_WR, T_WTR, T_RFC, T_REFI = 9, 9, 9, 24, 10, 5, 174, 5200
DDR3 = {"ddr": {"part": "DDR3-1333", "bus_bits": 64, "bandwidth": None}}


def compute_clocks(size_bytes, run_count=1, pitch_bytes=0, is_write=False, **timings):
    """The DRAM clocks of a transfer, without refresh, on a 1 GHz core."""
    ddr = load_platform("ideal", DDR3).ddr
    ddr = replace(ddr, dram=replace(ddr.dram, timing=replace(ddr.dram.timing, **timings)))
    service_bytes = compute_service_bytes(ddr, size_bytes, run_count, pitch_bytes, is_write)
    return service_bytes / ddr.bytes_per_cycle / 1.5 * (1 - T_RFC / T_REFI)


@pytest.mark.parametrize(
    ("transfer", "expected_clocks"),
    [
        ((8192,), CL + T_RCD + 512 + T_RP),
        ((3 * 8192,), CL + 3 * (T_RCD + 512 + T_RP)),
        ((8192, 1, 0, True), T_RCD + 512 + T_WR + T_RP + T_WTR),
        ((64 * 8, 64, 128), CL + T_RCD + 64 * 4 + T_RP),  # 8 B occupy a whole burst
        ((32 * 65, 32, 256), CL + T_RCD + 32 * 8 + T_RP),  # 65 B occupy two
        ((128 * 64, 128, 256), CL + 4 * (T_RCD + T_RP) + 128 * 4),  # 32 runs in each row
        ((10 * 512, 10, 50_000), CL + 10 * (T_RCD + 32 + T_RP)),  # a row for each run
        ((10 * 64, 10, 50_000), CL + 10 * (T_RAS + T_RP)),  # bound by tRC
        ((0, 0, 0), 0),
        ((0, 5, 50_000, True), 0),
    ],
)
def test_a_transfer_takes_its_closed_form(transfer, expected_clocks):
    assert compute_clocks(*transfer) == pytest.approx(expected_clocks)


@pytest.mark.parametrize(
    ("timing", "transfer", "expected_growth"),
    [
        ({"cl": CL + 1}, (8192,), 1),
        ({"t_wr": T_WR + 1}, (2 * 8192, 1, 0, True), 2),
        ({"t_wtr": T_WTR + 1}, (2 * 8192, 1, 0, True), 1),
        ({"t_ras": T_RAS + 1}, (640, 10, 50_000), 10),
        ({"burst": 8}, (512, 64, 128), 64 * 4),
    ],
)
def test_each_timing_has_its_own_effect(timing, transfer, expected_growth):
    growth = compute_clocks(*transfer, **timing) - compute_clocks(*transfer)
    assert growth == pytest.approx(expected_growth)


@pytest.mark.parametrize(
    ("part", "bus_bits", "peak", "efficiency"),
    [
        ("DDR3-1066", 32, 8 / 1.875, (1 - 139 / 4160) * 512 / (512 + 7 + 7)),
        ("DDR3-1333", 64, 16 / 1.5, (1 - 174 / 5200) * 512 / (512 + 9 + 9)),
        ("DDR3-1600", 64, 16 / 1.25, (1 - 208 / 6240) * 512 / (512 + 11 + 11)),
        ("LPDDR4-3200", 32, 8 / 0.625, (1 - 288 / 6247) * 512 / (512 + 29 + 27)),
    ],
)
def test_a_part_gives_the_peak_and_the_loss_to_refresh(part, bus_bits, peak, efficiency):
    keys = {"ddr.part": part, "ddr.bus_bits": bus_bits, "ddr.channels": 2}
    ddr = load_platform("ideal", keys).ddr
    assert (ddr.efficiency, ddr.bytes_per_cycle) == pytest.approx(
        (efficiency, 2 * peak * efficiency)
    )


def test_a_stated_efficiency_is_the_whole_loss_of_a_linear_read():
    ddr = load_platform("c6678", {"ddr.efficiency": 0.5}).ddr
    assert ddr.bytes_per_cycle == pytest.approx(10.67 * 0.5)
    assert compute_service_bytes(ddr, 2**24, 1, 0, False) == pytest.approx(2**24, rel=1e-4)


def test_arrays_broadcast_and_no_part_costs_nothing_extra():
    sizes, run_counts = np.array([[0], [640], [8192]]), np.array([1, 10])
    expected = [[compute_clocks(size, count, 50_000) for count in (1, 10)] for size in sizes.flat]
    assert compute_clocks(sizes, run_counts, 50_000) == pytest.approx(np.array(expected))
    assert compute_service_bytes(load_platform("ideal").ddr, sizes, 10, 50_000, True) is sizes


def test_dram_timings_add_cycles_to_a_run():
    def simulate_cycles(part):
        ddr = {"part": part, "bandwidth": "1 B/cycle", "efficiency": 1}
        keys = {"platform": {"base": "ideal", "ddr": ddr, "arithmetic": 1e6}}
        return dspsim.run("autoencoder", keys, timing_only=True).runs[0].cycles

    assert 1 < simulate_cycles("LPDDR4-3200") / simulate_cycles("none") < 1.05
