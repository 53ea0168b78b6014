"""Files that were stored with released versions open, with the same meaning."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import dspsim
from dspsim import units
from dspsim.cli.app import app
from dspsim.config.loading import load_platform, load_scenario
from dspsim.settings import MappingConstraint

RELEASE = Path(__file__).parent / "released" / "4e25c5b"
COPIES = sorted(path.name for path in RELEASE.glob("*-copy.yaml"))
TINY_MACS = 32 * 32 * (16 * 27 + 16 * 9 + 16 * 16 + 16 * 16 + 4 * 16 + 4 * 16 * 9) + 8 * 256 * 10


@pytest.fixture(autouse=True)
def _use_copy_of_release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def invoke_cli(*arguments):
    completed = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert completed.exit_code == 0, completed.stderr
    return completed.stdout


def test_tiny_runs_and_sweeps():
    result = dspsim.run("tiny.yaml")
    assert result.ok
    assert result.to_dict()["runs"][0]["macs"] == TINY_MACS
    assert result.runs[0].settings.seed == 3
    (row,) = dspsim.sweep("tiny.yaml", {"sweep.platform.cores": [8]}, jobs=1).rows()
    assert row["cycles"] == result.runs[0].cycles


def test_every_key_of_pinned_keeps_its_meaning():
    first, sparse, cache = load_scenario("pinned.yaml").runs
    platform, mapping = first.platform, first.mapping
    assert first.network.options == {"width": 0.25, "resolution": 64}
    assert (first.dtype, platform.cores, platform.local.size_bytes) == ("int8", 4, 128 << 10)
    assert (platform.shared.size_bytes, platform.shared.bytes_per_cycle) == (1 << 20, 2 * 16)
    assert (mapping.partition, mapping.weights, mapping.buffers) == ("region", "staged", 2)
    assert (mapping.keep_maps, mapping.prefetch, mapping.layout) == (False, False, "channels_last")
    expected = MappingConstraint({"rows": 2, "columns": 2}, {"rows": 4}, "positions", 1)
    assert mapping.layers == {"conv1": expected}
    assert (sparse.compression.pruning.sparsity, sparse.compression.execute) == (0.8, "skip_zeros")
    assert cache.platform.cache and cache.mapping.weights == "auto"

    result = json.loads(invoke_cli("run", "pinned.yaml", "--timing-only", "--json"))
    first, sparse, cache = result["runs"]
    assert (result["baseline"], first["macs"]) == ("sparse", 3_584_512)
    assert sparse["executed_macs"] < 0.5 * first["executed_macs"]
    assert cache["cache"] and not first["cache"]


@pytest.mark.parametrize("name", COPIES)
def test_a_copied_preset_has_the_values_that_it_states(name):
    stated, platform = YAML(typ="safe").load(Path(name)), load_platform(name)
    assert (platform.cores, platform.clock_hz) == (
        stated["cores"],
        units.CLOCK.parse_value(stated["clock"]),
    )
    assert platform.barrier_cycles == stated["barrier_cycles"]
    for key in ("local", "shared", "ddr"):
        assert getattr(platform, key).size_bytes == units.SIZE.parse_value(stated[key]["size"])
    bandwidth = units.RATE.parse_value(stated["ddr"]["bandwidth"]) * stated["ddr"]["efficiency"]
    assert platform.ddr.bytes_per_cycle * platform.clock_hz == pytest.approx(bandwidth)
    for key in ("dma", "staging"):
        for field in ("engines", "setup_cycles", "row_cycles"):
            assert getattr(getattr(platform, key), field) == stated[key][field]
    for precision, arithmetic in stated["arithmetic"].items():
        assert platform.arithmetic[precision].macs_per_cycle == arithmetic["macs_per_cycle"]
        for kind in ("conv", "pointwise", "depthwise", "matvec", "pool"):
            actual = platform.arithmetic[precision].kernels[kind]
            for field, value in arithmetic["kernels"][kind].items():
                assert np.array_equal(getattr(actual, field), value), (precision, kind, field)

    arguments = ("tiny.yaml", "--platform", name, "--set", "dtype=int8", "--timing-only", "--json")
    (run,) = json.loads(invoke_cli("run", *arguments))["runs"]
    static_joules = units.POWER.parse_value(stated["static_power"]) * run["seconds"]
    assert run["energy"]["static"] == pytest.approx(static_joules, rel=1e-3)


def test_measurements_validate_on_the_calibrated_platform():
    kernel = load_platform("calibrated.yaml").arithmetic["float32"].kernels["conv"]
    assert (kernel.efficiency, kernel.output_cycles, kernel.call_cycles) == (0.442, 6.5, 511)
    rows = dspsim.validate("measurements.csv", "calibrated.yaml").rows
    assert [row["measured_seconds"] for row in rows] == pytest.approx([55e-6, 1.2e-3, 2.6e-3])
    assert max(abs(row["error"]) for row in rows) < 0.25


@pytest.mark.parametrize("name", ["float32", "int8", "codebook"])
def test_an_archive_decompresses_to_the_expected_outputs(name):
    invoke_cli("decompress", f"{name}.dspw", "--out", "model.onnx")
    session, expected = onnxruntime.InferenceSession("model.onnx"), np.load("expected.npz")
    (actual,) = session.run(None, {session.get_inputs()[0].name: expected["input"]})
    np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-5)
    assert dspsim.run(f"{name}.dspw", timing_only=True).to_dict()["runs"][0]["macs"] == TINY_MACS


def test_an_unfinished_sweep_finishes():
    invoke_cli("sweep", "pinned.yaml", "--out", "unfinished-sweep", "--jobs", "1")
    with Path("unfinished-sweep/sweep.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(float(row["platform.clock"]), int(row["platform.local.size"])) for row in rows] == [
        (clock_hz, size_kib << 10) for clock_hz in (5e8, 1e9) for size_kib in (64, 128, 256)
    ]
    assert all(int(row["cycles"]) > 0 and not row["error"] for row in rows)
