"""The light network in PyTorch, with batch norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dspsim.frontend.zoo import light
from dspsim.ir.graph import Array

_EPSILON = 1e-5


class ConvBlock(nn.Module):
    """A convolution, an optional max pool, batch norm and ReLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, pool: bool = False
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.pool = kernel, stride, pool
        # Muon updates matrices, so each kernel is one row, with channels last.
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, kernel**2 * inputs)))
        self.bias = nn.Parameter(torch.full((outputs,), 0.3))
        # Batch norm's gain is fixed at 1: a positive gain commutes with the max pool.
        self.gain = torch.ones(outputs)
        self.mean = nn.Buffer(torch.zeros(outputs))
        self.variance = nn.Buffer(torch.ones(outputs))

    def get_kernels(self) -> Tensor:
        return self.weight.view(len(self.weight), self.kernel, self.kernel, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        padding = self.kernel // 2
        if self.stride == 1:
            x = functional.conv2d(x, self.get_kernels(), padding=padding)
        else:
            # With three input channels, im2col and a matrix product is faster than conv2d.
            x = functional.pad(x.permute(0, 2, 3, 1), (0, 0, *[padding] * 4))
            patches = x.unfold(1, self.kernel, self.stride).unfold(2, self.kernel, self.stride)
            x = (patches.permute(0, 1, 2, 4, 5, 3).flatten(3) @ self.weight.T).permute(0, 3, 1, 2)
        if self.pool:
            x = functional.max_pool2d(x, light.POOL)
        return functional.batch_norm(
            x, self.mean, self.variance, self.gain, self.bias, self.training, 0.01, _EPSILON
        ).relu_()

    def fold_batch_norm(self) -> tuple[Tensor, Tensor]:
        """The weights and bias of one convolution that includes the batch norm."""
        scale = (self.variance + _EPSILON).rsqrt()
        return self.get_kernels() * scale.view(-1, 1, 1, 1), self.bias - self.mean * scale


class LightLayer(nn.Module):
    """P 1x1 kernels, then J 1x1 kernels beside L 3x3 kernels, where P = J + 3L."""

    def __init__(self, width: int, spatial: int) -> None:
        super().__init__()
        self.mix = ConvBlock(width, width, 1)
        self.pointwise = ConvBlock(width, width - 3 * spatial, 1)
        self.spatial = ConvBlock(width, spatial, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.mix(x)
        return torch.cat([self.pointwise(x), self.spatial(x)], 1)


class Network(nn.Module):
    """The zoo's ``light``. Returns the output map before its sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        width = light.CHANNELS
        layers = [ConvBlock(3, width, light.FIRST_KERNEL, light.FIRST_STRIDE, pool=True)]
        for spatial in light.WIDE:
            layers.append(LightLayer(width, spatial))
            width -= 2 * spatial
        self.body = nn.Sequential(*layers)
        self.head = nn.Conv2d(width, light.CLASSES, light.LAST_KERNEL, padding="same")
        # The initial output is the prior: no vehicle, and a box of about three cells.
        nn.init.zeros_(self.head.weight)
        self.head.bias.data = torch.tensor([-4.0, 0, 0, -0.5, -0.5])

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x.contiguous(memory_format=torch.channels_last)))

    def list_blocks(self) -> list[ConvBlock]:
        return [module for module in self.modules() if isinstance(module, ConvBlock)]

    def export_convolutions(self) -> list[tuple[Array, Array]]:
        """The weights and bias of every convolution, in execution order."""
        pairs = [block.fold_batch_norm() for block in self.list_blocks()]
        pairs.append((self.head.weight, self.head.bias))
        return [(w.detach().numpy().copy(), b.detach().numpy().copy()) for w, b in pairs]
