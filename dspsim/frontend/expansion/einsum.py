"""Expand Einsum into transposes, reductions and matrix products, from left to right."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.ir.graph import Shape
from dspsim.ops.base import UnsupportedNodeError

_TERM_PATTERN = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    name: str
    labels: tuple[str, ...]
    """One for each axis. The axes of an ellipsis are labelled "-1", "-2"... from the last."""
    is_constant: bool = False


def _parse_term(term: str, rank: int | None, ellipsis_rank: int = 0) -> tuple[str, ...]:
    """Label the axes of an input that has ``rank`` axes, or of the output if that is None."""
    match = _TERM_PATTERN.fullmatch(term)
    if match is None:
        raise UnsupportedNodeError(f"equation term '{term}' is invalid")
    prefix, ellipsis, suffix = match.groups()
    if rank is not None:
        ellipsis_rank = rank - len(prefix) - len(suffix)
        if ellipsis_rank < 0 or (ellipsis_rank and not ellipsis):
            raise UnsupportedNodeError(f"equation term '{term}' does not match rank {rank}")
    return (*prefix, *map(str, range(-ellipsis_rank if ellipsis else 0, 0)), *suffix)


def _parse_equation(
    equation: str, shapes: Sequence[Shape]
) -> tuple[list[tuple[str, ...]], tuple[str, ...], dict[str, int]]:
    """Return each input's labels, the output's labels, and each label's size."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(shapes):
        raise UnsupportedNodeError(f"equation has {len(terms)} inputs; the node has {len(shapes)}")
    inputs = [_parse_term(term, len(shape)) for term, shape in zip(terms, shapes)]
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes):
        for label, size in zip(labels, shape):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise UnsupportedNodeError(f"label '{label}' has sizes {sizes[label]} and {size}")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    output = _parse_term(right, None, sum(not label.isalpha() for label in sizes))
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise UnsupportedNodeError(f"output labels '{right}' must be distinct input labels")
    return inputs, output, sizes


class _EinsumBuilder:
    """Operands have no axes of size 1, which makes broadcasting explicit."""

    def __init__(self, builder: SubgraphBuilder, sizes: Mapping[str, int]) -> None:
        self.builder, self.sizes = builder, sizes

    def group_axes(self, operand: _Operand, groups: Sequence[Sequence[str]]) -> str:
        """Transpose and reshape ``operand`` to have one axis for each group of labels."""
        groups = [[label for label in group if label in operand.labels] for group in groups]
        order = [operand.labels.index(label) for group in groups for label in group]
        transposed = self.builder.add_transpose("transpose", operand.name, order)
        if all(len(group) == 1 for group in groups):
            return transposed
        shape = [math.prod(self.sizes[label] for label in group) for group in groups]
        return self.builder.add_node("Reshape", "reshape", transposed, shape)

    def extract_diagonals(self, operand: _Operand) -> _Operand:
        for label, count in Counter(operand.labels).items():
            if count > 1:
                labels, size = operand.labels, self.sizes[label]
                others = [other for other in labels if other != label]
                order = sorted(range(len(labels)), key=lambda axis: labels[axis] == label)
                y = self.builder.add_transpose("transpose", operand.name, order)
                shape = [*(self.sizes[other] for other in others), size**count]
                y = self.builder.add_node("Reshape", "reshape", y, shape)
                step = sum(size**power for power in range(count))
                y = self.builder.add_node("Slice", "diagonal", y, [0], shape[-1:], [-1], [step])
                operand = operand._replace(name=y, labels=(*others, label))
        return operand

    def reduce_unused_axes(self, operand: _Operand, used_labels: Collection[str]) -> _Operand:
        axes = [axis for axis, label in enumerate(operand.labels) if label not in used_labels]
        if not axes:
            return operand
        name = self.builder.add_node("ReduceSum", "sum", operand.name, axes, keepdims=0)
        labels = tuple(label for label in operand.labels if label in used_labels)
        return operand._replace(name=name, labels=labels)

    def contract_pair(self, a: _Operand, b: _Operand, used_labels: Collection[str]) -> _Operand:
        if a.is_constant:
            a, b = b, a  # the second operand of a product holds the weights
        a = self.reduce_unused_axes(a, {*used_labels, *b.labels})
        b = self.reduce_unused_axes(b, {*used_labels, *a.labels})
        batch = [label for label in a.labels if label in b.labels and label in used_labels]
        reduction = [label for label in a.labels if label not in used_labels]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        labels, batch_axes = (*batch, *rows, *columns), [[label] for label in batch]
        if reduction:
            left = self.group_axes(a, [*batch_axes, rows, reduction])
            right = self.group_axes(b, [*batch_axes, reduction, columns])
            y = self.builder.add_node("MatMul", "product", left, right)
            y = self.builder.add_node("Reshape", "reshape", y, [self.sizes[x] for x in labels])
        else:
            factors = [self.group_axes(x, [[label] for label in labels]) for x in (a, b)]
            y = self.builder.add_node("Mul", "product", *factors)
        return _Operand(y, labels, a.is_constant and b.is_constant)


def _expand_einsum(builder: SubgraphBuilder) -> None:
    context = builder.context
    tensors = [context.get_input(index) for index in range(len(context.node.inputs))]
    inputs, output, sizes = _parse_equation(
        context.get_attribute("equation"), [t.shape for t in tensors]
    )
    einsum, operands = _EinsumBuilder(builder, sizes), []
    for tensor, labels in zip(tensors, inputs):
        name = builder.add_node("Squeeze", "squeeze", tensor.name) if 1 in tensor.shape else None
        labels = tuple(label for label, size in zip(labels, tensor.shape) if size != 1)
        operand = _Operand(name or tensor.name, labels, tensor.load is not None)
        operands.append(einsum.extract_diagonals(operand))
    result = operands.pop(0)
    while operands:
        operand = operands.pop(0)
        used_labels = {*output, *(label for later in operands for label in later.labels)}
        result = einsum.contract_pair(result, operand, used_labels)
    result = einsum.reduce_unused_axes(result, output)
    builder.bind_output(einsum.group_axes(result, [[label] for label in output]))


EXPANDERS: Mapping[str, Expander] = {"Einsum": _expand_einsum}
