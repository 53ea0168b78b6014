import random
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from dspsim.analysis.reference.runtime import run_reference
from dspsim.errors import InputError
from dspsim.frontend import folding, limits, loading
from dspsim.frontend.inputs import read_inputs
from dspsim.frontend.onnx_export import export_onnx, open_session
from dspsim.ir.graph import Graph, Node, Tensor
from dspsim.settings import NetworkSource, Preprocess

WEIGHTS = np.random.default_rng(0).standard_normal((64, 2, 3, 3), np.float32)


def parse_model(text, opset=13, **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> net {text}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return model


def make_conv_model(shape="1,2,5,5", element_type="float", weights=WEIGHTS):
    return parse_model(
        f"({element_type}[{shape}] x) => ({element_type}[?,?,?,?] y) {{ y = Conv(x, w) }}",
        w=weights,
    )


@pytest.fixture
def load_graph(tmp_path):
    def load_graph(model, data={}, shapes={}):  # noqa: B006
        path = tmp_path / "net.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return loading.load_network(NetworkSource(path=path, shapes=shapes), 0, data)

    return load_graph


def assert_same_as_file(graph):
    feeds = read_inputs(graph, None, Preprocess(), 0)
    expected = onnxruntime.InferenceSession(graph.source).run(None, feeds)
    onnx.checker.check_model(export_onnx(graph), full_check=True)
    actual = open_session(graph).run(None, feeds)
    for name, actual_values, expected_values in zip(graph.outputs, actual, expected, strict=True):
        assert graph.tensors[name].shape == expected_values.shape
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-5)


@pytest.mark.parametrize("opset", [7, 11, 13, 21])
def test_generated_weights_are_lazy(load_graph, monkeypatch, opset):
    producer = "ConstantOfShape <value = float[1] {0.5}> (s)" if opset > 8 else "Tile(one, s)"
    model = parse_model(
        f"""(float[1,2,9,9] x) => (float[1,4,7,7] y) {{
            s = Constant <value = int64[4] {{4, 2, 3, 3}}> ()
            one = Constant <value = float[1,1,1,1] {{0.5}}> ()
            w = {producer}
            v = Sqrt(w)
            y = Conv(x, v) }}""",
        opset,
    )
    with monkeypatch.context() as patch:
        patch.delattr(folding, "run_graph")
        graph = load_graph(model)
    assert [node.op for node in graph.nodes] == ["Conv"]
    assert_same_as_file(graph)


def test_shape_subgraphs_fold(load_graph):
    graph = load_graph(
        parse_model("""(float[N,4,H,W] x) => (float[N,?] y) {
            s = Shape(x)
            zero = Constant <value_int = 0> ()
            axes = Constant <value_ints = [0]> ()
            n = Gather(s, zero)
            batch = Unsqueeze(n, axes)
            size = Size(x)
            each = Div(size, n)
            rest = Unsqueeze(each, axes)
            target = Concat <axis = 0> (batch, rest)
            y = Reshape(x, target) }"""),
        data={"x": (2, 4, 3, 5)},
    )
    assert [node.op for node in graph.nodes] == ["Reshape"]
    assert_same_as_file(graph)


def test_a_branch_on_a_shape_is_taken(load_graph):
    model = parse_model("""(float[N,4,T] x) => (float[] y) {
        s = Shape(x)
        two = Constant <value_ints = [2]> ()
        one = Constant <value_ints = [1]> ()
        length = Gather(s, two)
        single = Equal(length, one)
        z = If (single) <
            then_branch = a () => (float[] p) { p = Squeeze(x, two) },
            else_branch = b () => (float[] q) { q = Identity(x) }>
        y = Relu(z) }""")
    for input_shape, shape in [((1, 4, 1), (1, 4)), ((1, 4, 3), (1, 4, 3))]:
        assert load_graph(model, data={"x": input_shape}).tensors["y"].shape == shape


def test_standardized_weights_fold(load_graph):
    text = """(float[1,2,5,5] x) => (float[1,64,3,3] y) {
        v, mean, variance = BatchNormalization <training_mode = 1> (w, one, one, one, one)
        y = Conv(x, v) }"""
    graph = load_graph(parse_model(text, 15, w=WEIGHTS, one=np.ones(2, np.float32)))
    assert [node.op for node in graph.nodes] == ["Conv"]
    assert_same_as_file(graph)


def test_unsorted_dead_and_duplicate_nodes(load_graph):
    graph = load_graph(
        parse_model(
            """(float[1,2,5,5] x, float[64,2,3,3] w, float[3] unused)
            => (float[?,?,?,?] y, float[?,?,?,?] c) {
                [duplicate] y = Add(r, c)
                dead = own.Mystery(x)
                [duplicate] r = Relu(c)
                c = Conv <weight_size = 8> (x, w) }""",
            w=WEIGHTS,
        )
    )
    assert [node.name for node in graph.nodes] == ["Conv_3", "duplicate", "duplicate_2"]
    assert graph.inputs == ("x", "unused")
    feeds = {"x": np.ones((1, 2, 5, 5), np.float32), "unused": np.ones(3, np.float32)}
    sums = WEIGHTS.sum(axis=(1, 2, 3))
    for model in (None, graph.source):
        y = run_reference(graph, feeds, model)["y"]
        np.testing.assert_allclose(y[0, :, 0, 0], sums + np.maximum(sums, 0), atol=1e-5)


def test_local_functions_are_inlined(load_graph):
    graph = load_graph(
        parse_model("""(float[2,3] x) => (float[2,3] y) { y = own.Twice(x) }
            <domain: "own", opset_import: ["": 13]> Twice (a) => (b)
            { r = Relu(a) b = Add(r, r) }""")
    )
    assert [node.op for node in graph.nodes] == ["Relu", "Add"]
    assert_same_as_file(graph)


@pytest.mark.parametrize("batch", ["N", "-1", "?"])
def test_a_dynamic_batch_is_one_and_noted(load_graph, batch):
    graph = load_graph(make_conv_model(f"{batch},2,5,5"))
    assert graph.tensors["y"].shape == (1, 64, 3, 3)
    assert "dynamic batch, taken as 1" in graph.notes[0]
    assert_same_as_file(graph)


def test_dynamic_sizes_come_from_the_data_or_the_setting(load_graph):
    model = make_conv_model("N,2,H,W")
    assert load_graph(model, data={"x": (3, 2, 4, 6)}).tensors["y"].shape == (3, 64, 2, 4)
    assert load_graph(model, shapes={"": (1, 2, 7, 7)}).tensors["y"].shape == (1, 64, 5, 5)
    with pytest.raises(InputError, match=r"input 'x' has dynamic.*input_shape"):
        load_graph(model)
    with pytest.raises(InputError, match=r"takes \[N, 2, H, W\], but the array"):
        load_graph(model, data={"x": (1, 3, 4, 4)})


def test_the_setting_replaces_a_saved_size(load_graph):
    graph = load_graph(make_conv_model(), shapes={"x": (1, 2, 9, 9)})
    assert (graph.tensors["y"].shape, graph.source) == ((1, 64, 7, 7), None)


@pytest.mark.parametrize(
    ("element_type", "dtype", "precision"),
    [("float16", np.float16, None), ("double", np.float64, None), ("int8", np.int8, "int8")],
)
def test_other_types_are_read_as_float32(load_graph, element_type, dtype, precision):
    graph = load_graph(make_conv_model(element_type=element_type, weights=WEIGHTS.astype(dtype)))
    assert {tensor.dtype for tensor in graph.tensors.values()} == {np.dtype(np.float32)}
    assert np.array_equal(graph.tensors["w"].load(), WEIGHTS.astype(dtype))
    assert (graph.source, graph.precision) == (None, precision)
    assert np.dtype(dtype).name in graph.notes[0]


def test_dequantized_weights_stay_integers(load_graph):
    text = """(float[1,2,5,5] x) => (float[1,64,3,3] y) <float s = {0.1}, int8 z = {0}> {
        q = QuantizeLinear(w, s, z)
        d = DequantizeLinear(q, s, z)
        y = Conv(x, d) }"""
    graph = load_graph(parse_model(text, w=WEIGHTS))
    assert [node.op for node in graph.nodes] == ["DequantizeLinear", "Conv"]
    assert graph.tensors["q"].load().dtype == np.int8


def make_external_model(location):
    model = make_conv_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=8)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def test_external_weights(load_graph, tmp_path):
    model = make_external_model("w.bin")
    weights = load_graph(model).tensors["w"]
    assert weights.missing and weights.shape == WEIGHTS.shape
    with pytest.raises(InputError, match=r"'w\.bin' is missing"):
        weights.load()
    (tmp_path / "w.bin").write_bytes(bytes(100))
    with pytest.raises(InputError, match="truncated"):
        load_graph(model).tensors["w"].load()
    (tmp_path / "w.bin").write_bytes(bytes(8) + WEIGHTS.tobytes())
    assert_same_as_file(load_graph(model))


def test_external_weights_outside_the_directory(load_graph, tmp_path, tmp_path_factory):
    outside_path = tmp_path_factory.mktemp("elsewhere") / "w.bin"
    outside_path.write_bytes(bytes(8) + WEIGHTS.tobytes())
    (tmp_path / "link.bin").symlink_to(outside_path)
    for location in (str(outside_path), f"../{outside_path.parent.name}/w.bin", "link.bin"):
        with pytest.raises(InputError, match="outside the model's directory"):
            load_graph(make_external_model(location))


def test_one_message_lists_every_unsupported_node(load_graph):
    model = parse_model(
        """(float[1,2,2,2] x) => (float[] y) {
            [first] a = own.Other(x)
            [oversized] b = Conv(x, w)
            [second] c = own.Mystery(a, b)
            [valid] d = Relu(c)
            [third] y = own.Other(d) }""",
        w=WEIGHTS,
    )
    with pytest.raises(InputError) as exception_info:
        load_graph(model)
    message = str(exception_info.value)
    for part in ("4 of its nodes", "own.Other 'first', 'third'", "Conv 'oversized'", "own.Mystery"):
        assert part in message
    assert "'valid'" not in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"PK\x03\x04 an archive", "not an ONNX model"),
        (make_conv_model().SerializeToString()[:2000], "truncated"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (parse_model("(float[1] x) => (float[1] y) { y = Relu(x) }", 6), "opset 6"),
        (
            parse_model("(float[1] x) => (float[1] y) { y = Add(x, z) }"),
            "'z', which no node produces",
        ),
        (parse_model("(float[1] x) => (float[1] y) { z = Relu(y) y = Add(x, z) }"), "cycle"),
        (make_conv_model("1,2,999999,999999"), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_files(load_graph, content, message):
    with pytest.raises(InputError, match=rf"(?s)net\.onnx.*{message}"):
        load_graph(content)


def test_limits_on_files_and_nodes(load_graph, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODE_COUNT", 0)
    with pytest.raises(InputError, match="more than 0 nodes"):
        load_graph(make_conv_model())
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", 100)
    with pytest.raises(InputError, match="over the limit of 100"):
        load_graph(make_conv_model())


def test_corrupt_files_give_a_graph_or_a_message(load_graph):
    model = parse_model(
        """(float[N,2,5,5] x) => (float[] y) {
            c = Conv <strides = [1, 1], group = 1> (x, w)
            p = MaxPool <kernel_shape = [2, 2]> (c)
            s = Shape(p)
            r = Reshape(p, s)
            y = Softmax <axis = 1> (r) }""",
        w=WEIGHTS[:1, :, :1, :1],
    )
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        data = bytearray(model.SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 7, 8, 65, 127, 200])
        try:
            outcomes.add(type(load_graph(bytes(data))))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {Graph, InputError}


def test_export_joins_nodes_of_different_opsets():
    tensors = {name: Tensor(name, (3,), np.dtype(np.float32)) for name in "xcy"}
    old = Node("Clip", "clip", ("x",), ("c",), {"min": 0, "max": 2}, opset=7)
    graph = Graph("net", (old, Node("Relu", "relu", ("c",), ("y",))), tensors, ("x",), ("y",))
    for form in (graph, replace(graph, nodes=(replace(old, fused=graph.nodes[1:]),))):
        (y,) = open_session(form).run(None, {"x": np.array([-1, 1, 3], np.float32)})
        assert y.tolist() == [0, 1, 2]
