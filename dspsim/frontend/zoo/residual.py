"""Residual networks, with batch normalization already folded into their convolutions."""

from collections.abc import Callable, Sequence

from dspsim.frontend.builder import GraphBuilder

BRANCH_GAIN = 0.5
"""Scales a branch's last weights, so that repeated residual additions keep activations bounded."""

Branch = Callable[[GraphBuilder, str, str, int, int], str]


def add_pooled_head(net: GraphBuilder, x: str, classes: int) -> str:
    return net.add_dense("fc", net.add_node("GlobalAveragePool", "avgpool", x), classes)


def _add_basic_branch(net: GraphBuilder, name: str, x: str, width: int, stride: int) -> str:
    x = net.add_conv(f"{name}.conv1", x, width, 3, stride)
    return net.add_conv(f"{name}.conv2", x, width, 3, act=None, gain=BRANCH_GAIN)


def _add_bottleneck_branch(net: GraphBuilder, name: str, x: str, width: int, stride: int) -> str:
    x = net.add_conv(f"{name}.conv1", x, width, 1)
    x = net.add_conv(f"{name}.conv2", x, width, 3, stride)
    return net.add_conv(f"{name}.conv3", x, 4 * width, 1, act=None, gain=BRANCH_GAIN)


def _add_factored_branch(net: GraphBuilder, name: str, x: str, width: int, stride: int) -> str:
    # The middle width gives the first pair as many weights as the 3x3x3 layer that it replaces.
    middle = net.get_channel_count(x) * width * 27 // (net.get_channel_count(x) * 9 + 3 * width)
    x = net.add_conv(f"{name}.conv1.space", x, middle, (1, 3, 3), (1, stride, stride))
    x = net.add_conv(f"{name}.conv1.time", x, width, (3, 1, 1), (stride, 1, 1))
    x = net.add_conv(f"{name}.conv2.space", x, middle, (1, 3, 3))
    return net.add_conv(f"{name}.conv2.time", x, width, (3, 1, 1), act=None, gain=BRANCH_GAIN)


def _add_stages(net: GraphBuilder, x: str, branch: Branch, depths: Sequence[int]) -> str:
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            y = branch(net, name, x, 64 << stage, stride)
            if stride > 1 or net.get_channel_count(x) != net.get_channel_count(y):
                x = net.add_conv(
                    f"{name}.downsample", x, net.get_channel_count(y), 1, stride, act=None
                )
            x = net.add_sum(f"{name}.add", y, x, act="relu")
    return x


def _add_stem(net: GraphBuilder, x: str) -> str:
    return net.add_pool("maxpool", net.add_conv("conv1", x, 64, 7, 2), 3, 2, 1)


def build_resnet18(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    return add_pooled_head(
        net, _add_stages(net, _add_stem(net, x), _add_basic_branch, (2, 2, 2, 2)), classes
    )


def build_resnet50(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    return add_pooled_head(
        net, _add_stages(net, _add_stem(net, x), _add_bottleneck_branch, (3, 4, 6, 3)), classes
    )


def build_r2plus1d_18(net: GraphBuilder, x: str, *, classes: int = 400) -> str:
    x = net.add_conv("stem.space", x, 45, (1, 7, 7), (1, 2, 2))
    x = net.add_conv("stem.time", x, 64, (3, 1, 1))
    return add_pooled_head(net, _add_stages(net, x, _add_factored_branch, (2, 2, 2, 2)), classes)


def build_regnet_x_400mf(net: GraphBuilder, x: str, *, classes: int = 1000) -> str:
    x = net.add_conv("stem", x, 32, 3, 2)
    for stage, (width, depth) in enumerate([(32, 1), (64, 2), (160, 7), (400, 12)], 1):
        for block in range(depth):
            name, stride = f"stage{stage}.{block}", 1 if block else 2
            y = net.add_conv(f"{name}.conv1", x, width, 1)
            y = net.add_conv(f"{name}.conv2", y, width, 3, stride, groups=width // 16)
            y = net.add_conv(f"{name}.conv3", y, width, 1, act=None, gain=BRANCH_GAIN)
            if stride > 1:
                x = net.add_conv(f"{name}.downsample", x, width, 1, stride, act=None)
            x = net.add_sum(f"{name}.add", y, x, act="relu")
    return add_pooled_head(net, x, classes)
