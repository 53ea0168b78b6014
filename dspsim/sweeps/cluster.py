"""A pool of Dask workers, which need no file system in common with the client."""

import contextlib
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from distributed import Client, WorkerPlugin, get_worker

from dspsim.config.dependencies import replace_paths
from dspsim.errors import InputError
from dspsim.settings import Settings
from dspsim.sweeps.evaluator import EvaluationOptions, Outcome, PointEvaluator
from dspsim.sweeps.files import FileBundle, compute_source_digest

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
"""How long the cluster may be without a worker, at the start or later."""


class InputFilesPlugin(WorkerPlugin):
    """Copy the input files to every worker, including one that joins or restarts later."""

    def __init__(self, options: EvaluationOptions, bundles: Mapping[Path, FileBundle]) -> None:
        self.options, self.source_digest = options, compute_source_digest()
        self.relative_paths = {
            path: Path(bundle.digest, path.name) for path, bundle in bundles.items()
        }
        self.files = {
            Path(bundle.digest, member.relative_to(path.parent)): member.read_bytes()
            for path, bundle in bundles.items()
            for member in bundle.members
            if member.is_relative_to(path.parent)
        }

    def setup(self, worker: Any) -> None:
        self.directory = Path(worker.local_directory, uuid.uuid4().hex)
        self.directory.mkdir()
        while self.files:
            name, content = self.files.popitem()
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_bytes(content)
        self.is_same_source = compute_source_digest() == self.source_digest
        self.evaluator: PointEvaluator | None = None
        self.lock = threading.Lock()

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self.directory)

    def evaluate_point(self, settings: Settings) -> Outcome:
        if not self.is_same_source:
            raise InputError(
                f"the worker {get_worker().address} has a different dspsim; install the same one "
                "everywhere and restart the workers"
            )
        local_paths = {
            path: self.directory / relative_path
            for path, relative_path in self.relative_paths.items()
        }
        with self.lock:
            self.evaluator = self.evaluator or PointEvaluator(self.options)
            outcome = self.evaluator(replace_paths(settings, local_paths))
        for path, local_path in local_paths.items():
            outcome = outcome._replace(error=outcome.error.replace(str(local_path), str(path)))
        return outcome


def _evaluate_on_worker(plugin_name: str, settings: Settings) -> Outcome:
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, InputFilesPlugin)
    return plugin.evaluate_point(settings)


class ClusterPool:
    """Submit points to Dask, which reschedules the tasks of a lost worker."""

    def __init__(self, client: Any, plugin_name: str) -> None:
        self._client, self._plugin_name = client, plugin_name
        self._executor = client.get_executor(pure=False)
        self._last_seen_seconds = time.monotonic()

    def get_worker_count(self) -> int:
        if self._client.status != "running":
            raise ConnectionError("the connection was lost")
        threads = self._client.sync(
            self._client.scheduler.ncores, callback_timeout=WORKER_TIMEOUT_SECONDS
        )
        if threads:
            self._last_seen_seconds = time.monotonic()
        elif time.monotonic() - self._last_seen_seconds > WORKER_TIMEOUT_SECONDS:
            raise TimeoutError(
                f"every worker was lost, and none joined within {WORKER_TIMEOUT_SECONDS} s"
            )
        return max(1, sum(threads.values()))

    def submit_point(self, settings: Settings) -> Future[Outcome]:
        future: Future[Outcome] = self._executor.submit(
            _evaluate_on_worker, self._plugin_name, settings
        )
        return future


@contextlib.contextmanager
def connect_cluster(
    address: str, options: EvaluationOptions, bundles: Mapping[Path, FileBundle]
) -> Iterator[ClusterPool]:
    name = f"dspsim-{uuid.uuid4().hex}"
    try:
        client: Any = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no Dask scheduler answers ({error}); start `dask scheduler` "
            "and give the address that it prints, such as tcp://HOST:8786"
        ) from None
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        plugin = InputFilesPlugin(options, bundles)
        try:
            client.run_on_scheduler(compute_source_digest)
            client.register_plugin(plugin, name=name)
        except Exception as error:  # raised again here, with the type it had on the remote side
            raise InputError(
                f"--scheduler {address}: the scheduler or a worker cannot load dspsim "
                f"({type(error).__name__}: {error}); install the same dspsim everywhere and "
                "restart them"
            ) from None
        yield ClusterPool(client, name)
    except OSError as error:
        raise InputError(
            f"--scheduler {address}: {str(error) or 'no response'}; check the scheduler and its "
            "workers, then run the same command again to resume"
        ) from None
    finally:
        with contextlib.suppress(Exception):  # a worker that failed to load it raises KeyError
            client.sync(client.unregister_worker_plugin, name=name, callback_timeout=0.5)
        client.close(timeout=0.5)
