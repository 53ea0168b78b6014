"""Size limits of a network. Each is checked before the memory is allocated."""

from dspsim.ir.graph import Tensor
from dspsim.ops.base import UnsupportedNodeError

MAX_NODE_COUNT = 100_000
MAX_FUNCTION_DEPTH = 32
MAX_TENSOR_ELEMENTS = 2**32
MAX_GENERATED_ELEMENTS = 2**28
"""Of a constant that a node such as ConstantOfShape or Expand makes from a smaller one."""
MAX_SHAPE_INPUT_ELEMENTS = 2**24
"""Of a constant that has to be computed just to learn a shape."""
MAX_MODEL_BYTES = 2**31
"""Protobuf's own limit. Larger models keep their weights in external files."""
MAX_IMAGE_PIXELS = 2**27


def check_tensor(tensor: Tensor) -> Tensor:
    if min(tensor.shape, default=0) < 0:
        raise UnsupportedNodeError(f"tensor '{tensor.name}' has a negative size, {tensor.shape}")
    if tensor.size > MAX_TENSOR_ELEMENTS:
        raise UnsupportedNodeError(
            f"tensor '{tensor.name}' of shape {tensor.shape} is over the limit of "
            f"{MAX_TENSOR_ELEMENTS:,} values; use a smaller input or fewer channels"
        )
    return tensor
