"""Vehicles, queues and classes, the shipped model, and the traffic scenario."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import ExifTags, Image

import dspsim
from dspsim.apps.traffic.congestion import (
    Prediction,
    classify_congestion,
    find_longest_queue,
    predict_congestion,
)
from dspsim.apps.traffic.picture import draw_prediction
from dspsim.apps.traffic.scene import draw_scene
from dspsim.apps.traffic.vehicles import MAX_VEHICLES, Vehicle, find_vehicles
from dspsim.frontend import loading
from dspsim.frontend.contrast import normalize_contrast
from dspsim.settings import NetworkSource, TrafficThresholds

MODEL = Path(__file__).parents[2] / "scenarios" / "traffic.onnx"
THRESHOLDS = TrafficThresholds()
SINGLE_RUN = {"compare": None}


def build_vehicles(*centres):
    return [Vehicle(x, y, 0.1, 0.1, 1) for x, y in centres]


def run_reference(image):
    pixels = np.asarray(image.resize((384, 384), Image.Resampling.BILINEAR), np.float32)
    planes = np.rint(normalize_contrast(pixels.transpose(2, 0, 1).copy())) * np.float32(1 / 255)
    session = onnxruntime.InferenceSession(MODEL)
    return session.run(None, {"input": planes[None]})[0]


def test_a_cell_decodes_to_its_box():
    output = np.zeros((5, 10, 20))
    # One cell right of the middle of column 4, in row 2; 2 cells wide and 4 high.
    output[:, 2, 4] = 0.9, 0.625, 0.5, 0.25, 0.375
    assert find_vehicles(output, 0.5) == (Vehicle(5.5 / 20, 2.5 / 10, 2 / 20, 4 / 10, 0.9),)
    assert find_vehicles(output, 0.91) == ()


def test_overlapping_boxes_are_suppressed():
    output = np.zeros((5, 10, 10))
    for column, score in ((2, 0.7), (3, 0.8), (8, 0.6)):
        output[:, 5, column] = score, 0.5, 0.5, 0.375, 0.375
    assert [vehicle.score for vehicle in find_vehicles(output, 0.5)] == [0.8, 0.6]


def test_the_vehicle_count_is_bounded():
    assert len(find_vehicles(np.zeros((5, 48, 48)), 0)) == MAX_VEHICLES
    assert find_vehicles(np.full((5, 4, 4), np.nan), 0.5) == ()


@pytest.mark.parametrize(
    ("centres", "changes", "length"),
    [
        ([], {}, 0),
        ([(0.5, 0.5)], {}, 0),
        ([(0.5, 0.5), (0.5, 0.22), (0.5, 0.36)], {}, 3),
        ([(0.5, 0.2), (0.5, 0.36), (0.5, 0.5)], {}, 2),
        ([(0.5, 0.2), (0.5, 0.36), (0.5, 0.5)], {"queue_gap": 0.7}, 3),
        ([(0.3, 0.5), (0.41, 0.5), (0.52, 0.51)], {}, 0),
        ([(0.3, 0.3), (0.41, 0.4), (0.52, 0.5)], {}, 3),
        ([(0.3, 0.3), (0.41, 0.4), (0.52, 0.5)], {"queue_offset": 1}, 0),
        ([(0.2, 0.1), (0.2, 0.2), (0.8, 0.15), (0.8, 0.25), (0.8, 0.35)], {}, 3),
    ],
)
def test_queue_length(centres, changes, length):
    assert (
        len(find_longest_queue(build_vehicles(*centres), replace(THRESHOLDS, **changes))) == length
    )


@pytest.mark.parametrize(
    ("vehicles", "queue", "congestion"),
    [
        (7, 2, "free"),
        (8, 0, "moderate"),
        (3, 3, "moderate"),
        (30, 4, "moderate"),
        (11, 11, "moderate"),
        (12, 5, "congested"),
    ],
)
def test_classes(vehicles, queue, congestion):
    assert classify_congestion(vehicles, queue, THRESHOLDS) == congestion


def test_scenes_follow_their_seed():
    first, again, other = (draw_scene(seed).image.tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_the_picture_keeps_a_photos_shape_and_marks_a_drawing():
    found = Prediction(tuple(build_vehicles((0.5, 0.5))), (), "free")
    photo, drawing = (
        draw_prediction(Image.new("RGB", (200, 100)), found, drawn) for drawn in (False, True)
    )
    assert photo.crop((0, 0, 720, 360)).getbbox() == pytest.approx((324, 162, 397, 199), abs=1)
    assert photo.tobytes() != drawing.tobytes()


def test_the_model_is_the_light_network_pruned_and_credited():
    model = onnx.load(MODEL)
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    kernels = [weights[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    light = loading.load_network(NetworkSource(zoo="light"), 0)
    assert [node.op_type for node in model.graph.node] == [node.op for node in light.nodes]
    assert all(light.tensors[name].shape == array.shape for name, array in weights.items())
    assert np.mean(np.concatenate([each.ravel() for each in kernels]) == 0) >= 0.7
    assert MODEL.stat().st_size <= 1_000_000
    assert "farzad under CC BY 4.0" in {p.key: p.value for p in model.metadata_props}["data"]


def test_the_model_counts_scenes_that_it_never_saw():
    scenes = [draw_scene(seed) for seed in range(8)]
    found = [
        len(predict_congestion(run_reference(scene.image)[0], THRESHOLDS).vehicles)
        for scene in scenes
    ]
    assert found == pytest.approx([len(scene.boxes) for scene in scenes], abs=2)


@pytest.mark.parametrize(("gain", "offset"), [(0.25, 0), (0.35, 160)], ids=["shade", "glare"])
def test_the_model_counts_in_poor_light(gain, offset):
    scene = draw_scene(5)
    output = run_reference(scene.image.point(lambda value: value * gain + offset))[0]
    assert len(find_vehicles(output, 0.5)) == pytest.approx(len(scene.boxes), abs=3)


def test_the_scenario_counts_its_drawing_from_compressed_weights(tmp_path):
    result = dspsim.run("traffic")
    coded, dense = result.to_dict()["runs"]
    assert result.ok
    assert coded["weight_bytes"] < dense["weight_bytes"] / 2
    assert coded["prediction"] == dense["prediction"]
    assert coded["prediction"]["vehicles"] == len(draw_scene(5).boxes)
    assert coded["prediction"]["congestion"] == "congested"
    assert any("not a photo" in note for note in coded["notes"])
    result.save(tmp_path / "report")
    with Image.open(tmp_path / "report" / "traffic.png") as saved:
        assert saved.tobytes() == result.runs[0].picture.tobytes()


def test_a_rotated_photo_and_the_thresholds_reach_the_prediction(tmp_path):
    scene, exif = draw_scene(1), Image.Exif()
    image = scene.image.resize((800, 600))
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "road.png", exif=exif)
    overrides = SINGLE_RUN | {"traffic.moderate_vehicles": 2}
    result = dspsim.run("traffic", overrides, tmp_path / "road.png", check=False)
    (output,), (run,) = result.outputs.values(), result.runs
    np.testing.assert_allclose(output, run_reference(image), atol=1e-4)
    assert run.prediction == {
        "vehicles": len(scene.boxes),
        "queue_length": 0,
        "congestion": "moderate",
    }
    assert run.picture.height < run.picture.width
    assert not any("not a photo" in note for note in run.notes)


def test_an_array_of_an_empty_road_has_no_vehicles():
    grey = {"input": np.full((1, 3, 384, 384), 0.5, np.float32)}
    (run,) = dspsim.run("traffic", SINGLE_RUN, grey, check=False).runs
    assert run.prediction == {"vehicles": 0, "queue_length": 0, "congestion": "free"}


def test_timing_alone_predicts_nothing():
    (run,) = dspsim.run("traffic", SINGLE_RUN, timing_only=True).runs
    assert run.prediction is None


def test_another_kind_of_network_runs_and_says_that_the_keys_do_not_apply():
    overrides = SINGLE_RUN | {
        "network.classes": 2,
        "network.resolution": 32,
        "traffic.queue_gap": 1,
    }
    (run,) = dspsim.run("light", overrides).runs
    assert run.prediction is None
    assert any("traffic keys do not apply" in note for note in run.notes)


def test_the_light_scenario_sets_it_beside_the_plain_network():
    light, plain = dspsim.run("light", timing_only=True).to_dict()["runs"]
    ends = 96**2 * 128 * 3 * 7**2 + 48**2 * 5 * 20 * 5**2
    layers = [(128, 92, 12), (104, 68, 12), (80, 44, 12), (56, 26, 10), (36, 12, 8)]
    assert light["macs"] == ends + 48**2 * sum(p * (p + j + 9 * n) for p, j, n in layers)
    assert plain["macs"] == ends + 48**2 * sum(p * 9 * (j + n) for p, j, n in layers)
