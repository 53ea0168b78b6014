"""Area against published figures, and an area cost for every resource."""

import pytest

from dspsim.config.loading import load_platform
from dspsim.cost.area import compute_area_mm2, compute_area_parts
from dspsim.cost.power import compute_power_figures


def get_area_parts(platform, overrides):
    return compute_area_parts(load_platform(platform, overrides).power)


@pytest.mark.parametrize(
    ("process", "size", "published_mm2"),
    [
        (65, "512 KiB", 3.34),
        (45, "4 MiB", 12.8),
        (32, "4 MiB", 6.46),
        (22, "128 KiB", 0.114),
        (5, "4 MiB", 32 / 31.8),
    ],
)
def test_sram_is_near_the_published_area(process, size, published_mm2):
    parts = get_area_parts("c6678", {"process": process, "shared": {"size": size, "banks": 1}})
    assert parts["shared"] == pytest.approx(published_mm2, rel=0.08)


def test_an_array_is_made_of_multipliers_adders_and_flip_flops():
    small, large = (
        get_area_parts("tda4vm", {"process": 40, "accelerator.rows": rows})["accelerators"]
        for rows in (64, 128)
    )
    cell_um2 = 6350 / 16 + 278 + 48 * 5.98
    assert (large - small) * 1e6 == pytest.approx(64 * 64 * cell_um2 * 1.25)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("cores", 2),
        ("arithmetic.int8.macs_per_cycle", 128),
        ("arithmetic.float32.macs_per_cycle", 32),
        ("accelerator.columns", 128),
        ("local.size", "1 MiB"),
        ("local.bandwidth", "unlimited"),
        ("shared.size", "9 MiB"),
        ("shared.banks", 8),
        ("shared.bank_bandwidth", "unlimited"),
        ("shared.mode", "cache"),
        ("dma.engines", 8),
        ("dma.bandwidth", "64 B/cycle"),
        ("staging.engines", 8),
        ("ddr.channels", 2),
        ("ddr.bandwidth", "unlimited"),
    ],
)
def test_more_of_a_resource_costs_area_and_idle_power(key, value):
    before, after = (load_platform("tda4vm", each).power for each in ({}, {key: value}))
    assert compute_area_mm2(after) > compute_area_mm2(before)
    assert (
        compute_power_figures(after)["static_power"] > compute_power_figures(before)["static_power"]
    )


def test_a_stated_area_replaces_the_estimate_and_scales(tmp_path):
    path = tmp_path / "board.yaml"
    path.write_text("base: c6678\nprocess: 45 nm\narea: {core: 2 mm2, shared: 10 mm2}")
    parts = get_area_parts(path, {"cores": 3})
    assert (parts["cores"], parts["shared"]) == (6, 10)
    assert get_area_parts(path, {"shared.size": "8 MiB"})["shared"] == pytest.approx(20, rel=0.01)
    assert get_area_parts(path, {"process": 22})["shared"] == pytest.approx(
        10 * 3.05 / 12.8, rel=0.15
    )
