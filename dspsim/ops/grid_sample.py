"""GridSample. DMA cannot follow a grid, so the spatial axes of the input are reductions."""

import math

import numpy as np

from dspsim.ir.graph import Shape
from dspsim.ir.kernel_spec import GridSampleParameters
from dspsim.ops.base import NodeContext, Operator, UnsupportedNodeError
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.epilogue import make_aligned_operand, make_broadcast_operand
from dspsim.ops.expression import get_scalar_quantization, load_result
from dspsim.ops.nest import NestBuilder, emit_nest

_TAP_COUNTS = {"linear": 2, "nearest": 1, "cubic": 4}
"""Along each axis."""
_COORDINATE_OPERATIONS = 4
"""For each tap of each axis: its index and its weight, which all channels share."""
_FLOAT32 = np.dtype(np.float32)


def _read_parameters(context: NodeContext) -> GridSampleParameters:
    x, grid = context.get_input(0), context.get_input(1)
    # Before opset 20, the modes were bilinear and bicubic.
    mode = context.get_choice("mode", (*_TAP_COUNTS, "bilinear", "bicubic")).removeprefix("bi")
    return GridSampleParameters(
        x.shape[2:],
        mode,
        context.get_choice("padding_mode", ("zeros", "border", "reflection")),
        bool(context.get_attribute("align_corners")),
        get_scalar_quantization(x.quant),
        get_scalar_quantization(grid.quant),
    )


def _infer_shapes(context: NodeContext) -> list[Shape]:
    context.require_real_input(0)
    context.require_real_input(1)
    _read_parameters(context)
    shape, grid_shape = context.get_input(0).shape, context.get_input(1).shape
    rank = len(shape) - 2
    if rank < 1 or len(grid_shape) != len(shape) or grid_shape[:: rank + 1] != (shape[0], rank):
        raise UnsupportedNodeError(
            f"grid shape is {grid_shape} for an input of shape {shape}; expected the batch, an "
            "output size for each spatial axis, and the number of spatial axes"
        )
    return [(*shape[:2], *grid_shape[1:-1])]


def _lower_grid_sample(context: NodeContext, emitter: NestEmitter) -> None:
    parameters, y = _read_parameters(context), context.result
    image, grid = (emitter.get_view(name) for name in context.node.inputs)
    sizes = parameters.input_sizes
    rank, ones = len(sizes), (1,) * len(sizes)
    sources = [make_aligned_operand(image.split_axes((*y.shape[:2], *ones, *sizes)))]
    for component in reversed(range(rank)):  # the grid lists the innermost axis first
        coordinates = grid.slice(rank + 1, range(component, component + 1))
        coordinates = coordinates.split_axes((y.shape[0], 1, *y.shape[2:], *ones))
        sources.append(make_broadcast_operand(coordinates))
    tap_count = _TAP_COUNTS[parameters.mode]
    operations = 2 * tap_count**rank + _COORDINATE_OPERATIONS * tap_count * rank / y.shape[1]
    builder = NestBuilder(
        emitter.get_output_view(y.name),
        # With a fill, a constant is a feature map, and so is defined in every call.
        [source._replace(fill=0) if source.is_constant else source for source in sources],
        load_result(_FLOAT32),
        lambda view: view.split_axes((*y.shape, *ones)),
        dict(enumerate(sizes, len(y.shape))),
        _FLOAT32,
        operations_per_iteration=operations / math.prod(sizes),
        epilogue_nodes=context.node.fused,
        kernel_name="grid_sample",
        parameters=parameters,
    )
    emit_nest(context, emitter, builder)


OPERATORS = {"GridSample": Operator(_infer_shapes, _lower_grid_sample, supports_epilogue=True)}
