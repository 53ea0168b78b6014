"""Points a second by worker count, the points that a search simulates, and memory over time.

    python -m benchmarks.sweeps [--points 2000]

Times include starting the workers. Memory is read from /proc, so that part needs Linux.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dspsim

SMALL_NETWORK = {
    "input": [1, 8, 16, 16],
    "layers": [
        {"op": "conv", "channels": 16, "kernel": 3, "pad": 1, "act": "relu"},
        {"op": "maxpool", "kernel": 2},
        {"op": "dense", "channels": 10},
    ],
}


GRIDS = {
    "around the C6678": {
        "platform.cores": [1, 2, 4, 8],
        "platform.local.size": ["256 KiB", "512 KiB", "1 MiB"],
        "platform.shared.size": ["1 MiB", "2 MiB", "4 MiB", "8 MiB"],
        "platform.ddr.bandwidth": ["2.67 GB/s", "5.33 GB/s", "10.67 GB/s", "21.3 GB/s"],
    },
    "many cores, small memories": {
        "platform.cores": [8, 16, 32],
        "platform.local.size": ["32 KiB", "64 KiB", "128 KiB"],
        "platform.shared.size": ["256 KiB", "1 MiB", "4 MiB"],
    },
}


def measure_point_rate(axes: dict[str, list[object]], jobs: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        result = dspsim.sweep("resnet18", {"sweep": axes}, jobs=jobs, resume=directory)
        seconds = time.perf_counter() - start
    assert not any(point.error for point in result.points)
    return len(result.points) / seconds


def measure_search() -> None:
    """Print the fraction of a grid that `minimize` simulates, for a few deadlines."""
    axes = GRIDS["around the C6678"] | {
        "platform.clock": ["500 MHz", "750 MHz", "1 GHz", "1.25 GHz"]
    }
    for deadline in ("35 ms", "70 ms", "150 ms"):
        result = dspsim.sweep("resnet18", {"sweep": axes}, deadline=deadline, minimize="area")
        print(f"least area at {deadline}: {result.simulated_count} of {result.point_count} points")


def read_resident_mib(process: Path) -> float:
    return int((process / "status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def measure_memory(points: int) -> None:
    sample_counts = {max(1, points * tenth // 10) for tenth in (1, 4, 7, 10)}

    def sample_memory(label: str, fraction: float) -> None:
        if round(fraction * points) in sample_counts:
            child_lists = Path("/proc/self/task").glob("*/children")
            workers = [
                Path("/proc", pid) for path in child_lists for pid in path.read_text().split()
            ]
            print(
                f"{label:>24}: {read_resident_mib(Path('/proc/self')):6.1f} MiB in the parent, "
                f"{max(map(read_resident_mib, workers)):6.1f} MiB in the largest worker"
            )

    axes = {
        "platform.local.size": {"from": "8 KiB", "to": 8192 + 64 * (points // 4 - 1), "step": 64},
        "platform.cores": [1, 2, 4, 8],
    }
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"network": SMALL_NETWORK, "sweep": axes}
        dspsim.sweep("small", overrides, jobs=2, resume=directory, progress=sample_memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=2000, help="of the long sweep")
    points = parser.parse_args().points // 4 * 4
    print("ResNet-18 points a second")
    for name, axes in GRIDS.items():
        one_worker_rate, two_worker_rate = measure_point_rate(axes, 1), measure_point_rate(axes, 2)
        print(
            f"{name:>28}: {one_worker_rate:5.1f} with one worker, "
            f"{two_worker_rate:5.1f} with two, {two_worker_rate / one_worker_rate:.2f}x"
        )
    measure_search()
    measure_memory(points)


if __name__ == "__main__":
    main()
