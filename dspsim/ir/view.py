"""Strided views of the tensors in the simulated chip's memories."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspsim.ir.graph import Array, Shape


@dataclass(frozen=True, eq=False)
class Storage:
    """One allocation of ``size`` values. The mapper assigns its memory and address."""

    name: str
    size: int
    dtype: np.dtype
    load: Callable[[], Array] | None = None
    """Returns a constant's values, in C order."""

    @property
    def size_bytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Like a NumPy view, counted in values. Taking one moves no data and costs no cycles."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def make_dense(cls, storage: Storage, shape: Shape, order: Sequence[int] | None = None) -> View:
        """Lay ``shape`` out without gaps, with its axes in ``order`` from outermost in."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis]
        return cls(storage, tuple(shape), tuple(strides))

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost in memory, those of length 1 first."""
        return tuple(
            sorted(range(len(self.shape)), key=lambda a: (self.shape[a] > 1, -abs(self.strides[a])))
        )

    def transpose(self, order: Sequence[int]) -> View:
        shape = tuple([self.shape[axis] for axis in order])
        return View(self.storage, shape, tuple([self.strides[axis] for axis in order]), self.offset)

    def slice(self, axis: int, indices: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + indices.start * strides[axis]
        shape[axis], strides[axis] = len(indices), strides[axis] * indices.step
        return View(self.storage, tuple(shape), tuple(strides), offset)

    def slice_axes(self, indices: Sequence[range], first: int = 0) -> View:
        """Slice successive axes, from axis ``first`` on."""
        view = self
        for axis, axis_indices in enumerate(indices, first):
            view = view.slice(axis, axis_indices)
        return view

    def broadcast(self, shape: Shape) -> View:
        """Repeat along new leading axes and those of length 1, which get a stride of 0."""
        strides = tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides))
        padding = (0,) * (len(shape) - len(strides))
        return View(self.storage, tuple(shape), padding + strides, self.offset)

    def reshape(self, shape: Sequence[int]) -> View | None:
        """The same values in C order under another shape, or None if data would have to move."""
        assert math.prod(shape) == math.prod(self.shape)
        runs: list[tuple[int, int]] = []  # length and stride of each evenly spaced run
        for size, stride in zip(self.shape, self.strides):
            if size > 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
                runs.append((outer * size, stride))
        strides, remaining, stride = [], 1, 1
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, stride = runs.pop()
            if remaining % size:
                return None
            strides.append(stride)
            remaining, stride = remaining // size, stride * size
        return View(self.storage, tuple(shape), tuple(reversed(strides)), self.offset)

    def split_axes(self, shape: Sequence[int]) -> View:
        """Reshape by only splitting axes, or adding and dropping those of length 1."""
        view = self.reshape(shape)
        assert view is not None
        return view

    def map_onto(self, memory: Array, address: int = 0) -> Array:
        """The values, if the storage starts at byte ``address`` of ``memory``.

        NumPy raises an error if the view is out of bounds.
        """
        dtype = self.storage.dtype
        strides = tuple(stride * dtype.itemsize for stride in self.strides)
        return np.ndarray(
            self.shape, dtype, memory.data, address + self.offset * dtype.itemsize, strides
        )

    def load_values(self) -> Array:
        """A constant's values."""
        assert self.storage.load is not None
        return self.map_onto(np.ascontiguousarray(self.storage.load()))
