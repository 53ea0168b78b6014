"""Nodes that the host runs between two nodes of the DSP, on whole tensors in DDR."""

from dspsim.ir.graph import HOST_OPERATOR, Shape
from dspsim.ir.kernel_spec import HostParameters, KernelSpec
from dspsim.ir.loop_nest import AffineAccess, LoopNest, Operand
from dspsim.ir.view import View
from dspsim.ops.base import NodeContext, Operator
from dspsim.ops.emitter import NestEmitter
from dspsim.ops.expression import linearize_epilogue, load_result, quantize_expression
from dspsim.ops.numbers import get_precision, get_real_dtype


def _make_whole_operand(view: View) -> Operand:
    view = view.split_axes(view.shape or (1,))
    return Operand(view, tuple(AffineAccess(None, window=size) for size in view.shape))


def _get_identity_axes(operand: Operand) -> Shape:
    return tuple(range(len(operand.axes)))


def _lower_host(context: NodeContext, emitter: NestEmitter) -> None:
    node, y = context.node, context.result
    tensors = tuple(context.tensors[name] for name in node.inputs)
    inputs = tuple(_make_whole_operand(emitter.get_view(t.name)) for t in tensors if not t.load)
    output = _make_whole_operand(emitter.get_output_view(y.name))
    value = quantize_expression(load_result(get_real_dtype(y)), y.dtype, y.quant)
    kernel = KernelSpec(
        "host",
        HostParameters(node.attrs["subgraph"], tensors, y.shape),
        linearize_epilogue(value, y.dtype),
        tuple(map(_get_identity_axes, inputs)),
        _get_identity_axes(output),
    )
    precision = get_precision(y.dtype)
    emitter.add_nest(LoopNest(node.name, node.op, (), inputs, output, kernel, "host", precision))


OPERATORS = {HOST_OPERATOR: Operator(lambda context: [context.result.shape], _lower_host)}
