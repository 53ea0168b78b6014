"""The cycles of the zoo and of random networks on every preset, dense and sparse.

``python -m benchmarks.corpus FILE`` records them, and ``python -m benchmarks.corpus OLD NEW``
compares two records. Only the public API is used, so any release can make a record.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dspsim

PRESETS = ("c6678", "66ak2h", "am572x", "gap8-dory", "gap8-autotiler", "ideal")
SMALL_NETWORKS = ("mobilenet_v1", "mobilenet_v2", "squeezenet1_1", "light")
LARGE_NETWORKS = ("resnet18", "resnet50", "alexnet", "vgg16", "c3d", "r2plus1d_18")


def make_random_network(rng: np.random.Generator) -> dict[str, Any]:
    layers: list[dict[str, Any]] = []
    for _ in range(rng.integers(2, 5)):
        layer = {"op": "conv", "kernel": int(rng.choice([1, 3, 3, 5])), "pad": "same"}
        layer["stride"] = int(rng.choice([1, 1, 2]))
        layers.append(layer | {"channels": int(rng.choice([8, 24, 64, 128]))})
    size = int(rng.integers(14, 56))
    return {"input": [1, 16, size, size], "layers": [*layers, {"op": "dense", "channels": 10}]}


def iterate_cases() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each case's name, source and overrides."""
    sparse = {"compression.sparsity": 0.7}
    for index, preset in enumerate(PRESETS):
        platform = {"platform": preset, "platform.ddr.size": "4 GiB"}
        for network in (*SMALL_NETWORKS, *LARGE_NETWORKS):
            if network not in ("vgg16", "c3d", "r2plus1d_18") or preset == "c6678":
                yield f"{network} {preset}", network, platform
            if network in SMALL_NETWORKS:
                yield f"{network} {preset} sparse", network, platform | sparse
        for seed in range(8 * index, 8 * index + 8):
            overrides = platform | {"network": make_random_network(np.random.default_rng(seed))}
            yield f"random {seed} {preset}", "random", overrides
            yield f"random {seed} {preset} sparse", "random", overrides | sparse


def record_cycles(path: Path) -> None:
    cycles = {
        name: dspsim.run(source, overrides, timing_only=True).runs[0].cycles
        for name, source, overrides in iterate_cases()
    }
    path.write_text(json.dumps(cycles, indent=1))


def compare_records(old_path: Path, new_path: Path) -> None:
    old, new = (json.loads(path.read_text()) for path in (old_path, new_path))
    ratios = {name: new[name] / old[name] for name in old}
    slower = sorted((ratio, name) for name, ratio in ratios.items() if ratio > 1.02)
    print(f"{len(ratios)} cases; median ratio of cycles {statistics.median(ratios.values()):.4f}")
    print(f"{len(slower)} over 2% slower", *(f"{ratio:.3f} {n}" for ratio, n in slower), sep="\n")


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    record_cycles(*paths) if len(paths) == 1 else compare_records(*paths)
