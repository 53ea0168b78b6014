"""Keep weights that many matrix products share on chip, as unrolled recurrent layers need."""

from dspsim.ir.view import View
from dspsim.ops.base import NodeContext
from dspsim.ops.copies import emit_copy
from dspsim.ops.emitter import NestEmitter

MIN_PRODUCT_COUNT = 4
"""With fewer products, the copy can cost more than the prefetches that it saves."""


def stage_shared_weights(context: NodeContext, emitter: NestEmitter, weights: View) -> View:
    """Return ``weights``, a view of the node's second input, or a feature map that holds them.

    Every nest prefetches its constants from DDR, whereas a feature map can stay in shared memory.
    Coded weights stay constants, since only those are decoded.
    """
    tensor = context.get_input(1)
    is_shared = emitter.weight_use_counts[tensor.name] >= MIN_PRODUCT_COUNT
    if not is_shared or tensor.load is None or tensor.density is not None:
        return weights
    if weights not in emitter.staged_weights:
        order, name = range(len(weights.shape)), f"{tensor.name}/staged"
        staged = emitter.allocate_temporary(name, weights.shape, tensor.dtype, order)
        emit_copy(context, emitter, weights, staged, step="stage weights")
        emitter.staged_weights[weights] = staged
    return emitter.staged_weights[weights]
