"""Acrobot with hidden dynamics, as in Packer et al. (2018)."""

import math

import numpy as np
import torch
from torch import Tensor

from zsgzoo.contexts import Uniform
from zsgzoo.envs.control import ACCENT, INK, ControlTask, sketch, wrapped
from zsgzoo.envs.spaces import Discrete, Field, Spec
from zsgzoo.envs.tensor import Context, Outcome, State

GRAVITY, SECONDS_PER_STEP = 9.8, 0.2
FASTEST_SHOULDER, FASTEST_ELBOW = 4 * math.pi, 9 * math.pi


def rates(state: Tensor, torque: Tensor, context: Context) -> Tensor:
    """The time derivative of [4, batch] angles and speeds. Each link's mass sits 0.5 from its joint."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    length, mass, inertia = context["length"], context["mass"], context["inertia"]
    bend, swing = length * elbow.cos(), 0.5 * mass * length * elbow.sin()
    whole = mass * (0.5 + length * length + bend) + 2 * inertia
    coupling = mass * (0.25 + 0.5 * bend) + inertia
    on_elbow = 0.5 * GRAVITY * mass * (shoulder + elbow).sin()
    on_shoulder = GRAVITY * mass * (0.5 + length) * shoulder.sin() + on_elbow
    on_shoulder = on_shoulder - swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    drive = torque + coupling / whole * on_shoulder - swing * shoulder_spin * shoulder_spin - on_elbow
    elbow_gain = drive / (0.25 * mass + inertia - coupling * coupling / whole)
    return torch.stack([shoulder_spin, elbow_spin, -(coupling * elbow_gain + on_shoulder) / whole, elbow_gain])


class Acrobot(ControlTask):
    """Swing two links above a bar by torque at their joint. Length, mass and inertia change each episode.

    Contexts: D has the default parameters, R draws each from a range around them, and E draws each from
    outside that range. An episode lasts at most 500 steps, and succeeds if it ends within 90, as in the
    paper's code; its text says 80.

    Splits: train and validation are separate draws from the training version; test is E; test_D and test_R
    are the other two.

    Source: Packer et al. 2018, arXiv:1810.12282.
    """

    name = "acrobot"
    parameters = dict.fromkeys(("length", "mass", "inertia"), (1.0, Uniform(0.75, 1.25), Uniform(0.5, 1.5)))
    reset_noise = 4

    def spec(self) -> Spec:
        return Spec(Field("vector", (6,)), Discrete((3,)), has_success=True)

    def shortest_limit(self) -> int:
        return 500

    def reset(self, context: Context, noise: Tensor) -> State:
        return {"state": 0.2 * noise - 0.1}

    def step(self, state: State, action: Tensor, context: Context, noise: Tensor) -> Outcome:
        start, torque = state["state"].T, action - 1
        slopes = [rates(start, torque, context)]  # of the classical Runge-Kutta method
        for share in (0.5, 0.5, 1.0):
            slopes.append(rates(start + share * SECONDS_PER_STEP * slopes[-1], torque, context))
        end = start + SECONDS_PER_STEP / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        shoulder, elbow = wrapped(end[:2])
        spins = end[2].clamp(-FASTEST_SHOULDER, FASTEST_SHOULDER), end[3].clamp(-FASTEST_ELBOW, FASTEST_ELBOW)
        is_up = -shoulder.cos() - (shoulder + elbow).cos() > 1
        moved = {"state": torch.stack([shoulder, elbow, *spins], -1)}
        return Outcome(moved, is_up.float() - 1, is_up, is_up & (state["steps"] <= 90))

    def observe(self, state: State, context: Context) -> Tensor:
        shoulder, elbow, *spins = state["state"].unbind(-1)
        return torch.stack([shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), *spins], -1).float()

    def render(self, state: State, context: Context) -> np.ndarray:
        (shoulder, elbow, _, _), length = state["state"][0].tolist(), float(context["length"])
        joint = length * math.sin(shoulder), -length * math.cos(shoulder)
        tip = joint[0] + length * math.sin(shoulder + elbow), joint[1] - length * math.cos(shoulder + elbow)
        bar, width = ((-3.1, length), (3.1, length), 0.02, INK), 0.15 * float(context["mass"])
        return sketch(((-3.1, -3.1), (3.1, 3.1)), bar, ((0, 0), joint, width, INK), (joint, tip, width, ACCENT))
