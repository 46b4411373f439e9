"""Averaged DQN."""

from typing import Any

import torch
from pydantic import PositiveInt
from tensordict import TensorDict

from zsgzoo import ActionValues, Agent, Estimate, Method, Update, option


class AveragedDQN(Method):
    """Average the next action values over the last few target networks, which lowers the target's variance.

    Equation: y = r + γ·max over a′ of the mean over k of Qₖ(s′, a′). The mean comes before the maximum.

    Source: Anschel et al. 2017, arXiv:1611.01929. It is from memory and unverified.

    Departures: until there have been that many target networks, the first stands in for the rest. The port to
    SAC is ours: it averages the soft value over snapshots of the slowly moving target.

    Metrics: none of its own.
    """

    name = "averaged_dqn"
    needs = {"action_values"}
    claims = {"next value"}
    defaults_under = {"sac": {"every": 200}}
    networks: int = option(10, "Target networks that are averaged, the present one included", ge=1, le=100)
    every: PositiveInt | None = option(None, "Gradient steps between snapshots; by default the learner's target_every")

    def zero_strength(self) -> dict[str, Any]:
        return {"networks": 1}

    def build(self, agent: Agent) -> None:
        assert isinstance(agent, ActionValues)
        self.refer("_agent", agent)
        self.earlier = agent.target.average.repeat(self.networks - 1, 1)

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        assert isinstance(agent, ActionValues)
        parts = estimate(batch)
        total = parts["next_q"]
        for snapshot in self.earlier:
            with agent.target.holding(snapshot):
                total = total + estimate(batch)["next_q"]
        return parts.update({"next_q": total / self.networks, "next_value": total.amax(-1) / self.networks})

    def minibatch(self, batch: TensorDict, update: Update) -> TensorDict:
        if update.is_the_learners:  # its target is computed by now, and the network moves after this step
            agent: Any = self._agent
            is_due = (agent.gradient_steps + 1) % (self.every or self.setup.target_every) == 0
            self.earlier = torch.cat([agent.target.average[None], self.earlier])[:-1].where(is_due, self.earlier)
        return batch
