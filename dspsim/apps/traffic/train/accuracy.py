"""A model's count error, computed by onnxruntime with the scenario's preprocessing."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import onnxruntime

from dspsim.apps.traffic.congestion import (
    classify_congestion,
    find_longest_queue,
    predict_congestion,
)
from dspsim.apps.traffic.images import convert_to_inputs
from dspsim.apps.traffic.scene import Scene
from dspsim.apps.traffic.train.photos import Photo, group_by_camera
from dspsim.apps.traffic.vehicles import Vehicle, find_vehicles
from dspsim.frontend.onnx_export import open_session
from dspsim.ir.graph import Array, Graph
from dspsim.settings import Preprocess, TrafficThresholds

_MIN_CANDIDATE_SCORE = 0.2
PREPROCESS = Preprocess(contrast="local")


def compute_outputs(graph: Graph, scenes: Sequence[Scene]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = open_session(graph, options)
    return [session.run(None, convert_to_inputs(s.image, graph, PREPROCESS))[0][0] for s in scenes]


def calibrate_threshold(outputs: Sequence[Array], scenes: Sequence[Scene]) -> float:
    """The score threshold at which the detected vehicles equal the labelled ones in number."""
    scores = [
        vehicle.score
        for output in outputs
        for vehicle in find_vehicles(output, _MIN_CANDIDATE_SCORE)
    ]
    labelled = sum(len(scene.boxes) for scene in scenes)
    return min(sorted(scores, reverse=True)[:labelled], default=TrafficThresholds.min_score)


def measure_errors(
    graph: Graph, photos: Sequence[Photo], training: Sequence[Photo]
) -> dict[str, Any]:
    """Mean errors over ``photos`` and per camera, with a baseline that predicts the mean count."""
    means = {
        camera: _compute_mean_count(subset) for camera, subset in group_by_camera(training).items()
    }
    overall, thresholds = _compute_mean_count(training), TrafficThresholds()
    rows = {}
    for photo, output in zip(photos, compute_outputs(graph, photos)):
        prediction, count = predict_congestion(output, thresholds), len(photo.boxes)
        queue = find_longest_queue(
            [Vehicle(x, y, w, h, 1) for x, y, w, h in photo.boxes], thresholds
        )
        rows[photo] = {
            "vehicles": count,
            "count_error": abs(len(prediction.vehicles) - count),
            "count_bias": len(prediction.vehicles) - count,
            # A camera outside the training set has only the overall mean.
            "guess_error": abs(means.get(photo.camera, overall) - count),
            "queue_error": abs(len(prediction.queue) - len(queue)),
            "same_class": prediction.congestion
            == classify_congestion(count, len(queue), thresholds),
        }

    def average_metrics(subset: Sequence[Photo]) -> dict[str, float]:
        metrics = {key: fmean(rows[photo][key] for photo in subset) for key in rows[subset[0]]}
        return {"photos": len(subset)} | {key: round(value, 3) for key, value in metrics.items()}

    cameras = {
        camera: average_metrics(subset) for camera, subset in group_by_camera(photos).items()
    }
    return {**average_metrics(photos), "cameras": cameras}


def _compute_mean_count(photos: Sequence[Photo]) -> float:
    return float(np.mean([len(photo.boxes) for photo in photos]))
