"""TI's networks for its deep-learning library, TIDL, without their input normalization."""

from dspsim.frontend.builder import GraphBuilder
from dspsim.frontend.zoo.pixelwise import add_transposed_conv
from dspsim.frontend.zoo.residual import add_pooled_head


def _add_stage(net: GraphBuilder, index: int, x: str, dilation: int = 1) -> str:
    """A full 3x3 convolution, then one of four groups."""
    for suffix, groups in (("a", 1), ("b", 4)):
        x = net.add_conv(
            f"conv{index}{suffix}", x, 16 << index, 3, 1, dilation, groups=groups, dilation=dilation
        )
    return x


def _add_backbone(net: GraphBuilder, x: str) -> tuple[str, str]:
    """Return the feature maps at 1/8 and at 1/16 of the input's resolution."""
    x = net.add_conv("conv1b", net.add_conv("conv1a", x, 32, 5, 2), 32, 3, groups=4)
    x = _add_stage(net, 2, net.add_pool("pool1", x, 2))
    x = _add_stage(net, 3, net.add_pool("pool2", x, 2))
    return x, _add_stage(net, 4, net.add_pool("pool3", x, 2))


def build_jacintonet11(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    _, x = _add_backbone(net, x)
    return add_pooled_head(net, _add_stage(net, 5, net.add_pool("pool4", x, 2)), classes)


def build_jsegnet21(net: GraphBuilder, x: str, *, classes: int = 8) -> str:
    fine, coarse = _add_backbone(net, x)
    coarse = _add_stage(net, 5, coarse, dilation=2)
    coarse = net.add_conv("coarse", coarse, 64, 3, 1, 4, groups=2, dilation=4)
    coarse = add_transposed_conv(net, "coarse.upsample", coarse, 64, 4, 2, groups=64)
    x = net.add_sum("merge", coarse, net.add_conv("fine", fine, 64, 3, groups=2))
    for index, dilation in enumerate((1, 4, 4, 4), 1):
        x = net.add_conv(f"context{index}", x, 64, 3, 1, dilation, dilation=dilation)
    x = net.add_conv("scores", x, classes, 3)
    for index in range(1, 4):
        x = add_transposed_conv(net, f"upsample{index}", x, classes, 4, 2, groups=classes)
    return net.add_node("ArgMax", "labels", x, axis=1)
