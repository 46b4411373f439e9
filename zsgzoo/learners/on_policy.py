"""What on-policy actor-critics share: play a rollout, estimate its advantages, and learn from it."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import Agent, Net
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Plan, Step, Workload
from zsgzoo.engine.optimiser import Optimiser
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Learner, Update
from zsgzoo.learners.budget import EpisodeBudget
from zsgzoo.learners.collect import Collector
from zsgzoo.learners.returns import RewardScaler, advantages, standardise
from zsgzoo.learners.trainer import Trainer
from zsgzoo.memory import BYTES_PER_WEIGHT
from zsgzoo.method import Method, Setup, Terms
from zsgzoo.metrics import log
from zsgzoo.options import option
from zsgzoo.state import Dials


class OnPolicy(Learner):
    """A subclass gives its update, its optimiser, and the policy's and the value's loss for each sample.

    A method's `rollout` hook may give each step a `weight` of at least 0, by which the learner's loss terms and
    the standardising of advantages count it. Only ratios matter, and 0 drops the step.
    """

    stacks = True
    envs: int = option(16, "Environments played at once", ge=1, le=65_536)
    rollout: int = option(128, "Steps in each environment between updates", ge=1, le=65_536)
    lr: float = option(1e-3, "The learning rate", ge=0)
    anneal: bool = option(True, "Lower the learning rate linearly to 0")
    gamma: float = option(0.99, "Discount", ge=0, le=1)
    gae_lambda: float = option(0.95, "Weight of longer returns in advantages", ge=0, le=1)
    standardise: bool = option(True, "Standardise the advantages of each minibatch")
    value: float = option(0.5, "Weight of the value loss", ge=0)
    entropy: float = option(0.01, "Weight of the entropy bonus", ge=0)
    max_grad_norm: PositiveFloat | None = option(0.5, "Gradients are clipped to this norm; null for none")
    scale_rewards: bool = option(True, "Divide rewards by the running deviation of the discounted return")
    scale_gamma: float | None = option(None, "The discount of that return, if not gamma", ge=0, le=1)
    sequence: PositiveInt | None = option(None, "Steps replayed in order when a method needs it; by default up to 16")

    @abstractmethod
    def own_update(self) -> Update: ...

    @abstractmethod
    def optimiser(self, parameters: Sequence[nn.Parameter]) -> Optimiser: ...

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, batch: TensorDict) -> Tensor: ...

    @abstractmethod
    def value_loss(self, value: Tensor, batch: TensorDict) -> Tensor: ...

    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        return Setup(spec, train, self.envs, self.rollout, self.gamma, steps, self.unlogged_objective)

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        super().build(spec, train, methods, net, steps, seed)
        self.dials = Dials(self, "lr", "gamma", "gae_lambda", "value", "entropy")
        self.scaler = RewardScaler(self.envs, self.gamma if self.scale_gamma is None else self.scale_gamma)
        self.budget = EpisodeBudget()
        self.updates = [self.own_update()]
        for method in self.methods:
            self.updates = method.updates(self.updates)
        self.sequence_length = self._choose_sequence_length()

    def limit_episodes(self, count: int) -> None:
        self.budget.limit = count

    def episodes_done(self) -> dict[str, int]:
        return {"played": int(self.budget.played), "kept": int(self.budget.kept)}

    def start(self, envs: Batch, plan: Plan) -> None:
        self.collector = Collector(Actor(self.agent, self.methods, "act"), envs, self, plan, self.seed)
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
        self.scaler.carried = torch.zeros_like(self.scaler.carried)

    def gather(self) -> TensorDict:
        return self.assess(self.collector.collect())

    def iterate(self) -> None:
        rollout, iteration = self.gather(), self.iterations
        for update in self.updates:
            if update.every and iteration % update.every == 0:
                self.optimise(update, rollout)
        with self.agent.using(role="update"):
            for method in self.methods:
                method.phase(self, rollout)
        self.conclude(rollout["obs"])

    def optimise(self, update: Update, experience: TensorDict) -> None:
        self.trainers[f"{update.name}_"](experience)

    def replay(self, update: Update, experience: TensorDict, keys: Sequence[str]) -> TensorDict:
        return self.trainers[f"{update.name}_"].replay(experience, keys)  # type: ignore[operator]

    @torch.no_grad()
    def _assess(self, rollout: TensorDict) -> TensorDict:
        with self.agent.using(role="update"):
            for method in self.methods.using("reward"):
                rollout["reward"] = method.reward(self.agent, rollout)
            reward, value, ended = rollout["reward"], rollout["value"], rollout["trial_done"]
            rollout["unscaled_reward"] = reward
            reward, scale = self.scaler(reward, ended) if self.scale_rewards else (reward, reward.new_ones(()))
            rollout["reward"], rollout["reward_scale"] = reward, scale.expand_as(reward).contiguous()
            advantage = advantages(reward, value, rollout["next_value"], ended, self.dials.gamma, self.dials.gae_lambda)
            rollout["advantage"], rollout["return"] = advantage, advantage + value
            for method in self.methods:
                rollout.update(method.rollout(self.agent, rollout) or {})
        self.budget.spend(rollout["done"], rollout.get("weight", None))
        return rollout

    def prepare(self, batch: TensorDict) -> TensorDict:
        if "weight" in batch:
            batch["weight"] = batch["weight"] / batch["weight"].mean().clamp(min=1e-12)
        if self.standardise and "advantage" in batch:
            batch["advantage"] = standardise(batch["advantage"], batch.get("weight", None))
        return batch

    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        terms = {}
        if "policy" in agent.call.parts:
            policy = agent.distribution(out)
            log_prob = policy.log_prob(batch["action"])
            entropy = out["entropy"] if "entropy" in out else policy.entropy()
            terms["policy"] = self.policy_loss(log_prob, batch)
            terms["entropy"] = -self.dials.entropy * entropy
            log("policy/entropy", entropy)
        if "value" in agent.call.parts:
            terms["value"] = self.dials.value * self.value_loss(out["value"], batch)
        return {name: batch["weight"] * term for name, term in terms.items()} if "weight" in batch else terms

    def learning_rate(self, update: Update) -> float | Tensor:
        lr = self.dials.lr if update.lr is None else update.lr
        return lr * (1 - self.methods.progress.fraction) if self.anneal else lr

    def _conclude(self, obs: Tensor) -> tuple[()]:
        # The normalisers change only now, so that the update saw the inputs that the policy acted on.
        self.agent.observe(obs)
        progress = self.methods.progress
        progress.iteration = progress.iteration + 1
        progress.fraction = progress.iteration / self.setup.iterations
        if self.budget.limit:
            progress.fraction = progress.fraction.maximum(self.budget.share_spent()).clamp(max=1)
            self.stopped = self.stopped | (self.budget.kept >= self.budget.limit)
        return ()

    def workload(self, simulates_on_host: bool) -> Workload:
        iterations = self.setup.iterations
        updates = sum(iterations // u.every * u.epochs * u.minibatches for u in self.updates if u.every)
        return Workload(
            acting_steps=iterations * self.rollout,
            updates=updates,
            minibatch=self.steps_per_iteration // self.own_update().minibatches,
            activations=self.agent.activations,
            convolutional=self.agent.convolutional,
            simulates_on_host=simulates_on_host,
        )

    def memory_needs(self, plan: Plan) -> dict[str, int]:
        samples, spec = self.steps_per_iteration, self.setup.spec
        frames = 2 if "next_observations" in self.methods.needs else 1
        context = self.setup.train.fixed(1, "memory").bytes()
        step_bytes = frames * spec.observation_bytes + 2 * context + 64
        divisor = f"more {self.name}.minibatches" if hasattr(self, "minibatches") else f"fewer {self.name}.envs"
        passing = min(samples // self.own_update().minibatches, plan.micro_batch or samples)
        return {
            f"the rollout, {self.name}.envs by {self.name}.rollout": samples * step_bytes,
            f"a minibatch's activations, which {divisor} divide": 4 * passing * self.agent.activations,
            "the network": BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in self.parameters()),
        }

    def _choose_sequence_length(self) -> int:
        if "sequences" not in self.methods.needs:
            return 1
        most = self.steps_per_iteration // self.own_update().minibatches
        fitting = [n for n in range(1, min(self.rollout, most) + 1) if self.rollout % n == 0]
        if self.sequence is None:
            # A rollout of prime length is replayed whole, as single steps would teach a memory nothing.
            return max((n for n in fitting if 4 <= n <= 16), default=fitting[-1])
        if self.sequence not in fitting:
            raise UsageError(
                f"{self.name}.sequence={self.sequence} must divide {self.name}.rollout={self.rollout} and leave a "
                f"sequence for each minibatch: use one of {', '.join(map(str, fitting))}."
            )
        return self.sequence
