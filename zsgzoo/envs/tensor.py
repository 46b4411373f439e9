"""Environments written as pure tensor functions, which compile with the policy and run on any device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.contexts import ContextSet
from zsgzoo.envs.base import Batch, Environment, Transition
from zsgzoo.envs.spaces import Observation
from zsgzoo.state import Store

State = dict[str, Tensor]
Context = Mapping[str, Tensor]


class Outcome(NamedTuple):
    state: State
    reward: Tensor
    terminated: Tensor
    success: Tensor
    """An episode succeeds if this is true after any of its steps."""


def where(mask: Tensor, chosen: Any, other: Any) -> Any:
    """`torch.where` along the first axis, for tensors and for dicts of them."""
    if isinstance(chosen, dict):
        return {key: where(mask, value, other[key]) for key, value in chosen.items()}
    return torch.where(mask.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)


class TensorEnvironment(Environment, ABC):
    """Every tensor has a leading batch axis, and all randomness comes from `noise`, uniform on (0, 1)."""

    traceable = True
    evaluation_width = 1024
    reset_noise: ClassVar[int] = 0
    step_noise: ClassVar[int] = 0
    """How many random numbers `reset` and `step` take for each environment."""
    gymnasium_defaults: ClassVar[dict[str, Any]] = {}
    """Options whose defaults differ in its Gymnasium form."""

    @abstractmethod
    def reset(self, context: Context, noise: Tensor) -> State: ...

    @abstractmethod
    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        """`state["steps"]` is kept for you: the number of steps taken, including this one."""

    @abstractmethod
    def observe(self, state: State, context: Context) -> Observation: ...

    @abstractmethod
    def shortest_limit(self) -> int:
        """The time limit in steps, or its least value if `time_limit` depends on the context."""

    def time_limit(self, context: Context) -> Tensor | int:
        return self.shortest_limit()

    def expert(self, state: State, context: Context) -> Tensor | None:
        """Optional: the best action, in the environment's own units, for imitation and for maps of embeddings."""
        return None

    def default_context(self) -> ContextSet:
        """What the Gymnasium form of this environment plays when it is given no context."""
        return self.splits(0)["train"]

    def complete(self, given: TensorDict, default: TensorDict) -> TensorDict:
        """A whole context from the factors that a user gave, and a default one for the rest."""
        return default.update(given)

    def render(self, state: State, context: Context) -> np.ndarray:
        """Optional: a uint8 picture [height, width, 3] of a batch of one environment, for videos."""
        raise NotImplementedError

    def why_no_pictures(self) -> str | None:
        return super().why_no_pictures() if type(self).render is TensorEnvironment.render else None

    def open(self, count: int, threads: int) -> Batch:
        return TensorBatch(self)

    def open_filmed(self, count: int, threads: int) -> Batch:
        return self.open(count, threads) if self.why_no_pictures() else FilmedTensorBatch(self)


class TensorBatch(Batch):
    traceable = True

    def __init__(self, env: TensorEnvironment) -> None:
        super().__init__()
        self.env = env
        self.noise_size, self.shortest_limit = env.step_noise + env.reset_noise, env.shortest_limit()
        self.state, self.queue, self.context = Store(), Store(), Store()

    def reset(self, queue: TensorDict, noise: Tensor) -> Observation:
        self.refill(queue)
        context = {key: column[:, 0] for key, column in queue.items()}
        state = self._begin(context, noise)
        self.context.set(context)
        self.state.set(state)
        return self._arrive(state, context)

    def refill(self, queue: TensorDict) -> None:
        count, length = queue.shape
        self.queue.set({key: column.flatten(0, 1) for key, column in queue.items()})
        self.position = torch.arange(count, device=queue["id"].device) * length
        self.last = self.position + (length - 1)

    def _begin(self, context: Context, noise: Tensor) -> State:
        steps = torch.zeros_like(self.position)
        return {**self.env.reset(context, noise[:, self.env.step_noise :]), "steps": steps, "succeeded": steps > 0}

    def _arrive(self, state: State, context: Context) -> Observation:
        """The observation of what a reset or an action led to."""
        return self.env.observe(state, context)

    def expert(self) -> Tensor | None:
        return self.env.expert(self.state.get(), self.context.get())

    def step(self, action: Tensor, noise: Tensor) -> Transition:
        env, context, before = self.env, self.context.get(), self.state.get()
        before["steps"] = before["steps"] + 1
        outcome = env.step(before, action, context, noise[:, : env.step_noise])
        after = {**before, **outcome.state, "succeeded": before["succeeded"] | outcome.success}
        done = outcome.terminated | (before["steps"] >= env.time_limit(context))
        next_obs = self._arrive(after, context)

        self.position = torch.minimum(self.position + done, self.last)
        context = {key: column[self.position] for key, column in self.queue.get().items()}
        state = where(done, self._begin(context, noise), after)
        self.context.set(context)
        self.state.set(state)
        truncated, obs = done & ~outcome.terminated, env.observe(state, context)
        return Transition(outcome.reward.float(), outcome.terminated, truncated, after["succeeded"], next_obs, obs)


class FilmedTensorBatch(TensorBatch):
    """Keeps an episode's last state, which the step that ends it replaces."""

    def _arrive(self, state: State, context: Context) -> Observation:
        self.scene = state, context
        return super()._arrive(state, context)

    def render(self, rows: list[int], images: Tensor | None) -> list[np.ndarray]:
        scenes = ([{key: x[row : row + 1].cpu() for key, x in part.items()} for part in self.scene] for row in rows)
        return [self.env.render(state, context) for state, context in scenes]
