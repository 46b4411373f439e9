"""Proximal policy optimisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.engine import Adam
from zsgzoo.errors import UsageError
from zsgzoo.learners.base import Update
from zsgzoo.learners.on_policy import OnPolicy
from zsgzoo.metrics import log
from zsgzoo.options import option


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """-min(r·A, clip(r, 1 ± ε)·A), for each sample."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """½·max((V - R)², (V_old + clip(V - V_old, ±ε) - R)²), for each sample."""
    error = (value - target).square()
    if clip is not None:
        error = torch.maximum(error, (old_value + (value - old_value).clamp(-clip, clip) - target).square())
    return 0.5 * error


class PPO(OnPolicy):
    """Proximal policy optimisation with generalised advantage estimation.

    Equation: -min(r·Â, clip(r, 1 ± clip)·Â) + value·½(V - R)² - entropy·H, with r = π(a|s) / π_old(a|s).

    Source: Schulman et al. 2017, arXiv:1707.06347.

    Departures: advantages are standardised in each minibatch, so that methods can mix samples first. A time
    limit is bootstrapped wherever the environment gives the final observation.

    Metrics: policy/entropy, policy/kl, policy/clip_fraction.
    """

    name = "ppo"
    epochs: int = option(4, "Passes over each rollout", ge=1, le=1000)
    minibatches: int = option(4, "Gradient steps in each pass", ge=1)
    clip: float = option(0.2, "Clip range of the probability ratio", gt=0)
    value_clip: PositiveFloat | None = option(0.2, "Clip range of the value's change; null for none")
    adam_eps: float = option(1e-5, "Adam's epsilon", gt=0)

    def own_update(self) -> Update:
        samples = self.envs * self.rollout
        if samples < 2 * self.minibatches:
            raise UsageError(
                f"ppo.minibatches={self.minibatches} leaves fewer than 2 of a rollout's {samples} steps in each: "
                "lower it, or raise ppo.envs or ppo.rollout."
            )
        return Update("update", self.epochs, self.minibatches)

    def optimiser(self, parameters: Sequence[nn.Parameter]) -> Adam:
        return Adam(parameters, self.max_grad_norm, self.adam_eps)

    def policy_loss(self, log_prob: Tensor, batch: TensorDict) -> Tensor:
        log_ratio = log_prob - batch["log_prob"]
        ratio = log_ratio.exp()
        with torch.no_grad():
            log("policy/kl", ratio - 1 - log_ratio)
            log("policy/clip_fraction", (ratio - 1).abs() > self.clip)
        return clipped_policy_loss(ratio, batch["advantage"], self.clip)

    def value_loss(self, value: Tensor, batch: TensorDict) -> Tensor:
        return clipped_value_loss(value, batch["value"], batch["return"], self.value_clip)

    def shortened(self) -> dict[str, Any]:
        parts = math.gcd(self.rollout, self.minibatches)
        return {"rollout": self.rollout // parts, "minibatches": self.minibatches // parts, "sequence": None}
