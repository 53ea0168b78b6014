"""The four training stages, and the calibration and evaluation of each stage's model."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dspsim.apps.traffic.scene import draw_scene
from dspsim.apps.traffic.train.accuracy import calibrate_threshold, compute_outputs, measure_errors
from dspsim.apps.traffic.train.export import build_trained_graph
from dspsim.apps.traffic.train.fit import fit_network
from dspsim.apps.traffic.train.model import Network
from dspsim.apps.traffic.train.photos import Photo, Split, group_by_camera, split_photos
from dspsim.apps.traffic.train.samples import generate_mosaics
from dspsim.ir.graph import Graph

_SYNTHETIC_SEEDS = range(1_000_000, 1_000_120)
"""Large, so that the scenes of the seeds that users try are not in the training set."""


@dataclass(frozen=True)
class Stage:
    name: str
    initial_stage: str | None
    """The stage whose weights this one starts from."""
    step_count: int
    is_pruned: bool
    uses_all_cameras: bool


# The trial models exclude the test cameras, so they measure generalization to new cameras.
STAGES = (
    Stage("trial-dense", None, 4_500, is_pruned=False, uses_all_cameras=False),
    Stage("trial-pruned", "trial-dense", 1_500, is_pruned=True, uses_all_cameras=False),
    Stage("traffic-dense", "trial-dense", 3_000, is_pruned=False, uses_all_cameras=True),
    Stage("traffic", "traffic-dense", 4_500, is_pruned=True, uses_all_cameras=True),
)


def train_models(
    photos: Sequence[Photo],
    test_cameras: Collection[str],
    seed: int,
    sparsity: float,
    effort: float,
    progress: Callable[[str, int, int, float], None],
) -> Iterator[tuple[str, Graph, dict[str, Any]]]:
    """Yield each model's name, graph and metrics.

    ``progress`` receives the stage's name, its step count, the step and the loss.
    """
    # The summation order, and therefore the weights, would depend on the thread count.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    synthetic = [draw_scene(scene_seed) for scene_seed in _SYNTHETIC_SEEDS]
    networks: dict[str, Network] = {}
    for index, stage in enumerate(STAGES):
        split = split_photos(photos, () if stage.uses_all_cameras else test_cameras)
        network = copy.deepcopy(networks[stage.initial_stage]) if stage.initial_stage else Network()
        cameras = list(group_by_camera(split.training).values())
        mosaics = generate_mosaics(cameras, synthetic, np.random.default_rng([seed, index]))
        step_count = math.ceil(stage.step_count * effort)
        report_step = partial(progress, stage.name, step_count)
        fit_network(network, mosaics, step_count, sparsity * stage.is_pruned, report_step)
        networks[stage.name] = network
        yield stage.name, *calibrate_and_evaluate(network, split)


def calibrate_and_evaluate(network: Network, split: Split) -> tuple[Graph, dict[str, Any]]:
    """Shift the score's bias so that the calibrated threshold is 0.5, and measure the errors."""
    convolutions = network.export_convolutions()
    outputs = compute_outputs(build_trained_graph(convolutions), split.training)
    threshold = calibrate_threshold(outputs, split.training)
    convolutions[-1][1][0] -= math.log(threshold / (1 - threshold))
    graph = build_trained_graph(convolutions)
    weights = np.concatenate([kernels.ravel() for kernels, _ in convolutions])
    test_sets = {"new_frames": split.new_frames, "new_cameras": split.new_cameras}
    return graph, {
        "training_photos": len(split.training),
        "training_cameras": list(group_by_camera(split.training)),
        "zeros": round(float(np.mean(weights == 0)), 4),
        **{
            name: measure_errors(graph, photos, split.training)
            for name, photos in test_sets.items()
            if photos
        },
    }
