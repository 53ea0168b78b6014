"""``dspsim compress``, its file, and ``dspsim decompress``."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

import dspsim
from dspsim.cli.app import app
from dspsim.codec.archive import parse_archive
from dspsim.frontend.compressed import decompress_model
from tests.support.model_builder import ModelBuilder
from tests.support.onnx_models import assert_close, run_onnxruntime
from tests.support.reference_decoder import decode_tile


def run_command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read_initializers(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def update_header(content):
    """Return ``content`` with a correct size field and checksum."""
    content = content[:8] + struct.pack("<Q", len(content)) + content[16:-4]
    return content + struct.pack("<I", zlib.crc32(content))


@pytest.fixture
def builder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = ModelBuilder(tmp_path)
    y = builder.Relu(builder.add_conv(builder.x, 4, 10, name="卷积 [b]"))
    y = builder.Flatten(
        builder.GlobalAveragePool(
            builder.ConvTranspose(y, builder.draw_normal(10, 3, 2, 2), group=2)
        )
    )
    builder.save_model(builder.MatMul(y, builder.draw_normal(6, 5), name="last"))
    return builder


def test_decompress_restores_pruned_model(builder):
    stdout = run_command("compress", builder.path, "--threshold", 0.25).stdout
    run_command("decompress", "model.dspw")
    before, after = read_initializers(builder.path), read_initializers("model.pruned.onnx")
    expected = {name: w * (abs(w) >= 0.25) if w.ndim > 1 else w for name, w in before.items()}
    np.testing.assert_equal(after, {name: w + 0 for name, w in expected.items()})
    onnx.checker.check_model("model.pruned.onnx", full_check=True)
    assert onnx.load("model.pruned.onnx").graph.node == onnx.load(builder.path).graph.node
    row = stdout.splitlines()[1].split()
    assert row[0] == "360" and row[2] == "1,440" and row[-2:] == ["卷积", "[b]"]
    assert row[3] == f"{6 * np.count_nonzero(expected['c0']):,}"


@pytest.mark.parametrize("name", ["model.dspw", "out.bin", "sans suffixe"])
@pytest.mark.parametrize("overrides", [{}, {"dtype": "int8"}, {"compression.codebook_bits": 3}])
def test_run_accepts_archive(builder, name, overrides):
    settings = {"compression.sparsity": 0.6, **overrides}
    run_command(
        "compress", builder.path, "-o", name, *(f"--set={k}={v}" for k, v in settings.items())
    )
    packed = dspsim.run(name, inputs=builder.inputs)
    direct = dspsim.run(builder.path, settings, builder.inputs)
    assert packed.ok
    for key in ("dtype", "cycles", "weight_bytes", "compression"):
        assert packed.to_dict()["runs"][0][key] == direct.to_dict()["runs"][0][key]
    if "dtype" not in overrides:
        run_command("decompress", name, "-o", "back.onnx")
        assert_close(packed.outputs, run_onnxruntime("back.onnx", builder.inputs))


def test_dynamic_sizes_names_and_external_or_computed_weights_survive(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 40))
    w, bias = builder.draw_normal(300, 40), builder.draw_normal(300)
    builder.save_model(builder.Add(builder.MatMul(builder.x, builder.Transpose(w)), bias))
    model = onnx.load(builder.path)
    model.doc_string, model.graph.node[1].name = "mine", ""
    del model.graph.value_info[:]
    for value_info in (*model.graph.input, *model.graph.output):
        value_info.type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.save(model, builder.path, save_as_external_data=True, location="weights")
    run_command("compress", builder.path, "-o", tmp_path / "weights", "--force", status=2)
    run_command(
        "compress", builder.path, "--threshold", 0.5, "-o", file := tmp_path / "away" / "m.dspw"
    )
    assert file.stat().st_size < w.nbytes / 4 and decompress_model(file).doc_string == "mine"
    x = builder.draw_normal(3, 40)
    result = dspsim.run(file, inputs={"x": x})
    assert result.to_dict()["runs"][0]["layers"][0]["name"] == "MatMul_1"
    np.testing.assert_allclose(
        *result.outputs.values(), x @ (w * (abs(w) >= 0.5)).T + bias, atol=1e-5
    )


def test_a_quantized_model_keeps_its_integers_and_zero_points(tmp_path):
    builder = ModelBuilder(tmp_path, (1, 3))
    stored, points = np.uint8([[0, 255], [12, 199], [200, 3]]), np.uint8([10, 200])
    builder.save_model(
        builder.MatMul(
            builder.x, builder.DequantizeLinear(stored, np.float32([1, 1]), points, axis=1)
        )
    )
    run_command("compress", builder.path, "--threshold", 5, "-o", tmp_path / "m.dspw")
    (weights,) = (
        t for t in decompress_model(tmp_path / "m.dspw").graph.initializer if t.name == "c0"
    )
    assert numpy_helper.to_array(weights).tolist() == [[0, 255], [10, 200], [200, 3]]


def test_container_matches_documented_format(builder):
    run_command("compress", builder.path, "--threshold", 0.25)
    content, offset, sections = Path("model.dspw").read_bytes(), 16, []
    assert content[:8] == b"DSPW\1\0\0\0" and update_header(content) == content
    while offset < len(content) - 4:
        (length,) = struct.unpack_from("<Q", content, offset)
        sections.append(content[offset + 8 : (offset := offset + 8 + length)])
    tensor, w = json.loads(sections[0])["tensors"][0], read_initializers(builder.path)["c0"]
    assert (tensor["name"], tensor["shape"]) == ("c0", [1, 10, 4, 1, 3, 3])
    decoded = np.zeros((1, 10, 4, 9), np.uint32)
    for index, value in decode_tile(sections[2], *decoded.shape).items():
        decoded[index] = value
    np.testing.assert_array_equal(decoded.view("f").reshape(w.shape), w * (abs(w) >= 0.25))


def test_corrupted_or_truncated_archive_is_rejected(builder):
    run_command("compress", builder.path, "--sparsity", 0.9)
    content, file = Path("model.dspw").read_bytes(), Path("bad.dspw")
    for offset in range(len(content)):
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 16]) + content[offset + 1 :],
        ):
            with pytest.raises(dspsim.InputError):
                parse_archive(corrupted)
    file.write_bytes(content[:-9])
    for subcommand in ("run", "decompress"):
        assert "bad.dspw: it is truncated" in run_command(subcommand, file, status=2).stderr
    file.write_bytes(update_header(content[:4] + b"\2" + content[5:]))
    assert "version 2" in run_command("decompress", file, status=2).stderr
    assert not Path("bad.pruned.onnx").exists()


def test_malformed_archive_with_valid_checksum_raises_input_error(builder):
    run_command("compress", builder.path, "--sparsity", 0.7, "--dtype", "int8")
    content, file = Path("model.dspw").read_bytes(), Path("bad.dspw")
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(300):
        corrupted = bytearray(content)
        corrupted[rng.integers(16, len(corrupted))] = rng.choice([0, 45, 48, 57, rng.integers(256)])
        file.write_bytes(update_header(bytes(corrupted)))
        try:
            decompress_model(file)
        except dspsim.InputError:
            rejected_count += 1
    assert rejected_count > 100


def test_existing_files_are_not_overwritten(builder):
    original = builder.path.read_bytes()
    Path("notes.txt").write_text("mine")
    Path("link.onnx").symlink_to(builder.path)
    run_command("compress", builder.path)
    run_command("compress", builder.path, "--sparsity", 0.5)
    for arguments in (
        ("compress", builder.path, "-o", "link.onnx", "--force"),
        ("compress", builder.path, "-o", "notes.txt"),
        ("compress", builder.path, "-o", "."),
        ("compress", builder.path, "-o", "notes.txt/below.dspw"),
        ("compress", "model.dspw"),
        ("decompress", "model.dspw", "-o", builder.path),
        ("decompress", "model.dspw", "-o", "model.dspw", "--force"),
    ):
        assert "--out" in run_command(*arguments, status=2).stderr
    assert builder.path.read_bytes() == original and Path("notes.txt").read_text() == "mine"
    for _ in range(2):
        run_command("decompress", "model.dspw")
    names = {path.name for path in Path().iterdir()}
    assert names == {"model.onnx", "link.onnx", "notes.txt", "model.dspw", "model.pruned.onnx"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--sparsity", 90), "sparsity"),
        (("--threshold", "nan"), "threshold"),
        (("--codebook-bits", 9), "codebook_bits"),
        (("--dtype", "int4"), "dtype"),
        (("--sparsity", 0.5, "--threshold", 1), "one of them"),
    ],
)
def test_invalid_settings_are_rejected(builder, arguments, cause):
    assert cause in run_command("compress", builder.path, *arguments, status=2).stderr


@pytest.mark.parametrize("has_large_layer", [True, False])
def test_a_small_layer_is_not_pruned_and_is_reported(tmp_path, monkeypatch, has_large_layer):
    monkeypatch.chdir(tmp_path)
    builder = ModelBuilder(tmp_path, (1, 16, 4, 4))
    bins = np.arange(16, dtype="f").reshape(1, 16, 1, 1)
    weights = builder.add_constant(bins)
    builder.save_model(
        builder.Conv(
            builder.add_conv(builder.x, 16, 16) if has_large_layer else builder.x,
            weights,
            name="decoder",
        )
    )
    assert "decoder" in run_command("compress", builder.path, "--sparsity", 0.7).output
    run_command("decompress", "model.dspw")
    np.testing.assert_array_equal(read_initializers("model.pruned.onnx")[weights], bins)
    run = dspsim.run(builder.path, {"compression.sparsity": 0.7}, timing_only=True).runs[0]
    assert any("Left whole" in note and "decoder" in note for note in run.notes)
