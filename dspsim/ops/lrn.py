"""Local response normalization, over a window of channels."""

import numpy as np

from dspsim.ir.kernel_spec import LrnParameters
from dspsim.ir.loop_nest import AffineAccess, Operand
from dspsim.ops.base import NodeContext, UnsupportedNodeError
from dspsim.ops.costs import EXPONENTIAL
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import (
    get_scalar_quantization,
    load_result,
)
from dspsim.ops.nest import NestBuilder, emit_nest
from dspsim.ops.numbers import get_zero_point


def read_lrn_size(context: NodeContext) -> int:
    size: int = context.get_attribute("size", 0)
    if size < 1 or len(context.get_input(0).shape) < 2:
        raise UnsupportedNodeError("needs a positive size, and an input with batch and channels")
    return size


def lower_lrn(context: NodeContext, emitter: NestEmitter) -> None:
    x, size = context.get_input(0), read_lrn_size(context)
    alpha = context.get_attribute("alpha", 1e-4)
    beta = context.get_attribute("beta", 0.75)
    bias = context.get_attribute("bias", 1.0)
    source, before = emitter.get_view(x.name), (size - 1) // 2
    axes = [AffineAccess(axis) for axis in range(len(x.shape))]
    axes[1] = AffineAccess(1, offset=-before, window=size)
    target = emitter.get_output_view(context.result.name, source.order)
    quantization = get_scalar_quantization(x.quant)
    nest = NestBuilder(
        target,
        [Operand(source, tuple(axes), get_zero_point(x))],
        load_result(np.dtype(np.float32)),
        order=target.order,
        kernel_name="lrn",
        parameters=LrnParameters(
            target.order.index(1), size, alpha / size, bias, beta, quantization
        ),
        kind="pool",
        operations_per_iteration=size,
        epilogue_operations=2 * EXPONENTIAL + 3,
        epilogue_nodes=context.node.fused,
    )
    emit_nest(context, emitter, nest)
