"""Policy adaptation during deployment."""

from collections.abc import Mapping

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Categorical, Discrete, Network, Observation, Terms, Weights, dense, option

from ..augmentation.weak import WeaklyAugmented
from ..own_step import OwnStep

BETAS = 0.9, 0.999
Fields = Mapping[str, Tensor]


def action_error(guess: Tensor, action: Tensor, sizes: tuple[int, ...] | None) -> Tensor:
    """For each sample, the squared error, or the cross-entropy if `action` is one-hot over choices of those sizes."""
    if sizes is None:
        return (guess - action).square().mean(-1)
    return -(torch.cat(Categorical(guess, sizes).log_probs, -1) * action).sum(-1)


def adam_step(state: Tensor, gradient: Tensor, count: Tensor, lr: float) -> Tensor:
    """`state` [episodes, 3, weights], which is the change so far and Adam's two moments, after step number `count`."""
    change, mean, square = state.unbind(1)
    mean, square = mean.lerp(gradient, 1 - BETAS[0]), square.lerp(gradient.square(), 1 - BETAS[1])
    step = mean / (1 - BETAS[0] ** count) / ((square / (1 - BETAS[1] ** count)).sqrt() + 1e-8)
    return torch.stack([change - lr * step, mean, square], 1)


class PAD(OwnStep, WeaklyAugmented):
    """Keep training the encoder at test time, to tell from two observations the action between them.

    Each evaluated episode starts from the trained weights, adapts a copy of its own after every step, and forgets
    it at its end. No reward is used. `zsgzoo eval DIR eval.adapt=false` scores the same weights without adapting.

    Equation: weight·‖m(e(f(o)), e(f(o′))) - a‖², or the cross-entropy for discrete actions, with f the encoder, or
    the latent if that has no layer. At test time f, e and m take one Adam step on shifted copies of the last step.

    Source: Hansen et al. 2021, arXiv:2007.04309, and its code.

    Departures: all of the encoder is shared and adapted, where the paper shares 8 of 11 convolutions. Views are
    shifts rather than crops of a larger frame, and m is narrower. The paper's main learner is SAC; the other
    ports are ours.

    Metrics: loss/pad.
    """

    name = "pad"
    needs = {"next_observations"}
    claims = {"tested weights"}
    stage = "early"  # it runs the encoder itself, so other methods must wrap it
    defaults_under = {learner: {"every": 2} for learner in ("sac", "dqn")}
    lr = 1e-3
    weight: float = option(1.0, "Weight of the term in training", ge=0)
    size: int = option(50, "Width of the projection e", ge=1)
    width: int = option(128, "Hidden width of m; the paper's is 1024", ge=1)
    test_lr: float = option(1e-3, "The learning rate at test time", ge=0)
    copies: int = option(32, "Shifted copies of the last step in each of those steps", ge=1, le=1024)

    def build(self, agent: Agent) -> None:
        super().build(agent)
        (self._level, size, layers), action = agent.policy.encoded, agent.spec.action
        self.projection = nn.Sequential(dense(size, self.size), nn.LayerNorm(self.size), nn.Tanh())
        hidden = dense(2 * self.size, self.width), nn.ReLU(), dense(self.width, self.width), nn.ReLU()
        self.inverse = nn.Sequential(*hidden, dense(self.width, action.width, gain=1.0))
        self._sizes = action.sizes if isinstance(action, Discrete) else None
        self._adapted = Weights(layers, self.projection, self.inverse)

    def errors(self, agent: Agent, obs: Observation, next_obs: Observation, action: Tensor) -> Tensor:
        both = [self.projection(agent.embed(each)[self._level]) for each in (obs, next_obs)]
        return action_error(self.inverse(torch.cat(both, -1)), action, self._sizes)

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        views = (self.weakly(obs, self.rng) for obs in (batch.get("played_obs", batch["obs"]), batch["next_obs"]))
        errors = self.errors(agent, next(views), next(views), agent.spec.action.encode(batch["action"]))
        return {self.name: self.weight * errors * batch["has_next"]}

    def adaptation(self) -> dict[str, int]:
        spec = self.setup.spec
        seen = sum(field.zeros().numel() for field in spec.fields.values() if not field.critic_only)
        return {"pad_adam": 3 * self._adapted.size, "pad_count": 1, "pad_obs": seen, "pad_step": spec.action.width + 1}

    def remember(self, step: Fields) -> dict[str, Tensor]:
        action = self.setup.spec.action.encode(step["action"])
        return {"pad_step": torch.cat([action, step["done"].float()[:, None]], -1)}

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        if "pad_adam" not in (carry := agent.call.carry):
            return network(obs)
        fields = {key: agent.spec.split(obs)[key] for key in agent.policy.keys}
        goes_on = ~carry["first"][:, None] & (carry["pad_step"][:, -1:] == 0)
        state, count = carry["pad_adam"].unflatten(1, (3, -1)), carry["pad_count"] + 1
        trained, before = self._adapted.read(), self._unflattened(carry["pad_obs"], fields)

        def error(weights: Tensor, before: Fields, after: Fields, action: Tensor, step: Tensor) -> Tensor:
            views = self._shifted_copies(agent, before, 2 * step), self._shifted_copies(agent, after, 2 * step + 1)
            with self._adapted.replaced_by(weights):
                return self.errors(agent, *views, action).mean()

        def run(weights: Tensor, fields: Fields, carry: Fields) -> dict[str, Tensor]:
            with self._adapted.replaced_by(weights), agent.using(carry={key: x[None] for key, x in carry.items()}):
                out = network(_observation(agent, {key: x[None] for key, x in fields.items()}, 1))
            return {key: x[0] for key, x in out.items(True, True)}

        last_step = before, fields, carry["pad_step"][:, :-1], count[:, 0].long()
        gradient = torch.vmap(torch.func.grad(error))(trained + state[:, 0], *last_step)
        state = adam_step(state, gradient, count, self.test_lr) * goes_on[..., None]
        out = TensorDict(torch.vmap(run)(trained + state[:, 0], fields, dict(carry)), count.shape[:1])
        seen = torch.cat([x.reshape(x.shape[0], -1).float() for x in fields.values()], 1)
        return out.update({"pad_adam": state.flatten(1), "pad_count": count * goes_on, "pad_obs": seen})

    def _unflattened(self, flat: Tensor, like: Fields) -> dict[str, Tensor]:
        parts = flat.split([x.shape[1:].numel() for x in like.values()], 1)
        return {key: part.reshape(x.shape).to(x.dtype) for (key, x), part in zip(like.items(), parts, strict=True)}

    def _shifted_copies(self, agent: Agent, fields: Fields, period: Tensor) -> Observation:
        copies = _observation(agent, {key: x.expand(self.copies, *x.shape) for key, x in fields.items()}, self.copies)
        with self.rng.held(period):
            return self.weakly(copies, self.rng)


def _observation(agent: Agent, fields: Fields, count: int) -> Observation:
    return TensorDict(fields, [count]) if isinstance(agent.spec.observation, dict) else fields["obs"]
