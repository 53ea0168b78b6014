"""Refit the bundled presets to the published measurements, and give the left-out errors.

Run as ``python -m benchmarks.calibration [--write] [FAMILY]...``. ``--write`` stores the values
and errors in the presets and in docs/validation.md. Every fit starts from the rough values below
and not from the presets, which have seen all the rows.
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from dspsim.calibration.fit import (
    Objective,
    Parameter,
    build_overrides,
    cross_validate,
    fit_parameters,
)
from dspsim.calibration.measurements import read_measurements
from dspsim.calibration.predict import TimePrediction, predict_rows
from dspsim.calibration.roofline import predict_roofline_seconds
from dspsim.calibration.text import format_error
from dspsim.calibration.validation import summarize_errors
from dspsim.config.document import SourceLocation, locate_key
from dspsim.config.platforms import resolve_platform
from dspsim.driver import CompilationCache
from dspsim.units import TIME

MANUAL_PATH = Path(__file__).parents[1] / "docs" / "validation.md"

C66X, AM572X, C7X = ("c6678", "66ak2h", "am572x"), ("am572x",), ("tda4vm", "am62a")
DORY, AUTOTILER, GAP9 = ("gap8-dory",), ("gap8-autotiler",), ("gap9",)


class Family(NamedTuple):
    """The rows of one library: those on ``presets`` in ``dtypes``."""

    presets: tuple[str, ...]
    dtypes: tuple[str, ...]
    parameters: list[Parameter]


def list_keys(precision: str, kinds: str, key: str) -> tuple[str, ...]:
    return tuple(f"arithmetic.{precision}.kernels.{kind}.{key}" for kind in kinds.split())


FAMILIES = {
    "c66x-tuned": Family(
        C66X,
        ("float32",),
        [
            Parameter(list_keys("float32", "pointwise conv", "efficiency"), C66X, 0.9, 0.3),
            Parameter(list_keys("float32", "pointwise conv", "output_cycles"), C66X, 4),
            Parameter(list_keys("float32", "pointwise conv", "input_cycles"), C66X, 2),
            Parameter(list_keys("float32", "depthwise", "output_cycles"), C66X, 0.5),
            Parameter(("launches.blas",), C66X, 1e-3, 2),
            Parameter(("ddr.efficiency",), ("66ak2h",), 0.8),
        ],
    ),
    "c66x-tidl": Family(
        AM572X,
        ("int8",),
        [
            # TI's figures for whole networks are 1.1 to 3.0 of 16 MAC/cycle.
            Parameter(list_keys("int8", "conv pointwise", "efficiency"), AM572X, 0.2),
            Parameter(list_keys("int8", "conv pointwise", "min_row_utilization"), AM572X, 0.35),
            Parameter(list_keys("int8", "default", "output_cycles"), AM572X, 4),
            Parameter(list_keys("int8", "depthwise", "efficiency"), AM572X, 0.05),
        ],
    ),
    "c7x-tidl": Family(
        C7X,
        ("int8", "int16"),
        [
            Parameter(("accelerator.efficiency",), C7X, 0.8),
            Parameter(("barrier_cycles",), C7X, 15000),
            Parameter(("launches.tidl",), C7X, 1e-4, 0.3),
        ],
    ),
    "gap8-dory": Family(
        DORY,
        ("int8",),
        [
            # PULP-NN's best kernel reaches 15.5 of 32 MAC/cycle.
            Parameter(list_keys("int8", "pointwise conv", "efficiency"), DORY, 0.5, 0.3),
            Parameter(list_keys("int8", "pointwise conv", "output_cycles"), DORY, 10),
            Parameter(list_keys("int8", "conv", "input_cycles"), DORY, 20, 2),
            Parameter(list_keys("int8", "depthwise", "output_cycles"), DORY, 15),
            Parameter(list_keys("int8", "depthwise", "input_cycles"), DORY, 10, 2),
            Parameter(("ddr.efficiency",), DORY, 0.7),
        ],
    ),
    "gap8-autotiler": Family(
        AUTOTILER,
        ("int8",),
        [
            # GreenWaves' simulated DS-CNN layers give 0.675 cycles a MAC and 17 an output for 1x1
            # kernels, and 21 to 29 cycles an output for 3x3 depthwise ones.
            Parameter(list_keys("int8", "pointwise", "efficiency"), AUTOTILER, 0.37, 0.3),
            Parameter(list_keys("int8", "pointwise", "output_cycles"), AUTOTILER, 17, 0.5),
            Parameter(list_keys("int8", "depthwise", "output_cycles"), AUTOTILER, 10, 0.5),
            Parameter(("ddr.efficiency",), AUTOTILER, 0.5, 0.5),
            Parameter(("staging.row_cycles",), AUTOTILER, 200, 2),
            Parameter(("barrier_cycles",), AUTOTILER, 2000),
        ],
    ),
    "gap9": Family(
        GAP9,
        ("int8",),
        [
            Parameter(("dma.setup_cycles",), GAP9, 200),
            Parameter(("barrier_cycles",), GAP9, 1500),
        ],
    ),
}


def write_preset_value(preset: str, precision: str, key: str, text: str) -> None:
    """Replace the value of the dotted ``key`` on the line that ``preset`` takes it from."""
    table = resolve_platform(preset, SourceLocation(preset), precision)
    location = locate_key(table, key.split("."))
    path, index = Path(location.source), (location.line or 0) - 1
    lines = path.read_text("utf-8").splitlines()
    pattern = rf"(\b{key.rpartition('.')[2]}: )[^,}}#]*[^,}}# ]"
    line, count = re.subn(pattern, rf"\g<1>{text}", lines[index], count=1)
    if not count:
        raise SystemExit(f"{preset} does not state {key}; add it")
    code, separator, comment = line.partition(" # ")
    lines[index] = code.rstrip().ljust(lines[index].find(" # ")) + separator + comment
    path.write_text("\n".join(lines) + "\n", "utf-8")


def write_manual_row(name: str, cells: list[str]) -> None:
    row = f"| `{name}` | {' | '.join(cells)} |"
    pattern = rf"(?m)^\| `{re.escape(name)}` \|.*"
    MANUAL_PATH.write_text(re.sub(pattern, row, MANUAL_PATH.read_text("utf-8"), count=1), "utf-8")


def fit_family(name: str, should_write: bool) -> list[TimePrediction]:
    """Print the family's fit, and return its left-out predictions."""
    presets, dtypes, parameters = FAMILIES[name]
    rows = [
        row
        for row in read_measurements().rows
        if row.platform in presets and row.overrides["dtype"] in dtypes
    ]
    objective = Objective(rows, parameters, CompilationCache())
    model = fit_parameters(objective, range(len(parameters)), objective.starts)
    fitted = predict_rows(rows, build_overrides(parameters, model.values), objective.cache)
    left_out = cross_validate(model)
    summary = summarize_errors(prediction.error for prediction in left_out)
    print(f"{name}: left out,", *(f"{key} {value:.1%}" for key, value in summary.items()))

    values = {(presets[0], f"validation.{key}"): f"{summary[key]:.1%}" for key in list(summary)[:2]}
    for parameter, value, error in zip(parameters, model.values, model.estimate_uncertainties()):
        text = (
            TIME.format_value(value) if parameter.keys[0].startswith("launches.") else f"{value:g}"
        )
        print(f"  {parameter.keys[0]}: {text} +-{error:.0%}, from {parameter.start:g}")
        values |= {(preset, key): text for preset in parameter.platforms for key in parameter.keys}
    rooflines = predict_roofline_seconds(fitted, fitted)
    for row, other, seconds in zip(fitted, left_out, rooflines):
        errors = (row.error, other.error, seconds / row.measured_seconds - 1)
        cells = [TIME.format_value(row.measured_seconds), *map(format_error, errors)]
        print(f"  {row.measurement.name:32}", *(f"{cell:>9}" for cell in cells))
        if should_write:
            write_manual_row(row.measurement.name, cells)
    if should_write:
        cells = [str(len(rows)), str(len(parameters)), *map("{:.1%}".format, summary.values())]
        write_manual_row(name, cells)
        for (preset, key), text in values.items():
            write_preset_value(preset, dtypes[0], key, text)
    return left_out


def main(arguments: list[str]) -> None:
    names = [argument for argument in arguments if not argument.startswith("-")] or FAMILIES
    left_out = [each for name in names for each in fit_family(name, "--write" in arguments)]
    summary = summarize_errors(prediction.error for prediction in left_out)
    print("all: left out,", *(f"{key} {value:.1%}" for key, value in summary.items()))
    if "--write" in arguments and set(names) == FAMILIES.keys():
        counts = (len(left_out), sum(len(family.parameters) for family in FAMILIES.values()))
        write_manual_row("all", [*map(str, counts), *map("{:.1%}".format, summary.values())])


if __name__ == "__main__":
    main(sys.argv[1:])
