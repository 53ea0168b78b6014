"""Kernel libraries, derived costs, and platform files that omit keys."""

import re
from pathlib import Path

import pytest

import dspsim
from dspsim.config.loading import load_platform, load_scenario
from tests.calibration.test_validation import invoke_cli
from tests.cost.test_sparsity import CUSTOM_PLATFORM

RELEASED = Path(__file__).parents[1] / "released" / "4e25c5b"


@pytest.mark.parametrize(
    ("overrides", "library", "synchronization"),
    [
        ({}, "tuned", "dependencies"),
        ({"dtype": "int8"}, "tidl", "barrier"),
        ({"dtype": "int8", "platform.library": "tuned"}, "tuned", "dependencies"),
        ({"dtype": "int8", "mapping.synchronization": "dependencies"}, "tidl", "dependencies"),
        ({"dtype": "int8", "platform": "c6678"}, "tuned", "dependencies"),
    ],
)
def test_the_type_selects_the_library_and_its_mapping(overrides, library, synchronization):
    (settings,) = load_scenario("resnet8", {"platform": "am572x", **overrides}).runs
    assert (settings.platform.library.name, settings.mapping.synchronization) == (
        library,
        synchronization,
    )


def test_a_quantized_model_selects_the_library_without_dtype():
    result = dspsim.run(RELEASED / "int8.dspw", {"platform": "am572x"}, timing_only=True)
    (run,) = result.to_dict()["runs"]
    assert run["dtype"] == "int8"
    assert run["validation"].startswith("Library tidl")


def test_platform_keys_override_the_library():
    keys = {"library": "tidl", "arithmetic.int8.kernels.conv.efficiency": 0.5}
    platform = load_platform("am572x", keys)
    kernel = platform.arithmetic["int8"].kernels["conv"]
    assert (kernel.efficiency, kernel.row_block) == (0.5, 64)
    assert platform.changed == ("arithmetic.int8.kernels.conv.efficiency",)
    assert platform.arithmetic["float32"] == load_platform("am572x").arithmetic["float32"]


def test_an_unknown_library_is_rejected():
    with pytest.raises(dspsim.InputError, match=r"gap9 has no library 'tidl'.*gapflow"):
        load_platform("gap9", {"library": "tidl"})


def test_the_c7x_presets_share_their_costs():
    platforms = [load_platform(name) for name in ("tda4vm", "am62a", "am68a", "am69a")]
    costs = {
        (
            platform.library,
            platform.barrier_cycles,
            platform.dma,
            platform.accelerator.kernels["conv"].efficiency,
        )
        for platform in platforms
    }
    assert len(costs) == 1


def test_a_released_copy_keeps_its_values_and_gains_its_origins_keys():
    (settings,) = load_scenario("resnet8", {"platform": RELEASED / "gap8-dory-copy.yaml"}).runs
    assert settings.platform.arithmetic["int8"].kernels["conv"].input_cycles == 39.7
    assert (settings.platform.dma.max_rank, settings.mapping.fusion) == (2, "none")


def test_a_new_part_replaces_an_inherited_bandwidth():
    def get_peak(overrides):
        ddr = load_platform("c6678", overrides).ddr
        return ddr.bytes_per_cycle / ddr.efficiency

    assert get_peak({"ddr.part": "DDR3-1600"}) == pytest.approx(12.8)
    assert get_peak({"ddr.part": "DDR3-1600", "ddr.bandwidth": "5 GB/s"}) == pytest.approx(5)
    assert get_peak({"ddr.part": "none"}) == pytest.approx(10.67)


def test_omitted_costs_are_derived_and_shown(tmp_path):
    path = tmp_path / "chip.yaml"
    path.write_text(CUSTOM_PLATFORM + "dma.setup_cycles: 70")
    platform = load_platform(path)
    assert {kernel.efficiency for kernel in platform.arithmetic["int8"].kernels.values()} == {0.5}
    assert (platform.staging.setup_cycles, platform.decode.clear_cycles) == (70, 1 / 8)
    text = invoke_cli("show", path).stdout
    assert "arithmetic.int8.kernels.pool.efficiency: 0.5 (as for conv)" in text
    assert "staging.setup_cycles: 70 (as for dma)" in text


def test_all_missing_keys_come_in_one_message_that_completes_the_file(tmp_path):
    path = tmp_path / "chip.yaml"
    path.write_text("cores: 2\nlocal: {reserve: 1 KiB}\n")
    with pytest.raises(dspsim.InputError, match=r"chip\.yaml: the platform lacks 10 keys") as error:
        load_platform(path)
    path.write_text(path.read_text() + "\n".join(re.findall(r"\n  (.*)", str(error.value))))
    assert load_platform(path).local.usable_bytes == 255 * 1024


def test_a_library_can_keep_residual_additions_as_layers():
    def list_layers(overrides):
        (run,) = dspsim.run("resnet8", overrides, timing_only=True).runs
        return [layer.name for layer in run.layers]

    assert "block1.add" not in list_layers({})
    assert "block1.add" in list_layers({"mapping.fuse_residuals": False})
    assert "conv1.relu" not in list_layers({"mapping.fuse_residuals": False})
