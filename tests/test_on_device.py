"""No hot step of a method or a built-in environment strays to the host, which a CUDA graph could not replay.

That every method's steps trace is shown by the conformance suite; here the environments' are traced.
"""

from contextlib import suppress

import pytest
import torch
from helpers import BUILT_IN_METHODS, host_of, training
from strays import OnDevice, strays

from zsgzoo import Augmentation, Method, Rng, TensorEnvironment, UsageError

HOT_STEPS = {"contexts", "act", "rollout", "advantages", "statistics"}
ENVIRONMENTS = [name for name, cls in TensorEnvironment.registered().items() if cls.__module__.startswith("zsgzoo.")]
# One iteration, whose rollout is of a length that is not unrolled.
SHORT = {"steps": 20, "ppo.envs": 4, "ppo.rollout": 5, "ppo.minibatches": 1}
SMALL = {"maze": {"maze.train_levels": 4, "maze.size": 5}}


def short(env, learner="ppo", **keys):
    own = SHORT if learner == "ppo" else {"steps": 20, learner: {"envs": 4, "rollout": 5, "replay_ratio": 0.05}}
    if keys.get("method") == "secant":
        own = own | {"secant.expert_share": 0.5, "steps": 40}
    return training(env, learner=learner, **own, **SMALL.get(env, {}), **keys)


def assert_no_strays(run):
    found = strays(run)
    assert found.keys() > HOT_STEPS
    assert not {step: stray for step, stray in found.items() if stray}


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
def test_a_method_stays_on_the_device(method):
    """On pixels with discrete actions, and on vectors with continuous ones, wherever it applies."""
    runs = []
    for env in ("maze", "pendulum"):
        with suppress(UsageError):
            runs.append(short(env, host_of(method, env), method=method))
    for run in runs or [short("cartpole", method=method)]:
        assert_no_strays(run)


@pytest.mark.parametrize(("learner", "env", "method"), [("sac", "distracting", "drq+pse+soda"), ("dqn", "maze", "dbc")])
def test_an_off_policy_learner_stays_on_the_device(learner, env, method):
    assert_no_strays(short(env, learner, method=method))


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_an_environment_stays_on_the_device(env):
    assert_no_strays(short(env))


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_an_environment_traces(env):
    run = short(env)
    run.plan.compile, run.plan.backend = True, "graph"
    with run.started() as learner:
        learner.collector.collect()
    assert run.plan.steps == dict.fromkeys(("contexts", "act", "rollout"), "traced")


@pytest.mark.parametrize("name", Augmentation.registered())
def test_an_augmentation_stays_on_the_device(name):
    augmentation, rng = Augmentation.named(name)(), Rng(0, "test").to("meta")
    shape, dtype = ((8, 8, 3), torch.uint8) if augmentation.applies_to == "image" else ((5,), torch.float32)
    x = torch.zeros(4, 2, *shape, dtype=dtype, device="meta")
    augmentation.check(shape)
    augmentation(torch.zeros_like(x, device="cpu"), Rng(0, "test"))  # imports what it needs
    with OnDevice():
        assert augmentation(x, rng).is_meta


PLANTED = {
    "arange.default computes on the host": lambda self, x: x * torch.arange(len(x)).to(x.device),
    "mul.Tensor mixes host and device": lambda self, x: x * self.unregistered[0],
    "index.Tensor mixes host and device": lambda self, x: x[torch.tensor([0, 1])],
    "stack.default mixes host and device": lambda self, x: torch.stack([x.mean(), torch.tensor(1.0)]),
    "_local_scalar_dense.default waits": lambda self, x: x * x.mean().item(),
    "index.Tensor waits": lambda self, x: x[x == x],
    "nonzero.default waits": lambda self, x: x * len(x.nonzero()),
    "repeat_interleave.Tensor waits": lambda self, x: x.repeat_interleave(torch.ones_like(x).long()),
    "copied to the host": lambda self, x: x.cpu(),
    "kept' is left on the host": lambda self, x: setattr(self, "kept", torch.tensor(1.0)) or x,
    None: lambda self, x: x * x.new_tensor([2.0]) * self.unregistered[0].to(x.device) * torch.tensor(3.0),
}


@pytest.mark.parametrize("expected", PLANTED)
def test_a_planted_stray_is_found_and_constants_pass(expected):
    class Planted(Method):
        name = "planted"

        def build(self, agent):
            self.unregistered, self.kept = [torch.ones(1)], torch.zeros(())

        def loss(self, agent, batch, out):
            return {"planted": PLANTED[expected](self, out["value"]).mean()}

    found = strays(short("cartpole", method=Planted()))
    stray = found.pop("update")
    assert not any(found.values())
    assert expected in stray if expected else stray is None
    assert expected is None or "left" in expected or __file__ in stray
