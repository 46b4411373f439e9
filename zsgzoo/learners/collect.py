"""Collecting rollouts [envs, time] from the training contexts."""

import math
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.layers import BOTH_PARTS
from zsgzoo.engine import Plan, Step, discounted_sum
from zsgzoo.engine.step import stack_records
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Observation
from zsgzoo.learners.actor import Actor, Carry
from zsgzoo.metrics import log
from zsgzoo.rng import Rng
from zsgzoo.state import Stateful, Store

VALUE = frozenset({"value"})
# Steps compiled as one call. More saves little call overhead and costs compile time.
UNROLL = 4


class Collector(Stateful):
    """Plays `length` steps in every environment, and values what follows each of them."""

    def __init__(self, actor: Actor, envs: Batch, root: nn.Module, plan: Plan, seed: int) -> None:
        super().__init__()
        self.actor, self.envs, self.plan = actor, envs, plan
        agent, methods = actor.agent, actor.methods
        self.setup, self.trial = methods.setup, methods.episodes_per_trial
        self.count, self.length = self.setup.envs, self.setup.rollout
        self.keeps_next_obs = "next_observations" in methods.needs
        # A separate critic with no memory can value a whole rollout at once, afterwards.
        defers_values = agent.critic is not None and not agent.carry_sizes and not methods.using("policy")
        defers_values &= not any(method.couples_samples for method in methods)
        self.acting_parts = BOTH_PARTS - VALUE if defers_values else BOTH_PARTS
        self.context_rng, self.env_rng, self.action_rng = (Rng(seed, s) for s in ("contexts", "envs", "actions"))
        self.obs, self.carry, self.context = Store(), Store(), Store()
        self.episode_in_trial = torch.zeros(self.count, dtype=torch.int64)
        self.so_far = torch.zeros(2, self.count)  # the return and length of the episodes under way
        self.prepare = Step("contexts", self._prepare, root, plan)
        self.play = Step("act", self._play, root, plan, UNROLL)
        self.decide = Step("act", self._decide, root, plan)
        self.finish = Step("rollout", self._finish, root, plan)

    def start(self) -> None:
        self.context.set(self._choose(self.count))
        self.restart()

    def restart(self) -> None:
        """Begin a trial on each environment's present context."""
        self.episode_in_trial, self.so_far = torch.zeros_like(self.episode_in_trial), torch.zeros_like(self.so_far)
        queue = self.context.get()[:, None].expand(self.count, self.length + 1).contiguous()
        obs = self.envs.reset(queue, self.env_rng.uniform(self.count, self.envs.noise_size))
        self.obs.set(obs.to(self.plan.device))
        self.carry.set(self.actor.start(self.count, self.plan.device))

    def collect(self) -> TensorDict:
        queue, noise = self.prepare()
        if self.envs.traceable:
            return self.finish(self.play.scan(noise, queue), queue)
        self.envs.refill(queue.cpu())
        return self.finish(self._play_on_host(noise), queue)

    def _choose(self, count: int) -> TensorDict:
        chosen = self.actor.methods.choose(count)
        return self.setup.train.sample(count, self.context_rng) if chosen is None else chosen

    def _prepare(self) -> tuple[TensorDict, Tensor]:
        """A queue of contexts that lasts even if every step ends an episode, and the rollout's noise."""
        drawn = self._choose(self.count * self.length).reshape(self.count, self.length)
        queue = torch.cat([self.context.get()[:, None], drawn], 1)
        if self.trial > 1:
            episodes = self.episode_in_trial[:, None] + torch.arange(self.length + 1, device=self.plan.device)
            queue = _gather(queue, episodes // self.trial)
        if self.envs.traceable:
            self.envs.refill(queue)
        shape = self.length, self.count
        action_noise = self.action_rng.uniform(*shape, self.actor.agent.noise_size)
        return queue, torch.cat([action_noise, self.env_rng.uniform(*shape, self.envs.noise_size)], -1)

    def _decide(self, obs: Observation, carry: Carry, noise: Tensor) -> tuple[dict[str, Any], Carry]:
        agent = self.actor.agent
        obs, out = self.actor.look(obs, carry, self.acting_parts)
        record = {key: out[key] for key in (*agent.policy_keys, *self.acting_parts & VALUE)}
        record |= {"obs": obs, "action": agent.distribution(out).sample(noise[:, : agent.noise_size])}
        return record, {key: out[key] for key in carry if key in out}

    def _play(self, noise: Tensor, queue: TensorDict | None = None) -> dict[str, Any]:
        """One step of every environment."""
        agent, carry = self.actor.agent, self.carry.get()
        record, memory = (self._decide if self.envs.traceable else self.decide)(self.obs.get(), carry, noise)
        step = self.envs.step(agent.spec.action.to_env(record["action"]), noise[:, agent.noise_size :])
        step = step.to(self.plan.device)
        self.obs.set(step.obs)
        trial_done = done = step.terminated | step.truncated
        if self.trial > 1:
            self.episode_in_trial = (self.episode_in_trial + done) % self.trial
            trial_done = done & (self.episode_in_trial == 0)
        record |= {"reward": step.reward, "success": step.success, "next_obs": step.next_obs}
        record |= {"terminated": step.terminated, "done": done, "trial_done": trial_done}
        if self.keeps_next_obs and self.actor.methods.using("view"):
            record["viewed_next_obs"] = self.actor.view(step.next_obs)
        if carry:
            record |= {"carry": carry, "next_carry": self.actor.advance(carry, memory, record)}
            self.carry.set(self.actor.restart(record["next_carry"], trial_done))
        return record

    def _play_on_host(self, noise: Tensor) -> dict[str, Any]:
        """Outside simulators are stepped from Python, and only the final frames that matter are kept."""
        records, frames = [], dict[str, Observation]()
        no_value = noise.new_zeros(self.count)
        for time, row in enumerate(noise):
            record = self._play(row)
            record["final_value"] = no_value
            # Only a time limit ends a trial without terminating it.
            if self.setup.spec.final_observations and _is_any_beyond(record["trial_done"], record["terminated"]):
                record["final_value"] = self._value(record["next_obs"], record.get("next_carry", {}))
            # Observations go straight to their place, as stacking would hold every frame twice.
            seen = {key: record.pop(key) for key in ("obs", "next_obs")}
            seen["next_obs"] = record.pop("viewed_next_obs", seen["next_obs"])
            if not self.keeps_next_obs:
                del seen["next_obs"]
            if self.plan.micro_batch:  # small tensors that outlive large activations would fragment the heap
                seen |= {key: record.pop(key) for key in [*record] if isinstance(record[key], Tensor)}
            for key, value in seen.items():
                if key not in frames:
                    frames[key] = value.new_zeros(self.count, self.length, *value.shape[1:])
                frames[key][:, time] = value
            records.append(record)
        # Stacking by environment makes the later change of axes free.
        by_env = TensorDict(stack_records(records, 1) | frames, [self.count, self.length])
        return dict(by_env.transpose(0, 1).items())

    def _value(self, obs: Observation, carry: Carry) -> Tensor:
        return self.actor.look(obs, carry, VALUE)[1]["value"]

    def _finish(self, records: dict[str, Any], queue: TensorDict) -> TensorDict:
        rollout = TensorDict(records, [self.length, self.count]).transpose(0, 1).contiguous()
        done = rollout["done"]
        rollout["truncated"], rollout["raw_reward"] = done & ~rollout["terminated"], rollout["reward"]
        rollout["log_prob"] = self.actor.agent.distribution(rollout).log_prob(rollout["action"])
        if "value" not in rollout:
            rollout["value"] = self._stored_values(rollout["obs"])
        rollout["next_value"] = self._next_values(rollout)
        ended = done.cumsum(1)
        rollout["context"] = _gather(queue, ended - done.long())
        self.context.set(_gather(queue, ended[:, -1:])[:, 0])
        self._track_episodes(rollout)
        if not self.keeps_next_obs:
            return rollout.exclude("next_obs", "next_carry", "final_value")
        rollout["next_obs"] = rollout.pop("viewed_next_obs", rollout["next_obs"])
        rollout["has_next"] = ~done | self.setup.spec.final_observations
        return rollout.exclude("final_value")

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
            cut = _gather(rollout.select("next_obs", "next_carry", strict=False), index).reshape(-1)
            values = self._value(cut["next_obs"], dict(cut.get("next_carry", {}).items()))
            # Not a scatter, on which Inductor's scheduler fails here.
            is_place = index[..., None] == torch.arange(self.length, device=index.device)
            final = (values.reshape(*index.shape, 1) * is_place).sum(1)
        return torch.where(rollout["trial_done"], final * rollout["truncated"], following)

    def _track_episodes(self, rollout: TensorDict) -> None:
        done = rollout["done"]
        gains = torch.stack([rollout["reward"], torch.ones_like(rollout["reward"])])
        gains = torch.cat([self.so_far[..., None], gains], -1)
        goes_on = nn.functional.pad(~done[:, :-1], (2, 0), value=True)
        totals = discounted_sum(gains, goes_on)[..., 1:]
        self.so_far = totals[..., -1] * ~done[:, -1]
        rollout["episode_return"], rollout["episode_step"] = totals[0], totals[1].long() - 1
        log("episode/return", totals[0], where=done)
        log("episode/length", totals[1], where=done)
        if self.setup.spec.has_success:
            log("episode/success", rollout["success"], where=done)


def _is_any_beyond(marked: Tensor, other: Tensor) -> bool:
    """Nearly always the two are equal, which one call shows."""
    return not marked.equal(other) and bool((marked & ~other).any())


def _gather(table: TensorDict, columns: Tensor) -> TensorDict:
    """For each row of `table` [rows, columns], the given columns."""
    return table[torch.arange(len(columns), device=columns.device)[:, None], columns]
