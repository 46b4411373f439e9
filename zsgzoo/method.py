"""The base class of methods. A method is its difference from the learner."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Agent, Call, Role, Slot
from zsgzoo.agent.layers import call_in_force
from zsgzoo.contexts import ContextSet
from zsgzoo.envs.spaces import Observation, Spec
from zsgzoo.errors import UsageError
from zsgzoo.metrics import log
from zsgzoo.registry import Plugin
from zsgzoo.rng import Rng
from zsgzoo.state import Stateful

if TYPE_CHECKING:
    from zsgzoo.learners import Learner, Update

Terms = dict[str, Tensor]
Network = Callable[..., TensorDict]
Estimate = Callable[[TensorDict], TensorDict]


@dataclass(frozen=True)
class Setup:
    """What a method may know of its run. No held-out context can be reached from here."""

    spec: Spec
    train: ContextSet
    envs: int
    rollout: int
    """Steps that each environment takes between updates."""
    gamma: float
    steps: int
    objective: Callable[[Agent, TensorDict, TensorDict], Terms]
    """The learner's own loss terms for `(agent, batch, out)`."""
    drawn: int | None = None
    """Steps that an iteration draws from recorded experience, if it plays none."""
    replays: bool = False
    """Whether updates draw from a replay buffer, which keeps observations as the environment gave them."""
    target_every: int = 1
    """Gradient steps between the moves of the learner's target network, if it has one."""
    methods: tuple[type["Method"], ...] = ()
    """All of the run's, in the order of their hooks."""

    @property
    def iterations(self) -> int:
        """How many rollouts the budget pays for."""
        return math.ceil(self.steps / (self.drawn or self.envs * self.rollout * self.spec.repeat))


class Progress(Stateful):
    """How much of the budget is spent, as a tensor, so that a schedule is no constant in traced code."""

    fraction: Tensor
    iteration: Tensor

    def now(self) -> Tensor:
        return self.iteration


class Method(Plugin, Stateful):
    """Subclass this with a `name`, options as annotated attributes, and the hooks that you need.

    Modules, parameters and tensors assigned to `self` are saved, moved and trained with the run.
    """

    kind = "method"
    needs: ClassVar[set[str]] = set()
    """What the environment and learner must offer: see `zsgzoo.composition.NEEDS`."""
    claims: ClassVar[set[str]] = set()
    """What no second method can decide as well, such as "sampler" or "critic"."""
    replaces: ClassVar[set[str]] = set()
    """The learner's loss terms that `loss` returns in their place. Each is claimed."""
    learners: ClassVar[set[str]] = set()
    """The learners that it supports; empty for all."""
    defaults_under: ClassVar[dict[str, dict[str, Any]]] = {}
    """For a learner's name, the options whose defaults differ under it."""
    parts: ClassVar[set[str]] = {"policy"}
    """Where "policy" and "value" are trained apart, the updates in which `loss` is called."""
    stage: ClassVar[Literal["early", "normal", "late"]] = "normal"
    """Hooks run by stage and then by name, never in the order that the user wrote."""
    couples_samples: ClassVar[bool] = False
    """Whether its layers make one sample's output depend on the others in the batch."""
    reads_rewards: ClassVar[bool] = False
    """Whether its `remember` does, so that a deployed policy must be given them."""

    setup: ClassVar[Setup]
    rng: ClassVar[Rng]
    """This method's own random stream."""
    _progress: ClassVar[Progress]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for key in cls.declared_options():
            if hasattr(Method, key) or key in ("given", "training"):
                raise UsageError(f"{cls.__name__} has an option '{key}', a name that Method uses: rename it.")
        super().__init_subclass__(**kwargs)

    @property
    def progress(self) -> Tensor:
        """The share of training that is done, from 0 to 1."""
        return self._progress.fraction

    @property
    def iteration(self) -> Tensor:
        """How many rollouts have been learnt from."""
        return self._progress.iteration

    @property
    def call(self) -> Call:
        """The circumstances of the hook that is running."""
        return call_in_force()

    def log(self, name: str, value: Tensor | float, where: Tensor | None = None) -> None:
        """Report the mean of `value`, over the entries that `where` marks, as the metric `<method>/<name>`."""
        log(f"{self.name}/{name}", value, where)

    def learns_in(self, update: "Update") -> bool:
        """Whether this method's losses are part of that update."""
        return bool(self.parts & update.parts) if update.is_the_learners else update.owner == self.name

    def requirements(self) -> set[str]:
        """`needs`, for a method whose needs depend on its options."""
        return self.needs

    def episodes_per_trial(self) -> int:
        """How many episodes in a row share one context and one memory."""
        return 1

    def ensemble_size(self) -> int:
        """How many copies of the heads a learner with action values keeps, each with its own target."""
        return 1

    def training_discount(self, gamma: float) -> float:
        """The discount to train with, given the learner's."""
        return gamma

    def episodes_played_per_kept(self) -> float:
        """At most, if it drops episodes by their `weight`. A budget in episodes counts the kept ones."""
        return 1

    def memory_need(self) -> int:
        """The bytes that it comes to hold besides its weights, so that a run that cannot fit is refused at once."""
        return 0

    def keeps_ratio(self) -> bool:
        """Whether an update begins with the very policy that acted. `zsgzoo check` holds a method to this."""
        return True

    def zero_strength(self) -> dict[str, Any] | None:
        """Options under which it equals the bare learner, or None if it always changes the architecture."""
        return {"weight": 0} if "weight" in self.declared_options() else None

    # Building

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        """What fills a slot of the backbone, given what would fill it otherwise."""
        return module

    def build(self, agent: Agent) -> None:
        """Create modules and state, once the agent exists. Raise `UsageError` to refuse the run."""

    def updates(self, updates: list["Update"]) -> list["Update"]:
        """The update steps to run after each rollout, given the learner's."""
        return updates

    # Acting

    def choose(self, count: int) -> TensorDict | None:
        """Contexts for `count` coming episodes, of which only some will be played. Claim "sampler"."""
        return None

    def view(self, obs: Observation, role: Role) -> Observation:
        """Transform observations. Without replay, what the agent acts on is also what is stored."""
        return obs

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        """Wrap the forward pass that acts, is evaluated, or gives an update's `out`."""
        return network(obs)

    def adaptation(self) -> dict[str, int]:
        """The sizes of state that each evaluated episode has in `call.carry`, unless `eval.adapt` is off."""
        return {}

    def remember(self, step: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """New values for the carry of this method's layers, from a step's `action`, `reward` and `done`."""
        return {}

    # Learning

    def reward(self, agent: Agent, rollout: TensorDict) -> Tensor:
        """The rewards [envs, time] to learn from, before scaling. Reported returns never include a change."""
        return rollout["reward"]

    def rollout(self, agent: Agent, rollout: TensorDict) -> Mapping[str, Any] | None:
        """See a fresh rollout [envs, time], with any advantages. Returned fields are added to it or replace its own.

        A field `weight` says how much each step counts in the learner's loss, for each member if there are action
        values. Multiply any that is there already.
        """
        return None

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        """Wrap `estimate`, which gives the parts of the temporal-difference target: see docs/off_policy.md."""
        return estimate(batch)

    def minibatch(self, batch: TensorDict, update: "Update") -> TensorDict:
        """Rewrite a whole minibatch, before its advantages are standardised."""
        return batch

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        """Named terms to minimise, each of shape [batch] or a scalar."""
        return {}

    def auxiliary_loss(self, agent: Agent, batch: TensorDict) -> Terms:
        """Terms that make passes of their own and need no `out`. It sees each minibatch once, and whole."""
        return {}

    def phase(self, learner: "Learner", rollout: TensorDict) -> None:
        """Run after each iteration's updates, as ordinary Python. `learner.optimise` trains more."""

    def finish(self, learner: "Learner") -> None:
        """Run once when training ends, before the last checkpoint and evaluation."""
