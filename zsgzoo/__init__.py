"""Combine, subclass and fairly compare methods for zero-shot generalisation in deep RL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from zsgzoo.startup import uncollected

# Names load on first use, so that `zsgzoo --help` and simulator workers do not wait for torch.
_PUBLIC = {
    "agent": [
        "ENCODER",
        "POLICY",
        "VALUE",
        "ActionValues",
        "Agent",
        "Call",
        "Categorical",
        "Chain",
        "Encoder",
        "Gaussian",
        "Layer",
        "Role",
        "Slot",
        "Target",
        "Weights",
        "dense",
        "is_noisy",
    ],
    "api": ["compare", "dashboard", "export", "load", "report", "resume", "sync", "train"],
    "augmentation": ["Augment", "Augmentation", "AugmentationChoice", "as_bytes", "as_float", "colour_planes"],
    "conformance": ["check"],
    "contexts": ["Choice", "ContextSet", "Factors", "Generated", "Integers", "Listed", "Uniform"],
    "engine": ["discounted_diagonal_sum", "discounted_sum", "shifted", "switch"],
    "envs": [
        "Continuous",
        "Discrete",
        "Environment",
        "Field",
        "GymEnvironment",
        "Observation",
        "Outcome",
        "Spec",
        "TensorEnvironment",
    ],
    "errors": ["TrainingError", "UsageError"],
    "learners": ["Learner", "RewardScaler", "Update", "advantages"],
    "method": ["Estimate", "Method", "Network", "Terms"],
    "options": ["option"],
    "rng": ["Rng", "pick"],
    "state": ["Store"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from zsgzoo.agent import *  # noqa: F403
    from zsgzoo.api import *  # noqa: F403
    from zsgzoo.augmentation import *  # noqa: F403
    from zsgzoo.conformance import *  # noqa: F403
    from zsgzoo.contexts import *  # noqa: F403
    from zsgzoo.engine import *  # noqa: F403
    from zsgzoo.envs import *  # noqa: F403
    from zsgzoo.errors import *  # noqa: F403
    from zsgzoo.learners import *  # noqa: F403
    from zsgzoo.method import *  # noqa: F403
    from zsgzoo.options import *  # noqa: F403
    from zsgzoo.rng import *  # noqa: F403
    from zsgzoo.state import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name not in {*_HOMES, "api", "methods"}:
        raise AttributeError(f"module 'zsgzoo' has no attribute '{name}'")
    with uncollected():
        module = import_module(f"zsgzoo.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__


for _task in ("Acrobot", "CartPole", "Distracting", "Jumping", "Maze", "MountainCar", "Pendulum"):
    gymnasium.register(f"zsgzoo/{_task}-v0", "zsgzoo.envs.as_gymnasium:AsGymnasium", kwargs={"name": _task.lower()})
