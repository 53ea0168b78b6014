"""Networks with an output for each pixel: super-resolution and segmentation."""

import math

from dspsim.frontend.builder import BIAS_DEVIATION, GraphBuilder


def add_transposed_conv(
    net: GraphBuilder, name: str, x: str, channels: int, kernel: int, stride: int, groups: int = 1
) -> str:
    """Add a 2D ConvTranspose whose output is ``stride`` times as large as ``x``."""
    input_count = net.get_channel_count(x)
    deviation = stride / (kernel * math.sqrt(input_count // groups))
    shape = (input_count, channels // groups, kernel, kernel)
    pad, output_pad = (kernel - stride + 1) // 2, (kernel - stride) % 2
    return net.add_node(
        "ConvTranspose",
        name,
        x,
        net.add_weight(f"{name}.weight", shape, deviation),
        net.add_weight(f"{name}.bias", (channels,), BIAS_DEVIATION),
        **net.make_window_attributes(x, kernel, stride, pad),
        output_padding=(output_pad,) * 2,
        group=groups,
    )


def build_fsrcnn(net: GraphBuilder, x: str, *, scale: int = 2) -> str:
    """FSRCNN(56, 12, 4), with ReLU in place of PReLU."""
    channels = net.get_channel_count(x)
    x = net.add_conv("shrink", net.add_conv("features", x, 56, 5), 12, 1)
    for index in range(1, 5):
        x = net.add_conv(f"map{index}", x, 12, 3)
    x = net.add_conv("expand", x, 56, 1)
    return add_transposed_conv(net, "upsample", x, channels, max(9, scale), scale)


def build_unet(net: GraphBuilder, x: str, *, channels: int = 32, classes: int = 2) -> str:
    """A U-Net of five levels with padded convolutions. ``channels`` is the first level's width."""

    def add_level(name: str, x: str, width: int) -> str:
        return net.add_conv(f"{name}.conv2", net.add_conv(f"{name}.conv1", x, width, 3), width, 3)

    skip_connections = []
    for level in range(4):
        skip_connections.append(add_level(f"down{level + 1}", x, channels << level))
        x = net.add_pool(f"pool{level + 1}", skip_connections[-1], 2)
    x = add_level("middle", x, channels << 4)
    for level in reversed(range(4)):
        name, width = f"up{level + 1}", channels << level
        x = add_transposed_conv(net, f"{name}.upsample", x, width, 2, 2)
        x = net.add_node("Concat", f"{name}.concat", skip_connections[level], x, axis=1)
        x = add_level(name, x, width)
    return net.add_conv("logits", x, classes, 1, act=None)
