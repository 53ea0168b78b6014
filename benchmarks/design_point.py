"""Design points through the Python API, beside ZigZag and the released commit.

ZigZag models other hardware (here its TPU-like array) and computes no outputs. All read the
ResNet-18 file from ZigZag's wheel, in process and after their imports.
"""

import contextlib
import itertools
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from benchmarks.released import CHECKOUT, COMMIT, extract_release

type DesignPoint = tuple[str, Mapping[str, object]]

ZIGZAG_INPUTS = files("zigzag") / "inputs"
MODEL = str(ZIGZAG_INPUTS / "workload" / "resnet18.onnx")
ROUND_COUNT = 3
SWEEP: list[DesignPoint] = [
    (
        MODEL,
        {
            "platform.local.size": f"{local} KiB",
            "platform.shared.size": f"{shared} KiB",
            "platform.ddr.bandwidth": f"{ddr} GB/s",
        },
    )
    for local, shared, ddr in itertools.product((448, 512, 576), (3584, 4096, 4608), (9, 11, 13))
]
GAP8 = {"platform": "gap8-dory", "platform.ddr.size": "4 GiB"}
FIRST_POINTS: dict[str, DesignPoint] = {
    "ResNet-18": (MODEL, {}),
    "32 cores with 64 KiB": ("resnet18", {"platform.cores": 32, "platform.local.size": "64 KiB"}),
    "64 cores with 32 KiB": ("resnet18", {"platform.cores": 64, "platform.local.size": "32 KiB"}),
    "8 KiB of local memory": ("resnet18", {"platform.local.size": "8 KiB"}),
    "1080p": ("resnet18", {"input_shape": [1, 3, 1080, 1920]}),
    "ResNet-50 on `gap8-dory`": ("resnet50", GAP8),
}
LARGE_POINT: DesignPoint = ("resnet50", GAP8 | {"input_shape": [1, 3, 2160, 3840]})
"""The released commit rejects this point."""
WARM_UP: DesignPoint = ("light", {"platform": "ideal"})
"""Completes the imports, and shares nothing with the other points."""


def time_points(tree: Path, points: Sequence[DesignPoint]) -> list[float]:
    """The seconds of each point, in one new process that imports dspsim from ``tree``."""
    output = subprocess.check_output(
        [sys.executable, "-P", Path(__file__).with_name("time_points.py")],
        input=json.dumps([WARM_UP, *points]),
        env=os.environ | {"PYTHONPATH": str(tree)},
        text=True,
    )
    durations: list[float] = json.loads(output)
    return durations[1:]


def time_median(trees: Sequence[Path], points: Sequence[DesignPoint]) -> list[float]:
    """For each tree, the median over ``points`` in its best round. Rounds are interleaved."""
    rounds = [
        [statistics.median(time_points(tree, points)) for tree in trees] for _ in range(ROUND_COUNT)
    ]
    return [min(column) for column in zip(*rounds)]


def time_zigzag() -> float:
    from zigzag.api import get_hardware_performance_zigzag

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        start = time.perf_counter()
        get_hardware_performance_zigzag(
            MODEL,
            str(ZIGZAG_INPUTS / "hardware" / "tpu_like.yaml"),
            str(ZIGZAG_INPUTS / "mapping" / "tpu_like.yaml"),
            dump_folder=directory,
            loma_show_progress_bar=False,
        )
        return time.perf_counter() - start


def main() -> None:
    print(__doc__)
    with extract_release() as release:
        trees = (CHECKOUT, release)
        current, released = time_median(trees, SWEEP)
        zigzag = time_zigzag()
        print("| ResNet-18 in a sweep | Seconds | x ZigZag |\n|---|--:|--:|")
        for name, seconds in {"ZigZag": zigzag, COMMIT: released, "dspsim": current}.items():
            print(f"| {name} | {seconds:.3g} | {zigzag / seconds:.0f} |", flush=True)
        print(f"\n| First point of a process | Seconds | x {COMMIT} |\n|---|--:|--:|")
        for name, point in FIRST_POINTS.items():
            current, released = time_median(trees, [point])
            print(f"| {name} | {current:.2f} | {released / current:.1f} |", flush=True)
    print(f"| The same at 4K | {time_median([CHECKOUT], [LARGE_POINT])[0]:.2f} | |")


if __name__ == "__main__":
    main()
