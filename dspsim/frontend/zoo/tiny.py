"""Networks of the MLPerf Tiny benchmark. Its fourth is ``mobilenet_v1`` of width 0.25 at 96x96."""

from dspsim.frontend.builder import GraphBuilder
from dspsim.frontend.zoo.residual import BRANCH_GAIN, add_pooled_head


def build_resnet8(net: GraphBuilder, x: str, *, classes: int = 10) -> str:
    x = net.add_conv("conv1", x, 16, 3)
    for index, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)], 1):
        name = f"block{index}"
        y = net.add_conv(f"{name}.conv1", x, width, 3, stride, "SAME_UPPER")
        y = net.add_conv(f"{name}.conv2", y, width, 3, act=None, gain=BRANCH_GAIN)
        if stride > 1:
            x = net.add_conv(f"{name}.downsample", x, width, 1, stride, act=None)
        x = net.add_sum(f"{name}.add", y, x, act="relu")
    return add_pooled_head(net, x, classes)


def build_ds_cnn(net: GraphBuilder, x: str, *, classes: int = 12) -> str:
    x = net.add_conv("conv1", x, 64, (10, 4), 2, "SAME_UPPER")
    for index in range(1, 5):
        x = net.add_conv(f"block{index}.dw", x, 64, 3, groups=64)
        x = net.add_conv(f"block{index}.pw", x, 64, 1)
    return add_pooled_head(net, x, classes)


def build_autoencoder(net: GraphBuilder, x: str) -> str:
    feature_count = net.get_channel_count(x)
    for index, width in enumerate([*[128] * 4, 8, *[128] * 4], 1):
        x = net.add_dense(f"fc{index}", x, width, act="relu")
    return net.add_dense("fc10", x, feature_count)
