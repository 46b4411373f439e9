"""What learners with action values share: play a little, keep it, and learn from all that is kept."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo.agent import ActionValues, Net
from zsgzoo.agent.distributions import Distribution
from zsgzoo.contexts import ContextSet
from zsgzoo.engine import Adam, Plan
from zsgzoo.envs.base import Batch
from zsgzoo.envs.spaces import Observation, Spec
from zsgzoo.errors import UsageError
from zsgzoo.learners.actor import Actor
from zsgzoo.learners.base import Update
from zsgzoo.learners.collect import Collector
from zsgzoo.learners.playing import Playing
from zsgzoo.learners.replay import Replay
from zsgzoo.memory import BYTES_PER_WEIGHT, refuse_unless_it_fits
from zsgzoo.method import Method, Setup
from zsgzoo.options import option
from zsgzoo.rng import Rng
from zsgzoo.state import Dials

# Of a rollout's fields, these describe the policy that played it or its episode, which no later update asks about.
NOT_KEPT = ("logits", "loc", "scale", "success", "episode_return", "truncated", "trial_done")


class OffPolicy(Playing):
    """A subclass gives its agent, how it explores, the value of a next state, and its loss terms."""

    offers = Playing.offers | {"action_values"}
    defaults = {"eval.actions": "greedy"}
    envs, rollout = 4, 8
    max_grad_norm: PositiveFloat | None = None
    batch: int = option(256, "Samples in each gradient step", ge=2, le=1_000_000)
    replay_ratio: float = option(1.0, "Gradient steps for each action taken", gt=0, le=1000)
    capacity: int = option(1_000_000, "Actions that the replay buffer keeps", ge=1, le=10**9)
    memmap: str | None = option(None, "A folder for the buffer's temporary files; by default it is in memory")
    warmup: int = option(1000, "Actions taken at random before learning starts", ge=0)
    n_step: int = option(1, "Rewards that a target sums before it bootstraps", ge=1, le=1000)
    reward_clip: PositiveFloat | None = option(None, "Rewards are learnt from within plus and minus this")
    target_every: int = option(1, "Gradient steps between moves of the target network", ge=1)
    target_rate: float = option(0.005, "The share of the way that it then moves", gt=0, le=1)
    adam_eps: float = option(1e-8, "Adam's epsilon", gt=0)
    sequence: int = option(16, "Steps replayed in order when a method needs it", ge=1, le=4096)

    agent: ActionValues
    buffer: ClassVar[Replay | None]

    @abstractmethod
    def explore(self, policy: Distribution, uniform: Tensor) -> Tensor:
        """The action to take in training."""

    @abstractmethod
    def bootstrap(self, obs: Observation) -> dict[str, Any]:
        """For next observations: the target network's result `next`, and `next_action`, `next_q` and `next_value`."""

    def target_rates(self) -> tuple[float, ...]:
        """One for the whole target network, or the towers' and the heads'."""
        return (self.target_rate,)

    def describe(self, spec: Spec, train: ContextSet, steps: int) -> Setup:
        return replace(super().describe(spec, train, steps), replays=True, target_every=self.target_every)

    def build(self, spec: Spec, train: ContextSet, methods: Sequence[Method], net: Net, steps: int, seed: int) -> None:
        super().build(spec, train, methods, net, steps, seed)
        if self.setup.iterations * self.updates[0].during[1] <= self._warmup_iterations:
            raise UsageError(
                f"With steps={steps}, the time to learn ends within the {self.warmup:,} actions of {self.name}.warmup, "
                "so nothing would be learnt: raise the one, or lower the other."
            )
        self.agent.target.follow(1.0)  # a method may have changed the first weights
        self.dials = Dials(lr=self.lr)
        self.rng, self.replay_rng = Rng(seed, "learner"), Rng(seed, "replay")
        self.refer("buffer", None)

    def own_update(self) -> Update:
        return Update("update", 1, max(1, round(self.replay_ratio * self.envs * self.rollout)))

    def optimiser(self, parameters: Sequence[nn.Parameter]) -> Adam:
        return Adam(parameters, self.max_grad_norm, self.adam_eps)

    def learning_rate(self, update: Update) -> float | Tensor:
        return self.dials.lr if update.lr is None else update.lr

    def choose_sequence_length(self) -> int:
        if self.n_step > 1:
            raise UsageError(f"A method needs sequences, which have one-step targets: set {self.name}.n_step=1.")
        if self.batch % self.sequence:
            raise UsageError(f"{self.name}.sequence={self.sequence} must divide {self.name}.batch={self.batch}.")
        return self.sequence

    def new_collector(self, actor: Actor, envs: Batch, plan: Plan) -> Collector:
        collector = Collector(actor, envs, self, plan, self.seed)
        collector.refer("explore", self.explore)
        return collector

    def start(self, envs: Batch, plan: Plan) -> None:
        refuse_unless_it_fits(self._host_needs())
        self.refer("buffer", Replay(self.setup.spec, self.envs, self._capacity, self._span, self.memmap))
        self.device = plan.device
        super().start(envs, plan)

    def iterate(self) -> None:
        rollout = self._play_and_keep()
        if self.iterations >= self._warmup_iterations:
            self.learn_from(self._draw())
        self.run_phases(rollout)
        self.conclude(rollout["obs"])

    def gather(self) -> TensorDict:
        self._play_and_keep()
        return self._draw()

    def finish(self) -> None:
        super().finish()
        self.refer("buffer", None)  # a finished run needs none, and its checkpoint stays small

    def kept_experience(self) -> Mapping[str, Any]:
        return self.buffer.state() if self.buffer else {}

    def restore_experience(self, kept: Mapping[str, Any]) -> None:
        if self.buffer and kept:
            self.buffer.restore(kept)

    def evaluate_steps(self, rollout: TensorDict) -> None:
        if self.reward_clip:  # the environment's, so that a bonus still counts beside a clipped reward
            raw = rollout["raw_reward"]
            rollout["reward"] = rollout["reward"] - raw + raw.clamp(-self.reward_clip, self.reward_clip)

    @property
    def is_warming_up(self) -> Tensor:
        return self.methods.progress.iteration < math.ceil(self.warmup / (self.envs * self.rollout))

    def _play_and_keep(self) -> TensorDict:
        assert self.buffer
        rollout = self.play()
        levels = [("context", key) for key, column in rollout["context"].items() if column.ndim > 2]
        self.buffer.add(rollout.exclude(*NOT_KEPT, *levels))
        return rollout

    def _draw(self) -> TensorDict:
        """The samples of all this iteration's gradient steps."""
        assert self.buffer
        count, length = self.own_update().minibatches * self.batch // self.sequence_length, self.sequence_length
        return self.buffer.draw(count, length, self.n_step, self.setup.gamma, self.replay_rng, self.device)

    @torch.no_grad()
    def complete(self, batch: TensorDict) -> TensorDict:
        if self.sequence_length > 1:  # a stored memory is as old as its step, so it is replayed up to each
            out = self.agent(batch["obs"])
            batch["next_carry"].update({key: out[key] for key in self.agent.carry_sizes if key in out})
        parts = self.methods.td_target(self.agent, self._estimate, batch)
        batch["return"] = parts["reward"] + parts["discount"] * parts["next_value"]
        return batch.update({"error_weight": parts["weight"]} if "weight" in parts else {})

    def _estimate(self, batch: TensorDict) -> TensorDict:
        obs = self.methods.view(batch.get("bootstrap_obs", batch["next_obs"]), "target")
        with self.agent.using(carry=batch.get("bootstrap_carry", batch.get("next_carry", {})), sequence=1, given={}):
            following = self.bootstrap(obs)
        sums = {"reward": batch["n_step_reward"][:, None], "discount": batch["discount"][:, None]}
        return TensorDict(following | sums, batch.shape)

    def over_members(self, losses: Tensor, batch: TensorDict, *weights: str) -> Tensor:
        """The mean of `losses` [batch, members], each times the step's `weight` and any other named."""
        for key in ("weight", *weights):
            losses = losses * batch[key].reshape(len(batch), -1) if key in batch else losses
        return losses.mean(1)

    def stepped(self) -> None:
        self.agent.gradient_steps = self.agent.gradient_steps + 1
        is_due = self.target_every == 1 or self.agent.gradient_steps % self.target_every == 0
        self.agent.target.follow(*(rate * is_due for rate in self.target_rates()))

    @property
    def minibatch_size(self) -> int:
        return self.batch

    @property
    def _span(self) -> int:
        return max(self.rollout, self.n_step, self.sequence_length)

    @property
    def _warmup_iterations(self) -> int:
        """Those without updates. The rollout that completes the warm-up is followed by the first."""
        actions = max(self.warmup, self.envs * self._span)
        return math.ceil(actions / (self.envs * self.rollout)) - 1

    @property
    def _capacity(self) -> int:
        return min(self.capacity, self.setup.iterations * self.envs * self.rollout)

    def _host_needs(self) -> dict[str, int]:
        size = 0 if self.memmap else Replay.bytes_needed(self.setup.spec, self.envs, self._capacity, self._span)
        return {f"the replay buffer, {self.name}.capacity, unless {self.name}.memmap names a folder": size}

    def memory_needs(self, plan: Plan) -> dict[str, int]:
        drawn = self.own_update().minibatches * self.batch * 2 * self.setup.spec.observation_bytes
        passing = min(self.batch, plan.micro_batch or self.batch)
        return (self._host_needs() if plan.device == "cpu" else {}) | {
            f"an iteration's samples, {self.name}.envs by {self.name}.rollout minibatches": drawn,
            f"a minibatch's activations, {self.name}.batch": 4 * passing * self.agent.activations,
            "the network": BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in self.parameters()),
        }

    def steady(self) -> dict[str, Any]:
        return {"warmup": 0}

    def shortened(self) -> dict[str, Any]:
        return {"rollout": min(self.rollout, math.ceil(1 / (self.replay_ratio * self.envs)))}
