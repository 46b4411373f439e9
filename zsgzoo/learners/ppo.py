"""Proximal policy optimisation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from zsgzoo.agent import Agent, Net
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Adam, Plan, Step, Workload
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Learner, Update
from zsgzoo.learners.collect import Collector
from zsgzoo.learners.returns import RewardScaler, advantages, standardise
from zsgzoo.learners.trainer import Trainer
from zsgzoo.memory import BYTES_PER_WEIGHT
from zsgzoo.method import Method, Setup, Terms
from zsgzoo.metrics import log
from zsgzoo.options import option


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """-min(r·A, clip(r, 1 ± ε)·A), for each sample."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """½·max((V - R)², (V_old + clip(V - V_old, ±ε) - R)²), for each sample."""
    error = (value - target).square()
    if clip is not None:
        error = torch.maximum(error, (old_value + (value - old_value).clamp(-clip, clip) - target).square())
    return 0.5 * error


class PPO(Learner):
    """Proximal policy optimisation with generalised advantage estimation.

    Equation: -min(r·Â, clip(r, 1 ± clip)·Â) + value·½(V - R)² - entropy·H, with r = π(a|s) / π_old(a|s).

    Source: Schulman et al. 2017, arXiv:1707.06347.

    Departures: advantages are standardised in each minibatch, so that methods can mix samples first. A time
    limit is bootstrapped wherever the environment gives the final observation.

    Metrics: policy/entropy, policy/kl, policy/clip_fraction.
    """

    name = "ppo"
    stacks = True
    envs: int = option(16, "Environments played at once", ge=1, le=65_536)
    rollout: int = option(128, "Steps in each environment between updates", ge=1, le=65_536)
    epochs: int = option(4, "Passes over each rollout", ge=1, le=1000)
    minibatches: int = option(4, "Gradient steps in each pass", ge=1)
    lr: float = option(1e-3, "Adam's learning rate", ge=0)
    anneal: bool = option(True, "Lower the learning rate linearly to 0")
    gamma: float = option(0.99, "Discount", ge=0, le=1)
    gae_lambda: float = option(0.95, "Weight of longer returns in advantages", ge=0, le=1)
    clip: float = option(0.2, "Clip range of the probability ratio", gt=0)
    value_clip: PositiveFloat | None = option(0.2, "Clip range of the value's change; null for none")
    value: float = option(0.5, "Weight of the value loss", ge=0)
    entropy: float = option(0.01, "Weight of the entropy bonus", ge=0)
    max_grad_norm: PositiveFloat | None = option(0.5, "Gradients are clipped to this norm; null for none")
    adam_eps: float = option(1e-5, "Adam's epsilon", gt=0)
    scale_rewards: bool = option(True, "Divide rewards by the running deviation of the discounted return")
    scale_gamma: float | None = option(None, "The discount of that return, if not gamma", ge=0, le=1)
    sequence: PositiveInt | None = option(None, "Steps replayed in order when a method needs it; by default up to 16")

    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        return Setup(spec, train, self.envs, self.rollout, self.gamma, steps, self.unlogged_objective)

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        super().build(spec, train, methods, net, steps, seed)
        self.scaler = RewardScaler(self.envs, self.gamma if self.scale_gamma is None else self.scale_gamma)
        self.updates = [Update("update", self.epochs, self.minibatches)]
        for method in self.methods:
            self.updates = method.updates(self.updates)
        self.sequence_length = self._choose_sequence_length()

    def start(self, envs: Batch, plan: Plan) -> None:
        self.collector = Collector(Actor(self.agent, self.methods, "act"), envs, self, plan, self.seed)
        self.agent.micro_batch = plan.micro_batch
        self.to(plan.device)
        adam = partial(Adam, max_norm=self.max_grad_norm, eps=self.adam_eps)
        for update in self.updates:
            self.trainers[f"{update.name}_"] = Trainer(self, update, self.sequence_length, plan, adam)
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
            advantage = advantages(reward, value, rollout["next_value"], ended, self.gamma, self.gae_lambda)
            rollout["advantage"], rollout["return"] = advantage, advantage + value
            for method in self.methods:
                rollout.update(method.rollout(self.agent, rollout) or {})
        return rollout

    def prepare(self, batch: TensorDict) -> TensorDict:
        return batch.set("advantage", standardise(batch["advantage"])) if "advantage" in batch else batch

    def objective(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        terms = {}
        if "policy" in agent.call.parts:
            policy = agent.distribution(out)
            log_ratio = policy.log_prob(batch["action"]) - batch["log_prob"]
            ratio, entropy = log_ratio.exp(), out["entropy"] if "entropy" in out else policy.entropy()
            terms["policy"] = clipped_policy_loss(ratio, batch["advantage"], self.clip)
            terms["entropy"] = -self.entropy * entropy
            with torch.no_grad():
                log("policy/entropy", entropy)
                log("policy/kl", ratio - 1 - log_ratio)
                log("policy/clip_fraction", (ratio - 1).abs() > self.clip)
        if "value" in agent.call.parts:
            error = clipped_value_loss(out["value"], batch["value"], batch["return"], self.value_clip)
            terms["value"] = self.value * error
        return terms

    def learning_rate(self, update: Update) -> float | Tensor:
        lr = self.lr if update.lr is None else update.lr
        return lr * (1 - self.methods.progress.fraction) if self.anneal else lr

    def _conclude(self, obs: Tensor) -> tuple[()]:
        # The normalisers change only now, so that the update saw the inputs that the policy acted on.
        self.agent.observe(obs)
        progress = self.methods.progress
        progress.iteration = progress.iteration + 1
        progress.fraction = progress.iteration / self.setup.iterations
        return ()

    def workload(self, simulates_on_host: bool) -> Workload:
        iterations = self.setup.iterations
        updates = sum(iterations // u.every * u.epochs * u.minibatches for u in self.updates if u.every)
        return Workload(
            acting_steps=iterations * self.rollout,
            updates=updates,
            minibatch=self.steps_per_iteration // self.minibatches,
            activations=self.agent.activations,
            convolutional=self.agent.convolutional,
            simulates_on_host=simulates_on_host,
        )

    def memory_needs(self, plan: Plan) -> dict[str, int]:
        samples, spec = self.steps_per_iteration, self.setup.spec
        frames = 2 if "next_observations" in self.methods.needs else 1
        context = self.setup.train.fixed(1, "memory").bytes()
        passing = min(samples // self.minibatches, plan.micro_batch or samples)
        return {
            "the rollout, ppo.envs by ppo.rollout": samples * (frames * spec.observation_bytes + 2 * context + 64),
            "a minibatch's activations, which more ppo.minibatches divide": 4 * passing * self.agent.activations,
            "the network": BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in self.parameters()),
        }

    def shortened(self) -> dict[str, Any]:
        parts = math.gcd(self.rollout, self.minibatches)
        return {"rollout": self.rollout // parts, "minibatches": self.minibatches // parts, "sequence": None}

    def _choose_sequence_length(self) -> int:
        samples = self.steps_per_iteration
        if samples < 2 * self.minibatches:
            raise UsageError(
                f"ppo.minibatches={self.minibatches} leaves fewer than 2 of a rollout's {samples} steps in each: "
                "lower it, or raise ppo.envs or ppo.rollout."
            )
        if "sequences" not in self.methods.needs:
            return 1
        fitting = [n for n in range(1, self.rollout + 1) if self.rollout % n == 0 and samples // n >= self.minibatches]
        if self.sequence is None:
            # A rollout of prime length is replayed whole, as single steps would teach a memory nothing.
            return max((n for n in fitting if 4 <= n <= 16), default=fitting[-1])
        if self.sequence not in fitting:
            raise UsageError(
                f"ppo.sequence={self.sequence} must divide ppo.rollout={self.rollout} and leave a sequence for "
                f"each minibatch: use one of {', '.join(map(str, fitting))}."
            )
        return self.sequence
