"""Small edge cases, with expected values from arithmetic."""

import numpy as np
import pytest
from onnx.helper import make_node

import dspsim
from tests.support.onnx_models import assert_close, run_onnxruntime, save_model


def make_ones(*shape):
    return np.ones(shape, np.float32)


def make_ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture
def run_node(tmp_path):
    def run_node(op, x, w=None, overrides=None, **attrs):
        weights = {} if w is None else {"w": w}
        nodes = [make_node(op, ["x", *weights], ["y"], name="node", **attrs)]
        path = save_model(tmp_path / "m.onnx", nodes, {"x": x}, weights)
        result = dspsim.run(path, overrides, {"x": x})
        assert result.ok
        return result.outputs["y"].ravel().tolist(), result.to_dict()["runs"][0]

    return run_node


@pytest.mark.parametrize("tile", [{}, {"rows": 1, "channels": 2}, {"columns": 1, "channels": 3}])
def test_work_is_the_same_under_any_tiling(run_node, tile):
    overrides = {"platform": "ideal", "mapping.layers": {"node": {"tile": tile}}}
    _, totals = run_node("Conv", make_ones(1, 1, 4, 4), make_ones(5, 1, 3, 3), overrides)
    assert totals["macs"] == totals["cycles"] == totals["causes"]["compute"] == 180
    assert totals["ddr_write_bytes"] == 20 * 4


def test_uneven_splits_add_no_work_and_no_bytes(run_node):
    _, totals = run_node(
        "Conv", make_ones(1, 1, 1, 1), make_ones(8, 1, 1, 1), {"platform.cores": 6}
    )
    assert totals["macs"] == 8
    overrides = {"platform": "ideal", "platform.cores": 4, "mapping.weights": "staged"}
    _, totals = run_node("Conv", make_ones(1, 1, 7, 1), make_ones(1, 1, 1, 1), overrides)
    assert (totals["cycles"], totals["ddr_read_bytes"], totals["ddr_write_bytes"]) == (2, 32, 28)


def test_traffic_follows_the_width_of_a_value_and_the_memory(run_node):
    def measure_traffic(**overrides):
        overrides = {"platform": "ideal", **overrides}
        _, totals = run_node(
            "Conv", make_ones(1, 16, 32, 32), make_ones(16, 16, 3, 3), overrides, pads=[1] * 4
        )
        assert totals["macs"] == 2_359_296
        return totals["ddr_read_bytes"] + totals["ddr_write_bytes"]

    values = 2 * 16 * 32 * 32 + 16 * 16 * 9
    assert measure_traffic() == 4 * values
    # An integer layer also has a 4-byte scale for each channel.
    assert (measure_traffic(dtype="int16"), measure_traffic(dtype="int8")) == (
        2 * values + 64,
        values + 64,
    )
    assert measure_traffic(**{"platform.local.size": "4 KiB"}) > 4 * values


@pytest.mark.parametrize(
    ("x", "w", "attrs", "values"),
    [
        (
            make_ramp(1, 1, 5, 5),
            make_ones(1, 1, 1, 1),
            {"strides": [2, 2]},
            [0, 2, 4, 10, 12, 14, 20, 22, 24],
        ),
        (make_ramp(1, 1, 5, 5), make_ones(1, 1, 2, 2), {"strides": [3, 3]}, [12, 24, 72, 84]),
        (
            make_ones(1, 1, 3, 3),
            make_ones(1, 1, 3, 3),
            {"pads": [1] * 4},
            [4, 6, 4, 6, 9, 6, 4, 6, 4],
        ),
        (
            make_ramp(1, 1, 4, 6),
            make_ones(1, 1, 3, 2),
            {"strides": [1, 2]},
            [39, 51, 63, 75, 87, 99],
        ),
        (
            make_ones(1, 1, 4, 4),
            make_ones(1, 1, 3, 3),
            {"strides": [2, 2], "pads": [0, 0, 1, 1]},
            [9, 6, 6, 4],
        ),
        (make_ones(1, 1, 4, 4), make_ones(1, 1, 4, 4), {"auto_pad": "SAME_UPPER"}, [9, 12, 9, 6]),
    ],
)
def test_convolution_geometry(run_node, x, w, attrs, values):
    assert run_node("Conv", x, w, **attrs)[0][: len(values)] == values


def test_padding_is_not_fetched(run_node):
    _, totals = run_node(
        "Conv", make_ones(1, 1, 3, 3), make_ones(1, 1, 3, 3), {"platform.cores": 1}, pads=[1] * 4
    )
    assert totals["ddr_read_bytes"] == (9 + 9) * 4


def test_groups(run_node):
    x = make_ones(1, 2, 4, 4) * np.float32([1, 2]).reshape(2, 1, 1)
    values, totals = run_node("Conv", x, make_ones(2, 1, 3, 3), group=2)
    assert (values, totals["macs"]) == ([9] * 4 + [18] * 4, 72)


def test_a_maximum_ignores_padding(run_node):
    values, totals = run_node(
        "MaxPool", -1 - make_ramp(1, 1, 2, 2), kernel_shape=[3, 3], pads=[1] * 4
    )
    assert values == [-1] * 4
    assert totals["causes"]["compute"] > 0


@pytest.mark.parametrize(("conv3d", "fetched"), [("native", 27), ("splice", 36)])
def test_splicing_gives_the_same_values_and_moves_frames_again(run_node, conv3d, fetched):
    overrides = {"platform": "ideal", "mapping.conv3d": conv3d}
    values, totals = run_node("Conv", make_ramp(1, 1, 3, 3, 3), make_ones(1, 1, 2, 2, 2), overrides)
    assert values == [52, 60, 76, 84, 124, 132, 148, 156]
    assert (totals["macs"], totals["ddr_read_bytes"]) == (64, (fetched + 8) * 4)


def test_transposed_gemm(run_node):
    assert run_node("Gemm", make_ramp(3, 2), make_ramp(4, 3), transA=1, transB=1)[0] == [
        10,
        28,
        46,
        64,
        13,
        40,
        67,
        94,
    ]


@pytest.mark.parametrize("cores", [1, 3, 5, 16, 64, 256])
def test_a_residual_block_on_any_number_of_cores(tmp_path, cores):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape).astype("f") for shape in ((1, 4, 2, 2), (4, 4, 3, 3)))
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("Conv", ["b", "w"], ["c"], pads=[1] * 4),
        make_node("Add", ["c", "x"], ["y"]),
    ]
    path = save_model(tmp_path / "m.onnx", nodes, {"x": x}, {"w": w})
    result = dspsim.run(path, {"platform.cores": cores}, {"x": x})
    assert_close(result.outputs, run_onnxruntime(path, {"x": x}))
    assert all(layer.cores <= 16 for layer in result.runs[0].layers)
    # The feature map between the convolutions stays on chip.
    assert result.runs[0].compute_totals()["ddr_write_bytes"] == x.nbytes


def test_insufficient_local_memory_is_rejected(run_node):
    overrides = {"platform": "ideal", "platform.local.size": 64}
    with pytest.raises(dspsim.InputError, match=r"'node' needs 88 bytes of local .* 64 bytes"):
        run_node("Conv", make_ones(1, 1, 4, 4), make_ones(1, 1, 3, 3), overrides)


def test_insufficient_ddr_is_rejected():
    with pytest.raises(dspsim.InputError, match=r"needs \d+ bytes of DDR.* 67108864 bytes"):
        dspsim.run("vgg16", {"platform.ddr.size": "64 MiB"}, timing_only=True)


@pytest.mark.parametrize("size", ["4 KiB", "24 MiB"])
def test_a_large_first_layer(run_node, size):
    overrides = {"platform.local.size": size}
    _, totals = run_node(
        "Conv", make_ones(1, 3, 416, 416), make_ones(16, 3, 3, 3), overrides, pads=[1] * 4
    )
    assert totals["commands"] < 100_000
