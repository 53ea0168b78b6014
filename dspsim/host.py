"""Properties of the host. No result depends on them."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def get_processor_count() -> int:
    """Return the number of processors available to this process."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def release_free_memory() -> None:
    """Return freed heap pages to the system. glibc keeps those of blocks under 32 MiB resident."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def disable_gc() -> Iterator[None]:
    """Suspend the cyclic garbage collector while many acyclic objects are allocated."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
