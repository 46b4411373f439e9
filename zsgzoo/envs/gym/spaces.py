"""Gymnasium's spaces as a `Spec`, and actions back in Gymnasium's form."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zsgzoo.envs.gym.simulator import Part
from zsgzoo.envs.spaces import Continuous, Discrete, Field, Spec
from zsgzoo.errors import UsageError, unknown

Path = tuple[str | int, ...]


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__)


def describe(env: gymnasium.Env, critic_only: list[str], frames: int = 1) -> tuple[Spec, tuple[Part, ...]]:
    """The spec, and how to read each of its fields from an observation."""
    fields: dict[str, Field] = {}
    parts = []
    for path, space in _leaves(env.observation_space, ()):
        key = "_".join(map(str, path)).replace(".", "_") or "obs"
        if key in fields:
            raise UsageError(f"Two parts of the observation are both called '{key}' once flattened: rename one.")
        field, axes = _field(key, space, _holds_symbols(env, space), frames > 1)
        fields[key] = replace(field, critic_only=key in critic_only, frames=frames)
        start = int(space.start) if isinstance(space, spaces.Discrete) else 0
        parts.append(Part(column(key), path, space.shape or (), axes, start))
    for key in set(critic_only) - fields.keys():
        raise unknown("critic_only key", key, fields)
    if all(field.critic_only for field in fields.values()):
        raise UsageError("The policy is left with nothing to observe: keep a key out of critic_only.")
    return Spec(fields if parts[0].path else fields["obs"], _action(env.action_space)), tuple(parts)


def column(key: str) -> str:
    return f"obs/{key}"


def row_type(spec: Spec) -> np.dtype:
    fields = [(column(key), field.zeros(1).numpy().dtype, field.shape) for key, field in spec.fields.items()]
    return np.dtype([*fields, ("reward", np.float32), ("busy", np.bool_)], align=True)


def to_gymnasium(actions: np.ndarray, space: Any) -> Any:
    """A batch of flat actions as a sequence of members of `space`, which share no memory with it."""
    if isinstance(space, spaces.Discrete):
        return (actions + space.start).tolist()
    actions = actions.reshape(len(actions), *space.shape)
    if isinstance(space, spaces.Box):
        actions = actions if np.dtype(space.dtype).kind == "f" else actions.round()
        # float32 can round a bound to just outside a float64 space.
        return actions.clip(space.low, space.high).astype(space.dtype)
    return (actions + getattr(space, "start", 0)).astype(space.dtype)


def _leaves(space: gymnasium.Space, path: Path) -> Iterator[tuple[Path, gymnasium.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*path, key))
    elif type(space).__name__ != "MissionSpace":  # MiniGrid's text
        yield path, space


def _holds_symbols(env: gymnasium.Env, space: gymnasium.Space) -> bool:
    """MiniGrid declares its symbol maps just as it does pixels, but they have one entry for each cell."""
    grid: Any = env.unwrapped
    return is_minigrid(env) and (space.shape or ())[-3:-1] in [(grid.agent_view_size,) * 2, (grid.width, grid.height)]


def _field(key: str, space: gymnasium.Space, symbols: bool, is_stack: bool) -> tuple[Field, tuple[int, ...]]:
    if isinstance(space, spaces.Discrete):
        return Field("index", (), count=int(space.n)), ()
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        raise UsageError(
            f"The observation '{key}' is a {type(space).__name__}, which is not supported. Use a wrapper "
            "to drop it, or to turn it into a Box, Discrete, MultiDiscrete or MultiBinary."
        )
    shape, axes = space.shape, tuple(range(len(space.shape)))
    if is_stack and isinstance(space, spaces.MultiDiscrete) and len(shape) == 1:
        raise UsageError(f"The observation '{key}' is Discrete, which cannot be stacked: use frames=1.")
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 + is_stack <= len(shape) <= 4):
        return Field("vector", (math.prod(shape),)), axes
    is_stack |= len(shape) == 4
    frame = shape[is_stack:]
    channels_first = len(frame) == 3 and frame[2] > 4 and frame[0] < min(frame[1:]) and not symbols
    before = is_stack + channels_first  # the axes that come before the height, and go after the width
    axes = (*axes[before : before + 2], *axes[:before], *axes[before + 2 :])
    height, width, *channels = (shape[axis] for axis in axes)
    return Field("grid" if symbols else "image", (height, width, math.prod(channels))), axes


def _action(space: gymnasium.Space) -> Discrete | Continuous:
    if isinstance(space, spaces.Discrete):
        return Discrete((int(space.n),))
    if isinstance(space, spaces.MultiDiscrete):
        return Discrete(tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return Discrete((2,) * math.prod(space.shape))
    if isinstance(space, spaces.Box):
        return Continuous(*(tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high)))
    raise UsageError(
        f"The actions are a {type(space).__name__}, which is not supported. Use a wrapper to turn them "
        "into a Box, Discrete, MultiDiscrete or MultiBinary."
    )
