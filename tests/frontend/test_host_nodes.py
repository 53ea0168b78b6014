"""Nodes that the DSP cannot run go to the host, at any position, and are reported as untimed."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import dspsim
from dspsim.frontend.compressed import strip_weights
from dspsim.frontend.onnx_import import import_onnx
from tests.support.geometries import RandomModel


def add_conv(model, x):
    return model.add_node("Conv", x, model.draw_values(4, 4, 3, 3) / 4, pads=[1] * 4)


def build_detector(opset=21):
    """Return the model, the names of its host nodes, and the tensors that the DSP hands over."""
    model = RandomModel(opset=opset)
    features = model.add_node("Reshape", add_conv(model, model.add_input(1, 4, 6, 6)), [1, 4, 36])
    boxes = model.add_node("Transpose", features, perm=[0, 2, 1])
    scores = model.add_node("Sigmoid", features)
    thresholds = np.int64([5]), np.float32([0.5]), np.float32([0.7])
    selected = model.add_node("NonMaxSuppression", boxes, scores, *thresholds)
    indices = model.add_node("Gather", selected, np.int64(2), axis=1)
    detections = model.add_node("Gather", boxes, indices, axis=1)
    count = model.add_node("Shape", indices)
    doubled_count = model.add_node("Add", count, count)
    return model, [selected, indices, detections, count, doubled_count], [boxes, scores]


def assert_agrees(run, model, atol=1e-5):
    assert run.check.ok, run.check.problem
    expected = model.run_reference()
    assert list(run.outputs) == list(expected)
    for name, values in expected.items():
        assert run.outputs[name].shape == values.shape
        np.testing.assert_allclose(run.outputs[name], values, atol=atol)


@pytest.mark.parametrize("opset", [11, 21])
def test_postprocessing_runs_on_the_host_and_costs_no_cycles(opset, tmp_path):
    model, host_nodes, boundary = build_detector(opset)
    result = model.run_model(tmp_path)
    assert_agrees(result.runs[0], model)
    assert result.runs[0].host_nodes == host_nodes
    assert result.runs[0].cycles == model.run_model(tmp_path, {"outputs": boundary}).runs[0].cycles


def test_the_command_line_names_host_nodes(tmp_path):
    model, host_nodes, _ = build_detector()
    onnx.save(model.make_proto(), tmp_path / "detector.onnx")
    command = [sys.executable, "-m", "dspsim", "run", tmp_path / "detector.onnx", "--timing-only"]
    process = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    expected = f"the time of 5 host nodes is not counted: {', '.join(host_nodes[:4])} and 1 more"
    assert expected in " ".join(process.stdout.split())
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    assert result["runs"][0]["host_nodes"] == host_nodes


@pytest.mark.parametrize("has_source", [True, False])
def test_a_compressed_model_keeps_its_postprocessing(has_source, tmp_path):
    model = build_detector()[0]
    proto = model.make_proto()
    onnx.save(proto, tmp_path / "model.onnx")
    graph = import_onnx(proto, tmp_path / "model.onnx")
    content = strip_weights(graph if has_source else replace(graph, source=None), ())
    outputs = onnxruntime.InferenceSession(content).run(None, model.feeds)
    for actual, expected in zip(outputs, model.run_reference().values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "atol"),
    [
        ({}, 1e-4),
        ({"dtype": "int8"}, 0.3),
        ({"platform": "gap8-dory"}, 0.3),
        ({"platform": "am572x", "compression.sparsity": 0}, 1e-4),
    ],
)
def test_a_host_node_between_convolutions(overrides, atol, tmp_path):
    model = RandomModel()
    x = add_conv(model, model.add_input(1, 4, 6, 6))
    host_nodes = [model.add_node("CumSum", x, np.int64(1))]
    host_nodes.append(model.add_node("Atan", host_nodes[0]))
    model.add_node("Add", add_conv(model, host_nodes[1]), x)
    run = model.run_model(tmp_path, overrides).runs[0]
    assert_agrees(run, model, atol)
    assert run.host_nodes == host_nodes
    result = run.to_dict()
    assert result["macs"] == 2 * 4 * 4 * 9 * 36
    element_bytes = 1 if atol > 0.1 else 4
    # The host's operand and the model's output.
    assert result["ddr_write_bytes"] >= 2 * 4 * 36 * element_bytes


def test_work_returns_to_the_dsp_when_the_shape_is_static_again(tmp_path):
    model = RandomModel()
    x = add_conv(model, model.add_input(1, 4, 6, 6))
    nonzero = model.add_node("NonZero", model.add_node("Greater", x, np.float32(1)))
    indices = model.add_node("Transpose", nonzero)
    selected = model.add_node("GatherND", x, indices)
    negated = model.add_node("Neg", selected)
    scattered = model.add_node("ScatterND", x, indices, negated)
    add_conv(model, model.add_node("Relu", scattered))
    run = model.run_model(tmp_path).runs[0]
    assert_agrees(run, model)
    assert run.host_nodes == [nonzero, indices, selected, negated, scattered]


def test_both_outputs_of_a_host_node_reach_the_dsp(tmp_path):
    model = RandomModel()
    x = model.add_input(1, 4, 6, 6)
    pooled, indices = model.add_node("MaxPool", x, outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    model.add_node("Add", add_conv(model, pooled), model.add_node("Cast", indices, to=1))
    run = model.run_model(tmp_path).runs[0]
    assert_agrees(run, model, 1e-4)
    assert run.host_nodes == [pooled]


def add_if(model, x, then_expression):
    branches = {
        f"{name}_branch": onnx.parser.parse_graph(f"g () => (float[1,4,6,6] y) {{ y = {body} }}")
        for name, body in (("then", then_expression), ("else", f"Neg({x})"))
    }
    return model.add_node("If", model.add_feed(np.array(True)), **branches)


def test_an_if_reads_outer_tensors(tmp_path):
    model = RandomModel()
    x, gain = add_conv(model, model.add_input(1, 4, 6, 6)), model.get_name(np.float32(3))
    branch = add_if(model, x, f"Mul({x}, {gain})")
    add_conv(model, branch)
    run = model.run_model(tmp_path).runs[0]
    assert_agrees(run, model, 1e-4)
    assert run.host_nodes == [branch]


def test_an_onnxruntime_operator_runs_on_the_host(tmp_path):
    model = RandomModel()
    inverse = model.add_node("Inverse", model.add_input(1, 4, 3, 3), domain="com.microsoft")
    add_conv(model, inverse)
    proto = model.make_proto()
    proto.opset_import.add(domain="com.microsoft", version=1)
    model.make_proto = lambda: proto
    run = model.run_model(tmp_path).runs[0]
    assert_agrees(run, model, 1e-3)
    assert run.host_nodes == [inverse]


def test_an_stft_as_pytorch_exports_it(tmp_path):
    """Its signal has rank 2, which onnxruntime accepts and onnx's shape inference does not."""
    model = RandomModel()
    spectrum = model.add_node("STFT", model.add_input(1, 64), np.int64(8), model.draw_values(16))
    model.add_node("MatMul", spectrum, model.draw_values(2, 3))
    run = model.run_model(tmp_path).runs[0]
    assert_agrees(run, model, 1e-4)
    assert run.host_nodes == [spectrum]


def test_a_model_of_host_nodes_alone(tmp_path):
    model = RandomModel()
    model.add_node("Reshape", model.add_input(2, 6), model.add_feed(np.int64([4, 3])))
    result = model.run_model(tmp_path)
    assert_agrees(result.runs[0], model)
    assert result.runs[0].to_dict()["macs"] == 0
    model.feeds["t1"] = np.int64([5, 3])
    with pytest.raises(dspsim.InputError, match="the host cannot compute 't2'"):
        model.run_model(tmp_path)


def add_conv_after_compress(model, x):
    add_conv(model, model.add_node("Compress", x, model.add_feed(np.array([True])), axis=0))


def add_conv_in_branch(model, x):
    add_if(model, x, f"Conv({x}, {model.get_name(model.draw_values(4, 4, 1, 1))})")


def add_deformable_conv(model, x):
    model.add_node("DeformConv", x, model.draw_values(4, 4, 1, 1), model.add_input(1, 2, 6, 6))


@pytest.mark.parametrize(
    ("add_nodes", "message"),
    [
        (add_conv_after_compress, r"node 't2' \(Compress\).*data-dependent.*host_nodes names them"),
        (add_conv_in_branch, "its subgraph contains Conv.*host_nodes names them"),
        (add_deformable_conv, "host_nodes names them"),
        (lambda model, x: model.add_node("RandomNormalLike", x), "random"),
        (lambda model, x: model.add_node("Det", model.add_input(3)), "not valid ONNX"),
        (lambda model, x: model.add_node("SequenceConstruct", x), "expected a tensor"),
    ],
)
def test_disallowed_host_nodes_are_rejected(add_nodes, message):
    model = RandomModel()
    add_nodes(model, model.add_input(1, 4, 6, 6))
    with pytest.raises(dspsim.InputError) as exception_info:
        model.import_graph()
    assert re.search(message, " ".join(str(exception_info.value).split()))


def test_host_nodes_assigns_products_to_the_host(tmp_path):
    model = RandomModel()
    add_conv_after_compress(model, add_conv(model, model.add_input(1, 4, 6, 6)))
    model.nodes[-1].name = "head[0]/conv"
    run = model.run_model(tmp_path, {"host_nodes": "head[0]/*"}).runs[0]
    assert_agrees(run, model)
    assert run.host_nodes == [model.nodes[1].name, "head[0]/conv"]
    assert run.to_dict()["macs"] == 4 * 4 * 9 * 36
    with pytest.raises(dspsim.InputError, match="no node's name matches 'tail'"):
        model.run_model(tmp_path, {"host_nodes": ["tail"]})
    with pytest.raises(dspsim.InputError, match="resnet18 is not an ONNX model"):
        dspsim.run("resnet18", {"host_nodes": "conv1"}, timing_only=True)
