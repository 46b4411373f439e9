"""What many test files share."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch

from zsgzoo.engine.rehearsal import rehearsal
from zsgzoo.learners import Learner
from zsgzoo.learners.ppo import PPO
from zsgzoo.method import Method
from zsgzoo.metrics import Metrics
from zsgzoo.runs.config import resolve
from zsgzoo.runs.folder import RunFolder
from zsgzoo.runs.settings import Settings
from zsgzoo.runs.training import Training

ROOT = Path(__file__).parent.parent

# A run of two iterations that takes a fraction of a second.
TINY = {
    "steps": 128,
    "ppo.envs": 8,
    "ppo.rollout": 8,
    "ppo.epochs": 1,
    "ppo.minibatches": 2,
    "eval.episodes": 4,
    "device": "cpu",
    "threads": 1,
    "compile": False,
}

TINY_REPLAY = {"envs": 8, "rollout": 8, "batch": 16, "replay_ratio": 1 / 32, "warmup": 0, "n_step": 1}


def tiny(learner="ppo"):
    """TINY, under any learner that plays."""
    if learner not in ("sac", "dqn"):
        return TINY
    own = {f"{learner}.{key}": value for key, value in TINY_REPLAY.items()}
    return {key: value for key, value in TINY.items() if not key.startswith("ppo.")} | own | {"learner": learner}


BUILT_IN_METHODS = [name for name, cls in Method.registered().items() if cls.__module__.startswith("zsgzoo.methods")]


def host_of(method, env):
    """PPO, or else the off-policy learner for that environment's actions."""
    if "ppo" in Learner.hosts_of(Method.named(method)):
        return "ppo"
    return "sac" if env in ("pendulum", "distracting") else "dqn"


def missing(reason):
    if os.environ.get("ZSGZOO_REQUIRE_EXTRAS"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def extra(module, name):
    """Import what an extra installs."""
    try:
        return __import__(module)
    except ImportError:
        missing(f"needs the {name} extra")


def procgen_extra():
    envpool = extra("envpool", "procgen")
    try:
        envpool.make_spec("CoinrunEasy-v0")
    except ImportError:
        missing("needs Qt 5 for the procgen extra")
    return envpool


def golden(name):
    path = ROOT.parent / "shared" / "golden" / f"{name}.json"
    if not path.exists():
        pytest.skip(f"the golden set {name} is not beside this checkout")
    return json.loads(path.read_text())


def by_env(rows, dtype=torch.float32):
    """Golden arrays are [time][env]."""
    return torch.tensor(rows, dtype=dtype).transpose(0, 1).contiguous()


def training(env="cartpole", **keys):
    return Training(resolve(Settings().overridden({**tiny(keys.get("learner")), "env": env}).overridden(keys)))


def trained(env="cartpole", micro_batch=None, **keys):
    """A finished training, with no run folder."""
    run = training(env, **keys)
    run.plan.micro_batch = micro_batch
    with run.started() as learner, Metrics().active() as metrics:
        while not learner.is_done:
            learner.iterate()
        learner.finish()
    run.metrics = metrics.drain()
    return run


def scores(run, *splits):
    with run.plan.applied():
        return run.evaluator(run.learner, run.plan, splits or ["test"]).splits


def weights(env="cartpole", **keys):
    return trained(env, **keys).learner.agent.weights_sha256()


def outcome(folder):
    """What a finished run must share with any repeat of it: weights, scores and metric rows."""
    run = RunFolder(folder)
    rows = [{key: value for key, value in row.items() if key != "seconds"} for row in run.read_metrics()]
    return run.read_result()["weights_sha256"], run.read_result()["splits"], rows


@contextmanager
def stopped_at(iteration, run=1, kind=PPO):
    """Press Ctrl-C during that iteration of that run."""
    iterate, runs = kind.iterate, count(1)

    def pressing(learner):
        iterate(learner)
        if learner.iterations == iteration and next(runs) == run:
            signal.raise_signal(signal.SIGINT)

    with patch.object(kind, "iterate", pressing):
        yield


def first_minibatch(learner, update="update"):
    """The trainer of an update, and a minibatch of a fresh rollout as its losses get it."""
    trainer = learner.trainers[f"{update}_"]
    return trainer, trainer.first_minibatch(learner.gather())


def reached(loss, root):
    """The names of the parameters that a loss gives a gradient other than zero."""
    named = {name: parameter for name, parameter in root.named_parameters() if parameter.requires_grad}
    gradients = torch.autograd.grad(loss.mean(), list(named.values()), retain_graph=True, allow_unused=True)
    return {name for name, gradient in zip(named, gradients, strict=True) if gradient is not None and gradient.any()}


def under(names, depth=2):
    """Parameter names cut to their first parts, such as "agent.policy"."""
    return {".".join(name.split(".")[:depth]) for name in names}


class Exit(NamedTuple):
    status: int
    out: str
    err: str


def words(**keys):
    return [f"{key}={value}" for key, value in keys.items()]


def run_cli(arguments, monkeypatch, capsys):
    from zsgzoo import cli

    monkeypatch.setattr(sys, "argv", ["zsgzoo", *map(str, arguments)])
    monkeypatch.setattr(cli.console, "width", 200)
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return Exit(ended.value.code, *capsys.readouterr())


@contextmanager
def losses(env="maze", update="update", **keys):
    """After one iteration: the learner, a fresh minibatch, the network's result for it, and every loss term."""
    with training(env, steps=6400, **keys).started() as learner:
        learner.iterate()
        trainer, batch = first_minibatch(learner, update)
        with rehearsal(learner):
            out = trainer.outputs(batch).detach()
        terms = trainer.losses(batch) | trainer.auxiliary_losses(batch)
        with trainer._replaying(batch):
            yield SimpleNamespace(learner=learner, agent=learner.agent, batch=batch, out=out, terms=terms)


def trains(step, term):
    """The parts of the agent, and the methods' own modules, that a term of `losses` gives gradient to."""
    parts = [name.split(".") for name in reached(step.terms[term], step.learner)]
    return {".".join(p[2:3] if p[0] == "methods" else p[1 : 3 if p[1] in ("policy", "critic") else 2]) for p in parts}
