"""TFLite files as a source for every command, and as untrusted input."""

import json
import random
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from dspsim.frontend.loading import load_network
from dspsim.ir.graph import Graph
from dspsim.settings import NetworkSource
from tests.frontend import test_tflite_operators as cases
from tests.support.tflite_builder import RELU, VALID, TfliteBuilder, run_interpreter

SHARED_MODELS = Path(__file__).parents[3] / "shared" / "models"


def build_classifier(dtype):
    builder = TfliteBuilder((1, 8, 10, 3), dtype)
    x = builder.add_conv(builder.x, (8, 3, 3, 3), fusedActivationFunction=RELU)
    x = builder.add_conv(x, (4, 3, 3, 8), (2, 2), padding=VALID)
    x = builder.add_dense(builder.add_operator("RESHAPE", x, [-1, 48]), 48)
    y = builder.add_operator("SOFTMAX", x, options="Softmax", beta=1, encoding=cases.PROBABILITY)
    return builder, y


@pytest.fixture
def save_classifier(tmp_path):
    def write_model(dtype="int8"):
        builder, output = build_classifier(dtype)
        return builder.save_model(tmp_path, output)

    return write_model


def run_record(*arguments, **options):
    return dspsim.run(*arguments, **options).to_dict()["runs"][0]


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_litert_is_the_reference_and_no_transpose_is_charged(save_classifier, dtype):
    run = run_record(save_classifier(dtype))
    assert (run["check"]["ok"], run["check"]["reference"]) == (True, "LiteRT")
    assert run["dtype"] == ("float32" if dtype == "float32" else "int8")
    assert [layer["op"] for layer in run["layers"]][:3] == ["Conv", "Conv", "Gemm"]
    assert {layer["op"] for layer in run["layers"][3:]} == {"Softmax"}
    assert run["macs"] == 8 * 10 * 8 * 27 + 3 * 4 * 4 * 72 + 48 * 5


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_check_detects_a_wrong_translation(save_classifier, monkeypatch, dtype):
    monkeypatch.setattr("dspsim.frontend.tflite.schema.ACTIVATIONS", ("NONE", "RELU_N1_TO_1"))
    assert not run_record(save_classifier(dtype))["check"]["ok"]


def test_float_inputs_and_outputs_are_converted_by_the_host(tmp_path):
    builder = TfliteBuilder((1, 8, 10, 4))
    builder.dtype = np.dtype(np.int8)
    x = builder.add_conv(builder.add_operator("QUANTIZE", builder.x))
    y = builder.add_operator("DEQUANTIZE", x, encoding={"dtype": "float32"})
    run = run_record(builder.save_model(tmp_path, y), {"platform": "gap8-dory"})
    assert run["check"]["ok"] and not run["notes"]
    assert [layer["op"] for layer in run["layers"]] == ["Conv"]


def test_dynamic_range_weights_run_as_floats(tmp_path):
    builder = TfliteBuilder()
    weights = builder.add_weights(5, 1, 1, 4, axis=0, dtype="int8")
    operands = builder.x, weights, builder.add_weights(5)
    y = builder.add_operator("CONV_2D", *operands, options="Conv2D", strideH=1, strideW=1)
    run = run_record(builder.save_model(tmp_path, y))
    assert run["check"]["ok"] and "dynamic-range" in run["notes"][0]


def test_an_image_an_input_shape_and_outputs(save_classifier, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png")
    overrides = {"outputs": "conv_2d0", "input_shape": [1, 5, 6, 3]}
    result = dspsim.run(save_classifier(), overrides, inputs=tmp_path / "image.png")
    assert result.to_dict()["runs"][0]["check"]["ok"]
    builder = TfliteBuilder((1, 8, 10, 3), "int8")
    y = builder.add_conv(builder.x, (8, 3, 3, 3), fusedActivationFunction=RELU)
    builder.graph.tensors[builder.x].shape = [1, 5, 6, 3]
    x = (pixels[None].astype(int) - 128).astype(np.int8)
    expected = run_interpreter(builder.save_model(tmp_path, y), {"x": x})["conv_2d0"]
    np.testing.assert_allclose(result.outputs["conv_2d0"].astype(int), expected, atol=1)


def test_compress_keeps_names_layouts_and_values(save_classifier, tmp_path):
    path, archive = save_classifier(), tmp_path / "model.dspw"
    assert CliRunner().invoke(app, ["compress", str(path), "-o", str(archive)]).exit_code == 0
    original, restored = (dspsim.run(each, check=False) for each in (path, archive))
    assert list(restored.outputs) == ["softmax4"]
    assert np.array_equal(restored.outputs["softmax4"], original.outputs["softmax4"])
    assert len(restored.to_dict()["runs"][0]["layers"]) == len(
        original.to_dict()["runs"][0]["layers"]
    )


def test_timing_needs_no_litert(save_classifier):
    code = """if True:
        import json, sys
        sys.modules["ai_edge_litert"] = sys.modules["onnxruntime"] = None
        import dspsim
        print(dspsim.run(sys.argv[1], timing_only=True).to_dict()["runs"][0]["macs"])"""
    command = [sys.executable, "-c", code, save_classifier()]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == 20_976


def test_a_check_without_litert_names_the_extra(save_classifier, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(dspsim.InputError, match=r"install dspsim\[tflite\]"):
        dspsim.run(save_classifier())


def test_a_model_that_litert_rejects(tmp_path):
    builder = TfliteBuilder(dtype="int8")
    y = builder.add_operator("LOGISTIC", builder.x, encoding={"scale": 0.5})
    with pytest.raises(dspsim.InputError, match=r"LiteRT cannot run this model.*LOGISTIC"):
        dspsim.run(builder.save_model(tmp_path, y))


def test_unsupported_operators_are_listed_with_a_cut(tmp_path):
    builder = TfliteBuilder()
    x = builder.add_operator("Mystery", builder.add_conv(builder.x))
    path = builder.save_model(
        tmp_path, builder.add_operator("SVDF", builder.add_operator("RELU", x))
    )
    message = r"""(?s)2 of its nodes.*custom Mystery 'mystery1'; SVDF.*outputs: \["conv_2d0"\]"""
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.run(path, timing_only=True)
    assert run_record(path, {"outputs": ["conv_2d0"]})["check"]["ok"]


@pytest.mark.skipif(not SHARED_MODELS.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize(
    ("name", "expected_macs"),
    [
        ("dscnn", 125 * 64 * (40 + 4 * (9 + 64)) + 64 * 12),
        ("resnet8", 1024 * 16 * (27 + 2 * 144) + 2 * 256 * 32 * (144 + 288 + 16) + 640),
    ],
)
def test_mlperf_tiny(name, expected_macs):
    run = run_record(SHARED_MODELS / f"mlperf_{name}.tflite")
    assert run["check"]["ok"] and run["check"]["tensors_checked"] > 10
    assert (run["macs"], run["dtype"]) == (expected_macs, "int8")


def load_content(path, content):
    path.write_bytes(content)
    return load_network(NetworkSource(path=path), 0)


def test_every_truncation_is_rejected(save_classifier):
    content = (path := save_classifier()).read_bytes()
    # The last bytes are a string's terminator and padding.
    for size in range(0, len(content) - 8, 7):
        with pytest.raises(dspsim.InputError, match="truncated or corrupt"):
            load_content(path, content[:size])


@pytest.mark.parametrize(
    "build",
    [
        cases.build_convolutions,
        cases.build_slices,
        cases.build_sparse_weights,
        cases.build_detection,
    ],
)
def test_corrupt_files_give_a_graph_or_a_message(build, tmp_path):
    builder = TfliteBuilder(dtype="float32" if build is cases.build_sparse_weights else "int8")
    content, rng, outcomes = builder.serialize_model(build(builder)), random.Random(0), set()
    for _ in range(150):
        data = bytearray(content)
        value = rng.choice([0, 1, 2, 3, 9, 255, -1, -2, 2**31 - 1, -(2**31)])
        struct.pack_into("<i", data, 4 * rng.randrange(len(data) // 4), value)
        try:
            outcomes.add(type(load_content(tmp_path / "model.tflite", data)))
        except dspsim.InputError:
            outcomes.add(dspsim.InputError)
    assert outcomes == {Graph, dspsim.InputError}


def test_shared_tables_cannot_amplify_memory(tmp_path):
    builder = TfliteBuilder()
    builder.graph.tensors[0].name = "x" * 100_000
    content = bytearray(builder.serialize_model(builder.x))
    # Append a vector of 50,000 references to the one tensor, each with that name.
    subgraph = cases.schema.Model.GetRootAs(content).Subgraphs(0)
    field, tensor = subgraph._tab.Pos + subgraph._tab.Offset(4), subgraph.Tensors(0)._tab.Pos
    start, count = len(content), 50_000
    struct.pack_into("<I", content, field, start - field)
    tensor_copy = start + 4 + 4 * count + tensor
    offsets = tensor_copy - (start + 4 + 4 * np.arange(count))
    content += struct.pack("<I", count) + offsets.astype("<u4").tobytes() + content
    tracemalloc.start()
    with pytest.raises(dspsim.InputError, match="more data than the file holds"):
        load_content(tmp_path / "model.tflite", content)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50 * len(content)
