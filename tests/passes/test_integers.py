"""Float models run as integers: exact arithmetic, and the choice of precision."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import dspsim
from dspsim.passes.pipeline import needs_ranges
from tests.support.model_builder import ModelBuilder, load_graph, lower_model_file

DETECTOR = Path(__file__).parents[3] / "shared/models/FastestDet.onnx"
SMALL = {"platform.local.size": "12 KiB", "platform.local.reserve": 0, "platform.cores": 3}


def build_branching_network(builder):
    """Most kinds of layer, with a Concat, views and a product of two feature maps."""
    y = builder.Relu(builder.add_batch_norm(builder.add_conv(builder.x, 4, 8), 8))
    y = builder.Add(y, builder.Conv(y, builder.draw_normal(8, 1, 3, 3), group=8, pads=[1] * 4))
    y = builder.Concat(
        builder.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]),
        builder.add_conv(y, 8, strides=[2, 2]),
        axis=1,
    )
    y = builder.Reshape(
        builder.AveragePool(y, kernel_shape=[3, 3], pads=[1] * 4), np.array([12, 16])
    )
    y = builder.MatMul(builder.Tanh(y), builder.Transpose(builder.Sigmoid(y)))
    return builder.Gemm(y, builder.draw_normal(12, 5), builder.draw_normal(5))


@pytest.mark.parametrize(("dtype", "max_value"), [("int8", 127), ("int16", 32767)])
def test_a_convolution_equals_integer_arithmetic(tmp_path, dtype, max_value):
    builder = ModelBuilder(tmp_path, (1, 96, 6, 6))
    # A channel with a far smaller gain would widen the output to int16.
    gains = np.geomspace(0.02, 0.6, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    weights, bias = builder.draw_normal(16, 96, 3, 3) * gains, builder.draw_normal(16) / 100
    path = builder.save_model(builder.Conv("x", weights, bias, pads=[1] * 4, name="y"))
    result = dspsim.run(path, {"dtype": dtype, **SMALL}, builder.inputs)
    x, y = (result.runs[0].model.graph.tensors[name].quant for name in "xy")

    scales = np.abs(weights).max((1, 2, 3)) / np.float32(max_value)
    kernels = np.rint(weights / scales[:, None, None, None]).astype(np.int64)
    feature_map = np.clip(
        np.rint(builder.inputs["x"][0] / x.scale) + x.zero_point, -max_value - 1, max_value
    )
    feature_map = np.pad((feature_map - x.zero_point).astype(np.int64), [(0, 0), (1, 1), (1, 1)])
    sums = np.einsum("cyxij,kcij->yxk", sliding_window_view(feature_map, (3, 3), (1, 2)), kernels)
    sums += np.rint(bias.astype(np.float64) / (x.scale * scales)).astype(np.int64)
    reals = sums.astype(np.float32) * (x.scale * scales)
    stored = np.clip(np.rint(reals / y.scale) + y.zero_point, -max_value - 1, max_value)

    assert (np.abs(sums).max() > 2**31) == (dtype == "int16")
    expected = (stored - y.zero_point) * y.scale
    np.testing.assert_array_equal(result.outputs["y"][0].transpose(1, 2, 0), expected)


@pytest.mark.parametrize(
    ("overrides", "error"),
    [({"dtype": "int8"}, 0.05), ({"dtype": "int16"}, 3e-4), ({"platform": "gap8-dory"}, 0.05)],
)
def test_a_network_stays_near_float_and_takes_the_cycles_of_timing_alone(
    tmp_path, overrides, error
):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(build_branching_network(builder))
    (run,) = dspsim.run(path, overrides, builder.inputs).to_dict()["runs"]
    (timed,) = dspsim.run(path, overrides, timing_only=True).to_dict()["runs"]
    assert run["check"]["ok"] and run["check"]["tensors_checked"] >= 10
    assert 0 < run["check"]["max_abs_error"] < error * run["check"]["max_reference"]
    assert run["cycles"] == timed["cycles"]


def test_data_movement_shares_a_scale(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(
        builder.Reshape(
            builder.Concat(
                builder.add_conv(builder.x), builder.Relu(builder.add_conv(builder.x)), axis=1
            ),
            np.array([8, 8, 8]),
        )
    )
    assert [layer.op for layer in lower_model_file(path, dtype="int8").nest_graph.nests] == [
        "Conv",
        "Conv",
    ]


def test_coincidentally_equal_ranges_do_not_change_the_timing(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(builder.Pad(builder.x, np.array([0, 0, 1, 1] * 2)))
    runs = [
        dspsim.run(path, {"dtype": "int8"}, timing_only=timing_only)
        for timing_only in (True, False)
    ]
    assert len({result.to_dict()["runs"][0]["cycles"] for result in runs}) == 1


def test_outputs_that_are_only_a_bias_take_the_cycles_of_timing_alone(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(
        builder.ConvTranspose(
            builder.x, builder.draw_normal(4, 64, 1, 1), builder.draw_normal(64), strides=[2, 2]
        )
    )
    timed, with_values = (dspsim.run(path, {"dtype": "int8"}, timing_only=x) for x in (True, False))
    assert with_values.ok and with_values.runs[0].cycles == timed.runs[0].cycles


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_bias_too_large_for_the_sums_and_a_channel_of_zeros(tmp_path, dtype):
    builder = ModelBuilder(tmp_path, (1, 4))
    weights = np.float32([[1e-9] * 4, [0] * 4, [1] * 4])
    path = builder.save_model(
        builder.Gemm("x", weights, np.float32([3, -2, 0]), transB=1, name="y")
    )
    result = dspsim.run(path, {"dtype": dtype}, {"x": np.float32([[1, 1, -1, 0]])})
    np.testing.assert_allclose(result.outputs["y"], [[3, -2, 1]], atol=0.02)


def test_an_input_of_zeros_gives_the_bias(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 4))
    path = builder.save_model(
        builder.Gemm("x", builder.draw_normal(4, 2), np.float32([0.5, -1]), name="y")
    )
    result = dspsim.run(path, {"dtype": "int8"}, {"x": np.zeros((1, 4), np.float32)})
    np.testing.assert_allclose(result.outputs["y"], [[0.5, -1]], atol=0.004)


def test_weights_and_bias_may_be_computed_at_run_time(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(
        builder.Conv("x", builder.add_input("w", (3, 4, 1, 1)), builder.add_input("b", (3,)))
    )
    check = dspsim.run(path, {"dtype": "int8"}, builder.inputs).runs[0].check
    assert check.ok and check.max_abs_error < 0.03 * check.max_reference


def test_the_default_is_the_models_precision_or_else_the_platforms():
    assert not needs_ranges(*load_graph("alexnet"))
    assert needs_ranges(*load_graph("alexnet", platform="gap8-dory"))
    lowered_model = lower_model_file("alexnet", platform="gap8-dory")
    assert lowered_model.precision == "int8" and "no float32" in lowered_model.notes[-1]
    with pytest.raises(dspsim.InputError, match=r"float32.*int8"):
        lower_model_file("alexnet", platform="gap8-dory", dtype="float32")


@pytest.mark.skipif(not DETECTOR.exists(), reason="needs ../shared/models/FastestDet.onnx")
def test_a_trained_detector_in_16_bits():
    check = dspsim.run(DETECTOR, {"dtype": "int16"}).runs[0].check
    assert check.ok and check.tensors_checked > 100
    assert check.max_abs_error < 0.01 * check.max_reference


def test_each_compared_platform_runs_in_its_own_fastest_type(tmp_path):
    builder = ModelBuilder(tmp_path)
    faster = {"platform.arithmetic.int16.macs_per_cycle": 64}
    overrides = {"platform": "gap8-dory", "compare": {"wide": faster}}
    result = dspsim.run(
        builder.save_model(builder.add_conv(builder.x)), overrides, timing_only=True
    )
    assert [run["dtype"] for run in result.to_dict()["runs"]] == ["int8", "int16"]
