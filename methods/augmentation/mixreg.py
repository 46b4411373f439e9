"""Mixture regularisation."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from zsgzoo import Agent, Method, Update, UsageError, option

from .mixing import Mixer, blend

MIXED_TARGETS = ("log_prob", "value", "return", "advantage")


class MixReg(Method):
    """Learn from blends of two observations, with their targets blended alike.

    The action is the dominant sample's. Advantages are standardised after mixing. Acting and evaluation
    are clean, and losses that need real transitions get the unmixed observations.

    Equation: x̃ = λx + (1 - λ)x′ for the observation, old log-probability, old value, return and advantage,
    with λ = max(b, 1 - b), b ~ Beta(alpha, alpha), and x′ from a permutation of the minibatch. Under
    DQN the return is the TD target, as in the paper's Rainbow.

    Source: Wang et al. 2020, arXiv:2010.10814, and its code.

    Departures: each sample is dominant exactly once in a minibatch, where the code swaps pairs. Whole
    sequences are blended, from the dominant one's memory. Symbols are not blended. The port to SAC is ours.

    Metrics: mixreg/weight, the mean of λ.
    """

    name = "mixreg"
    needs = {"returns"}
    alpha: float = option(0.2, "Larger makes blends more even; 0 turns them off", ge=0, le=100)

    def keeps_ratio(self) -> bool:
        return False

    def zero_strength(self) -> dict[str, Any]:
        return {"alpha": 0}

    def build(self, agent: Agent) -> None:
        if not any(field.kind in ("image", "vector") and not field.critic_only for field in agent.spec.fields.values()):
            raise UsageError(f"{self.name} needs images or vectors to blend, but this policy sees only symbols.")
        self.mixer = Mixer(self.alpha)

    def minibatch(self, batch: TensorDict, update: Update) -> TensorDict:
        if not update.is_the_learners:  # its targets are not the ones blended here
            return batch
        partners, weights = self.mixer(self.rng, len(batch), self.call.sequence)
        weights = weights.maximum(1 - weights)
        self.log("weight", weights)
        return self.mix(batch, partners, weights)

    def mix(self, batch: TensorDict, partners: Tensor, weights: Tensor) -> TensorDict:
        def mixed(x: Tensor) -> Tensor:
            return blend(x.to(torch.float32), partners, weights).to(x.dtype)

        obs = self.setup.spec.map(self.setup.spec.map(batch["obs"], mixed, "image"), mixed, "vector")
        return batch.update({key: mixed(batch[key]) for key in MIXED_TARGETS if key in batch}).set("obs", obs)
