"""What every learner is: an agent, its methods, and named update steps that the engine runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Agent, Net
from zsgzoo.agent.layers import BOTH_PARTS
from zsgzoo.composition import Composition
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Plan, Workload
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError
from zsgzoo.method import Method, Setup, Terms
from zsgzoo.metrics import Metrics
from zsgzoo.registry import Plugin
from zsgzoo.state import Stateful


@dataclass(frozen=True)
class Update:
    """Some epochs of gradient steps on a set of experience. Each name has its own optimiser."""

    name: str
    epochs: int
    minibatches: int
    parts: frozenset[str] = BOTH_PARTS
    """Which of "policy" and "value" it runs and trains."""
    every: int = 1
    """It runs on every this many rollouts; with 0, only when a method's `phase` asks for it."""
    objective: Callable[[Agent, TensorDict, TensorDict], Terms] | None = None
    """The terms to minimise in place of the learner's and the methods' own."""
    lr: float | None = None
    """Its learning rate, if not the learner's."""
    noise: bool = True
    """Whether stochastic layers are on."""


class Learner(Plugin, Stateful, ABC):
    """`build` makes the networks and refuses what cannot work, `start` opens play, `iterate` trains."""

    kind = "learner"
    stacks: ClassVar[bool] = False
    """Whether `iterate` computes only inside the engine's steps, so that several seeds can run through it at once."""
    validate: ClassVar[Callable[..., float]]
    """Gives the current policy's mean return on the validation contexts. The run supplies it."""

    @classmethod
    def lacks(cls, method: type[Method]) -> list[str]:
        """What that method needs, and this learner does not have."""
        return []

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        self.seed = seed
        self.setup = self.describe(spec, train, steps)
        composition = Composition(methods, self.name, self.setup, seed)
        self.agent = Agent(spec, net, seed, composition.fill, "separate_critic" in composition.needs)
        self.methods = composition
        self.methods.build(self.agent)
        self.trainers = nn.ModuleDict()
        self.stopped = torch.tensor(False)

    @property
    def iterations(self) -> int:
        return int(self.methods.progress.iteration)

    @property
    def is_done(self) -> bool:
        return bool(self.stopped) or self.iterations >= self.setup.iterations

    def limit_episodes(self, count: int) -> None:
        """Have training end once it has learnt from this many episodes, if its steps last that long."""
        raise UsageError(f"The learner {self.name} plays no episodes to count: give a budget in steps, not episodes.")

    def episodes_done(self) -> dict[str, int] | None:
        """How many episodes it has `played` to their end, and how many of them it `kept` to learn from."""
        return None

    def stop(self) -> None:
        """End training after this iteration."""
        self.stopped = torch.ones_like(self.stopped)

    def finish(self) -> None:
        for method in self.methods:
            method.finish(self)

    @property
    def steps_per_iteration(self) -> int:
        return self.setup.envs * self.setup.rollout

    @property
    def steps_done(self) -> int:
        return self.iterations * self.steps_per_iteration

    @abstractmethod
    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        """What the methods may know of this run."""

    @abstractmethod
    def workload(self, simulates_on_host: bool) -> Workload: ...

    @abstractmethod
    def memory_needs(self, plan: Plan) -> dict[str, int]:
        """The least bytes that it holds at its peak, by what takes them."""

    def shortened(self) -> dict[str, Any]:
        """Options under which an iteration is shorter but each step costs the same, for timing a slow run."""
        return {}

    @abstractmethod
    def start(self, envs: Batch, plan: Plan) -> None: ...

    @abstractmethod
    def restart_episodes(self) -> None:
        """Begin the episodes under way again, on the same contexts, as a simulator that was not saved must."""

    @abstractmethod
    def iterate(self) -> None:
        """Collect `steps_per_iteration` steps of experience and learn from them."""

    @abstractmethod
    def gather(self) -> TensorDict:
        """The first half of `iterate`: fresh experience [envs, time], ready to be learnt from."""

    @abstractmethod
    def optimise(self, update: Update, experience: TensorDict) -> None:
        """Run one of the updates on experience [envs, time]."""

    @abstractmethod
    def replay(self, update: Update, experience: TensorDict, keys: Sequence[str]) -> TensorDict:
        """What the agent now gives under `keys` for experience [envs, time], as that update would see it."""

    @abstractmethod
    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        """The learner's own loss terms."""

    def unlogged_objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        with Metrics().active():
            return self.objective(agent, batch, out)

    def prepare(self, batch: TensorDict) -> TensorDict:
        """The last change to a whole minibatch, after the methods' and before any split."""
        return batch

    @abstractmethod
    def learning_rate(self, update: Update) -> float | Tensor: ...
