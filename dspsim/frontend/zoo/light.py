"""The light network, and the plain 3x3 network that it replaces.

The default shape is that of the trained traffic model.
"""

from collections.abc import Callable

from dspsim.frontend.builder import GraphBuilder
from dspsim.ops.base import UnsupportedNodeError

INPUT = (1, 3, 384, 384)
CHANNELS = 128
"""The channel count of the first layer."""
WIDE = (12, 12, 12, 10, 8)
"""L of each middle layer. J follows from P = J + 3*L."""
STRIDES = (1,)
CLASSES = 5
"""Channels of the output map."""
FIRST_KERNEL, FIRST_STRIDE, POOL, LAST_KERNEL = 7, 4, 2, 5

Network = Callable[..., str]


def _make_network_builder(
    middle: Callable[[GraphBuilder, str, str, int, int, int], str],
) -> Network:
    def build_network(
        net: GraphBuilder,
        x: str,
        *,
        channels: int = CHANNELS,
        wide: tuple[int, ...] = WIDE,
        strides: tuple[int, ...] = STRIDES,
        classes: int = CLASSES,
    ) -> str:
        x = net.add_pool(
            "pool1", net.add_conv("conv1", x, channels, FIRST_KERNEL, FIRST_STRIDE), POOL
        )
        for index, count in enumerate(wide):
            name, narrow = f"conv{index + 2}", net.get_channel_count(x) - 3 * count
            if narrow < 1:
                raise UnsupportedNodeError(
                    f"{name} needs P = J + 3*L with J >= 1, but P = {net.get_channel_count(x)} and "
                    f"L = {count}; raise 'channels' or lower 'wide'"
                )
            x = middle(net, name, x, narrow, count, strides[index] if index < len(strides) else 1)
        return net.add_conv(f"conv{len(wide) + 2}", x, classes, LAST_KERNEL, act="sigmoid")

    return build_network


build_light = _make_network_builder(GraphBuilder.add_light_block)
build_plain = _make_network_builder(
    lambda net, name, x, narrow, wide, stride: net.add_conv(name, x, narrow + wide, 3, stride)
)
