"""AffineGrid as one matrix product. ONNX's function body fails for a batch of 1."""

import math
from collections.abc import Mapping

import numpy as np

from dspsim.frontend import limits
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.ops.base import UnsupportedNodeError


def _expand_affine_grid(builder: SubgraphBuilder) -> None:
    context = builder.context
    theta, size = context.get_input(0), context.get_integer_argument("size", 1) or ()
    rank, sizes = len(size) - 2, size[2:]
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1) or min(sizes) < 1:
        raise UnsupportedNodeError(f"theta shape {theta.shape} does not match size {list(size)}")
    if math.prod(sizes) > limits.MAX_SHAPE_INPUT_ELEMENTS:
        raise UnsupportedNodeError(
            f"size {list(size)} has more than {limits.MAX_SHAPE_INPUT_ELEMENTS:,} positions"
        )
    margins = [0 if context.get_attribute("align_corners") else 1 / n for n in sizes]
    axes = [np.linspace(margin - 1, 1 - margin, n) for margin, n in zip(margins, sizes)]
    # Homogeneous coordinates, with the innermost axis first.
    columns = [*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)]
    positions = np.stack(columns, -1, dtype=np.float32).reshape(-1, rank + 1)
    transposed = builder.add_transpose("theta", theta.name, (0, 2, 1))
    grid = builder.add_node("MatMul", "product", positions, transposed)
    builder.bind_output(builder.add_node("Reshape", "grid", grid, [size[0], *sizes, rank]))


EXPANDERS: Mapping[str, Expander] = {"AffineGrid": _expand_affine_grid}
