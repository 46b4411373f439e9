"""Pendulum with hidden dynamics, as in Packer et al. (2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zsgzoo.contexts import Uniform
from zsgzoo.envs.control import ACCENT, INK, ControlTask, sketch, wrapped
from zsgzoo.envs.spaces import Continuous, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State

SECONDS_PER_STEP, FASTEST, STRONGEST = 0.05, 8.0, 2.0


class Pendulum(ControlTask):
    """Swing up and hold a pendulum whose length and mass are hidden and change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts 200 steps, and succeeds with 100 in a row within 60° of upright.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.
    """

    name = "pendulum"
    parameters = dict.fromkeys(("length", "mass"), (1.0, Uniform(0.75, 1.25), Uniform(0.5, 1.5)))
    reset_noise = 2

    def defaults(self) -> dict[str, Any]:
        sac = {"hidden": [64, 64], "lr": 1e-3, "batch": 128, "gamma": 0.98}
        return {"ppo.gamma": 0.95, "ppo.entropy": 0.0, "ppo.lr": 3e-3, "sac": sac}

    def spec(self) -> Spec:
        return Spec(Field("vector", (3,)), Continuous((-STRONGEST,), (STRONGEST,)), has_success=True)

    def reset(self, context: Context, noise: Tensor) -> State:
        state = (2 * noise - 1) * noise.new_tensor([math.pi, 1.0])
        return {"state": state, "upright": torch.zeros_like(state[:, 0])}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        (angle, spin), torque = state["state"].unbind(-1), action[:, 0].clamp(-STRONGEST, STRONGEST)
        length, mass = context["length"], context["mass"]
        cost = wrapped(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = spin + SECONDS_PER_STEP * (15 / length * angle.sin() + 3 * torque / (mass * length * length))
        angle = angle + SECONDS_PER_STEP * spin  # by the speed before it is clipped
        upright = (state["upright"] + 1) * (wrapped(angle).abs() <= math.pi / 3)
        moved = {"state": torch.stack([angle, spin.clamp(-FASTEST, FASTEST)], -1), "upright": upright}
        return Outcome(moved, -cost, torch.zeros_like(angle, dtype=torch.bool), upright >= 100)

    def observe(self, state: State, context: Context) -> Tensor:
        angle, spin = state["state"].unbind(-1)
        return torch.stack([angle.cos(), angle.sin(), spin], -1).float()

    def render(self, state: State, context: Context) -> np.ndarray:
        angle, length = float(state["state"][0, 0]), float(context["length"])
        rod = ((0, 0), (-length * math.sin(angle), length * math.cos(angle)), 0.12 * float(context["mass"]), ACCENT)
        return sketch(((-1.7, -1.7), (1.7, 1.7)), rod, ((-0.06, 0), (0.06, 0), 0.12, INK))

    def frames_per_second(self) -> float:
        return 1 / SECONDS_PER_STEP
