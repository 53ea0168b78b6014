"""Exported programs build, and equal the interpreter on inputs that the export never saw."""

import re

import numpy as np
import pytest
from onnx.helper import make_node

import dspsim
from dspsim.interpreter.execute import execute_program
from dspsim.ir.commands import CommandTable
from dspsim.ir.program import Decode, Move
from tests.support.firmware import (
    SANITIZER_FLAGS,
    assert_check_passes,
    assert_matches_interpreter,
    draw_inputs,
    run_make,
    run_network,
)
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import save_model
from tests.support.programs import make_random_network, make_random_platform

SMALL_CHIP = {
    "platform.cores": 3,
    "platform.local.size": "8 KiB",
    "platform.local.reserve": 0,
    "platform.shared.size": "24 KiB",
    "platform.shared.reserve": 0,
}


def list_commands(result):
    return [site.command for site in CommandTable(result.run.program).sites]


@pytest.mark.parametrize(("seed", "dtype"), [(2, "int8"), (4, "float32"), (0, "int16")])
def test_random_network_on_random_chip(tmp_path, seed, dtype):
    rng = np.random.default_rng(seed)
    path, inputs = make_random_network(rng, tmp_path / "model.onnx")
    overrides = SMALL_CHIP | make_random_platform(rng) | {"dtype": dtype}
    overrides["platform.dma.max_rank"] = 1 + seed // 2
    overrides["platform.dma.max_pitch"] = 100
    result = dspsim.export(path, tmp_path / "out", overrides, inputs)
    assert result.ok
    assert_check_passes(result.directory)
    assert_matches_interpreter(result)


def export_chain(tmp_path, overrides, channels=12):
    """Export three convolutions and a dense layer. The layers are n0, n2, n4 and n6."""
    rng = np.random.default_rng(0)
    shapes = {"a": (channels, 3, 3, 3), "b": (channels, 1, 3, 3), "c": (24, channels, 3, 3)}
    shapes |= {"d": (24 * 8 * 8, 6)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    steps = [
        ("Conv", ["a"], {"pads": [1] * 4}),
        ("Relu", [], {}),
        ("Conv", ["b"], {"pads": [1] * 4, "group": channels}),
        ("Relu", [], {}),
        ("Conv", ["c"], {"pads": [1] * 4, "strides": [3, 3]}),
        ("Flatten", [], {}),
        ("MatMul", ["d"], {}),
    ]
    nodes = [
        make_node(op, [f"t{index}", *operands], [f"t{index + 1}"], f"n{index}", **attributes)
        for index, (op, operands, attributes) in enumerate(steps)
    ]
    inputs = {"t0": rng.standard_normal((1, 3, 24, 24), np.float32)}
    path = save_model(tmp_path / "model.onnx", nodes, inputs, weights, ("t5", "t7"))
    return dspsim.export(path, tmp_path / "out", SMALL_CHIP | overrides, inputs)


def test_fusion_group_and_reduction_split_are_clean_under_sanitizers(tmp_path):
    overrides = {"dtype": "int8", "mapping.fusion": [["n0", "n2"]], "platform.local.size": "4 KiB"}
    result = export_chain(tmp_path, overrides | {"mapping.partition": "reduction"})
    assert any(isinstance(command, Move) for command in list_commands(result))
    assert [entry.name for entry in result.run.program.source_map].count("n6") == 2
    assert_check_passes(result.directory, SANITIZER_FLAGS)
    assert_matches_interpreter(result)


@pytest.mark.parametrize(
    "overrides",
    [
        {"dtype": "int8", "compression.execute": "skip_zeros", "compression.sparsity": 0.8},
        {"compression.execute": "expand", "compression.sparsity": 0.1},
        {
            "compression": {
                "execute": "expand",
                "coding": "none",
                "codebook_bits": 3,
                "sparsity": 0.99,
            }
        },
    ],
    ids=["differences", "runs", "plain"],
)
def test_coded_weights(tmp_path, overrides):
    result = export_chain(tmp_path, overrides | {"platform.local.size": "32 KiB"})
    assert any(isinstance(command, Decode) for command in list_commands(result))
    assert_check_passes(result.directory)
    assert_matches_interpreter(result)


@pytest.mark.parametrize(
    "overrides",
    [
        {"mapping.partition": "reduction"},
        {"compression": {"sparsity": 0.5, "execute": "skip_zeros"}},
    ],
    ids=["dense", "sparse"],
)
def test_integers_after_float_layers_equal_the_interpreters(tmp_path, overrides):
    """int16 has steps so fine that the order of a float32 sum would change many values."""
    layers = {name: {"dtype": "float32"} for name in ("n0", "n2", "n4")}
    overrides = overrides | {"dtype": "int16", "quantization.layers": layers}
    result = export_chain(tmp_path, overrides | {"platform.local.size": "64 KiB"}, channels=96)
    assert result.ok
    assert "_sum64(" in (result.directory / "program.c").read_text()
    assert_check_passes(result.directory)
    for seed in range(3):
        inputs = draw_inputs(result, seed)
        expected = execute_program(result.run.program, inputs).outputs
        for name, actual in run_network(result, inputs).items():
            np.testing.assert_array_equal(actual, expected[name], name)


def test_staged_weights_have_no_data_race(tmp_path):
    overrides = {"mapping.weights": "staged", "platform.shared.size": "8 KiB"}
    result = export_chain(tmp_path, overrides)
    assert max(each.stage_count for each in result.run.program.weights) > 1
    process = run_make(result.directory, "check", "-O0 -fsanitize=thread")
    if "FATAL: ThreadSanitizer" in process.stderr or "ltsan" in process.stderr:
        pytest.skip("the host does not support the thread sanitizer")
    assert (process.returncode, process.stderr) == (0, "")


def test_removed_wait_fails_the_check(tmp_path):
    directory = export_chain(tmp_path, {"dtype": "int8", "mapping.fusion": "none"}).directory
    assert_check_passes(directory, DMA_DELAY_US="1000")
    source = (directory / "program.c").read_text()
    last_wait = re.findall(r"wait_for_counters\(lane, G0_N0_FETCH .*", source)[-1]
    (directory / "program.c").write_text(source.replace(last_wait, ""))
    process = run_make(directory, "check", DMA_DELAY_US="1000")
    assert process.returncode != 0
    assert "check FAILED" in process.stdout


def test_code_size_does_not_follow_the_tile_count(tmp_path):
    def measure_export(local_size):
        overrides = {"platform.local.size": local_size, "mapping.fusion": "none"}
        result = export_chain(tmp_path, overrides | {"mapping.partition": "region"})
        line_count = (result.directory / "program.c").read_text().count("\n")
        return line_count, result.run.trace.commands.command_count

    (coarse_size, coarse_count) = measure_export("64 KiB")
    (fine_size, fine_count) = measure_export("1 KiB")
    assert fine_count > 20 * coarse_count
    assert fine_size < 2 * coarse_size


@pytest.mark.parametrize("execute", ["expand", "skip_zeros"])
def test_coded_weights_with_a_zero_point_for_each_channel(tmp_path, execute):
    builder, half = ModelBuilder(tmp_path, dtype=np.uint8), np.uint8(128)
    zero_points = np.uint8([3, 250, 128, 0, 255, 77, 9, 100, 31])
    stored = np.random.default_rng(0).integers(0, 256, (9, 4, 3, 3), np.uint8)
    w = builder.DequantizeLinear(stored, np.full(9, 0.01, np.float32), zero_points, axis=0)
    y = builder.Conv(builder.DequantizeLinear(builder.x, 0.01, half), w)
    path = builder.save_model(
        builder.DequantizeLinear(builder.QuantizeLinear(y, 0.2, half), 0.2, half)
    )
    overrides = {"compression": {"threshold": 0.5, "execute": execute}, "platform.cores": 2}
    result = dspsim.export(path, tmp_path / "out", overrides, builder.inputs)
    assert ".has_centered_weights = true" in (result.directory / "program.c").read_text()
    assert_check_passes(result.directory)
    assert_matches_interpreter(result)
