"""The training data, its split and its targets, and the shipped model's accuracy on photos."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from dspsim.apps.traffic.scene import draw_scene
from dspsim.apps.traffic.train.accuracy import measure_errors
from dspsim.apps.traffic.train.command import app
from dspsim.apps.traffic.train.photos import read_photos, split_photos
from dspsim.apps.traffic.train.samples import build_target_map, generate_mosaics
from dspsim.apps.traffic.vehicles import find_vehicles
from dspsim.errors import InputError
from dspsim.frontend import loading
from dspsim.frontend.contrast import normalize_contrast
from dspsim.settings import NetworkSource

ROOT = Path(__file__).parents[2]
PHOTOS = ROOT.parent / "shared" / "traffic"


@pytest.fixture
def data_directory(tmp_path):
    """Two cameras of five frames, each in two copies."""
    scene = draw_scene(0)
    image = scene.image.reduce(4)
    labels = "".join(f"0 {x} {y} {w} {h}\n" for x, y, w, h in scene.boxes)
    for part in ("images", "labels"):
        (tmp_path / part).mkdir()
    for name in (f"cam{c}_frame{f}_{n}" for c in "ab" for f in range(8, 13) for n in (1, 2)):
        image.save(tmp_path / "images" / f"{name}.jpg")
        (tmp_path / "labels" / f"{name}.txt").write_text(labels)
    return tmp_path


def test_copies_of_a_frame_stay_on_one_side_of_the_split(data_directory):
    split = split_photos(read_photos(data_directory), {"b"})
    assert [photo.path.stem for photo in split.new_frames] == ["cama_frame10_1", "cama_frame10_2"]
    assert {(p.camera, p.frame) for p in split.training} == {("a", f) for f in (8, 9, 11, 12)}
    assert [photo.camera for photo in split.new_cameras] == ["b"] * 10


def test_labels_as_people_save_them(data_directory):
    (data_directory / "labels" / "cama_frame10_1.txt").write_bytes(
        b"\xef\xbb\xbf0\t.5 .5 .25 1 \r\n\r\n"
    )
    assert read_photos(data_directory)[0].boxes.tolist() == [[0.5, 0.5, 0.25, 1]]


@pytest.mark.parametrize("line", ["0 .5 .5 .1", "0 320 320 40 40", "0 .5 .5 0 .1", "0 a b c d"])
def test_a_bad_label_is_refused_with_its_line(data_directory, line):
    (data_directory / "labels" / "cama_frame10_1.txt").write_text(f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(InputError, match=r"cama_frame10_1\.txt:2: not a box"):
        read_photos(data_directory)


def test_a_target_map_decodes_to_its_boxes():
    boxes = np.array([[3.3, 4.9, 2, 3], [15.2, 12.5, 12, 16], [5.6, 5.1, 1.5, 2]])
    found = find_vehicles(build_target_map(boxes, 24), 0.5)
    decoded = sorted([v.x * 24, v.y * 24, v.width * 24, v.height * 24] for v in found)
    np.testing.assert_allclose(decoded, sorted(boxes.tolist()), atol=1e-4)


def test_mosaics_follow_their_seed():
    scenes = [draw_scene(5)]
    first, again, other = (
        next(generate_mosaics([scenes], scenes, np.random.default_rng(seed)))[0]
        for seed in (1, 1, 2)
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


@pytest.mark.parametrize(
    ("data", "out", "message"),
    [(".", "images", "not empty"), ("labels", "new", "no images"), (".", "new", "not all, of a,b")],
)
def test_training_refuses_before_it_starts(data_directory, data, out, message):
    outcome = CliRunner().invoke(
        app, [str(data_directory / data), "--out", str(data_directory / out)]
    )
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert not (data_directory / "new").exists()


def test_a_short_training_prunes_and_exports(data_directory):
    pytest.importorskip("torch", reason="training needs the train extra")
    options = ["--out", str(data_directory / "out"), "--effort", "0.001", "--test-cameras", "b"]
    assert CliRunner().invoke(app, [str(data_directory), *options]).exit_code == 0
    figures = json.loads((data_directory / "out" / "figures.json").read_text())
    assert figures["trial-pruned"]["training_cameras"] == ["a"]
    assert figures["traffic-dense"]["zeros"] < 0.01 < 0.7 < figures["traffic"]["zeros"]
    assert loading.load_network(
        NetworkSource(path=data_directory / "out" / "traffic.onnx"), 0
    ).outputs


def test_contrast_normalization_cancels_exposure_and_haze():
    # Alternate columns are 30 above and below the mean, so the local deviation is 30.
    stripes = np.broadcast_to(np.tile(np.float32([30, -30]), 64), (3, 128, 128))
    for mean, gain in ((100, 1), (50, 0.5), (200, 0.5)):
        deviation = 30 * gain
        expected = 56 * deviation / np.hypot(deviation, 4 + 0.08 * mean)
        actual = normalize_contrast(mean + gain * stripes)[:, 64, 64:66]
        np.testing.assert_allclose(actual, [[127.5 + expected, 127.5 - expected]] * 3, atol=0.1)
    np.testing.assert_allclose(normalize_contrast(np.full((1, 1, 5), 9.0)), 127.5, atol=1e-3)


@pytest.mark.skipif(not PHOTOS.is_dir(), reason="the labelled photos are not beside the checkout")
def test_the_shipped_model_counts_unseen_frames():
    split = split_photos(read_photos(PHOTOS), ())
    graph = loading.load_network(NetworkSource(path=ROOT / "scenarios" / "traffic.onnx"), 0)
    figures = measure_errors(graph, split.new_frames, split.training)
    assert figures["count_error"] <= min(1.5, figures["guess_error"])
