"""Collecting rollouts [envs, time] from the training contexts."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent.distributions import Distribution
from zsgzoo.agent.layers import BOTH_PARTS, POLICY
from zsgzoo.engine import Plan, Step, discounted_sum
from zsgzoo.engine.step import stack_records
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Observation
from zsgzoo.learners.actor import Actor, Carry
from zsgzoo.metrics import log
from zsgzoo.rng import Rng
from zsgzoo.state import Stateful, Store

# Steps compiled as one call. More saves little call overhead and costs compile time.
UNROLL = 4


class Collector(Stateful):
    """Plays `length` steps in every environment."""

    def __init__(self, actor: Actor, envs: Batch, root: nn.Module, plan: Plan, seed: int) -> None:
        super().__init__()
        self.actor, self.envs, self.plan = actor, envs, plan
        agent, methods = actor.agent, actor.methods
        self.setup, self.trial = methods.setup, methods.episodes_per_trial
        self.count, self.length = self.setup.envs, self.setup.rollout
        self.keeps_next_obs, self.stores_views = True, False
        self.acting_parts = BOTH_PARTS if agent.carry_sizes else POLICY  # the critic may have a memory to keep up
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
            queue = take_columns(queue, episodes // self.trial)
        if self.envs.traceable:
            self.envs.refill(queue)
        shape = self.length, self.count
        action_noise = self.action_rng.uniform(*shape, self.actor.agent.noise_size)
        return queue, torch.cat([action_noise, self.env_rng.uniform(*shape, self.envs.noise_size)], -1)

    def _decide(self, obs: Observation, carry: Carry, noise: Tensor) -> tuple[dict[str, Any], Carry]:
        agent = self.actor.agent
        viewed, out = self.actor.look(obs, carry, self.acting_parts)
        record = {key: out[key] for key in (*agent.policy_keys, *self.acting_parts - POLICY) if key in out}
        record["obs"] = viewed if self.stores_views else obs
        record["action"] = self.explore(agent.distribution(out), noise[:, : agent.noise_size])
        return record, {key: out[key] for key in carry if key in out}

    def explore(self, policy: Distribution, uniform: Tensor) -> Tensor:
        """The action to take. A learner may put its own rule here."""
        return policy.sample(uniform)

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
        if self.keeps_next_obs and self.stores_views and self.actor.methods.using("view"):
            record["viewed_next_obs"] = self.actor.view(step.next_obs)
        if carry:
            record |= {"carry": carry, "next_carry": self.actor.advance(carry, memory, record)}
            self.carry.set(self.actor.restart(record["next_carry"], trial_done))
        return record

    def _play_on_host(self, noise: Tensor) -> dict[str, Any]:
        """Outside simulators are stepped from Python, and only the final frames that matter are kept."""
        records, frames = [], dict[str, Observation]()
        for time, row in enumerate(noise):
            record = self._play(row)
            self._before_dropping_frames(record)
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

    def _before_dropping_frames(self, record: dict[str, Any]) -> None:
        """Add to a step of an outside simulator, while it still has its next observation."""

    def _complete(self, rollout: TensorDict) -> TensorDict:
        return rollout

    def _finish(self, records: dict[str, Any], queue: TensorDict) -> TensorDict:
        rollout = TensorDict(records, [self.length, self.count]).transpose(0, 1).contiguous()
        done = rollout["done"]
        rollout["truncated"], rollout["raw_reward"] = done & ~rollout["terminated"], rollout["reward"]
        rollout, ended = self._complete(rollout), done.cumsum(1)
        rollout["context"] = take_columns(queue, ended - done.long())
        self.context.set(take_columns(queue, ended[:, -1:])[:, 0])
        self._track_episodes(rollout)
        if not self.keeps_next_obs:
            return rollout.exclude("next_obs", "next_carry")
        rollout["next_obs"] = rollout.pop("viewed_next_obs", rollout["next_obs"])
        rollout["has_next"] = ~done | self.setup.spec.final_observations
        return rollout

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


def take_columns(table: TensorDict, columns: Tensor) -> TensorDict:
    """For each row of `table` [rows, columns], the given columns."""
    return table[torch.arange(len(columns), device=columns.device)[:, None], columns]
