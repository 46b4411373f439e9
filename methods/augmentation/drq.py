"""Data-regularised Q."""

from typing import Any

import torch
from tensordict import TensorDict

from zsgzoo import Agent, Estimate, Terms, option

from .value_views import ValueViews


class DrQ(ValueViews):
    """Average both the target and the value loss over several augmented views.

    The actor sees the first view, and acting is clean. With views=1 and targets=1 it is rad.

    Equation: the mean over M views of the value loss of Q(fₘ(s), a), against y, the mean over K views of
    r + γ·V⁻(fₖ(s′)). Each of those has its own next action.

    Source: Kostrikov et al. 2021, arXiv:2004.13649, and its code; under DQN, Dopamine's Atari 100k agent.

    Departures: views are averaged, where the code sums them. The on-policy port is ours: the first view, the
    policy's terms and the return are clean, and only the value's tower sees the others.

    Metrics: none of its own; loss/value is the mean.
    """

    name = "drq"
    stage = "late"  # it averages the target as other methods have changed it
    views: int = option(2, "Views of each observation, M", ge=1, le=64)
    targets: int = option(2, "Views of each next observation, K", ge=1, le=64)

    def zero_strength(self) -> dict[str, Any]:
        return {"views": 1, "targets": 1, "weak": None}

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        each = [estimate(batch) for _ in range(self.targets)]
        return each[0].set("next_value", torch.stack([parts["next_value"] for parts in each]).mean(0))

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        others = [self.weakly(batch["unviewed_obs"], self.rng, agent.call.sequence) for _ in range(self.views - 1)]
        return {"value": torch.stack(self.value_losses(agent, batch, out, others)).mean(0)}
