from collections import OrderedDict

import numpy as np
import pytest

from dspsim.kernels.cache import Cache


class ReferenceCache:
    def __init__(self, sets, ways, line):
        self.sets, self.ways, self.line = [OrderedDict() for _ in range(sets)], ways, line

    def access_rows(self, starts, length, write):
        hits = misses = filled = written = 0
        for start in starts:
            touched = [byte // self.line for byte in range(start, start + length)]
            for line in sorted(set(touched)):
                lines = self.sets[line % len(self.sets)]
                if line in lines:
                    hits += 1
                else:
                    misses += 1
                    filled += 0 if write and touched.count(line) == self.line else self.line
                    if len(lines) == self.ways:
                        written += self.line * lines.popitem(last=False)[1]
                lines[line] = lines.pop(line, False) or write
        return hits, misses, filled, written

    def count_dirty_bytes(self):
        return self.line * sum(sum(lines.values()) for lines in self.sets)


@pytest.mark.parametrize(("sets", "ways", "line"), [(1, 1, 8), (8, 2, 16), (7, 4, 12), (1, 16, 32)])
def test_matches_the_reference_cache(sets, ways, line):
    rng = np.random.default_rng(sets)
    cache, reference = Cache(sets * ways * line, ways, line), ReferenceCache(sets, ways, line)
    for _ in range(300):
        address = int(rng.integers(600))
        length = int(rng.integers(1, 50))
        write = rng.random() < 0.4
        shape = tuple(rng.integers(1, 4, rng.integers(4)))
        strides = tuple(rng.choice([0, 51, 64, 200], len(shape)))
        starts = [address + int(np.dot(index, strides)) for index in np.ndindex(shape)]
        expected = reference.access_rows(starts, length, write)
        assert cache.access_rows(address, shape, strides, length, write) == expected
    # Reading as many new lines as the cache holds evicts every dirty one.
    evicting = cache.access_rows(9600, (), (), sets * ways * line, False)
    assert evicting.written_bytes == reference.count_dirty_bytes()


def test_adjoining_elements_form_one_row_that_needs_no_fill():
    cache = Cache(1024, 2, 64)
    assert cache.access_rows(0, (4, 1, 8), (32, 999, 4), 4, True) == (0, 2, 0, 0)
    assert cache.access_rows(60, (), (), 70, False) == (2, 1, 64, 0)


def test_an_empty_transfer_touches_nothing():
    assert Cache(64, 1, 64).access_rows(5, (0,), (4,), 4, False) == (0, 0, 0, 0)


def test_a_cache_smaller_than_one_set_is_rejected():
    with pytest.raises(ValueError, match="do not hold"):
        Cache(100, 2, 64)
