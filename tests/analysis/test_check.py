"""The output check fails when it should."""

import json
import subprocess
import sys

import numpy as np
import pytest

import dspsim
from dspsim.analysis.reference import segments
from dspsim.analysis.reference.float64 import evaluate_float64
from dspsim.analysis.reference.model import ReferenceModel
from dspsim.ops import contraction
from dspsim.passes import fold_affine
from tests.support.model_builder import ModelBuilder, load_graph
from tests.support.onnx_models import assert_close, run_onnxruntime

SAME_MODES = ("SAME_UPPER", "SAME_LOWER")


def build_two_layers(builder, weights=None, integers=False):
    def add_qdq(x, scale):
        if not integers:
            return x
        return builder.DequantizeLinear(
            builder.QuantizeLinear(x, scale, np.int8(3)), scale, np.int8(3)
        )

    y = add_qdq("x", 0.03)
    for kernel in (
        builder.draw_normal(4, 4, 3, 3) if weights is None else weights,
        builder.draw_normal(4, 4, 1, 1),
    ):
        y = add_qdq(
            builder.Relu(builder.Conv(y, add_qdq(kernel, 0.01), builder.draw_normal(4))), 0.06
        )
    return builder.save_model(builder.Identity(y, name="y"))


def check_again(run, inputs, outputs=None, tensors=None):
    reference = ReferenceModel(run.model.reference_graph, inputs)
    return reference.check_outputs(
        run.model, outputs or run.outputs, {**run.golden, **(tensors or {})}
    )


@pytest.mark.parametrize(("fraction", "ok"), [(1e-5, True), (3e-4, False), (np.nan, False)])
def test_float_tolerance_is_1e_4_of_the_channel_peak(tmp_path, fraction, ok):
    builder = ModelBuilder(tmp_path)
    (run,) = dspsim.run(build_two_layers(builder), inputs=builder.inputs).runs
    y = run.outputs["y"].copy()
    y[0, 1, 2, 3] += fraction * y[0, 1].max()
    check = check_again(run, builder.inputs, {"y": y}).to_dict()
    assert json.loads(json.dumps(check, allow_nan=False))["ok"] is ok


def test_a_large_output_does_not_hide_a_small_one(tmp_path):
    builder = ModelBuilder(tmp_path)
    path = builder.save_model(builder.Mul("x", 1e6, name="large"), builder.Relu("x", name="small"))
    (run,) = dspsim.run(path, inputs=builder.inputs).runs
    corrupted = {**run.outputs, "small": run.outputs["small"] + 1}
    assert "'small'" in check_again(run, builder.inputs, corrupted).problem


@pytest.mark.parametrize("integers", [False, True])
def test_two_steps_in_any_tensor_or_a_wrong_output_fail(tmp_path, integers):
    builder = ModelBuilder(tmp_path)
    path = build_two_layers(builder, integers=integers)
    (run,) = dspsim.run(path, {"dtype": "int8"}, builder.inputs, golden=True).runs
    assert check_again(run, builder.inputs).ok
    assert not check_again(run, builder.inputs, {"y": run.outputs["y"] + 0.01}).ok
    for name in run.model.quantized_tensors[:2]:
        corrupted = run.golden[name].copy()
        corrupted[np.unravel_index(corrupted.argmin(), corrupted.shape)] += 2
        check = check_again(run, builder.inputs, tensors={name: corrupted})
        assert f"'{name}' is off by 2 " in check.problem and check.max_step_error >= 2


@pytest.mark.parametrize("integers", [False, True])
def test_a_kernel_that_omits_the_zero_point_fails(tmp_path, monkeypatch, integers):
    monkeypatch.setattr(contraction, "get_zero_point", lambda tensor: 0)
    builder = ModelBuilder(tmp_path)
    path = build_two_layers(builder, integers=integers)
    assert dspsim.run(path, {"dtype": "int8"}, builder.inputs).runs[0].check.max_step_error > 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("location", ["input", "weights"])
def test_nan_and_infinity_never_pass(tmp_path, value, location):
    """The stride skips the bad input, and the Slice drops the bad channel."""
    builder = ModelBuilder(tmp_path)
    weights = builder.draw_normal(4, 4, 1, 1)
    (builder.inputs["x"] if location == "input" else weights)[-1, -1, -1, -1] = value
    path = builder.save_model(
        builder.Slice(builder.Conv("x", weights, strides=[2, 2]), *np.array([[0], [3], [1]]))
    )
    assert "NaN or infinity" in dspsim.run(path, inputs=builder.inputs).runs[0].check.problem
    with pytest.raises(dspsim.InputError, match="NaN or infinity"):
        dspsim.run(path, {"dtype": "int8"}, builder.inputs)


def test_an_overflow_fails_but_an_infinite_bound_does_not(tmp_path):
    builder = ModelBuilder(tmp_path)
    assert dspsim.run(builder.save_model(builder.Clip("x", 0.0, np.inf))).runs[0].check.ok
    assert (
        "infinity"
        in dspsim.run(builder.save_model(builder.Exp(builder.Mul("x", 1e3)))).runs[0].check.problem
    )


def test_a_pool_whose_shape_onnx_infers_incorrectly_is_checked(tmp_path):
    # Below opset 22, onnx counts a second column of windows, which starts past the input.
    builder = ModelBuilder(tmp_path, (1, 8, 2, 2))
    window = {"kernel_shape": [2, 1], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    larger = builder.Max(builder.x, builder.add_input("z", (1, 8, 2, 2)))
    pooled = builder.Identity(builder.AveragePool(builder.x, **window))
    path = builder.save_model(larger, pooled)
    result = dspsim.run(path, {"dtype": "int16"}, builder.inputs)
    assert result.ok and result.outputs[pooled].shape == (1, 8, 2, 1)


def build_detection_head(builder):
    boxes = builder.Mul(builder.Sigmoid(builder.add_conv(builder.x)), 640.0)
    scores = builder.Sigmoid(builder.add_conv(builder.x))
    return builder.Concat(boxes, scores, axis=1)


@pytest.mark.parametrize("layout", ["channels first", "channels last", "flat", "not concatenated"])
def test_large_boxes_do_not_hide_an_error_in_the_scores(tmp_path, layout):
    builder = ModelBuilder(tmp_path)
    y, error = build_detection_head(builder), np.zeros((1, 8, 8, 8), np.float32)
    error[:, 4:] = 0.06
    if layout == "channels last":
        y, error = builder.Transpose(y, perm=[0, 2, 3, 1]), error.transpose(0, 2, 3, 1)
    elif layout == "flat":
        y, error = builder.Flatten(y), error.reshape(1, -1)
    elif layout == "not concatenated":
        y = builder.Relu(y)
    (run,) = dspsim.run(builder.save_model(y), inputs=builder.inputs).runs
    assert run.check.ok
    assert not check_again(run, builder.inputs, {y: run.outputs[y] + error}).ok


@pytest.mark.parametrize("dtype", ["float32", "int16", "int8"])
def test_wrongly_folded_batch_norm_fails_at_its_layer(tmp_path, monkeypatch, dtype):
    compute_coefficients = fold_affine._AffineNode.compute_coefficients

    def flip_offset(node):
        factor, offset = compute_coefficients(node)
        return factor, -offset

    monkeypatch.setattr(fold_affine._AffineNode, "compute_coefficients", flip_offset)
    builder = ModelBuilder(tmp_path)
    y = builder.add_conv(
        builder.Relu(
            builder.add_batch_norm(
                builder.add_conv(builder.Relu(builder.add_conv(builder.x)), name="folded")
            )
        )
    )
    check = dspsim.run(builder.save_model(y), {"dtype": dtype}, builder.inputs).runs[0].check
    assert (check.stage, check.layer) == (
        "arithmetic" if dtype == "float32" else "passes",
        "folded",
    )
    assert "'folded'" in check.problem


def build_cancelling_convolution(directory):
    builder = ModelBuilder(directory, (1, 32, 12, 12))
    builder.inputs["x"] = 200 + 0.1 * builder.inputs["x"]
    weights = builder.draw_normal(8, 32, 3, 3)
    weights -= weights.mean((2, 3), keepdims=True)
    return builder.save_model(
        builder.Relu(builder.Conv("x", weights, name="cancelling"))
    ), builder.inputs


def test_float32_rounding_does_not_fail_the_check(tmp_path):
    path, inputs = build_cancelling_convolution(tmp_path)
    (run,) = dspsim.run(path, inputs=inputs).runs
    assert run.check.ok and run.check.max_abs_error > 1e-4 * run.check.max_reference
    assert not check_again(run, inputs, {n: y + 0.05 for n, y in run.outputs.items()}).ok


def test_sigmoid_far_into_saturation_passes(tmp_path):
    builder = ModelBuilder(tmp_path)
    result = dspsim.run(
        builder.save_model(builder.Sigmoid("x", name="y")), inputs={"x": builder.inputs["x"] - 30}
    )
    assert result.ok
    np.testing.assert_allclose(result.outputs["y"], np.exp(builder.inputs["x"] - 30), rtol=1e-5)


def test_more_noise_than_signal_fails_and_names_the_layer(tmp_path):
    path, inputs = build_cancelling_convolution(tmp_path)
    check = dspsim.run(path, {"dtype": "int8"}, inputs).runs[0].check
    assert (check.stage, check.layer) == ("quantization", "cancelling")
    assert "more noise than signal" in check.problem and check.max_step_error <= 1
    assert dspsim.run(path, {"dtype": "int16"}, inputs).ok


def test_a_lost_part_of_an_output_fails(tmp_path):
    builder = ModelBuilder(tmp_path)
    y = build_detection_head(builder)
    overrides = {"dtype": "int8", "quantization.layers": {"pool": {"dtype": "int8"}}}
    # The pool needs one scale, and the pinned type forbids widening.
    path = builder.save_model(y, builder.GlobalAveragePool(y, name="pool"))
    check = dspsim.run(path, overrides, builder.inputs).runs[0].check
    assert check.stage == "quantization" and f"a part of output '{y}'" in check.problem
    assert check.outputs[y]["snr_db"] > 30


def test_snr_and_top1_agreement_are_reported(tmp_path):
    builder = ModelBuilder(tmp_path, (64, 4, 4, 4))
    hidden = builder.Relu(builder.add_conv(builder.x, name="conv"), name="hidden")
    path = builder.save_model(
        builder.Gemm(builder.Flatten(hidden), builder.draw_normal(64, 10), name="y"), hidden
    )
    expected = run_onnxruntime(path, builder.inputs)

    def measure_accuracy(outputs, name="y"):
        error = np.linalg.norm(outputs[name] - expected[name]) / np.linalg.norm(expected[name])
        agreement = np.mean(outputs["y"].argmax(1) == expected["y"].argmax(1))
        return {
            "snr_db": -20 * np.log10(error),
            "top1_agreement": agreement if name == "y" else None,
        }

    result = dspsim.run(path, {"dtype": "int8"}, builder.inputs)
    check = result.to_dict()["runs"][0]["check"]
    for name, layer in (("y", "y"), ("hidden", "conv")):
        accuracy = measure_accuracy(result.outputs, name)
        assert check["outputs"][name] == pytest.approx(accuracy, abs=0.01)
        assert check["layer_snr_db"][layer] == pytest.approx(accuracy["snr_db"], abs=0.01)
    result = dspsim.run(path, {"compression.sparsity": 0.6}, builder.inputs)
    accuracy = result.to_dict()["runs"][0]["against_dense"]["outputs"]["y"]
    assert accuracy == pytest.approx(measure_accuracy(result.outputs), abs=0.01)
    assert accuracy["top1_agreement"] < 1


def test_segments_give_the_values_of_a_single_session(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1)
    builder = ModelBuilder(tmp_path)
    first = builder.add_conv(builder.x)
    second = builder.Relu(builder.add_conv(first))
    names = [first, second, builder.Add(builder.Add(builder.add_conv(second), first), builder.x)]
    graph, _ = load_graph(builder.save_model(*names))
    tensors = dict(segments.iterate_tensors(graph, builder.inputs.__getitem__, names))
    assert_close(tensors, run_onnxruntime(builder.path, builder.inputs))


def test_the_float64_evaluator_agrees_with_onnxruntime(tmp_path):
    builder = ModelBuilder(tmp_path, (2, 4, 7, 8))
    strided = {"strides": [2, 3], "group": 2}
    outputs = [
        builder.Conv(
            "x",
            builder.draw_normal(6, 2, 3, 2),
            builder.draw_normal(6),
            pads=[0, 1, 2, 0],
            dilations=[2, 1],
            **strided,
        ),
        builder.ConvTranspose(
            "x",
            builder.draw_normal(4, 3, 3, 2),
            builder.draw_normal(6),
            pads=[0, 1, 2, 0],
            **strided,
        ),
        builder.ConvTranspose(
            "x", builder.draw_normal(4, 3, 3, 4), output_padding=[1, 2], **strided
        ),
        builder.ConvTranspose(
            "x", builder.draw_normal(4, 3, 3, 4), output_shape=[14, 24], **strided
        ),
        *(
            builder.Conv("x", builder.draw_normal(6, 2, 4, 3), auto_pad=mode, **strided)
            for mode in SAME_MODES
        ),
        *(
            builder.ConvTranspose("x", builder.draw_normal(4, 1, 3, 4), auto_pad=m, **strided)
            for m in SAME_MODES
        ),
        builder.Gemm(
            builder.Flatten("x"),
            builder.draw_normal(5, 224),
            builder.draw_normal(5),
            transB=1,
            alpha=2.0,
            beta=0.5,
        ),
        builder.Mish(builder.add_batch_norm(builder.MatMul("x", builder.draw_normal(8, 3)))),
        builder.LayerNormalization(
            "x", builder.draw_normal(7, 8), builder.draw_normal(7, 8), axis=2
        ),
        builder.InstanceNormalization("x", builder.draw_normal(4), builder.draw_normal(4)),
        builder.ReduceSum(builder.ReduceMean("x", np.array([1, -1]), keepdims=0)),
        builder.GlobalAveragePool(builder.MaxPool(builder.Softplus("x"), kernel_shape=[2, 2])),
    ]
    graph, _ = load_graph(builder.save_model(*outputs))
    exact = evaluate_float64(graph, builder.inputs.__getitem__, outputs)
    assert {array.dtype.name for array in exact.values()} == {"float64"}
    assert_close(exact, run_onnxruntime(builder.path, builder.inputs))


@pytest.mark.parametrize("op", ["Floor", "Sign"])
def test_rounding_may_cross_a_discontinuity_in_an_epilogue(tmp_path, op):
    """Every sum is 0 in exact arithmetic, so its sign in float32 depends on the order of terms."""
    builder = ModelBuilder(tmp_path, (1, 64, 8, 8))
    builder.inputs["x"][:, 32:, 1:] = builder.inputs["x"][:, 31::-1, 1:]
    weights = builder.draw_normal(4, 32, 1, 1)
    y = getattr(builder, op)(builder.Conv("x", np.concatenate([weights, -weights[:, ::-1]], 1)))
    (run,) = dspsim.run(builder.save_model(y), inputs=builder.inputs).runs
    assert run.check.max_abs_error >= 1 and run.check.ok
    corrupted = run.outputs[y].copy()
    corrupted[0, 0, 0, 0] -= 1
    assert not check_again(run, builder.inputs, {y: corrupted}).ok


def test_an_exact_result_has_no_negative_zero(tmp_path):
    builder = ModelBuilder(tmp_path)
    check = (
        dspsim.run(build_two_layers(builder, integers=True), inputs=builder.inputs).runs[0].check
    )
    assert not np.signbit([check.max_abs_error, check.max_step_error]).any()


def test_rounding_in_an_operator_without_a_float64_evaluator_passes(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 32, 8, 8))
    builder.inputs["x"] = 1000 + builder.inputs["x"] / 10
    y = builder.Sub(builder.AveragePool("x", kernel_shape=[3, 3], pads=[1] * 4), "x")
    assert dspsim.run(builder.save_model(y), inputs=builder.inputs).runs[0].check.ok


def test_a_large_error_of_the_reference_is_not_taken_for_rounding(tmp_path, monkeypatch):
    for module in ("onnx_import", "onnx_export"):
        monkeypatch.setattr(f"dspsim.frontend.{module}.make_pads_explicit", lambda node, _: node)
    builder = ModelBuilder(tmp_path)
    y = builder.Conv("x", builder.draw_normal(4, 4, 1, 1), strides=[4, 4], auto_pad="SAME_UPPER")
    assert "rounding does not explain" in dspsim.run(builder.save_model(y)).runs[0].check.problem


MEMORY_SCRIPT = """
import resource, sys, dspsim
assert dspsim.run(sys.argv[1], {"dtype": sys.argv[2]}).runs[0].check.ok
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_a_checked_int8_run_uses_at_most_150_percent_of_float_memory(tmp_path):
    """tracemalloc would miss onnxruntime's tensors, so each run has its own process."""
    builder = ModelBuilder(tmp_path, (1, 1, 512, 512))
    y = builder.Conv("x", builder.draw_normal(32, 1, 1, 1))
    for _ in range(9):
        y = builder.Conv(y, builder.draw_normal(32, 32, 1, 1))
    command = [
        sys.executable,
        "-c",
        MEMORY_SCRIPT,
        builder.save_model(builder.Conv(y, builder.draw_normal(1, 32, 1, 1))),
    ]
    peaks = [int(subprocess.check_output([*command, dtype])) for dtype in ("float32", "int8")]
    assert peaks[1] <= 1.5 * peaks[0]
