"""What learners that play share: environments, a budget, and the methods' view of each fresh rollout."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Net
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Plan, Step, Workload
from zsgzoo.engine.optimiser import Optimiser
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Spec
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Learner
from zsgzoo.learners.budget import EpisodeBudget
from zsgzoo.learners.collect import Collector
from zsgzoo.learners.trainer import Trainer
from zsgzoo.method import Method, Setup
from zsgzoo.options import option


class Playing(Learner):
    offers = {"play", "sequences", "next_observations", "returns"}
    envs: int = option(16, "Environments played at once", ge=1, le=65_536)
    rollout: int = option(128, "Actions in each environment between updates", ge=1, le=65_536)
    lr: float = option(1e-3, "The learning rate", ge=0)
    gamma: float = option(0.99, "Discount", ge=0, le=1)
    max_grad_norm: PositiveFloat | None = option(0.5, "Gradients are clipped to this norm; null for none")

    @abstractmethod
    def optimiser(self, parameters: Sequence[nn.Parameter]) -> Optimiser: ...

    @abstractmethod
    def new_collector(self, actor: Actor, envs: Batch, plan: Plan) -> Collector: ...

    @abstractmethod
    def evaluate_steps(self, rollout: TensorDict) -> None:
        """Add to a fresh rollout, whose rewards the methods have had their say on."""

    @abstractmethod
    def choose_sequence_length(self) -> int:
        """How many steps are replayed in order, where a method needs that."""

    @property
    @abstractmethod
    def minibatch_size(self) -> int: ...

    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        return Setup(spec, train, self.envs, self.rollout, self.gamma, steps, self.unlogged_objective)

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        super().build(spec, train, methods, net, steps, seed)
        self.budget = EpisodeBudget()
        if "sequences" in self.methods.needs:
            self.refer("sequence_length", self.choose_sequence_length())

    def limit_episodes(self, count: int) -> None:
        self.budget.limit = count

    def episodes_done(self) -> dict[str, int]:
        return {"played": int(self.budget.played), "kept": int(self.budget.kept)}

    def start(self, envs: Batch, plan: Plan) -> None:
        self.collector = self.new_collector(Actor(self.agent, self.methods, "act"), envs, plan)
        self.agent.micro_batch = plan.micro_batch
        self.to(plan.device)
        for update in self.updates:
            self.trainers[f"{update.name}_"] = Trainer(self, update, self.sequence_length, plan, self.optimiser)
        self.to(plan.device)
        self.assess = Step("advantages", self._assess, self, plan)
        self.conclude = Step("statistics", self._conclude, self, plan)
        self.collector.start()

    def restart_episodes(self) -> None:
        self.collector.restart()

    def play(self) -> TensorDict:
        """A fresh rollout [envs, time]."""
        return self.assess(self.collector.collect())

    @torch.no_grad()
    def _assess(self, rollout: TensorDict) -> TensorDict:
        with self.agent.using(role="update"):
            for method in self.methods.using("reward"):
                rollout["reward"] = method.reward(self.agent, rollout)
            rollout["unscaled_reward"] = rollout["reward"]
            self.evaluate_steps(rollout)
            for method in self.methods:
                rollout.update(method.rollout(self.agent, rollout) or {})
        self.budget.spend(rollout["done"], rollout.get("weight", None))
        return rollout

    def _conclude(self, obs: Tensor) -> tuple[()]:
        # The normalisers change only now, so that the update saw the inputs that the policy acted on.
        self.agent.observe(obs)
        self.count_iteration()
        if self.budget.limit:
            progress = self.methods.progress
            progress.fraction = progress.fraction.maximum(self.budget.share_spent()).clamp(max=1)
            self.stopped = self.stopped | (self.budget.kept >= self.budget.limit)
        return ()

    def workload(self, simulates_on_host: bool) -> Workload:
        return Workload(
            acting_steps=self.setup.iterations * self.rollout,
            updates=self.gradient_steps,
            minibatch=self.minibatch_size,
            activations=self.agent.activations,
            convolutional=self.agent.convolutional,
            simulates_on_host=simulates_on_host,
        )
