"""Deep reinforcement learning with a multi-view information bottleneck."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import softplus

from zsgzoo import ENCODER, Agent, Call, Chain, Gaussian, Layer, Rng, Slot, Target, Terms, dense, option

from ..adaptation.recurrent import gru_step
from ..augmentation.weak import WeaklyAugmented
from ..own_step import OwnStep
from ..slow_copy import SlowCopy
from .curl import info_nce


def gaussian(parameters: Tensor) -> Gaussian:
    mean, spread = parameters.chunk(2, -1)
    return Gaussian(mean, softplus(spread) + 0.1)


def bottleneck_error(posterior: Tensor, other_view: Tensor, prior: Tensor) -> Tensor:
    """The symmetrised KL of two views' posteriors + 0.8·KL(sg posterior ‖ prior) + 0.2·KL(posterior ‖ sg prior)."""
    own, other = gaussian(posterior), gaussian(other_view)
    balanced = 0.8 * gaussian(posterior.detach()).kl(gaussian(prior)) + 0.2 * own.kl(gaussian(prior.detach()))
    return 0.5 * (own.kl(other) + other.kl(own)) + balanced


class StateSpace(Layer):
    """A recurrent state-space model. Its state is a deterministic part followed by a stochastic one."""

    def __init__(self, rng: Rng, inputs: int, actions: int, deterministic: int, stochastic: int) -> None:
        super().__init__()
        self.rng, self.actions, self.sizes = rng, actions, (deterministic, stochastic)

        def mlp(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(dense(inputs, deterministic), nn.ELU(), dense(deterministic, outputs, gain=1.0))

        self.from_input, self.from_state = (
            mlp(stochastic + actions, 3 * deterministic),
            dense(deterministic, 3 * deterministic, 1.0),
        )
        self.prior, self.posterior = mlp(deterministic, 2 * stochastic), mlp(deterministic + inputs, 2 * stochastic)

    def carry(self) -> dict[str, int]:
        return {"state_space": sum(self.sizes), "last_action": self.actions}

    def forward(self, latent: Tensor, call: Call) -> Tensor:
        def by_step(x: Tensor) -> tuple[Tensor, ...]:
            return x.unflatten(0, (-1, call.sequence)).unbind(1)

        state, states, posteriors = by_step(call.carry["state_space"])[0], [], []
        goes_on = (~call.carry["first"]).to(latent.dtype)[:, None]
        for seen, action, kept in zip(*map(by_step, (latent, call.carry["last_action"], goes_on)), strict=True):
            memory, drawn = (state * kept).split(self.sizes, -1)
            memory = gru_step(self.from_input(torch.cat([drawn, action], -1)), self.from_state(memory), memory)
            posteriors.append(self.posterior(torch.cat([memory, seen], -1)))
            belief = gaussian(posteriors[-1])
            noise = belief.scale * self.rng.normal(*drawn.shape) if "sample_state" in call.given else 0
            states.append(state := torch.cat([memory, belief.loc + noise], -1))
        state, posterior = (torch.stack(steps, 1).flatten(0, 1) for steps in (states, posteriors))
        call.outputs.update(state_space=state, posterior=posterior)
        if "sample_state" in call.given:
            call.outputs["prior"] = self.prior(state[:, : self.sizes[0]])
        return state


class DRIBO(OwnStep, SlowCopy, WeaklyAugmented):
    """Keep in a recurrent state only what two augmented views of a sequence share.

    Actor and critic read one state-space model. Under SAC the critic and this loss train it, and the actor does not.

    Equation: weight·(InfoNCE of the two views' states + β·(the symmetrised KL of their posteriors + the balanced KL
    from the prior)). The second view passes through a moving average. β rises exponentially from `start` to `end`.

    Source: Fan and Li 2022, arXiv:2102.13268, and its SAC code. Its PPO form is from memory and unverified.

    Departures: only this loss samples the state, and the learner reads its mean. Sequences start from the state
    that was stored while acting. β's schedule is in shares of the budget. The ports to DQN and A2C are ours.

    Metrics: dribo/beta, loss/dribo/contrast, loss/dribo/bottleneck.
    """

    name = "dribo"
    needs = {"sequences", "one_tower"}
    claims = {"memory"}
    defaults_under = {learner: {"lr": 3e-4, "weight": 1} for learner in ("sac", "dqn")}
    weight: float = option(0.1, "Weight of its terms", ge=0)
    deterministic: int = option(200, "Width of the state's deterministic part", ge=1)
    stochastic: int = option(30, "Width of its stochastic part", ge=1)
    first_beta: float = option(1e-4, "β until `start`", gt=0)
    last_beta: float = option(1e-3, "β from `end` on", gt=0)
    start: float = option(0.05, "The share of the budget at which β starts to rise", ge=0, lt=1)
    end: float = option(0.25, "The share by which it has risen", gt=0, le=1)

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        if slot.name != "memory":
            return module
        sizes = slot.shape[0], self.setup.spec.action.width, self.deterministic, self.stochastic
        return Chain(module, StateSpace(self.rng.child("state"), *sizes))

    def build(self, agent: Agent) -> None:
        super().build(agent)
        self.bilinear = nn.Parameter(torch.eye(self.deterministic + self.stochastic))
        self.target = Target(agent.policy)

    def remember(self, step: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"last_action": self.setup.spec.action.encode(step["action"])}

    def beta(self) -> Tensor:
        share = ((self.progress - self.start) / max(self.end - self.start, 1e-9)).clamp(0, 1)
        return self.first_beta * (self.last_beta / self.first_beta) ** share

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        def encode_a_view() -> TensorDict:
            view = self.weakly(batch.get("played_obs", batch["obs"]), self.rng, agent.call.sequence)
            return agent(view, parts=ENCODER, noise=False, given={"sample_state": self.iteration})

        own = encode_a_view()
        with self.target.in_use():
            other = encode_a_view()
        self.log("beta", self.beta())
        return {
            "contrast": self.weight * info_nce(own["state_space"], other["state_space"], self.bilinear).mean(),
            "bottleneck": self.weight
            * self.beta()
            * bottleneck_error(own["posterior"], other["posterior"], own["prior"]),
        }
