"""Reinforcement learning with augmented data."""

from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor

from zsgzoo import Agent, Augment, AugmentationChoice, Method, Observation, Role, UsageError, as_bytes, option


class RAD(Method):
    """Act and learn on augmented observations, with the learner's loss unchanged.

    Each environment keeps one draw for a whole rollout, and the augmented frame is the one that is stored,
    so the probability ratio stays right. Under SAC and DQN acting is clean, and each replayed observation and each
    next one gets a draw of its own. Evaluation is on clean observations.

    Equation: the learner's, with f(s) in place of s.

    Source: Laskin et al. 2020, arXiv:2004.14990, and its code. Under PPO, `when=update` is the naive baseline
    of Raileanu et al. 2021, from memory and unverified.

    Departures: the paper crops a frame that was rendered larger; ours shifts one of the usual size. Pixels
    are rounded and clipped to uint8, which cuts off the negative values of random_conv.

    Metrics: none of its own.
    """

    name = "rad"
    claims = {"augmented view"}
    defaults_under = {learner: {"when": "update"} for learner in ("sac", "dqn", "imitation")}
    augmentation: AugmentationChoice = option("auto", "Names joined by +; auto is shift, or amplitude for vectors")
    when: Literal["act", "update"] = option("act", "With update, acting is clean, and the ratio starts away from 1")
    probability: float = option(1.0, "The chance that a draw is applied", ge=0, le=1)

    def keeps_ratio(self) -> bool:
        return self.when == "act"

    def zero_strength(self) -> dict[str, Any]:
        return {"probability": 0}

    def build(self, agent: Agent) -> None:
        if self.when == "act" and (self.setup.replays or self.setup.drawn):
            raise UsageError(f"This learner keeps clean observations: use {self.name}.when=update.")
        self.augment = Augment(self.augmentation, agent.spec, auto=("shift", "amplitude"))

    def view(self, obs: Observation, role: Role) -> Observation:
        if role not in {"act": ("act",), "update": ("update", "target")}[self.when]:
            return obs
        sequence, spec = self.call.sequence, self.setup.spec
        with self.rng.held() if role == "act" else nullcontext():
            changed = spec.map(self.augment(obs, self.rng, sequence), as_bytes, "image")
            if self.probability == 1:
                return changed
            chosen = (self.rng.uniform(len(obs) // sequence) < self.probability).repeat_interleave(sequence)

        def either(new: Tensor, old: Tensor) -> Tensor:
            return torch.where(chosen.view(-1, *[1] * (new.ndim - 1)), new, old)

        return either(changed, obs) if isinstance(obs, Tensor) else changed.apply(either, obs)  # type: ignore[union-attr]
