"""Soft actor-critic."""

import math
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import POLICY, VALUE, Agent, Net
from zsgzoo.agent.action_values import SoftAgent
from zsgzoo.agent.distributions import Distribution
from zsgzoo.composition import Composition
from zsgzoo.envs.spaces import Discrete, Observation
from zsgzoo.errors import UsageError
from zsgzoo.learners.off_policy import OffPolicy
from zsgzoo.method import Terms
from zsgzoo.metrics import log
from zsgzoo.options import option


class SAC(OffPolicy):
    """Soft actor-critic with twin critics and a learnt temperature, for continuous actions.

    Equation: Σ (Qₖ(s, a) - y)² + α·log π(ã|s) - min Qₖ(s, ã) + α·sg(-log π(ã|s) - H), with ã drawn from π and
    y = r + γ·(min Q⁻ₖ(s′, a′) - α·log π(a′|s′)). The actor's term never trains what it shares with the critic.

    Source: Haarnoja et al. 2018, arXiv:1812.05905; for pixels, Yarats et al. 2019, arXiv:1910.01741.

    Departures: critic, actor and temperature step together, from one pass of the encoder. The pixel code bases
    step the actor after the critic, on every second update. The temperature's Adam has the usual β₁ of 0.9.

    Metrics: policy/entropy, policy/temperature, value/q.
    """

    name = "sac"
    offers = OffPolicy.offers | {"separate_critic"}
    terms = {"value", "policy", "temperature"}
    defaults = OffPolicy.defaults | {"net.hidden": []}
    lr: float = option(3e-4, "The learning rate", gt=0)
    hidden: list[PositiveInt] = option([256, 256], "Widths of the actor's and each critic's layers", min_length=1)
    temperature: float = option(0.1, "The first weight of the entropy bonus, α", gt=0)
    temperature_lr: float | None = option(None, "Its learning rate, if not the others'; 0 keeps it fixed", ge=0)
    entropy: float | None = option(None, "The entropy H that it aims at; by default minus the number of actions")
    encoder_rate: PositiveFloat | None = option(None, "target_rate for the critic's tower, if not the same", le=1)

    agent: SoftAgent

    def new_agent(self, net: Net, methods: Composition) -> Agent:
        action = self.setup.spec.action
        if isinstance(action, Discrete):
            raise UsageError("sac needs continuous actions, but this environment's are discrete: use learner=dqn.")
        if not all(map(math.isfinite, (*action.low, *action.high))):
            raise UsageError("sac needs actions with finite bounds: give the action space some, or use learner=ppo.")
        gain = 1.0 if self.temperature_lr is None else self.temperature_lr / self.lr
        shape = self.setup.spec, net, self.seed, methods.fill, methods.needs, self.hidden, methods.members
        return SoftAgent(*shape, temperature=self.temperature, temperature_gain=gain)

    def target_rates(self) -> tuple[float, ...]:
        return (self.encoder_rate, self.target_rate) if self.encoder_rate else (self.target_rate,)

    def explore(self, policy: Distribution, uniform: Tensor) -> Tensor:
        return torch.where(self.is_warming_up, 2 * uniform - 1, policy.sample(uniform))

    def _sample(self, policies: TensorDict) -> tuple[Tensor, Tensor]:
        return self.agent.distribution(policies).draw(self.rng.normal(*policies["loc"].shape))

    def bootstrap(self, obs: Observation) -> dict[str, Any]:
        action, log_prob = self._sample(self.agent(obs, parts=POLICY)["members"])
        with self.agent.target.in_use():
            out = self.agent(obs, parts=VALUE)
            value = self.agent.q(out, action).amin(-1) - self.agent.temperature * log_prob
        return {"next": out, "next_action": action, "next_q": value[..., None], "next_value": value}

    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        terms = {}
        if "value" in agent.call.parts:
            errors = (out["members", "q"] - batch["return"][..., None]).square().sum(-1)
            terms["value"] = self.over_members(errors, batch, "error_weight")
            log("value/q", out["q"])
        if "policy" in agent.call.parts:
            (action, log_prob), temperature = self._sample(self.agent.actor_alone(out)), self.agent.temperature
            wanted = -action.shape[-1] if self.entropy is None else self.entropy
            q = self.agent.fixed_q(out, action).amin(-1)
            terms["policy"] = self.over_members(temperature.detach() * log_prob - q, batch)
            terms["temperature"] = self.over_members(temperature * (-log_prob.detach() - wanted), batch)
            log("policy/entropy", -log_prob)
            log("policy/temperature", temperature)
        return terms
