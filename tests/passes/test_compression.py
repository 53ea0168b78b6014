"""Pruning, and networks that run from their coded weights, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dspsim
from dspsim.codec.prune import apply_codebook, mask_smallest
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.programs import find_races, make_random_network, make_random_platform

EXECUTE = ["expand", "skip_zeros", "auto"]


def save_thresholded_model(path, threshold):
    """A copy of the model, pruned without dspsim."""
    model = onnx.load(path)
    products = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    names = {node.input[1] for node in model.graph.node if node.op_type in products}
    for tensor in model.graph.initializer:
        if tensor.name in names:
            w = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(w * (abs(w) >= threshold), tensor.name))
    onnx.save(model, copy := path.with_name("thresholded.onnx"))
    return copy


def run_to_dict(source, overrides, **options):
    return dspsim.run(source, overrides, **options).to_dict()["runs"][0]


@pytest.fixture
def builder(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 16, 12, 12))
    y = builder.Relu(builder.add_batch_norm(builder.add_conv(builder.x, 16, 48, name="wide"), 48))
    y = builder.Conv(
        y, builder.draw_normal(48, 1, 3, 3), group=48, strides=[2, 2], name="depthwise"
    )
    y = builder.ConvTranspose(
        y, builder.draw_normal(48, 5, 3, 3), strides=[2, 2], group=2, name="up"
    )
    y = builder.MatMul(builder.Flatten(y), builder.draw_normal(1210, 20), name="matmul")
    builder.save_model(
        builder.Gemm(y, builder.draw_normal(9, 20), builder.draw_normal(9), transB=1, name="gemm")
    )
    return builder


def test_mask_selects_smallest_and_distributes_ties():
    assert mask_smallest(np.float32([3, 1, np.nan, 2]), 0.5).tolist() == [False, True, False, True]
    assert mask_smallest(np.ones(8), 0.25).nonzero()[0].tolist() == [0, 4]
    assert mask_smallest(np.arange(3.0), 1).all() and not mask_smallest(np.arange(3.0), 0).any()


def test_a_codebook_holds_the_means_of_its_clusters_and_keeps_zeros():
    weights = np.float32([0, -19, -23, -9, -11, 0, 8, 14, 20, 21])
    assert apply_codebook(weights, 2).tolist() == [0, -21, -21, -10, -10, 0, 11, 11, 20.5, 20.5]
    assert apply_codebook(weights, 3).tolist() == weights.tolist()


def test_only_weights_below_the_threshold_become_zero(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 4))
    path = builder.save_model(
        builder.MatMul(builder.x, np.float32([[0.02], [-0.02], [0.0199], [-1]]))
    )
    result = dspsim.run(path, {"compression.threshold": 0.02}, {"x": np.float32([[1, 2, 4, 8]])})
    np.testing.assert_allclose(*result.outputs.values(), [[-8.02]])


@pytest.mark.parametrize("seed", range(12))
def test_any_network_on_any_chip_equals_onnxruntime_on_the_pruned_weights(tmp_path, seed):
    rng = np.random.default_rng(seed)
    path, inputs = make_random_network(rng, tmp_path / "model.onnx")
    platform_overrides = make_random_platform(rng) | {
        "platform.local.size": "32 KiB",
        "platform.shared.size": "48 KiB",
    }
    threshold, coding = rng.choice([0.1, 1.3]), rng.choice(["huffman", "huffman", "none"])
    compression = {"threshold": threshold, "execute": EXECUTE[seed % 3], "coding": coding}
    result = dspsim.run(path, platform_overrides | {"compression": compression}, inputs)
    assert_close(result.outputs, run_onnxruntime(save_thresholded_model(path, threshold), inputs))
    assert result.ok and not list(find_races(result.runs[0].program))


@pytest.mark.parametrize("execute", EXECUTE[:2])
def test_every_contraction_is_pruned_before_batch_norm_is_folded(builder, execute):
    overrides = {"compression": {"threshold": 0.3, "execute": execute}}
    result = dspsim.run(builder.path, overrides, builder.inputs)
    pruned = run_onnxruntime(save_thresholded_model(builder.path, 0.3), builder.inputs)
    assert_close(result.outputs, pruned)
    run, (name,) = result.to_dict()["runs"][0], pruned
    coded = [layer["name"] for layer in run["layers"] if layer["compression"]]
    assert coded == ["wide", "depthwise", "up", "matmul", "gemm"]
    dense = run_onnxruntime(builder.path, builder.inputs)[name]
    distance = abs(pruned[name] - dense).max()
    assert run["against_dense"]["max_abs_difference"] == pytest.approx(distance, rel=1e-3)
    change = run["layers"][-1]["compression"]["output_change"]
    assert change == pytest.approx(
        np.linalg.norm(pruned[name] - dense) / np.linalg.norm(dense), 1e-3
    )
    assert run_to_dict(builder.path, overrides, timing_only=True)["cycles"] == run["cycles"]


@pytest.mark.parametrize(
    ("platform", "dtype"), [("c6678", "int8"), ("c6678", "int16"), ("gap8-dory", "int8")]
)
def test_integers_give_the_same_bits_however_the_zeros_are_stored(builder, platform, dtype):
    base = {"platform": platform, "dtype": dtype, "compression.sparsity": 0.8}
    variants = [{"compression.coding": "dense"}, *({"compression.execute": e} for e in EXECUTE)]
    dense, *coded = (
        dspsim.run(builder.path, base | variant, builder.inputs) for variant in variants
    )
    assert dense.ok and dense.to_dict()["runs"][0]["compression"] is None
    for result in coded:
        np.testing.assert_equal(dict(result.outputs), dict(dense.outputs))


@pytest.mark.parametrize("execute", EXECUTE[:2])
@pytest.mark.parametrize("zero_points", [128, [3, 250, 128, 0, 255, 77, 9, 100, 31]])
def test_a_quantized_models_zero_is_its_zero_point(tmp_path, execute, zero_points):
    def save_model(directory, stored):
        directory.mkdir()
        builder, half = ModelBuilder(directory, dtype=np.uint8), np.uint8(128)
        w = builder.DequantizeLinear(stored, scales, zero_points, axis=0)
        y = builder.Conv(builder.DequantizeLinear(builder.x, 0.01, half), w)
        return builder.save_model(
            builder.DequantizeLinear(builder.QuantizeLinear(y, 0.2, half), 0.2, half)
        ), builder.inputs

    zero_points = np.uint8(zero_points)
    scales = np.linspace(0.01, 0.02, zero_points.size, dtype="f").reshape(zero_points.shape)
    stored = np.random.default_rng(0).integers(0, 256, (9, 4, 3, 3), np.uint8)
    zero = zero_points.reshape(-1, 1, 1, 1)
    is_retained = abs((stored - zero.astype(int)) * scales.reshape(zero.shape)) >= 1.005
    path, inputs = save_model(tmp_path / "dense", stored)
    result = dspsim.run(path, {"compression": {"threshold": 1.005, "execute": execute}}, inputs)
    run = result.to_dict()["runs"][0]
    assert (
        result.ok and run["dtype"] == "int8" and run["compression"]["nonzeros"] == is_retained.sum()
    )
    (expected,) = run_onnxruntime(
        *save_model(tmp_path / "pruned", np.where(is_retained, stored, zero))
    ).values()
    np.testing.assert_allclose(*result.outputs.values(), expected, atol=0.201)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_codebook_survives_batch_norm_and_quantization(builder, dtype):
    overrides = {"dtype": dtype, "compression": {"sparsity": 0.5, "codebook_bits": 3}}
    run = run_to_dict(builder.path, overrides)
    wide = run["layers"][0]["compression"]
    # Three bits for a value, two for a position, and a little for tables and offsets.
    assert run["check"]["ok"] and 8 * wide["bytes"]["huffman"] < 5.3 * wide["nonzeros"]


def test_layers_can_have_their_own_settings(builder):
    compression = {"sparsity": 0.75, "execute": "expand", "layers": {"gemm": {"sparsity": 0.1}}}
    layers = run_to_dict(builder.path, {"compression": compression}, timing_only=True)["layers"]
    is_retained = {x["name"]: x["compression"]["nonzeros"] for x in layers if x["compression"]}
    assert (is_retained["wide"], is_retained["gemm"]) == (48 * 16 * 9 // 4, 162)
    with pytest.raises(dspsim.InputError, match="did you mean 'gemm'"):
        run_to_dict(builder.path, {"compression.layers.gem.sparsity": 0.5}, timing_only=True)


def test_the_coded_bytes_are_what_ddr_delivers_and_decoding_costs_cycles(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 1024))
    path = builder.save_model(
        builder.Gemm(builder.x, builder.draw_normal(256, 1024), transB=1, name="fc")
    )
    overrides = {"platform.cores": 1, "compression.sparsity": 0.9}
    overrides["mapping.layers.fc.tile.inputs"] = 1024  # so that the input is read once
    run = run_to_dict(path, overrides, timing_only=True)
    assert run["weight_bytes"] == run["compression"]["bytes"]["huffman"] < 256 * 1024 * 4 / 10
    assert run["ddr_read_bytes"] == run["weight_bytes"] + 1024 * 4
    slower = run_to_dict(path, overrides | {"platform.decode.symbol_cycles": 100}, timing_only=True)
    assert slower["cycles"] > 100 * 5 * run["compression"]["nonzeros"] > run["cycles"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_missing_weights_get_estimates_that_are_marked(builder, dtype):
    overrides = {"dtype": dtype, "compression.sparsity": 0.8}
    real = run_to_dict(builder.path, overrides, timing_only=True)["compression"]
    onnx.save(onnx.load(builder.path), builder.path, save_as_external_data=True, location="gone")
    builder.path.with_name("gone").unlink()
    estimate = run_to_dict(builder.path, overrides, timing_only=True)["compression"]
    assert estimate["estimated"] and not real["estimated"]
    assert estimate["bytes"] == pytest.approx(real["bytes"], rel=0.05)
    with pytest.raises(dspsim.InputError, match="'gone' is missing"):
        run_to_dict(builder.path, overrides, check=False)
    with pytest.raises(dspsim.InputError, match=r"set compression\.sparsity"):
        run_to_dict(builder.path, {"compression.threshold": 0.1}, timing_only=True)


def test_a_topology_with_n_of_m_is_stored_coded(tmp_path):
    path = tmp_path / "layers.csv"
    path.write_text("Layer,M,N,K,Sparsity\nfc,4,32,64,1:4\n")
    run = run_to_dict(path, {})
    assert run["check"]["ok"] and run["compression"]["nonzeros"] == 32 * 64 // 4


def test_resnet18_at_ninety_percent_is_six_and_a_half_times_smaller():
    run = run_to_dict("sparse", {"compare": None}, timing_only=True)
    assert run["compression"]["weights"] == 11_678_912
    assert 11_678_912 / run["weight_bytes"] > 6.5


def list_coded_layers(run):
    return [layer["name"] for layer in run["layers"] if layer["compression"]]


def test_a_layer_can_stay_uncoded_without_changing_the_outputs(builder):
    overrides = {"compression.sparsity": 0.8, "compression.execute": "expand"}
    coded = dspsim.run(builder.path, overrides, builder.inputs)
    overrides["compression.layers.wide.coding"] = "dense"
    mixed = dspsim.run(builder.path, overrides, builder.inputs)
    assert list_coded_layers(mixed.to_dict()["runs"][0]) == ["depthwise", "up", "matmul", "gemm"]
    assert_close(mixed.outputs, coded.outputs)


def test_a_layer_that_coding_makes_larger_and_slower_stays_dense(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 64), dtype=np.uint8)
    zero, y = np.uint8(7), "x"
    for name, density in (("noise", 1), ("sparse", 0.1)):
        weights = builder.random.integers(0, 256, (64, 64), np.uint8)
        weights[builder.random.random((64, 64)) > density] = zero
        y = builder.QLinearMatMul(y, 0.1, zero, weights, 0.01, zero, 9.0, zero, name=name)
    path = builder.save_model(y)
    for execute, expected in (("expand", ["noise", "sparse"]), ("auto", ["sparse"])):
        run = run_to_dict(path, {"compression.execute": execute}, inputs=builder.inputs)
        assert run["check"]["ok"] and list_coded_layers(run) == expected
    assert run["notes"][-1].endswith("larger and slower: noise.")
