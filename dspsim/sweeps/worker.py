"""A local worker process: reads the options, then evaluates each point that its parent sends."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any

from dspsim.sweeps.evaluator import PointEvaluator


def _read_requests(requests: SimpleQueue[Any]) -> None:
    """Queue the requests on stdin. Exit the process, even during a point, at end of file."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main() -> None:
    # Responses use a private descriptor, so that a library's output cannot corrupt them.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
    evaluate = PointEvaluator(requests.get())
    while True:
        settings = requests.get()
        try:
            response: object = evaluate(settings)
        except Exception as error:
            response = RuntimeError(repr(error))
        responses.write(pickle.dumps(response))
        responses.flush()


if __name__ == "__main__":
    main()
