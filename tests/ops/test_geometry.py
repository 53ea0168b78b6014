"""Dilated windows, strided slices and transposed convolutions cost what their plain forms do."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import dspsim
from dspsim.ir.graph import Quantization
from dspsim.ops.registry import lower_graph
from dspsim.settings import MappingOptions
from tests.support.geometries import RandomModel
from tests.support.tiles import run_tiles


@pytest.fixture
def simulate_graph(tmp_path):
    def simulate_model(model, platform="gap8-dory"):
        onnx.save(model.make_proto(), path := tmp_path / "model.onnx")
        return dspsim.run(path, {"platform": platform}, timing_only=True).to_dict()["runs"][0]

    return simulate_model


def make_dilated_model(op, size, dilation, groups=1):
    model, rank = RandomModel(), len(size)
    x, attrs = model.add_input(1, 64, *size), {"dilations": [dilation] * rank}
    if op == "Conv":
        weights = model.draw_values(64, 64 // groups, *[3] * rank)
        model.add_node(op, x, weights, pads=[dilation] * 2 * rank, group=groups, **attrs)
    else:
        model.add_node(op, x, kernel_shape=[3] * rank, auto_pad="SAME_UPPER", **attrs)
    return model


@pytest.mark.parametrize(
    ("op", "size", "dilations", "groups"),
    [
        ("Conv", (65, 65), (12, 24, 36), 1),
        ("Conv", (65, 65), (12,), 64),
        ("Conv", (4000,), (512,), 1),
        ("MaxPool", (65, 65), (12,), 1),
    ],
)
def test_dilation_at_most_doubles_the_cycles(simulate_graph, op, size, dilations, groups):
    undilated = simulate_graph(make_dilated_model(op, size, 1, groups))
    for dilation in dilations:
        dilated = simulate_graph(make_dilated_model(op, size, dilation, groups))
        assert dilated["cycles"] <= 2 * undilated["cycles"], dilation
        assert dilated["macs"] == undilated["macs"]


def test_a_small_dilation_stays_on_an_accelerator_with_a_fixed_window(simulate_graph):
    runs = [simulate_graph(make_dilated_model("Conv", (65, 65), each), "gap9") for each in (1, 2)]
    assert runs[1]["layers"][-1]["unit"] == "accelerator"
    assert runs[1]["cycles"] <= 2 * runs[0]["cycles"]


def test_zero_taps_of_merged_phases_are_padding(simulate_graph):
    model = RandomModel()
    operands = (model.add_input(1, 8, 16, 16), model.draw_values(8, 1, 9, 9))
    model.add_node("ConvTranspose", *operands, strides=[2, 2], pads=[4, 4, 3, 3])
    run = simulate_graph(model, "ideal")
    assert run["executed_macs"] == run["macs"] == 8 * 16 * 16 * 81
    # Four phases of 5x5 taps stand for the 81.
    parts = run["compute_breakdown"]
    assert parts["padding"] / parts["macs"] == pytest.approx(19 / 81)


@pytest.mark.parametrize(
    ("starts", "max_ratio"),
    [
        ([(0, 0), (1, 0), (0, 1), (1, 1)], 1.02),
        ([(0, 0), (0, 1), (1, 0), (1, 1)], 1.02),
        ([(0, 0), (1, 1), (0, 1), (1, 0)], 2.5),
    ],
)
def test_slices_that_tile_a_tensor_cost_as_space_to_depth(simulate_graph, starts, max_ratio):
    reference, model = RandomModel(), RandomModel()
    reference.add_node("SpaceToDepth", reference.add_input(1, 3, 128, 128), blocksize=2)
    x = model.add_input(1, 3, 128, 128)
    slices = [model.add_node("Slice", x, start, [128, 128], [2, 3], [2, 2]) for start in starts]
    model.add_node("Concat", *slices, axis=1)
    assert simulate_graph(model)["cycles"] <= max_ratio * simulate_graph(reference)["cycles"]


@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
@pytest.mark.parametrize(
    ("channels", "taps", "stride", "pad", "output_padding", "equivalent_taps"),
    [(1, 9, 2, 4, 1, 5), (1, 9, 2, 4, 0, 5), (3, 4, 2, 1, 0, 3), (32, 2, 2, 0, 0, 1)],
)
def test_a_transposed_convolution_costs_as_conv_and_depth_to_space(
    simulate_graph, platform, channels, taps, stride, pad, output_padding, equivalent_taps
):
    reference, model, shape = RandomModel(), RandomModel(), (1, 56, 48, 48)
    weights = reference.draw_values(channels * stride**2, 56, equivalent_taps, equivalent_taps)
    pads = [equivalent_taps // 2] * 4
    y = reference.add_node("Conv", reference.add_input(*shape), weights, pads=pads)
    reference.add_node("DepthToSpace", y, blocksize=stride)
    attrs = {"strides": [stride] * 2, "pads": [pad] * 4, "output_padding": [output_padding] * 2}
    weights = model.draw_values(56, channels, taps, taps)
    model.add_node("ConvTranspose", model.add_input(*shape), weights, **attrs)
    assert (
        simulate_graph(model, platform)["cycles"]
        <= 1.3 * simulate_graph(reference, platform)["cycles"]
    )


@pytest.mark.parametrize("channels", [2, 8])
def test_padded_taps_of_combined_phases_hold_the_weight_zero_point(channels):
    model = RandomModel()
    x = model.rng.integers(-9, 9, (1, 2, 6, 6)).astype("f4")
    w = model.rng.integers(-9, 9, (2, channels, 3, 3)).astype("f4")
    y = model.add_node("ConvTranspose", model.add_feed(x), w, strides=[2, 2])
    graph = model.import_graph()
    x_name, w_name = graph.nodes[0].inputs
    zero_points = np.arange(100, 100 + channels, dtype="u1").reshape(1, -1, 1, 1)
    stored_weights, tensors = (w + zero_points).astype("u1"), dict(graph.tensors)
    for name, zero_point, load in (
        (x_name, 50, None),
        (w_name, zero_points, lambda: stored_weights),
    ):
        quant = Quantization(np.ones((), "f4"), np.array(zero_point, "u1"))
        tensors[name] = replace(tensors[name], dtype=np.dtype("u1"), quant=quant, load=load)
    nest_graph = lower_graph(replace(graph, tensors=tensors), MappingOptions())
    assert all(nest.kernel.parameters.phase_windows for nest in nest_graph.nests)
    outputs = run_tiles(nest_graph, {x_name: x + 50})
    np.testing.assert_array_equal(outputs[y], model.run_reference()[y])
