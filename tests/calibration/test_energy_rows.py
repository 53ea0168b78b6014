"""`validate` on rows of energy and power."""

import re
from pathlib import Path

import pytest

import dspsim
from dspsim.calibration.energy import compare_energy_rows
from dspsim.calibration.measurements import read_measurements
from dspsim.calibration.validation import summarize_errors
from dspsim.driver import CompilationCache


def test_energy_and_power_are_compared_in_their_own_units(tmp_path):
    # 1,000 MACs at 1 MAC/cycle and 1 GHz take 1 us, and so 2 uJ at 2 W.
    (tmp_path / "chip.yaml").write_text("base: ideal\nstatic_power: 2 W")
    path = tmp_path / "rows.csv"
    path.write_text(
        "id,op,shape,measured_value,unit\n"
        "energy,fc,in=100;out=10,4,\N{MICRO SIGN}J\npower,fc,in=100;out=10,1600,mW\n",
        "utf-8",
    )
    result = dspsim.validate(path, tmp_path / "chip.yaml")
    assert [row["error"] for row in result.energy_rows] == pytest.approx([-0.5, 0.25])
    assert re.search(r"power +1.6 W +2 W +\+25.0%", str(result))
    result.save(tmp_path / "out")
    assert (tmp_path / "out/energy.csv").read_text("utf-8").count("\n") == 3
    with pytest.raises(dspsim.InputError, match="has no timings"):
        dspsim.calibrate(path, tmp_path / "chip.yaml")


@pytest.mark.parametrize("chip", ["gap8", "gap9"])
def test_the_presets_reproduce_the_published_energies(chip):
    rows = [row for row in read_measurements().energy_rows if row.platform.startswith(chip)]
    records = compare_energy_rows(rows, CompilationCache(), None)
    summary = summarize_errors(record["error"] for record in records)
    assert summary["median_error"] < 0.10
    assert summary["p90_error"] < 0.25
    manual = (Path(__file__).parents[2] / "docs/validation.md").read_text("utf-8")
    assert f"| `{chip}-energy` | {len(rows)} |" in manual
