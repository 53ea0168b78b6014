"""Build a loop nest over the axes of an output, for operands in any memory order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dspsim.ir.graph import Node
from dspsim.ir.kernel_spec import ElementwiseParameters, KernelName, KernelParameters, KernelSpec
from dspsim.ir.loop_nest import AffineAccess, IteratorType, LoopDimension, LoopNest, Operand
from dspsim.ir.platform import KernelKind, Precision
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import (
    ViewTransform,
    build_epilogue,
    make_broadcast_operand,
    order_by_memory,
)
from dspsim.ops.expression import ScalarExpression, linearize_epilogue
from dspsim.ops.numbers import get_precision

SPATIAL_DIMENSION_NAMES = ("frames", "rows", "columns")


def get_dimension_names(rank: int) -> tuple[str, ...]:
    if 2 <= rank <= 5:
        return ("batch", "channels", *SPATIAL_DIMENSION_NAMES[5 - rank :])
    return tuple(f"axis{axis}" for axis in range(rank))


@dataclass(frozen=True)
class NestBuilder:
    """A loop for each axis of ``target``. Operands and tiles keep that numbering of axes."""

    target: View
    sources: Sequence[Operand]
    value: ScalarExpression | Mapping[str, ScalarExpression] | None
    """What to store, in terms of ``load_result`` and of ``load_input`` on ``sources``."""
    transform_view: ViewTransform = lambda view: view.split_axes(view.shape or (1,))
    """Takes the target, and any view of its shape, to the axes of the loops."""
    reduction_sizes: Mapping[int, int] = field(default_factory=dict)
    """The lengths of the loops that are reductions, by axis. A tile spans the target there."""
    accumulator_dtype: np.dtype | None = None
    kind: KernelKind = "elementwise"
    operations_per_iteration: float = 1
    epilogue_operations: float = 0
    """Further operations for each output."""
    epilogue_nodes: Sequence[Node] | None = None
    """Set if ``value`` is the node's real value: the nodes that then run on it."""
    step: str = ""
    dimension_names: Sequence[str] = ()
    order: Sequence[int] = ()
    """Of the loops and of the output's tiles, if not that of the target in memory."""
    single_index_axis: int | None = None
    """An axis of which a tile holds only one index."""
    kernel_name: KernelName = "elementwise"
    parameters: KernelParameters = field(default_factory=ElementwiseParameters)
    """These number axes as the loops do: ``order`` without the reductions, then the reductions."""


def _select_precision(context: NodeContext) -> Precision:
    """A node that converts works at the narrower of its two types. bool is ignored."""
    inputs = (context.tensors[name] for name in context.node.inputs if name)
    types = [t.dtype for t in inputs if t.load is None and t.dtype != bool][:1]
    if context.result.dtype != bool or not types:
        types.append(context.result.dtype)
    return get_precision(min(types, key=lambda dtype: dtype.itemsize))


def emit_nest(context: NodeContext, emitter: NestEmitter, builder: NestBuilder) -> None:
    target = builder.transform_view(builder.target)
    shape = target.shape
    dimension_names = builder.dimension_names or get_dimension_names(len(shape))
    parallel_axes = [a for a in builder.order or target.order if a not in builder.reduction_sizes]
    order = (*parallel_axes, *builder.reduction_sizes)
    loop_indices = tuple(order.index(axis) for axis in range(len(order)))

    def get_iterator_type(axis: int) -> IteratorType:
        return (
            "sum"
            if axis in builder.reduction_sizes
            else "channel"
            if axis == parallel_axes[-1]
            else "position"
        )

    def transform_view(view: View) -> View:
        return builder.transform_view(view).transpose(order)

    inputs, input_axes = [], []
    for source in builder.sources:
        axes = tuple(
            a if a.dim is None else a._replace(dim=loop_indices[a.dim]) for a in source.axes
        )
        operand, inverse_order = order_by_memory(source._replace(axes=axes))
        inputs.append(operand)
        input_axes.append(tuple(inverse_order[axis] for axis in order))
    value = builder.value
    operations_per_iteration = builder.operations_per_iteration
    epilogue_operations = builder.epilogue_operations
    if builder.epilogue_nodes is not None:
        assert not isinstance(value, Mapping)
        epilogue = build_epilogue(
            context, emitter, transform_view, builder.epilogue_nodes, value, len(inputs)
        )
        inputs += epilogue.inputs
        input_axes += epilogue.input_axes
        value, epilogue_operations = epilogue.value, epilogue_operations + epilogue.operation_count
    assert value is not None
    kernel = KernelSpec(
        builder.kernel_name,
        builder.parameters,
        linearize_epilogue(value, target.storage.dtype),
        tuple(input_axes),
        tuple(range(len(order))),
    )
    if builder.kind == "elementwise" and not builder.reduction_sizes:
        operations_per_iteration = operations_per_iteration + epilogue_operations
        epilogue_operations = 0
    output = make_broadcast_operand(target.transpose(order))
    output_axes = tuple(
        AffineAccess(None, window=shape[axis]) if axis in builder.reduction_sizes else access
        for axis, access in zip(order, output.axes)
    )
    emitter.add_nest(
        LoopNest(
            context.node.name,
            context.node.op,
            tuple(
                LoopDimension(
                    dimension_names[a],
                    builder.reduction_sizes.get(a, shape[a]),
                    get_iterator_type(a),
                    a == builder.single_index_axis,
                )
                for a in order
            ),
            tuple(inputs),
            output._replace(axes=output_axes),
            kernel,
            builder.kind,
            _select_precision(context),
            operations_per_iteration=operations_per_iteration,
            epilogue_operations=epilogue_operations,
            accumulator_dtype=None
            if builder.accumulator_dtype is None
            or builder.accumulator_dtype == builder.target.storage.dtype
            else builder.accumulator_dtype,
            step=builder.step,
            fused=()
            if builder.epilogue_nodes is None
            else tuple(node.name for node in context.node.fused),
        )
    )
