"""TopK, GatherElements and GridSample against onnxruntime, on arbitrary tiles and on chips."""

import numpy as np
import pytest

from dspsim.ops.registry import lower_graph
from dspsim.settings import MappingOptions
from tests.support.geometries import RandomModel
from tests.support.tiles import run_tiles


def add_top_k(model):
    shape = model.draw_integers(model.draw_integer(1, 4), 1, 9)
    axis = model.draw_integer(-len(shape), len(shape) - 1)
    # Rounded values repeat, which tests the order of ties.
    values = np.rint(2 * model.draw_values(*shape)).astype(model.draw_choice("f4", "i8"))
    k, largest = [model.draw_integer(1, shape[axis])], model.draw_integer(0, 1)
    model.add_node("TopK", model.add_feed(values), k, outputs=2, axis=axis, largest=largest)


def add_gather_elements(model):
    shape = model.draw_integers(model.draw_integer(1, 4), 1, 6)
    axis = model.draw_integer(0, len(shape) - 1)
    index_shape = [model.draw_integer(1, 8 if a == axis else n) for a, n in enumerate(shape)]
    indices = model.rng.integers(-shape[axis], shape[axis], index_shape)
    indices = model.add_feed(indices) if model.draw_integer(0, 1) else indices
    model.add_node("GatherElements", model.add_input(*shape), indices, axis=axis)


def add_grid_sample(model):
    rank, batch_size = model.draw_choice(2, 2, 3), model.draw_integer(1, 2)
    x = model.add_input(batch_size, model.draw_integer(1, 4), *model.draw_integers(rank, 2, 6))
    grid = model.draw_values(batch_size, *model.draw_integers(rank, 1, 4), rank) * 1.5
    model.add_node(
        "GridSample",
        x,
        model.add_feed(grid) if model.draw_integer(0, 1) else grid,
        mode=model.draw_choice("linear", "nearest", *["cubic"] * (rank == 2)),
        padding_mode=model.draw_choice("zeros", "border", "reflection"),
        align_corners=model.draw_integer(0, 1),
    )


def assert_outputs_match(outputs, model, seed):
    for name, expected in model.run_reference().items():
        assert outputs[name].shape == expected.shape, seed
        np.testing.assert_allclose(outputs[name], expected, 1e-4, 1e-4, err_msg=f"seed {seed}")


@pytest.mark.parametrize("add_operator", [add_top_k, add_gather_elements, add_grid_sample])
def test_any_tiles_give_the_same_values(add_operator):
    for seed in range(40):
        add_operator(model := RandomModel(seed))
        graph = model.import_graph()
        assert not graph.host_node_names
        outputs = run_tiles(lower_graph(graph, MappingOptions()), model.feeds, seed)
        assert_outputs_match(outputs, model, seed)


@pytest.mark.parametrize("layout", ["channels_last", "planes"])
def test_operands_larger_than_local_memory(layout, tmp_path):
    model = RandomModel()
    _, indices = model.add_node("TopK", model.add_input(3, 5000), [40], outputs=2)
    model.add_node("GatherElements", model.add_input(3, 5000), indices, axis=1)
    warped = model.add_node(
        "GridSample", model.add_input(1, 3, 64, 64), model.add_input(1, 5, 7, 2)
    )
    model.add_node("Relu", warped)
    overrides = {"platform.local.size": "8 KiB", "platform.local.reserve": 0}
    run = model.run_model(tmp_path, {**overrides, "mapping.layout": layout}).runs[0]
    assert run.check.ok and not run.host_nodes
    assert_outputs_match(run.outputs, model, 0)


@pytest.mark.parametrize("platform", ["c6678", "gap8-dory"])
@pytest.mark.parametrize("add_operator", [add_top_k, add_gather_elements, add_grid_sample])
def test_int8_agrees_with_the_reference(add_operator, platform, tmp_path):
    for seed in range(3):
        add_operator(model := RandomModel(seed))
        model.feeds = {
            name: values.astype("f4") if add_operator is add_top_k else values
            for name, values in model.feeds.items()
        }
        run = model.run_model(tmp_path, {"platform": platform, "dtype": "int8"}).runs[0]
        assert run.check.ok, (seed, run.check.problem)
