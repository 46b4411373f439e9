"""Noisy networks."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from zsgzoo import Call, Chain, Layer, Method, Rng, Slot, option


def factorised(normal: Tensor) -> Tensor:
    """sign(x)·√|x|."""
    return normal.sign() * normal.abs().sqrt()


class Noisy(Layer):
    """A linear layer, or several side by side, with learnt noise on its weights. One draw serves the batch."""

    noisy = True

    def __init__(self, layer: Any, rng: Rng, sigma: float, held: bool) -> None:
        super().__init__()
        self.layer, self.rng, self.held = layer, rng, held
        start = sigma / math.sqrt(layer.weight.shape[-1])
        self.weight_sigma = nn.Parameter(torch.full(layer.weight.shape, start))
        self.bias_sigma = nn.Parameter(torch.full(layer.bias.shape, start))

    def forward(self, x: Tensor, call: Call) -> Tensor:
        if not call.noise:
            return self.layer(x)
        *copies, outputs, inputs = self.weight_sigma.shape
        with self.rng.held() if self.held else nullcontext():
            after, before = factorised(self.rng.normal(1, *copies, outputs + inputs)[0]).split([outputs, inputs], -1)
        weight = self.layer.weight + self.weight_sigma * after[..., None] * before[..., None, :]
        bias = self.layer.bias + self.bias_sigma * after.flatten()
        return torch.func.functional_call(self.layer, {"weight": weight, "bias": bias}, x)


class NoisyNet(Method):
    """Explore by learnt noise on the weights of the latent layer and the heads, in place of ε-greedy.

    With replay every pass draws anew: acting, the update and its target. Evaluation has no noise.

    Equation: W = μ + σ ⊙ g(ε_out)·g(ε_in)ᵀ and b = μ_b + σ_b ⊙ g(ε_out), with g(x) = sign(x)·√|x|. σ starts at
    sigma / √inputs.

    Source: Fortunato et al. 2018, arXiv:1706.10295, as in Dopamine, whose sigma is 0.1. The paper's 0.5 is from
    memory and unverified.

    Departures: μ keeps the backbone's initialisation, and environments that act together share a draw. The ports
    to SAC and on-policy learners are ours. There one draw lasts for a rollout and its updates, which keeps the
    probability ratio right.

    Metrics: none of its own.
    """

    name = "noisy_net"
    needs = {"play"}
    claims = {"exploration"}
    stage = "late"  # other methods may need the latent's plain layer
    sigma: float = option(0.5, "The noise's first size, σ₀", ge=0)

    def zero_strength(self) -> dict[str, Any] | None:
        return None

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        first, *rest = Chain(module).children() if slot.name in ("latent", "head") else [module]
        if not (slot.name == "head" or (slot.name == "latent" and isinstance(first, nn.Linear))):
            return module
        return Chain(Noisy(first, self.rng.child(slot.path), self.sigma, held=not self.setup.replays), *rest)
