"""Simplify index expressions by evaluating them for all iterations."""

import numpy as np

from dspsim.ir.expression import Evaluator, Expression, Index, Lookup, Operation, Variable


class Simplifier:
    """Folds what is constant over all iterations, and merges equal subexpressions."""

    def __init__(self) -> None:
        self._evaluator = Evaluator()
        self._simplified: dict[Expression, Index] = {}
        self._interned: dict[object, Expression] = {}

    def simplify_index(self, index: Index) -> Index:
        if isinstance(index, int):
            return index
        if index not in self._simplified:
            self._simplified[index] = self._rewrite_node(index)
        return self._simplified[index]

    def find_minimum(self, index: Index) -> int:
        return int(np.min(self._evaluator.evaluate_index(index)))

    def find_maximum(self, index: Index) -> int:
        return int(np.max(self._evaluator.evaluate_index(index)))

    def _rewrite_node(self, node: Expression) -> Index:
        values = np.asarray(self._evaluator.evaluate_index(node))
        if values.min() == values.max():
            return int(values.min())
        if isinstance(node, Variable):
            return self._interned.setdefault((node.level, node.trip_count), node)
        if isinstance(node, Lookup):
            index = self.simplify_index(node.index)
            if self.find_minimum(index) < 0:
                index = self.simplify_index(index % len(node.table))  # as NumPy indexes
            assert isinstance(index, Expression)
            key = (node.table.astype(np.int64).tobytes(), index)
            return self._interned.setdefault(key, Lookup(node.table, index))
        assert isinstance(node, Operation)
        left, right = self.simplify_index(node.left), self.simplify_index(node.right)
        for operand, original in ((left, node.left), (right, node.right)):
            if np.all(values == self._evaluator.evaluate_index(original)):
                return operand
        operation = Operation(node.operator, left, right)
        return self._interned.setdefault((node.operator, left, right), operation)
