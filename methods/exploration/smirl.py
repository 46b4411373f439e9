"""Surprise minimising reinforcement learning."""

import math
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Call, Chain, Layer, Method, Network, Observation, Slot, option

from ..coarse import coarse, coarse_size

KEY = "episode_fit"
LARGEST_LOG_DENSITY = 300.0


def refitted(fit: Tensor, seen: Tensor) -> Tensor:
    """`fit` holds the count, means and variances of an episode's observations. This adds one."""
    count, (mean, variance) = fit[..., :1] + 1, fit[..., 1:].chunk(2, -1)
    moved = mean + (seen - mean) / count
    return torch.cat([count, moved, variance + ((seen - mean) * (seen - moved) - variance) / count], -1)


def log_density(fit: Tensor, seen: Tensor, least_std: float) -> Tensor:
    """Of independent Gaussians, within ±300."""
    mean, variance = fit[..., 1:].chunk(2, -1)
    variance = variance.clamp(min=least_std**2)
    total = -0.5 * ((seen - mean).square() / variance + (2 * math.pi * variance).log()).sum(-1)
    return total.clamp(-LARGEST_LOG_DENSITY, LARGEST_LOG_DENSITY)


class Fit(Layer):
    """Appends the fit of the episode so far, on a scale that a network can read."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def carry(self) -> dict[str, int]:
        return {KEY: self.size}

    def forward(self, x: Tensor, call: Call) -> Tensor:
        fit = call.carry[KEY]
        return torch.cat([x, fit.sign() * fit.abs().log1p()], -1)


class SMiRL(Method):
    """Reward the agent for observations like those earlier in its episode, so that it seeks stable situations.

    The network also reads the fit and the count, in evaluation too. Where the bonus is mostly negative it
    favours ending an episode early, and it works against bonuses for novelty.

    Equation: r + weight·clip(log p_θ(s′), ±300) / size, with θ independent Gaussians fitted to the episode up to s.

    Source: Berseth et al. 2021, arXiv:1912.05510, and its code.

    Departures: images are shrunk, and only Gaussians are fitted. The bonus is averaged over the observation's
    entries, and the fit that the network reads leaves out the present observation. The paper's learners are DQN and
    TRPO, and the other ports are ours. Without replay it sees the frames that rad has augmented.

    Metrics: smirl/bonus.
    """

    name = "smirl"
    needs = {"next_observations"}
    stage = "late"  # a memory is better without the fit among its inputs
    weight: float = option(0.1, "Weight of the bonus", ge=0)
    least_std: float = option(0.1, "The least standard deviation of the fit; pixels run from 0 to 1", gt=0)
    side: int = option(4, "Images are shrunk to this many pixels a side", ge=1)

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        return Chain(module, Fit(1 + 2 * coarse_size(self.setup.spec, self.side))) if slot.name == "memory" else module

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        out = network(obs)
        if agent.call.role == "update":
            return out
        return out.set(KEY, refitted(agent.call.carry[KEY], coarse(agent.spec, obs, self.side)))

    def reward(self, agent: Agent, rollout: TensorDict) -> Tensor:
        seen = coarse(agent.spec, rollout["next_obs"].flatten(0, 1), self.side).unflatten(0, rollout.shape)
        bonus = log_density(rollout["next_carry", KEY], seen, self.least_std) * rollout["has_next"] / seen.shape[-1]
        self.log("bonus", bonus)
        return rollout["reward"] + self.weight * bonus
