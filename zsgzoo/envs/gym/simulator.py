"""Playing contexts on single Gymnasium environments.

Workers receive this module by value. It must import nothing that imports torch, or they start slowly.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from zsgzoo.errors import UsageError, unknown

Context = tuple[int, dict[str, Any]]
"""A seed and factors. A class would make workers import this package to read their requests."""


class LastStep(NamedTuple):
    """What `step` returned as an episode ended."""

    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


@dataclass(frozen=True)
class Part:
    """Where one field lies in an observation, and the order in which its axes are stored."""

    column: str
    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    start: int = 0


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to play episodes."""

    make: Callable[..., gymnasium.Env]
    kwargs: dict[str, Any]
    repeat: int
    frames: int
    route: str
    """`constructor` or `options` if factors go there, besides going to `apply_context`."""
    apply_context: Callable[[gymnasium.Env, dict[str, Any]], object] | None
    is_success: Callable[[gymnasium.Env, LastStep], bool] | None
    max_steps: float
    parts: tuple[Part, ...]
    row: np.dtype
    """One environment's row of the table that results are written to."""
    sizes: object
    registration: EnvSpec | None
    """The id's entry in Gymnasium's registry, which a worker lacks if a script or notebook made it."""


class Repeated(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes each action for some steps, or until the episode ends, and sums their rewards."""

    def __init__(self, env: gymnasium.Env, steps: int) -> None:
        super().__init__(env)
        self.steps = steps

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.steps):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def wrapped(env: gymnasium.Env, repeat: int, frames: int) -> gymnasium.Env:
    env = Repeated(env, repeat) if repeat > 1 else env
    return gymnasium.wrappers.FrameStackObservation(env, frames) if frames > 1 else env


class Simulator:
    """One environment, which copies each observation and reward into its row of a table."""

    def __init__(self, recipe: Recipe, row: np.ndarray) -> None:
        self.recipe, self.reward = recipe, row["reward"]
        # Each target is a view in the environment's own layout, so one assignment also rearranges.
        self.targets = [
            (part, row[part.column].reshape([part.shape[a] for a in part.axes]).transpose(np.argsort(part.axes)))
            for part in recipe.parts
        ]
        self.env: Any = None
        self.factors: dict[str, Any] = {}
        self.info: dict[str, Any] = {}
        self.steps = 0

    def reset(self, context: Context) -> None:
        seed, wanted = context
        recipe, factors = self.recipe, copy.deepcopy(wanted)
        if self.env is None or (recipe.route == "constructor" and factors != self.factors):
            self._remake(factors)
        self.factors, self.steps = wanted, 0
        if recipe.apply_context:
            before = set(vars(self.made))
            recipe.apply_context(self.made, factors)
            self._check_wrapper_untouched(vars(self.made).keys() - before)
        options = nest(factors, {}) if recipe.route == "options" else None
        obs, self.info = self.env.reset(seed=seed, options=options)
        if recipe.apply_context is set_attributes:
            self._check_attributes_survived()
        for part, target in self.targets:
            shape = np.shape(reduce(lambda whole, key: whole[key], part.path, obs))
            if shape != part.shape and not math.prod(shape) == target.size == 1:
                raise UsageError(f"An observation has shape {shape}, but its space says {part.shape}.")
        self._record(obs)

    def step(self, action: Any) -> tuple[bool, bool] | None:
        """If this step ends the episode: whether it terminated, and whether it succeeded."""
        obs, reward, terminated, truncated, self.info = self.env.step(action)
        self.reward[0] = reward
        self._record(obs)
        self.steps += 1
        if not (terminated or truncated or self.steps >= self.recipe.max_steps):
            return None
        last, test = (LastStep(obs, reward, bool(terminated), not terminated, self.info), self.recipe.is_success)
        return last.terminated, bool(test and test(self.made, last))

    def render(self, _: None) -> np.ndarray:
        picture = np.array(self.env.render())
        if picture.dtype != np.uint8 or picture.shape[2:] not in [(3,), (4,)]:
            raise UsageError("it gave no uint8 picture [height, width, 3]")
        return picture[..., :3]

    def reports_success(self, _: None) -> bool:
        return "is_success" in self.info or "success" in self.info

    def close(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            env.close()

    def _record(self, obs: Any) -> None:
        for part, target in self.targets:
            value = obs
            for key in part.path:
                value = value[key]
            target[...] = value - part.start if part.start else value

    def _remake(self, factors: dict[str, Any]) -> None:
        self.close()
        self.made = self.recipe.make(**nest(factors if self.recipe.route == "constructor" else {}, self.recipe.kwargs))
        self.env = wrapped(self.made, self.recipe.repeat, self.recipe.frames)
        if space_sizes(self.env) != self.recipe.sizes:
            raise UsageError(
                "This context changes the size of the observations or actions, so one policy cannot play "
                "every context. Keep the factor fixed, or pad the spaces with a wrapper."
            )

    def _check_wrapper_untouched(self, new_attributes: set[str]) -> None:
        for name in new_attributes:
            if self.made is not self.env.unwrapped and hasattr(self.env.unwrapped, name):
                raise UsageError(f"Setting env.{name} changes only a wrapper: set env.unwrapped.{name}.")

    def _check_attributes_survived(self) -> None:
        for name, wanted in self.factors.items():
            found = get_attribute(self.env, name)
            if isinstance(wanted, Real) and isinstance(found, Real) and not math.isclose(found, wanted, rel_tol=1e-5):
                raise UsageError(
                    f"reset() changed {name} to {found}, so the factor has no effect. Vary the attribute "
                    "that it is set from, or choose another way to `apply` factors."
                )


class Simulators:
    """A simulator for each row of a table. Each makes its environment when it is first reset."""

    def __init__(self, recipe: Recipe, memory: Any) -> None:
        if recipe.registration:
            gymnasium.registry.setdefault(recipe.registration.id, recipe.registration)
        table = np.frombuffer(memory, recipe.row)
        self.busy = table["busy"]
        self.members = [Simulator(recipe, table[index : index + 1]) for index in range(len(table))]

    def call(self, method: str, jobs: Mapping[int, Any]) -> dict[int, Any]:
        """Call a method of the simulators at the keys of `jobs`, and return the results that are not None."""
        function, results = getattr(Simulator, method), {}
        for index, argument in jobs.items():
            self.busy[index] = True  # stays set after an error, a crash or a hang, to tell whose it was
            result = function(self.members[index], argument)
            self.busy[index] = False
            if result is not None:
                results[index] = result
        return results

    def close(self) -> None:
        for member in self.members:
            member.close()


def nest(factors: Mapping[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """A copy of `base` with the factors added, `a.b` going to `["a"]["b"]`."""
    nested = copy.deepcopy(base)
    for name, value in factors.items():
        *parents, last = name.split(".")
        reduce(lambda level, key: level.setdefault(key, {}), parents, nested)[last] = value
    return nested


def space_sizes(env: gymnasium.Env) -> object:
    """What must be the same in every context. The bounds of a Box need not be."""

    def sizes(space: gymnasium.Space) -> object:
        if isinstance(space, spaces.Dict):
            return {key: sizes(inner) for key, inner in space.items()}
        if isinstance(space, spaces.Tuple):
            return [sizes(inner) for inner in space]
        return [space.shape, *(np.asarray(getattr(space, key, 0)).tolist() for key in ("n", "nvec", "start"))]

    return sizes(env.observation_space), sizes(env.action_space)


def _child(holder: Any, key: str) -> Any:
    if isinstance(holder, Mapping):
        if key not in holder:
            raise unknown("key", key, map(str, holder))
        return holder[key]
    if key.isdigit():
        return holder[int(key)]
    if not hasattr(holder, key):
        public = (name for name in dir(holder) if not name.startswith("_"))
        raise unknown(f"attribute of {type(holder).__name__}", key, public)
    return getattr(holder, key)


def get_attribute(env: gymnasium.Env, path: str) -> Any:
    return reduce(_child, path.split("."), env.unwrapped)


def set_attributes(env: gymnasium.Env, factors: dict[str, Any]) -> None:
    for path, value in factors.items():
        *parents, key = path.split(".")
        holder: Any = reduce(_child, parents, env.unwrapped)
        _child(holder, key)  # a misspelt name must not become a new attribute
        if isinstance(holder, dict):
            holder[key] = value
        elif key.isdigit():
            holder[int(key)] = value
        else:
            setattr(holder, key, value)


def success_in_info(env: gymnasium.Env, last: LastStep) -> bool:
    return bool(last.info.get("is_success", last.info.get("success", False)))


def ends_with_reward(env: gymnasium.Env, last: LastStep) -> bool:
    return last.reward > 0
