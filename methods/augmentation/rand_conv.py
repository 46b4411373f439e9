"""A random convolution in front of the network."""

import math
from contextlib import nullcontext
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from zsgzoo import Agent, Call, Chain, Layer, Method, Network, Observation, Rng, Slot, colour_planes, option

TEST_KERNELS = 1024
"""So many episodes in a row have different kernels."""


def convolve_frames(images: Tensor, kernel: Tensor) -> Tensor:
    """Apply one kernel [planes, planes, k, k] to each stacked frame of [n, channels, height, width]."""
    frames, size = images.shape[1] // len(kernel), kernel.shape[-1]
    if size % 2 == 0:
        images = pad(images, (0, 1, 0, 1))
    return conv2d(images, kernel.repeat(frames, 1, 1, 1), padding=(size - 1) // 2, groups=frames)


def convolve_each(images: Tensor, kernels: Tensor) -> Tensor:
    """`convolve_frames` with a kernel [n, planes, planes, k, k] for each image."""
    return torch.vmap(convolve_frames)(images[:, None], kernels)[:, 0]


class RandomInput(Layer):
    """`call.given["randomise"]` overrides the coin, and the output `randomised` says how it fell.

    With `call.given["draw"]`, each episode of an evaluation gets its own kernel of that number.
    """

    noisy = True
    rng: Rng

    def __init__(self, rng: Rng, size: int, skip: float, holds: bool) -> None:
        super().__init__()
        self.refer("rng", rng)
        self.size, self.skip, self.holds = size, skip, holds

    def reach(self, call: Call) -> tuple[int, int] | None:
        return None if "draw" in call.given else ((self.size - 1) // 2, self.size // 2)

    def kernels(self, count: int, planes: int) -> Tensor:
        return self.rng.normal(count, planes, planes, self.size, self.size) / math.sqrt(planes * self.size**2)

    def forward(self, images: Tensor, call: Call) -> Tensor:
        if not call.noise and "randomise" not in call.given:
            call.outputs["randomised"] = images.new_zeros(images.shape[0], dtype=torch.bool)
            return images
        planes = colour_planes(images.shape[1])
        if "draw" in call.given:
            with self.rng.held(call.given["draw"]):
                return convolve_each(images, self.kernels(TEST_KERNELS, planes)[call.given["episode"] % TEST_KERNELS])
        with self.rng.held() if self.holds and call.role != "evaluate" else nullcontext():
            # The first such layer of a pass tosses the coin for all towers and keys.
            coin = call.outputs.get("randomised", self.rng.uniform(1) >= self.skip)[:1]
            applies = call.given.get("randomise", coin)
            kernel = self.kernels(1, planes)[0]
        call.outputs["randomised"] = applies.expand(images.shape[0])
        return torch.where(applies, convolve_frames(images, kernel), images)


class RandConv(Method):
    """Show the network its images through a random convolution, so that it cannot rely on colour or texture.

    One kernel serves the whole batch. By default it lasts for a rollout and its updates, which keeps the
    probability ratio right. Stored frames are clean.

    Equation: the learner's, with g(s) in place of s, where g is a frozen Glorot-normal convolution.

    Source: Lee et al. 2020, arXiv:1910.05396, and its code. Under imitation the defaults give the layer of
    Agarwal et al. 2021, arXiv:2101.05265.

    Departures: the normal distribution is not truncated. Gaussian policies are averaged by their parameters.
    A network with batch normalisation is evaluated clean, as its statistics fit no random kernel. A loaded
    or exported policy draws its test kernels at each step.

    Metrics: none of its own.
    """

    name = "rand_conv"
    needs = {"pixels"}
    claims = {"input convolution"}
    defaults_under = {"imitation": {"kernel": 2, "redraw": "pass", "test_draws": 5, "test_kernels": "episode"}}
    kernel: int = option(3, "The kernel's side", ge=1, le=15)
    skip: float = option(0.1, "The chance that a draw leaves the images clean", ge=0, le=1)
    redraw: Literal["iteration", "pass"] = option("iteration", "How long one kernel lasts")
    test_draws: int = option(0, "Kernels whose policies are averaged in evaluation; 0 evaluates clean", ge=0, le=100)
    test_kernels: Literal["step", "episode"] = option(
        "step", "They are new at each step and shared by all episodes, or each episode keeps its own"
    )

    def keeps_ratio(self) -> bool:
        return self.redraw == "iteration"

    def zero_strength(self) -> dict[str, Any]:
        return {"skip": 1, **(super().zero_strength() or {})}

    def layer(self, slot: Slot, module: nn.Module) -> nn.Module:
        if (slot.name, slot.kind) != ("input", "image"):
            return module
        return Chain(module, RandomInput(self.rng, self.kernel, self.skip, self.redraw == "iteration"))

    def build(self, agent: Agent) -> None:
        self._averages = not any(isinstance(layer, Layer) and layer.keeps_statistics for layer in agent.modules())

    def policy(self, agent: Agent, network: Network, obs: Observation) -> TensorDict:
        if agent.call.role != "evaluate" or not (self.test_draws and self._averages):
            return network(obs)
        given = {**agent.call.given, "randomise": torch.tensor([True], device=self.iteration.device)}
        is_kept = self.test_kernels == "episode" and "episode" in given
        draws = torch.arange(self.test_draws, device=self.iteration.device)
        outs = [network(obs, given=given | {"draw": draw} if is_kept else given) for draw in draws]
        return outs[0].update(agent.distribution(TensorDict.stack(outs)).averaged())
