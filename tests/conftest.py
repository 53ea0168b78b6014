import pytest

import dspsim  # noqa: F401  (turns telemetry off before any test imports onnxruntime)
from dspsim import autotuning
from dspsim.codegen.generate import generate_program
from dspsim.codegen.verify import verify_program


@pytest.fixture(autouse=True, scope="session")
def _verify_every_program():
    def generate_verified_program(mapping):
        program = generate_program(mapping)
        verify_program(program)
        return program

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autotuning, "generate_program", generate_verified_program)
        yield


@pytest.fixture(autouse=True, scope="session")
def _fix_terminal_size():
    """The summary fits the terminal, and readline exports its size to xdist's workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "80")
        patch.setenv("LINES", "40")
        yield
