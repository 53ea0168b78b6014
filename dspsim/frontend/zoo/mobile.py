"""Networks designed for small processors."""

from dspsim.frontend.builder import GraphBuilder
from dspsim.frontend.zoo.residual import BRANCH_GAIN, add_pooled_head

_V1_BLOCKS = (
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
)
"""Channels and stride."""
_V2_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
"""Expansion, channels, blocks and first stride."""
_V3_SMALL_BLOCKS = (
    (3, 16, 16, 2),
    (3, 72, 24, 2),
    (3, 88, 24, 1),
    (5, 96, 40, 2),
    *[(5, 240, 40, 1)] * 2,
    (5, 120, 48, 1),
    (5, 144, 48, 1),
    (5, 288, 96, 2),
    *[(5, 576, 96, 1)] * 2,
)
"""Kernel size, expanded channels, output channels and stride."""


def _add_depthwise(net: GraphBuilder, name: str, x: str, stride: int) -> str:
    return net.add_conv(
        name, x, net.get_channel_count(x), 3, stride, groups=net.get_channel_count(x), act="relu6"
    )


def build_mobilenet_v1(
    net: GraphBuilder, x: str, *, width: float = 1.0, classes: int = 1000
) -> str:
    x = net.add_conv("conv1", x, max(8, int(32 * width)), 3, 2, act="relu6")
    for index, (channels, stride) in enumerate(_V1_BLOCKS, 1):
        x = _add_depthwise(net, f"block{index}.dw", x, stride)
        x = net.add_conv(f"block{index}.pw", x, max(8, int(channels * width)), 1, act="relu6")
    return add_pooled_head(net, x, classes)


def _round_channel_count(channels: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


def build_mobilenet_v2(
    net: GraphBuilder, x: str, *, width: float = 1.0, classes: int = 1000
) -> str:
    x = net.add_conv("conv1", x, _round_channel_count(32 * width), 3, 2, act="relu6")
    blocks = [
        (expansion, _round_channel_count(channels * width), 1 if block else stride)
        for expansion, channels, depth, stride in _V2_STAGES
        for block in range(depth)
    ]
    for index, (expansion, channels, stride) in enumerate(blocks, 1):
        name, y = f"block{index}", x
        residual = stride == 1 and channels == net.get_channel_count(x)
        if expansion > 1:
            y = net.add_conv(
                f"{name}.expand", y, expansion * net.get_channel_count(x), 1, act="relu6"
            )
        y = _add_depthwise(net, f"{name}.dw", y, stride)
        gain = BRANCH_GAIN if residual else 1.0
        y = net.add_conv(f"{name}.project", y, channels, 1, act=None, gain=gain)
        x = net.add_sum(f"{name}.add", y, x) if residual else y
    x = net.add_conv("conv2", x, _round_channel_count(1280 * max(1.0, width)), 1, act="relu6")
    return add_pooled_head(net, x, classes)


def build_mobilenet_v3_small_lite(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    """MobileNetV3-Small without squeeze-and-excitation, and with ReLU throughout."""
    x = net.add_conv("conv1", x, 16, 3, 2)
    for index, (kernel, expanded, channels, stride) in enumerate(_V3_SMALL_BLOCKS, 1):
        name, y = f"block{index}", x
        residual = stride == 1 and channels == net.get_channel_count(x)
        if expanded != net.get_channel_count(x):
            y = net.add_conv(f"{name}.expand", y, expanded, 1)
        y = net.add_conv(f"{name}.dw", y, expanded, kernel, stride, groups=expanded)
        gain = BRANCH_GAIN if residual else 1.0
        y = net.add_conv(f"{name}.project", y, channels, 1, act=None, gain=gain)
        x = net.add_sum(f"{name}.add", y, x) if residual else y
    x = net.add_node("GlobalAveragePool", "avgpool", net.add_conv("conv2", x, 576, 1))
    return net.add_dense("fc2", net.add_dense("fc1", x, 1024, act="relu"), classes)


def build_squeezenet1_1(net: GraphBuilder, x: str, *, pad: int = 0, classes: int = 1000) -> str:
    """``pad`` is that of the first convolution, which is 1 in TI's version."""
    x = net.add_conv("conv1", x, 64, 3, 2, pad)
    for index in range(2, 10):
        if index in (2, 4, 6):
            x = net.add_pool(f"pool{index - 1}", x, 3, 2, ceil_mode=1)
        width = 16 * (index // 2)
        x = net.add_conv(f"fire{index}.squeeze", x, width, 1)
        x = net.add_expand_block(f"fire{index}", x, 4 * width, 4 * width)
    x = net.add_node("GlobalAveragePool", "pool10", net.add_conv("conv10", x, classes, 1))
    return net.add_node("Flatten", "logits", x)
