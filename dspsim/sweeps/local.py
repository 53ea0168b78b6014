"""A pool of local worker processes.

A ``ProcessPoolExecutor`` would lose every worker when one dies, outlive a killed parent, and
run the caller's script again in each child.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from dspsim.settings import Settings
from dspsim.sweeps.evaluator import EvaluationOptions, Outcome, WorkerLostError


class LocalPool:
    """Each of ``jobs`` threads starts one worker process on demand and waits for it."""

    def __init__(self, options: EvaluationOptions, jobs: int) -> None:
        self._options, self._jobs = options, jobs
        self._threads = ThreadPoolExecutor(jobs)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lock, self._is_open = threading.Lock(), True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_open = False
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            _kill_worker(process)

    def get_worker_count(self) -> int:
        return self._jobs

    def submit_point(self, settings: Settings) -> Future[Outcome]:
        return self._threads.submit(self._evaluate_point, settings)

    def _evaluate_point(self, settings: Settings) -> Outcome:
        thread, request = threading.get_ident(), pickle.dumps(settings)
        with self._lock:
            if not self._is_open:
                raise WorkerLostError
            if thread not in self._processes:
                self._processes[thread] = _start_worker()
                request = pickle.dumps(self._options) + request
            process = self._processes[thread]
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            response: Outcome | Exception = pickle.load(process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            with self._lock:
                _kill_worker(self._processes.pop(thread))
            raise WorkerLostError from None
        if isinstance(response, Exception):
            raise response
        return response


def _start_worker() -> subprocess.Popen[bytes]:
    # The import system ignores entries of sys.path that are not strings.
    search_path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "dspsim.sweeps.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C goes to the parent alone
    )


def _kill_worker(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), process:
        process.kill()
