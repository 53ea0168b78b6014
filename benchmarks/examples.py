"""Regenerate ``reports/examples/``: the summary and main plots of each bundled scenario.

Run it as ``python -m benchmarks.examples [NAME]...``.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

import dspsim
from dspsim.config import bundled
from dspsim.config.loading import load_scenario
from dspsim.sweeps.summary import format_sweep_summary

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "reports" / "examples"
MAX_BYTES = 3_000_000
PLOTS = (
    *("runs", "layers", "timeline", "memory", "traffic"),
    *("heatmap", "speedup", "times", "pareto"),
)


def write_example(name: str, directory: Path) -> None:
    result = dspsim.sweep(name) if load_scenario(name).sweep else dspsim.run(name)
    text = str(result) if isinstance(result, dspsim.Result) else format_sweep_summary(result)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "summary.txt").write_text(text + "\n", "utf-8")
    with tempfile.TemporaryDirectory() as report_directory:
        result.save(report_directory)
        for plot in (f"{plot}.png" for plot in PLOTS):
            (directory / plot).unlink(missing_ok=True)
            if Path(report_directory, plot).exists():
                # A palette takes a third of the bytes.
                with Image.open(Path(report_directory, plot)) as image:
                    paletted = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
                paletted.save(directory / plot, optimize=True)


def main(names: list[str]) -> None:
    for name in names or bundled.list_scenarios():
        print(name, file=sys.stderr)
        write_example(name, EXAMPLES_DIRECTORY / name)
    size_bytes = sum(
        path.stat().st_size for path in EXAMPLES_DIRECTORY.rglob("*") if path.is_file()
    )
    print(f"{EXAMPLES_DIRECTORY}: {size_bytes:,} bytes")
    if size_bytes > MAX_BYTES:
        sys.exit(f"That is more than the {MAX_BYTES:,} bytes allowed; drop a plot.")


if __name__ == "__main__":
    main(sys.argv[1:])
