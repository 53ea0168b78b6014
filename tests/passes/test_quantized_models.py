"""Models that come quantized, in QDQ form and in operator form."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import dspsim
from dspsim.analysis.reference.model import ReferenceModel
from tests.support.model_builder import ModelBuilder, list_fused_nodes, load_graph, lower_model_file
from tests.support.onnx_quantizer import quantize_with_onnxruntime

S8, U8, S16 = QuantType.QInt8, QuantType.QUInt8, QuantType.QInt16


def build_network(builder):
    y = builder.Relu(builder.add_conv(builder.x, 4, 8))
    y = builder.Add(
        y,
        builder.LeakyRelu(
            builder.Conv(y, builder.draw_normal(8, 1, 3, 3), group=8, pads=[1] * 4), alpha=0.1
        ),
    )
    y = builder.Pad(builder.Mul(y, builder.Sigmoid(y)), np.array([0, 0, 1, 1] * 2))
    pooled = [
        pool(y, kernel_shape=[2, 2], strides=[2, 2])
        for pool in (builder.MaxPool, builder.AveragePool)
    ]
    y = builder.Resize(builder.Concat(*pooled, axis=1), "", np.float32([1, 1, 2, 2]))
    y = builder.Reshape(
        builder.GlobalAveragePool(builder.Mul(y, builder.draw_normal(16, 1, 1))), np.array([1, 16])
    )
    y = builder.Add(builder.MatMul(y, builder.draw_normal(16, 12)), builder.draw_normal(12))
    return builder.Softmax(
        builder.Gemm(y, builder.draw_normal(5, 12), builder.draw_normal(5), transB=1)
    )


@pytest.fixture
def builder(tmp_path):
    builder = ModelBuilder(tmp_path, opset=13)
    builder.save_model(build_network(builder))
    return builder


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("activation_type", "weights"), [(U8, S8), (U8, U8), (S8, S8)])
def test_each_layer_is_within_a_step_of_onnxruntime(
    builder, form, per_channel, activation_type, weights
):
    path = quantize_with_onnxruntime(
        builder, form, activation_type, weights, per_channel=per_channel
    )
    result = dspsim.run(path, inputs=builder.inputs)
    (run,) = result.runs
    assert run.check.ok, run.check.problem
    assert run.check.tensors_checked >= 15 and run.check.max_abs_error < 0.02
    assert {layer.precision for layer in run.model.nest_graph.nests} == {"int8"}
    timed = dspsim.run(path, timing_only=True)
    assert timed.to_dict()["runs"][0]["cycles"] == result.to_dict()["runs"][0]["cycles"]


@pytest.mark.parametrize("weights", [S8, S16])
def test_int16_activations(builder, weights):
    path = quantize_with_onnxruntime(builder, QuantFormat.QDQ, S16, weights, per_channel=True)
    (run,) = dspsim.run(path, inputs=builder.inputs).runs
    assert run.check.ok and run.model.precision == "int16" and not run.model.converted


def test_a_relu_between_equal_scales_is_fused(builder):
    path = quantize_with_onnxruntime(
        builder, QuantFormat.QDQ, S8, extra_options={"ActivationSymmetric": True}
    )
    (run,) = dspsim.run(path, inputs=builder.inputs).runs
    assert run.check.ok and list_fused_nodes(run.model)[0] == "Conv+Relu"


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_another_precision_keeps_the_relu_that_saturation_replaced(builder, form, dtype):
    path = quantize_with_onnxruntime(builder, form)
    assert "Relu" not in {node.op_type for node in onnx.load(path).graph.node}
    (run,) = dspsim.run(path, {"dtype": dtype}, builder.inputs).runs
    assert run.check.ok and run.check.max_abs_error < 0.01
    assert {layer.precision for layer in run.model.nest_graph.nests} == {dtype}


@pytest.mark.parametrize(("platform", "note"), [("c6678", "leaves"), ("gap8-dory", "again")])
def test_a_model_that_is_partly_float(builder, platform, note):
    path = quantize_with_onnxruntime(builder, QuantFormat.QDQ, op_types_to_quantize=["Conv"])
    (run,) = dspsim.run(path, {"platform": platform}, builder.inputs).runs
    assert run.check.ok and run.check.max_abs_error < 0.02
    assert note in run.model.notes[-1]


def build_qlinear_conv(directory):
    """(x - 1) * 0.5 times (w - 2) * 0.25, plus 4 units of the sums, at a scale of 0.5 from 10."""
    builder = ModelBuilder(directory, (1, 2, 1, 3), dtype=np.uint8)
    weights = np.uint8([3, 5, 0, 2]).reshape(2, 2, 1, 1)
    one, two, ten = np.uint8([1, 2, 10])
    y = builder.QLinearConv("x", 0.5, one, weights, 0.25, two, 0.5, ten, np.int32([4, 4]), name="y")
    return builder.save_model(y), {"x": np.uint8([1, 5, 255, 5, 9, 255]).reshape(1, 2, 1, 3)}


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_integer_inputs_and_outputs_stay_integers(tmp_path, dtype):
    path, inputs = build_qlinear_conv(tmp_path)
    result = dspsim.run(path, {"dtype": dtype}, inputs)
    assert result.runs[0].check.ok and result.outputs["y"].dtype == np.uint8
    # The sums are 16, 32, 1020 and 4, -4, -504; a step is 4 of their units.
    assert result.outputs["y"].ravel().tolist() == [14, 18, 255, 11, 9, 0]


def test_weights_alone_are_dequantized(tmp_path):
    builder = ModelBuilder(tmp_path)
    stored = builder.random.integers(-127, 128, (4, 4, 3, 3), np.int8)
    weights = builder.DequantizeLinear(stored, np.float32([0.01, 0.02, 0.03, 0.04]), axis=0)
    (run,) = dspsim.run(
        builder.save_model(builder.add_batch_norm(builder.Conv("x", weights))),
        inputs=builder.inputs,
    ).runs
    assert (
        run.check.ok
        and run.model.precision == "float32"
        and list_fused_nodes(run.model) == ["Conv"]
    )


def test_qat_export_with_float_weights_and_batch_norm(tmp_path):
    builder = ModelBuilder(tmp_path)

    def add_qdq(x, scale):
        return builder.DequantizeLinear(
            builder.QuantizeLinear(x, scale, np.int8(0)), scale, np.int8(0)
        )

    y = builder.Conv(
        add_qdq("x", 0.03), add_qdq(builder.draw_normal(4, 4, 3, 3), 0.01), builder.draw_normal(4)
    )
    (run,) = dspsim.run(
        builder.save_model(add_qdq(builder.Relu(builder.add_batch_norm(y)), 0.05)),
        inputs=builder.inputs,
    ).runs
    assert run.check.ok and list_fused_nodes(run.model)[0] == "Conv+BatchNormalization+Relu"
    assert [layer.precision for layer in run.model.nest_graph.nests] == ["int8"]


def test_per_channel_activation_scales_keep_qdq_nodes(tmp_path):
    builder = ModelBuilder(tmp_path)
    scales, zero_points = np.float32([0.01, 0.02, 0.05, 0.1]), np.int8([0, 3, -7, 20])
    y = builder.DequantizeLinear(
        builder.QuantizeLinear(builder.add_conv("x"), scales, zero_points), scales, zero_points
    )
    (run,) = dspsim.run(builder.save_model(builder.add_conv(y)), inputs=builder.inputs).runs
    assert run.check.ok and run.check.tensors_checked == 1
    assert list_fused_nodes(run.model) == ["Conv", "QuantizeLinear", "DequantizeLinear", "Conv"]


@pytest.mark.parametrize("scale", [0.0, -1.0, float("nan")])
def test_a_scale_must_be_positive(tmp_path, scale):
    builder = ModelBuilder(tmp_path)
    with pytest.raises(dspsim.InputError, match="not a positive number"):
        lower_model_file(builder.save_model(builder.QuantizeLinear("x", scale)))


def test_the_reference_does_not_saturate_pairs_of_products(tmp_path):
    """On AVX2 hosts, onnxruntime's default kernels would clip 2 * 255 * 127 to 16 bits."""
    builder = ModelBuilder(tmp_path, (4, 64), dtype=np.uint8)
    zero, weights = np.uint8(0), np.full((64, 16), 127, np.int8)
    path = builder.save_model(
        builder.QLinearMatMul("x", 1.0, zero, weights, 1.0, np.int8(0), 255.0 * 127, zero)
    )
    reference = ReferenceModel(load_graph(path)[0], {"x": np.full((4, 64), 255, np.uint8)})
    assert [output.max() for output in reference.outputs.values()] == [64]


def test_weights_that_are_transposed_after_their_scale_stay_integers(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 3, 8), dtype=np.int8)
    stored = builder.random.integers(-127, 128, (2, 8), np.int8)
    weights = builder.Transpose(
        builder.DequantizeLinear(stored, np.float32([1, 2]), axis=0), perm=[1, 0]
    )
    path = builder.save_model(builder.MatMul(builder.DequantizeLinear("x", 1.0), weights, name="y"))
    result = dspsim.run(path, inputs=builder.inputs)
    assert list_fused_nodes(result.runs[0].model) == ["MatMul"]
    assert np.array_equal(result.outputs["y"], builder.inputs["x"].astype(int) @ stored.T * [1, 2])
