"""Prioritised level replay."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor
from torch.nn.functional import pad

from zsgzoo import Agent, Categorical, Method, Store, discounted_sum, option, pick

from .priorities import Transform, replay_distribution, staleness_after
from .scores import POLICY_SCORES, Score, policy_scores, smooth_in_order, value_scores


class PLR(Method):
    """Replay the training levels on which there is most left to learn.

    Each episode gives its level a score. Levels are drawn by the rank of their scores, mixed with how long
    ago they were last played. Returns logged in training are biased towards hard levels; evaluation is not.

    Equation: P = (1 - staleness)·P_S + staleness·P_C, with P_S ∝ rank(S)^(-1/temperature) and P_C ∝ the
    number of episodes begun since the level's last.

    Source: Jiang et al. 2021, arXiv:2010.03934, and its code; Jiang et al. 2021, arXiv:2110.02439, for the
    scores positive_value_loss and max_mc.

    Departures: a rollout's levels are drawn beforehand, so staleness changes between rollouts and not within
    one. An unfinished episode's score leaves out the bootstrap row that the code includes, and
    one_step_td_error is the textbook error, where the code's has a reversed sign and no discount. A training
    set that is too large to list is represented by a fixed sample of `levels` contexts. Scores come from
    the policy as it acted, with any other method's noise.

    Metrics: plr/seen, plr/score, plr/effective_levels.
    """

    name = "plr"
    needs = {"context_choice", "advantages"}
    claims = {"sampler"}
    stage = "early"  # scores come from the rollout as it was played
    score: Score = option("value_l1", "What a step contributes to its level's score")
    transform: Transform = option("rank", "From scores to weights")
    temperature: float = option(0.1, "Lower favours the highest scores more", gt=0)
    staleness: float = option(0.1, "The share of draws that go by staleness", ge=0, le=1)
    alpha: float = option(1.0, "The weight of a level's newest score against its old one", gt=0, le=1)
    min_seen: float = option(1.0, "The share of levels to see before replaying any", ge=0, le=1)
    replay: Annotated[float, Field(ge=0, le=1)] | Literal["proportionate"] = option(
        "proportionate", "The chance of a replay from then on; proportionate is the share seen"
    )
    partial: Literal["commit", "carry"] = option(
        "commit", "Score an unfinished episode at once, as the code does, or when it ends, as the paper does"
    )
    levels: int = option(4000, "The most levels to keep scores for", ge=2, le=1_000_000)

    def requirements(self) -> set[str]:
        return self.needs | ({"discrete_actions"} if self.score in POLICY_SCORES else set())

    def build(self, agent: Agent) -> None:
        train = self.setup.train
        if train.size is not None and train.size <= self.levels:
            pool = train.at(torch.arange(train.size))
        else:
            pool = train.sample(self.levels, self.rng)
        self.pool = Store(pool.set("id", torch.arange(len(pool))))
        self.scores = torch.zeros(len(pool))
        self.best_return = torch.full((len(pool),), -torch.inf)
        self.seen = torch.zeros(len(pool), dtype=torch.bool)
        self.ages = torch.zeros(len(pool), dtype=torch.int64)
        self.unfinished = torch.zeros(2, self.setup.envs)  # each episode's summed score and its steps

    def distribution(self) -> Tensor:
        """The chance of each level being drawn next."""
        share_seen, unseen = self.seen.double().mean(), (~self.seen).double()
        chance = share_seen if self.replay == "proportionate" else self.replay
        replays = torch.where(self.seen.all(), 1.0, chance * (self.seen.any() & (share_seen >= self.min_seen)))
        old = replay_distribution(self.scores, self.seen, self.ages, self.transform, self.temperature, self.staleness)
        return replays * old + (1 - replays) * unseen / unseen.sum().clamp(min=1)

    def choose(self, count: int) -> TensorDict:
        chances = self.distribution()
        self.log("effective_levels", 1 / chances.square().sum())
        return self.pool.get()[pick(chances, self.rng.uniform(count))]

    def rollout(self, agent: Agent, rollout: TensorDict) -> None:
        levels, done = rollout["context"]["id"], rollout["done"]
        if self.score in POLICY_SCORES:
            policy = agent.distribution(rollout)
            assert isinstance(policy, Categorical)
            step_scores = policy_scores(self.score, policy)
        else:
            step_scores = value_scores(self.score, rollout, self.setup.gamma, self._best_returns(rollout))
        self.record(levels, step_scores, done)
        self.ages = staleness_after(self.ages, levels.T.flatten(), (rollout["episode_step"] == 0).T.flatten())
        self.log("seen", self.seen)
        self.log("score", self.scores, where=self.seen)

    def record(self, levels: Tensor, step_scores: Tensor, done: Tensor) -> None:
        """Give each episode's mean score to its level. The arguments are [envs, time]."""
        gains = torch.cat([self.unfinished[..., None], torch.stack([step_scores, torch.ones_like(step_scores)])], -1)
        totals = discounted_sum(gains, pad(~done[:, :-1], (2, 0), value=True))[..., 1:]
        means, commits = totals[0] / totals[1], self.partial == "commit"
        self.unfinished = totals[..., -1] * (~done[:, -1] & (not commits))
        # Unfinished episodes count after all the finished ones.
        columns = (levels, levels[:, -1]), (means, means[:, -1]), (done, ~done[:, -1] & commits)
        levels, means, counts = (torch.cat([finished.flatten(), last]) for finished, last in columns)
        self.scores = smooth_in_order(self.scores, levels, means, counts, self.alpha)
        self.seen = self.seen | (torch.zeros_like(self.ages).index_add(0, levels, counts.long()) > 0)

    def _best_returns(self, rollout: TensorDict) -> Tensor:
        """For each step, the best return of its level, in the units of the values; its own value if none is known."""
        if self.score != "max_mc":
            return rollout["value"]
        levels = rollout["context"]["id"]
        returns = rollout["episode_return"].masked_fill(~rollout["done"], -torch.inf)
        self.best_return = self.best_return.scatter_reduce(0, levels.flatten(), returns.flatten(), "amax")
        best = self.best_return[levels]
        return torch.where(best.isfinite(), best * rollout["reward_scale"], rollout["value"])
