"""End-to-end runs of third-party and synthetic models."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import dspsim

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def get_first_run(result):
    return result.to_dict()["runs"][0]


def count_macs_with_onnx(path):
    model = onnx.load(path, load_external_data=False)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {proto.name: list(proto.dims) for proto in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        shapes[info.name] = [size.dim_value for size in info.type.tensor_type.shape.dim]
    return sum(
        np.prod(shapes[node.output[0]]) * np.prod(shapes[node.input[1]][1:])
        for node in graph.node
        if node.op_type in ("Conv", "Gemm")
    )


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_onnx_light_models_get_timing(path):
    run = get_first_run(dspsim.run(path, timing_only=True))
    assert run["macs"] == count_macs_with_onnx(path)
    assert run["cycles"] >= run["lower_bound_cycles"] > 0


@needs_shared
def test_fastest_det_on_a_photo():
    model, photo = SHARED / "models" / "FastestDet.onnx", min((SHARED / "traffic/images").iterdir())
    result = dspsim.run(model, {"preprocess.channels": "bgr"}, inputs=photo, check=False)
    pixels = np.asarray(Image.open(photo).resize((352, 352), Image.Resampling.BILINEAR))
    x = (pixels[None, ..., ::-1].transpose(0, 3, 1, 2) / 255).astype(np.float32)
    session = onnxruntime.InferenceSession(model)
    (expected,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(*result.outputs.values(), expected, atol=1e-4 * expected.max())


@needs_shared
def test_missing_weights_give_timing_but_no_values():
    path = SHARED / "models" / "zigzag_resnet18.onnx"
    assert get_first_run(dspsim.run(path, timing_only=True))["macs"] == 1_814_073_344
    with pytest.raises(dspsim.InputError, match=r"resnet18\.external"):
        dspsim.run(path)


@needs_shared
def test_unscaled_integers_run_as_that_precision():
    path = SHARED / "models" / "stream_fsrcnn.onnx"
    run = get_first_run(dspsim.run(path, timing_only=True))
    assert run["macs"] == count_macs_with_onnx(path)
    assert run["weight_bytes"] < 2 * 14_696
    assert get_first_run(dspsim.run(path, {"input_shape": [1, 1, 16, 24]}))["check"]["ok"]


@pytest.mark.parametrize(
    "weights",
    [
        "Constant <value = float[1,1,2,2] {1, 1, 1, 1}> ()",
        "ConstantOfShape <value = float[1] {1}> (s)",
    ],
)
def test_generated_weights_and_dynamic_sizes(save_model, weights):
    path = save_model(
        "(float[N,1,H,W] x) => (float[] y) <int64[4] s = {1, 1, 2, 2}>"
        f"{{ w = {weights} y = Conv(x, w) }}"
    )
    result = dspsim.run(path, inputs=np.arange(6).reshape(1, 1, 2, 3))
    assert result.outputs["y"].tolist() == [[[[8, 12]]]]
    assert get_first_run(result)["check"]["ok"]
    assert get_first_run(dspsim.run(path, {"input_shape": [1, 1, 3, 3]}))["macs"] == 16
    with pytest.raises(dspsim.InputError, match="input_shape"):
        dspsim.run(path)


def test_the_report_notes_a_dynamic_batch(save_model):
    run = get_first_run(dspsim.run(save_model("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }")))
    assert any("batch, taken as 1" in note for note in run["notes"])


def test_outputs_that_are_constants_or_inputs(save_model):
    path = save_model("(float[1,2] x) => (float[1,2] x, int64[2] s) { s = Shape(x) }")
    outputs = dspsim.run(path, inputs={"x": [[3, 4]]}).outputs
    assert {name: value.tolist() for name, value in outputs.items()} == {"x": [[3, 4]], "s": [1, 2]}


def test_a_bias_near_the_int32_maximum_passes_the_check(save_model):
    path = save_model("""(uint8[1,1,1,1] x) => (uint8[1,1,1,1] y) <float one = {1}, uint8 z = {0},
        uint8[1,1,1,1] w = {100}, float step = {21474836}, int32[1] b = {2147483000}>
        { y = QLinearConv(x, one, z, w, one, z, step, z, b) }""")
    result = dspsim.run(path, inputs=[[[[200]]]])
    # (200 * 100 + 2147483000) / 21474836, whose sum would wrap in 32 bits.
    assert result.outputs["y"].item() == 100
    assert get_first_run(result)["check"]["ok"]


def test_the_manuals_layer_lists_run(tmp_path):
    manual = (ROOT / "docs" / "networks.md").read_text()
    layer_lists = [
        text for text in re.findall(r"(?s)```yaml\n(.*?)```", manual) if "layers:" in text
    ]
    topologies = re.findall(r"(?s)```csv\n(.*?)```", manual)
    assert layer_lists and topologies
    for name, texts in (("net.yaml", layer_lists), ("net.csv", topologies)):
        for text in texts:
            (tmp_path / name).write_text(text)
            assert get_first_run(dspsim.run(tmp_path / name))["check"]["ok"]
