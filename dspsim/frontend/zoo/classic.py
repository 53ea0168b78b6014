"""Chains of convolutions and pools that end in large dense layers."""

from dspsim.frontend.builder import GraphBuilder


def _add_dense_head(net: GraphBuilder, x: str, classes: int) -> str:
    x = net.add_dense("fc6", x, 4096, act="relu")
    x = net.add_dense("fc7", x, 4096, act="relu")
    return net.add_dense("fc8", x, classes)


def build_c3d(net: GraphBuilder, x: str, *, classes: int = 487) -> str:
    for group, (channels, depth) in enumerate([(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)], 1):
        for suffix in ("a", "b") if depth == 2 else ("",):
            x = net.add_conv(f"conv{group}{suffix}", x, channels, 3)
        x = net.add_pool(f"pool{group}", x, (1, 2, 2) if group == 1 else 2, ceil_mode=1)
    return _add_dense_head(net, x, classes)


def build_vgg16(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    for group, (channels, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for index in range(1, depth + 1):
            x = net.add_conv(f"conv{group}_{index}", x, channels, 3)
        x = net.add_pool(f"pool{group}", x, 2)
    return _add_dense_head(net, x, classes)


def build_alexnet(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    """The original, with two groups and local response normalization."""
    x = net.add_conv("conv1", x, 96, 11, 4, 0)
    x = net.add_pool("pool1", net.add_node("LRN", "norm1", x, size=5), 3, 2)
    x = net.add_conv("conv2", x, 256, 5, groups=2)
    x = net.add_pool("pool2", net.add_node("LRN", "norm2", x, size=5), 3, 2)
    x = net.add_conv("conv3", x, 384, 3)
    x = net.add_conv("conv4", x, 384, 3, groups=2)
    x = net.add_conv("conv5", x, 256, 3, groups=2)
    return _add_dense_head(net, net.add_pool("pool5", x, 3, 2), classes)
