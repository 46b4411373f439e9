"""CartPole with hidden dynamics, as in Packer et al. (2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zsgzoo.contexts import Uniform
from zsgzoo.envs.control import ACCENT, INK, ControlTask, sketch
from zsgzoo.envs.spaces import Discrete, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State

GRAVITY, CART_MASS, SECONDS_PER_STEP = 9.8, 1.0, 0.02
TRACK_END, STEEPEST_ANGLE = 2.4, math.radians(12)


class CartPole(ControlTask):
    """Balance a pole whose length and mass, like the push's force, are hidden and change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts at most 200 steps and succeeds from 195.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.
    """

    name = "cartpole"
    parameters = {
        "force_mag": (10.0, Uniform(5, 15), Uniform(1, 20)),
        "length": (0.5, Uniform(0.25, 0.75), Uniform(0.05, 1)),
        "masspole": (0.1, Uniform(0.05, 0.5), Uniform(0.01, 1)),
    }
    reset_noise = 4

    def defaults(self) -> dict[str, Any]:
        return {"steps": 200_000, "dqn.n_step": 10, "dqn.lr": 1e-3}  # with one-step targets, DQN's score swings

    def spec(self) -> Spec:
        return Spec(Field("vector", (4,)), Discrete((2,)), has_success=True)

    def reset(self, context: Context, noise: Tensor) -> State:
        return {"state": 0.1 * noise - 0.05}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        _, speed, angle, spin = state["state"].unbind(-1)
        length, mass = context["length"], context["masspole"]
        total_mass, sin, cos = CART_MASS + mass, angle.sin(), angle.cos()
        push = (context["force_mag"] * (2 * action - 1) + mass * length * spin * spin * sin) / total_mass
        angular = (GRAVITY * sin - push * cos) / (length * (4 / 3 - mass * cos * cos / total_mass))
        linear = push - mass * length * angular * cos / total_mass
        moved = state["state"] + SECONDS_PER_STEP * torch.stack([speed, linear, spin, angular], -1)
        fell = (moved[:, 0].abs() > TRACK_END) | (moved[:, 2].abs() > STEEPEST_ANGLE)
        return Outcome({"state": moved}, torch.ones_like(angle), fell, state["steps"] >= 195)

    def observe(self, state: State, context: Context) -> Tensor:
        return state["state"].float()

    def render(self, state: State, context: Context) -> np.ndarray:
        x, _, angle, _ = state["state"][0].tolist()
        reach = 2 * float(context["length"])  # which is measured to the pole's middle
        track, cart = ((-TRACK_END, 0), (TRACK_END, 0), 0.02, INK), ((x - 0.2, 0), (x + 0.2, 0), 0.2, INK)
        tip = (x + reach * math.sin(angle), reach * math.cos(angle))
        pole = ((x, 0), tip, 0.03 + 0.1 * math.sqrt(context["masspole"]), ACCENT)
        return sketch(((-2.7, -0.5), (2.7, 2.2)), track, cart, pole)

    def frames_per_second(self) -> float:
        return 1 / SECONDS_PER_STEP
