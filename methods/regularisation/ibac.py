"""The information bottleneck actor-critic."""

import math
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import softplus

from zsgzoo import (
    Agent,
    Call,
    Chain,
    Discrete,
    Layer,
    Method,
    Network,
    Observation,
    Rng,
    Slot,
    Terms,
    UsageError,
    dense,
    option,
)


def bits_from_prior(mean: Tensor, std: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(0, 1)) in bits, summed over the last axis."""
    return (0.5 * (mean.square() + std.square() - 1) - std.log()).sum(-1) / math.log(2)


class Bottleneck(Layer):
    """The latent's dense layer gives the mean. What followed that layer now follows the sampling."""

    noisy = True

    def __init__(self, rng: Rng, mean: nn.Linear, *rest: nn.Module) -> None:
        super().__init__()
        self.rng, self.mean, self.rest = rng, mean, Chain(*rest)
        self.spread = dense(mean.in_features, mean.out_features, gain=1.0)

    def forward(self, features: Tensor, call: Call) -> Tensor:
        mean, std = self.mean(features), softplus(self.spread(features) - 5) + 1e-8
        call.outputs.update(latent_mean=mean, latent_std=std)
        return self.sample(mean, std, 1, call)[0] if call.noise else self.rest(mean, call)

    def sample(self, mean: Tensor, std: Tensor, count: int, call: Call) -> Tensor:
        draws = torch.addcmul(mean, std, self.rng.normal(len(mean), count, mean.shape[1]).transpose(0, 1))
        return self.rest(draws.flatten(0, 1), call).unflatten(0, (count, -1))


class IBAC(Method):
    """Make the latent a random variable, and charge for the information that it carries.

    The policy is the mean of the probabilities of several samples, the value is their mean value, and the
    entropy their mean entropy. The agent acts with that noise, so the ratio starts away from 1.

    Equation: z = μ + σε with σ = softplus(ρ - 5); add weight·Σ KL(N(μ, σ²) ‖ N(0, 1)) / ln 2.

    Source: Igl et al. 2019, arXiv:1910.12911, and its CoinRun code, whose weight is not comparable to that
    of its MiniGrid code.

    Departures: evaluation uses z = μ. A separate critic gets no bottleneck. Gaussian policies use one sample,
    as their mixture has no closed form. So do SAC and DQN, to which the port is ours.

    Metrics: ibac/bits, loss/ibac.
    """

    name = "ibac"
    claims = {"bottleneck"}
    weight: float = option(1e-4, "The price of one bit, β", ge=0)
    samples: int | None = option(
        None, "Latents sampled for each observation; by default 12, or 1 if Gaussian or off-policy", ge=1, le=256
    )

    def keeps_ratio(self) -> bool:
        return False

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        if (slot.name, slot.tower) != ("latent", "policy"):
            return module
        first, *rest = Chain(module).children()
        if not isinstance(first, nn.Linear):
            raise UsageError(f"{self.name} needs the latent's dense layer, which another method has replaced.")
        bottleneck = Bottleneck(self.rng.child("latent"), first, *rest)
        self._sample = bottleneck.sample
        return bottleneck

    def build(self, agent: Agent) -> None:
        is_discrete = isinstance(agent.spec.action, Discrete)
        self._count = self.samples or (12 if is_discrete and not self.setup.replays else 1)
        if self._count > 1 and self.setup.replays:
            raise UsageError(f"Action values are no probabilities to average: use {self.name}.samples=1.")
        if self._count > 1 and not is_discrete:
            raise UsageError(f"A mixture of Gaussian policies has no closed form: use {self.name}.samples=1.")
        if isinstance(agent.policy_head, nn.Linear):
            nn.init.orthogonal_(agent.policy_head.weight)

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        out = network(obs)
        if not agent.call.noise or self._count == 1 or "latent_mean" not in out:
            return out
        each = agent.from_latents(self._sample(out["latent_mean"], out["latent_std"], self._count, agent.call))
        if "value" in each:
            out["value"] = each["value"].mean(0)
        if "logits" in each:
            policies = agent.distribution(each)
            out.update(policies.averaged() | {"entropy": policies.entropy().mean(0)})
        return out

    def price(self) -> float | Tensor:
        return self.weight

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        bits = bits_from_prior(out["latent_mean"], out["latent_std"])
        self.log("bits", bits)
        return {self.name: self.price() * bits}
