"""Reading an ONNX model while its large weights stay in the file."""

import os
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import dspsim
from dspsim.frontend import loading, onnx_file, onnx_lazy_parser
from dspsim.settings import NetworkSource


def make_matmul_model(size, element_type=onnx.TensorProto.FLOAT):
    values = np.random.default_rng(0).integers(-7, 8, (size, size))
    weights = numpy_helper.from_array(
        values.astype(helper.tensor_dtype_to_np_dtype(element_type)), "w"
    )
    # Written after the bytes, as onnx does for a model that once had external data.
    weights.data_location = onnx.TensorProto.DEFAULT
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]> net (float[1,{size}] x) => (float[] y)
        <float[1] b = {{2.0}}> {{ f = Cast <to = 1> (w) p = MatMul(x, f) y = Add(p, b) }}"""
    )
    model.graph.initializer.insert(0, weights)
    model.doc_string = "x" * 70_000
    return model, values


@pytest.mark.parametrize("element_type", ["FLOAT", "FLOAT16", "BFLOAT16", "INT8", "INT4", "INT64"])
def test_large_weights_of_each_type_come_from_the_file(tmp_path, element_type):
    model, values = make_matmul_model(400, onnx.TensorProto.DataType.Value(element_type))
    onnx.save(model, path := tmp_path / "net.onnx")
    lazy_model = onnx_file.read_model(path)
    assert [tensor.name for tensor in lazy_model.graph.initializer] == ["w", "b"]
    assert not lazy_model.graph.initializer[0].raw_data and not onnx_file.list_weight_files(path)
    onnx_file.inline_weights(lazy_model, path)
    np.testing.assert_array_equal(
        numpy_helper.to_array(lazy_model.graph.initializer[0]).astype(int), values
    )


def test_timing_reads_no_weights_and_a_result_outlives_the_file(tmp_path):
    model, values = make_matmul_model(2048)
    onnx.save(model, path := tmp_path / "net.onnx")
    x = np.ones((1, 2048), np.float32)
    result = dspsim.run(path, inputs={"x": x})
    tracemalloc.start()
    loading.load_network(NetworkSource(path=path), 0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 10
    path.unlink()
    result.save(tmp_path / "report")
    np.testing.assert_array_equal(result.outputs["y"], x @ values + 2)


def test_a_file_that_changes_is_not_misread(tmp_path):
    onnx.save(make_matmul_model(200)[0], path := tmp_path / "net.onnx")
    weights = onnx_file.read_constants(onnx_file.read_model(path).graph, path)["w"]
    onnx.save(make_matmul_model(201)[0], path)
    with pytest.raises(dspsim.InputError, match="has changed"):
        weights.load()


def test_corrupt_files_read_as_protobuf_reads_them(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_lazy_parser, "_MIN_DEFERRED_BYTES", 16)
    model, rng, outcomes = make_matmul_model(3)[0], random.Random(0), set()
    model.ClearField("doc_string")
    for _ in range(1500):
        data = bytearray(model.SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 8, 42, 58, 74, 127, 200, 255])
        (path := tmp_path / "net.onnx").write_bytes(data[: rng.choice([None, None, -40])])
        with path.open("rb") as stream:
            try:
                expected = onnx.load_model_from_string(path.read_bytes())
            except DecodeError:
                outcomes.add("refused")
                with pytest.raises(DecodeError):
                    onnx_lazy_parser.parse_model_lazily(stream)
                continue
            lazy_model = onnx_lazy_parser.parse_model_lazily(stream)
            for proto in lazy_model.graph.initializer:
                if (
                    proto.external_data
                    and proto.external_data[0].key == onnx_lazy_parser.FINGERPRINT_KEY
                ):
                    outcomes.add("skipped")
                    offset, length = (int(entry.value) for entry in proto.external_data[1:])
                    proto.raw_data = os.pread(stream.fileno(), length, offset)
                    del proto.external_data[:]
        for proto in (*expected.graph.initializer, *lazy_model.graph.initializer):
            proto.ClearField("data_location")
        assert lazy_model == expected
    assert outcomes == {"refused", "skipped"}
