"""No command removes a file that it reads, or the result of another subcommand or source."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dspsim.cli.app import app
from dspsim.report import run as run_report
from dspsim.report import sweep as sweep_report

NETWORK = "network: {{input: [1, 4, 8, 8], layers: [{{op: conv, channels: {}, kernel: 1}}]}}\n"


@pytest.fixture(autouse=True)
def _use_project_directory(tmp_path, monkeypatch):
    for name, channels in (("a", 4), ("b", 8)):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "m.yaml").write_text(NETWORK.format(channels))
    monkeypatch.chdir(tmp_path / "project")
    for module in (run_report, sweep_report):  # rendering plots is most of a command's time
        monkeypatch.setattr(module, "write_png", lambda *_: None)


def invoke_cli(command, status=0):
    completed = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert completed.exit_code == status, completed.stderr
    return completed.stderr


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_each_subcommand_and_source_keeps_its_own_report(monkeypatch):
    invoke_cli("run a/m.yaml --timing-only --trace")
    assert "reports/m_2/" in invoke_cli("run b/m.yaml --timing-only")
    assert "reports/m_3/" in invoke_cli("sweep a/m.yaml --axis seed=1 --jobs 1")
    assert Path("reports/m/trace.json").exists()
    monkeypatch.chdir(shutil.move(Path.cwd(), Path.cwd().with_name("moved")))
    invoke_cli("run ./b/../a/m.yaml --timing-only")
    assert not Path("reports/m/trace.json").exists()
    assert list_names("reports") == ["m", "m_2", "m_3"]


def test_an_explicit_directory_keeps_the_other_report_in_a_subdirectory():
    invoke_cli("run a/m.yaml --timing-only --out out")
    first = Path("out/result.json").read_bytes()
    assert "out/previous" in invoke_cli("run b/m.yaml --timing-only --out out")
    assert Path("out/previous/result.json").read_bytes() == first
    assert Path("out/result.json").read_bytes() != first


def test_a_run_leaves_an_unfinished_sweep_to_be_resumed():
    Path("reports/m").mkdir(parents=True)
    Path("reports/m/.dspsim-points").touch()
    assert "reports/m_2/" in invoke_cli("run a/m.yaml --timing-only")


def test_an_input_in_the_report_is_never_removed():
    invoke_cli("run a/m.yaml --no-check")
    outputs = Path("reports/m/outputs.npz")
    expected = outputs.read_bytes()
    Path("link.npz").symlink_to(outputs)
    assert "reports/m_2/" in invoke_cli(f"run a/m.yaml --timing-only --input {outputs}")
    for command in (
        f"run a/m.yaml --timing-only --input {outputs}",
        "run a/m.yaml --input link.npz",
        f"run a/m.yaml --set input={outputs}",
        f"sweep a/m.yaml --axis input={outputs}",
    ):
        assert "this command reads the file" in invoke_cli(f"{command} --out reports/m", status=2)
    assert outputs.read_bytes() == expected


def test_compress_replaces_only_the_archive_of_the_same_source():
    invoke_cli("compress a/m.yaml")
    invoke_cli("compress a/m.yaml --dtype int8")
    first = Path("m.dspw").read_bytes()
    assert "m_2.dspw" in invoke_cli("compress b/m.yaml")
    assert Path("m.dspw").read_bytes() == first
    invoke_cli("compress b/m.yaml --out m.dspw")
    assert Path("m.previous.dspw").read_bytes() == first
    assert Path("m.dspw").read_bytes() == Path("m_2.dspw").read_bytes()
    Path("board.yaml").write_text("base: c6678\ncores: 2")
    invoke_cli("compress a/m.yaml --set platform=board.yaml --out board.yaml --force", status=2)
    assert list_names(".") == ["a", "b", "board.yaml", "m.dspw", "m.previous.dspw", "m_2.dspw"]
