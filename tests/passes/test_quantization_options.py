"""``quantization.calibration`` and ``quantization.layers``."""

import numpy as np
import pytest
from PIL import Image

import dspsim
from tests.support.model_builder import ModelBuilder, lower_model_file


def get_input_scale(path, calibration, inputs=None):
    overrides = {"dtype": "int8", "quantization.calibration": str(calibration)}
    (run,) = dspsim.run(path, overrides, inputs, check=False).runs
    return run.model.graph.tensors["x"].quant.scale


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("form", ["npy", "npz", "batches", "directory"])
def test_ranges_come_from_every_calibration_sample(tmp_path, form, batch_size):
    builder = ModelBuilder(tmp_path, (batch_size, 4, 8, 8))
    samples = np.zeros((5, 4, 8, 8))
    samples[0, 0], samples[4, 1] = -1, 1.55
    file = tmp_path / "samples" / ("x.npz" if form == "npz" else "x.npy")
    file.parent.mkdir()
    if form == "npz":
        np.savez(file, x=samples)
    elif form == "directory":
        for index, sample in enumerate(samples):
            np.save(file.with_name(f"{index}.npy"), sample)
    else:
        np.save(file, samples[:, None] if form == "batches" else samples)
    calibration = file.parent if form == "directory" else file
    assert get_input_scale(
        builder.save_model(builder.add_conv(builder.x)), calibration
    ) == pytest.approx(0.01)


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (2, 3, 8, 8), (1, 8, 8, 3), (1, 3, 2, 8, 8)])
def test_a_directory_of_images_calibrates(tmp_path, shape):
    builder = ModelBuilder(tmp_path, shape)
    for level in (10, 20, 102):
        Image.new("RGB", (9, 7), (level,) * 3).save(tmp_path / f"{level}.png")
    assert get_input_scale(builder.save_model(builder.Relu(builder.x)), tmp_path) == pytest.approx(
        0.4 / 255
    )


def test_values_outside_the_calibrated_range_saturate(tmp_path):
    builder = ModelBuilder(tmp_path)
    np.save(tmp_path / "x.npy", builder.inputs["x"].clip(-1, 1))
    overrides = {"dtype": "int8", "quantization.calibration": str(tmp_path / "x.npy")}
    result = dspsim.run(
        builder.save_model(builder.Neg(builder.x, name="y")), overrides, builder.inputs
    )
    np.testing.assert_allclose(result.outputs["y"], -builder.inputs["x"].clip(-1, 1), atol=0.012)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no such file"), ("empty", "directory of those"), ("x.npy", "stack the samples")],
)
def test_invalid_calibration_is_rejected(tmp_path, name, cause):
    builder = ModelBuilder(tmp_path)
    (tmp_path / "empty").mkdir()
    np.save(tmp_path / "x.npy", np.zeros((3, 8, 8, 4)))
    with pytest.raises(dspsim.InputError, match=f"quantization.calibration.*{cause}"):
        get_input_scale(builder.save_model(builder.add_conv(builder.x)), tmp_path / name)


def build_branches(directory):
    builder = ModelBuilder(directory)
    trunk = builder.Relu(builder.add_conv(builder.x, name="trunk"))
    outputs = (
        builder.Sigmoid(builder.add_conv(trunk, name="head.0"), name="y"),
        builder.add_conv(trunk, name="side"),
    )
    return builder.save_model(*outputs), builder.inputs


@pytest.mark.parametrize(
    ("base", "head"),
    [("int8", "int16"), ("int8", "float32"), ("int16", "int8"), ("float32", "int8")],
)
def test_a_layer_can_have_its_own_type(tmp_path, base, head):
    path, inputs = build_branches(tmp_path)
    overrides = {"dtype": base, "quantization.layers.head.0.dtype": head}
    (run,) = dspsim.run(path, overrides, inputs).runs
    precisions = {nest.name: nest.precision for nest in run.model.nest_graph.nests if nest.macs}
    assert precisions == {"trunk": base, "head.0": head, "side": base}
    assert run.check.ok and run.check.max_abs_error < 0.03 * run.check.max_reference
    assert run.cycles == dspsim.run(path, overrides, timing_only=True).runs[0].cycles


def test_unknown_layers_and_unsupported_types_are_rejected(tmp_path):
    path, _ = build_branches(tmp_path)
    with pytest.raises(dspsim.InputError, match="did you mean 'trunk'"):
        lower_model_file(path, quantization={"layers": {"trunc": {"dtype": "int8"}}})
    with pytest.raises(dspsim.InputError, match="no float32 arithmetic"):
        layers = {"trunk": {"dtype": "float32"}}
        lower_model_file(path, platform="gap8-dory", quantization={"layers": layers})


def test_layers_that_share_weights_share_their_integers(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 8))
    weights = builder.add_constant(builder.draw_normal(8, 8))
    model = lower_model_file(
        builder.save_model(builder.MatMul(builder.MatMul(builder.x, weights), weights)),
        dtype="int8",
    )
    first, second = (nest.inputs[1].view.storage for nest in model.nest_graph.nests)
    assert first is second


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_calibration_without_a_conversion_is_noted(tmp_path, dtype):
    path, _ = build_branches(tmp_path)
    overrides = {"dtype": dtype, "quantization.calibration": str(tmp_path), "preprocess.scale": 1}
    notes = " ".join(dspsim.run(path, overrides, timing_only=True).runs[0].notes)
    for key in ("quantization.calibration", "preprocess"):
        assert (f"{key} has no effect" in notes) == (dtype == "float32")
