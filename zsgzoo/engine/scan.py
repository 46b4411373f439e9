"""The linear recurrences behind returns, advantages, episode statistics and distances between trajectories."""

from torch import Tensor

from zsgzoo.engine.kernels.scans import DIAGONAL_SCAN, LINEAR_SCAN


def discounted_sum(values: Tensor, decay: Tensor, reverse: bool = False) -> Tensor:
    """y[t] = values[t] + decay[t] * y[t - 1] along the last axis, or y[t + 1] if `reverse`. `decay` broadcasts."""
    if decay.shape[-1:] != values.shape[-1:]:
        decay = decay.to(values.device).expand(*decay.shape[:-1], values.shape[-1])
    return LINEAR_SCAN(values, decay.to(values.dtype), reverse)


def discounted_diagonal_sum(costs: Tensor, gamma: float) -> Tensor:
    """The fixed point of d[i, j] = costs[i, j] + γ·d[min(i + 1, n - 1), min(j + 1, m - 1)], on the last two axes."""
    return DIAGONAL_SCAN(costs, gamma)
