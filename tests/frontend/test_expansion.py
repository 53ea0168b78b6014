"""Expanded operators run on the DSP, and agree with onnxruntime on the unexpanded model."""

import numpy as np
import onnx
import pytest
from onnx import helper

import dspsim
from dspsim.ops.registry import lower_graph
from dspsim.passes.fuse_epilogues import fuse_epilogues
from dspsim.settings import MappingOptions
from tests.support.geometries import RandomModel
from tests.support.tiles import run_tiles

GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


class ContribModel(RandomModel):
    def add_contrib_node(self, op, *inputs, **attrs):
        return self.add_node(op, *inputs, domain="com.microsoft", **attrs)

    def make_proto(self):
        proto = super().make_proto()
        proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        for info in [info for info in proto.graph.output if not info.name]:
            proto.graph.output.remove(info)
        return proto


def assert_agrees(model, seed=0):
    graph = model.import_graph()
    assert not graph.host_node_names
    outputs = run_tiles(lower_graph(graph, MappingOptions()), model.feeds, seed)
    for name, expected in model.run_reference().items():
        assert outputs[name].shape == expected.shape
        np.testing.assert_allclose(outputs[name], expected, 1e-4, 1e-5)


def add_recurrent(model, op, step_count=4, batch_size=3, optional_inputs=(), **attrs):
    direction_count, hidden_size = 1 + (attrs.get("direction") == "bidirectional"), 5
    row_count, state_shape = GATE_COUNTS[op] * hidden_size, (direction_count, batch_size, 5)
    factories = {
        "B": lambda: model.draw_values(direction_count, 2 * row_count),
        "lengths": lambda: model.add_feed(np.int32([step_count, 1, 2])),
        "h": lambda: model.add_input(*state_shape),
        "c": lambda: model.draw_values(*state_shape),
        "P": lambda: model.draw_values(direction_count, 3 * hidden_size),
    }
    inputs = [make() if name in optional_inputs else "" for name, make in factories.items()]
    return model.add_node(
        op,
        model.add_input(step_count, batch_size, 6),
        model.draw_values(direction_count, row_count, 6) / 2,
        model.draw_values(direction_count, row_count, hidden_size) / 2,
        *inputs[: 5 if op == "LSTM" else 3],
        outputs=3 if op == "LSTM" else 2,
        hidden_size=hidden_size,
        **attrs,
    )


@pytest.mark.parametrize(
    ("op", "optional_inputs", "attrs"),
    [
        ("RNN", "", {}),
        ("RNN", "B h", {"direction": "reverse", "activations": ["Relu"], "clip": 1.5}),
        (
            "RNN",
            "B",
            {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [1.0]},
        ),
        ("GRU", "B", {}),
        ("GRU", "B h lengths", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("GRU", "h", {"linear_before_reset": 1, "clip": 0.7}),
        (
            "GRU",
            "B",
            {
                "activations": ["HardSigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.4, 0.6],
            },
        ),
        ("LSTM", "", {}),
        ("LSTM", "B h c P lengths", {"direction": "bidirectional"}),
        ("LSTM", "B c", {"input_forget": 1, "clip": 0.8, "direction": "reverse"}),
    ],
)
def test_recurrent_layers(op, optional_inputs, attrs):
    model = RandomModel()
    add_recurrent(model, op, optional_inputs=optional_inputs.split(), **attrs)
    assert_agrees(model)


@pytest.mark.parametrize(("op", "nests_per_step"), [("RNN", 1), ("GRU", 2), ("LSTM", 4)])
def test_recurrent_macs_and_fused_gates(op, nests_per_step):
    def lower_nests(step_count):
        model, attrs = RandomModel(), {"linear_before_reset": 1} if op == "GRU" else {}
        add_recurrent(model, op, step_count, 3, ["B"], **attrs)
        return lower_graph(fuse_epilogues(model.import_graph()), MappingOptions()).nests

    assert sum(nest.macs for nest in lower_nests(7)) == 7 * 3 * GATE_COUNTS[op] * 5 * (6 + 5)
    assert len(lower_nests(8)) - len(lower_nests(7)) == nests_per_step


def test_recurrent_weights_are_read_from_ddr_once(tmp_path):
    def get_ddr_read_bytes(step_count):
        add_recurrent(model := RandomModel(), "LSTM", step_count, 1)
        onnx.save(model.make_proto(), tmp_path / "model.onnx")
        run = dspsim.run(tmp_path / "model.onnx", timing_only=True).runs[0]
        return run.to_dict()["ddr_read_bytes"]

    recurrent_weight_bytes = 4 * 5 * 5 * 4
    # Five more steps read inputs and states. Reloading the weights would add five times their size.
    assert get_ddr_read_bytes(10) - get_ddr_read_bytes(5) < 2 * recurrent_weight_bytes


def test_a_spatial_transformer_with_a_batch_of_one():
    model = RandomModel()
    grid = model.add_node("AffineGrid", model.add_input(1, 2, 3), [1, 3, 4, 5])
    model.add_node("GridSample", model.add_input(1, 3, 6, 6), grid)
    assert_agrees(model)


def test_a_recurrent_layer_with_inconsistent_weights_is_rejected():
    model = RandomModel()
    weights = model.draw_values(1, 12, 6), model.draw_values(1, 15, 5)
    model.add_node("GRU", model.add_input(4, 1, 6), *weights, hidden_size=5)
    with pytest.raises(dspsim.InputError, match=r"W has shape \(1, 12, 6\); expected \(1, 15, 6\)"):
        model.import_graph()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc,bchw->bqhw", [(1, 4, 3), (1, 3, 2, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ab, cb -> c", [(3, 4), (5, 4)]),
        ("iij,j->i", [(3, 3, 2), (2,)]),
        ("i,i", [(7,), (7,)]),
        ("ba", [(2, 3)]),
        ("ij,ij->", [(1, 1), (1, 1)]),
    ],
)
@pytest.mark.parametrize("is_first_constant", [False, True])
def test_einsum(equation, shapes, is_first_constant):
    model = RandomModel()
    operands = [model.add_input(*shape) for shape in shapes]
    if is_first_constant and len(shapes) > 1:
        operands[0] = model.feeds.pop(operands[0])
    model.add_node("Einsum", *operands, equation=equation)
    assert_agrees(model)


@pytest.mark.parametrize("attrs", [{}, {"is_causal": 1}, {"softcap": 2.0, "scale": 0.5}])
def test_attention(attrs):
    model = RandomModel(opset=23)
    keys, values = model.add_input(1, 2, 5, 8), model.add_input(1, 2, 5, 6)
    model.add_node("Attention", model.add_input(1, 4, 5, 8), keys, values, **attrs)
    assert_agrees(model)
    operators = {node.op for node in model.import_graph().nodes}
    assert operators.isdisjoint({"Where", "Cast"})
    assert ("Add" in operators) == ("is_causal" in attrs)


def test_rotary_embedding_and_normalizations():
    model = RandomModel(opset=23)
    tables = model.draw_values(1, 3, 4), model.draw_values(1, 3, 4)
    x = model.add_node("RotaryEmbedding", model.add_input(1, 2, 3, 8), *tables)
    model.add_node("RMSNormalization", x, model.draw_values(3, 8), axis=2, epsilon=0.1)
    model.add_node("LpNormalization", x, axis=1, p=1)
    model.add_node("LpNormalization", model.add_feed(np.float32([[0, 0], [3, 4]])))
    assert_agrees(model)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(
    "indices",
    [
        np.stack(np.mgrid[1:3, 0:2], -1),
        np.stack(np.mgrid[0:4, 0:5:2], -1),
        [[3, -1, 0], [0, 2, 1], [1, 1, 1]],
        [[2], [0], [2]],
    ],
)
def test_scatter_with_constant_indices(indices, reduction):
    model, indices = RandomModel(), np.array(indices)
    updates = model.add_input(*indices.shape[:-1], *(4, 5, 2)[indices.shape[-1] :])
    model.add_node("ScatterND", model.add_input(4, 5, 2), indices, updates, reduction=reduction)
    model.add_node("GatherND", model.add_input(4, 5, 2), indices)
    assert_agrees(model)


@pytest.mark.parametrize("indices", [[[1, 2], [1, 2], [1, 2]], [[3, -4], [0, 2]]])
def test_scatter_elements_with_constant_indices(indices):
    model, indices = RandomModel(), np.array(indices)
    updates = model.add_input(*indices.shape)
    model.add_node("ScatterElements", model.add_input(3, 4), indices, updates, axis=1)
    assert_agrees(model)


def test_onnxruntime_fused_operators():
    model = ContribModel()
    x, weights = model.add_input(1, 3, 5, 5), model.draw_values(4, 3, 3, 3)
    for activation, parameters in (("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.1])):
        operands = x, weights, model.draw_values(4), model.add_input(1, 4, 3, 3)
        model.add_contrib_node(
            "FusedConv", *operands, activation=activation, activation_params=parameters
        )
    a, b = model.add_input(2, 3, 4), model.add_input(2, 5, 4)
    model.add_contrib_node("FusedMatMul", a, b, transB=1, alpha=0.5)
    model.add_contrib_node(
        "FusedMatMul",
        model.add_input(4, 2, 3),
        model.add_input(4, 2, 5),
        transA=1,
        transBatchA=1,
        transBatchB=1,
    )
    model.add_contrib_node(
        "FusedGemm",
        model.add_input(2, 4),
        model.draw_values(3, 4),
        model.draw_values(3),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    )
    model.add_contrib_node("Gelu", a)
    model.add_contrib_node("QuickGelu", a, alpha=1.5)
    for op in ("BiasGelu", "FastGelu"):
        model.add_contrib_node(op, a, model.draw_values(4))
    for op, count in (("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)):
        model.add_contrib_node(
            op, a, model.add_input(2, 3, 4), *model.draw_values(count, 4), outputs=4
        )
        model.nodes[-1].output[1:3] = ["", ""]
    assert_agrees(model)


def test_scan_and_counted_loop_are_unrolled():
    model = RandomModel()
    weights = model.get_name(model.draw_values(4, 4))
    scan_body = onnx.parser.parse_graph(f"""
        body (float[1,4] state, float[1,4] x) => (float[1,4] next, float[1,4] y) {{
            transposed = Transpose({weights})
            product = MatMul(state, transposed)
            next = Add(product, x)
            y = Tanh(next) }}""")
    directions = {"scan_input_directions": [1], "scan_output_axes": [1], "scan_input_axes": [1]}
    inputs = model.add_input(1, 4), model.add_input(1, 3, 4)
    model.add_node("Scan", *inputs, outputs=2, body=scan_body, num_scan_inputs=1, **directions)
    loop_body = onnx.parser.parse_graph(f"""
        body (int64 i, bool go, float[1,4] state) => (bool again, float[1,4] next, float[1,4] y)
        <float gain = {{0.5}}> {{
            again = Identity(go)
            offset = Cast<to = 1>(i)
            product = MatMul(state, {weights})
            next = Mul(product, gain)
            y = Add(next, offset) }}""")
    model.add_node("Loop", np.int64(3), True, inputs[0], outputs=2, body=loop_body)
    assert_agrees(model)
    assert len({node.inputs[1] for node in model.import_graph().nodes if node.op == "MatMul"}) == 2


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
def test_a_keyword_spotter_on_a_chip(op, platform, tmp_path):
    model = RandomModel(opset=13)
    final_state = add_recurrent(model, op, 6, 1, ["B"])[1]
    model.add_node("Softmax", model.add_node("MatMul", final_state, model.draw_values(5, 12)))
    run = model.run_model(tmp_path, {"platform": platform}).runs[0]
    assert run.check.ok and not run.host_nodes
    for name, expected in model.run_reference().items():
        tolerance = 1e-5 if platform == "c6678" else 0.1
        np.testing.assert_allclose(run.outputs[name], expected, atol=tolerance)
