"""Gradient descent, with gradual pruning by magnitude."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dspsim.apps.traffic.train.model import Network
from dspsim.ir.graph import Array

_MUON_LEARNING_RATE = 0.004
_MUON_MOMENTUM = 0.93
_MUON_WEIGHT_DECAY = 0.05
_ADAM_LEARNING_RATE = 0.0015
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
"""The defaults of ``torch.optim.Muon``."""
_WARM_UP_STEPS = 50
_PRUNING_PERIOD_STEPS = 20
_BOX_LOSS_WEIGHT = 4
_MIN_POSITIVE_COUNT = 16
"""The lower limit of the loss's divisor, for mosaics with few vehicles."""


def fit_network(
    network: Network,
    mosaics: Iterator[tuple[Array, Array]],
    step_count: int,
    sparsity: float,
    progress: Callable[[int, float], None],
) -> None:
    """Train in place. Each layer but the last reaches ``sparsity`` at half of ``step_count``."""
    matrices = [block.weight for block in network.list_blocks()]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    adam = torch.optim.Adam([p for p in network.parameters() if p.ndim != 2], fused=True)
    # A dense stage initializes another stage, so its learning rate decays only briefly.
    decay_fraction = 0.7 if sparsity else 0.25
    network.train()
    masks: list[Tensor] = []
    for step, (image, target) in zip(range(step_count), mosaics):
        if step % _PRUNING_PERIOD_STEPS == 0:
            remaining = max(0, 1 - 2 * (step + _PRUNING_PERIOD_STEPS) / step_count)
            masks = [_build_mask(matrix, sparsity * (1 - remaining**3)) for matrix in matrices]
        loss = _compute_loss(network(torch.from_numpy(image)[None]), torch.from_numpy(target)[None])
        loss.backward()
        rate_factor = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / step_count) / decay_fraction)
        adam.param_groups[0]["lr"] = _ADAM_LEARNING_RATE * rate_factor
        adam.step()
        for matrix, momentum, mask in zip(matrices, momenta, masks):
            _apply_muon_step(matrix, momentum, mask, _MUON_LEARNING_RATE * rate_factor)
        network.zero_grad()
        progress(step + 1, loss.item())
    network.eval()


def _apply_muon_step(matrix: Tensor, momentum: Tensor, mask: Tensor, learning_rate: float) -> None:
    """Muon in float32. ``torch.optim.Muon`` uses bfloat16, which many CPUs emulate slowly."""
    gradient, matrix = matrix.grad * mask, matrix.detach()
    momentum.lerp_(gradient, 1 - _MUON_MOMENTUM)
    update = gradient.lerp_(momentum, _MUON_MOMENTUM)
    update /= update.norm().clamp(min=1e-7)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        gram = update @ update.T
        update = update.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), update, beta=linear
        )
    matrix *= 1 - learning_rate * _MUON_WEIGHT_DECAY
    matrix.sub_(update, alpha=learning_rate * 0.2 * max(matrix.shape) ** 0.5)
    matrix.masked_fill_(~mask, 0)


def _build_mask(matrix: Tensor, sparsity: float) -> Tensor:
    magnitudes = matrix.detach().abs()
    return magnitudes >= magnitudes.quantile(sparsity)


def _compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Focal loss on the scores, reduced near a centre, plus L1 loss on the boxes there."""
    score, heatmap = logits[:, 0], targets[:, 0]
    is_centre = heatmap == 1
    positive_loss = (-score).sigmoid() ** 2 * functional.softplus(-score)
    negative_loss = (1 - heatmap) ** 4 * score.sigmoid() ** 2 * functional.softplus(score)
    score_loss = torch.where(is_centre, positive_loss, negative_loss).sum()
    box_loss = ((logits[:, 1:].sigmoid() - targets[:, 1:]).abs().sum(1) * heatmap**2).sum()
    score_divisor = is_centre.sum().clamp(min=_MIN_POSITIVE_COUNT)
    box_divisor = (heatmap**2).sum().clamp(min=_MIN_POSITIVE_COUNT)
    return score_loss / score_divisor + _BOX_LOSS_WEIGHT * box_loss / box_divisor
