"""Collecting for on-policy learners, which need each action's probability and the value of what follows it."""

import math
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.layers import BOTH_PARTS, POLICY, VALUE
from zsgzoo.engine import Plan
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Observation
from zsgzoo.learners.actor import Actor, Carry
from zsgzoo.learners.collect import Collector, take_columns


class ValuingCollector(Collector):
    """It stores observations as the methods showed them, since those are what the probabilities are of."""

    def __init__(self, actor: Actor, envs: Batch, root: nn.Module, plan: Plan, seed: int) -> None:
        super().__init__(actor, envs, root, plan, seed)
        agent, methods = actor.agent, actor.methods
        self.keeps_next_obs, self.stores_views = "next_observations" in methods.needs, True
        # A separate critic with no memory can value a whole rollout at once, afterwards.
        defers_values = agent.critic is not None and not agent.carry_sizes and not methods.using("policy")
        defers_values &= not any(method.couples_samples for method in methods)
        self.acting_parts = POLICY if defers_values else BOTH_PARTS

    def _before_dropping_frames(self, record: dict[str, Any]) -> None:
        record["final_value"] = torch.zeros_like(record["reward"])
        # Only a time limit ends a trial without terminating it.
        if self.setup.spec.final_observations and _is_any_beyond(record["trial_done"], record["terminated"]):
            record["final_value"] = self._value(record["next_obs"], record.get("next_carry", {}))

    def _complete(self, rollout: TensorDict) -> TensorDict:
        rollout["log_prob"] = self.actor.agent.distribution(rollout).log_prob(rollout["action"])
        if "value" not in rollout:
            rollout["value"] = self._stored_values(rollout["obs"])
        rollout["next_value"] = self._next_values(rollout)
        return rollout.exclude("final_value")

    def _value(self, obs: Observation, carry: Carry) -> Tensor:
        return self.actor.look(obs, carry, VALUE)[1]["value"]

    @torch.no_grad()
    def _stored_values(self, obs: Observation) -> Tensor:
        flat = obs.flatten(0, 1)
        parts = flat.split(self.plan.micro_batch or len(flat))
        values = [self.actor.agent(part, role="act", noise=True, parts=VALUE)["value"] for part in parts]
        return torch.cat(values).reshape(self.count, self.length)

    def _next_values(self, rollout: TensorDict) -> Tensor:
        """The value of what follows each step: 0 after a trial's end, unless a time limit caused it."""
        last = self._value(self.obs.get(), self.carry.get())
        following = torch.cat([rollout["value"][:, 1:], last[:, None]], 1)
        final = rollout.get("final_value", None)
        if final is None:
            most = math.ceil(self.length / self.envs.shortest_limit)
            index = rollout["truncated"].float().topk(most, dim=1).indices
            cut = take_columns(rollout.select("next_obs", "next_carry", strict=False), index).reshape(-1)
            values = self._value(cut["next_obs"], dict(cut.get("next_carry", {}).items()))
            # Not a scatter, on which Inductor's scheduler fails here.
            is_place = index[..., None] == torch.arange(self.length, device=index.device)
            final = (values.reshape(*index.shape, 1) * is_place).sum(1)
        return torch.where(rollout["trial_done"], final * rollout["truncated"], following)


def _is_any_beyond(marked: Tensor, other: Tensor) -> bool:
    """Nearly always the two are equal, which one call shows."""
    return not marked.equal(other) and bool((marked & ~other).any())
