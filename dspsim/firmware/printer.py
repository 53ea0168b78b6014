"""Print statements whose index expressions share subexpressions, as C."""

from collections import Counter
from collections.abc import Iterator, Sequence
from string.templatelib import Template
from typing import NamedTuple

import numpy as np

from dspsim.firmware.simplifier import Simplifier
from dspsim.firmware.syntax import Definitions
from dspsim.ir.expression import Expression, Index, Lookup, Operation, Variable

type Statement = Template | Block
"""A template interpolates indices, text, other templates, and sequences as initializer lists."""

_SUM, _PRODUCT, _ATOM = range(3)
"""Operator precedences."""
_INDENT = "    "


class Block(NamedTuple):
    header: Template | None
    """None groups the lines without braces, so that no declaration comes between them."""
    body: Sequence[Statement]
    variable: str = ""
    """The name of the loop variable that the header declares."""


def _list_operands(node: Expression) -> list[Expression]:
    if isinstance(node, Operation):
        return [each for each in (node.left, node.right) if isinstance(each, Expression)]
    return [node.index] if isinstance(node, Lookup) else []


class _Scope(NamedTuple):
    """The function's body, or that of a loop."""

    variable: str
    depth: int
    lines: list[str]
    names: dict[Expression, str]


class FunctionPrinter:
    """Declares each shared subexpression in the outermost scope in which it is valid."""

    def __init__(
        self, simplifier: Simplifier, definitions: Definitions, hints: Sequence[tuple[Index, str]]
    ) -> None:
        """``hints`` has preferred names for some expressions. An earlier one takes precedence."""
        self._simplifier, self._definitions = simplifier, definitions
        self._hints = {simplifier.simplify_index(index): name for index, name in reversed(hints)}
        self._use_counts: Counter[Expression] = Counter()
        self._levels: dict[Expression, int] = {}
        self._name_counts: Counter[str] = Counter()
        self._scopes: list[_Scope] = []

    def format_body(self, statements: Sequence[Statement], instance_name: str) -> list[str]:
        self._count_uses(statements)
        self._scopes = [_Scope(instance_name, 1, [], {})]
        for statement in statements:
            self._scopes[0].lines.extend(self._format_statement(statement, 1))
        return self._scopes[0].lines

    def _count_uses(self, value: object) -> None:
        if isinstance(value, Template):
            self._count_uses(value.values)
        elif isinstance(value, tuple | list):
            for item in value:
                self._count_uses(item)
        elif isinstance(value, Expression):
            node = self._simplifier.simplify_index(value)
            if isinstance(node, Expression):
                self._count_node(node)

    def _count_node(self, node: Expression) -> None:
        self._use_counts[node] += 1
        if node not in self._levels:
            for operand in (operands := _list_operands(node)):
                self._count_node(operand)
            self._levels[node] = (
                node.level
                if isinstance(node, Variable)
                else max(map(self._levels.__getitem__, operands))
            )

    def _format_statement(self, statement: Statement, depth: int) -> list[str]:
        indent = _INDENT * depth
        if isinstance(statement, Template):
            return [indent + line for line in self._format_value(statement).split("\n")]
        if statement.header is None:
            return [
                line
                for instruction in statement.body
                for line in self._format_statement(instruction, depth)
            ]
        header = f"{indent}{self._format_value(statement.header)} {{"
        lines: list[str] = []
        if statement.variable:
            self._scopes.append(_Scope(statement.variable, depth + 1, lines, {}))
        for each in statement.body:
            lines.extend(self._format_statement(each, depth + 1))
        if statement.variable:
            self._scopes.pop()
        return [header, *lines, indent + "}"]

    def _format_value(self, value: object) -> str:
        if isinstance(value, Template):
            return "".join(
                part if isinstance(part, str) else self._format_value(part.value) for part in value
            )
        if isinstance(value, tuple | list):
            return "{" + (", ".join(map(self._format_value, value)) or "0") + "}"
        if isinstance(value, Expression):
            return self._format_index(self._simplifier.simplify_index(value), _SUM)
        return str(value)

    def _is_named(self, node: Expression) -> bool:
        return isinstance(node, Variable) or self._use_counts[node] > 1 or node in self._hints

    def _format_index(self, index: Index, precedence: int) -> str:
        """Add parentheses if the expression binds less tightly than ``precedence``."""
        if isinstance(index, int):
            return str(index)
        if self._is_named(index):
            return self._declare_variable(index)
        text, actual = self._format_node(index)
        return text if actual >= precedence else f"({text})"

    def _declare_variable(self, node: Expression) -> str:
        scope = self._scopes[self._levels[node]]
        if isinstance(node, Variable) and node.level > 0:
            return scope.variable
        if node not in scope.names:
            if isinstance(node, Variable):
                text, name = "lane->instance", scope.variable
            else:
                text, name = self._format_node(node)[0], self._hints.get(node, "t")
                self._name_counts[name] += 1
                if name == "t" or self._name_counts[name] > 1:
                    name += str(self._name_counts[name])
            scope.names[node] = name
            scope.lines.append(f"{_INDENT * scope.depth}const index_t {name} = {text};")
        return scope.names[node]

    def _format_node(self, node: Expression) -> tuple[str, int]:
        if isinstance(node, Lookup):
            table = self._definitions.define_array("table", node.table.astype(np.int32))
            return f"{table}[{self._format_index(node.index, _SUM)}]", _ATOM
        assert isinstance(node, Operation)
        if _list_linear_terms(node):
            return self._format_sum(node)
        function = {"min": "minimum", "max": "maximum", "modulo": "floor_modulo"}.get(
            node.operator, node.operator
        )
        symbol = {"multiply": "*", "floor_divide": "/", "modulo": "%"}.get(node.operator)
        # C's division truncates, which equals the floor for a dividend that is not negative.
        if symbol == "*" or (symbol and self._simplifier.find_minimum(node.left) >= 0):
            left = self._format_index(node.left, _PRODUCT)
            return f"{left} {symbol} {self._format_index(node.right, _ATOM)}", _PRODUCT
        operands = (self._format_index(each, _SUM) for each in (node.left, node.right))
        return f"{function}({', '.join(operands)})", _ATOM

    def _iterate_terms(self, node: Expression, factor: int) -> Iterator[tuple[Index, int]]:
        for term, coefficient in _list_linear_terms(node):
            if isinstance(term, int):
                yield 1, term * coefficient * factor
            elif _list_linear_terms(term) and not self._is_named(term):
                yield from self._iterate_terms(term, coefficient * factor)
            else:
                yield term, coefficient * factor

    def _format_sum(self, node: Expression) -> tuple[str, int]:
        coefficients: Counter[Index] = Counter()
        for term, coefficient in self._iterate_terms(node, 1):
            coefficients[term] += coefficient
        terms = [(term, coefficient) for term, coefficient in coefficients.items() if coefficient]
        text = ""
        for term, coefficient in sorted(terms, key=lambda each: (each[1] < 0, each[0] == 1)):
            if term == 1:
                product = str(abs(coefficient))
            elif abs(coefficient) == 1:
                product = self._format_index(term, _PRODUCT)
            else:
                product = f"{abs(coefficient)} * {self._format_index(term, _ATOM)}"
            sign = "-" if coefficient < 0 else "+"
            text += f" {sign} {product}" if text else sign.strip("+") + product
        return text, _PRODUCT if len(terms) == 1 and terms[0][1] > 0 else _SUM


def _list_linear_terms(node: Expression) -> list[tuple[Index, int]]:
    """Return the operands of a linear operation with their coefficients, or else nothing."""
    match node:
        case Operation("add" | "subtract" as operator, left, right):
            return [(left, 1), (right, 1 if operator == "add" else -1)]
        case Operation("multiply", term, int(factor)) | Operation("multiply", int(factor), term):
            return [(term, factor)]
    return []
