"""A short run, with a record of what its methods did."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from tensordict import TensorDict, is_tensor_collection
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from zsgzoo.contexts import ContextSet
from zsgzoo.envs import Environment
from zsgzoo.method import Method
from zsgzoo.metrics import Metrics
from zsgzoo.runs.config import RunConfig
from zsgzoo.runs.training import Training

HOOKS: tuple[str, ...] = ("choose", "view", "policy", "remember", "reward", "rollout", "td_target", "minibatch", "loss")
HOOKS += ("auxiliary_loss", "phase")


def snapshot(root: nn.Module) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in root.state_dict().items()}


def first_difference(first: dict[str, Tensor], second: dict[str, Tensor], tolerance: float = 0) -> str | None:
    """The name of an entry in which two states differ."""
    for key in first | second:
        a, b = first.get(key), second.get(key)
        if a is None or b is None or a.shape != b.shape:
            return key
        if not torch.isclose(a, b, tolerance, tolerance, equal_nan=True).all():
            return key
    return None


def _observations(hook: str, args: tuple[Any, ...]) -> list[Tensor]:
    if hook in ("view", "policy"):
        return pytree.tree_leaves(args[0] if hook == "view" else args[-1])
    tables = (arg.select("obs", "next_obs", strict=False) for arg in args if is_tensor_collection(arg))
    return [leaf for table in tables for leaf in table.values(True, True)]


class WatchedRun:
    """Trains a config to its end, or from a checkpoint to its end."""

    def __init__(self, config: RunConfig, resume: bytes | None = None, traced: bool = False) -> None:
        self.hooks_run: set[str] = set()
        self.hooks_that_wrote: set[str] = set()
        """The hooks that changed observations in place."""
        self.held_out_uses: set[str] = set()
        self.played: list[TensorDict] = []
        self.checkpoints: list[bytes] = []
        with self._watching_splits(config.env.cls):
            self.training = training = Training(config)
            if traced:
                training.plan.compile, training.plan.backend = True, "inductor" if training.plan.compile else "graph"
            else:
                training.plan.compile = False
                for method in training.learner.methods:
                    self._watch_hooks(method)
            self._train(resume)
        self.state = snapshot(training.learner)
        self.weights = training.learner.agent.weights_sha256()

    def _train(self, resume: bytes | None) -> None:
        with self.training.started() as learner, Metrics().active() as metrics:
            self.initial_weights, unwatched = learner.agent.weights_sha256(), learner.optimise

            def optimise(update: Any, experience: TensorDict) -> None:
                self.played += [experience["context"].reshape(-1)] if "context" in experience else []
                unwatched(update, experience)

            learner.refer("optimise", optimise)
            if resume:
                self.training.restore(torch.load(io.BytesIO(resume), weights_only=True))
            while not learner.is_done:
                torch.save(self.training.checkpoint(), file := io.BytesIO())
                self.checkpoints.append(file.getvalue())
                learner.iterate()
            learner.finish()
        self.metrics = metrics.drain()

    def _watch_hooks(self, method: Method) -> None:
        def watched(hook: str, function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any) -> Any:
                self.hooks_run.add(hook)
                before = [(x, x.clone()) for x in _observations(hook, args)]
                result = function(*args)
                if not all(torch.equal(x, copy) for x, copy in before):
                    self.hooks_that_wrote.add(hook)
                return result

            return call

        for hook in HOOKS:
            if getattr(type(method), hook) is not getattr(Method, hook):
                method.refer(hook, watched(hook, getattr(method, hook)))

    @contextmanager
    def _watching_splits(self, env: type[Environment]) -> Iterator[None]:
        """Note any draw from a test set, even from one of an environment that a method makes for itself."""
        original = env.splits

        def noting(name: str, draw: Callable[..., TensorDict]) -> Callable[..., TensorDict]:
            return wraps(draw)(lambda *args: self.held_out_uses.add(name) or draw(*args))  # type: ignore[func-returns-value]

        def splits(instance: Environment, seed: int) -> dict[str, ContextSet]:
            found = original(instance, seed)
            for name, contexts in found.items():
                if name.startswith("test") and all(contexts is not found.get(key) for key in ("train", "validation")):
                    for draw in ("sample", "at"):
                        stack.enter_context(patch.object(contexts, draw, noting(name, getattr(contexts, draw))))
            return found

        with ExitStack() as stack, patch.object(env, "splits", splits):
            yield
