"""Integer expressions over a queue's instance and loop variables.

Every address, extent and counter value of a program is an ``Index``. Back ends evaluate it for all
iterations at once with ``Evaluator``, or print it as source code.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from dspsim.ir.arithmetic import Numeric
from dspsim.ir.graph import Array

type Index = int | Expression
type Operator = Literal["add", "subtract", "multiply", "floor_divide", "modulo", "min", "max"]


class Expression:
    """Operators fold constants. ``//`` and ``%`` round toward negative infinity, as in Python."""

    __slots__ = ()

    def __add__(self, other: Index) -> Index:
        if type(other) is int:
            return _add_constant(self, other) if other else self
        return _make_operation("add", self, other)

    __radd__ = __add__

    def __sub__(self, other: Index) -> Index:
        if type(other) is int:
            return _add_constant(self, -other) if other else self
        return _make_operation("subtract", self, other)

    def __rsub__(self, other: int) -> Index:
        return _make_operation("subtract", other, self)

    def __mul__(self, other: Index) -> Index:
        if type(other) is int:
            return self if other == 1 else other and _multiply_by_constant(self, other)
        return _make_operation("multiply", self, other)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return self if divisor == 1 else _make_operation("floor_divide", self, divisor)

    def __mod__(self, divisor: int) -> Index:
        return 0 if divisor == 1 else _make_operation("modulo", self, divisor)


@dataclass(frozen=True, slots=True, eq=False)
class Variable(Expression):
    """Takes the values ``0`` to ``trip_count - 1``."""

    level: int
    """0 for the instance of a queue, 1 for its outermost loop, and so on."""
    trip_count: int
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Operation(Expression):
    operator: Operator
    left: Index
    right: Index


@dataclass(frozen=True, slots=True, eq=False)
class Lookup(Expression):
    table: Array
    """One-dimensional, of integers."""
    index: Expression


# Equal expressions are usually one object, so that results can be cached by identity.
_make_operation = lru_cache(maxsize=1 << 15)(Operation)
_MAX_SHARED_TABLE_SIZE = 1024


@lru_cache(maxsize=1 << 14)
def _add_constant(term: Index, constant: int) -> Index:
    if type(term) is Operation and term.operator in ("add", "subtract") and type(term.right) is int:
        return term.left + (constant + (term.right if term.operator == "add" else -term.right))
    return _make_operation("add" if constant > 0 else "subtract", term, abs(constant))


@lru_cache(maxsize=1 << 14)
def _multiply_by_constant(factor: Index, constant: int) -> Index:
    if type(factor) is Operation and factor.operator == "multiply" and type(factor.right) is int:
        return factor.left * (factor.right * constant)
    return _make_operation("multiply", factor, constant)


@lru_cache(maxsize=1 << 12)
def make_variable(level: int, trip_count: int, name: str, scope: int = 0) -> Variable:
    """Loops that follow each other in one queue must differ in ``scope``."""
    return Variable(level, trip_count, name)


def take_minimum(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return _make_operation("min", left, right)


def take_maximum(left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    return _make_operation("max", left, right)


def is_at_least(value: Index, threshold: int) -> Index:
    """1 where ``value >= threshold``, and 0 elsewhere."""
    return take_minimum(take_maximum(value - (threshold - 1), 0), 1)


def make_lookup(values: Sequence[int] | Array, index: Index) -> Index:
    """``values[index]``, as an affine expression if the values are evenly spaced."""
    if isinstance(index, int):
        return int(values[index])
    if len(values) > _MAX_SHARED_TABLE_SIZE:
        return _fold_table(np.asarray(values), index)
    return _make_shared_lookup(np.asarray(values, np.int64).tobytes(), index)


@lru_cache(maxsize=1 << 12)
def _make_shared_lookup(table: bytes, index: Expression) -> Index:
    return _fold_table(np.frombuffer(table, np.int64), index)


def _fold_table(table: Array, index: Expression) -> Index:
    first = int(table[0])
    step = int(table[1]) - first if len(table) > 1 else 0
    is_affine = (table[1:] - table[:-1] == step).all()
    return index * step + first if is_affine else Lookup(table, index)


def flatten_loops(loops: Iterable[Variable]) -> Index:
    """The number of earlier iterations of a loop nest, given from the outermost loop in."""
    index: Index = 0
    for loop in loops:
        index = index * loop.trip_count + loop
    return index


_FUNCTIONS: dict[Operator, Callable[[Numeric, Numeric], Numeric]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}


class Evaluator:
    """Evaluates expressions for all iterations, each shared subexpression once.

    The variable at level ``k`` varies along axis ``-1 - k``: the instance is the last axis, and
    inner loops precede outer ones. Values at different loop depths therefore broadcast.
    """

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values: dict[Expression, Array] = {}

    def evaluate_index(self, index: Index) -> Numeric:
        if type(index) is int:
            return index
        assert isinstance(index, Expression), index
        values = self._values.get(index)
        if values is None:
            if type(index) is Operation:
                left, right = index.left, index.right
                values = _FUNCTIONS[index.operator](
                    left if type(left) is int else self.evaluate_index(left),
                    right if type(right) is int else self.evaluate_index(right),
                )
            elif type(index) is Lookup:
                values = index.table[self.evaluate_index(index.index)]
            else:
                assert type(index) is Variable
                values = np.arange(index.trip_count).reshape((-1,) + (1,) * index.level)
            self._values[index] = values
        return values

    def evaluate_all(self, indices: Iterable[Index]) -> list[Numeric]:
        return [index if type(index) is int else self.evaluate_index(index) for index in indices]


def list_distinct_tiles(indices: Sequence[Index]) -> Array:
    """Evaluate a condition, an address and further indices for all iterations.

    Returns a row of all but the condition for each distinct address at which that is positive.
    """
    columns = Evaluator().evaluate_all(indices)
    shape = np.broadcast(0, *[column for column in columns if type(column) is not int]).shape
    rows = np.empty((*shape, len(columns)), np.int64)
    rows[...] = [column if type(column) is int else 0 for column in columns]
    for index, column in enumerate(columns):
        if type(column) is not int:
            rows[..., index] = column
    rows = rows.reshape(-1, len(columns))
    rows = rows[rows[:, 0] > 0, 1:]
    distinct: Array = rows[np.unique(rows[:, 0], return_index=True)[1]]
    return distinct
