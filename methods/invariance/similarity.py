"""The policy similarity metric, and the losses that embed it. Trajectories x and y lie on the last two axes."""

import torch
from torch import Tensor

from zsgzoo import discounted_diagonal_sum


def metric_from_costs(costs: Tensor, gamma: float) -> Tensor:
    """The fixed point of d[i, j] = c[i, j] + γ·d[min(i + 1, n - 1), min(j + 1, m - 1)]."""
    return discounted_diagonal_sum(costs, gamma)


def contrastive_error(
    first: Tensor, second: Tensor, metric: Tensor, valid: Tensor, temperature: float, beta: float | None
) -> Tensor:
    """For each state of `first`, the loss of picking its nearest among the `valid` states of `second`.

    With `beta`, the positive is weighted by exp(-d/β) and each negative by 1 - exp(-d/β).
    """
    lengths = first.norm(dim=-1)[..., None] * second.norm(dim=-1)[..., None, :]
    logits = first @ second.mT / (lengths + 1e-9) / temperature
    nearest = metric.masked_fill(~valid[..., None, :], torch.inf).argmin(-1, keepdim=True)
    if beta is not None:
        is_positive = torch.arange(metric.shape[-1], device=metric.device) == nearest
        logits = logits + torch.where(is_positive, -metric / beta, (1e-9 - (-metric / beta).expm1()).log())
    return logits.masked_fill(~valid[..., None, :], -torch.inf).logsumexp(-1) - logits.gather(-1, nearest)[..., 0]


def distance_error(first: Tensor, second: Tensor, metric: Tensor) -> Tensor:
    """(‖hᵢ - hⱼ‖ - d[i, j])². The floor keeps the gradient finite where two embeddings are equal."""
    squares = (first[..., :, None, :] - second[..., None, :, :]).square().sum(-1)
    return (squares.clamp(min=1e-12).sqrt() - metric).square()
