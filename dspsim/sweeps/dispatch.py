"""Distribute points over a pool of workers, and retry the point of a lost worker."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from dspsim.errors import InputError
from dspsim.settings import Settings
from dspsim.sweeps.evaluator import Outcome, WorkerLostError, WorkerPool

MAX_ATTEMPTS = 3


class Task(NamedTuple):
    point_index: int
    key: str
    settings: Settings


def evaluate_tasks(
    pool: WorkerPool, take_task: Callable[[], Task | None], max_in_flight: int
) -> Iterator[tuple[Task, Outcome]]:
    """Yield each task with its outcome, in order of completion.

    ``take_task`` may return None until more outcomes are known. The end is when it does so with no
    task in flight.
    """
    retry_queue = deque[Task]()
    running: dict[Future[Outcome], Task] = {}
    failure_counts = Counter[int]()
    while True:
        # Two tasks in flight per worker hide the round-trip latency.
        for _ in range(min(2 * pool.get_worker_count(), max_in_flight) - len(running)):
            if task := retry_queue.popleft() if retry_queue else take_task():
                running[pool.submit_point(task.settings)] = task
        if not running:
            return
        wait(running, timeout=1, return_when=FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            task = running.pop(future)
            error = WorkerLostError() if future.cancelled() else future.exception()
            if error is None:
                yield task, future.result()
            elif isinstance(error, InputError):
                raise error
            elif not isinstance(error, WorkerLostError):
                yield task, Outcome({}, f"failed unexpectedly: {error}", is_reproducible=False)
            elif failure_counts[task.point_index] + 1 < MAX_ATTEMPTS:
                failure_counts[task.point_index] += 1
                retry_queue.append(task)
            else:
                reason = f"its worker died {MAX_ATTEMPTS} times; if memory ran out, lower --jobs"
                yield task, Outcome({}, reason, is_reproducible=False)
