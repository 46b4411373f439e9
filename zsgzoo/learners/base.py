"""What every learner is: an agent, its methods, and named update steps that the engine runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Agent, Net
from zsgzoo.agent.layers import BOTH_PARTS
from zsgzoo.composition import OFFERS, Composition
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
    """Which of "policy", "value" and "encoder" it runs and trains."""
    every: int = 1
    """It runs on every this many rollouts; with 0, only when a method's `phase` asks for it."""
    during: tuple[float, float] = (0.0, 1.0)
    """It runs from the first of these shares of the budget until the second."""
    owner: str | None = None
    """The name of a method that has this update to itself, without the learner's terms or another's."""
    objective: Callable[[Agent, TensorDict, TensorDict], Terms] | None = None
    """The terms to minimise in place of the learner's and the methods' own."""
    lr: float | None = None
    """Its learning rate, if not the learner's."""
    anneals: bool = True
    """Whether that rate follows the learner's schedule."""
    noise: bool = True
    """Whether stochastic layers are on."""

    @property
    def is_the_learners(self) -> bool:
        return not (self.owner or self.objective)


class Learner(Plugin, Stateful, ABC):
    """`build` makes the networks and refuses what cannot work, `start` opens play, `iterate` trains."""

    kind = "learner"
    stacks: ClassVar[bool] = False
    """Whether `iterate` computes only inside the engine's steps, so that several seeds can run through it at once."""
    offers: ClassVar[set[str]] = set()
    """The needs of methods that it meets: see `zsgzoo.composition.OFFERS`."""
    terms: ClassVar[set[str]] = set()
    """The names of its loss terms, which methods may replace."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Settings that suit it. The environment's and the user's take precedence."""
    sequence_length: ClassVar[int] = 1
    """The steps that an update replays in order."""
    validate: ClassVar[Callable[..., float]]
    """Gives the current policy's mean return on the validation contexts. The run supplies it."""

    @classmethod
    def lacks(cls, method: Method | type[Method]) -> list[str]:
        """What that method needs, and this learner does not have."""
        needs = method.requirements() if isinstance(method, Method) else method.needs
        unmet = [what for need, what in OFFERS.items() if need in needs - cls.offers]
        return unmet + [f"the {term} loss" for term in sorted(method.replaces - cls.terms)]

    @classmethod
    def hosts_of(cls, method: type[Method]) -> list[str]:
        """The names of the learners that a method works with."""
        able = [name for name, learner in Learner.registered().items() if not learner.lacks(method)]
        return [name for name in able if name in (method.learners or able)]

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        for method in methods:
            for what in self.lacks(method):
                fix = f"use learner={' or '.join(self.hosts_of(type(method)))}"
                raise UsageError(f"{method.name} does not work with {self.name}, which lacks {what}: {fix}.")
        composition = Composition(methods, self.name, self.describe(spec, train, steps), seed)
        self.seed, self.setup = seed, composition.setup
        self.agent = self.new_agent(net, composition)
        self.methods = composition
        self.methods.build(self.agent)
        self.updates = [self.own_update()]
        for method in self.methods:
            self.updates = method.updates(self.updates)
        self.trainers = nn.ModuleDict()
        self.stopped = torch.tensor(False)

    def new_agent(self, net: Net, methods: Composition) -> Agent:
        return Agent(self.setup.spec, net, self.seed, methods.fill, methods.needs)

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
        return self.setup.drawn or self.setup.envs * self.setup.rollout * self.setup.spec.repeat

    @property
    def steps_done(self) -> int:
        return self.iterations * self.steps_per_iteration

    @abstractmethod
    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        """What the methods may know of this run."""

    @abstractmethod
    def own_update(self) -> Update: ...

    @property
    def gradient_steps(self) -> int:
        """Of the regular updates, over the whole run."""
        each = (u.epochs * u.minibatches * (u.during[1] - u.during[0]) / u.every for u in self.updates if u.every)
        return round(self.setup.iterations * sum(each))

    @abstractmethod
    def workload(self, simulates_on_host: bool) -> Workload: ...

    @abstractmethod
    def memory_needs(self, plan: Plan) -> dict[str, int]:
        """The least bytes that it holds at its peak, by what takes them."""

    def shortened(self) -> dict[str, Any]:
        """Options under which an iteration is shorter but each step costs the same, for timing a slow run."""
        return {}

    def steady(self) -> dict[str, Any]:
        """Options under which the first iterations cost what later ones do."""
        return {}

    def kept_experience(self) -> Mapping[str, Any]:
        """What a checkpoint needs besides the module tree, as plain containers of tensors."""
        return {}

    def restore_experience(self, kept: Mapping[str, Any]) -> None:
        """Take that back."""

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

    def learn_from(self, experience: TensorDict) -> None:
        """Run the updates that are due."""
        for update in self.updates:
            start, end = update.during
            is_inside = (start, end) == (0, 1) or start <= float(self.methods.progress.fraction) < end
            if update.every and self.iterations % update.every == 0 and is_inside:
                self.optimise(update, experience)

    def run_phases(self, rollout: TensorDict) -> None:
        with self.agent.using(role="update"):
            for method in self.methods:
                method.phase(self, rollout)

    def count_iteration(self) -> tuple[()]:
        progress = self.methods.progress
        progress.iteration = progress.iteration + 1
        progress.fraction = progress.iteration / self.setup.iterations
        return ()

    def optimise(self, update: Update, experience: TensorDict) -> None:
        """Run one of the updates on experience [envs, time]."""
        self.trainers[f"{update.name}_"](experience)

    def replay(self, update: Update, experience: TensorDict, keys: Sequence[str]) -> TensorDict:
        """What the agent now gives under `keys` for experience [envs, time], as that update would see it."""
        return self.trainers[f"{update.name}_"].replay(experience, keys)  # type: ignore[operator]

    @abstractmethod
    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        """The learner's own loss terms."""

    def unlogged_objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        with Metrics().active():
            return self.objective(agent, batch, out)

    def complete(self, batch: TensorDict) -> TensorDict:
        """The first change to a whole minibatch of the learner's own update, before the methods'."""
        return batch

    def stepped(self) -> None:
        """Run after each gradient step of that update."""

    def prepare(self, batch: TensorDict) -> TensorDict:
        """The last change to a whole minibatch, after the methods' and before any split."""
        return batch

    @abstractmethod
    def learning_rate(self, update: Update) -> float | Tensor: ...
