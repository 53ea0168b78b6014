"""Run every speed benchmark, with the comparison tools in the same run. Use an idle machine."""

import subprocess
import sys

PARTS = ("design_point", "kernels", "values", "commands", "codec", "sweeps")

# A process for each, so that none inherits another's heap or imports.
for part in sys.argv[1:] or PARTS:
    print(f"\n## {part}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], check=True)
