"""TopK: a reduction that selects pairs of a value and an index, then a copy for each output."""

import math

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import TopKParameters
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_aligned_operand, make_broadcast_operand
from dspsim.ops.expression import (
    dequantize_expression,
    load_input,
    load_result,
    quantize_expression,
)
from dspsim.ops.nest import NestBuilder, emit_nest

MAX_SELECTED_COUNT = 1024
"""A tile holds all the selected pairs of a row, so they must fit any local memory."""


def _infer_shapes(context: NodeContext) -> list[Shape]:
    shape, axis = context.get_input(0).shape, context.get_axis(-1)
    counts = context.get_integer_argument("k", 1) or ()
    max_count = min(shape[axis], MAX_SELECTED_COUNT)
    if len(counts) != 1 or not 0 < counts[0] <= max_count:
        raise UnsupportedNodeError(f"k is {list(counts)}; expected one value from 1 to {max_count}")
    if not context.get_attribute("sorted", 1):
        raise UnsupportedNodeError("sorted=0 leaves the order of the outputs undefined")
    return [(*shape[:axis], *counts, *shape[axis + 1 :])] * 2


def _lower_top_k(context: NodeContext, emitter: NestEmitter) -> None:
    x, axis, shape = context.get_input(0), context.get_axis(-1), _infer_shapes(context)[0]
    source = emitter.get_view(x.name)
    pair_dtype = np.dtype([("value", x.dtype), ("index", np.int32)], align=True)
    order = (*(other for other in source.order if other != axis), axis)
    pairs = emitter.allocate_temporary(f"{context.node.name}/pairs", shape, pair_dtype, order)
    selection = NestBuilder(
        pairs,
        [make_aligned_operand(source)],
        load_result(pair_dtype),
        reduction_sizes={axis: x.shape[axis]},
        kind="pool",
        # A comparison with the root of a heap, and at worst an insertion.
        operations_per_iteration=2 + math.log2(shape[axis]),
        step="select",
        kernel_name="top_k",
        parameters=TopKParameters(bool(context.get_attribute("largest", 1))),
    )
    emit_nest(context, emitter, selection)
    pair = load_input(0, pair_dtype)
    fields = {"values": dequantize_expression(pair["value"], x.quant), "indices": pair["index"]}
    for index, (step, value) in enumerate(fields.items()):
        if y := context.get_output(index):
            stored = quantize_expression(value, y.dtype, y.quant)
            target, sources = emitter.get_output_view(y.name), [make_broadcast_operand(pairs)]
            emit_nest(context, emitter, NestBuilder(target, sources, stored, step=step))


OPERATORS = {
    "TopK": Operator(_infer_shapes, _lower_top_k, optional_output_dtype=np.dtype(np.int64))
}
