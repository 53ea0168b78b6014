"""A cycle-approximate simulator of CNN inference on multi-core DSPs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dspsim.errors import InputError

if TYPE_CHECKING:
    from dspsim.api import run
    from dspsim.calibration.calibrate import calibrate
    from dspsim.calibration.validation import validate
    from dspsim.exporting import export
    from dspsim.result import Result
    from dspsim.sweeps.api import sweep
    from dspsim.sweeps.result import SweepResult

__all__ = ["InputError", "Result", "SweepResult", "calibrate", "export", "run", "sweep", "validate"]

# onnxruntime sends telemetry unless it is disabled before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `dspsim --help` need not wait for NumPy.
_DEFINING_MODULES = {
    "run": "dspsim.api",
    "Result": "dspsim.result",
    "export": "dspsim.exporting",
    "sweep": "dspsim.sweeps.api",
    "SweepResult": "dspsim.sweeps.result",
    "validate": "dspsim.calibration.validation",
    "calibrate": "dspsim.calibration.calibrate",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'dspsim' has no attribute {name!r}")
    return getattr(import_module(_DEFINING_MODULES[name]), name)
