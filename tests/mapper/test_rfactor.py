"""Split reductions, run on random tiles, against onnxruntime."""

import math
from dataclasses import replace

import numpy as np
import pytest

import dspsim
from dspsim.ir.graph import Quantization
from dspsim.mapper.rfactor import split_reduction
from dspsim.ops.registry import lower_graph
from dspsim.passes.fuse_epilogues import fuse_epilogues
from dspsim.settings import MappingOptions
from tests.support.geometries import RandomModel, add_reduction
from tests.support.tiles import run_tiles


def split_nests(nest_graph, part_count, allows_remainder=False):
    pairs = [split_reduction(nest, part_count, allows_remainder) for nest in nest_graph.nests]
    nests = [each for nest, pair in zip(nest_graph.nests, pairs) for each in pair or (nest,)]
    return replace(nest_graph, nests=tuple(nests))


def add_conv_with_residual(model):
    rank, inputs = model.draw_integer(1, 3), model.draw_choice(4, 6, 9, 11, 12)
    size = model.draw_integers(rank, 1, 4)
    weights, bias = model.draw_values(5, inputs, *[3] * rank), model.draw_values(5)
    y = model.add_node("Conv", model.add_input(2, inputs, *size), weights, bias, pads=[1, 1] * rank)
    model.add_node("Relu", model.add_node("Add", y, model.add_input(2, 5, *size)))


def add_dense_layer(model):
    second = model.draw_choice(model.add_input, model.draw_values)(12, 3)
    model.add_node("Gemm", model.add_input(2, 12), second, model.draw_values(2, 3), alpha=0.5)


@pytest.mark.parametrize("add_nodes", [add_conv_with_residual, add_dense_layer, add_reduction])
def test_split_reductions_match_onnxruntime(add_nodes):
    split_count = 0
    for seed in range(24):
        add_nodes(model := RandomModel(seed))
        options = MappingOptions(
            conv3d=model.draw_choice("splice", "native"),
            layout=model.draw_choice("channels_last", "planes"),
        )
        original = lower_graph(fuse_epilogues(model.import_graph()), options)
        nest_graph = split_nests(original, model.draw_integer(3, 8), bool(seed % 2))
        split_count += len(nest_graph.nests) - len(original.nests)
        outputs = run_tiles(nest_graph, model.feeds, seed)
        for name, expected in model.run_reference().items():
            np.testing.assert_allclose(outputs[name], expected, 1e-4, 1e-4, err_msg=f"seed {seed}")
    assert split_count >= 8


def test_integer_parts_keep_the_zero_points_and_the_bias():
    model = RandomModel()
    x, w, bias = np.arange(8).reshape(1, 8), np.arange(16).reshape(8, 2), np.array([100, -100])
    y = model.add_node("Gemm", model.add_input(1, 8), w.astype("f4"), bias.astype("f4"))
    graph = model.import_graph()
    x_name, w_name, bias_name = graph.nodes[0].inputs

    def quantize_tensor(name, dtype, values=None, zero_point=None):
        quant = zero_point and Quantization(np.ones((), "f4"), np.array(zero_point, dtype))
        load = None if values is None else lambda: values.astype(dtype)
        return name, replace(graph.tensors[name], dtype=np.dtype(dtype), quant=quant, load=load)

    tensors = dict(
        [
            quantize_tensor(x_name, "u1", zero_point=3),
            quantize_tensor(w_name, "i1", w, zero_point=[[1, 2]]),
            quantize_tensor(bias_name, "i4", bias),
            quantize_tensor(y, "i2", zero_point=5),
        ]
    )
    nest_graph = split_nests(lower_graph(replace(graph, tensors=tensors), MappingOptions()), 4)
    assert nest_graph.nests[0].output.view.storage.dtype == np.int32
    expected = (x - 3) @ (w - [1, 2]) + bias + 5
    np.testing.assert_array_equal(run_tiles(nest_graph, {x_name: x})[y], expected)


@pytest.mark.parametrize(("input_count", "part_count"), [(16384, 4), (600, 6), (97, None)])
def test_the_part_count_is_the_largest_divisor(input_count, part_count):
    model = RandomModel()
    model.add_node("MatMul", model.add_input(1, input_count), model.draw_values(input_count, 8))
    (nest,) = lower_graph(model.import_graph(), MappingOptions()).nests
    pair = split_reduction(nest, 6)
    if part_count is None:
        assert pair is None
        return
    first, second = pair
    assert [dim.size for dim in first.dims if dim.name == "parts"] == [part_count]
    assert math.prod(dim.size for dim in first.dims) == first.macs == input_count * 8
    assert (second.macs, second.name) == (0, first.name) and second.step != first.step


def make_dense_network(input_count, output_count):
    return {"input": [1, input_count], "layers": [{"op": "dense", "channels": output_count}]}


def test_a_prime_reduction_is_split_with_a_remainder():
    run = dspsim.run("any", {"network": make_dense_network(16381, 8)}, timing_only=True).runs[0]
    assert run.macs == run.executed_macs == 16381 * 8
    assert run.cycles <= 1.4 * run.lower_bound_cycles


@pytest.mark.parametrize("input_count", [1024, 1021])
@pytest.mark.parametrize("execute", ["expand", "skip_zeros"])
def test_coded_weights_are_split_at_block_boundaries(input_count, execute):
    network = make_dense_network(input_count, 20)
    overrides = {"network": network, "compression": {"sparsity": 0.8, "execute": execute}}
    result = dspsim.run("any", overrides | {"mapping.partition": "reduction"})
    layer = result.runs[0].layers[-1]
    assert result.ok and layer.split == "reduction"
    assert layer.compression["weights"] == input_count * 20
    assert layer.compression["nonzeros"] == pytest.approx(0.2 * input_count * 20, abs=1)
