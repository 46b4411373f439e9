"""Deciding what to check, and where."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zsgzoo.conformance.environments import EnvironmentChecks
from zsgzoo.conformance.methods import MethodChecks
from zsgzoo.conformance.report import Conformance
from zsgzoo.envs import Environment
from zsgzoo.errors import UsageError, unknown
from zsgzoo.learners import Learner
from zsgzoo.method import Method
from zsgzoo.registry import canonical, defined_in
from zsgzoo.runs.config import DEFAULT_LEARNER, load_plugins, resolve
from zsgzoo.runs.settings import Settings, plugin_list
from zsgzoo.runs.training import Training

# A method is checked on the first of each group that suits it: pixels and vectors, discrete and continuous.
USUAL_TESTBEDS = (("maze", "cartpole"), ("pendulum",))
TESTBEDS = {"imitation": (("jumping",),), "sac": (("distracting",), ("pendulum",)), "dqn": (("maze",), ("cartpole",))}
SHORT_REPLAY = {
    "envs": 16,
    "rollout": 16,
    "batch": 32,
    "replay_ratio": 1 / 128,
    "warmup": 0,
    "sequence": 4,
    "n_step": 1,
}
SHORT_RUN = {
    "steps": 1024,
    "ppo": {"envs": 16, "rollout": 16, "epochs": 1, "minibatches": 2},
    "a2c": {"envs": 16, "rollout": 16},
    "sac": SHORT_REPLAY | {"hidden": [32, 32]},
    "dqn": SHORT_REPLAY | {"target_every": 2},
    "imitation": {"batch": 128, "minibatches": 2},
    "eval.episodes": 16,
    "per_env": {
        "maze": {"maze.train_levels": 20, "maze.size": 5},
        "distracting": {"distracting.size": 16, "eval.episodes": 2},
        # Sparse layers round by what a batch holds, and the checks compare bits.
        "jumping": {"net.sparse": False, "net.width": 0.25, "net.latent": 32},
    },
}
PLAIN = {"device": "cpu", "threads": 1, "compile": False}


def check(target: Any, /, **keys: Any) -> Conformance:
    """Check a method or environment, given by name, class or instance, or all those that a file defines.

    Keys are those of a config. `env` puts a method on that environment rather than on the built-in ones.
    `learner` names one or several; by default it is the usual one, or else the first that the method works with.
    """
    is_file = isinstance(target, Path) or (isinstance(target, str) and target.endswith(".py"))
    if is_file:
        keys["plugins"] = [*plugin_list(keys.get("plugins")), str(target)]
    load_plugins(Settings(keys))
    targets = [cls for cls in defined_in(target) if issubclass(cls, Method | Environment)] if is_file else [target]
    if not targets:
        raise UsageError(f"{target} defines no method or environment with a name.")
    report = Conformance()
    with _without_notices():
        for each in targets:
            (_check_method if _is_method(each) else _check_environment)(each, keys, report)
    return report


def _is_method(target: Any) -> bool:
    if not isinstance(target, str):
        return issubclass(target if isinstance(target, type) else type(target), Method)
    name, known = canonical(target.partition(":")[0]), {**Method.registered(), **Environment.registered()}
    if name not in known:
        raise unknown("method or environment", target, known)
    return name in Method.registered()


def _settings(defaults: dict[str, Any], keys: dict[str, Any], **chosen: Any) -> Settings:
    values = Settings().overridden(defaults).values
    # Like a file's, these keys give way to the user's, and may go unused.
    return Settings(values, frozenset(values)).overridden(keys).overridden(chosen)


def _check_environment(env: Any, keys: dict[str, Any], report: Conformance) -> None:
    EnvironmentChecks(resolve(_settings({}, keys, env=env), unused=set()).env.make()).run(report)


def _check_method(method: Any, keys: dict[str, Any], report: Conformance) -> None:
    cls = Method.named(method) if isinstance(method, str) else method if isinstance(method, type) else type(method)
    hosts = Learner.hosts_of(cls)
    learners = keys.get("learner", DEFAULT_LEARNER if DEFAULT_LEARNER in hosts or not hosts else hosts[0])
    for learner in learners if isinstance(learners, list | tuple) else [learners]:
        _check_under_one_learner(method, keys | {"learner": learner}, report)


def _check_under_one_learner(method: Any, keys: dict[str, Any], report: Conformance) -> None:
    refusals, checked = [], len(report.findings)
    testbeds = TESTBEDS.get(keys["learner"], USUAL_TESTBEDS)
    for group in [[keys["env"]]] if "env" in keys else testbeds:
        for env in group:
            short = resolve(_settings(PLAIN | SHORT_RUN, keys, env=env, method=method), unused=set())
            try:
                Training(short)
            except UsageError as refusal:
                refusals.append(refusal)
                continue
            except Exception:  # the first check meets it again, and reports it
                pass
            usual = resolve(_settings(PLAIN, keys | {"compile": False}, env=env, method=method), unused=set())
            MethodChecks(short, usual).run(report)
            break
    if len(report.findings) == checked:
        raise refusals[0]


@contextmanager
def _without_notices() -> Iterator[None]:
    """The report says what the engine's notices would."""
    logger = logging.getLogger("zsgzoo")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
