"""Dropout that leaves the probability ratio intact."""

from contextlib import nullcontext
from typing import Any, Literal

from torch import Tensor, nn

from zsgzoo import Call, Chain, Layer, Method, Rng, Slot, option


def drop(x: Tensor, rate: float, rng: Rng, held: bool) -> Tensor:
    """Zero a share of the entries and scale up the rest. A held mask serves every sample of an iteration."""
    with rng.held() if held else nullcontext():
        draws = rng.uniform(1 if held else len(x), *x.movedim(1, -1).shape[1:]).movedim(-1, 1)
    return x * ((draws >= rate) / (1 - rate))


class Mask(Layer):
    noisy = True

    def __init__(self, rng: Rng, rate: float, held: bool) -> None:
        super().__init__()
        self.rng, self.rate, self.held = rng, rate, held

    def forward(self, x: Tensor, call: Call) -> Tensor:
        return drop(x, self.rate, self.rng, self.held) if call.noise else x


class Dropout(Method):
    """Zero random activations in training.

    By default one mask serves the whole batch, for a rollout and its updates, so the policy that learns is
    the one that acted. Evaluation uses no mask. Imitation, SAC and DQN have no ratio to keep, so there the default is
    a mask for each sample, on the latent.

    Equation: x·m / (1 - rate), with each entry of m being 0 with probability rate.

    Source: Cobbe et al. 2019, arXiv:1812.02341, and its code.

    Departures: the mlp encoder, which the paper does not have, gets a mask after each of its layers. The
    ports to SAC and DQN are ours, and their targets are masked too.

    Metrics: none of its own.
    """

    name = "dropout"
    needs = {"slot"}
    defaults_under = {learner: {"where": "latent", "redraw": "sample"} for learner in ("imitation", "sac", "dqn")}
    rate: float = option(0.1, "The share of activations that are zeroed", ge=0, lt=1)
    where: Literal["encoder", "latent", "both"] = option("encoder", "After each layer of the encoder, or the latent")
    redraw: Literal["iteration", "sample"] = option("iteration", "With sample, the ratio starts away from 1")

    def keeps_ratio(self) -> bool:
        return self.redraw == "iteration"

    def zero_strength(self) -> dict[str, Any]:
        return {"rate": 0}

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        place = {"conv": "encoder", "dense": "encoder", "latent": "latent"}.get(slot.name)
        if place is None or self.where not in (place, "both"):
            return module
        return Chain(module, Mask(self.rng.child(slot.path), self.rate, self.redraw == "iteration"))
