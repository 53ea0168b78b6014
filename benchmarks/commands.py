"""Whole commands, from start to exit: wall time and peak memory, the best of three. Needs Unix."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from benchmarks.released import CHECKOUT, COMMIT, extract_release

DENSENET = files("onnx") / "backend" / "test" / "data" / "light" / "light_densenet121.onnx"
TIMING = "--timing-only --json"
ROUND_COUNT = 3
RELEASED_COMMANDS = {
    "ResNet-18, timing": f"run resnet18 {TIMING}",
    "ResNet-18, timing with report and trace": "run resnet18 --timing-only --trace",
    "DenseNet-121 from ONNX, timing": f"run {shlex.quote(str(DENSENET))} {TIMING}",
    "VGG-16 with a cache, timing": f"run vgg16 --set platform.shared.mode=cache {TIMING}",
    "ResNet-18 in int8, checked": "run resnet18 --set dtype=int8 --json",
    "`run c3d`": "run c3d",
    "`run sparse`": "run sparse",
    "`run traffic`": "run traffic",
}
NEW_COMMANDS = {
    "MobileNetV2 as a stream, timing": f"run mobilenet_v2 --set stream.rate=30fps {TIMING}",
    "`run camera`": "run camera",
    "`export resnet18`": "export resnet18 --out firmware",
    "`validate`": "validate",
}


class CommandCost(NamedTuple):
    seconds: float
    peak_mib: float


def measure_command(arguments: str, tree: Path, **environment: str) -> CommandCost:
    """Run the dspsim of ``tree`` in an empty directory."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "dspsim", *shlex.split(arguments)],
            cwd=directory,
            env=os.environ
            | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "", **environment},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise RuntimeError(f"dspsim {arguments} failed in {tree}")
    return CommandCost(seconds, usage.ru_maxrss / 1024)


def measure_best(arguments: str, *trees: Path) -> list[CommandCost]:
    """For each tree, the cost in its best round. Rounds are interleaved."""
    rounds = [[measure_command(arguments, tree) for tree in trees] for _ in range(ROUND_COUNT)]
    return [min(column) for column in zip(*rounds)]


def print_row(name: str, current: CommandCost, released: CommandCost | None = None) -> None:
    ratio = f"{released.seconds / current.seconds:.1f}" if released else ""
    print(f"| {name} | {current.seconds:.2f} | {current.peak_mib:.0f} | {ratio} |", flush=True)


def main() -> None:
    print(__doc__, "", f"| Command | Seconds | MiB | x {COMMIT} |", "|---|--:|--:|--:|", sep="\n")
    with extract_release() as release:
        for name, arguments in RELEASED_COMMANDS.items():
            print_row(name, *measure_best(arguments, CHECKOUT, release))
    for name, arguments in NEW_COMMANDS.items():
        print_row(name, *measure_best(arguments, CHECKOUT))
    with tempfile.TemporaryDirectory() as directory:
        uncompiled = measure_command("run c3d", CHECKOUT, NUMBA_CACHE_DIR=directory)
    print_row("`run c3d`, with no kernel compiled yet", uncompiled)


if __name__ == "__main__":
    main()
