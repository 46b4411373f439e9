"""EPOpt, ensemble policy optimisation."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Method, discounted_sum, option


def worst_episodes(returns: Tensor, done: Tensor, share: Tensor) -> Tensor:
    """Marks the ends [envs, time] of the episodes whose return is at most the `share` quantile of all that end."""
    ordered = returns.where(done, torch.inf).flatten().sort().values
    # No return lies between the interpolated quantile and the one below it. The margin is for rounding.
    rank = (share * (done.sum() - 1) + 1e-4).long().clamp(min=0)
    return done & (returns <= ordered.gather(0, rank.reshape(1)))


def step_weights(kept: Tensor, done: Tensor) -> Tensor:
    """1 in episodes whose end is `kept` and 0 in the others. Steps of unfinished ones get the share that was kept."""
    in_kept, in_finished = discounted_sum(torch.stack([kept, done]).float(), ~done, reverse=True)
    chance = torch.where(done.any(), kept.sum() / done.sum().clamp(min=1), 1.0)
    return in_kept + chance * (1 - in_finished)


class EPOpt(Method):
    """Learn only from the episodes with the lowest returns, so that the policy copes with the hardest contexts.

    A budget in `episodes` counts those that are kept, and results list the played ones too. The learner's
    rollout should be at least as long as an episode, and hold tens of them.

    Equation: maximise E[R | R ≤ the epsilon quantile of R], by dropping the other episodes of each rollout.

    Source: Rajeswaran et al. 2016, arXiv:1610.01283, as in the code of Packer et al. 2018, arXiv:1810.12282.

    Departures: it ranks the episodes that end in a rollout of fixed length, rather than 100 whole ones, and by
    raw rather than scaled returns. Steps of an episode that outlasts the rollout cannot be ranked yet, and are
    weighted by the share of episodes kept. That code's warm-up is 100 iterations, two thirds of its budget.

    Metrics: epopt/kept, the share of episodes; epopt/return, their mean return; epopt/unranked, the share of the
    weight that is on unfinished episodes, which a longer rollout lowers.
    """

    name = "epopt"
    needs = {"advantages"}
    epsilon: float = option(0.1, "The share of episodes to keep; ties are kept as well", gt=0, le=1)
    warmup: float = option(0.667, "The share of the budget in which every episode is kept", ge=0, le=1)

    def zero_strength(self) -> dict[str, Any]:
        return {"epsilon": 1}

    def episodes_played_per_kept(self) -> float:
        return self.warmup + (1 - self.warmup) / self.epsilon

    def rollout(self, agent: Agent, rollout: TensorDict) -> dict[str, Tensor]:
        done, returns = rollout["done"], rollout["episode_return"]
        kept = worst_episodes(returns, done, torch.where(self.progress < self.warmup, 1.0, self.epsilon))
        weight, is_unfinished = step_weights(kept, done), done.cumsum(1) - done.long() == done.sum(1, keepdim=True)
        self.log("kept", kept, where=done)
        self.log("return", returns, where=kept)
        self.log("unranked", (weight * is_unfinished).sum() / weight.sum())
        return {"weight": weight * rollout.get("weight", 1.0)}
