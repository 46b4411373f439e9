"""What on-policy actor-critics share: play a rollout, estimate its advantages, and learn from it."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import Agent, Net
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Plan
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Update
from zsgzoo.learners.collect import Collector
from zsgzoo.learners.playing import Playing
from zsgzoo.learners.returns import RewardScaler, advantages, standardise
from zsgzoo.learners.valuing import ValuingCollector
from zsgzoo.memory import BYTES_PER_WEIGHT
from zsgzoo.method import Method, Terms
from zsgzoo.metrics import log
from zsgzoo.options import option
from zsgzoo.state import Dials


class OnPolicy(Playing):
    """A subclass gives its update, its optimiser, and the policy's and the value's loss for each sample.

    A method's `rollout` hook may give each step a `weight` of at least 0, by which the learner's loss terms and
    the standardising of advantages count it. Only ratios matter, and 0 drops the step.
    """

    stacks = True
    offers = Playing.offers | {"trials", "separate_critic", "advantages"}
    terms = {"policy", "entropy", "value"}
    anneal: bool = option(True, "Lower the learning rate linearly to 0")
    gae_lambda: float = option(0.95, "Weight of longer returns in advantages", ge=0, le=1)
    standardise: bool = option(True, "Standardise the advantages of each minibatch")
    value: float = option(0.5, "Weight of the value loss", ge=0)
    entropy: float = option(0.01, "Weight of the entropy bonus", ge=0)
    scale_rewards: bool = option(True, "Divide rewards by the running deviation of the discounted return")
    scale_gamma: float | None = option(None, "The discount of that return, if not gamma", ge=0, le=1)
    sequence: PositiveInt | None = option(None, "Steps replayed in order when a method needs it; by default up to 16")

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, batch: TensorDict) -> Tensor: ...

    @abstractmethod
    def value_loss(self, value: Tensor, batch: TensorDict) -> Tensor: ...

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        super().build(spec, train, methods, net, steps, seed)
        gamma = self.setup.gamma
        self.dials = Dials(lr=self.lr, gamma=gamma, gae_lambda=self.gae_lambda, value=self.value, entropy=self.entropy)
        self.scaler = RewardScaler(self.envs, gamma if self.scale_gamma is None else self.scale_gamma)

    def new_collector(self, actor: Actor, envs: Batch, plan: Plan) -> Collector:
        return ValuingCollector(actor, envs, self, plan, self.seed)

    def restart_episodes(self) -> None:
        super().restart_episodes()
        self.scaler.carried = torch.zeros_like(self.scaler.carried)

    def gather(self) -> TensorDict:
        return self.play()

    def iterate(self) -> None:
        rollout = self.gather()
        self.learn_from(rollout)
        self.run_phases(rollout)
        self.conclude(rollout["obs"])

    def evaluate_steps(self, rollout: TensorDict) -> None:
        reward, value, ended = rollout["reward"], rollout["value"], rollout["trial_done"]
        reward, scale = self.scaler(reward, ended) if self.scale_rewards else (reward, reward.new_ones(()))
        rollout["reward"], rollout["reward_scale"] = reward, scale.expand_as(reward).contiguous()
        advantage = advantages(reward, value, rollout["next_value"], ended, self.dials.gamma, self.dials.gae_lambda)
        rollout["advantage"], rollout["return"] = advantage, advantage + value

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
        return lr * (1 - self.methods.progress.fraction) if self.anneal and update.anneals else lr

    @property
    def minibatch_size(self) -> int:
        return self.envs * self.rollout // self.own_update().minibatches

    def memory_needs(self, plan: Plan) -> dict[str, int]:
        samples, spec = self.envs * self.rollout, self.setup.spec
        frames = 2 if "next_observations" in self.methods.needs else 1
        context = self.setup.train.fixed(1, "memory").bytes()
        step_bytes = frames * spec.observation_bytes + 2 * context + 64
        divisor = f"more {self.name}.minibatches" if hasattr(self, "minibatches") else f"fewer {self.name}.envs"
        passing = min(self.minibatch_size, plan.micro_batch or samples)
        return {
            f"the rollout, {self.name}.envs by {self.name}.rollout": samples * step_bytes,
            f"a minibatch's activations, which {divisor} divide": 4 * passing * self.agent.activations,
            "the network": BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in self.parameters()),
        }

    def choose_sequence_length(self) -> int:
        fitting = [n for n in range(1, min(self.rollout, self.minibatch_size) + 1) if self.rollout % n == 0]
        if self.sequence is None:
            # A rollout of prime length is replayed whole, as single steps would teach a memory nothing.
            return max((n for n in fitting if 4 <= n <= 16), default=fitting[-1])
        if self.sequence not in fitting:
            raise UsageError(
                f"{self.name}.sequence={self.sequence} must divide {self.name}.rollout={self.rollout} and leave a "
                f"sequence for each minibatch: use one of {', '.join(map(str, fitting))}."
            )
        return self.sequence
