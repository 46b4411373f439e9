"""Deep bisimulation for control."""

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Chain, Slot, Terms, UsageError, dense, option

from ..own_step import OwnStep
from .bisimulation import Ball, Dynamics, Form, Prediction, bisimulation_error, normed_mlp, prediction_error


class DBC(OwnStep):
    """Make the distance between two latents that between their rewards and their predicted futures.

    A model learns the next latent, and the reward from that. With constant or very sparse rewards the best
    latent is a constant one: watch dbc/spread. `norm_bound`, `intrinsic` and `inverse` guard against that and
    against latents that grow without limit; their paper sets them to true, 1 and 10.

    Equation: weight·(bisimulation·(d(zᵢ, zⱼ) - sg[d(rᵢ, rⱼ) + γ·d(Pᵢ, Pⱼ)])² + L_dynamics + L_reward), with j
    from a permutation. The code's d is a Huber distance for each coordinate; the paper's, from memory and
    unverified, is the L1 norm, with the 2-Wasserstein distance for P.

    Source: Zhang et al. 2021, arXiv:2006.10742, and its code; Kemertas and Aumentado-Armstrong 2021,
    arXiv:2110.14096, and its code, for the three guards.

    Departures: the paper's learner is SAC, and the other ports are ours. z is the policy's latent, which is the
    critic's too only with net.shared=true. The models are narrower and have no weight decay, and rewards are
    unscaled. A termination leads to one
    absorbing state, and a missing final observation is masked. A probabilistic model's distance is always
    the original code's.

    Metrics: dbc/norm, dbc/spread, loss/dbc/bisimulation, /dynamics, /reward and /inverse.
    """

    name = "dbc"
    needs = {"next_observations"}
    defaults_under = {learner: {"lr": 1e-3} for learner in ("sac", "dqn")}
    weight: float = option(1.0, "Weight of all its terms", ge=0)
    bisimulation: float = option(0.5, "Weight of the distance term among them", ge=0)
    form: Form = option("code", "Distances: the code's, the paper's, or one norm throughout")
    discount: float | None = option(None, "Weight of the futures' distance; by default the learner's", ge=0, le=1)
    reward_scale: PositiveFloat = option(1.0, "Multiplies the rewards that it sees")
    probabilistic: bool = option(False, "Predict a Gaussian rather than a point")
    width: int = option(128, "Hidden width of the models; the paper's is 512", ge=1)
    norm_bound: bool = option(False, "Keep latents within a radius of 1 / (2(1 - discount))")
    intrinsic: float = option(0.0, "Weight of a reward for the model's error", ge=0)
    intrinsic_max: float = option(0.1, "The largest error that is rewarded", ge=0)
    inverse: float = option(0.0, "Weight of predicting the action from two latents", ge=0)

    @property
    def gamma(self) -> float:
        return self.setup.gamma if self.discount is None else self.discount

    def bound(self) -> nn.Module:
        if self.norm_bound and self.gamma == 1:
            raise UsageError(f"{self.name}.norm_bound needs a discount below 1: set {self.name}.discount.")
        return Ball(0.5 / (1 - self.gamma)) if self.norm_bound else nn.Identity()

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        is_bounded = self.norm_bound and (slot.name, slot.tower) == ("latent", "policy")
        return Chain(module, self.bound()) if is_bounded else module

    def build(self, agent: Agent) -> None:
        latent, action = agent.policy.latent_size, agent.spec.action.width
        self.dynamics = Dynamics(latent, action, self.width, self.probabilistic, self.bound())
        self.reward_model = normed_mlp(latent, self.width, 1)
        if self.inverse:
            hidden = dense(2 * latent, 256), nn.ELU(), dense(256, 128), nn.ELU()
            self.inverse_model = nn.Sequential(*hidden, dense(128, action, gain=0.1))

    def reward(self, agent: Agent, rollout: TensorDict) -> Tensor:
        return rollout["reward"] + self.bonus(agent, rollout) if self.intrinsic else rollout["reward"]

    def rollout(self, agent: Agent, rollout: TensorDict) -> dict[str, Tensor]:
        """Its metric counts its own bonus, and no other method's."""
        return {"dbc_reward": rollout["raw_reward"] + self.bonus(agent, rollout)} if self.intrinsic else {}

    def bonus(self, agent: Agent, rollout: TensorDict) -> Tensor:
        steps = rollout.select("obs", "next_obs", "action").reshape(-1)
        mean = self.dynamics(agent.embed(steps["obs"])["latent"], agent.spec.action.encode(steps["action"])).mean
        error = prediction_error(Prediction(mean), agent.embed(steps["next_obs"])["latent"]).view(rollout.shape)
        return self.intrinsic * error.clamp(max=self.intrinsic_max) * rollout["has_next"]

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        latent, action = agent.embed_played(batch, out)["latent"], agent.spec.action.encode(batch["action"])
        with torch.set_grad_enabled(self.inverse > 0):
            next_latent = agent.embed(batch["next_obs"])["latent"]
        reward = self.reward_scale * batch.get("dbc_reward", batch["raw_reward"])
        mean, std = prediction = self.dynamics(latent, action)
        goes_on = ~batch["terminated"][:, None]
        following = Prediction(mean * goes_on, None if std is None else std * goes_on)
        partners = self.rng.permutation(1, len(batch))[0]
        error = bisimulation_error(latent, reward, following, partners, self.gamma, self.form)
        imagined = mean if std is None else mean + std * self.rng.normal(*mean.shape)
        terms = {
            "bisimulation": self.bisimulation * error.mean(),
            "dynamics": prediction_error(prediction, next_latent) * batch["has_next"],
            "reward": (self.reward_model(imagined)[:, 0] - reward).square(),
        }
        if self.inverse:
            guess = self.inverse_model(torch.cat([latent, next_latent], -1))
            terms["inverse"] = self.inverse * (guess - action).abs().mean(-1) * batch["has_next"]
        self.log("norm", latent.detach().norm(dim=-1))
        self.log("spread", (latent - latent[partners]).detach().norm(dim=-1))
        return {name: self.weight * term for name, term in terms.items()}
