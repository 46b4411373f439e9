"""MountainCar with hidden dynamics, as in Packer et al. (2018)."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from zsgzoo.contexts import Uniform
from zsgzoo.envs.control import ACCENT, INK, ControlTask, sketch
from zsgzoo.envs.spaces import Discrete, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State

LEFT_END, RIGHT_END, GOAL, FASTEST = -1.2, 0.6, 0.5, 0.07


def _on_slope(x: float) -> tuple[float, float]:
    return x, 0.45 * math.sin(3 * x)


class MountainCar(ControlTask):
    """Rock a car out of a valley. Its engine's force and its mass are hidden, and change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts at most 200 steps, and succeeds if it ends within 110.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.
    """

    name = "mountaincar"
    parameters = {
        "force": (0.001, Uniform(0.0005, 0.005), Uniform(0.0001, 0.01)),
        "mass": (0.0025, Uniform(0.001, 0.005), Uniform(0.0005, 0.01)),
    }
    reset_noise = 1

    def spec(self) -> Spec:
        return Spec(Field("vector", (2,)), Discrete((3,)), has_success=True)

    def reset(self, context: Context, noise: Tensor) -> State:
        return {"state": torch.cat([0.2 * noise - 0.6, torch.zeros_like(noise)], -1)}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        position, speed = state["state"].unbind(-1)
        push = (action - 1) * context["force"] - context["mass"] * (3 * position).cos()
        speed = (speed + push).clamp(-FASTEST, FASTEST)
        position = (position + speed).clamp(LEFT_END, RIGHT_END)
        speed = torch.where(position <= LEFT_END, speed.clamp(min=0), speed)
        moved, arrived = {"state": torch.stack([position, speed], -1)}, position >= GOAL
        return Outcome(moved, -torch.ones_like(position), arrived, arrived & (state["steps"] <= 110))

    def observe(self, state: State, context: Context) -> Tensor:
        return state["state"].float()

    def render(self, state: State, context: Context) -> np.ndarray:
        x, (_, top) = float(state["state"][0, 0]), _on_slope(GOAL)
        slope = pairwise(map(_on_slope, np.linspace(LEFT_END, RIGHT_END, 60)))
        flag, car = ((GOAL, top), (GOAL, top + 0.15), 0.01, INK), (_on_slope(x - 0.04), _on_slope(x + 0.04))
        return sketch(((-1.3, -0.6), (0.7, 0.7)), *((*ends, 0.01, INK) for ends in slope), flag, (*car, 0.07, ACCENT))

    def frames_per_second(self) -> float:
        return 30
