"""One step of a trained policy on plain tensors, which NumPy's `act` and an exported file both run."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import POLICY
from zsgzoo.envs import Discrete, Environment, Field, GymEnvironment
from zsgzoo.envs.gym.simulator import Part
from zsgzoo.envs.tensor import where
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor, Carry


class Controller:
    """Observations and actions are laid out as Gymnasium has them, after a batch axis.

    All that an environment's episode leaves behind is one row of `memory`, which is zeros at the start: the
    number of the episode in its trial, the last action, and the agent's carry.
    """

    def __init__(self, actor: Actor, env: Environment) -> None:
        self.actor, self.spec = actor, actor.agent.spec
        self.fields = {key: field for key, field in self.spec.fields.items() if not field.critic_only}
        self.is_dict = not isinstance(self.spec.observation, Field)
        parts = [Part("", (), field.shape, tuple(range(len(field.shape)))) for field in self.spec.fields.values()]
        self.action_space: Any = None
        if isinstance(env, GymEnvironment):
            parts, self.action_space = list(env.findings.recipe.parts), env.findings.action_space
        elif self.is_dict:
            parts = [Part("", (key,), p.shape, p.axes) for key, p in zip(self.spec.fields, parts, strict=True)]
        self.parts = {key: part for key, part in zip(self.spec.fields, parts, strict=True) if key in self.fields}
        carried = actor.carry_sizes
        self.widths = [1, actor.agent.noise_size, *carried.values()] if carried else []
        self.memory_size = sum(self.widths)
        self.reads_outcomes = any(method.reads_rewards for method in actor.methods)

    def __call__(
        self, observation: Mapping[str, Tensor], memory: Tensor, reward: Tensor, done: Tensor, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """The action and the next memory. `reward` and `done` are the outcome of the last action."""
        agent, count = self.actor.agent, memory.shape[0]
        fields = {key: self._stored(key, observation[key]) for key in self.fields}
        episode, carry = self._recall(memory, reward, done)
        _, out = self.actor.look(TensorDict(fields, [count]) if self.is_dict else fields["obs"], carry, POLICY)
        policy = agent.distribution(out)
        if greedy:
            action = policy.mode()
        else:
            action = policy.sample(torch.rand(count, agent.noise_size, device=memory.device).clamp(min=1e-7))
        if carry:
            kept = [out.get(key, carry[key]) for key in self.actor.carry_sizes]
            memory = torch.cat([episode[:, None], action.reshape(count, -1).float(), *kept], -1)
        return self._for_gymnasium(self.spec.action.to_env(action)), memory

    def batch_of(self, observation: Any) -> dict[str, Tensor]:
        """One observation of a Gymnasium environment as a batch."""
        batch = {}
        for key, part in self.parts.items():
            name = f"The observation's '{key}'" if self.is_dict else "The observation"
            field = self.fields[key]
            try:
                value = np.asarray(reduce(getitem, part.path, observation))
            except (LookupError, TypeError, ValueError):
                value = np.asarray(None)
            if value.dtype.kind not in "biuf":
                raise UsageError(f"{name} is missing, or holds no numbers: pass what the environment returned.")
            if value.shape != part.shape and not value.size == np.prod(part.shape) == 1:
                raise UsageError(f"{name} has shape {value.shape}, but act takes one of shape {part.shape}.")
            if field.kind != "vector" and value.dtype.kind == "f":
                raise UsageError(f"{name} is {value.dtype}, but the policy was trained on whole numbers: pass those.")
            if not np.isfinite(value).all() or (field.kind == "index" and not 0 <= value - part.start < field.count):
                raise UsageError(f"{name} is outside its space: {value}.")
            batch[key] = torch.from_numpy(value.reshape(1, *part.shape).copy()).to(field.zeros().dtype)
        return batch

    def _stored(self, key: str, x: Tensor) -> Tensor:
        """A field in the layout that the agent was trained on."""
        part = self.parts[key]
        x = x.permute(0, *(axis + 1 for axis in part.axes)).reshape(x.shape[0], *self.fields[key].shape)
        return x - part.start if part.start else x

    def _recall(self, memory: Tensor, reward: Tensor, done: Tensor) -> tuple[Tensor, Carry]:
        if not self.widths:
            return reward, {}
        episode, action, *kept = memory.split(self.widths, -1)
        fresh = self.actor.start(memory.shape[0], memory.device)
        action = action.reshape(-1, *self.spec.action.shape)
        action = action.long() if isinstance(self.spec.action, Discrete) else action
        carry = fresh | dict(zip(self.actor.carry_sizes, kept, strict=True))
        carry = self.actor.advance(carry, {}, {"action": action, "reward": reward, "done": done})
        following = episode[:, 0] + done
        begins = (episode[:, 0] == 0) | (following > self.actor.methods.episodes_per_trial)
        return following.masked_fill(begins, 1), where(begins, fresh, carry)

    def _for_gymnasium(self, action: Tensor) -> Tensor:
        space = self.action_space
        if space is None:
            return action
        action, dtype = action.reshape(-1, *space.shape), torch.from_numpy(np.zeros(0, space.dtype)).dtype
        if not isinstance(space, spaces.Box):
            return (action + torch.tensor(getattr(space, "start", 0))).to(dtype)
        if not dtype.is_floating_point:
            return action.round().to(dtype)
        # float32 can round a bound to just outside a float64 space.
        return action.to(dtype).clamp(torch.tensor(space.low), torch.tensor(space.high))
