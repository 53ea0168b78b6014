"""The released commit, as the baseline of a benchmark. Needs the git history."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "4e25c5b"
CHECKOUT = Path(__file__).parents[1]


@contextmanager
def extract_release() -> Iterator[Path]:
    """Yield a temporary directory with the release's files, for ``PYTHONPATH``."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=CHECKOUT)
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(directory)
        yield Path(directory)
