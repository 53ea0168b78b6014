"""External data resolves inside the model's directory, wherever the tensor is."""

import numpy as np
import onnx
import pytest

import dspsim
from dspsim.frontend.onnx_file import list_weight_files
from dspsim.kernels.onnx_runtime import OnnxRuntimeError, iterate_messages, run_onnx_model

FILL = "ConstantOfShape <value = float[1] {7}> (s)"
HEAD = "(float[1] x) => (float[1] y) <int64[1] s = {1}, bool yes = {1}>"
MODELS = {
    "attribute": f"{HEAD} {{ [duplicate] c = {FILL} [duplicate] y = Add(x, c) }}",
    "constant": f"{HEAD} {{ c = Constant <value = float[1] {{7}}> () y = Add(x, c) }}",
    "subgraph attribute": f"""{HEAD} {{
        c = If (yes) <then_branch = a () => (float[1] p) {{ p = {FILL} }},
                      else_branch = b () => (float[1] q) {{ q = Identity(x) }}>
        y = Add(x, c) }}""",
    "subgraph initializer": f"""{HEAD} {{
        y = If (yes) <then_branch = a () => (float[1] p) <float[1] c = {{7}}> {{ p = Add(x, c) }},
                      else_branch = b () => (float[1] q) {{ q = Identity(x) }}> }}""",
    "function": f"""{HEAD} {{ y = own.F(x, s) }}
        <domain: "own", opset_import: ["": 13]> F (x, s) => (y) {{ c = {FILL} y = Add(x, c) }}""",
}
X = np.ones(1, np.float32)


@pytest.fixture(params=MODELS)
def save_with_location(request, save_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    np.float32(1234).tofile(tmp_path / "private" / "note.txt")

    def write_model(location):
        model = onnx.load(save_model(MODELS[request.param]))
        (tensor,) = (t for t in iterate_messages(model, onnx.TensorProto) if t.float_data)
        tensor.ClearField("float_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        return save_model(model, path="downloads/m.onnx")

    return write_model


@pytest.mark.parametrize("check", [True, False])
def test_a_file_in_the_working_directory_is_not_read(save_with_location, check):
    with pytest.raises(dspsim.InputError, match=r"'private/note\.txt' is missing"):
        dspsim.run(save_with_location("private/note.txt"), inputs=X, check=check)


def test_a_location_outside_the_directory_is_rejected(save_with_location, tmp_path):
    for location in ("../private/note.txt", str(tmp_path / "private" / "note.txt")):
        with pytest.raises(dspsim.InputError, match="outside the model's directory"):
            dspsim.run(save_with_location(location), timing_only=True)


def test_a_file_beside_the_model_is_read(save_with_location):
    path = save_with_location("fill.bin")
    np.float32(5).tofile(path.parent / "fill.bin")
    result = dspsim.run(path, inputs=X)
    assert result.outputs["y"].tolist() == [6]
    assert result.to_dict()["runs"][0]["check"]["ok"]
    assert list_weight_files(path) == [path.parent / "fill.bin"]


def test_the_runtime_never_receives_external_data(save_with_location):
    model = onnx.load(save_with_location("private/note.txt"), load_external_data=False)
    with pytest.raises(OnnxRuntimeError, match="is missing"):
        run_onnx_model(model, {"x": X})
