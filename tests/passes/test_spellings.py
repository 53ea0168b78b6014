"""Pre-quantized models from PyTorch, Brevitas, NEMO and onnxruntime's quantizers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import dspsim
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import run_onnxruntime
from tests.support.onnx_quantizer import quantize_with_onnxruntime

NEMO_MODEL = Path(__file__).parents[3] / "shared/models/dory_dscnn.onnx"


def run_as_int8(path, inputs, overrides=None):
    (run,) = dspsim.run(path, overrides, inputs).runs
    assert run.check.ok, run.check.problem
    assert {nest.precision for nest in run.model.nest_graph.nests} == {"int8"}, run.notes
    return run


def build_qdq_network(directory, add_between):
    directory.mkdir()
    builder, zero = ModelBuilder(directory, (1, 8, 8, 8)), np.int8(0)

    def add_qdq(x, scale):
        return builder.DequantizeLinear(
            add_between(builder, builder.QuantizeLinear(x, scale, zero)), scale, zero
        )

    y = add_qdq("x", 0.02)
    for _ in range(3):
        weights = add_qdq(builder.draw_normal(8, 8, 3, 3), 0.01)
        y = add_qdq(builder.Conv(y, weights, builder.draw_normal(8), pads=[1] * 4), 0.1)
    return builder.save_model(y), builder.inputs


@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
@pytest.mark.parametrize("limits", [None, (-128, 127), (-127, 127), (-8, 7)])
def test_a_cast_or_a_clip_between_q_and_dq_is_free(tmp_path, platform, limits):
    def add_between(builder, x):
        return builder.Clip(x, *np.int8(limits)) if limits else builder.Cast(x, to=TensorProto.INT8)

    path, inputs = build_qdq_network(tmp_path / "spelled", add_between)
    run = run_as_int8(path, inputs, {"platform": platform})
    plain, _ = build_qdq_network(tmp_path / "plain", lambda builder, x: x)
    assert run.cycles == dspsim.run(plain, {"platform": platform}, timing_only=True).runs[0].cycles
    assert not run.model.converted and run.check.tensors_checked >= 3
    (expected,) = run_onnxruntime(path, inputs).values()
    (actual,) = run.outputs.values()
    assert (actual.min(), actual.max()) == (expected.min(), expected.max())
    assert np.abs(actual - expected).mean() < 0.02
    assert dspsim.run(path, {"platform": platform, "dtype": "int16"}, inputs).ok


PADS = np.array([0, 0, 1, 2] * 2)
OPERATORS = {
    "pad with zero": lambda builder, x: builder.Pad(x, PADS, 0.0),
    "pad with a constant": lambda builder, x: builder.Pad(x, PADS, 0.75),
    "reflection": lambda builder, x: builder.Pad(x, PADS, mode="reflect"),
    "linear resize": lambda builder, x: builder.Resize(
        x, "", np.float32([1, 1, 2, 2]), mode="linear"
    ),
    "cubic resize": lambda builder, x: builder.Resize(
        x, "", np.float32([1, 1, 2, 2]), mode="cubic"
    ),
    "clip": lambda builder, x: builder.Clip(builder.MaxPool(x, kernel_shape=[2, 2]), -1.0, 1.0),
    "relu": lambda builder, x: builder.Relu(builder.Transpose(x, perm=[0, 1, 3, 2])),
    "gather": lambda builder, x: builder.Gather(x, np.array([3, 0, 0, 1]), axis=1),
    "squeeze": lambda builder, x: builder.Unsqueeze(
        builder.Squeeze(x, np.array([0])), np.array([0])
    ),
    "silu": lambda builder, x: builder.Mul(x, builder.Sigmoid(x)),
}


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("operator", OPERATORS)
def test_static_quantization_runs_as_int8(tmp_path, operator, form):
    builder = ModelBuilder(tmp_path, opset=17)
    builder.save_model(builder.add_conv(OPERATORS[operator](builder, builder.add_conv(builder.x))))
    run = run_as_int8(quantize_with_onnxruntime(builder, form), builder.inputs)
    assert not run.model.converted and run.check.max_abs_error < 0.03 * run.check.max_reference
    if operator == "silu":
        assert [nest.op for nest in run.model.nest_graph.nests] == ["Conv", "Sigmoid", "Conv"]


def test_a_long_quantized_sum_does_not_wrap(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 70_000), dtype=np.uint8)
    builder.inputs["x"][:] = 255
    zero, weights = np.uint8(0), np.full((70_000, 1), 127, np.int8)
    y = builder.QLinearMatMul("x", 1 / 255, zero, weights, 1 / 127, np.int8(0), 1000.0, zero)
    assert run_as_int8(builder.save_model(y), builder.inputs).outputs[y].tolist() == [[70]]


@pytest.mark.parametrize("weight_type", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization_runs_its_contractions_as_int8(tmp_path, weight_type, per_channel):
    builder = ModelBuilder(tmp_path, opset=13)
    y = builder.Conv(
        builder.add_conv(builder.x), builder.draw_normal(6, 2, 2, 2), auto_pad="SAME_LOWER", group=2
    )
    y = builder.Gemm(
        builder.Flatten(builder.Relu(y)), builder.draw_normal(384, 20), builder.draw_normal(20)
    )
    path = builder.save_model(
        builder.MatMul(builder.Tanh(y), builder.draw_normal(20, 5))
    ).with_name("dynamic.onnx")
    quantization.quantize_dynamic(
        builder.path, path, per_channel=per_channel, weight_type=weight_type
    )
    assert "DynamicQuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    (expected,) = run_onnxruntime(builder.path, builder.inputs).values()
    for overrides in ({}, {"platform": "gap8-dory"}, {"compression.sparsity": 0.02}):
        (run,) = dspsim.run(path, overrides, builder.inputs).runs
        assert run.check.ok, run.check.problem
        assert [n.precision for n in run.model.nest_graph.nests if n.macs] == ["int8"] * 4
        np.testing.assert_allclose(*run.outputs.values(), expected, atol=0.2 * abs(expected).max())


def test_conv_integer_gives_exact_sums(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 1, 3, 3), dtype=np.uint8)
    y = builder.ConvInteger("x", np.ones((1, 1, 2, 2), np.uint8), np.uint8(1))
    run = dspsim.run(
        builder.save_model(y), inputs={"x": np.arange(2, 11, dtype=np.uint8).reshape(1, 1, 3, 3)}
    )
    assert run.ok and run.outputs[y].ravel().tolist() == [12, 16, 24, 28]


@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
def test_integer_arithmetic_in_floats_is_exact(tmp_path, platform):
    builder = ModelBuilder(tmp_path)
    builder.inputs["x"], y = builder.random.integers(0, 256, (1, 4, 8, 8)).astype(np.float32), "x"
    for _ in range(2):
        y = builder.Conv(
            y,
            np.rint(builder.draw_normal(4, 4, 3, 3) * 60),
            np.rint(builder.draw_normal(4) * 99),
            pads=[1] * 4,
        )
        y = builder.Add(
            builder.Mul(np.rint(builder.draw_normal(4, 1, 1) * 99), y),
            np.rint(builder.draw_normal(4, 1, 1) * 999),
        )
        y = builder.Div(
            builder.Mul(builder.Cast(y, to=TensorProto.INT64), np.int64(54)), np.int64(2**18 - 1)
        )
        y = builder.Clip(builder.Cast(y, to=TensorProto.FLOAT), 0.0, 255.0)
    run = run_as_int8(builder.save_model(y), builder.inputs, {"platform": platform})
    expected = run_onnxruntime(builder.path, builder.inputs)[y]
    assert len(run.model.nest_graph.nests) == 2 and len(np.unique(expected)) > 20
    np.testing.assert_array_equal(run.outputs[y], expected)


@pytest.mark.skipif(not NEMO_MODEL.exists(), reason="needs ../shared/models/dory_dscnn.onnx")
def test_a_nemo_export_requantizes_in_the_epilogue():
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 49, 10)).astype(np.float32)
    for inputs in ({"input.1": x}, None):
        (run,) = dspsim.run(NEMO_MODEL, {"platform": "gap8-dory"}, inputs).runs
        assert run.check.ok, run.check.problem
        assert not {"Cast", "Mul", "Div", "Clip", "Pad"} & {
            n.op for n in run.model.nest_graph.nests
        }
        assert run.check.max_abs_error < (1e-3 if inputs else 0.1) * run.check.max_reference


def test_index_arithmetic_needs_no_float_unit(tmp_path):
    builder = ModelBuilder(tmp_path)
    classes = builder.ArgMax(builder.add_conv(builder.x), axis=1)
    y = builder.Where(builder.Equal(builder.Add(classes, np.int64(1)), np.int64(2)), builder.x, 0.0)
    (run,) = dspsim.run(
        builder.save_model(y, classes), {"platform": "gap8-dory"}, builder.inputs
    ).runs
    assert run.check.ok, run.check.problem
    expected = np.where(run.outputs[classes] == 1, builder.inputs["x"], 0)
    np.testing.assert_allclose(run.outputs[y], expected, atol=0.03)


@pytest.mark.parametrize("opset", [17, 21])
def test_4_bit_weights_run_as_int8(tmp_path, opset):
    builder = ModelBuilder(tmp_path, opset=opset)
    builder.save_model(builder.add_conv(builder.Relu(builder.add_conv(builder.x))))
    path = quantize_with_onnxruntime(
        builder, QuantFormat.QDQ, weights=QuantType.QInt4, per_channel=True
    )
    run = run_as_int8(path, builder.inputs)
    assert not run.host_nodes and any("under 8 bits" in note for note in run.notes)


def test_a_pad_between_onnxruntimes_own_q_and_dq_runs_on_the_dsp(tmp_path):
    builder = ModelBuilder(tmp_path, opset=17)
    builder.save_model(
        builder.add_conv(builder.Pad(builder.add_conv(builder.x), np.array([0, 0, 1, 1] * 2), 0.5))
    )
    path = quantize_with_onnxruntime(
        builder, QuantFormat.QDQ, extra_options={"UseQDQContribOps": True}
    )
    assert not run_as_int8(path, builder.inputs).host_nodes
