"""Several methods acting as one. What may be combined follows from declarations, never from names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Agent, Role, Slot
from zsgzoo.envs.spaces import Continuous, Discrete, Observation
from zsgzoo.errors import UsageError, unknown
from zsgzoo.method import Estimate, Method, Network, Progress, Setup, Terms
from zsgzoo.rng import Rng, seeded

if TYPE_CHECKING:
    from zsgzoo.learners import Update

# What a learner may offer, and how a message calls it.
OFFERS = {
    "play": "fresh play",
    "sequences": "sequences",
    "trials": "trials of several episodes",
    "next_observations": "next observations",
    "separate_critic": "a separate critic",
    "returns": "value targets",
    "advantages": "advantages",  # with the old probabilities that they go with
    "action_values": "action values",
}
# For each need: whether a run meets it, and otherwise what is missing.
NEEDS: dict[str, tuple[Callable[[Setup], bool], str]] = {
    "pixels": (
        lambda run: any(field.kind == "image" for field in run.spec.fields.values()),
        "image observations, which this environment does not give",
    ),
    "maps": (
        lambda run: any(field.kind in ("image", "grid") for field in run.spec.fields.values()),
        "image or grid observations, which this environment does not give",
    ),
    "vectors": (
        lambda run: any(field.kind == "vector" for field in run.spec.fields.values()),
        "vector observations, which this environment does not give",
    ),
    "discrete_actions": (
        lambda run: isinstance(run.spec.action, Discrete),
        "discrete actions, but this environment's are continuous",
    ),
    "continuous_actions": (
        lambda run: isinstance(run.spec.action, Continuous),
        "continuous actions, but this environment's are discrete",
    ),
    "context_choice": (
        lambda run: run.train.size != 1,
        "a choice of training contexts, but this training set has only one",
    ),
    "slot": (lambda run: True, ""),  # its `layer` hook must find one, which shows once the agent is built
    **dict.fromkeys(("one_tower", *OFFERS), (lambda run: True, "")),  # the learner and the agent see to these
}

_STAGES = ("early", "normal", "late")


def claims_of(method: Method | type[Method]) -> set[str]:
    return method.claims | {f"{term} loss" for term in method.replaces}


class Composition(nn.Module):
    """The methods of a run, in their declared order, behind the hooks that a learner calls."""

    def __init__(self, methods: Iterable[Method], learner: str, setup: Setup, seed: int) -> None:
        super().__init__()
        methods = list(methods)
        _refuse_unless_compatible(methods, learner, setup)
        self.ordered = tuple(sorted(methods, key=lambda method: (_STAGES.index(method.stage), method.name)))
        gamma = reduce(lambda gamma, method: method.training_discount(gamma), self.ordered, setup.gamma)
        setup = replace(setup, gamma=gamma, methods=tuple(map(type, self.ordered)))
        self.seed, self.setup = seed, setup
        self.claims = frozenset(claim for method in methods for claim in claims_of(method))
        self.members = max((method.ensemble_size() for method in methods), default=1)
        self.needs = frozenset(need for method in methods for need in method.requirements())
        self.episodes_per_trial = max((method.episodes_per_trial() for method in methods), default=1)
        self.progress = Progress()
        self.progress.fraction, self.progress.iteration = torch.zeros(()), torch.tensor(0)
        self._placed: set[str] = set()
        for method in self.ordered:
            self._modules[f"{method.name}_"] = method  # the suffix keeps any name clear of Module's own
            method.refer("setup", setup)
            method.refer("_progress", self.progress)
            method.add_module("rng", Rng(seed, f"method/{method.name}", self.progress.now))

    def __iter__(self) -> Iterator[Method]:
        return iter(self.ordered)

    def using(self, hook: str) -> list[Method]:
        """The methods that override a hook."""
        return [method for method in self if getattr(type(method), hook) is not getattr(Method, hook)]

    def fill(self, slot: Slot, module: nn.Module) -> nn.Module:
        for method in self.using("layer"):
            with seeded(self.seed, f"init/{method.name}/{slot.path}"):
                before, module = module, method.layer(slot, module)
            if module is not before:
                self._placed.add(method.name)
        return module

    def build(self, agent: Agent) -> None:
        for method in self:
            if "slot" in method.requirements() and method.name not in self._placed:
                raise UsageError(
                    f"This network has no slot that {method.name} fills: change net.encoder or net.hidden."
                )
            with seeded(self.seed, f"init/{method.name}"):
                method.build(agent)

    def choose(self, count: int) -> TensorDict | None:
        return next((chosen for method in self if (chosen := method.choose(count)) is not None), None)

    def view(self, obs: Observation, role: Role) -> Observation:
        for method in self:
            obs = method.view(obs, role)
        return obs

    def policy(self, agent: Agent, obs: Observation) -> TensorDict:
        """The agent's result under the circumstances in force, as the methods wrap it."""
        network: Network = agent
        for method in self.using("policy"):
            network = partial(_wrapped, method, network, agent)
        return network(obs)

    def td_target(self, agent: Agent, estimate: Estimate, batch: TensorDict) -> TensorDict:
        """The learner's `estimate` for a batch, as the methods wrap it."""
        for method in self.using("td_target"):
            estimate = partial(method.td_target, agent, estimate)
        return estimate(batch)

    def terms(self, hook: str, update: "Update", agent: Agent, batch: TensorDict, *more: TensorDict) -> Terms:
        """What `loss` or `auxiliary_loss` gives in an update. A term that a method replaces keeps its plain name."""
        terms = {}
        for method in self.learning_in(update):
            for name, term in _checked_terms(method, hook, agent, batch, *more).items():
                is_plain = name in method.replaces or name == method.name
                terms[name if is_plain else f"{method.name}/{name}"] = term
        return terms

    def learning_in(self, update: "Update") -> Sequence[Method]:
        return [method for method in self if method.learns_in(update)]


def _wrapped(method: Method, network: Network, agent: Agent, obs: Observation, **circumstances: Any) -> TensorDict:
    with agent.using(**circumstances):
        return method.policy(agent, network, obs)


def _checked_terms(method: Method, hook: str, agent: Agent, batch: TensorDict, *more: TensorDict) -> Terms:
    try:
        terms, samples = getattr(method, hook)(agent, batch, *more), len(batch)
    except KeyError as error:
        if "TensorDict" not in str(error):
            raise
        raise UsageError(f"{method.name}.{hook} asks for what this update lacks: {error.args[0]}.") from error
    if not isinstance(terms, dict):
        raise UsageError(f"{method.name}.{hook} must return a dict of named tensors, not {type(terms).__name__}.")
    for name, term in terms.items():
        if not isinstance(term, Tensor) or term.shape not in ((), (samples,)):
            found = f"has shape {list(term.shape)}" if isinstance(term, Tensor) else f"is a {type(term).__name__}"
            raise UsageError(
                f"The term '{name}' of {method.name} {found}: return a tensor with one entry for each "
                f"of the {samples} samples, or a scalar tensor."
            )
    return terms


def _refuse_unless_compatible(methods: list[Method], learner: str, setup: Setup) -> None:
    for method in methods:
        if method.stage not in _STAGES:
            raise unknown(f"stage of {method.name}", method.stage, _STAGES)
        if method.learners and learner not in method.learners:
            supported = " or ".join(sorted(method.learners))
            raise UsageError(f"{method.name} does not work with {learner}: use learner={supported}.")
        for need in sorted(method.requirements()):
            if need not in NEEDS:
                raise unknown(f"need of {method.name}", need, NEEDS)
            is_met, missing = NEEDS[need]
            if not is_met(setup):
                raise UsageError(f"{method.name} needs {missing}. Change the environment or the method.")
    for first, second in combinations(sorted(methods, key=lambda method: method.name), 2):
        if first.name == second.name:
            raise UsageError(f"The method {first.name} is named twice: name it once.")
        for claim in sorted(claims_of(first) & claims_of(second)):
            raise UsageError(
                f"{first.name} and {second.name} cannot be combined, as each decides the {claim}: use one of them."
            )
