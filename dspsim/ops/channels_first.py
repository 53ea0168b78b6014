"""Support for kernel libraries that store feature maps channels-first (NCHW)."""

from dataclasses import replace

from dspsim.ir.loop_nest import LoopNest


def transpose_to_memory_order(nest: LoopNest) -> LoopNest:
    """Lay out each feature map's tiles in the axis order of its storage, for long DMA rows."""
    operands, kernel = (*nest.inputs, nest.output), nest.kernel
    orders = [
        range(len(operand.axes)) if operand.is_constant else operand.view.order
        for operand in operands
    ]
    *inputs, output = (operand.transpose(order) for operand, order in zip(operands, orders))
    *input_axes, output_axes = (
        tuple(map(order.index, axes))
        for order, axes in zip(orders, (*kernel.input_axes, kernel.output_axes))
    )
    kernel = replace(kernel, input_axes=tuple(input_axes), output_axes=output_axes)
    return replace(nest, inputs=tuple(inputs), output=output, kernel=kernel)
