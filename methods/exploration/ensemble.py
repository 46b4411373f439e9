"""What the ensembles of heads share: a bootstrap mask on each step, and acting together in evaluation."""

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Method, Rng, option


def bootstrap_masks(rng: Rng, share: float, *shape: int) -> Tensor:
    """Whether each member, on the last axis, learns from each step. At least one does."""
    draws = rng.uniform(*shape)
    return (draws < share) | (draws == draws.amin(-1, keepdim=True))


def chosen(values: Tensor, member: Tensor) -> Tensor:
    """Of `values` [batch, members, ...], each sample's own member's."""
    return values[torch.arange(len(member), device=member.device), member]


class Ensemble(Method):
    needs = {"action_values"}
    claims = {"exploration", "ensemble"}
    members: int = option(10, "Copies of the heads", ge=1, le=256)
    share: float = option(1.0, "The chance that a member learns from a step", gt=0, le=1)

    def ensemble_size(self) -> int:
        return self.members

    def rollout(self, agent: Agent, rollout: TensorDict) -> dict[str, Tensor]:
        masks = bootstrap_masks(self.rng, self.share, *rollout.shape, self.members)
        return {"weight": masks * rollout.get("weight", torch.ones_like(masks)).reshape(*rollout.shape, -1).float()}
