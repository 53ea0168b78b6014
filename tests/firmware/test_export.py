"""The command, its refusals, and what it does with users' files and names."""

import csv
import io
import re

import numpy as np
import pytest
from onnx.helper import make_node
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from tests.support.firmware import assert_check_passes, run_make, run_network, run_process
from tests.support.onnx_models import assert_close, run_onnxruntime, save_model

RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.standard_normal((1, 4, 12, 12), np.float32)}
WEIGHTS = {"w": RNG.standard_normal((4, 4, 3, 3), np.float32)}


def save_convolutions(directory, names=("first", "second")):
    tensors = ["x", *(f"{name}:0" for name in names)]
    nodes = [
        make_node("Conv", [source, "w"], [target], name, pads=[1] * 4)
        for name, source, target in zip(names, tensors, tensors[1:])
    ]
    return save_model(directory / "model.onnx", nodes, INPUTS, WEIGHTS, tensors[-1:])


def invoke_export(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A built project, beside its model."""
    directory = tmp_path_factory.mktemp("export")
    np.save(directory / "x.npy", INPUTS["x"])
    options = ("--platform", "am572x", "--input", directory / "x.npy", "--out", directory / "out")
    outcome = invoke_export("export", save_convolutions(directory), *options)
    assert outcome.exit_code == 0, outcome.output
    assert run_process("make", "-C", directory / "out").returncode == 0
    return directory / "out"


def test_network_matches_onnxruntime(project):
    assert (project / "golden_input.bin").read_bytes() == INPUTS["x"].tobytes()
    inputs = {"x": RNG.standard_normal(INPUTS["x"].shape, np.float32)}
    inputs["x"].tofile(project.parent / "in.bin")
    run_process(project / "network", project.parent / "in.bin", project.parent / "out.bin")
    actual = np.fromfile(project.parent / "out.bin", np.float32).reshape(1, 4, 12, 12)
    assert_close({"second:0": actual}, run_onnxruntime(project.parent / "model.onnx", inputs))


@pytest.mark.parametrize(("size_bytes", "comparison"), [(2303, "shorter"), (2305, "longer")])
def test_network_rejects_input_of_wrong_size(project, tmp_path, size_bytes, comparison):
    (tmp_path / "in.bin").write_bytes(bytes(size_bytes))
    process = run_process(project / "network", tmp_path / "in.bin", tmp_path / "out.bin")
    assert process.returncode == 2
    assert f"{comparison} than the expected 2304 bytes" in process.stderr
    assert not (tmp_path / "out.bin").exists()


def test_check_detects_one_wrong_value(project, tmp_path):
    expected = np.fromfile(project / "golden_output.bin", np.float32)
    expected[100] += 0.001 * np.abs(expected).max()
    expected.tofile(tmp_path / "wrong.bin")
    files = (project / "golden_input.bin", tmp_path / "wrong.bin", project / "golden_tolerance.bin")
    process = run_process(project / "network", "--check", *files)
    assert process.returncode == 1
    assert "1 of 576 values out of tolerance" in process.stdout


def test_calibrate_reads_the_profile(project, tmp_path):
    (tmp_path / "profile.csv").write_text(run_make(project, "profile").stdout)
    options = ("--network", project.parent / "model.onnx", "--platform", "am572x")
    outcome = invoke_export(
        "calibrate", tmp_path / "profile.csv", *options, "--out", tmp_path / "a.yaml"
    )
    assert outcome.exit_code == 0, outcome.output
    assert re.fullmatch(
        r"layer,cycles\nfirst,[1-9]\d*\nsecond,[1-9]\d*\n", (tmp_path / "profile.csv").read_text()
    )


def test_layer_names_stay_text(tmp_path):
    names = ['*/ #error "x" /*', "a\n#error ??/\\", "=1+1,%n", "卷积 {{ 1 }}", "a.b", "a_b"]
    names += ["#1", "Total", " two  spaces", "a;-b"]
    model = save_convolutions(tmp_path, names)
    result = dspsim.export(model, tmp_path / "out", check=False)
    process = run_make(result.directory, "profile")
    assert process.stderr == ""
    printed = [row["layer"] for row in csv.DictReader(io.StringIO(process.stdout))]
    escaped = {"=1+1,%n": "'=1+1,%n", "#1": "'#1", "Total": "'Total", "a;-b": "a;'-b"}
    assert printed == [escaped.get(name, name) for name in names]
    (tmp_path / "profile.csv").write_text(process.stdout)
    validation = dspsim.validate(tmp_path / "profile.csv", "c6678", network=str(model))
    predicted_cycles = [row["predicted_seconds"] * 1e9 for row in validation.rows]
    assert predicted_cycles == pytest.approx([layer.cycles for layer in result.run.layers])


def test_profile_repeats_the_settings_that_shape_the_program(tmp_path):
    model = save_convolutions(tmp_path)
    overrides = {"dtype": "int8", "platform.cores": 2, "platform.local.size": "64 KiB"}
    overrides["mapping"] = {"fusion": "none", "layers": {"first": {"tile": {"rows": 2}}}}
    result = dspsim.export(model, tmp_path / "out", overrides, check=False)
    (tmp_path / "profile.csv").write_text(run_make(result.directory, "profile").stdout)
    validation = dspsim.validate(tmp_path / "profile.csv", "c6678", network=str(model))
    predicted_cycles = [row["predicted_seconds"] * 1e9 for row in validation.rows]
    assert predicted_cycles == pytest.approx([layer.cycles for layer in result.run.layers])


def test_stream_is_exported_if_auto_selects_the_latency_schedule(tmp_path):
    scenario = {"network": str(save_convolutions(tmp_path)), "stream": {"rate": "30 fps"}}
    assert "program.c" in dspsim.export(scenario, tmp_path / "out", check=False).file_names


def test_edited_file_is_never_overwritten(tmp_path):
    model, out = save_convolutions(tmp_path), tmp_path / "out"
    dspsim.export(model, out, check=False)
    (out / "port_board.c").write_text("/* the user's */")
    dspsim.export(model, out, {"platform.cores": 2}, check=False)
    assert "#define CORE_COUNT 2\n" in (out / "memory_map.h").read_text()
    (out / "kernel_contraction.c").write_text("/* edited */")
    contents = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(dspsim.InputError, match=r"kernel_contraction\.c: .* edited"):
        dspsim.export(model, out, {"platform.cores": 4}, check=False)
    assert {path: path.read_bytes() for path in out.iterdir()} == contents
    assert out / "port_board.c" in contents


def test_trailing_host_nodes_are_left_to_the_caller(tmp_path):
    nodes = [make_node("Conv", ["x", "w"], ["c"], "conv"), make_node("Det", ["c"], ["y"], "det")]
    model = save_model(tmp_path / "model.onnx", nodes, INPUTS, WEIGHTS)
    result = dspsim.export(model, tmp_path / "out", inputs=INPUTS)
    assert result.host_nodes == ["det"]
    assert "compute from those tensors:\ndet." in (result.directory / "README.md").read_text()
    assert_check_passes(result.directory)
    cut = save_model(tmp_path / "cut.onnx", nodes[:1], INPUTS, WEIGHTS, ["c"])
    assert_close(run_network(result, INPUTS), run_onnxruntime(cut, INPUTS))


def test_inner_host_node_is_rejected_by_name(tmp_path):
    model = save_convolutions(tmp_path, ["first", "second", "third"])
    outcome = invoke_export(
        "export", model, "--set", "host_nodes=[second]", "--out", tmp_path / "out"
    )
    assert outcome.exit_code == 2
    assert re.search("host nodes .* cannot be exported: .*second", outcome.output)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"network": "resnet8", "stream": {"schedule": "pipeline"}}, "stream.schedule=pipeline"),
        ({"network": "resnet8", "stream": {}}, "stream.schedule=auto selects batch"),
        ({"network": "resnet8", "stream": {}, "platform.ddr.size": 0}, "ddr.size=0 cannot"),
        ({"tasks": {"a": {"network": "resnet8"}, "b": {"network": "resnet8"}}}, "tasks cannot"),
    ],
)
def test_unsupported_program_is_rejected_before_a_file_is_written(tmp_path, keys, message):
    with pytest.raises(dspsim.InputError, match=message):
        dspsim.export(keys, tmp_path / "out")
    assert not (tmp_path / "out").exists()
