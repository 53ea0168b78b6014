"""Derive the waits between fusion groups from the addresses that they read and write."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array
from dspsim.ir.program import CounterValue
from dspsim.ir.view import View

_MAX_OVERLAP_WORK = 1000

type Footprints = tuple[tuple[int, ...], tuple[int, ...]]
"""For each instance of a queue, the lowest and the highest offset that it touches in a storage."""


class Access(NamedTuple):
    """A read or a write of some addresses, which is complete at ``counter``."""

    counter: CounterValue
    is_write: bool = False
    view: View | None = None
    """The accessed view, if the access is to a feature map."""
    get_footprints: Callable[[], Footprints | None] | None = None


class AddressMap:
    """For each address of a memory, the accesses that a later one may have to wait for."""

    def __init__(self) -> None:
        self._starts: list[int] = [0]
        self._accesses: list[tuple[Access, ...]] = [()]

    def _split_at(self, address: int) -> int:
        index = bisect_left(self._starts, address)
        if index == len(self._starts) or self._starts[index] != address:
            self._starts.insert(index, address)
            self._accesses.insert(index, self._accesses[index - 1])
        return index

    def list_accesses(self, start: int, stop: int) -> list[Access]:
        first = bisect_right(self._starts, start) - 1
        segments = self._accesses[first : bisect_left(self._starts, stop)]
        return list({id(access): access for segment in segments for access in segment}.values())

    def overwrite_range(self, start: int, stop: int, accesses: Iterable[Access]) -> None:
        """Record new contents, whose writer has waited for all earlier accesses."""
        if start < stop:
            first, last = self._split_at(start), self._split_at(stop)
            self._starts[first:last] = [start]
            self._accesses[first:last] = [tuple(accesses)]

    def add_access(self, start: int, stop: int, access: Access) -> None:
        for index in range(self._split_at(start), self._split_at(stop)):
            self._accesses[index] += (access,)


def may_overlap(view: View, other: View | None) -> bool:
    """False only for views of one storage that provably share no value."""
    if other is None or other.storage is not view.storage:
        return True
    if view.storage.size <= max(math.prod(view.shape), math.prod(other.shape)):
        return True
    # Zeroed pages are mapped lazily, and only the addresses are compared.
    memory = np.zeros(view.storage.size, np.uint8).data
    a, b = (np.ndarray(v.shape, np.uint8, memory, v.offset, v.strides) for v in (view, other))
    return bool(np.may_share_memory(a, b, max_work=_MAX_OVERLAP_WORK))


@lru_cache(maxsize=1024)
def find_producers(written: Footprints, read: Footprints) -> tuple[Array, Array]:
    """For each reader, the first writer whose footprint overlaps its own, and how many follow."""
    lowest, highest = np.array(read)[..., None]
    overlaps = (highest >= written[0]) & (lowest <= written[1])
    first = overlaps.argmax(axis=1)
    stop = overlaps.shape[1] - overlaps[:, ::-1].argmax(axis=1)
    return first, (stop - first) * overlaps.any(axis=1)
