import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from dspsim.result import Result

SMALL = """network:
  input: [1, 8, 16, 16]
  layers:
    - {op: conv, channels: 16, kernel: 3, pad: 1}
"""


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.yaml").write_text(SMALL)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_json_is_the_result_and_writes_nothing():
    sets = ["--set", "platform.local.size=8 KiB", "--set", "input_shape=[1, 8, 9, 9]"]
    completed = invoke_cli(
        "run", "small.yaml", *sets, "--platform", "am572x", "--timing-only", "--json"
    )
    overrides = {"platform": "am572x", "platform.local.size": 8192, "input_shape": (1, 8, 9, 9)}
    assert (
        json.loads(completed.stdout)
        == dspsim.run("small.yaml", overrides, timing_only=True).to_dict()
    )
    assert json.loads(completed.stdout)["runs"][0]["macs"] == 16 * 8 * 9 * 81
    assert (completed.exit_code, completed.stderr, [*Path().iterdir()]) == (
        0,
        "",
        [Path("small.yaml")],
    )


def test_a_name_cannot_cause_path_traversal_out_of_reports():
    completed = invoke_cli("run", "small.yaml", "--timing-only", "--set", "name=../up\x1b[2J")
    (result_path,) = Path().rglob("result.json")
    assert result_path.parts[0] == "reports"
    assert len(result_path.parts) == 3
    assert "\x1b[2J" not in completed.output


def test_outputs_that_disagree_give_status_1(monkeypatch):
    monkeypatch.setattr(Result, "ok", False)
    assert invoke_cli("run", "small.yaml", "--timing-only", "--json").exit_code == 1


@pytest.mark.parametrize(
    ("extra_yaml", "message"),
    [
        ("    - {op: conv, channels: 1, kernel: 33}", "line 5: layer 'conv2'"),
        ("compare:\n  tight: {platform.local.size: 16 B}", "line 6: layer 'conv1' needs"),
        ("platform:\n  ddr: {size: 1 KiB}", "line 6: the network needs"),
        ("mapping:\n  layers: {conv2: {buffers: 1}}", "line 6: mapping.layers"),
        ("cores: 4", "line 5: cores: unknown key; did you mean 'platform.cores'?"),
    ],
)
def test_invalid_input_gives_one_message_with_its_line_and_no_report(extra_yaml, message):
    Path("small.yaml").write_text(SMALL + extra_yaml)
    completed = invoke_cli("run", "small.yaml", "--timing-only")
    assert (completed.exit_code, completed.stdout, completed.stderr.count("\n")) == (2, "", 1)
    assert completed.stderr.startswith(f"error: small.yaml, {message}")
    assert not Path("reports").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run small.yaml --set cores", "KEY=VALUE"),
        ("run staged_weight", "did you mean 'staged_weights'?"),
        ("run model.pt", "export a model as ONNX"),
        ("run small.yaml --trace --json", "--out"),
        ("run small.yaml --timing-only --out small.yaml", "a file is in the way"),
        ("sweep small.yaml --axis seed=1,2 --deadline 3MB", "not a time"),
        ("sweep small.yaml --axis seed=1,2 --jobs 0", "--jobs"),
        ("show c667", "did you mean 'c6678'?"),
    ],
)
def test_invalid_options_are_rejected(arguments, message):
    completed = invoke_cli(*arguments.split())
    assert completed.exit_code == 2
    assert message in completed.stderr


def test_whatever_is_listed_can_be_shown():
    names = re.findall(r"(?m)^  (\S+)", invoke_cli("list").stdout)
    assert {"c3d", "gap8-dory", "resnet18"} <= set(names)
    assert all(invoke_cli("show", name).exit_code == 0 for name in names)


def test_version_and_schema():
    assert invoke_cli("--version").stdout == f"dspsim {version('dspsim')}\n"
    alternatives = json.loads(invoke_cli("schema").stdout)["anyOf"]
    assert alternatives == [{"required": ["network"]}, {"required": ["tasks"]}]


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "dspsim", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_and_timing_import_nothing_slow():
    assert not list_imported_modules("--help") & {"numpy", "pydantic", "rich"}
    slow_modules = {"onnx", "onnxruntime", "numba", "matplotlib", "scipy", "PIL", "rich"}
    assert list_imported_modules("run", "small.yaml", "--timing-only", "--json") & {
        *slow_modules,
        "simpy",
    } == {"simpy"}


def test_a_closed_pipe_ends_the_run_quietly():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "dspsim", "run", "small.yaml", "--timing-only"]
    completed = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (completed.returncode, completed.stderr) == (141, b"")


def test_a_name_that_the_locale_cannot_encode():
    Path("模型.yaml").write_text(SMALL)
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "dspsim", "run", "模型.yaml", "--timing-only"]
    subprocess.run(command, env=env, check=True, capture_output=True)
    (result_path,) = Path("reports").rglob("result.json")
    assert json.loads(result_path.read_bytes())["name"] == "模型"


def test_the_result_is_the_same_on_any_number_of_threads():
    def run_with_threads(threads):
        env = os.environ | {"OPENBLAS_NUM_THREADS": threads, "PYTHONHASHSEED": threads}
        arguments = ["run", "small.yaml", "--set", "input_shape=1x8x99x99", "--set", "dtype=int8"]
        return subprocess.check_output(
            [sys.executable, "-m", "dspsim", *arguments, "--json"], env=env
        )

    assert run_with_threads("1") == run_with_threads("2")


def test_sweep_output_is_equal_in_the_cli_and_the_api():
    completed = invoke_cli(
        "sweep", "small.yaml", "--axis", "platform.cores=2", "--timing-only", "--jobs", "1"
    )
    result = dspsim.sweep("small.yaml", {"sweep.platform.cores": [2]}, jobs=1)
    assert completed.stdout == f"{result}\n"
    assert {"run", "sweep"} <= set(dir(dspsim))


def test_a_checked_run_starts_no_telemetry(tmp_path):
    env = {key: text for key, text in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    command = [sys.executable, "-m", "dspsim", "run", "small.yaml", "--json"]
    subprocess.run(command, env=env | {"HOME": str(tmp_path)}, check=True, capture_output=True)
    assert not [*tmp_path.rglob("*onnxruntime*")]
