"""Self-expert cloning."""

from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import (
    POLICY,
    Agent,
    Augment,
    AugmentationChoice,
    Categorical,
    Gaussian,
    Observation,
    Target,
    Terms,
    Update,
    as_float,
    option,
)

from ..augmentation.weak import WeaklyAugmented

STRONG_FOR_IMAGES = ["cutout_colour", "sigmoid_conv", "overlay"]
# Small, as the mean matters most. Adam moves the scale's own weights as fast whatever this is.
SPREAD_WEIGHT = 0.1


def cloning_error(agent: Agent, expert: TensorDict, student: TensorDict) -> Tensor:
    """For each sample, the distance between the mean actions and between the log scales, or the KL if discrete."""
    wanted, found = agent.distribution(expert), agent.distribution(student)
    if isinstance(wanted, Categorical):
        return wanted.kl(found)
    assert isinstance(found, Gaussian)
    spread = (found.scale.log() - wanted.scale.log()).abs().mean(-1)
    return ((found.mode() - wanted.mode()).square().sum(-1) + 1e-12).sqrt() + SPREAD_WEIGHT * spread


class SECANT(WeaklyAugmented):
    """Train an expert by RL under weak augmentation, then a fresh student that copies it under strong augmentation.

    The student plays the rest of the budget, and the expert labels its clean observations. With replay the
    student learns from all the steps kept; otherwise from each rollout. The student is what is evaluated.

    Equation: ‖π(strong(o)) - π_expert(o)‖, with one of `strong` drawn for each sample.

    Source: Fan et al. 2021, arXiv:2106.09678. The procedure is from memory and unverified.

    Departures: the student starts from the expert's first weights, and both share one budget. It copies the
    expert's spread too, as it samples its actions. Other methods' losses train only the expert, but their phases
    go on. The paper's learner is SAC; the other ports, and the KL for discrete actions,
    are ours. Without replay the expert sees clean observations.

    Metrics: loss/secant.
    """

    name = "secant"
    needs = {"play"}
    claims = {"tested weights"}
    expert_share: float = option(0.6, "The share of the budget that trains the expert", gt=0, lt=1)
    strong: list[AugmentationChoice] | None = option(
        None, f"By default {', '.join(STRONG_FOR_IMAGES)}; noise for vectors", min_length=1
    )
    lr: float = option(1e-3, "The student's learning rate, which is not annealed", gt=0)

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def build(self, agent: Agent) -> None:
        super().build(agent)
        has_images = any(field.kind == "image" for field in agent.spec.fields.values())
        choices = self.strong or (STRONG_FOR_IMAGES if has_images else ["noise"])
        self.strongly = [Augment(choice, agent.spec) for choice in choices]
        self.expert, self.has_expert = Target(agent), torch.tensor(False)
        """Until the expert is trained, its place holds the student's first weights."""

    def updates(self, updates: list[Update]) -> list[Update]:
        share, learners = self.expert_share, updates[0]
        student = Update(self.name, learners.epochs, learners.minibatches, POLICY, during=(share, 1.0), owner=self.name)
        earlier = [replace(update, during=(update.during[0], min(update.during[1], share))) for update in updates]
        return [*earlier, replace(student, lr=self.lr, anneals=False, noise=False)]

    def learns_in(self, update: Update) -> bool:
        return update.owner == self.name

    def minibatch(self, batch: TensorDict, update: Update) -> TensorDict:
        if not self.learns_in(update):
            return batch
        expert, current, kept = self.expert, self.expert.weights.read(), self.expert.average
        expert.weights.write(current.where(self.has_expert, kept))
        expert.average, self.has_expert = kept.where(self.has_expert, current), torch.ones_like(self.has_expert)
        return batch.set("obs", self.strong_views(batch["obs"]))

    def strong_views(self, obs: Observation) -> Observation:
        sequence, spec = self.call.sequence, self.setup.spec
        chosen = self.rng.integers(len(self.strongly), len(obs) // sequence).repeat_interleave(sequence)
        views = [spec.map(augment(obs, self.rng, sequence), as_float, "image") for augment in self.strongly]

        def pick(*each: Tensor) -> Tensor:
            return torch.stack(each)[chosen, torch.arange(len(chosen), device=chosen.device)]

        return pick(*views) if isinstance(obs, Tensor) else views[0].apply(pick, *views[1:])  # type: ignore[union-attr]

    def loss(self, agent: Agent, batch: TensorDict, out: TensorDict) -> Terms:
        with self.expert.in_use():
            expert = agent(batch["played_obs"])
        return {self.name: cloning_error(agent, expert, out)}
