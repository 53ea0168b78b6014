import numpy as np
import pytest
from ruamel.yaml import YAML

from dspsim.errors import InputError
from dspsim.frontend import loading
from dspsim.frontend.layer_types import LAYER_BUILDERS
from dspsim.frontend.onnx_export import open_session
from dspsim.settings import NetworkSource


def build_graph(text, shape=(1, 8, 12, 12), data={}):  # noqa: B006
    layers = tuple(YAML(typ="safe").load(f"[{text}]"))
    locations = tuple(f"net.yaml, line {number + 3}" for number in range(len(layers)))
    shapes = {"": shape} if shape else {}
    return loading.load_network(
        NetworkSource(layers=layers, shapes=shapes, location="net.yaml", layer_locations=locations),
        0,
        data,
    )


def compute_output_shapes(graph):
    feeds = {name: np.ones(graph.tensors[name].shape, np.float32) for name in graph.inputs}
    shapes = [output.shape for output in open_session(graph).run(None, feeds)]
    assert shapes == [graph.tensors[name].shape for name in graph.outputs]
    return shapes


@pytest.mark.parametrize(
    "text",
    [
        "{op: conv, channels: 4, kernel: 3, stride: 2, pad: 1, act: relu}",
        "{type: Conv2d, out_channels: 4, kernel_size: [3, 3], strides: 2, padding: [1, 1]}, ReLU",
        "{conv: {filters: 4, kernel: 3x3, stride: 2.0, pads: [1, 1, 1, 1]}}, {op: relu}",
    ],
)
def test_aliases_give_one_network(text):
    graph = build_graph(text)
    assert [node.op for node in graph.nodes] == ["Conv", "Relu"]
    assert graph.nodes[0].name == "conv1"
    assert graph.nodes[0].attrs["pads"] == (1, 1, 1, 1)
    assert compute_output_shapes(graph) == [(1, 4, 6, 6)]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("{op: conv, channels: 6, kernel: 3, dilation: 2, groups: 2, bias: false}", (1, 6, 8, 8)),
        ("{op: conv, channels: 6, kernel: 4, pad: same}", (1, 6, 12, 12)),
        ("{op: depthwise, kernel: [1, 3]}", (1, 8, 12, 10)),
        ("{op: deconv, channels: 2, kernel: 2, stride: 2}", (1, 2, 24, 24)),
        ("{op: maxpool, kernel: 5, ceil: true}", (1, 8, 3, 3)),
        ("{op: avgpool, kernel: 2}, {op: fc, units: 5}, softmax", (1, 5)),
        ("globalavgpool, flatten", (1, 8)),
        ("globalmaxpool, {op: reshape, shape: [2, -1]}", (2, 4)),
        ("{op: upsample, scale: 3, mode: bilinear}", (1, 8, 36, 36)),
        ("batchnorm, lrn, dropout, {op: leaky_relu, alpha: 0.1}, silu, relu6", (1, 8, 12, 12)),
        ("gelu, tanh, hardswish, hardsigmoid, sigmoid", (1, 8, 12, 12)),
        ("{op: light, J: 2, L: 2}", (1, 4, 12, 12)),
        ("{op: light, L: 1, stride: 2}", (1, 6, 6, 6)),
    ],
)
def test_each_layer_type(text, shape):
    assert compute_output_shapes(build_graph(text)) == [shape]


def test_branches_join_and_unconsumed_layers_are_outputs():
    graph = build_graph(
        "{op: conv, name: a, channels: 8, kernel: 1, act: relu},"
        "{op: add, name: sum, from: [a, input]},"
        "{op: concat, name: both, from: [sum, a]},"
        "{op: mul, name: square, from: [a, a]}"
    )
    assert graph.outputs == ("both", "square")
    assert graph.nodes[2].inputs == ("a.relu", "input")
    assert compute_output_shapes(graph) == [(1, 16, 12, 12), (1, 8, 12, 12)]


def test_inputs_from_the_list_or_from_the_data():
    graph = build_graph(
        "{op: input, name: a, shape: [1, 2, 4]}, {op: input, name: b, shape: [1, 3, 4]},"
        "{op: concat, from: [a, b]}",
        shape=None,
    )
    assert compute_output_shapes(graph) == [(1, 5, 4)]
    assert compute_output_shapes(build_graph("{input: [1, 7]}, relu", shape=None)) == [(1, 7)]
    assert build_graph("relu", shape=None, data={"x": (2, 5)}).inputs == ("x",)


def test_a_deep_list_preserves_variance():
    graph = build_graph(",".join(["{op: conv, channels: 64, kernel: 1}, relu"] * 40), (1, 64, 2, 2))
    (output,) = open_session(graph).run(None, {"input": np.ones((1, 64, 2, 2), np.float32)})
    assert 0.01 < output.std() < 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("relu, {op: conv, name: c, channels: 4, kernal: 3}", "line 4: layer 'c'.*mean 'kernel'"),
        ("{op: cnov}", "layer 1: unknown op 'cnov'; did you mean 'conv'"),
        ("{op: conv, kernel: 3}", "needs 'channels'"),
        ("{op: conv, kernel: 3, channels: 2, filters: 3}", "second time"),
        ("{op: conv, kernel: 0, channels: 2}", "'kernel' must be an integer from 1"),
        ("{op: conv, kernel: 3, channels: 2.5}", "'channels' must be"),
        ("{op: conv, kernel: 13, channels: 2}", "layer 'conv1'.*larger than its padded input"),
        ("{op: conv, kernel: 1, channels: 3, groups: 2}", "groups must divide"),
        ("{op: conv, kernel: 1, channels: 4000000000}", "over the limit"),
        ("{op: conv3d, kernel: 3, channels: 2}", r"batch, as in \[1, 1, 8, 12, 12\]"),
        ("relu, {op: add, from: [relu1, inptu]}", "did you mean 'input'"),
        ("{op: add}", "two inputs"),
        ("{op: maxpool, kernel: 2}, {op: add, from: [maxpool1, input]}", "layer 'add1'"),
        ("{op: relu, name: a}, {op: relu, name: a}", "earlier layer has that name"),
        ("{op: light, J: 3, L: 2}", r"P = J \+ 3\*L.*P = 8"),
        ("{op: light, L: 3}", "L from 1 to 2"),
        ("7", "should be like"),
    ],
)
def test_errors_name_the_layer_and_the_remedy(text, message):
    with pytest.raises(InputError, match=f"^net.yaml.*{message}"):
        build_graph(text)


def test_a_shape_without_its_batch_is_not_taken_for_signals():
    with pytest.raises(InputError, match=r"\[1, 3, 32, 32\], or the op as conv1d"):
        build_graph("{op: conv, channels: 4, kernel: 3}", (3, 32, 32))
    assert compute_output_shapes(
        build_graph("{op: conv1d, channels: 4, kernel: 3}", (3, 2, 9))
    ) == [(3, 4, 7)]
    with pytest.raises(InputError, match="needs its input's shape"):
        build_graph("relu", shape=None)


def test_any_values_give_a_network_or_a_message():
    rng = np.random.default_rng(0)
    keys = ["channels", "kernel", "stride", "pad", "groups", "shape", "axis", "scale", "L", "from"]
    values = [
        1,
        2,
        3,
        0,
        -1,
        99,
        "[1, 2]",
        "[2, 2, 2]",
        "[]",
        "same",
        "[input, input]",
        ".nan",
        "{}",
    ]
    built_count = 0
    for _ in range(400):
        op = rng.choice(list(LAYER_BUILDERS))
        entry = {"kernel": 2} if op in ("conv", "deconv", "depthwise", "maxpool", "avgpool") else {}
        entry |= {"channels": 2} if op in ("conv", "deconv", "dense") else {}
        entry |= {key: rng.choice(values) for key in rng.choice(keys, rng.integers(2))}
        pairs = [f"{key}: {value}" for key, value in entry.items()]
        try:
            build_graph(f"{{op: {op}, {', '.join(pairs)}}}", (1, 4, 4, 4)[: rng.integers(1, 5)])
            built_count += 1
        except InputError as error:
            assert str(error).startswith("net.yaml")
    assert built_count > 40
