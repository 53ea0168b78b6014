"""The fused operators that onnxruntime's graph optimizer writes, in the com.microsoft domain."""

from collections.abc import Mapping

from dspsim.frontend.expansion.activations import add_activation, parse_activation
from dspsim.frontend.expansion.builder import Expander, SubgraphBuilder
from dspsim.frontend.expansion.normalization import add_rms_normalization
from dspsim.ops.base import UnsupportedNodeError

_SKIP_NORMALIZATION_EPSILON = 1e-12
_SKIP_SUM_OUTPUT = 3


def _add_optional_input(builder: SubgraphBuilder, label: str, x: str, index: int) -> str:
    addend = builder.context.get_optional_input(index)
    return builder.add_node("Add", label, x, addend.name) if addend else x


def _expand_fused_product(builder: SubgraphBuilder) -> None:
    """Expand FusedConv or FusedGemm. FusedConv adds its fourth input before the activation."""
    node = builder.context.node
    op = node.op.removeprefix("com.microsoft.Fused")
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("activation")}
    y = builder.add_node(op, "product", *node.inputs[:3], **attrs)
    builder.inherit_node_name()
    y = _add_optional_input(builder, "residual", y, 3)
    if name := node.attrs.get("activation"):
        keys = ("activation_alpha", "activation_beta")
        values = node.attrs.get("activation_params") or [node.attrs.get(key) for key in keys]
        alphas, betas = (iter([v for v in values[i : i + 1] if v is not None]) for i in (0, 1))
        y = add_activation(builder, parse_activation(name, alphas, betas), "activation", y)
    builder.bind_output(y)


def _expand_fused_matmul(builder: SubgraphBuilder) -> None:
    context, operands = builder.context, []
    for index, letter in enumerate("AB"):
        tensor = context.get_input(index)
        order = list(range(len(tensor.shape)))
        if context.get_attribute(f"transBatch{letter}"):
            order = [*order[1:-1], *order[:1], *order[1:][-1:]]
        if context.get_attribute(f"trans{letter}"):
            order[-2:] = order[-2:][::-1]
        operands.append(builder.add_transpose(f"transpose{letter}", tensor.name, order))
    y = builder.add_node("MatMul", "product", *operands)
    builder.inherit_node_name()
    alpha = context.get_attribute("alpha", 1.0)
    builder.bind_output(y if alpha == 1 else builder.add_node("Mul", "alpha", y, alpha))


def _expand_gelu(builder: SubgraphBuilder) -> None:
    x = _add_optional_input(builder, "bias", builder.context.get_input(0).name, 1)
    approximate = "tanh" if builder.context.node.op.endswith("FastGelu") else "none"
    builder.bind_output(builder.add_node("Gelu", "gelu", x, approximate=approximate))


def _expand_quick_gelu(builder: SubgraphBuilder) -> None:
    x, alpha = builder.context.get_input(0).name, builder.context.get_attribute("alpha", 1.702)
    scaled = x if alpha == 1 else builder.add_node("Mul", "alpha", x, alpha)
    sigmoid = builder.add_node("Sigmoid", "sigmoid", scaled)
    builder.bind_output(builder.add_node("Mul", "gelu", x, sigmoid))


def _expand_skip_normalization(builder: SubgraphBuilder) -> None:
    context = builder.context
    if builder.is_output_used(1) or builder.is_output_used(2):
        raise UnsupportedNodeError("the training outputs mean and inv_std_var are not supported")
    is_rms = "Simplified" in context.node.op
    total = builder.add_node("Add", "skip", context.get_input(0).name, context.get_input(1).name)
    total = _add_optional_input(builder, "bias", total, 3 if is_rms else 4)
    if is_rms:
        axis, scale = context.get_axis(-1), context.get_input(2).name
        y = add_rms_normalization(builder, total, scale, axis, _SKIP_NORMALIZATION_EPSILON)
    else:
        epsilon = context.get_attribute("epsilon", _SKIP_NORMALIZATION_EPSILON)
        parameters = filter(None, context.node.inputs[2:4])
        y = builder.add_node("LayerNormalization", "normalize", total, *parameters, epsilon=epsilon)
    builder.bind_output(y)
    builder.bind_output(total, _SKIP_SUM_OUTPUT)


EXPANDERS: Mapping[str, Expander] = {
    f"com.microsoft.{op}": expander
    for ops, expander in (
        (("FusedConv", "FusedGemm"), _expand_fused_product),
        (("FusedMatMul", "TransposeMatMul"), _expand_fused_matmul),
        (("Gelu", "BiasGelu", "FastGelu"), _expand_gelu),
        (("QuickGelu",), _expand_quick_gelu),
        (
            ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
            _expand_skip_normalization,
        ),
    )
    for op in ops
}
