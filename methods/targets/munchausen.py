"""Munchausen reinforcement learning."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import POLICY, ActionValues, Agent, Categorical, Estimate, Method, option


def soft_value(q: Tensor, temperature: float) -> Tensor:
    """Σ π·(Q - T·log π) with π = softmax(Q / T), which is T·log Σ exp(Q / T)."""
    return temperature * (q / temperature).logsumexp(-1)


class Munchausen(Method):
    """Add the policy's own log-probability of an action to its reward, which keeps each policy near the last.

    Equation: y = r + scale·max(T·log π(a|s), floor) + γ·Σ π(a′|s′)·(Q⁻(s′, a′) - T·log π(a′|s′)), with
    π = softmax(Q⁻ / T). The bonus stays at an episode's end.

    Source: Vieillard et al. 2020, arXiv:2007.14430, and its code.

    Departures: with n-step targets only the first step gets the bonus. The port to SAC is ours: π is the actor,
    T its temperature, and the bonus is at most 0.

    Metrics: munchausen/bonus.
    """

    name = "munchausen"
    needs = {"action_values"}
    claims = {"next value"}
    scale: float = option(0.9, "Weight of the bonus, α", ge=0, le=1)
    temperature: float = option(0.03, "T, under DQN", gt=0)
    floor: float = option(-1.0, "The least T·log π that counts", le=0)

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        assert isinstance(agent, ActionValues)
        parts, action = estimate(batch), agent.for_each_member(batch["action"])
        if "logits" in agent.policy_keys:
            with agent.target.in_use():
                policy = Categorical(agent(batch["obs"])["members", "q"] / self.temperature)
            bonus = self.temperature * policy.log_prob(action)
            parts["next_value"] = soft_value(parts["next_q"], self.temperature)
        else:
            actors = agent.distribution(agent(batch["obs"], parts=POLICY)["members"])
            bonus = torch.mul(agent.temperature, actors.log_prob(action))  # type: ignore[arg-type]
        bonus = self.scale * bonus.clamp(self.floor, 0)
        self.log("bonus", bonus)
        return parts.set("reward", parts["reward"] + bonus)
