"""Reward scaling and advantages, on [envs, time] tensors."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from zsgzoo.agent.inputs import RunningMoments
from zsgzoo.engine import discounted_sum
from zsgzoo.state import Stateful


def advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, ended: Tensor, gamma: float | Tensor, gae_lambda: float | Tensor
) -> Tensor:
    """Generalised advantage estimates. `next_value` is already 0 where nothing is to be bootstrapped."""
    error = reward + gamma * next_value - value
    return discounted_sum(error, gamma * gae_lambda * ~ended, reverse=True)


def standardise(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """To mean 0 and deviation 1, counting each value by its weight. Weights have mean 1, or are all 0."""
    if weights is None:
        return (values - values.mean()) / (values.std() + 1e-5)
    centred = values - (weights * values).mean()
    # As a factor on the plain deviation, so that equal weights change no bit.
    factor = (weights * centred.square()).mean() / (values - values.mean()).square().mean().clamp(min=1e-30)
    return centred / (values.std() * factor.sqrt() + 1e-5)


class RewardScaler(Stateful):
    """Divides each reward by the standard deviation, up to its step, of the discounted return so far."""

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma = torch.tensor(gamma, dtype=torch.float64)
        self.moments = RunningMoments()
        self.carried = torch.zeros(envs, dtype=torch.float64)

    def forward(self, reward: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled rewards, and the factor [time] that each step's were multiplied by."""
        gains = torch.cat([self.carried[:, None], reward.double()], 1)
        goes_on = pad(~ended[:, :-1], (2, 0), value=True).double()
        returns = discounted_sum(gains, self.gamma * goes_on)[:, 1:]
        self.carried = returns[:, -1] * ~ended[:, -1]
        scale = (self.moments.observe(returns.T) + 1e-8).rsqrt().to(reward.dtype)
        return (reward * scale).clamp(-10, 10), scale
