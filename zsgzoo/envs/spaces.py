"""What an agent sees and does in an environment."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from tensordict import TensorDict
from torch import Tensor

Observation: TypeAlias = Tensor | TensorDict
"""One tensor, or a flat TensorDict where the environment has a Dict observation. The batch axes lead."""


@dataclass(frozen=True)
class Field:
    """One part of an observation.

    - image: uint8 pixels [height, width, channels]; stacked frames lie along the channels;
    - grid: a map of symbol codes [height, width, channels], convolved but not treated as pixels;
    - vector: float32 [size];
    - index: one int64 below `count`, of shape [].
    """

    kind: Literal["image", "grid", "vector", "index"]
    shape: tuple[int, ...]
    count: int = 0
    critic_only: bool = False
    frames: int = 1
    """Equal parts of the last axis, oldest first, of which a step drops one and adds one. Replay keeps each once."""

    def zeros(self, *batch: int) -> Tensor:
        dtype = {"image": torch.uint8, "grid": torch.uint8, "vector": torch.float32, "index": torch.int64}
        return torch.zeros((*batch, *self.shape), dtype=dtype[self.kind])

    def adapt(self, x: Tensor, batch: torch.Size) -> Tensor:
        """A flat batch of this field, from the layouts that other libraries give it."""
        x = x.reshape(batch.numel(), *x.shape[len(batch) :])
        if self.kind == "index":
            return x.argmax(-1) if x.shape[1:] == (self.count,) else x.reshape(-1)
        if x.ndim == 4 and len(self.shape) == 3 and x.shape[1:] != self.shape:
            x = x.movedim(1, -1)
        x = x.reshape(len(x), *self.shape)
        return x.float() if self.kind == "vector" else x


@dataclass(frozen=True)
class Discrete:
    """A choice among `sizes[0]` actions, as int64 of shape []; or one choice per size, of shape [choices]."""

    sizes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return () if len(self.sizes) == 1 else (len(self.sizes),)

    @property
    def width(self) -> int:
        """The length of an encoded action, and of the logits."""
        return sum(self.sizes)

    def encode(self, action: Tensor) -> Tensor:
        """Actions as one-hot vectors [..., width], to feed a network."""
        choices = action.unbind(-1) if self.shape else (action,)
        pairs = zip(choices, self.sizes, strict=True)
        return torch.cat([c[..., None] == torch.arange(n, device=c.device) for c, n in pairs], -1).float()

    def to_env(self, action: Tensor) -> Tensor:
        return action


@dataclass(frozen=True)
class Continuous:
    """float32 [size]. Policies act in units where finite bounds lie at -1 and 1."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.low),)

    @property
    def width(self) -> int:
        return len(self.low)

    def encode(self, action: Tensor) -> Tensor:
        return action

    def to_env(self, action: Tensor) -> Tensor:
        """A policy's action in the environment's own units, within its bounds."""
        bounds = zip(self.low, self.high, strict=True)
        rows = [(a, b, (a + b) / 2, (b - a) / 2) if math.isfinite(b - a) else (a, b, 0, 1) for a, b in bounds]
        low, high, centre, scale = action.new_tensor(rows).T
        return (centre + scale * action).clamp(low, high)


@dataclass(frozen=True)
class Spec:
    """All that agents and methods know of an environment. It holds no contexts."""

    observation: Field | dict[str, Field]
    action: Discrete | Continuous
    has_success: bool = False
    final_observations: bool = True
    """Whether an episode's last step gives its true next observation."""
    repeat: int = 1
    """Steps of the simulator that one action lasts. Budgets count them all."""

    @property
    def fields(self) -> dict[str, Field]:
        return {"obs": self.observation} if isinstance(self.observation, Field) else self.observation

    @property
    def observation_bytes(self) -> int:
        return sum(field.zeros().nbytes for field in self.fields.values())

    def split(self, obs: Observation) -> Mapping[str, Tensor]:
        """An observation by the keys of `fields`."""
        return {"obs": obs} if isinstance(obs, Tensor) else obs

    def map(self, obs: Observation, change: Callable[[Tensor], Tensor], kind: str) -> Observation:
        """A new observation, with `change` applied to the fields of one kind."""
        parts = {key: change(x) if self.fields[key].kind == kind else x for key, x in self.split(obs).items()}
        return parts["obs"] if isinstance(obs, Tensor) else TensorDict(parts, obs.batch_size)

    def zeros(self, *batch: int) -> Observation:
        parts = {key: field.zeros(*batch) for key, field in self.fields.items()}
        return parts["obs"] if isinstance(self.observation, Field) else TensorDict(parts, batch)
