"""Zero skipping gains no more than the density, and decoding takes its closed form."""

from pathlib import Path

import pytest

import dspsim
from dspsim.config import bundled

NETWORK = {"input": [1, 32, 14, 14], "layers": [{"op": "conv", "channels": 30, "kernel": 3}]}
SLOW_KERNELS = {
    f"platform.arithmetic.int8.kernels.{kind}.efficiency": 0.1 for kind in ("conv", "pointwise")
}
CUSTOM_PLATFORM = """cores: 2
clock: 1 GHz
arithmetic.int8: {macs_per_cycle: 16, kernels.conv: {efficiency: 0.5, block: [4, 8, 1]}}
local.size: 256 KiB
shared.size: 1 MiB
ddr: {size: 1 GiB, bandwidth: 4 GB/s}
dma: {engines: 2, bandwidth: 8 B/cycle}
staging: {engines: 1, bandwidth: 8 B/cycle}
"""


def simulate_timing(overrides):
    keys = {"network": NETWORK, "dtype": "int8", **overrides}
    return dspsim.run("test", keys, timing_only=True).to_dict()["runs"][0]


def compute_speedup(overrides, sparsity):
    sparse = simulate_timing({**overrides, "compression.sparsity": sparsity})
    return simulate_timing(overrides)["cycles"] / sparse["cycles"]


@pytest.mark.parametrize(
    "platform",
    [
        *bundled.list_presets(),
        *Path(__file__).parents[1].glob("released/*/*-copy.yaml"),
    ],
    ids=lambda platform: Path(platform).stem,
)
def test_slow_dense_kernels_give_no_spurious_sparse_speedup(platform):
    assert compute_speedup({"platform": platform, **SLOW_KERNELS}, 0.2) <= 1.2502


def test_omitted_sparse_and_decode_costs_give_no_gain_without_zeros(tmp_path):
    (tmp_path / "chip.yaml").write_text(CUSTOM_PLATFORM)
    assert compute_speedup({"platform": tmp_path / "chip.yaml"}, 0) <= 1


def test_the_sparse_kernel_follows_the_dense_one():
    keys = {
        "platform": "ideal",
        "platform.arithmetic.int8.kernels": {
            "conv.efficiency": 0.1,
            "sparse.relative_efficiency": 0.5,
        },
    }
    assert compute_speedup(keys, 0.9) == pytest.approx(5, rel=0.001)


@pytest.mark.parametrize(
    ("execute", "mac_cycles", "clear_cycles"),
    [("expand", 64 * 32, 0.5 * 64 * 32 * 4), ("skip_zeros", 512, 0)],
)
def test_decoding_takes_its_closed_form(execute, mac_cycles, clear_cycles):
    run = simulate_timing(
        {
            "network": {"input": [1, 64], "layers": [{"op": "dense", "channels": 32}]},
            "dtype": "float32",
            "platform": "ideal",
            "platform.decode": {"call_cycles": 100, "symbol_cycles": 3, "clear_cycles": 0.5},
            "compression": {"sparsity": 0.75, "execute": execute},
        }
    )
    # Each of the 512 non-zeros has a position difference and the 4 bytes of its value.
    assert run["cycles"] == mac_cycles + 100 + 512 * 5 * 3 + clear_cycles


@pytest.mark.parametrize(("width", "utilization"), [(128, 1), (32, 0.5), (4, 0.25)])
def test_narrow_rows_lower_the_efficiency_to_its_floor(width, utilization):
    run = simulate_timing(
        {
            "network": {
                "input": [1, 8, 2, width],
                "layers": [{"op": "conv", "channels": 8, "kernel": 1}],
            },
            "platform": "ideal",
            "platform.arithmetic.int8.kernels.pointwise": {
                "row_block": 64,
                "min_row_utilization": 0.25,
            },
        }
    )
    assert run["cycles"] == 2 * width * 64 / utilization


def test_dilation_does_not_narrow_a_row():
    def simulate_cycles(dilation):
        layer = {"op": "conv", "channels": 4, "kernel": 3, "dilation": dilation, "pad": dilation}
        network = {"input": [1, 4, 64, 64], "layers": [layer]}
        keys = {"platform": "ideal", "platform.arithmetic.int8.kernels.conv.row_block": 64}
        return simulate_timing({"network": network, **keys})["cycles"]

    assert simulate_cycles(8) == simulate_cycles(1) == 64 * 64 * 4 * 4 * 9
