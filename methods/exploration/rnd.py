"""Random network distillation."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Method, Observation, RewardScaler, Terms, advantages, dense, option


def novelty(predicted: Tensor, fixed: Tensor) -> Tensor:
    """½‖predicted - fixed‖², for each sample."""
    return 0.5 * (predicted - fixed).square().sum(-1)


class RND(Method):
    """Reward the agent where a network still fails to predict what a fixed random one makes of an observation.

    On-policy, the bonus has a value and advantages of its own, which run on across episodes' ends. With replay it
    is added to the reward when a step is played.

    Equation: bonus = ½‖g(s′) - f(s′)‖², over the running deviation of its discounted sum; Â + weight·Â_bonus, or
    r + weight·bonus. g learns from a random share of the samples.

    Source: Burda et al. 2019, arXiv:1810.12894, as in CleanRL. The scaling is from memory and unverified.

    Departures: both networks have the shape of the policy's tower and read its inputs, where the code whitens each
    pixel. The bonus's value reads f(s), so that it never trains the agent. The ports to SAC and DQN are ours.
    Without replay it sees the frames that rad has augmented.

    Metrics: rnd/bonus, loss/rnd/prediction, loss/rnd/value.
    """

    name = "rnd"
    needs = {"next_observations", "returns"}
    defaults_under = {learner: {"weight": 0.1} for learner in ("sac", "dqn")}
    weight: float = option(0.5, "Weight of the bonus beside the task's reward", ge=0)
    size: int = option(128, "Width of the networks' outputs", ge=1)
    share: float = option(0.25, "The share of each minibatch that g learns from", gt=0, le=1)
    gamma: float = option(0.99, "The bonus's discount", ge=0, lt=1)
    gae_lambda: float = option(0.95, "Weight of longer returns in its advantages", ge=0, le=1)

    def build(self, agent: Agent) -> None:
        self.fixed, self.predictor = agent.new_tower().requires_grad_(False), agent.new_tower()
        width = self.fixed.latent_size
        self.fixed_head = dense(width, self.size).requires_grad_(False)
        self.predictor_head = nn.Sequential(dense(width, self.size), nn.ReLU(), dense(self.size, self.size))
        self.scaler = RewardScaler(self.setup.envs, self.gamma)
        if not self.setup.replays:
            self.value_head = nn.Sequential(dense(self.size, self.size), nn.ReLU(), dense(self.size, 1, gain=0.01))

    def random_features(self, agent: Agent, obs: Observation) -> Tensor:
        return self.fixed_head(agent.through(self.fixed, obs))

    def errors(self, agent: Agent, obs: Observation) -> Tensor:
        return novelty(self.predictor_head(agent.through(self.predictor, obs)), self.random_features(agent, obs))

    def bonus(self, agent: Agent, rollout: TensorDict) -> Tensor:
        errors = self.errors(agent, rollout["next_obs"].flatten(0, 1)).view(rollout.shape) * rollout["has_next"]
        bonus, _ = self.scaler(errors, torch.zeros_like(rollout["done"]))
        self.log("bonus", bonus)
        return bonus

    def reward(self, agent: Agent, rollout: TensorDict) -> Tensor:
        return rollout["reward"] + self.weight * self.bonus(agent, rollout) if self.setup.replays else rollout["reward"]

    def rollout(self, agent: Agent, rollout: TensorDict) -> dict[str, Tensor]:
        if self.setup.replays:
            return {}
        seen = torch.cat([rollout["obs"], rollout["next_obs"][:, -1:]], 1)
        features = self.random_features(agent, seen.flatten(0, 1)).unflatten(0, (len(rollout), -1))
        values, never = self.value_head(features)[..., 0], torch.zeros_like(rollout["done"])
        own = advantages(self.bonus(agent, rollout), values[:, :-1], values[:, 1:], never, self.gamma, self.gae_lambda)
        kept = {"rnd_features": features[:, :-1], "rnd_return": own + values[:, :-1]}
        return kept | {"advantage": rollout["advantage"] + self.weight * own}

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        steps = batch.select("next_obs", "has_next")[
            self.rng.permutation(1, len(batch))[0, : max(1, round(self.share * len(batch)))]
        ]
        terms = {"prediction": (self.errors(agent, steps["next_obs"]) * steps["has_next"]).mean() / self.size}
        if not self.setup.replays:
            terms["value"] = 0.5 * (self.value_head(batch["rnd_features"])[:, 0] - batch["rnd_return"]).square()
        return terms
