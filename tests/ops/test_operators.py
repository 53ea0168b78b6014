"""Operators against onnxruntime: on arbitrary tiles, on integers, and on whole chips."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dspsim
from dspsim.ir.graph import HOST_OPERATOR, LOOKUP_OPERATOR, Quantization
from dspsim.ops.registry import OPERATORS, lower_graph
from dspsim.settings import MappingOptions
from tests.support.geometries import (
    FAMILIES,
    RandomModel,
    add_conv_transpose,
    add_dilated_window,
    add_matmul,
)
from tests.support.tiles import run_tiles

POOL3D_LAYOUTS = ("batch", "width", "height")
SMALL = {"platform.local.size": "16 KiB", "platform.local.reserve": 0}


def generate_models(family, seeds):
    for seed in seeds:
        model = RandomModel(seed)
        family(model)
        yield seed, model


def add_epilogues(model):
    """A residual and an activation behind each output, and a Concat that they write into."""
    for name, values in model.run_reference().items():
        other = model.add_input(*(model.draw_choice(1, size, size) for size in values.shape))
        y = model.add_node("LeakyRelu", model.add_node("Add", name, other))
        if values.ndim:
            model.add_node(
                "Concat",
                model.add_input(*values.shape),
                y,
                axis=model.draw_integer(0, values.ndim - 1),
            )


def draw_options(model):
    return MappingOptions(
        conv3d=model.draw_choice("splice", "splice", "native"),
        pool3d=model.draw_choice(*POOL3D_LAYOUTS),
    )


def assert_matches(outputs, model, seed=0):
    for name, expected_values in model.run_reference().items():
        assert outputs[name].shape == expected_values.shape, seed
        np.testing.assert_allclose(
            outputs[name], expected_values, 1e-4, 1e-4, err_msg=f"seed {seed}"
        )


def lower_nests(model, **options):
    return lower_graph(model.import_graph(), MappingOptions(**options)).nests


@pytest.mark.parametrize("family", FAMILIES)
def test_any_tiles_give_the_same_values(family):
    for seed, model in generate_models(family, range(40)):
        assert_matches(
            run_tiles(lower_graph(model.import_graph(), draw_options(model)), model.feeds, seed),
            model,
            seed,
        )


# A product takes integers only with integer weights, which the chips below give it.
@pytest.mark.parametrize(
    "family",
    [
        family
        for family in FAMILIES
        if family not in (add_conv_transpose, add_matmul, add_dilated_window)
    ],
)
def test_inputs_and_outputs_may_each_have_their_own_scale(family):
    for seed, model in generate_models(family, range(40, 65)):
        graph = model.import_graph()
        tensors, stored = dict(graph.tensors), dict(model.feeds)

        def quantize_randomly(name, values, model=model, tensors=tensors):
            dtype, max_step = model.draw_choice(("i1", 100), ("u1", 100), ("i2", 2000), (None, 0))
            if dtype is None or values.dtype != np.float32:
                return None
            scale = np.array(max(abs(values).max(), 0.1) / max_step, np.float32)
            quant = Quantization(
                scale, np.array(model.draw_integer(-9, 9) + 128 * (dtype == "u1"), dtype)
            )
            tensors[name] = replace(tensors[name], dtype=np.dtype(dtype), quant=quant)
            return quant

        for name, values in model.feeds.items():
            if quant := quantize_randomly(name, values):
                steps = np.rint(values / quant.scale)
                stored[name] = steps + quant.zero_point
                model.feeds[name] = np.asarray(steps * quant.scale)
        expected = model.run_reference()
        quants = {name: quantize_randomly(name, values) for name, values in expected.items()}
        actual = run_tiles(
            lower_graph(replace(graph, tensors=tensors), draw_options(model)), stored, seed
        )
        for name, expected_values in expected.items():
            if quant := quants[name]:
                steps = actual[name].astype(float) - quant.zero_point
                assert abs(steps - expected_values / quant.scale).max() < 0.55, seed
            else:
                np.testing.assert_allclose(
                    actual[name], expected_values, 1e-4, 1e-4, err_msg=f"seed {seed}"
                )


@pytest.mark.parametrize("family", FAMILIES)
def test_on_any_chip(family, tmp_path):
    for seed, model in generate_models(family, range(65, 73)):
        if seed >= 69:
            add_epilogues(model)
        platform = ("c6678", "gap8-dory", "c6678", "gap8-autotiler")[seed % 4]
        overrides = {
            "platform": platform,
            "platform.cores": model.draw_choice(1, 3, 8),
            "platform.local.size": model.draw_choice("4 KiB", "16 KiB"),
            "mapping.pool3d": model.draw_choice(*POOL3D_LAYOUTS),
        }
        result = model.run_model(tmp_path, {**SMALL, **overrides})
        (run,) = result.to_dict()["runs"]
        assert run["check"]["ok"] and run["cycles"] >= run["lower_bound_cycles"], seed
        if platform == "c6678":
            assert_matches(result.outputs, model, seed)


LARGE = {
    "GlobalAveragePool": lambda model: model.add_node(
        "GlobalAveragePool", model.add_input(1, 3, 100, 100)
    ),
    "AveragePool": lambda model: model.add_node(
        "AveragePool", model.add_input(1, 2, 10000), kernel_shape=[5000], strides=[5000]
    ),
    "MaxPool": lambda model: model.add_node(
        "MaxPool", model.add_input(1, 2, 80, 80), kernel_shape=[70, 70]
    ),
    "Softmax": lambda model: model.add_node(
        "Softmax", model.add_feed(1000 * model.draw_values(2, 20000))
    ),
    "ArgMax": lambda model: model.add_node(
        "ArgMax", model.add_feed(model.draw_values(2, 20000).round()), axis=1
    ),
    "InstanceNormalization": lambda model: model.add_node(
        "InstanceNormalization",
        model.add_feed(10 + model.draw_values(1, 2, 100, 100)),
        model.draw_values(2),
        model.draw_values(2),
    ),
    "Pad": lambda model: model.add_node(
        "Pad", model.add_input(1, 3, 80, 80), [0, 0, 40, 40] * 2, mode="reflect"
    ),
    "Gather": lambda model: model.add_node(
        "Gather", model.draw_values(9000, 2), model.add_feed(np.array([[8999, -9000, 4500]]))
    ),
    "Resize": lambda model: model.add_node(
        "Resize", model.add_input(1, 1, 200, 200), "", "", [1, 1, 5, 5], mode="linear", antialias=1
    ),
}


@pytest.mark.parametrize("op", LARGE)
def test_a_receptive_field_may_exceed_the_local_memory(op, tmp_path):
    LARGE[op](model := RandomModel())
    assert_matches(model.run_model(tmp_path, SMALL).outputs, model)


def test_a_softmax_may_start_with_a_run_of_masked_logits():
    model = RandomModel()
    model.add_node("Softmax", model.add_feed(np.float32([[-np.inf] * 7 + [0, 0]])))
    for seed in range(6):
        (actual,) = run_tiles(
            lower_graph(model.import_graph(), MappingOptions()), model.feeds, seed
        ).values()
        assert actual.tolist() == [[0] * 7 + [0.5, 0.5]]


def test_3d_pooling_is_two_nests_with_three_frame_layouts(tmp_path):
    model = RandomModel()
    model.add_node(
        "AveragePool", model.add_input(1, 4, 8, 24, 24), kernel_shape=[3, 3, 3], pads=[1] * 6
    )
    assert len(lower_nests(model, conv3d="native")) == 1
    # Maps of 8 frames, 24 rows, 24 columns and 4 channels: how far apart successive frames lie.
    for layout, frame_stride in zip(POOL3D_LAYOUTS, (24 * 24 * 4, 4, 24 * 4)):
        first, second = lower_nests(model, pool3d=layout)
        assert (first.operations_per_iteration, second.operations_per_iteration) == (9, 3)
        concatenated = second.inputs[0].view
        assert concatenated.strides[concatenated.shape.index(8)] == frame_stride
    results = [model.run_model(tmp_path, {"mapping.pool3d": layout}) for layout in POOL3D_LAYOUTS]
    assert len({result.to_dict()["runs"][0]["cycles"] for result in results}) == 3
    for result in results:
        assert_matches(result.outputs, model)


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    model = RandomModel()
    model.add_node(
        "ConvTranspose",
        model.add_input(1, 6, 5, 7),
        model.draw_values(6, 8, 4, 4),
        strides=[2, 2],
        pads=[1] * 4,
    )
    (nest,) = lower_nests(model)
    iteration_count = np.prod([dim.size for dim in nest.dims]) * nest.operations_per_iteration
    assert nest.macs == iteration_count == 5 * 7 * 6 * 8 * 16


@pytest.mark.parametrize("chained", [True, False])
def test_a_dense_block_copies_nothing(chained):
    model = RandomModel()
    features = [concatenated := model.add_node("Relu", model.add_input(1, 2, 3, 3))]
    for index in range(1, 5):
        features.append(model.add_node("Conv", concatenated, model.draw_values(2, 2 * index, 1, 1)))
        concatenated = model.add_node(
            "Concat", *([concatenated, features[-1]] if chained else features), axis=1
        )
    assert [nest.op for nest in lower_nests(model)] == ["Relu", *["Conv"] * 4]
    assert_matches(
        run_tiles(lower_graph(model.import_graph(), MappingOptions()), model.feeds), model
    )


def test_a_channel_shuffle_is_one_copy_and_keeps_channels_last():
    model = RandomModel()
    x = model.add_node("Reshape", model.add_input(1, 6, 4, 5), [1, 2, 3, 4, 5])
    model.add_node("Reshape", model.add_node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 6, 4, 5])
    lowered = lower_graph(model.import_graph(), MappingOptions())
    (binding,) = lowered.outputs.values()
    assert len(lowered.nests) == 1 and binding.view.strides[1:] == (1, 30, 6)


def test_views_cost_no_cycles():
    model = RandomModel()
    _, x = model.add_node("Split", model.add_input(1, 6, 4, 5), axis=1, num_outputs=2, outputs=2)
    x = model.add_node("Slice", model.add_node("Reshape", x, [1, 3, 20]), [1], [20], [2], [2])
    model.add_node(
        "Gather",
        model.add_node("Unsqueeze", model.add_node("Transpose", x), [0]),
        [2, 1, 0],
        axis=2,
    )
    assert not lower_nests(model)


@pytest.mark.parametrize(
    ("op", "arguments", "attrs", "reason"),
    [
        ("Reshape", [[5, -1]], {}, "cannot reshape"),
        ("Transpose", [], {"perm": [0, 1, 1, 2]}, "must be distinct"),
        ("Softmax", [], {"axis": 4}, "in range for rank 4"),
        ("MaxPool", [], {"kernel_shape": [5, 5]}, "larger than its padded input"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "auto_pad": "SAME"}, "auto_pad 'SAME'"),
        ("Pad", [[0, 0, 4, 0] * 2], {"mode": "reflect"}, "cannot reflect 4 values"),
        ("Gather", [[3]], {"axis": 1}, "outside an axis of 3"),
        ("Resize", ["", np.float32([1, 1, 0, 2])], {}, "positive scale"),
        ("Dropout", [np.float32(0.5), True], {}, "training mode"),
        ("Add", [np.float32([1, 2, 3])], {}, "do not broadcast"),
        ("DepthToSpace", [], {"blocksize": 2}, "are not divisible into blocks"),
    ],
)
def test_an_unsupported_node_error_states_the_reason(op, arguments, attrs, reason):
    model = RandomModel()
    model.add_node(op, model.add_input(1, 3, 4, 4), *arguments, **attrs)
    with pytest.raises(dspsim.InputError, match=reason):
        model.import_graph()


def test_the_manual_names_every_operator():
    manual = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    assert {*OPERATORS} - {HOST_OPERATOR, LOOKUP_OPERATOR} <= set(re.findall(r"\w+", manual))
