"""Whatever an ONNX file states is honoured or rejected by name, and valid files are checked."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import dspsim
from dspsim.frontend.contrib_attributes import CONTRIB_ATTRIBUTES
from dspsim.frontend.unsupported import find_cut, format_unsupported

CONV = "(float[1,1,3,3] x) => (float[] y) {{ y = Conv <{}> (x, w) }}"
ONES = np.ones((1, 1, 3, 3), np.float32)
LEAKY = """<domain: "own", opset_import: ["": 16]>
    Leaky <alpha: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }"""


def run_checked(path, x, **overrides):
    result = dspsim.run(path, overrides, inputs=np.asarray(x, np.float32))
    assert result.to_dict()["runs"][0]["check"]["ok"]
    return result.outputs


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ("stride = 2", "no attribute 'stride'.*did you mean 'strides'"),
        ('activation = "Relu"', "no attribute 'activation'"),
        ("group = 1, group = 1", "'group' must be given once"),
    ],
)
def test_a_foreign_attribute_is_rejected_by_name(save_model, attribute, message):
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.run(save_model(CONV.format(attribute), w=ONES), timing_only=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.QuickGelu <slope = 0.5> (x)",
        """c = IsNaN(x) y = If (c) <
            then_branch = a () => (float[1] t) { t = LeakyRelu <slope = 0.5> (x) },
            else_branch = b () => (float[1] e) { e = Neg(x) }>""",
    ],
    ids=["contrib", "subgraph"],
)
def test_a_foreign_attribute_is_rejected_in_any_node(save_model, nodes):
    with pytest.raises(dspsim.InputError, match="no attribute 'slope'"):
        dspsim.run(save_model(f"(float[1] x) => (float[] y) {{ {nodes} }}"), timing_only=True)


def test_contrib_attributes_equal_onnxruntimes():
    schemas = {f"{s.domain}.{s.name}".lstrip("."): s for s in get_all_operator_schema()}
    for op, names in CONTRIB_ATTRIBUTES.items():
        assert set(names) == set(schemas[op].attributes), op


def test_an_attribute_of_another_opset_is_rejected(save_model):
    path = save_model("(float[2,3] x) => (float[] y) { y = ReduceMean <axes = [1]> (x) }", 18)
    with pytest.raises(dspsim.InputError, match="opset 18 defines no attribute 'axes'"):
        dspsim.run(path, timing_only=True)


def test_annotations_are_accepted(save_model):
    path = save_model(CONV.format("weight_size = 8, out_bits = 8, __tool = 1"), w=ONES)
    assert run_checked(path, ONES)["y"].item() == 9


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("own.Leaky(x)", -0.5),
        ("own.Leaky <alpha = 0.25> (x)", -0.25),
        ("own.Forward(x)", -0.5),
        ("own.Forward <slope = 0.75> (x)", -0.75),
        ("own.Default(x)", -0.125),
    ],
)
def test_function_attribute_defaults(save_model, call, expected):
    wrappers = "".join(
        f"""<domain: "own", opset_import: ["": 16, "own": 1]>
        {signature} (a) => (b) {{ b = own.Leaky <alpha: float = @slope> (a) }}"""
        for signature in ("Forward <slope>", "Default <slope: float = 0.125>")
    )
    path = save_model(f"(float[1] x) => (float[1] y) {{ y = {call} }} {LEAKY} {wrappers}", 16)
    assert run_checked(path, [-1])["y"].item() == expected


@pytest.mark.parametrize(
    ("body", "depth", "message"),
    [
        ("b = own.F0(a)", 1, "recursive"),
        ("c = own.F{0}(a) b = own.F{0}(c)", 30, "expand to more than 200 nodes"),
    ],
)
def test_unbounded_functions_are_rejected(save_model, monkeypatch, body, depth, message):
    monkeypatch.setattr("dspsim.frontend.limits.MAX_NODE_COUNT", 200)
    functions = "".join(
        f"""<domain: "own", opset_import: ["": 13, "own": 1]>
        F{index} (a) => (b) {{ {body.format(index + 1)} }}"""
        for index in range(depth)
    )
    path = save_model(f"(float[1] x) => (float[1] y) {{ y = own.F0(x) }} {functions}")
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.run(path, timing_only=True)


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
@pytest.mark.parametrize("is_initializer", [False, True])
def test_sparse_constants(save_model, indices, is_initializer):
    model = onnx.load(save_model("(float[1,2] x) => (float[1,2] y) { y = MatMul(x, w) }"))
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([3, 5]), "w"),
        numpy_helper.from_array(np.int64(indices)),
        (2, 2),
    )
    if is_initializer:
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    assert run_checked(save_model(model), [[1, 10]])["y"].tolist() == [[50, 3]]
    assert run_checked(save_model(model), [[1, 10]], outputs=["y", "x"])["y"].tolist() == [[50, 3]]


@pytest.mark.parametrize(
    ("opset", "nodes", "initializers", "x", "expected"),
    [
        (29, "y = Gemm(x, w)", {"w": np.float32([[3], [4]])}, [[1, 2]], [[11]]),
        (
            28,
            "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
            {"s": np.float32(0.5), "z": np.int8(0)},
            [[1.2, 2.4]],
            [[1, 2.5]],
        ),
        (25, "y = Swish(x)", {}, [[0, np.log(3)]], [[0, 0.75 * np.log(3)]]),
        (
            13,
            'c = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (x, w) y = Relu(c)',
            {"w": np.ones((1, 1, 3), np.float32)},
            [[[1, 2, 3, 4, 5]]],
            [[[4, 6, 9, 6, 8]]],
        ),
        (
            13,
            "f = Cast <to = 1> (w) y = MatMul(x, f)",
            {"w": np.full((2, 600), 1.5, ml_dtypes.bfloat16)},
            [[1, 2]],
            np.full((1, 600), 4.5),
        ),
        (
            12,
            "n = LayerNormalization <epsilon = 0.0> (x, g, g) y = Unsqueeze <axes = [0]> (n)",
            {"g": np.float32([2, 3])},
            [[1, 5]],
            [[[0, 6]]],
        ),
        (
            13,
            'y = MaxPool <auto_pad = "SAME_UPPER", dilations = [2], kernel_shape = [2]> (x)',
            {},
            [[[1, 5, 3, 2]]],
            [[[5, 3, 5, 3]]],
        ),
        (
            13,
            'y = Conv <auto_pad = "SAME_UPPER", strides = [4]> (x, w)',
            {"w": np.ones((1, 1, 1), np.float32)},
            [[[1, 2, 3, 4, 5, 6, 7, 8]]],
            [[[1, 5]]],
        ),
        (
            21,
            "f = DequantizeLinear <axis = 0, block_size = 2> (w, s) y = MatMul(x, f)",
            {"w": np.array([[1], [2], [-3], [4]], ml_dtypes.int4), "s": np.float32([[1], [0.5]])},
            [[1, 1, 1, 1]],
            [[3.5]],
        ),
        (
            14,
            "y = SimplifiedLayerNormalization <epsilon = 0.0> (x, g)",
            {"g": np.float32([5, 5])},
            [[1, 7]],
            [[1, 7]],
        ),
    ],
    ids=[
        *("Gemm 29", "QDQ 28", "Swish 25", "dilated SAME", "bfloat16", "LayerNormalization 12"),
        *("dilated SAME pool", "SAME with a long stride", "block scales", "simplified norm"),
    ],
)
def test_models_beyond_onnxruntime_run_and_are_checked(
    save_model, opset, nodes, initializers, x, expected
):
    text = f"(float{list(np.shape(x))} x) => (float[] y) {{ {nodes} }}"
    path = save_model(text, opset, **initializers)
    np.testing.assert_allclose(run_checked(path, x)["y"], expected, atol=1e-6)
    np.testing.assert_allclose(run_checked(path, x, dtype="int8")["y"], expected, atol=0.1)


def test_outputs_cut_a_model_before_unsupported_nodes(save_model):
    path = save_model(
        "(float[2] x) => (float[2] y) { [first] r = Relu(x) n = Neg(r) y = own.Mystery(n, r) }"
    )
    with pytest.raises(dspsim.InputError, match=r'setting outputs: \["n", "r"\]'):
        dspsim.run(path)
    outputs = run_checked(path, [-1, 2], outputs=["n", "r"])
    assert [(name, v.tolist()) for name, v in outputs.items()] == [("n", [0, -2]), ("r", [0, 2])]
    with pytest.raises(dspsim.InputError, match="that is a node, whose output is 'r'"):
        dspsim.run(path, {"outputs": "first"})


def test_outputs_cut_a_zoo_network():
    result = dspsim.run("resnet18", {"outputs": "conv1.relu"}, timing_only=True)
    assert result.to_dict()["runs"][0]["macs"] == 112 * 112 * 64 * 3 * 7 * 7
    with pytest.raises(dspsim.InputError, match="did you mean 'maxpool'"):
        dspsim.run("resnet18", {"outputs": ["maxpol"]}, timing_only=True)


def test_the_unsupported_message_fits_one_screen():
    names = [f"/model/backbone/stage{index}/block/attention/Node_{index}" for index in range(500)]
    nodes = {(f"Op{i}", f"reason {i // 10} " * 40): names for i in range(200)}
    lines = format_unsupported(nodes, names).splitlines()
    assert lines[0] == "100000 of its nodes cannot run:"
    assert lines[1].startswith("- reason 0")
    assert sum(len(line) // 100 + 1 for line in lines) <= 40


def test_the_suggested_cut_omits_inputs_and_constants():
    dataflow = [("a", ["x"], ["p"]), ("k", ["w"], ["c"]), ("b", ["p", "c", "x"], ["q"])]
    dataflow += [("d", ["p"], ["r"]), ("e", ["q", "r"], ["y"])]
    assert find_cut(dataflow, ["x"], ["b"]) == ["p", "r"]


def test_the_check_detects_a_wrong_import(save_model, monkeypatch):
    monkeypatch.setattr("dspsim.frontend.onnx_nodes._read_attribute", lambda attribute: 0.01)
    path = save_model("(float[1] x) => (float[1] y) { y = LeakyRelu <alpha = 0.5> (x) }")
    assert not dspsim.run(path, inputs=[-1]).to_dict()["runs"][0]["check"]["ok"]
