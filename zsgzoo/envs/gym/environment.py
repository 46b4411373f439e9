"""The `gym:<id>` environment, and the base class for a user's own simulator."""

import math
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import gymnasium
import pydantic

from zsgzoo.contexts import ContextSet
from zsgzoo.envs.base import Batch, Environment
from zsgzoo.envs.gym import probe, simulator, sources, spaces
from zsgzoo.envs.gym.batch import FilmedGymBatch, GymBatch
from zsgzoo.envs.gym.factors import MOST_TRAIN_SEEDS, Splits, plain_data, plain_factors
from zsgzoo.envs.gym.pool import Pool, explain
from zsgzoo.envs.gym.simulator import LastStep, Recipe
from zsgzoo.envs.gym.workers import pack
from zsgzoo.envs.spaces import Spec
from zsgzoo.errors import TrainingError, UsageError
from zsgzoo.options import option

ROUTES = ("attributes", "constructor", "options")
DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True)
class Findings:
    """What trying the environment out showed."""

    spec: Spec
    recipe: Recipe
    action_space: gymnasium.Space
    simulator: type
    metadata: dict[str, Any]
    step_seconds: float = 0.0


class GymEnvironment(Environment):
    """Any Gymnasium environment, with reset seeds and factors of your choice as its contexts.

    For your own simulator, subclass this with a `name`, a `make`, and factors in `train` and `test`.
    """

    name = "gym"
    variants = "a Gymnasium id, such as CartPole-v1 or my_module:MyEnv-v0"
    repeats_itself: ClassVar[bool] = False
    """Whether what `make` gives follows the option `repeat` already, as one does that draws only the last step."""

    train: dict[str, Any] = option({}, "Each factor's value, list of choices, or range {low: A, high: B}.")
    validation: dict[str, Any] = option({}, "The factors that differ from training's in validation.")
    test: dict[str, Any] = option({}, "The factors that differ from training's in the test set.")
    tests: dict[str, Any] = option({}, "Further test sets by name, each written as `test` is.")
    train_seeds: int = option(MOST_TRAIN_SEEDS, "How many reset seeds training sees.", ge=1, le=MOST_TRAIN_SEEDS)
    apply: str = option("attributes", "Where factors go: attributes, constructor, options or module:function.")
    kwargs: dict[str, Any] = option({}, "Fixed constructor arguments.")
    frames: int = option(1, "Observations stacked into one; an episode's first fills the stack.", ge=1, le=64)
    repeat: int = option(1, "Steps that each action lasts. Budgets and time limits count them all.", ge=1, le=1000)
    critic_only: list[str] = option([], "Observation keys that the policy does not see.")
    success: Literal["auto"] | bool = option("auto", "Whether episodes report success; auto plays one to see.")
    max_steps: int | None = option(
        None, f"The time limit; by default the environment's own, or else {DEFAULT_MAX_STEPS}.", ge=1
    )
    workers: Literal["auto"] | pydantic.NonNegativeInt = option("auto", "Worker processes; 0 steps in this one.")
    timeout: float = option(60.0, "Seconds that a reset or step may take in a worker.", gt=0)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "make" in vars(cls) and "variants" not in vars(cls):
            cls.variants = ""

    def __init__(self, variant: str = "", /, **options: Any) -> None:
        if callable(options.get("apply")):
            options["apply"] = sources.name_function(options["apply"])
        super().__init__(variant, **options)
        if callable(self.apply):  # from a subclass's body
            self.apply = sources.name_function(self.apply)
        if self.apply not in ROUTES and not re.fullmatch(r"[\w.-]+:\w+", self.apply):
            raise UsageError(
                f"{self.name}.apply={self.apply} is not valid: use {', '.join(ROUTES)} or module:function."
            )
        # A subclass's factors stay unless the user names them, so `sim.test.mass=3` changes only the mass.
        inherited = {key: declared.default for key, declared in self.declared_options().items()}
        for split in ("train", "validation", "test"):
            setattr(self, split, self._merge(split, inherited[split], getattr(self, split)))
        self.tests = {
            name: self._merge(f"tests.{name}", inherited["tests"].get(name, {}), factors)
            for name, factors in (inherited["tests"] | self.tests).items()
        }
        self.kwargs = plain_data(f"{self.name}.kwargs", inherited["kwargs"] | self.kwargs)

    def make(self, **kwargs: Any) -> gymnasium.Env:
        """One new environment. It gets the option `kwargs`, and the factors if `apply` is `constructor`."""
        return self._registered_factory()(**kwargs)

    def apply_context(self, env: gymnasium.Env, context: dict[str, Any]) -> None:
        """Give `env` the factors of its next episode, just before it is reset."""
        simulator.set_attributes(env, context)

    def is_success(self, env: gymnasium.Env, last: LastStep) -> bool:
        """Whether the episode that has just ended succeeded."""
        return simulator.success_in_info(env, last)

    def usual_factors(self) -> dict[str, dict[str, Any]]:
        """For each split, the factors that hold where no option names them."""
        return {}

    def imports(self) -> list[str]:
        return sorted({sources.module_to_import(self.variant), sources.module_to_import(self.apply)} - {""})

    def outside_code(self) -> list[Any]:
        return [self.findings.simulator, self._context_function()]

    def defaults(self) -> dict[str, Any]:
        return {"ppo.envs": 8}

    def spec(self) -> Spec:
        return self.findings.spec

    def splits(self, seed: int) -> dict[str, ContextSet]:
        self.spec()  # which tries contexts from every split
        return dict(self._splits.sets)

    def open(self, count: int, threads: int) -> Batch:
        return self._open(GymBatch, self.findings.recipe, count, threads)

    def open_filmed(self, count: int, threads: int) -> Batch:
        if self.why_no_pictures():
            return self.open(count, threads)
        return self._open(FilmedGymBatch, self._rendering, count, threads)

    def frames_per_second(self) -> float:
        return self.findings.metadata.get("render_fps") or super().frames_per_second()

    def why_no_pictures(self) -> str | None:
        if "rgb_array" not in self.findings.metadata.get("render_modes", ()):
            return "its metadata lists no render mode rgb_array"
        return self._render_failure

    def _open(self, batch: type[GymBatch], recipe: Recipe, count: int, threads: int) -> Batch:
        found = self.findings
        if self.workers == "auto":
            workers = probe.worthwhile_workers(found.step_seconds, count, threads)
        else:
            workers = min(self.workers, count)
        pool = Pool(self.label, recipe, count, workers, self.timeout)
        return batch(pool, found.spec, found.action_space, self._splits)

    @property
    def _rendering(self) -> Recipe:
        return replace(self.findings.recipe, kwargs=self.kwargs | {"render_mode": "rgb_array"})

    @cached_property
    def _render_failure(self) -> str | None:
        workers = int(self.workers not in ("auto", 0))
        try:
            with closing(Pool(self.label, self._rendering, 1, workers, self.timeout)) as trial:
                trial.reset(dict(enumerate(self._splits.examples("train", 1))))
                trial.call("render", {0: None})
        except TrainingError as error:
            return f"with render_mode=rgb_array, {str(error).rstrip('.')}"
        return None

    def _merge(self, key: str, inherited: Any, given: Any) -> dict[str, Any]:
        return plain_factors(f"{self.name}.{key}", inherited) | plain_factors(f"{self.name}.{key}", given)

    def _override(self, method: str) -> Callable[..., Any] | None:
        """A subclass's own version of a method. Workers are spared the others, which would import torch."""
        return None if getattr(type(self), method) is getattr(GymEnvironment, method) else getattr(self, method)

    def _registered_factory(self) -> Callable[..., gymnasium.Env]:
        if not self.variant:
            raise UsageError(f"Name a Gymnasium id, as in env={self.name}:CartPole-v1, or define `make`.")
        known_as = sources.gymnasium_id(self.variant)
        return partial(gymnasium.make, known_as, max_episode_steps=self.max_steps, disable_env_checker=True)

    def _context_function(self) -> Callable[..., Any] | None:
        if self.apply not in ROUTES:
            return sources.find_function(self.apply)
        return self._override("apply_context") or (simulator.set_attributes if self.apply == "attributes" else None)

    def _example(self, factors: dict[str, Any]) -> gymnasium.Env:
        kwargs = simulator.nest(factors if self.apply == "constructor" else {}, self.kwargs)
        try:
            env = self.make(**kwargs)
        except UsageError:
            raise
        except Exception as error:
            fix = f" Check the arguments {kwargs}." if kwargs else ""
            raise UsageError(f"Cannot make {self.label}: {explain(error).rstrip('.')}.{fix}") from error
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"The `make` of {self.label} must return a gymnasium.Env, not {env!r}.")
        try:
            return simulator.wrapped(env, self._repeat_outside, self.frames)
        except Exception as error:
            raise UsageError(f"{self.label} cannot stack its observations ({explain(error)}): use frames=1.") from error

    @property
    def _repeat_outside(self) -> int:
        return 1 if self.repeats_itself else self.repeat

    @cached_property
    def _splits(self) -> Splits:
        held_out = {"validation": self.validation, "test": self.test}
        held_out |= {f"test_{name}": factors for name, factors in self.tests.items()}
        usual = self.usual_factors()
        held_out = {split: usual.get(split, {}) | held_out.get(split, {}) for split in held_out | usual}
        train = held_out.pop("train", {}) | self.train
        unstated = {name for factors in held_out.values() for name in factors} - train.keys()
        train |= {name: self._own_value(name) for name in sorted(unstated)}
        return Splits(self.name, {"train": train, **held_out}, self.train_seeds)

    def _own_value(self, name: str) -> Any:
        """What a factor is in training, where only other splits mention it."""
        if self._context_function() is simulator.set_attributes:
            with closing(self._example({})) as env, suppress(LookupError, TypeError):
                value = simulator.get_attribute(env, name)
                with suppress(UsageError):
                    return plain_factors(self.name, {name: [value]})[name]
        raise UsageError(f"The factor {name} has no value in training: add {self.name}.train.{name}=VALUE.")

    def _read(self, env: gymnasium.Env) -> Findings:
        try:
            spec, parts = spaces.describe(env, self.critic_only, self.frames)
        except UsageError as error:
            raise UsageError(f"{self.label}: {error}") from None
        test = self._override("is_success") or (simulator.ends_with_reward if spaces.is_minigrid(env) else None)
        recipe = Recipe(
            make=self._override("make") or self._registered_factory(),
            kwargs=self.kwargs,
            repeat=self._repeat_outside,
            frames=self.frames,
            route=self.apply,
            apply_context=self._context_function(),
            is_success=None if self.success is False else test or simulator.success_in_info,
            max_steps=(self.max_steps or (math.inf if probe.has_time_limit(env) else DEFAULT_MAX_STEPS)) / self.repeat,
            parts=parts,
            row=spaces.row_type(spec),
            sizes=simulator.space_sizes(env),
            registration=None if sources.module_to_import(self.variant) else probe.registration(env),
        )
        has_success = test is not None if self.success == "auto" else self.success
        spec = replace(spec, has_success=has_success, repeat=self.repeat)
        return Findings(spec, recipe, env.action_space, type(env.unwrapped), env.metadata)

    @cached_property
    def findings(self) -> Findings:
        [context] = self._splits.examples("train", 1)
        with closing(self._example(context[1])) as env:
            found = self._read(env)
        pool = partial(Pool, self.label, found.recipe, 1, timeout=self.timeout)
        if self.workers == "auto":
            with closing(pool(workers=0)) as timed:
                seconds = probe.step_seconds(timed, context, found.action_space)
            with suppress(UsageError):  # what cannot be sent to a worker stays here, however slow
                pack(found.recipe)
                found = replace(found, step_seconds=seconds)
        # A simulator that will run in workers is tried in one, where a hang or a crash is caught.
        apart = found.step_seconds > probe.WORTHWHILE_SECONDS or self.workers not in ("auto", 0)
        with closing(pool(workers=int(apart))) as trial:
            probe.try_contexts(trial, self._splits)
            if self.success == "auto" and not found.spec.has_success:
                has_success = probe.reports_success(trial, context, found.action_space)
                found = replace(found, spec=replace(found.spec, has_success=has_success))
        return found if found.spec.has_success else replace(found, recipe=replace(found.recipe, is_success=None))
