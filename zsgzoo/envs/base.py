"""The declaration of a problem, and the one batched interface that every backend is played through."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.contexts import ContextSet
from zsgzoo.envs.spaces import Observation, Spec
from zsgzoo.errors import UsageError
from zsgzoo.registry import Plugin
from zsgzoo.state import Stateful


class Transition(NamedTuple):
    """One real step of each environment in a batch. No backend's filler or reset step ever appears."""

    reward: Tensor
    """float32 [n], unscaled."""
    terminated: Tensor
    """bool [n]: the episode ended for good."""
    truncated: Tensor
    """bool [n]: a limit cut the episode short. Never set together with `terminated`."""
    success: Tensor
    """bool [n]: the episode that ends on this step succeeded."""
    next_obs: Observation
    """What followed the action. Meaningless at an episode's end unless the spec has `final_observations`."""
    obs: Observation
    """What to act on now: `next_obs`, or the first observation of the next episode."""

    def to(self, device: str) -> "Transition":
        """On a GPU, the copies are queued from pinned memory, so the host goes on while the frames travel."""
        if not self.reward.is_cpu or device == "cpu":
            return self
        moved = {id(part): part for part in self}  # the two observations are often one
        moved = {key: part.pin_memory().to(device, non_blocking=True) for key, part in moved.items()}
        return Transition(*(moved[id(part)] for part in self))


class Batch(Stateful, ABC):
    """Environments that each play a row of a queue of contexts [n, episodes], one episode per column.

    An environment whose row is used up idles, and what it reports from then on means nothing.
    Returned tensors belong to the caller: later steps do not change them.
    """

    traceable: ClassVar[bool] = False
    """Whether `step` is a pure function of tensors, which the engine may compile with the policy."""
    noise_size = 0
    """How many uniform numbers `reset` and `step` take for each environment."""
    shortest_limit = 1
    """No episode is truncated in fewer steps, which bounds the final observations that a rollout needs."""

    @abstractmethod
    def reset(self, queue: TensorDict, noise: Tensor) -> Observation:
        """Start an episode on column 0 of `queue` in every environment."""

    @abstractmethod
    def refill(self, queue: TensorDict) -> None:
        """Replace the queue. Its column 0 is the episodes now under way, which go on undisturbed."""

    @abstractmethod
    def step(self, action: Tensor, noise: Tensor) -> Transition:
        """Act, in the environment's own units, and start the next queued episode wherever one ends."""

    def expert(self) -> Tensor | None:
        """The best action in each environment's present state, in its own units, if it has an expert."""
        return None

    def render(self, rows: list[int], images: Tensor | None) -> list[np.ndarray]:
        """uint8 pictures [height, width, channels] of what the latest reset or action led to in some environments.

        `images` is the first image of the observations, if they have one.
        """
        assert images is not None
        return list(images[rows].numpy(force=True))

    def close(self) -> None:
        """Release simulators and worker processes."""


class Environment(Plugin, ABC):
    """A contextual MDP with named context sets: `train`, `validation`, `test` and any further test sets."""

    kind = "environment"
    variants: ClassVar[str] = ""
    """What follows the colon in a name such as `procgen:coinrun`, if this is a family of environments."""
    traceable: ClassVar[bool] = False
    """Whether its batches are, and so run on the agent's device."""
    is_diagnostic: ClassVar[bool] = False
    """Whether it is built to contain one failure, so that a score on it is no benchmark."""
    evaluation_width: ClassVar[int] = 16
    """How many episodes evaluation plays at once."""

    def __init__(self, variant: str = "", /, **options: Any) -> None:
        super().__init__(**options)
        self.variant = variant
        if variant and not self.variants:
            raise UsageError(f"{self.name} takes nothing after a colon: write env={self.name}.")

    @property
    def label(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    def imports(self) -> list[str]:
        """The modules that this environment's name and options would have it import, without importing them."""
        return []

    def outside_code(self) -> list[Any]:
        """The classes and functions, besides its own, that decide how it behaves. A run records their hashes."""
        return []

    def score_range(self) -> tuple[float, float] | None:
        """The returns that count as 0 and 1 when scores are pooled over environments, if there is a convention."""
        return None

    def defaults(self) -> dict[str, Any]:
        """Settings that suit this environment, such as `{"ppo.envs": 64}`. The user's own take precedence."""
        return {}

    def longest_episode(self) -> int | None:
        """The most steps that an episode can take, if that is known. A budget in episodes is sized by it."""
        return None

    def frames_per_second(self) -> float:
        """How fast its videos play."""
        return 15

    def why_no_pictures(self) -> str | None:
        """Why it cannot draw itself, so that videos can only show an image observation; None if it can."""
        return "it has no `render`"

    def why_validation_is_tested(self) -> str | None:
        """Why `test` includes the validation contexts, if a benchmark's protocol has it so."""
        return None

    def why_tests_vary(self) -> str | None:
        """Why the held-out sets depend on the run's seed, if a benchmark's protocol has it so."""
        return None

    def open_filmed(self, count: int, threads: int) -> Batch:
        """`open`, for a batch that will be asked to `render`."""
        return self.open(count, threads)

    @abstractmethod
    def spec(self) -> Spec: ...

    @abstractmethod
    def splits(self, seed: int) -> dict[str, ContextSet]:
        """The context sets of the run with this seed. Only `train` may depend on it, but see `why_tests_vary`."""

    @abstractmethod
    def open(self, count: int, threads: int) -> Batch:
        """`count` environments that may use `threads` cores. All their randomness comes from contexts and noise."""
