"""Fusion groups, dependencies between cores, and splits of the reduction."""

from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import dspsim
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import save_model
from tests.support.programs import make_random_chain, make_random_platform

FSRCNN = Path(__file__).parents[3] / "shared" / "models" / "stream_fsrcnn.onnx"
CONV = {"op": "conv", "channels": 4, "kernel": 3, "pad": 1}
PAIR = {"input": [1, 4, 32, 32], "layers": [CONV, CONV]}


def simulate_timing(overrides, source="any"):
    return dspsim.run(source, overrides, timing_only=True).to_dict()["runs"][0]


def count_ddr_bytes(run):
    return run["ddr_read_bytes"] + run["ddr_write_bytes"]


def make_depthwise(channels):
    return {"op": "conv", "channels": channels, "groups": channels, "kernel": 3, "pad": 1}


def test_a_fused_pair_keeps_its_intermediate_out_of_ddr():
    overrides = {"network": PAIR, "platform": "ideal", "mapping.keep_maps": False}
    fused = simulate_timing(overrides)
    unfused = simulate_timing(overrides | {"mapping.fusion": "none"})
    map_bytes, weight_bytes = 4 * 32 * 32 * 4, 2 * (4 * 4 * 9 + 4) * 4
    assert fused["cycles"] == unfused["cycles"] == 2 * 32 * 32 * 4 * 4 * 9
    assert count_ddr_bytes(unfused) == 4 * map_bytes + weight_bytes
    assert count_ddr_bytes(fused) == 2 * map_bytes + weight_bytes
    assert fused["saved_ddr_bytes"] == 2 * map_bytes
    assert [layer["fusion_group"] for layer in fused["layers"]] == [1, 1]


def test_halos_between_regions_are_recomputed_and_charged():
    overrides = {"network": PAIR, "platform": "ideal", "platform.cores": 2}
    run = simulate_timing(overrides | {"mapping.fusion": [["conv1", "conv2"]]})
    # Each core computes one row of the other's half.
    assert run["recomputed_macs"] == 2 * 32 * 4 * 4 * 9 == run["executed_macs"] - run["macs"]
    assert run["cycles"] == (17 + 16) * 32 * 4 * 4 * 9


def test_line_buffers_keep_halos_in_a_small_memory():
    network = {"input": [1, 4, 64, 16], "layers": [CONV] * 4}
    overrides = {"network": network, "platform": "ideal", "platform.local.size": "8 KiB"}
    overrides["mapping.fusion"] = [["conv1", "conv2", "conv3", "conv4"]]
    result = dspsim.run("any", overrides)
    (group,) = result.runs[0].mapping.groups
    assert result.ok and group.loops.retained_dim is not None
    assert result.to_dict()["runs"][0]["recomputed_macs"] == 0


@pytest.mark.parametrize(
    "overrides",
    [
        {"dtype": "int8"},
        {"compression": {"sparsity": 0.8, "execute": "skip_zeros"}, "mapping.weights": "staged"},
        {"compression": {"sparsity": 0.8, "execute": "expand"}, "mapping.partition": "region"},
        {"platform": "gap8-dory"},
        {"platform.local.size": "32 KiB", "platform.cores": 3},
    ],
    ids=str,
)
def test_a_pinned_group_of_spliced_convolutions_agrees(overrides):
    layers = [CONV | {"channels": 16}, {"op": "maxpool", "kernel": 2}, CONV | {"channels": 16}]
    pinned = {"mapping.fusion": [["conv1", "maxpool1"]]}
    network = {"input": [1, 8, 4, 10, 10], "layers": layers}
    result = dspsim.run("any", {"network": network, **pinned, **overrides})
    assert result.ok and result.runs[0].layers[0].fusion_group == 1


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["conv1", "cnv2"]], "did you mean 'conv2'"),
        ([["conv1", "conv3"]], "'conv2' runs between"),
        ([["conv1", "conv2"], ["conv2", "conv3"]], "shares a layer"),
        ([["conv3", "dense1.flatten", "dense1"]], "cannot be fused"),
    ],
)
def test_an_invalid_group_is_rejected(groups, message):
    network = {"input": [1, 4, 8, 8], "layers": [CONV] * 3 + [{"op": "dense", "channels": 4}]}
    with pytest.raises(dspsim.InputError, match=message):
        simulate_timing({"network": network, "mapping.fusion": groups})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mapping.layers.conv1.tile.rows": 2}, r"mapping\.layers\.conv1 cannot apply"),
        ({"mapping.layout": "planes"}, r"set mapping\.layout to channels_last"),
        ({"platform.local.size": "8 KiB"}, r"needs \d+ bytes of local memory"),
        (
            {"mapping.weights": "staged", "platform.shared.size": "128 KiB"},
            r"bytes of weights .* raise platform\.shared\.size",
        ),
    ],
)
def test_a_group_that_conflicts_with_a_setting_names_it(overrides, message):
    network = {"input": [1, 64, 16, 16], "layers": [CONV | {"channels": 64}] * 2}
    with pytest.raises(dspsim.InputError, match=message):
        simulate_timing({"network": network, "mapping.fusion": [["conv1", "conv2"]], **overrides})


def test_groups_of_interleaved_branches_may_name_epilogue_nodes(tmp_path):
    model = ModelBuilder(tmp_path)
    a, b = model.add_conv("x", name="a1"), model.add_conv("x", name="b1")
    a = model.Relu(a, name="relu")
    path = model.save_model(model.add_conv(a, name="a2"), model.add_conv(b, name="b2"))
    result = dspsim.run(path, {"mapping.fusion": [["a1", "relu", "a2"], ["b1", "b2"]]})
    groups = {layer.name: layer.fusion_group for layer in result.runs[0].layers}
    assert result.ok and groups["a1"] == groups["a2"] != groups["b1"] == groups["b2"]


@pytest.mark.parametrize("seed", range(12))
def test_automatic_fusion_is_no_slower(seed, tmp_path):
    rng = np.random.default_rng(seed)
    path, _ = make_random_chain(rng, tmp_path / "model.onnx")
    overrides = make_random_platform(rng) | {"platform.local.size": "32 KiB"}
    unfused = simulate_timing(overrides | {"mapping.fusion": "none"}, path)
    assert simulate_timing(overrides, path)["cycles"] <= 1.01 * unfused["cycles"]


@pytest.mark.skipif(not FSRCNN.exists(), reason="needs ../shared/models")
def test_super_resolution_moves_little_more_than_its_input_and_output():
    run = simulate_timing({"platform.arithmetic.int8": 256}, FSRCNN)
    assert count_ddr_bytes(run) <= 2 * (540 * 960 * (1 + 16) + run["weight_bytes"])
    assert run["cycles"] <= 1.3 * run["lower_bound_cycles"]


def test_mobilenet_at_1080p_keeps_its_expansions_on_chip():
    overrides = {"dtype": "int8", "input_shape": [1, 3, 1080, 1920], "platform.cores": 32}
    assert count_ddr_bytes(simulate_timing(overrides, "mobilenet_v2")) <= 120e6


def test_a_narrow_dense_layer_splits_its_reduction():
    network = {"input": [1, 16384], "layers": [{"op": "dense", "channels": 8}]}
    result = dspsim.run("any", {"network": network})
    run = result.to_dict()["runs"][0]
    assert result.ok and run["layers"][0]["split"] == "reduction"
    assert run["cycles"] <= 1.4 * run["lower_bound_cycles"]
    unsplit = simulate_timing({"network": network, "mapping.split_reductions": False})
    assert unsplit["layers"][0]["cores"] == 1


@pytest.mark.parametrize(
    ("shape", "layers", "overrides", "key", "values"),
    [
        (
            [1, 128, 56, 56],
            [make_depthwise(128)] * 3 + [{"op": "dense", "channels": 10}],
            {"platform": "gap8-dory"},
            "platform.local.size",
            ("32 KiB", "64 KiB"),
        ),
        (
            [1, 64, 56, 56],
            [
                make_depthwise(64),
                {"op": "maxpool", "kernel": 3, "stride": 1},
                {"op": "conv", "channels": 16, "kernel": 1, "stride": 2},
            ],
            {"platform": "am572x", "platform.shared.mode": "cache"},
            "platform.local.size",
            ("64 KiB", "128 KiB"),
        ),
        (
            [1, 128, 14, 14],
            [make_depthwise(128)] * 3,
            {"platform": "am572x"},
            "platform.cores",
            (5, 16),
        ),
    ],
)
def test_a_larger_chip_is_no_slower(shape, layers, overrides, key, values):
    overrides = overrides | {"network": {"input": shape, "layers": layers}}
    smaller, larger = (simulate_timing(overrides | {key: value})["cycles"] for value in values)
    assert larger <= 1.02 * smaller


@pytest.fixture
def branches(tmp_path):
    """Two independent 1x1 convolutions of one pixel and 64 MACs, each on one core."""
    inputs, weights = {"x": np.ones((1, 64, 1, 1), "f")}, {"w": np.ones((1, 64, 1, 1), "f")}
    nodes = [make_node("Conv", ["x", "w"], [name], name) for name in "yz"]
    return save_model(tmp_path / "m.onnx", nodes, inputs, weights, ("y", "z"))


def test_independent_branches_run_concurrently(branches):
    overrides = {"platform": "ideal", "platform.cores": 2, "mapping.split_reductions": False}
    assert simulate_timing(overrides, branches)["cycles"] == 64
    assert (
        simulate_timing(overrides | {"mapping.synchronization": "barrier"}, branches)["cycles"]
        == 128
    )


@pytest.mark.parametrize(("kernel", "wait_count"), [(1, 0), (3, 1)])
def test_a_core_waits_only_for_the_cores_that_produce_its_inputs(kernel, wait_count):
    layer = {"op": "conv", "channels": 4, "kernel": kernel, "pad": "same"}
    constraint = {"split": {"rows": 4}}
    overrides = {"network": {"input": [1, 4, 16, 16], "layers": [layer] * 2}, "platform": "ideal"}
    overrides |= {"platform.cores": 4, "mapping.layers": {"conv1": constraint, "conv2": constraint}}
    overrides |= {"platform.wait_cycles": 50, "platform.barrier_cycles": 1000}
    compute_cycles = 2 * 4 * 16 * 4 * 4 * kernel**2
    assert simulate_timing(overrides)["cycles"] == compute_cycles + 50 * wait_count + 1000
    barrier = simulate_timing(overrides | {"mapping.synchronization": "barrier"})
    assert barrier["cycles"] == compute_cycles + 2 * 1000


@pytest.mark.parametrize(
    ("network", "overrides"),
    [
        # The classifier's weights are prefetched behind those of every fusion group.
        ("mobilenet_v3_small_lite", {"dtype": "int8", "input_shape": [1, 3, 128, 128]}),
        # The cache holds every feature map, so fusion saves no DDR time.
        ("ds_cnn", {"platform.cores": 4, "platform.shared.mode": "cache"}),
    ],
)
def test_fusion_does_not_slow_a_deep_network(network, overrides):
    chip = {"local.size": "128 KiB", "shared.size": "1 MiB", "ddr.bandwidth": "4 GB/s"}
    fused, unfused = (
        dspsim.run(
            network, {"platform": chip, "mapping.fusion": fusion} | overrides, timing_only=True
        )
        .runs[0]
        .cycles
        for fusion in ("auto", "none")
    )
    assert fused <= 1.01 * unfused
