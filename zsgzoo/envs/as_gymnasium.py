"""Built-in environments as ordinary Gymnasium ones, for use with any library."""

from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict

from zsgzoo.envs.spaces import Discrete, Field
from zsgzoo.envs.tensor import TensorEnvironment
from zsgzoo.errors import unknown
from zsgzoo.rng import Rng


class AsGymnasium(gymnasium.Env[Any, Any]):
    """One environment, in float64. Keyword arguments are its options; `split` names the contexts to draw.

    `reset(options={"context": {...}, "state": [...]})` sets factors and, for control tasks, the state. A single grey
    frame has no channel axis.
    """

    def __init__(self, name: str, split: str | None = None, render_mode: None = None, **options: Any) -> None:
        cls = TensorEnvironment.named(name)
        for key in options.keys() - cls.declared_options().keys():  # wrappers probe for this very error
            raise TypeError(f"{name} got an unexpected keyword argument '{key}'")
        self.env = cls(**cls.gymnasium_defaults | options)
        splits = self.env.splits(0)
        if split is not None and split not in splits:
            raise unknown("split", split, splits)
        self.contexts = splits[split] if split else self.env.default_context()
        spec = self.env.spec()
        assert isinstance(spec.observation, Field)
        shape, action = spec.observation.shape, spec.action
        if spec.observation.kind == "image":
            self.observation_space = gymnasium.spaces.Box(0, 255, shape[:2] if shape[2] == 1 else shape, np.uint8)
        else:
            largest = float(np.finfo(np.float32).max)
            self.observation_space = gymnasium.spaces.Box(-largest, largest, shape, np.float32)
        if isinstance(action, Discrete):
            self.action_space = gymnasium.spaces.Discrete(action.sizes[0])
        else:
            self.action_space = gymnasium.spaces.Box(np.array(action.low, "f4"), np.array(action.high, "f4"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        for key in options.keys() - {"context", "state"}:
            raise unknown("reset option", key, ["context", "state"])
        context = self.contexts.sample(1, Rng(int(self.np_random.integers(2**62)), "contexts"))
        if given := options.get("context"):
            for key in given.keys() - set(context.keys()):
                raise unknown("context key", key, context.keys())
            exact = {key: torch.float64 if x.is_floating_point() else x.dtype for key, x in context.items()}
            columns = {key: torch.tensor(np.asarray(value), dtype=exact[key])[None] for key, value in given.items()}
            context = self.env.complete(TensorDict(columns, [1]), context)
        self.context = dict(context.items())
        self._state = {**self.env.reset(self.context, self._noise(self.env.reset_noise)), "steps": torch.tensor([0])}
        if "state" in options:
            if "state" not in self._state:
                raise unknown("reset option", "state", ["context"])
            self._state["state"] = torch.tensor(np.asarray(options["state"], np.float64)).view_as(self._state["state"])
        self._succeeded = False
        return self._observation(), {"context": {key: value[0].tolist() for key, value in self.context.items()}}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state["steps"] = self._state["steps"] + 1
        actions = torch.as_tensor(np.asarray(action)).reshape(1, *self.action_space.shape or ())
        outcome = self.env.step(self._state, actions, self.context, self._noise(self.env.step_noise))
        self._state |= outcome.state
        self._succeeded |= bool(outcome.success)
        terminated = bool(outcome.terminated)
        truncated = not terminated and bool(self._state["steps"] >= self.env.time_limit(self.context))
        return (self._observation(), float(outcome.reward), terminated, truncated, {"is_success": self._succeeded})

    @property
    def state(self) -> np.ndarray:
        """A control task's state, at full precision."""
        return self._state["state"][0].numpy()

    def _noise(self, size: int) -> torch.Tensor:
        return torch.from_numpy(self.np_random.random((1, size)))

    def _observation(self) -> np.ndarray:
        return self.env.observe(self._state, self.context)[0].numpy().reshape(self.observation_space.shape or ())
