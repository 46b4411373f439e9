"""Deep Q-learning."""

from typing import Any

import torch
from pydantic import PositiveInt
from tensordict import TensorDict
from torch import Tensor
from torch.nn.functional import huber_loss

from zsgzoo.agent import Agent, Net
from zsgzoo.agent.action_values import QAgent
from zsgzoo.agent.distributions import Distribution
from zsgzoo.composition import Composition
from zsgzoo.envs.spaces import Continuous, Observation
from zsgzoo.errors import UsageError
from zsgzoo.learners.off_policy import OffPolicy
from zsgzoo.method import Terms
from zsgzoo.metrics import log
from zsgzoo.options import option


class DQN(OffPolicy):
    """Deep Q-learning for one discrete choice, optionally double, duelling and n-step.

    It explores ε-greedily, unless a method claims the exploration. The trained policy is always greedy.

    Equation: Huber(Q(s, a) - y), with y = r + γ·Q⁻(s′, a′), and a′ the best action by Q⁻, or by Q if double.

    Source: Mnih et al. 2015, Nature 518; double, van Hasselt et al. 2016, arXiv:1509.06461; duelling, Wang et al.
    2016, arXiv:1511.06581. All three are from memory and unverified.

    Departures: the optimiser is Adam. A time limit is bootstrapped wherever the environment gives the final
    observation. Duelling streams part after the latent, and have layers of their own only with `hidden`.

    Metrics: value/q.
    """

    name = "dqn"
    terms = {"value"}
    lr, batch, replay_ratio, max_grad_norm = 5e-4, 64, 0.25, 10.0
    target_every, target_rate = 250, 1.0
    double: bool = option(False, "Choose the next action by the online network")  # type: ignore[assignment]
    duelling: bool = option(False, "Learn a state's value apart from its actions' advantages")
    hidden: list[PositiveInt] = option([], "Widths of the heads' layers, which follow the latent")
    epsilon: float = option(0.05, "The chance of a random action, to which it falls from 1", ge=0, le=1)
    epsilon_share: float = option(0.1, "The share of the budget that this takes", gt=0, le=1)

    def new_agent(self, net: Net, methods: Composition) -> Agent:
        spec = self.setup.spec
        if isinstance(spec.action, Continuous):
            raise UsageError("dqn needs discrete actions, but this environment's are continuous: use learner=sac.")
        if spec.action.shape:
            raise UsageError("dqn makes one choice in a step, but this environment has several: use learner=ppo.")
        if self.double and (rival := next((m.name for m in methods if "next value" in m.claims), None)):
            raise UsageError(f"dqn.double and {rival} cannot be combined, as each decides the next value: use one.")
        shape = spec, net, self.seed, methods.fill, methods.needs | {"one_tower"}, self.hidden, methods.members
        return QAgent(*shape, duelling=self.duelling)

    def explore(self, policy: Distribution, uniform: Tensor) -> Tensor:
        left = (1 - self.methods.progress.fraction / self.epsilon_share).clamp(min=0)
        usual = 0.0 if "exploration" in self.methods.claims else self.epsilon + (1 - self.epsilon) * left
        chance, actions = torch.where(self.is_warming_up, 1.0, usual), self.setup.spec.action.width
        # Below the chance, the same number is uniform again, and picks the action.
        at_random = (uniform[:, 0] / chance * actions).clamp(max=actions - 1).long()
        return torch.where(uniform[:, 0] < chance, at_random, policy.mode())

    def bootstrap(self, obs: Observation) -> dict[str, Any]:
        with self.agent.target.in_use():
            out = self.agent(obs)
        action = (self.agent(obs) if self.double else out)["members", "q"].argmax(-1)
        value = self.agent.q(out, action)[..., 0]
        return {"next": out, "next_action": action, "next_q": out["members", "q"], "next_value": value}

    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        q = self.agent.q(out, self.agent.for_each_member(batch["action"]))[..., 0]
        log("value/q", q)
        return {"value": self.over_members(huber_loss(q, batch["return"], reduction="none"), batch, "error_weight")}
