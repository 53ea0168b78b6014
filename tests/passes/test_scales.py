"""Scales for concatenated parts, masks, wide accumulators and look-up tables."""

import numpy as np
import pytest

import dspsim
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import run_onnxruntime

INT8 = {"dtype": "int8"}


def run_int8(builder, *outputs, overrides=INT8, has_same_timing=True):
    """Return a checked run, and the absolute errors of its first output against onnxruntime."""
    path = builder.save_model(*outputs)
    (run,) = dspsim.run(path, overrides, builder.inputs).runs
    assert run.check.ok, run.check.problem
    if has_same_timing:
        assert run.cycles == dspsim.run(path, overrides, timing_only=True).runs[0].cycles
    return run, np.abs(run.outputs[outputs[0]] - run_onnxruntime(path, builder.inputs)[outputs[0]])


def add_head(builder):
    """Four channels of coordinates up to 640, then four of scores."""
    return builder.Concat(
        builder.Mul(builder.Sigmoid(builder.add_conv(builder.x)), 640.0),
        builder.Sigmoid(builder.add_conv(builder.x)),
        axis=1,
    )


def add_levels(builder):
    levels = [builder.Reshape(add_head(builder), np.array([1, 8, -1])) for _ in range(2)]
    return builder.Transpose(builder.Concat(*levels, axis=2), perm=[0, 2, 1])


HEADS = {
    "concat": (add_head, np.s_[:, 4:]),
    "levels": (add_levels, np.s_[..., 4:]),
    "flat": (lambda builder: builder.Flatten(add_head(builder)), np.s_[:, 256:]),
    "slice": (
        lambda builder: builder.Slice(add_head(builder), *np.array([[2], [7], [1]])),
        np.s_[:, 2:],
    ),
    "gather": (
        lambda builder: builder.Gather(add_head(builder), np.array([7, 0, 4]), axis=1),
        np.s_[:, ::2],
    ),
    "max pool": (
        lambda builder: builder.MaxPool(add_head(builder), kernel_shape=[2, 2]),
        np.s_[:, 4:],
    ),
    "depth to space": (
        lambda builder: builder.DepthToSpace(add_head(builder), blocksize=2, mode="CRD"),
        np.s_[:, 1],
    ),
    "one part continues": (
        lambda builder: builder.Tanh(builder.Slice(add_head(builder), *np.array([[4], [8], [1]]))),
        ...,
    ),
    "constant part": (
        lambda builder: builder.Concat(
            builder.draw_normal(1, 4, 8, 8) * 999,
            builder.Sigmoid(builder.add_conv(builder.x)),
            axis=1,
        ),
        np.s_[:, 4:],
    ),
}


@pytest.mark.parametrize("head", HEADS)
def test_each_concatenated_part_keeps_its_scale(tmp_path, head):
    builder, (add_output, scores) = ModelBuilder(tmp_path), HEADS[head]
    run, errors = run_int8(builder, add_output(builder))
    assert errors[scores].max() < 0.03 and errors.max() < 0.03 * 640
    assert {port.view.storage.dtype.name for port in run.model.nest_graph.outputs.values()} == {
        "int8"
    }


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "Gemm", "MatMul"])
def test_a_contraction_absorbs_the_scales_of_its_input_parts(tmp_path, op):
    builder = ModelBuilder(tmp_path)
    x = builder.Concat(
        builder.Relu(builder.Mul(builder.add_conv(builder.x), 500.0)),
        builder.add_conv(builder.x),
        axis=1,
    )
    gains = np.float32([1 / 500] * 4 + [1] * 4)
    y = {
        "Conv": lambda: builder.Conv(
            x,
            builder.draw_normal(5, 8, 3, 3) * gains[:, None, None],
            builder.draw_normal(5),
            pads=[1] * 4,
        ),
        "ConvTranspose": lambda: builder.ConvTranspose(
            x, builder.draw_normal(8, 3, 2, 2) * gains[:, None, None, None]
        ),
        "Gemm": lambda: builder.Gemm(
            builder.Flatten(x), builder.draw_normal(9, 512) * gains.repeat(64), transB=1
        ),
        "MatMul": lambda: builder.MatMul(
            builder.Transpose(x, perm=[0, 2, 3, 1]), builder.draw_normal(8, 5) * gains[:, None]
        ),
    }[op]()
    run, errors = run_int8(builder, y)
    assert errors.max() < 0.04 * run.check.max_reference


WIDENED = {
    "pool": lambda builder: builder.AveragePool(add_head(builder), kernel_shape=[2, 2]),
    "elementwise": lambda builder: builder.Relu(add_head(builder)),
    "depthwise": lambda builder: builder.Conv(
        add_head(builder), np.ones((8, 1, 1, 1), "f"), group=8
    ),
    "channel factors": lambda builder: builder.Mul(
        builder.Sigmoid(builder.add_conv(builder.x, 4, 8)),
        np.float32([640] * 4 + [1] * 4).reshape(8, 1, 1),
    ),
}


@pytest.mark.parametrize("case", WIDENED)
def test_parts_that_must_share_a_scale_are_widened(tmp_path, case):
    builder = ModelBuilder(tmp_path)
    run, errors = run_int8(builder, WIDENED[case](builder), has_same_timing=False)
    assert errors[:, 4:].max() < 0.03
    assert any("Widened to int16" in note for note in run.notes)


def add_masked_scores(builder, form, value):
    scores = builder.MatMul(builder.x, builder.Transpose(builder.x, perm=[0, 2, 1]))
    scores = builder.Mul(scores, 0.25)
    is_visible = np.tril(np.ones((16, 16), bool))
    mask = np.where(is_visible, 0, value).astype(np.float32)
    if form == "where":
        return builder.Where(is_visible, scores, float(value))
    if form == "constant":
        return builder.Reshape(builder.Add(scores, mask), np.array([32, 16]))
    builder.inputs["mask"] = mask
    if form == "computed":
        builder.inputs["mask"] = is_visible.astype(np.float32)
        return builder.Add(scores, builder.Where(builder.Greater("mask", 0.5), 0.0, float(value)))
    if form == "with a bias":
        builder.inputs["mask"] += builder.draw_normal(16, 16)
    return builder.Add(scores, "mask")


@pytest.mark.parametrize("value", [-1e4, -1e9, -np.inf])
@pytest.mark.parametrize("form", ["constant", "where", "input", "computed", "with a bias"])
def test_a_mask_before_softmax_sets_no_range(tmp_path, form, value):
    builder = ModelBuilder(tmp_path, (2, 16, 8))
    y = builder.Softmax(add_masked_scores(builder, form, value))
    _, errors = run_int8(builder, y, has_same_timing=form != "with a bias")
    assert errors.max() < 0.03
    _, errors = run_int8(builder, y, overrides={}, has_same_timing=False)
    assert errors.max() < 1e-6


@pytest.mark.parametrize("compression", [None, {"execute": "skip_zeros"}])
def test_a_long_sum_does_not_wrap(tmp_path, compression):
    builder = ModelBuilder(tmp_path, (1, 70_000))
    builder.inputs["x"] = builder.random.uniform(0.9, 1, (1, 70_000)).astype(np.float32)
    y = builder.Gemm("x", np.full((70_000, 2), 0.01, np.float32), np.zeros(2, np.float32))
    run, _ = run_int8(builder, y, overrides={**INT8, "compression": compression})
    np.testing.assert_allclose(run.outputs[y], 665, atol=0.5)


def test_a_bias_does_not_overflow_a_nearly_full_accumulator(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 60_000))
    builder.inputs["x"][:] = 1
    y = builder.Gemm("x", np.ones((60_000, 1), np.float32), np.float32([30_000]))
    np.testing.assert_allclose(run_int8(builder, y)[0].outputs[y], 90_000, rtol=1e-3)


ACTIVATIONS = {
    "silu": lambda builder, x: builder.Mul(x, builder.Sigmoid(x)),
    "sigmoid": lambda builder, x: builder.Sigmoid(x),
    "hard swish": lambda builder, x: builder.HardSwish(x),
    "decomposed hard swish": lambda builder, x: builder.Div(
        builder.Mul(x, builder.Clip(builder.Add(x, 3.0), 0.0, 6.0)), 6.0
    ),
    "gelu": lambda builder, x: builder.Gelu(x),
    "decomposed gelu": lambda builder, x: builder.Mul(
        builder.Mul(x, builder.Add(builder.Erf(builder.Div(x, 2**0.5)), 1.0)), 0.5
    ),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("position", ["layer", "epilogue", "before a residual"])
def test_an_activation_is_one_table_look_up(tmp_path, activation, position):
    builder = ModelBuilder(tmp_path)
    y = ACTIVATIONS[activation](
        builder, builder.x if position == "layer" else builder.add_conv(builder.x)
    )
    has_residual = position == "before a residual"
    run, errors = run_int8(builder, builder.Add(y, builder.x) if has_residual else y)
    (nest,) = run.model.nest_graph.nests
    (lookup,) = (operation for operation in nest.kernel.epilogue if operation.name == "lookup")
    cost = nest.operations_per_iteration if position == "layer" else nest.epilogue_operations
    assert len(lookup.parameters) == 256 and cost == 1 + has_residual
    assert errors.max() < 0.03 * run.check.max_reference


@pytest.mark.parametrize("opset", [9, 21])
def test_a_table_has_no_entries_for_saturated_inputs(tmp_path, opset):
    builder = ModelBuilder(tmp_path, (1, 256), opset=opset)
    builder.inputs["x"] = np.arange(-128, 128, dtype=np.float32).reshape(1, 256) / 128
    gains = np.float32([100, 100 / 64] * 128)
    assert run_int8(builder, builder.Sigmoid(builder.Mul("x", gains)))[1].max() < 0.015


def test_one_score_beside_many_coordinates_keeps_its_steps(tmp_path):
    builder = ModelBuilder(tmp_path)
    units = np.float32([640] * 14 + [1]).reshape(15, 1, 1)
    y = builder.Mul(builder.Sigmoid(builder.add_conv(builder.x, outputs=15)), units)
    assert run_int8(builder, y, has_same_timing=False)[1][:, 14].max() < 0.04


@pytest.mark.parametrize("class_count", [10, 1000])
def test_class_indices_in_a_float_output_stay_integers(tmp_path, class_count):
    builder = ModelBuilder(tmp_path, (64, class_count))
    expected = builder.random.integers(class_count, size=64)
    builder.inputs["x"][np.arange(64), expected] = 10
    y = builder.Concat(
        builder.ReduceMax(builder.x, np.array([1])),
        builder.Cast(builder.ArgMax(builder.x, axis=1), to=1),
        axis=1,
    )
    run, _ = run_int8(builder, y, has_same_timing=class_count < 256)
    assert np.array_equal(run.outputs[y][:, 1], expected)


def add_layer_normalization(builder):
    centered = builder.Sub(builder.x, builder.ReduceMean(builder.x, axes=[-1]))
    variance = builder.ReduceMean(builder.Pow(centered, 2.0), axes=[-1])
    return builder.Div(centered, builder.Sqrt(builder.Add(variance, 1e-12)))


NORMALIZATIONS = {
    "layer": add_layer_normalization,
    "l2": lambda builder: builder.Div(
        builder.x,
        builder.Sqrt(builder.ReduceSum(builder.Mul(builder.x, builder.x), np.array([-1]))),
    ),
    "lp": lambda builder: builder.LpNormalization(builder.x),
}


@pytest.mark.parametrize("form", NORMALIZATIONS)
def test_an_outlier_does_not_degrade_the_statistics_of_other_rows(tmp_path, form):
    builder = ModelBuilder(tmp_path, (16, 64), opset=14)
    builder.inputs["x"][0, 0] = 30
    y = NORMALIZATIONS[form](builder)
    run, _ = run_int8(builder, y)
    # The input's step of 0.13 limits the SNR to 28 dB.
    assert run.check.outputs[y]["snr_db"] > 24


@pytest.mark.parametrize("form", ["layer", "lp"])
def test_a_row_of_zeros_normalizes_to_zeros(tmp_path, form):
    builder = ModelBuilder(tmp_path, (16, 64), opset=14)
    builder.inputs["x"][3] = 0
    assert run_int8(builder, NORMALIZATIONS[form](builder))[1][3].max() == 0


def test_the_operand_of_a_logarithm_is_widened_near_zero(tmp_path):
    builder = ModelBuilder(tmp_path)
    builder.inputs["x"] = np.exp(builder.random.uniform(-6, 0, (1, 4, 8, 8))).astype(np.float32)
    assert (
        run_int8(builder, builder.Log(builder.Add(builder.x, 1e-9)), has_same_timing=False)[1].max()
        < 0.03
    )


def test_sampling_coordinates_resolve_a_fraction_of_a_pixel(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 2, 4, 300))
    grid = builder.add_input("grid", (1, 8, 8, 2))
    builder.inputs[grid] /= 3
    assert run_int8(builder, builder.GridSample(builder.x, grid))[1].max() < 0.05
