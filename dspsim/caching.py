"""A bounded cache for values that depend on only a part of their arguments."""

from collections.abc import Callable, Hashable
from functools import lru_cache


class BoundedCache[Value]:
    """Evicts the least recently used value. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._get_slot: Callable[[Hashable], list[Value]] = lru_cache(capacity)(lambda _: [])

    def get_or_create(self, key: Hashable, create: Callable[[], Value]) -> Value:
        slot = self._get_slot(key)
        if not slot:
            slot.append(create())
        return slot[0]
