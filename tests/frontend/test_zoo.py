import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from dspsim.errors import InputError
from dspsim.frontend import loading, seeded
from dspsim.frontend.onnx_export import make_node_proto, make_value_info, open_session
from dspsim.frontend.zoo import registry
from dspsim.settings import NetworkSource


def load_zoo_network(name, seed=0, data={}, shapes={}, **options):  # noqa: B006
    return loading.load_network(NetworkSource(zoo=name, options=options, shapes=shapes), seed, data)


def infer_onnx_shapes(graph):
    """Shapes by onnx's inference, from the nodes and the shapes of inputs and weights alone."""
    declared = [t for t in graph.tensors.values() if t.load or t.name in graph.inputs]
    nodes = [make_node_proto(node) for node in graph.nodes]
    model = helper.make_model(
        helper.make_graph(nodes, "g", list(map(make_value_info, declared)), [])
    )
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    return {
        info.name: tuple(d.dim_value for d in info.type.tensor_type.shape.dim)
        for info in (*inferred.input, *inferred.value_info)
    }


def list_contractions(graph):
    return [node for node in graph.nodes if node.op in ("Conv", "Gemm")]


def count_macs(graph):
    shapes = infer_onnx_shapes(graph)
    return sum(
        math.prod(shapes[node.outputs[0]]) * math.prod(shapes[node.inputs[1]][1:])
        for node in list_contractions(graph)
    )


def count_parameters(graph):
    return sum(
        graph.tensors[name].size for node in list_contractions(graph) for name in node.inputs[1:]
    )


@pytest.mark.parametrize("name", registry.NAMES)
def test_shapes_are_those_that_onnx_infers(name):
    graph = load_zoo_network(name)
    assert {name: tensor.shape for name, tensor in graph.tensors.items()} == infer_onnx_shapes(
        graph
    )


def test_c3d_has_its_exact_size():
    graph = load_zoo_network("c3d")
    assert (count_parameters(graph), count_macs(graph)) == (79_991_015, 38_548_959_232)


@pytest.mark.parametrize(
    ("name", "options", "million_macs", "million_parameters"),
    [
        ("alexnet", {}, 724, 61),
        ("vgg16", {}, 15_470, 138.4),
        ("resnet18", {}, 1_814, 11.7),
        ("resnet50", {}, 4_089, 25.5),
        ("mobilenet_v1", {}, 569, 4.2),
        ("mobilenet_v1", {"width": 0.5, "resolution": 224}, 149, 1.3),
        ("mobilenet_v2", {}, 301, 3.5),
        ("mobilenet_v2", {"width": 1.4}, 582, 6.1),
        ("squeezenet1_1", {}, 349, 1.2),
        ("r2plus1d_18", {}, 40_519, 31.5),
        ("regnet_x_400mf", {}, 414, 5.5),
        ("mobilenet_v3_small_lite", {}, 56, 2.1),
        ("jacintonet11", {}, 406, 2.9),
        ("squeezenet1_1", {"pad": 1, "resolution": 227}, 391, 1.2),
    ],
)
def test_sizes_are_the_well_known_ones(name, options, million_macs, million_parameters):
    graph = load_zoo_network(name, **options)
    assert round(count_macs(graph) / 1e6) == million_macs
    assert round(count_parameters(graph) / 1e6, 1) == million_parameters


@pytest.mark.parametrize(
    "name", ["resnet50", "mobilenet_v1", "mobilenet_v2", "squeezenet1_1", "light"]
)
def test_outputs_are_moderate_and_depend_on_the_input(name):
    graph = load_zoo_network(name, resolution=64)
    session, shape = open_session(graph), graph.tensors["input"].shape
    a, b = (session.run(None, {"input": seeded.sample_normal(i, "x", shape)})[0] for i in range(2))
    assert 0.05 < a.std() < 100
    assert np.abs(a - b).max() > 0.01 * np.abs(a).max()


@pytest.mark.parametrize(
    ("name", "expected_macs"),
    [("resnet8", 12_501_632), ("ds_cnn", 2_656_768), ("autoencoder", 264_192)],
)
def test_mlperf_tiny_networks_have_their_published_macs(name, expected_macs):
    assert count_macs(load_zoo_network(name)) == expected_macs


@pytest.mark.parametrize(
    ("name", "options", "expected_shape"),
    [
        ("fsrcnn", {}, (1, 1, 64, 64)),
        ("fsrcnn", {"scale": 3}, (1, 1, 96, 96)),
        ("unet", {"channels": 4}, (1, 2, 32, 32)),
        ("jsegnet21", {}, (1, 1, 32, 32)),
    ],
)
def test_pixelwise_networks_have_an_output_for_each_pixel(name, options, expected_shape):
    graph = load_zoo_network(name, resolution=32, **options)
    image = seeded.sample_normal(0, "x", graph.tensors["input"].shape)
    (output,) = open_session(graph).run(None, {"input": image})
    assert output.shape == expected_shape
    assert 0.05 < output.std() < 100


def test_weights_depend_on_seed_and_name_alone():
    first = load_zoo_network("resnet18")
    second = load_zoo_network("resnet18")
    other = load_zoo_network("resnet18", seed=1)
    a, b = "layer1.0.conv1.weight", "layer1.1.conv1.weight"
    values = first.tensors[a].load()
    assert not np.array_equal(second.tensors[b].load(), values)
    assert np.array_equal(second.tensors[a].load(), values)
    assert not np.array_equal(other.tensors[a].load(), values)
    assert first.tensors[a].load() is values


def test_weights_are_normally_distributed():
    values = seeded.sample_normal(0, "w", (200_001,), 2.0)
    assert abs(values.mean()) < 0.02
    assert np.mean(np.abs(values) < 2) == pytest.approx(0.6827, abs=0.01)
    assert np.mean(np.abs(values) < 4) == pytest.approx(0.9545, abs=0.005)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("VGG-16", "vgg16"), ("MobileNetV2", "mobilenet_v2"), ("R(2+1)D-18", "r2plus1d_18")],
)
def test_other_spellings(spelling, name):
    assert load_zoo_network(spelling).name == name


def test_an_array_or_a_setting_gives_the_size():
    assert load_zoo_network("resnet18", data={"": (2, 3, 64, 96)}).tensors["input"].shape == (
        2,
        3,
        64,
        96,
    )
    assert load_zoo_network("c3d", shapes={"": (3, 8, 32, 32)}).tensors["input"].shape == (
        1,
        3,
        8,
        32,
        32,
    )
    with pytest.raises(InputError, match=r"takes \[batch, 3, height, width\]"):
        load_zoo_network("resnet18", data={"": (1, 224, 224, 3)})


def test_light_layers_keep_their_rule_and_plain_ones_their_widths():
    light, plain = load_zoo_network("light"), load_zoo_network("plain")
    concats = [node for node in light.nodes if node.op == "Concat"]
    assert concats
    for concat in concats:
        narrow, wide = (light.tensors[name].shape[1] for name in concat.inputs)
        assert light.tensors[f"{concat.name}.mix.weight"].shape == (*[narrow + 3 * wide] * 2, 1, 1)
        assert plain.tensors[concat.name].shape == light.tensors[concat.name].shape


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet188", {}, "did you mean 'resnet18'"),
        ("resnet18", {"width": 2}, "no option 'width'"),
        ("mobilenet_v1", {"width": 0}, "must be a number above 0"),
        ("mobilenet_v1", {"width": 1e300}, "'width' must be"),
        ("vgg16", {"resolution": 8}, "larger than its padded input"),
        ("vgg16", {"resolution": 10**6}, "over the limit"),
        ("light", {"channels": 8, "wide": [3]}, r"P = J \+ 3\*L"),
    ],
)
def test_invalid_options(name, options, message):
    with pytest.raises(InputError, match=message):
        load_zoo_network(name, **options)


def test_the_zoo_needs_no_heavy_library():
    code = (
        "import sys; from dspsim import settings; from dspsim.frontend import inputs, loading;"
        "loading.load_network(settings.NetworkSource(zoo='c3d'), 0);"
        "sys.exit(bool({'onnx', 'onnxruntime', 'numba', 'PIL'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
