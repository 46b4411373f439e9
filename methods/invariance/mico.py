"""Matching under independent couplings."""

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Target, Terms, option

from ..slow_copy import SlowCopy
from .bisimulation import huber


def mico_distances(first: Tensor, second: Tensor, beta: float) -> Tensor:
    """U(x, y) = ½(‖x‖² + ‖y‖²) + β·angle(x, y), for every pair of rows."""
    squares, others = first.square().sum(-1)[:, None], second.square().sum(-1)[None]
    cosine = first @ second.T * (squares * others + 1e-12).rsqrt()
    # The floor keeps the gradient finite for parallel vectors.
    return 0.5 * (squares + others) + beta * torch.atan2((1 - cosine.square()).clamp(min=1e-8).sqrt(), cosine)


def mico_error(
    online: Tensor, target: Tensor, following: Tensor, reward: Tensor, ended: Tensor, gamma: float, beta: float
) -> Tensor:
    """The Huber error [i, j]. Every transition that `ended` leads to one absorbing state, at the origin."""
    following = following * ~ended[:, None]
    future = mico_distances(following, following, beta) * ~(ended[:, None] & ended)
    return huber(mico_distances(online, target, beta) - ((reward[:, None] - reward).abs() + gamma * future).detach())


class MICo(SlowCopy):
    """Learn a distance between features by temporal differences, with no model of the dynamics.

    Equation: weight·Huber(U(f(oᵢ), f⁻(oⱼ)) - sg[|rᵢ - rⱼ| + γ·U(f⁻(o′ᵢ), f⁻(o′ⱼ))]) over all pairs, with
    U(x, y) = ½(‖x‖² + ‖y‖²) + beta·angle(x, y), f the encoder, or the latent if that has no layer, and f⁻ its
    moving average.

    Source: Castro et al. 2021, arXiv:2106.08229, and its DQN code.

    Departures: the paper has DQN and SAC, and the on-policy ports are ours. f⁻ is a moving average of its own.
    Pairs come from a random part of the minibatch, rewards are unscaled,
    and the learner's own loss is not scaled down. A termination leads to one absorbing state, and a missing
    final observation is masked.

    Metrics: mico/norm, loss/mico.
    """

    name = "mico"
    needs = {"next_observations"}
    weight: float = option(0.01, "Weight of the term", ge=0)
    beta: float = option(0.1, "Weight of the angle in the distance", ge=0)
    discount: float | None = option(None, "Weight of the successors' distance; by default the learner's", ge=0, le=1)
    samples: int = option(128, "The most samples of a minibatch that are paired", ge=2)

    def build(self, agent: Agent) -> None:
        self._level, _, layers = agent.policy.encoded
        self.target = Target(layers)

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        chosen = self.rng.permutation(1, len(batch))[0, : self.samples]
        online, steps = agent.embed_played(batch, out)[self._level][chosen], batch[chosen]
        with self.target.in_use():
            target = agent.embed(steps.get("played_obs", steps["obs"]))[self._level]
            following = agent.embed(steps["next_obs"])[self._level]
        gamma, ended = self.setup.gamma if self.discount is None else self.discount, steps["terminated"]
        error = mico_error(online, target, following, steps["raw_reward"], ended, gamma, self.beta)
        known = steps["has_next"] | ended
        self.log("norm", online.detach().norm(dim=-1))
        return {self.name: self.weight * (error * (known[:, None] & known)).mean()}
