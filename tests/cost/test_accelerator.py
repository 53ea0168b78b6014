"""Matrix accelerators, against cycle counts worked out by hand."""

import numpy as np
import pytest

import dspsim
from dspsim.config.loading import load_scenario
from dspsim.cost.compute import create_cost_model, list_kernel_variants
from dspsim.driver import simulate_run
from dspsim.ir.workload import KernelVariant, describe_workload

ARRAY = {"base": "ideal", "accelerator": {"rows": 64, "columns": 64}}
FILL_CYCLES = 128


def make_conv(inputs, size, channels, kernel, **keys):
    layer = {"op": "conv", "channels": channels, "kernel": kernel, "pad": kernel // 2, **keys}
    return {"input": [1, inputs, size, size], "layers": [layer]}


def run_network(network, platform=ARRAY, **overrides):
    keys = {"network": network, "platform": platform, "dtype": "int8", **overrides}
    return simulate_run(load_scenario("test", keys).runs[0])


def compute_call_cycles(network, platform=ARRAY, **overrides):
    """The cycles of the network's product in one call on the accelerator, if it takes it."""
    run = run_network(network, platform, **overrides)
    nest = next(nest for nest in run.model.nest_graph.nests if nest.macs)
    workload, variant = describe_workload(nest), KernelVariant("accelerator")
    if variant not in list_kernel_variants(workload, run.settings.platform, "auto"):
        return None
    model = create_cost_model(workload, variant, run.settings.platform)
    assert model.compute_cycles(model.count_call([np.zeros(1, int)] * len(nest.dims))) < 1000
    return model.compute_cycles(model.count_call([dim.size for dim in nest.dims]))


@pytest.mark.parametrize(
    ("network", "overrides", "expected_cycles"),
    [
        (make_conv(128, 16, 128, 1), {}, 256 * 2 * 2),
        (make_conv(65, 16, 65, 1), {}, 256 * 2 * 2),  # rows and columns are padded
        (make_conv(16, 16, 64, 3), {}, 256 * 3),  # 144 summed values take 3 steps
        (make_conv(128, 2, 128, 1), {}, 64 * 2 * 2),  # bound by loading the weights
        (make_conv(64, 16, 64, 1, groups=4), {}, 256 * 4),
        (make_conv(128, 16, 128, 1), {"dtype": "int16"}, 256 * 4 * 2),
        (make_conv(128, 16, 128, 1), {"platform.accelerator.efficiency": 0.5}, 2 * 256 * 2 * 2),
        (make_conv(128, 16, 48, 1), {"platform.accelerator.efficiency": 0.5}, 256 * 2 * 96 / 64),
        (make_conv(128, 16, 16, 1), {"platform.accelerator.efficiency": 0.5}, 256 * 2),
        (
            make_conv(128, 16, 128, 1),
            {"platform.accelerator.double_buffered": False},
            256 * 4 + 16 * 64 + 256 * 2,  # streaming, 16 loads and draining
        ),
        (
            make_conv(70, 16, 70, 3, groups=70),
            {"platform.accelerator.operators": ["depthwise"]},
            256 * 10,  # 7 channels of 9 taps fit in 64 rows
        ),
    ],
)
def test_a_call_takes_its_closed_form(network, overrides, expected_cycles):
    assert compute_call_cycles(network, **overrides) == pytest.approx(expected_cycles + FILL_CYCLES)


@pytest.mark.parametrize(
    ("network", "expected_cycles"),
    [
        (make_conv(32, 6, 32, 3), 4 * (2 * (45 + 32 * 7) + 22 + 32)),
        (make_conv(16, 7, 40, 3), 9 * ((45 + 32 * 7 + 22 + 32) + (45 + 8 * 7 + 22 + 8))),
        (make_conv(16, 8, 32, 3, stride=2), 4 * (45 + 32 * 7 + 22 + 32)),
        (make_conv(64, 6, 32, 1), 4 * (4 * (33 + 32) + 22 + 32)),
        (make_conv(32, 6, 32, 3, groups=32), 4 * 2 * (45 + 16 + 16 * 7 + 22 + 16)),
        (make_conv(16, 8, 16, 5), None),
        (make_conv(16, 8, 16, 3, dilation=2), 45 + 16 * 7 + 22 + 16),  # one of four subgrids
    ],
)
def test_ne16_follows_the_published_model(network, expected_cycles):
    keys = {"platform.accelerator": {"weight_bits": 7, "call_cycles": 0}}
    assert compute_call_cycles(network, "gap9", **keys) == pytest.approx(expected_cycles)


@pytest.mark.parametrize(("peak", "expected_cycles"), [(64, 256 * 4), (8, 256 * 128 / 8)])
def test_the_epilogue_overlaps_with_the_array(peak, expected_cycles):
    network = make_conv(128, 16, 128, 1)
    network["layers"].append("relu")
    cycles = compute_call_cycles(network, **{"platform.arithmetic": peak})
    assert cycles == pytest.approx(expected_cycles + FILL_CYCLES)


def test_idle_columns_have_no_epilogue():
    network = make_conv(70, 16, 70, 3, groups=70)
    network["layers"].append("relu")
    keys = {"platform.arithmetic": 2, "platform.accelerator.operators": ["depthwise"]}
    assert compute_call_cycles(network, **keys) == pytest.approx(256 * 70 / 2 + FILL_CYCLES)


def test_each_layer_runs_on_the_faster_unit():
    assert run_network(make_conv(128, 16, 128, 1)).cycles == 256 * 4 + FILL_CYCLES
    assert run_network(make_conv(2, 2, 2, 1)).cycles == 16


def test_a_type_that_the_array_lacks_runs_on_the_core_with_a_note():
    run = run_network(make_conv(16, 4, 16, 1), dtype="float32")
    assert run.cycles == 16 * 16 * 16
    assert any("platform.accelerator has no effect" in note for note in run.notes)


def test_the_array_does_not_speed_up_pooling():
    network = {"input": [1, 64, 32, 32], "layers": [{"op": "maxpool", "kernel": 2}]}
    larger = {"platform.accelerator": {"rows": 256, "columns": 256}}
    assert run_network(network, "tda4vm", **larger).cycles == run_network(network, "tda4vm").cycles


def test_zeros_do_not_speed_up_the_array():
    network = make_conv(128, 16, 128, 1)
    sparse = run_network(network, **{"compression.sparsity": 0.9})
    assert sparse.cycles == run_network(network).cycles


@pytest.mark.parametrize("preset", ["tda4vm", "am69a", "gap9"])
def test_outputs_are_checked_and_the_bound_holds(preset):
    (run,) = dspsim.run("resnet8", {"platform": preset}).to_dict()["runs"]
    assert (run["dtype"], run["check"]["ok"]) == ("int8", True)
    assert run["lower_bound_cycles"] <= run["cycles"]
    vector_only = {"platform": preset, "platform.accelerator": "none"}
    assert run["cycles"] < dspsim.run("resnet8", vector_only, timing_only=True).runs[0].cycles
