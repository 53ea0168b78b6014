"""What real outputs add to ``dspsim.run``, beside onnxruntime's load and run of the same file.

Each figure is the best of five interleaved runs. Needs Linux, to choose the processors.
"""

import os
import tempfile
import time
from pathlib import Path

import onnx
import onnxruntime

import dspsim
from dspsim.frontend import loading
from dspsim.frontend.inputs import read_inputs
from dspsim.frontend.onnx_export import export_onnx
from dspsim.settings import NetworkSource, Preprocess

ROUND_COUNT = 5


def measure_network(name: str, directory: Path) -> dict[str, float]:
    graph, path = loading.load_network(NetworkSource(zoo=name), 0), directory / f"{name}.onnx"
    onnx.save(export_onnx(graph), path)
    inputs = dict(read_inputs(graph, None, Preprocess(), 0))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    processors_available = sorted(os.sched_getaffinity(0))
    jobs = {
        "peer": (1, lambda: onnxruntime.InferenceSession(path, options).run(None, inputs)),
        "timing": (1, lambda: dspsim.run(path, inputs=inputs, timing_only=True)),
        "one": (1, lambda: dspsim.run(path, inputs=inputs, check=False)),
        "two": (2, lambda: dspsim.run(path, inputs=inputs, check=False)),
    }
    times: dict[str, list[float]] = {job: [] for job in jobs}
    for _ in range(ROUND_COUNT):
        for job, (processors, operation) in jobs.items():
            os.sched_setaffinity(0, processors_available[:processors])
            start = time.perf_counter()
            operation()
            times[job].append(time.perf_counter() - start)
    os.sched_setaffinity(0, processors_available)
    return {job: min(each) for job, each in times.items()}


def main() -> None:
    print(__doc__)
    print("| Network | onnxruntime, s | Values add, s | x onnxruntime | Gain from two processors |")
    print("|---|--:|--:|--:|--:|")
    for name in ("c3d", "resnet18", "mobilenet_v2"):
        with tempfile.TemporaryDirectory() as directory:
            best = measure_network(name, Path(directory))
        one_thread = best["one"] - best["timing"]
        two_threads = best["two"] - best["timing"]
        peer = best["peer"]
        print(
            f"| {name} | {peer:.3f} | {one_thread:.3f} | {one_thread / peer:.2f} | "
            f"{one_thread / two_threads:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
