"""DrAC with its augmentation chosen by a bandit."""

from contextlib import suppress
from functools import partial

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from zsgzoo import Agent, Augment, AugmentationChoice, Observation, UsageError, as_float, option, switch

from .drac import Consistency

IMAGE_ARMS = ("crop", "random_conv", "greyscale", "flip", "rotate", "cutout", "cutout_colour", "colour_jitter")
VECTOR_ARMS = ("amplitude", "noise")


class Bandit(nn.Module):
    """Upper confidence bounds on each arm's latest credits. Counts and the round start at 1."""

    def __init__(self, arms: int, window: int, exploration: float) -> None:
        super().__init__()
        self.exploration = exploration
        self.credits: Tensor = nn.Buffer(torch.zeros(arms, window, dtype=torch.float64))
        self.counts: Tensor = nn.Buffer(torch.ones(arms, dtype=torch.int64))

    def means(self) -> Tensor:
        return self.credits.sum(1) / (self.counts - 1).clamp(1, self.credits.shape[1])

    def choose(self) -> Tensor:
        rounds = (self.counts - 1).sum().double() + 1
        return (self.means() + self.exploration * (rounds.log() / self.counts).sqrt()).argmax()

    def credit(self, played: Tensor, feedback: Tensor) -> None:
        """`played` marks at most one arm."""
        pushed = torch.cat([self.credits[:, 1:], feedback.double().expand(len(played), 1)], 1)
        self.credits, self.counts = torch.where(played[:, None], pushed, self.credits), self.counts + played


class UCBDrAC(Consistency):
    """DrAC, with a bandit choosing the augmentation for each update.

    An arm is credited with the mean return target of the rollout that follows its update. Nothing forces
    every arm to be tried, and a sampler that changes the mix of levels makes the credits drift.

    Equation: arm = argmax Q + exploration·√(ln t / N), with Q the mean of the arm's last `window` credits.

    Source: Raileanu et al. 2021, arXiv:2006.12862, and its code.

    Departures: those of drac. Arms that do not suit the observations are left out of the default, and the
    arms for vectors are ours. flip is left to right, where the code's is upside down.

    Metrics: ucb_drac/arm_N, the share of updates that used the N-th arm; loss/ucb_drac/policy and /value.
    """

    name = "ucb_drac"
    needs = {"advantages"}
    arms: list[AugmentationChoice] = option([], "The augmentations to choose from; by default the paper's eight")
    exploration: float = option(0.1, "Weight of the confidence bonus", ge=0)
    window: int = option(10, "How many of an arm's credits count", ge=1, le=10_000)

    def build(self, agent: Agent) -> None:
        self.augments = [Augment(choice, agent.spec) for choice in self.arms]
        for choice in () if self.arms else IMAGE_ARMS:
            with suppress(UsageError):
                self.augments.append(Augment(choice, agent.spec))
        self.augments = self.augments or [Augment(choice, agent.spec) for choice in VECTOR_ARMS]
        self.bandit = Bandit(len(self.augments), self.window, self.exploration)
        self.arm = torch.tensor(-1)

    def rollout(self, agent: Agent, rollout: TensorDict) -> None:
        numbers = torch.arange(len(self.augments), device=self.arm.device)
        self.bandit.credit(numbers == self.arm, rollout["return"].mean())
        self.arm = self.bandit.choose()
        for number in range(len(self.augments)):
            self.log(f"arm_{number + 1}", self.arm == number)

    def augmented(self, obs: Observation, sequence: int) -> Observation:
        # Held draws leave the stream where it was, whichever arms are computed.
        period = self.rng.integers(2**24, 1)[0]

        def apply(augment: Augment) -> Observation:
            with self.rng.held(period):
                return self.setup.spec.map(augment(obs, self.rng, sequence), as_float, "image")

        return switch(self.arm, [partial(apply, augment) for augment in self.augments])
