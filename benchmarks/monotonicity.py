"""How often more cores or memory make a small random network slower.

``python -m benchmarks.monotonicity FIRST STOP`` measures the curves with those seeds.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

import dspsim

PRESETS = ("c6678", "66ak2h", "am572x", "gap8-dory", "gap8-autotiler", "gap9", "c7x")
C7X_PRESETS = ("tda4vm", "am62a", "am68a", "am69a")
"""These share a kernel library, so together they are drawn as often as one other preset."""
AXES = (
    ("platform.cores", (1, 2, 3, 4, 5, 8, 12, 16)),
    ("platform.local.size", tuple(2**n for n in range(14, 20))),
    ("platform.shared.size", tuple(2**n for n in range(16, 23))),
)
TOLERANCE = 1.02


class Curve(NamedTuple):
    overrides: dict[str, Any]
    key: str
    values: tuple[int, ...]


def make_random_curve(seed: int) -> Curve:
    rng = np.random.default_rng(seed)
    channel_count = input_count = int(rng.choice([3, 16, 64]))
    layers: list[dict[str, Any]] = []
    for _ in range(rng.integers(2, 5)):
        kind = rng.choice(["conv", "conv", "depthwise", "maxpool"])
        if kind == "conv":
            channel_count = int(rng.choice([8, 24, 64, 128]))
            layer = {"kernel": int(rng.choice([1, 3, 3, 5])), "stride": int(rng.choice([1, 1, 2]))}
        elif kind == "depthwise":
            layer = {"kernel": 3, "groups": channel_count}
        else:
            stride = int(rng.choice([1, 2]))
            layers.append({"op": "maxpool", "kernel": 3, "stride": stride, "pad": 1})
            continue
        layers.append({"op": "conv", "channels": channel_count, "pad": "same", **layer})
    if rng.integers(2):
        layers.append({"op": "dense", "channels": 10})
    size, preset = int(rng.integers(14, 57)), str(rng.choice(PRESETS))
    network = {"input": [1, input_count, size, size], "layers": layers}
    if preset == "c7x":
        preset = C7X_PRESETS[seed % len(C7X_PRESETS)]
    overrides = {"network": network, "platform": preset}
    if preset in PRESETS[:3] and rng.integers(4) == 0:
        overrides["platform.shared.mode"] = "cache"
    return Curve(overrides, *AXES[rng.integers(len(AXES))])


def measure_slowdown(curve: Curve) -> float:
    """The largest ratio of a chip's cycles to a smaller chip's. Chips too small are skipped."""
    slowdown, fewest_cycles = 1.0, np.inf
    for value in curve.values:
        try:
            result = dspsim.run("random", curve.overrides | {curve.key: value}, timing_only=True)
        except dspsim.InputError:
            if fewest_cycles < np.inf:
                raise
            continue
        fewest_cycles = min(fewest_cycles, result.runs[0].cycles)
        slowdown = max(slowdown, result.runs[0].cycles / fewest_cycles)
    return slowdown


def main(first_seed: int, stop_seed: int) -> None:
    failure_count = 0
    for seed in range(first_seed, stop_seed):
        if (slowdown := measure_slowdown(make_random_curve(seed))) > TOLERANCE:
            failure_count += 1
            print(f"seed {seed}: {slowdown:.3f}", flush=True)
    print(f"{failure_count} of {stop_seed - first_seed} curves exceed {TOLERANCE}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
